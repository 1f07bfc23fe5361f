"""The plan of a forward or backward pass by Winograd's algorithm."""

from .common cimport idx, real

include "job.pxi"
include "winograd_gemm.pxi"
include "winograd_tiles.pxi"


cdef enum:
    # In float32, the error is up to 5e-7 of the largest term that the output is collected from.
    CANCELLATION = 17 * HEADROOM
    REPAIR_RUN = 12
    SHARED_BYTES = 4 << 20
    BOX_BYTES = 6 << 20


cdef struct WinogradProgress:
    idx box  # the one whose spectra the worker holds
    idx spoilt  # how many of its outputs need repair
    real largest_output
    real largest_term
    char rest_of_cache_line[64]


cdef struct Winograd:
    WinogradTiling tiling
    idx sources, targets  # channels
    idx block, blocks  # the target channels of one piece
    idx span  # the target channels of one product
    idx chunk  # the source channels of one product
    ZeroLanes zero_lanes
    real* filters  # by target channel, source channel and slot; NULL if the weight is that
    real* blocked  # the same with a group of targets in the lanes, if there is a store to keep it
    Transformed shared  # of all the filters; without data, each piece transforms its own
    Transformed inputs, own_filters, outputs
    Buffers input_memory, filter_memory, output_memory
    Buffers filter_run
    Buffers max_abs
    Buffers spoilt  # of int: the places of the haloed box whose outputs need repair
    Buffers patches
    WinogradProgress* progress


cdef inline const real* filter_of(const Winograd* winograd, idx channel) noexcept nogil:
    cdef const real* filters = winograd.filters
    if not filters:
        filters = winograd.tiling.job.weight
    return filters + channel * winograd.sources * winograd.tiling.slots


cdef inline real bias_of(const Winograd* winograd, idx channel) noexcept nogil:
    cdef const real* bias = winograd.tiling.job.bias
    cdef idx phases = winograd.tiling.geometry.target.phases
    return 0 if not bias else bias[channel] if phases == 1 else bias[channel // phases]
