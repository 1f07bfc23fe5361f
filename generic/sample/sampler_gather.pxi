"""The gather: the output, or the grid's gradient, for a run of points.

Each point is worked out alone, so the length of the runs changes no bits. A window at the image's
edge holds pixels that have no weight, and a NaN among them would spoil its sum. So the few sums
there that are not finite are *repaired*: they are added up again without those pixels.
"""

from libc.math cimport isfinite
from libc.string cimport memset

from .common cimport ceil_div, idx, is_planar, real, round_up
from .sampler cimport SAMPLED_OUTPUT

include "sampler_kernels.pxi"
include "sampler_schedule.pxi"
include "sampler_windows.pxi"


cdef enum:
    CHUNK_POINTS = 1024  # a piece of work
    TILE_ROWS = 32
    TILE_COLUMNS = 128
    CHAIN_PLANES = 64  # So many planes are summed between compensated additions.


cdef void plan_windows(SamplerSchedule* s, idx step) noexcept nogil:
    cdef int axis
    set_indexing(&s.gathering, s, step, False)
    s.gathering.slopes = s.kind != SAMPLED_OUTPUT
    for axis in range(s.axes if s.gathering.slopes else 1):
        set_sum(&s.sums[axis], &s.gathering, axis if s.gathering.slopes else -1)


cdef void plan_gather(SamplerSchedule* s) noexcept nogil:
    """Reads the input where it lies."""
    s.channels_in_lanes = not is_planar(s.input)
    s.plan.algorithm = b"channels-last gather" if s.channels_in_lanes else b"gather"
    s.gathers = ceil_div(s.points, CHUNK_POINTS)
    plan_windows(s, s.input.position)
    s.gathering.all_slopes = s.channels_in_lanes
    limit_loads(&s.gathering, s.sums, GATHER_QUAD - s.planes if s.channels_in_lanes
                else s.gathering.taps - s.size[0])
    s.one_pass = (not s.channels_in_lanes and s.planes <= 2 * PASS_PLANES and s.size[0] > 1
                  and s.axes == 2 and s.gathering.taps <= 2 and not s.gathering.huge)


