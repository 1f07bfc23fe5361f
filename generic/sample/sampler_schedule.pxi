"""What the grid sampler's strategies keep in a plan, and what their pieces of work see."""

from .common cimport idx
from .planar cimport PlanarCopy
from .sampler cimport SamplerArrays, SamplerPadding, SamplerPass, SamplerPlan


cdef extern from "sample/sampling.h" nogil:
    ctypedef struct Sampling:
        idx height, width, points
        bint align_corners
        SamplerPadding padding


cdef struct SamplerSchedule:
    SamplerPlan plan  # comes first, so that a pointer to it points to the schedule too
    SamplerPass kind
    Sampling sampling
    idx batch, planes
    idx rows, columns  # of the grid
    PlanarCopy input, output, grad_input
    int isa, threads
    # A sample's pieces of work. A strategy that the plan does not use has none.
    idx gathers, packed_gathers, scatters

    # The packed gather and the scatter work on channel blocks of `depth` planes. Each worker has a
    # channels-last image of one block with room for `pixels`, from the offset `images` on.
    idx depth, pixels, images
    # The packed gather cuts a block's points into `parts`. `held` is the offset of a table that
    # says which block each worker has packed.
    idx parts, held
    # The scatter cuts a block into `bands` of `band_rows`. Its other arrays are at these offsets.
    idx bands, band_rows, counts, totals, ranges
    # It cuts the batch's points into `spans` of `span`, if bands are to skip those that miss them.
    idx spans, span


cdef struct SamplerJob:
    const SamplerSchedule* schedule
    SamplerArrays arrays  # contiguous and planar
    char* workspace


cdef inline idx image_area(const SamplerSchedule* s) noexcept nogil:
    return s.sampling.height * s.sampling.width
