"""The packed gather: the output of a planar input, from channels-last copies of its planes.

A *pack* is a copy of as many planes as a vector holds, or of a quad if there are fewer. Packing
reads the input in order, and a point then takes one load for each pixel of a whole pack. A block of
a few packs shares the indexing. Each point is worked out alone, so the division into blocks and
parts changes no bits and may follow the thread count.
"""

from libc.string cimport memcpy

from .common cimport ceil_div, idx, is_planar, real, reserve, round_up, times
from .sampler cimport SAMPLE_CUBIC, SAMPLE_LINEAR, SAMPLE_NEAREST

include "sampler_gather.pxi"
include "sampler_kernels.pxi"
include "sampler_schedule.pxi"


cdef extern from "sample/sampler_packed.h" nogil:
    ctypedef struct PackedKernels:
        bint wide(real* output, idx points, const Gather*, const WindowSum*) nogil
        bint narrow(real* output, idx points, const Gather*, const WindowSum*) nogil

    const PackedKernels* packed_kernels(int isa)


cdef enum:
    LARGEST_PACK = 6 << 20  # bytes, of which each worker may have its own
    LARGEST_CACHED_PACK = 32 << 20  # A larger one costs a smooth grid more than it saves.
    LEAD_ROWS = 5  # of the grid, by which a pack is prefetched
    PAGE_BYTES = 4096  # Rows that lie so far apart compete for the same few lines of L1.
    MOST_QUICK_PACKS = 6  # With more, packs of whole vectors are faster.
    SHARED_PARTS = 64
    BLOCK_BYTES = 256 << 10  # half of a small L2 cache


cdef bint packs_quickly(const SamplerSchedule* s) noexcept nogil:
    """The quick gather's quads also suit a few more planes that would leave a vector half empty,
    unless the points are scattered: each pack then costs them a cache miss."""
    return s.sampler.mode == SAMPLE_LINEAR and can_be_quick(s) and (
        s.planes <= GATHER_QUAD or (s.planes < MOST_QUICK_PACKS * GATHER_QUAD and not s.scattered
                                    and s.planes % gather_kernels(s.isa).lanes != 0))


cdef inline idx pack_depth(const SamplerSchedule* s) noexcept nogil:
    cdef idx lanes = gather_kernels(s.isa).lanes
    cdef bint fits = times(s.volume, lanes * sizeof(real)) <= LARGEST_PACK
    return lanes if 2 * s.planes > lanes and fits and not s.quick else GATHER_QUAD


cdef bint packing_pays(const SamplerSchedule* s, const real* grid) noexcept nogil:
    """It takes enough planes and points to repay the copy, and a second block for a second thread.

    Scattered points and large windows repay even a copy for each thread, or one that is too large
    for the cache. The gathers round differently, so the thread count has no say.
    """
    cdef bint is_nearest = s.sampler.mode == SAMPLE_NEAREST
    cdef idx size = times(s.volume, 16)
    if not (is_planar(s.input) and 2 * s.planes > GATHER_QUAD and 2 * s.points >= s.volume):
        return False
    if s.scattered or is_nearest and s.planes <= GATHER_QUAD:
        return s.scattered
    if s.axes == 3 or s.sampler.mode == SAMPLE_CUBIC:
        return True
    if size > (LARGEST_PACK if is_nearest or GATHER_QUAD < 4 else LARGEST_CACHED_PACK):
        return False
    if size > LARGEST_PACK and s.planes < GATHER_QUAD:
        # Three planes are read as fast where they lie, unless L1 cannot hold the rows in use.
        return s.size[0] * sizeof(real) % PAGE_BYTES == 0 or is_steep(s, grid, L1_LINES)
    return s.batch > 1 or s.planes > GATHER_QUAD or size >= 2 * BLOCK_BYTES