cdef void plan_tiles(SamplerSchedule* s, const real* grid) noexcept nogil:
    """If the grid's long rows cross many of the image's, each point starts a cache line in every
    plane. A piece is then a tile of the grid, whose rows find those lines still in L1."""
    cdef idx rows = s.points // s.columns, way
    if not grid or s.axes == 3 or s.columns < 2 * TILE_COLUMNS:
        return
    grid += 2 * (rows // 2 * s.columns + s.columns // 2 - 32)
    way = offset_between(s, grid, grid + 2 * 64) // s.gathering.axis[1].step
    way = max(way, -way)  # rows of the image that 64 points cross
    s.tiled = 24 <= way <= 128 and way * s.columns * s.planes > 64 * 256
    if s.tiled:
        s.gathers = ceil_div(rows, TILE_ROWS) * ceil_div(s.columns, TILE_COLUMNS)


cdef idx run_length(const SamplerSchedule* s) noexcept nogil:
    """A table should leave most of L1 to the image, unless it serves several long passes."""
    if s.planes > PASS_PLANES and not (s.channels_in_lanes or s.packed_gathers or s.one_pass):
        return CHUNK_POINTS
    return min(RUN_BUNDLES * gather_kernels(s.isa).lanes, 512 if s.one_pass else 256)


cdef idx offset_between(
    const SamplerSchedule* s, const real* here, const real* there
) noexcept nogil:
    """How far apart two points lie in the input. An axis with a far or NaN point counts as 0."""
    cdef const GridAxis* axis
    cdef double way
    cdef idx a, offset = 0
    for a in range(s.axes):
        axis = &s.gathering.axis[a]
        way = (<double>there[a] - here[a]) * axis.scale
        offset += axis.step * <idx>way if -axis.size < way < axis.size else 0
    return offset


cdef inline idx points_ahead(const SamplerSchedule* s) noexcept nogil:
    """Whole rows of the grid that make a few chunks."""
    cdef idx rows = max(ceil_div((4 if s.planes <= 4 else 2) * CHUNK_POINTS, s.columns), 6)
    return min(rows * s.columns, s.points)


cdef idx prefetch_lead(const SamplerSchedule* s, const real* grid, idx point) noexcept nogil:
    """How far ahead in the input to prefetch, for the points from this one of the batch on.

    The CPU's own prefetcher loses track of points that cross the image's rows. They are all taken
    to move as this one does, from its row of the grid to a later one.
    """
    cdef idx later = point + points_ahead(s)
    if later >= s.batch * s.points:
        return 0
    # Of a volume's two frames, the first was mostly read for the grid's previous one.
    return ((later // s.points - point // s.points) * s.input.sample
            + (s.sums[0].pixel[4] if s.sums[0].shape == WINDOW_2X2X2 else 0)
            + offset_between(s, grid + s.axes * point, grid + s.axes * later))


cdef inline Gather some_planes(const Gather* all, idx start, idx stop) noexcept nogil:
    cdef Gather some = all[0]
    some.image, some.planes = <const real*>all.image + start * all.area, stop - start
    return some


cdef bint gather_channels(
    const SamplerSchedule* s, real* to, idx depth, const Gather* gather, const WindowSum* sum
) noexcept nogil:
    """From a channels-last image into a block. Returns whether the results are finite."""
    cdef const GatherKernels* kernels = gather_kernels(s.isa)
    if gather.planes >= kernels.lanes:
        return kernels.wide(to, depth, gather, sum)
    cdef bint finite = True
    cdef Gather quad
    cdef idx i, plane
    for i in range(ceil_div(gather.planes, GATHER_QUAD)):
        plane = max(min(i * GATHER_QUAD, gather.planes - GATHER_QUAD), 0)
        quad = some_planes(gather, plane, plane + GATHER_QUAD)
        finite &= kernels.narrow(to + plane, depth, &quad, sum)
    return finite


cdef inline idx block_start(idx block, idx planes) noexcept nogil:
    """Blocks are about equally deep, so that the last one also fills a vector."""
    return block * planes // ceil_div(planes, BLOCK_PLANES)


cdef bint gather_values(const SamplerSchedule* s, real* output, const Gather* all) noexcept nogil:
    """Returns whether the results are finite."""
    cdef real* block = worker_block(s, <char*>all.table, 0)
    cdef bint finite = True
    cdef Gather some
    cdef idx i, start, depth
    if not s.channels_in_lanes:
        for i in range(ceil_div(all.planes, PASS_PLANES)):
            start = i * PASS_PLANES
            some = some_planes(all, start, min(start + PASS_PLANES, all.planes))
            finite &= gather_kernels(s.isa).planar(output + start * s.output.channel,
                                                   s.output.channel, NULL, &some, s.sums)
        return finite
    if not is_planar(s.output) and all.planes >= GATHER_QUAD and all.count % TABLE_STEP == 0:
        return gather_channels(s, output, s.output.position, all, s.sums)
    for i in range(ceil_div(all.planes, BLOCK_PLANES)):
        start = block_start(i, all.planes)
        some = some_planes(all, start, block_start(i + 1, all.planes))
        depth = round_up(some.planes, GATHER_QUAD)
        finite &= gather_channels(s, block, depth, &some, s.sums)
        block_kernels(s.isa).unpack(output + start * s.output.channel, &s.output, block, depth,
                                    some.planes, all.count, 1, 0)
    return finite


cdef void repair_values(const SamplerSchedule* s, real* output, const Gather* all) noexcept nogil:
    cdef PointWindow window
    cdef WindowTerms terms
    cdef real* value
    cdef idx plane, i = -1
    while True:
        i = index_kernels(s.isa).next_moved(&window, all.table, i + 1, all.count, &s.gathering)
        if i == all.count:
            return
        terms.count = -1
        for plane in range(all.planes):
            value = output + element_at(&s.output, 0, plane, i)
            if window.deferred or not isfinite(value[0]):
                if terms.count < 0:
                    list_terms(&terms, &window, s.sums, &s.gathering)
                value[0] = add_terms(&terms, <const real*>all.image + plane * all.area)


cdef void add_slopes(
    const SamplerSchedule* s, const Slopes* slopes, const real* grad_output, const Gather* some
) noexcept nogil:
    """Adds the terms of up to BLOCK_PLANES planes."""
    cdef real* values = worker_block(s, <char*>some.table, 0)
    cdef real* gradient = worker_block(s, <char*>some.table, 1)
    cdef idx axis, depth = round_up(some.planes, GATHER_QUAD)
    if not s.channels_in_lanes:
        gather_kernels(s.isa).planar(<real*>grad_output, s.output.channel, slopes, some, s.sums)
        return
    block_kernels(s.isa).pack(gradient, depth, grad_output, &s.output, some.planes, some.count)
    for axis in range(s.axes):
        gather_channels(s, values, depth, some, &s.sums[axis])
        gather_kernels(s.isa).add_products(slopes.sums + axis * slopes.pitch, values, gradient,
                                           depth, some.planes, some.count)


cdef bint gather_slopes(
    const SamplerSchedule* s, real* grad_grid, const real* grad_output, const Gather* all
) noexcept nogil:
    """Returns whether the results are finite."""
    cdef Slopes slopes = Slopes(sums=<real*>(<char*>all.table + s.slopes), pitch=s.run)
    cdef idx count = s.axes * s.run, start = 0, stop, passes = 0
    cdef real* totals = slopes.sums + count
    cdef bint carries = all.planes > CHAIN_PLANES
    cdef Gather some
    memset(slopes.sums, 0, (1 + carries) * count * sizeof(real))
    while start < all.planes:
        passes += 1
        stop = (block_start(passes, all.planes) if s.channels_in_lanes
                else min(start + PASS_PLANES, all.planes))
        some = some_planes(all, start, stop)
        add_slopes(s, &slopes, grad_output + start * s.output.channel, &some)
        if carries and (stop == all.planes or stop // CHAIN_PLANES > start // CHAIN_PLANES):
            gather_kernels(s.isa).carry(totals, slopes.sums, count)
        start = stop
    if carries:
        slopes.sums = totals
    return gather_kernels(s.isa).store_slopes(grad_grid, &slopes, all.table, all.count, s.axes)


cdef void repair_slopes(
    const SamplerSchedule* s, real* grad_grid, const real* grad_output, const Gather* all
) noexcept nogil:
    cdef PointWindow window
    cdef WindowTerms terms
    cdef double total
    cdef idx axis, plane, i = -1
    while True:
        i = index_kernels(s.isa).next_moved(&window, all.table, i + 1, all.count, &s.gathering)
        if i == all.count:
            return
        for axis in range(s.axes):
            if isfinite(grad_grid[s.axes * i + axis]) and not window.deferred:
                continue
            list_terms(&terms, &window, &s.sums[axis], &s.gathering)
            total = 0
            for plane in range(all.planes):
                total += (add_terms(&terms, <const real*>all.image + plane * all.area)
                          * grad_output[element_at(&s.output, 0, plane, i)])
            grad_grid[s.axes * i + axis] = total * window.factor[FACTOR_PACE + axis]


cdef void gather_run(
    const SamplerSchedule* s, const Gather* all, const real* grid, real* output, real* grad_grid
) noexcept nogil:
    """The arrays point at the run's first point. `output` is its gradient if there is another."""
    cdef int found
    if s.one_pass and all.count % gather_kernels(s.isa).lanes == 0:
        found = index_kernels(s.isa).index_and_gather(
            output, s.output.channel, grad_grid, all, s.sums, grid, &s.gathering)
    else:
        found = index_kernels(s.isa).index(<void*>all.table, grid, all.count, &s.gathering)
        if s.gathering.limit >= 0 and not (gather_slopes(s, grad_grid, output, all) if grad_grid
                                           else gather_values(s, output, all)):
            found |= SOME_NOT_FINITE
    if found & SOME_DEFERRED or found & SOME_MOVED and found & SOME_NOT_FINITE:
        if grad_grid:
            repair_slopes(s, grad_grid, output, all)
        else:
            repair_values(s, output, all)


cdef void gather_points(
    const SamplerJob* job, Gather* all, idx n, idx start, idx stop
) noexcept nogil:
    cdef const SamplerSchedule* s = job.schedule
    cdef idx point = s.axes * (n * s.points + start)
    if s.gathering.slopes and s.gathering.taps == 1:  # The nearest pixel has no slope.
        memset(job.arrays.grad_grid + point, 0, s.axes * (stop - start) * sizeof(real))
        return
    while start < stop:
        all.count, point = min(s.run, stop - start), s.axes * (n * s.points + start)
        if s.one_pass and all.count > TABLE_STEP:
            all.count -= all.count % TABLE_STEP
        gather_run(s, all, job.arrays.grid + point,
                   job.arrays.output + element_at(&s.output, n, 0, start),
                   job.arrays.grad_grid + point if s.gathering.slopes else NULL)
        start += all.count


cdef void gather_chunk(const SamplerJob* job, idx n, idx piece, int worker) noexcept nogil:
    cdef const SamplerSchedule* s = job.schedule
    cdef idx start = piece * CHUNK_POINTS, count = min(CHUNK_POINTS, s.points - start), rows = 1
    cdef idx row, column, across = ceil_div(s.columns, TILE_COLUMNS)
    if s.tiled:
        row, column = piece // across * TILE_ROWS, piece % across * TILE_COLUMNS
        start, count = row * s.columns + column, min(TILE_COLUMNS, s.columns - column)
        rows = min(TILE_ROWS, s.points // s.columns - row)
    cdef Gather all = Gather(
        table=worker_table(job, worker), image=job.arrays.input + n * s.input.sample, count=0,
        planes=s.planes, area=s.input.channel,
        lead=prefetch_lead(s, job.arrays.grid, n * s.points + start))
    for row in range(rows):
        gather_points(job, &all, n, start + row * s.columns, start + row * s.columns + count)
