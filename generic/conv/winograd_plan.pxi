"""The plan of a forward or backward pass by Winograd's algorithm."""

from .common cimport idx, real

include "job.pxi"
include "winograd_gemm.pxi"
include "winograd_tiles.pxi"


cdef enum:
    # In float32, the error is up to 5e-7 of the largest term that the output transform reads.
    CANCELLATION = 17 * HEADROOM
    REPAIR_RUN = 12  # the outputs that are repaired together
    SHARED_BYTES = 4 << 20  # the most that all the transformed filters may take
    BOX_BYTES = 6 << 20  # the most that a box's transformed tiles should take


cdef struct WinogradProgress:
    idx box  # the one whose transformed tiles the worker holds
    idx spoilt  # how many of its outputs need repair
    real largest_output
    real largest_term


cdef struct Winograd:
    WinogradTiling tiling
    idx sources, targets  # channels
    idx block, blocks  # the target channels of one piece
    idx span  # the target channels of one GEMM
    idx chunk  # the source channels of one GEMM
    ZeroLanes zero_lanes
    # These three are offsets in `job.packed`, or -1 if the plan does without that form of filter.
    idx selected  # by target channel, source channel and slot, unless the weight is that already
    idx transformed  # shared by all the pieces, each of which otherwise transforms its own
    idx blocked  # `selected` with a channel block in the lanes, kept to speed up those transforms
    TransformedBuffers inputs, outputs
    TransformedBuffers filters  # Shared ones have only the steps.
    Buffers filter_run
    Buffers max_abs  # at each place of the haloed box, over all the source channels
    Buffers spoilt  # of int: the places of the haloed box whose outputs need repair
    Buffers patches, progress


cdef inline WinogradProgress* progress_of(const Winograd* winograd, int worker) noexcept nogil:
    return <WinogradProgress*>buffer_of(winograd.tiling.job, winograd.progress, worker)


cdef inline const real* filter_of(const Winograd* winograd, idx channel) noexcept nogil:
    cdef const ConvJob* job = winograd.tiling.job
    cdef const real* filters = job.weight
    if winograd.selected >= 0:
        filters = job.packed + winograd.selected
    return filters + channel * winograd.sources * winograd.tiling.slots


cdef inline real bias_of(const Winograd* winograd, idx channel) noexcept nogil:
    cdef const real* bias = winograd.tiling.job.bias
    cdef idx phases = winograd.tiling.geometry.target.phases
    return 0 if not bias else bias[channel] if phases == 1 else bias[channel // phases]
