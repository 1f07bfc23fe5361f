"""The weight's gradient by Winograd's algorithm.

The output transform spreads the rounding error of a filter's largest term over all its taps,
which is wrong for a tap whose windows miss an outlier. Then a whole *slice* of the kernel misses
it: a frame, a row or a column of taps. The slice comes out far smaller than the terms, in all the
filters of the outlier's plane, and the caller then falls back. It does so too if even the largest
tap is far smaller than the terms.

The guard needs only the largest term and taps of each source and target plane. Every worker keeps
its own maxima, and theirs are merged at the end, so the verdict is the same for any blocks.
"""

from libc.math cimport INFINITY, exp2, log2
from libc.string cimport memset

from .common cimport State, ceil_div, idx, real, round_up
from .gemm cimport even_share
from .reorder cimport View, whole

include "costs.pxi"
include "geometry.pxi"
include "gradient.pxi"
include "job.pxi"
include "winograd_gemm.pxi"
include "winograd_plan.pxi"
include "winograd_planar.pxi"
include "winograd_tiles.pxi"


cdef enum:
    # How far below its plane's terms a slice may be. The promise leaves float64 more room.
    SMALL_SLICE = 24 + 72 * (sizeof(real) // 8)
    ORDINARY = 32  # how far above the planes' geometric mean a slice may be, and hold no outlier
    SHARE_TILES = 256  # A share with so many repays its output transform and its partial sums.


cdef struct WinogradGradient:
    WeightGradient gradient
    WinogradTiling tiling
    TransformedBuffers inputs, outputs, filters
    bint has_plain_taps  # whether a filter's slots are its taps
    Buffers taps_by_channel  # needed if they are not
    Buffers terms  # each filter's largest, by channel block, source channel and lane
    Buffers block_maxima
    Buffers rows  # of idx: where the sums of each source plane start
    # A row for each tap and one for the terms. Its columns are the source planes, and then from
    # `first_target` on the target planes.
    Buffers maxima
    idx first_target, width
    bint distrusted  # Any worker may set it, in the copy of the plan that belongs to its run.


cdef void count_shares(WeightGradient* gradient, double tiles) noexcept nogil:
    """Two threads halve a block either by its tiles or by its planes.

    The first repeats the output transform, and the second the transforms of one array's tiles.
    Shares may be half as large where even blocks of one vector would be too few for many threads.
    """
    cdef const ConvJob* job = gradient.job
    cdef idx blocks = ceil_div(job.sources, job.gemm.lanes) * ceil_div(job.targets, job.gemm.lanes)
    cdef idx needed = pieces_wanted(job) // blocks
    gradient.shares = 1
    while can_double_shares(gradient) and (
        tiles >= 2 * gradient.shares * SHARE_TILES
        or tiles >= gradient.shares * SHARE_TILES and gradient.shares < needed
        or leaves_thread_idle(gradient) and tiles >= 2 * max(gradient.sources, gradient.targets)
    ):
        gradient.shares *= 2


cdef GridBoxes evenest_boxes(const WinogradTiling* tiling, idx volume, idx shares) noexcept nogil:
    """Boxes of this many tiles, or up to twice as many if that evens out the shares."""
    cdef GridBoxes tried, best = boxes_of_tiles(tiling, volume, volume)
    cdef idx most = min(2 * volume, <idx>LARGE_TILE_BOX)
    while shares > 1 and volume < most:
        volume = min(volume + 8, most)
        tried = boxes_of_tiles(tiling, volume, volume)
        if tried.number >= shares and (ceil_div(tried.number, shares) * tried.volume
                                       < 0.95 * ceil_div(best.number, shares) * best.volume):
            best = tried
    return best


cdef void quickest_blocks(WeightGradient* gradient, idx phases) noexcept nogil:
    """Shrinks the blocks so that the slowest thread finishes soonest.

    A piece transforms the tiles of all its planes, so smaller blocks take more work in all. Half a
    vector of sources spares only the GEMM, and so serves only threads that would otherwise be idle.
    """
    cdef const ConvJob* job = gradient.job
    cdef const Features* costs = costs_of(job.gemm)
    cdef idx lanes = job.gemm.lanes, most_targets = gradient.targets
    cdef idx targets, sources = gradient.sources, turns, channels, rows
    cdef idx unit = ceil_div(lanes, phases)
    cdef idx most_blocks = ceil_div(job.sources, unit) * ceil_div(job.targets, lanes)
    if 2 * gradient.shares * most_blocks <= job.threads:
        unit = ceil_div(unit, 2)
    cdef double time, least = INFINITY
    while sources > 0:
        targets, channels = most_targets, round_up(sources * phases, lanes)
        rows = min(channels, round_up(sources, unit) * phases)
        while targets > 0:
            turns = ceil_div(gradient.shares * ceil_div(job.sources, sources)
                             * ceil_div(job.targets, targets), job.threads)
            time = turns * (costs.multiply_adds * rows * round_up(targets, job.gemm.nr)
                            + costs.tile_points * (channels + round_up(targets, lanes)))
            if time < 0.95 * least:
                gradient.sources, gradient.targets, least = sources, targets, time
            targets = (targets - 1) // lanes * lanes
        sources = (sources - 1) // unit * unit
    count_blocks(gradient)


cdef void plan_winograd_gradient(
    State* state, WinogradGradient* winograd, const ConvJob* job, const TileShape* shape
) noexcept nogil:
    cdef WinogradTiling* tiling = &winograd.tiling
    cdef WeightGradient* gradient = &winograd.gradient
    cut_tiling(state, tiling, job, shape)
    if state.status:
        return
    cdef idx phases = tiling.geometry.source.phases
    cdef idx tiles = <idx>max(48.0, min(128.0, tile_count(tiling) * tiling.depth / 8))
    gradient.job, gradient.transposed = job, True
    gradient.sum_block, gradient.run = winograd_block, RUN
    gradient.boxes = boxes_of_tiles(tiling, tiles, tiles).number
    gradient.sources = even_share(job.sources, (64 if tiling.depth > 1 else 128) // phases)
    if phases == 1:
        gradient.sources = min(job.sources, round_up(gradient.sources, tiling.lanes))
    gradient.targets = min(round_up(even_share(job.targets, TARGET_BLOCK), job.gemm.nr),
                           job.targets)
    count_blocks(gradient)
    count_shares(gradient, tile_count(tiling))
    use_boxes(tiling, evenest_boxes(tiling, tiles, gradient.shares))
    gradient.boxes = tiling.boxes.number
    if job.threads > 1:
        quickest_blocks(gradient, phases)
    reserve_sums(gradient, guarded=True)

    cdef idx channels = gradient.sources * phases, targets = gradient.targets
    cdef idx frames = tiling.depth_points
    tiles = tiling.boxes.volume
    winograd.inputs = transformed_buffers(tiling, steps_by_block(tiling, channels, tiles), frames)
    winograd.outputs = transformed_buffers(tiling, steps_by_block(tiling, targets, tiles), frames)
    winograd.filters = transformed_buffers(tiling, steps_by_block(tiling, targets, channels),
                                           frames)
    winograd.has_plain_taps = phases == 1 and has_taps_in_order(tiling)
    winograd.taps_by_channel = buffers_for(job, channels * tiling.slots * tiling.lanes)
    winograd.terms = buffers_for(job, channels * gradient.pitch)
    winograd.block_maxima = buffers_for(job, max(channels * tiling.lanes, gradient.pitch))
    winograd.rows = buffers_for(job, gradient.sources, sizeof(idx))
    winograd.first_target = round_up(job.sources, tiling.lanes)
    winograd.width = winograd.first_target + round_up(job.targets, tiling.lanes)
    winograd.maxima = buffers_for(job, (job.taps + 2) * winograd.width)


cdef inline double room_for_chance(idx kernel, idx filters) noexcept nogil:
    """A factor on a limit, since the largest tap in only a few filters may be small by chance."""
    return exp2(log2(kernel) / filters)


cdef bint slices_are_sound(
    const real* terms, const real* slices, idx planes, idx filters, idx kernel
) noexcept nogil:
    """Whether no plane's largest term dwarfs both its least slice and that of a typical plane.

    A plane that is zero but for a few places has small slices too, but harms no other. Each slice
    is the largest in `filters` filters.
    """
    cdef double limit = SMALL_SLICE * room_for_chance(kernel, filters)
    cdef double exponents = 0
    cdef idx i, count = 0
    for i in range(planes):
        if slices[i] > 0:
            exponents += log2(slices[i])
            count += 1
    cdef double typical = 0, ordinary = ORDINARY * exp2(exponents / max(count, 1))
    for i in range(planes):
        if slices[i] <= ordinary:
            typical = max(typical, <double>slices[i])
    for i in range(planes):
        if not terms[i] / limit <= max(<double>slices[i], typical):
            return False
    return True


cdef bint is_large_enough(
    const WinogradTiling* tiling, const real* taps, const real* terms, idx width
) noexcept nogil:
    """Whether the largest tap of all is more than what is left of far larger terms.

    An offset in gradOutput enlarges the terms most. Six points along the depth add to their error.
    """
    cdef idx planes = tiling.job.sources
    cdef double limit = CANCELLATION * (0.6 if tiling.depth_points == 6 else 1)
    limit *= room_for_chance(tiling.job.taps, planes * tiling.job.targets)
    return (tiling.kernels.max_of_rectangle(terms, width, 1, planes) / limit
            <= tiling.kernels.max_of_rectangle(taps, width, tiling.job.taps, planes))


cdef bint sums_are_sound(const WinogradGradient* winograd) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const ConvJob* job = tiling.job
    cdef idx width = winograd.width, target = winograd.first_target
    cdef real* maxima = buffer_of(job, winograd.maxima, 0)
    cdef real* terms = maxima + job.taps * width
    cdef real* slices = terms + width
    tiling.kernels.max_abs_of_columns(maxima, maxima, job.own.step // sizeof(real), job.threads,
                                      slices - maxima)
    if not is_large_enough(tiling, maxima, terms, width):
        return False
    tiling.kernels.least_slices(slices, maxima, tiling.geometry.kernel, width)
    return (slices_are_sound(terms, slices, job.sources, job.targets, job.taps)
            and slices_are_sound(terms + target, slices + target, job.targets, job.sources,
                                 job.taps))


cdef bint raise_maxima(
    const WinogradGradient* winograd, const real* sums, const WeightBlock* block, int worker
) noexcept nogil:
    """Takes a block's sums and terms into the worker's maxima. Returns whether all are finite."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const ConvJob* job = tiling.job
    cdef idx lanes = tiling.lanes, pitch = winograd.gradient.pitch
    cdef idx run = tiling.geometry.source.phases * lanes, length = block.sources * run
    cdef idx i, tap, channel_blocks = ceil_div(block.targets, lanes)
    cdef const real* terms = buffer_of(job, winograd.terms, worker)
    cdef real* largest = buffer_of(job, winograd.block_maxima, worker)
    cdef real* of_sources = buffer_of(job, winograd.maxima, worker) + block.source
    cdef real* of_targets = of_sources - block.source + winograd.first_target + block.target
    cdef idx* rows = <idx*>buffer_of(job, winograd.rows, worker)
    for i in range(block.sources):
        rows[i] = i * job.taps * pitch
    for tap in range(job.taps):
        tiling.kernels.raise_max_abs(of_sources, sums + tap * pitch, rows, block.sources,
                                     channel_blocks * lanes)
        tiling.kernels.max_abs_of_columns(largest, sums + tap * pitch, job.taps * pitch,
                                          block.sources, channel_blocks * lanes)
        if not raise_finite(of_targets, largest, block.targets):
            return False
        of_sources += winograd.width
        of_targets += winograd.width
    for i in range(channel_blocks):
        tiling.kernels.max_abs_of_columns(largest + i * lanes, terms + i * length, lanes,
                                          length // lanes, lanes)
    if not raise_finite(of_targets, largest, block.targets):
        return False
    tiling.kernels.max_abs_of_columns(largest, terms, length, channel_blocks, length)
    for i in range(block.sources):
        rows[i] = i * run
    tiling.kernels.raise_max_abs(of_sources, largest, rows, block.sources, run)
    return True


cdef inline bint raise_finite(real* maxima, const real* values, idx count) noexcept nogil:
    cdef idx i
    for i in range(count):
        if not values[i] < INFINITY:
            return False
        maxima[i] = max(maxima[i], values[i])
    return True


cdef void transform_to_filters(
    const WinogradGradient* winograd, real* sums, Transformed filters, const WeightBlock* block,
    int worker,
) noexcept nogil:
    """Also notes each filter's largest term for the guard, while the terms are in cache."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const idx* reach = &tiling.geometry.reach[0]
    cdef idx lanes = tiling.lanes, phases = tiling.geometry.source.phases
    cdef idx channel_block, t, slot, slots = phases * tiling.slots
    cdef real* taps_by_channel = buffer_of(tiling.job, winograd.taps_by_channel, worker)
    cdef real* terms = buffer_of(tiling.job, winograd.terms, worker)
    cdef real* row
    cdef idx pitch = winograd.gradient.pitch
    cdef View view = whole(block.sources, lanes)
    view.row_step = tiling.job.taps * pitch
    cdef TileSizes unused = TileSizes(0, 0)
    # The transform's channel blocks are here the filters from each source channel.
    cdef OutputTiles taps = one_output_tile(reach[1], reach[2], lanes, tiling.slots * lanes)
    if winograd.has_plain_taps:
        taps = one_output_tile(reach[1], reach[2], pitch, view.row_step)
    cdef Transformed frame, by_source = filters
    taps.channels, by_source.block_step = block.sources * phases * lanes, filters.item_step
    for channel_block in range(ceil_div(block.targets, lanes)):
        by_source.data = moved(filters, channel_block).data
        transform_depth(tiling, OUTPUT_TRANSFORM, reach[0], by_source, taps.channels, 1)
        tiling.kernels.max_abs_of_columns(terms + channel_block * taps.channels, by_source.data,
                                          filters.point_step, tiling.points, taps.channels)
        for t in range(reach[0]):
            taps.data = sums + channel_block * lanes if winograd.has_plain_taps else taps_by_channel
            taps.data += t * reach[1] * taps.pitch
            frame = moved(by_source, 0, 0, t)
            tiling.kernels.transform_output(&taps, &frame, &unused)
        for slot in range(0 if winograd.has_plain_taps else slots):
            if tiling.taps[slot] >= 0:
                row = sums + tiling.taps[slot] * pitch + channel_block * lanes
                tiling.job.reorder.scatter(taps_by_channel + slot * lanes, 0, slots * lanes, row, 0,
                                           1, &view, False)


cdef void winograd_block(
    const void* context, real* sums, const WeightBlock* block, idx first, idx stop, int worker
) noexcept nogil:
    cdef WinogradGradient* winograd = <WinogradGradient*>context
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef Transformed inputs = transformed_of(tiling, winograd.inputs, worker)
    cdef Transformed outputs = transformed_of(tiling, winograd.outputs, worker)
    cdef Transformed filters = transformed_of(tiling, winograd.filters, worker)
    cdef idx number, t, items, phases = tiling.geometry.source.phases
    cdef idx channels = block.sources * phases
    cdef GridBox tiles, box
    if winograd.distrusted:
        return
    for number in range(first, stop):
        tiles = box_at(&tiling.boxes, number)
        box, items = positions_of(tiling, tiles), tiles_in(&tiles)
        transform_planar(tiling, inputs, True, &tiles, block.source * phases, channels, NULL,
                         worker)
        transform_planar(tiling, outputs, False, &tiles, block.target, block.targets, NULL, worker)
        transform_depth(tiling, FILTER_TRANSFORM, tiling.depth, outputs, block.targets, items)
        for t in range(tiling.depth):
            box.t = t
            sum_bias(tiling.job, &tiling.geometry, block, box)
        multiply_over_tiles(tiling, filters, inputs, outputs, channels,
                            ceil_div(block.targets, tiling.lanes), items, number > first)
    transform_to_filters(winograd, sums, filters, block, worker)
    if not raise_maxima(winograd, sums, block, worker):
        winograd.distrusted = True


cdef bint run_winograd_gradient(WinogradGradient* winograd, const ConvJob* job) noexcept nogil:
    """Adds to the parameters only if the sums can be trusted, and returns whether it did."""
    cdef int worker
    winograd.tiling.job, winograd.distrusted = job, False
    for worker in range(job.threads):
        memset(buffer_of(job, winograd.maxima, worker), 0,
               (job.taps + 1) * winograd.width * sizeof(real))
    sum_shares(&winograd.gradient, job)
    if winograd.distrusted or not sums_are_sound(winograd):
        return False
    add_shares(&winograd.gradient)
    return True
