"""The packed gather: the output, from a channels-last copy of one channel block at a time.

Packing reads the input in order, and a point then touches a few cache lines for a whole block.
Each point is worked out alone, so the division changes no bits and may follow the thread count.
"""

from .common cimport ceil_div, idx, real, reserve, round_up, times

include "sampler_schedule.pxi"


cdef extern from "sample/sampler_packed.h" nogil:
    enum:
        PACKED_QUAD

    ctypedef struct PackedImage:
        real* pixels
        idx planes, depth

    ctypedef struct PackedKernels:
        void pack(const PackedImage*, const real* input, const Sampling*) nogil
        void interpolate(real*, const PackedImage*, const real*, idx count, const Sampling*) nogil

    const PackedKernels* packed_kernels(int isa)


cdef enum:
    LARGEST_PACKED_IMAGE = 6 << 20  # bytes, which also keeps each side within a PackedImage's limit


cdef inline idx packed_pixels(const SamplerSchedule* s) noexcept nogil:
    return times(s.sampling.height + 3, s.sampling.width + 1)


cdef inline bint can_pack(const SamplerSchedule* s, idx depth) noexcept nogil:
    return times(packed_pixels(s), depth) <= LARGEST_PACKED_IMAGE // <idx>sizeof(real)


cdef bint is_scattered(const SamplerSchedule* s, const real* grid) noexcept nogil:
    """Whether most of a few points lie many rows of the image away from the next point."""
    cdef idx probes = 15, step = (s.batch * s.sampling.points - 1) // (probes + 1), i, jumps = 0
    cdef const real* y
    for i in range(probes if step and grid else 0):
        y = grid + 2 * (i + 1) * step + 1
        jumps += not -16 < (y[2] - y[0]) * s.sampling.height < 16
    return 2 * jumps > probes


cdef bint packing_pays(const SamplerSchedule* s, const real* grid) noexcept nogil:
    """It takes enough planes and points to repay the copy, and a second block for a second thread.

    Scattered points repay even a copy for each thread. The two gathers round differently, so the
    thread count has no say.
    """
    return (can_pack(s, PACKED_QUAD) and 2 * s.planes > PACKED_QUAD
            and 2 * s.sampling.points >= image_area(s)
            and (s.batch > 1 or s.planes > PACKED_QUAD or is_scattered(s, grid)))


cdef void plan_packed_gather(SamplerSchedule* s) noexcept nogil:
    """Threads that divide a block each pack all of it, which is faster than sharing one copy."""
    # Two quads share the cost of indexing points. With more, the output's rows evict each other.
    s.depth = 2 * PACKED_QUAD
    if (s.planes <= PACKED_QUAD or s.batch * ceil_div(s.planes, s.depth) < 2 * s.threads
            or not can_pack(s, 2 * s.depth)):
        s.depth = PACKED_QUAD
    cdef idx blocks = s.batch * ceil_div(s.planes, s.depth)
    s.parts = 1 if blocks % s.threads == 0 or blocks >= 8 * s.threads else s.threads
    s.packed_gathers = ceil_div(s.planes, s.depth) * s.parts
    s.pixels = round_up(packed_pixels(s), 4)  # keeps each worker's image on its own cache lines
    s.images = reserve(&s.plan.workspace, s.threads * s.pixels, s.depth * sizeof(real))
    s.held = reserve(&s.plan.workspace, s.threads, sizeof(idx))
    s.plan.algorithm = "packed gather"


cdef void gather_packed(const SamplerJob* job, idx n, idx piece, int worker) noexcept nogil:
    cdef const SamplerSchedule* s = job.schedule
    cdef idx plane = piece // s.parts * s.depth, part = piece % s.parts, points = s.sampling.points
    cdef idx planes = min(s.depth, s.planes - plane), start = points * part // s.parts
    cdef idx* held = <idx*>(job.workspace + s.held) + worker
    cdef PackedImage image = PackedImage(
        pixels=<real*>(job.workspace + s.images) + worker * s.pixels * s.depth, planes=planes,
        depth=round_up(planes, PACKED_QUAD))
    plane += n * s.planes
    if held[0] != plane:
        held[0] = plane
        packed_kernels(s.isa).pack(&image, job.arrays.input + plane * image_area(s), &s.sampling)
    packed_kernels(s.isa).interpolate(
        job.arrays.output + plane * points + start, &image,
        job.arrays.grid + 2 * (n * points + start), points * (part + 1) // s.parts - start,
        &s.sampling)
