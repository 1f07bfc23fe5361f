"""The gather: the output, or the grid's gradient, for a run of points.

Each point is worked out alone, so the length of the runs changes no bits. A window at the image's
edge holds pixels that have no weight, and a NaN among them would spoil its sum. So the few sums
there that are not finite are *repaired*: they are added up again without those pixels.
"""

from libc.math cimport fabs, isfinite
from libc.string cimport memset

from .common cimport ceil_div, idx, is_planar, real, round_up
from .sampler cimport SAMPLED_OUTPUT

include "sampler_kernels.pxi"
include "sampler_schedule.pxi"
include "sampler_windows.pxi"


cdef enum:
    CHUNK_POINTS = 1024  # a piece of work
    QUICK_CHUNK_POINTS = 4096  # of a large job
    TILE_ROWS = 32
    TILE_COLUMNS = 256
    L1_LINES = 384  # the cache lines that are left for the image
    STEEP_SPAN = 15  # points, over which a smooth grid's jitter averages out
    CHAIN_PLANES = 64  # So many planes are summed between compensated additions.


cdef void plan_windows(SamplerSchedule* s, idx step) noexcept nogil:
    cdef int axis
    set_indexing(&s.gathering, s, step, False)
    s.gathering.slopes = s.kind != SAMPLED_OUTPUT
    for axis in range(s.axes if s.gathering.slopes else 1):
        set_sum(&s.sums[axis], &s.gathering, axis if s.gathering.slopes else -1)


cdef bint can_be_quick(const SamplerSchedule* s) noexcept nogil:
    """Whether the quick kernels take the plan's windows, whatever its planes and layouts."""
    return (s.axes == 2 and s.gathering.taps <= 2 and not s.gathering.huge
            and min(s.size[0], s.size[1]) > 1 and s.points >= TABLE_STEP
            and not (s.gathering.slopes and (s.gathering.fill != 0 or s.gathering.taps == 1)))


cdef inline idx part_start(idx part, idx parts, idx points) noexcept nogil:
    """Cuts points into parts of whole TABLE_STEPs, of which the last also takes the rest."""
    return points if part == parts else points // TABLE_STEP * part // parts * TABLE_STEP


cdef bint crosses_rows(
    const SamplerSchedule* s, const real* grid, double rows, idx span
) noexcept nogil:
    """Whether most of a few spans of points cross so many of the image's rows for each point."""
    cdef idx probes = 15, step = (s.batch * s.points - span) // (probes + 1), i, found = 0
    cdef double scale = 1 if s.sampler.in_pixels else s.size[1] / 2.0
    cdef const real* y
    for i in range(probes if step > 0 and grid else 0):
        # The jitter keeps the probes off any one column of the grid.
        y = grid + s.axes * ((i + 1) * step + 37 * i * i % step) + 1
        found += not fabs(<double>y[s.axes * span] - y[0]) * scale < rows * span
    return 2 * found > probes


cdef bint is_steep(const SamplerSchedule* s, const real* grid, double lines) noexcept nogil:
    """Whether a row of the grid touches so many cache lines by crossing the image's rows."""
    return crosses_rows(s, grid, lines / (s.planes * s.columns), STEEP_SPAN)


cdef void plan_gather(SamplerSchedule* s) noexcept nogil:
    """Reads the input where it lies."""
    s.channels_in_lanes = not is_planar(s.input)
    s.plan.algorithm = b"channels-last gather" if s.channels_in_lanes else b"gather"
    s.gathers = ceil_div(s.points, CHUNK_POINTS)
    plan_windows(s, s.input.position)
    s.gathering.all_slopes = s.channels_in_lanes
    limit_loads(&s.gathering, s.sums, GATHER_QUAD - s.planes if s.channels_in_lanes
                else s.gathering.taps - s.size[0])
    cdef bint is_dense = s.output.position == s.planes and s.output.channel == 1
    if not s.channels_in_lanes:
        s.quick = can_be_quick(s) and s.planes <= QUICK_PLANES
    elif is_dense and not s.gathering.slopes:
        s.quick = can_be_quick(s) and s.planes <= QUICK_QUAD
    if s.quick and s.batch * s.points >= 64 * QUICK_CHUNK_POINTS:
        s.gathers = ceil_div(s.points, QUICK_CHUNK_POINTS)