cdef void plan_packed_gather(SamplerSchedule* s) noexcept nogil:
    """A few threads that divide a block each pack all of it, which is faster than sharing one."""
    plan_windows(s, GATHER_QUAD)  # to learn whether the quick gather can take them
    s.quick = packs_quickly(s)
    s.depth, s.pixels = pack_depth(s), round_up(s.volume, 4)  # A pack ends with a cache line.
    cdef idx packs = ceil_div(s.planes, s.depth), pack_bytes = s.pixels * s.depth * sizeof(real)
    # Sharing the indexing between two packs gains more than their spilling from L2 costs.
    cdef idx fewest = 2 if pack_bytes < 2 * BLOCK_BYTES else 1
    cdef idx blocks = ceil_div(packs, max(BLOCK_BYTES // pack_bytes, fewest))
    blocks = min(max(blocks, ceil_div(2 * s.threads - 1, s.batch)), packs)
    s.packs = ceil_div(packs, blocks)
    blocks = ceil_div(packs, s.packs)
    s.parts = s.threads
    if s.batch * blocks % s.threads == 0 or s.batch * blocks >= 4 * s.threads:
        s.parts = 1
    s.shared = pack_bytes > LARGEST_PACK or (
        pack_bytes >= 2 * BLOCK_BYTES and s.parts > 4 * s.batch * blocks)
    if s.shared:
        s.parts = SHARED_PARTS
    s.packed_gathers = blocks * s.parts
    s.images = reserve(&s.plan.workspace, 1 if s.shared else s.threads * s.packs, pack_bytes)
    s.plan.algorithm = "packed gather"
    plan_windows(s, s.depth)


cdef bint gather_pack(const SamplerSchedule* s, real* output, const Gather* pack) noexcept nogil:
    """Returns whether the results are finite. Any excess lands in a block, not the output."""
    cdef const PackedKernels* kernels = packed_kernels(s.isa)
    cdef bint is_wide = pack.planes > GATHER_QUAD, finite
    cdef bint fits = (pack.count % gather_kernels(s.isa).lanes == 0
                      and (pack.planes == s.depth or not is_wide))
    cdef real* to = output if fits else worker_block(s, <char*>pack.table, 0)
    cdef idx plane, pitch = s.output.channel if fits else s.run
    if is_wide:
        finite = kernels.wide(to, pitch, pack, s.sums)
    else:
        finite = kernels.narrow(to, pitch, pack, s.sums)
    for plane in range(0 if fits else pack.planes):
        memcpy(output + plane * s.output.channel, to + plane * pitch, pack.count * sizeof(real))
    return finite


cdef void pack_part(const void* context, idx part, int worker) noexcept nogil:
    """Makes a part of the shared pack that the pieces from job.first on are to read."""
    cdef const SamplerJob* job = <const SamplerJob*>context
    cdef const SamplerSchedule* s = job.schedule
    cdef idx n = job.first // s.packed_gathers
    cdef idx plane = job.first % s.packed_gathers // s.parts * s.depth
    cdef idx start = s.volume * part // s.parts, stop = s.volume * (part + 1) // s.parts
    block_kernels(s.isa).pack(
        <real*>(job.workspace + s.images) + start * s.depth, s.depth,
        job.arrays.input + element_at(&s.input, n, plane, start), &s.input,
        min(s.depth, s.planes - plane), stop - start)


cdef void gather_packed(const SamplerJob* job, idx n, idx piece, int worker) noexcept nogil:
    cdef const SamplerSchedule* s = job.schedule
    cdef idx first = piece // s.parts * s.packs * s.depth, part = piece % s.parts
    cdef idx i, plane, packs = min(s.packs, ceil_div(s.planes - first, s.depth))
    cdef idx* held = worker_holds(job, worker)
    cdef real* images = <real*>(job.workspace + s.images)
    if not s.shared:
        images += worker * s.packs * s.pixels * s.depth
    for i in range(0 if s.shared or held[0] == n * s.planes + first else packs):
        plane = first + i * s.depth
        block_kernels(s.isa).pack(
            images + i * s.pixels * s.depth, s.depth,
            job.arrays.input + element_at(&s.input, n, plane, 0), &s.input,
            min(s.depth, s.planes - plane), s.volume)
    held[0] = n * s.planes + first

    cdef idx start = part_start(part, s.parts, s.points)
    cdef idx stop = part_start(part + 1, s.parts, s.points)
    cdef Gather pack = Gather(table=worker_table(job, worker), image=images, count=stop - start,
                              planes=min(s.planes - first, packs * s.depth),
                              area=s.pixels * s.depth, lead=0)
    cdef QuickTile tile
    cdef const real* grid = job.arrays.grid + s.axes * (n * s.points + start)
    if s.axes == 2 and not s.scattered and start + LEAD_ROWS * s.columns < s.points:
        pack.lead = offset_between(s, grid, grid + 2 * LEAD_ROWS * s.columns)
    if s.quick:
        tile = tile_at(job, n, start, 1)
        tile.values = <real*>tile.values + first * s.output.channel
        if quick_kernels(s.isa).gather(QUICK_PACKED, &tile, &pack, &s.gathering) == pack.count:
            return
    pack.area = 1
    cdef real* output
    cdef int found
    while start < stop:
        pack.count = min(s.run, stop - start)
        found = index_kernels(s.isa).index(
            <void*>pack.table, job.arrays.grid + s.axes * (n * s.points + start), pack.count,
            &s.gathering)
        for i in range(packs):
            plane = first + i * s.depth
            pack.image = images + i * s.pixels * s.depth
            pack.planes = min(s.depth, s.planes - plane)
            output = job.arrays.output + element_at(&s.output, n, plane, start)
            if (s.quick or not gather_pack(s, output, &pack)) and found & SOME_MOVED:
                repair_values(s, output, &pack)
        start += pack.count
