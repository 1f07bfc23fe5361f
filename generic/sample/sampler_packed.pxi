"""The packed gather: the output of a planar input, from a channels-last copy of one channel block
at a time.

Packing reads the input in order, and a point then touches a few cache lines for a whole block.
Each point is worked out alone, so the division changes no bits and may follow the thread count.
"""

from .common cimport ceil_div, idx, is_planar, real, reserve, round_up, times

include "sampler_gather.pxi"
include "sampler_kernels.pxi"
include "sampler_schedule.pxi"


cdef enum:
    LARGEST_PACKED_IMAGE = 6 << 20  # bytes


cdef inline bint can_pack(const SamplerSchedule* s, idx depth) noexcept nogil:
    return times(s.volume, depth) <= LARGEST_PACKED_IMAGE // <idx>sizeof(real)


cdef bint is_scattered(const SamplerSchedule* s, const real* grid) noexcept nogil:
    """Whether most of a few points lie many rows of the image away from the next point."""
    cdef idx probes = 15, step = (s.batch * s.points - 1) // (probes + 1), i, jumps = 0
    cdef double scale = 1 if s.sampler.in_pixels else s.size[1] / 2.0
    cdef const real* y
    for i in range(probes if step and grid else 0):
        y = grid + s.axes * (i + 1) * step + 1
        jumps += not -8 < (y[s.axes] - y[0]) * scale < 8
    return 2 * jumps > probes


cdef bint packing_pays(const SamplerSchedule* s, const real* grid) noexcept nogil:
    """It takes enough planes and points to repay the copy, and a second block for a second thread.

    Scattered points repay even a copy for each thread. The thread count has no say, since the
    gathers do not repair the same points.
    """
    return (is_planar(s.input) and can_pack(s, GATHER_QUAD) and 2 * s.planes > GATHER_QUAD
            and 2 * s.points >= s.volume
            and (s.batch > 1 or s.planes > GATHER_QUAD or is_scattered(s, grid)))


cdef void plan_packed_gather(SamplerSchedule* s) noexcept nogil:
    """Threads that divide a block each pack all of it, which is faster than sharing one copy."""
    # Two quads share the cost of indexing points. With more, the output's rows evict each other.
    s.depth = 2 * GATHER_QUAD
    if (s.planes <= GATHER_QUAD or s.batch * ceil_div(s.planes, s.depth) < 2 * s.threads
            or not can_pack(s, 2 * s.depth)):
        s.depth = GATHER_QUAD
    cdef idx blocks = s.batch * ceil_div(s.planes, s.depth)
    s.parts = 1 if blocks % s.threads == 0 or blocks >= 8 * s.threads else s.threads
    s.packed_gathers = ceil_div(s.planes, s.depth) * s.parts
    s.pixels = round_up(s.volume, 4)  # keeps each worker's image on its own cache lines
    s.images = reserve(&s.plan.workspace, s.threads * s.pixels, s.depth * sizeof(real))
    s.held = reserve(&s.plan.workspace, s.threads, sizeof(idx))
    s.plan.algorithm, s.channels_in_lanes = "packed gather", True
    plan_windows(s, s.depth)


cdef void gather_packed(const SamplerJob* job, idx n, idx piece, int worker) noexcept nogil:
    cdef const SamplerSchedule* s = job.schedule
    cdef idx plane = piece // s.parts * s.depth, part = piece % s.parts
    cdef idx* held = <idx*>(job.workspace + s.held) + worker
    cdef real* image = <real*>(job.workspace + s.images) + worker * s.pixels * s.depth
    cdef Gather all = Gather(table=worker_table(job, worker), image=image, count=0,
                             planes=min(s.depth, s.planes - plane), area=1, lead=0)
    if held[0] != n * s.planes + plane:
        held[0] = n * s.planes + plane
        block_kernels(s.isa).pack(
            image, s.depth, job.arrays.input + element_at(&s.input, n, plane, 0), &s.input,
            all.planes, s.volume)
    gather_points(job, &all, n, plane, s.points * part // s.parts, s.points * (part + 1) // s.parts)
