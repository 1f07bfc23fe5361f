"""Divides the grid sampler's output into stacks of planes, and packs each one planes-innermost.

Packing reads the input in order, and a point then touches a few cache lines for a whole stack.
Each point is worked out alone, so the division changes no bits and may follow the thread count.
"""

from .common cimport State, ceil_div, idx, real, round_up, scratch, times
from .overflow cimport for_each_watched


cdef extern from "sample/sampler_packed.h" nogil:
    enum:
        PACK_UNIT

    ctypedef struct Pack:
        real* pixels
        idx planes, depth

    ctypedef struct PackedKernels:
        void fill(const Pack* pack, const real* input, const Sampling* sampling) nogil
        void blend(real* output, const Pack* pack, const real* grid, idx count,
                   const Sampling* sampling) nogil

    const PackedKernels* packed_kernels(int isa)


cdef enum:
    LARGEST_PACK = 6 << 20  # bytes, which also keeps each side within what a Pack allows


cdef struct Packing:
    const PackedKernels* kernels
    const Problem* problem
    real* output
    idx depth  # of a whole stack
    idx stacks, parts  # in a sample, and of a stack's points
    real* packs  # each worker's, `size` apart
    idx size
    idx* held  # which of the batch's stacks each worker has packed


cdef inline idx pack_size(const Problem* p, idx depth) noexcept nogil:
    return times(times(p.sampling.height + 3, p.sampling.width + 1), depth)


cdef inline bint can_pack(const Problem* p, idx depth) noexcept nogil:
    return pack_size(p, depth) <= LARGEST_PACK // <idx>sizeof(real)


cdef bint is_scattered(const Problem* p) noexcept nogil:
    """Whether most of a few points lie many rows of the image away from the next point."""
    cdef idx probes = 15, step = (p.batch * p.sampling.points - 1) // (probes + 1), i, jumps = 0
    cdef const real* y
    for i in range(probes if step else 0):
        y = p.grid + 2 * (i + 1) * step + 1
        jumps += not -16 < (y[2] - y[0]) * p.sampling.height < 16
    return 2 * jumps > probes


cdef bint packing_pays(const Problem* p) noexcept nogil:
    """It takes enough planes and points to repay the copy, and a second stack for a second thread.

    Scattered points repay even a copy for each thread. The two ways round differently, so the
    thread count has no say.
    """
    return (can_pack(p, PACK_UNIT) and 2 * p.planes > PACK_UNIT
            and 2 * p.sampling.points >= p.sampling.height * p.sampling.width
            and (p.batch > 1 or p.planes > PACK_UNIT or is_scattered(p)))


cdef void packed_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Packing* job = <const Packing*>context
    cdef const Problem* p = job.problem
    cdef idx stack = piece // job.parts, part = piece % job.parts, points = p.sampling.points
    cdef idx n = stack // job.stacks, plane = stack % job.stacks * job.depth
    cdef idx planes = min(job.depth, p.planes - plane)
    cdef idx start = points * part // job.parts, stop = points * (part + 1) // job.parts
    cdef Pack pack = Pack(pixels=job.packs + worker * job.size, planes=planes,
                          depth=round_up(planes, PACK_UNIT))
    plane += n * p.planes
    if job.held[worker] != stack:
        job.held[worker] = stack
        job.kernels.fill(&pack, p.input + plane * p.sampling.height * p.sampling.width, &p.sampling)
    job.kernels.blend(job.output + plane * points + start, &pack, p.grid + 2 * (n * points + start),
                      stop - start, &p.sampling)


cdef void blend_packed(State* state, const Problem* p, real* output, int threads) noexcept nogil:
    """Threads that divide a stack each pack all of it, which is faster than sharing one copy."""
    cdef Packing job
    cdef int worker
    job.kernels, job.problem, job.output = packed_kernels(state.isa), p, output
    # Two units share the cost of placing the points. With more, the output's rows evict each other.
    job.depth = 2 * PACK_UNIT
    if (p.planes <= PACK_UNIT or p.batch * ceil_div(p.planes, job.depth) < 2 * threads
            or not can_pack(p, 2 * job.depth)):
        job.depth = PACK_UNIT
    job.stacks = ceil_div(p.planes, job.depth)
    cdef idx stacks = p.batch * job.stacks
    job.parts = 1 if stacks % threads == 0 or stacks >= 8 * threads else threads
    job.size = round_up(pack_size(p, job.depth), 16)
    job.packs = <real*>scratch(state, threads * job.size, sizeof(real))
    job.held = <idx*>scratch(state, threads, sizeof(idx))
    if state.status:
        return
    for worker in range(threads):
        job.held[worker] = -1
    for_each_watched(packed_piece, &job, stacks * job.parts, threads)