cdef void plan_tiles(SamplerSchedule* s, const real* grid) noexcept nogil:
    """If the grid's long rows cross many of the image's, each point starts a cache line in every
    plane. A piece is then a tile of the grid, whose rows find those lines still in L1."""
    s.tiled = (s.axes == 2 and s.columns >= 2 * TILE_COLUMNS and not s.scattered
               and is_steep(s, grid, 2 * L1_LINES))
    if s.tiled:
        s.gathers = ceil_div(s.points // s.columns, TILE_ROWS) * ceil_div(s.columns, TILE_COLUMNS)


cdef idx run_length(const SamplerSchedule* s) noexcept nogil:
    """A table should leave most of L1 to the image, unless it serves several long passes."""
    if s.planes > PASS_PLANES and not (s.channels_in_lanes or s.packed_gathers or s.quick):
        return CHUNK_POINTS
    return min(RUN_BUNDLES * gather_kernels(s.isa).lanes, 256)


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
    if later >= s.batch * s.points or s.scattered:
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
    cdef int found = index_kernels(s.isa).index(<void*>all.table, grid, all.count, &s.gathering)
    cdef bint finite = s.gathering.limit < 0 or (
        gather_slopes(s, grad_grid, output, all) if grad_grid else gather_values(s, output, all))
    if found & SOME_DEFERRED or found & SOME_MOVED and not finite:
        if grad_grid:
            repair_slopes(s, grad_grid, output, all)
        else:
            repair_values(s, output, all)


cdef void gather_quickly(
    const SamplerSchedule* s, const QuickTile* tile, const Gather* all
) noexcept nogil:
    """From a planar image. Only a repair needs a table."""
    cdef QuickTask task = QUICK_SLOPES if tile.grad_grid else QUICK_PLANAR
    if quick_kernels(s.isa).gather(task, tile, all, &s.gathering) == all.count:
        return
    cdef Gather some = all[0]
    cdef idx row, i, point
    for row in range(tile.rows):
        for i in range(ceil_div(all.count, s.run)):
            some.count, point = min(s.run, all.count - i * s.run), row * tile.pitch + i * s.run
            index_kernels(s.isa).index(<void*>some.table, tile.grid + 2 * point, some.count,
                                       &s.gathering)
            if tile.grad_grid:
                repair_slopes(s, tile.grad_grid + 2 * point, <real*>tile.values + point, &some)
            else:
                repair_values(s, <real*>tile.values + point, &some)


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
        gather_run(s, all, job.arrays.grid + point,
                   job.arrays.output + element_at(&s.output, n, 0, start),
                   job.arrays.grad_grid + point if s.gathering.slopes else NULL)
        start += all.count


cdef inline QuickTile tile_at(const SamplerJob* job, idx n, idx start, idx rows) noexcept nogil:
    cdef const SamplerSchedule* s = job.schedule
    cdef idx point = 2 * (n * s.points + start)
    cdef real* grad_grid = job.arrays.grad_grid + point if s.gathering.slopes else NULL
    return QuickTile(
        grid=job.arrays.grid + point, values=job.arrays.output + element_at(&s.output, n, 0, start),
        grad_grid=grad_grid, points=s.output.channel, rows=rows, pitch=s.columns)


cdef void gather_chunk(const SamplerJob* job, idx n, idx piece, int worker) noexcept nogil:
    cdef const SamplerSchedule* s = job.schedule
    cdef idx parts = ceil_div(s.columns, TILE_COLUMNS) if s.tiled else s.gathers
    cdef idx length = s.columns if s.tiled else s.points, row = piece // parts * TILE_ROWS
    cdef idx start = part_start(piece % parts, parts, length)
    cdef idx count = part_start(piece % parts + 1, parts, length) - start
    cdef idx rows = min(TILE_ROWS, s.points // s.columns - row) if s.tiled else 1
    start += row * s.columns
    cdef Gather all = Gather(
        table=worker_table(job, worker), image=job.arrays.input + n * s.input.sample, count=count,
        planes=s.planes, area=s.input.channel,
        lead=prefetch_lead(s, job.arrays.grid, n * s.points + start))
    cdef QuickTile tile
    cdef idx done = 0
    if s.quick:
        tile = tile_at(job, n, start, rows)
        if not s.channels_in_lanes:
            gather_quickly(s, &tile, &all)
            return
        done = quick_kernels(s.isa).gather(QUICK_CHANNELS, &tile, &all, &s.gathering)
    for _ in range(rows):
        gather_points(job, &all, n, start + done, start + count)
        start += s.columns
