"""The plan of a forward or backward pass by Winograd's algorithm.

A piece of work takes one box of tiles and a block of the target's channels. One GEMM takes a *span*
of those channels and a *chunk* of the source's. The guards judge a tile's span as a whole, so the
shape alone decides spans and chunks, whereas boxes may follow the thread count.
"""

from thnn_cy._core.isa cimport is_intel_avx512

from .common cimport State, ceil_div, idx, is_planar, real, round_up, scratch, times
from .convolution cimport BACKWARD
from .gemm cimport LINE, even_share, odd_lines

include "costs.pxi"
include "geometry.pxi"
include "job.pxi"
include "winograd_gemm.pxi"
include "winograd_tiles.pxi"


cdef enum:
    MOST_SPAN = 12  # in channel blocks
    SMALL_TILE_BOX = 24  # With fewer tiles, fetching the filters again for each box starts to show.
    LARGE_TILE_BOX = 128
    FEWEST_IN_BOX = 4  # Threads that would otherwise be idle get boxes down to this size.
    COMPACT_TILE_BOX = 96
    COMPACT_WIDTH = 16  # in tiles
    DEEPEST_FUSED = 1024  # `multiply_few` adds up short sums, and more of them would drift.
    SHARED_BYTES = 4 << 20  # the most that all the transformed filters may take
    SHARED_VOLUME_BYTES = 512 << 10  # A volume's large boxes would push more out of L2.
    KEPT_BYTES = 512 << 10  # the most for those that outlast a run
    KEPT_TILES = 64
    BOX_BYTES = 6 << 20  # the most that a box's transformed tiles should take
    HALF_L2 = 448 << 10  # of Intel's cores with AVX-512, less some room for the arrays
    FEWEST_IN_L2_BOX = 8


# A channel is one phase of one plane. Those of a planar array go plane by plane. Those of a
# channels-last array go phase by phase, and the target's phases start at whole vectors.
cdef struct ChannelOrder:
    idx count
    bint by_phase
    idx run  # the channels of one phase, or of one plane


cdef struct Channel:
    idx plane, phase


cdef inline ChannelOrder channel_order(
    const PhasedArray* side, idx planes, idx alignment
) noexcept nogil:
    if is_planar(side.layout) or side.phases == 1:
        return ChannelOrder(count=planes * side.phases, by_phase=False, run=side.phases)
    cdef idx run = round_up(planes, alignment)
    return ChannelOrder(count=run * side.phases, by_phase=True, run=run)


cdef inline Channel channel_at(ChannelOrder order, idx number) noexcept nogil:
    cdef idx inner = next_digit(&number, order.run)
    return Channel(inner, number) if order.by_phase else Channel(number, inner)


cdef inline idx channel_number(ChannelOrder order, idx plane, idx phase) noexcept nogil:
    return phase * order.run + plane if order.by_phase else plane * order.run + phase


# Where the transformed filters are.
cdef enum FilterPlace:
    KEPT_FILTERS  # All are among the packed weights, from run to run.
    OWN_FILTERS  # In each run, each worker transforms them all into its own buffer.
    PASSING_FILTERS  # A piece transforms those of one span, chunk and frame at a time.


cdef struct WinogradProgress:
    idx box  # the one whose transformed tiles the worker holds, or -1 before its first piece
    bint has_centres  # whether any of them is centred
    idx span  # the first channel of the one whose plain filters the worker holds


# What the guards have decided for one tile. winograd_guards.pxi explains the terms.
cdef struct Verdict:
    bint needs_repair
    real limit  # Places above this are loud.


cdef struct Winograd:
    WinogradTiling tiling
    ChannelOrder sources, targets
    idx block, blocks, span, chunk
    unsigned char* lacks  # for each source channel, as winograd_gemm.pxi wants them, or NULL
    bint taps_in_order  # whether a plane's phases and slots are the taps of its kernel
    bint weight_as_is  # whether, besides, a target channel's slots are a row of the weight
    idx blocked  # where `job.packed` has plain filters that speed up the transforms, or -1
    idx offsets_flag  # With those, this has `cancels_offsets`, so that no run reads the weight.
    FilterPlace filter_place
    bint fuses_filters  # whether `multiply_few` transforms and multiplies them as it goes
    TransformedBuffers inputs, outputs
    TransformedBuffers filters  # The offset of kept ones counts from `job.packed`.
    Buffers filter_run, progress
    Buffers sliced  # one frame of a run of filters, after their transform along the depth
    Buffers turned  # the kernels of a run of source planes, with target planes in the lanes
    Buffers ring  # a tile's height of rows of a channels-last volume, by row and frame
    idx ring_pitch
    Buffers results  # one slab of a box and one span, on its way to a planar target
    idx results_pitch, results_block_step
    Buffers biases  # of a span, for each tile

    # These serve the guards.
    Buffers max_abs  # by frame and place of the box, over all the source channels
    Buffers sizes, verdicts
    Buffers redone  # of char, by tile and output
    Buffers centres  # by tile and channel
    Buffers pixels  # rows of places of a box of a planar source, channels-last
    Buffers copied_rows  # of char: whether each of those has been filled
    idx pixel_rows
    Buffers patch, sums  # one tile's places and outputs
    idx patch_pixel
    Buffers plain_filters  # of one span, if they are not stored
    Buffers slot_sums  # of those filters, by channel block and source channel: see `sum_slots`

    # Only a run sets these.
    bint cancels_offsets, fell_back


cdef inline WinogradProgress* progress_of(const Winograd* winograd, int worker) noexcept nogil:
    return <WinogradProgress*>buffer_of(winograd.tiling.job, winograd.progress, worker)


cdef bint phase_lacks_last_slot(const PhaseGeometry* geometry, int i, idx phase) noexcept nogil:
    cdef AxisTap tap
    for tap in geometry.taps[i][:geometry.kernel[i]]:
        if tap.source_phase == phase and tap.offset == geometry.reach[i] - 1:
            return False
    return True


cdef void find_short_filters(State* state, Winograd* winograd) noexcept nogil:
    """An odd kernel at stride 2, for one, gives one of the two phases a tap fewer."""
    cdef const PhaseGeometry* geometry = &winograd.tiling.geometry
    cdef const AxisPhases* cut = &geometry.source.axis[0]
    cdef idx i, phase, count = winograd.sources.count, phases = cut[1].phases * cut[2].phases
    winograd.lacks = <unsigned char*>scratch(state, count + phases, 1) if phases > 1 else NULL
    for phase in range(phases if winograd.lacks else 0):
        winograd.lacks[count + phase] = (
            LAST_ROW * phase_lacks_last_slot(geometry, 1, phase // cut[2].phases)
            | LAST_COLUMN * phase_lacks_last_slot(geometry, 2, phase % cut[2].phases)
        )
    cdef int any_lacks = 0
    for i in range(count if winograd.lacks else 0):
        winograd.lacks[i] = winograd.lacks[count + channel_at(winograd.sources, i).phase % phases]
        any_lacks |= winograd.lacks[i]
    if not any_lacks:
        winograd.lacks = NULL


cdef inline bint keeps_transformed(const ConvJob* job, double tiles, double bytes_) noexcept nogil:
    """Whether a constant weight is kept transformed, in which form a group takes this many bytes.

    That is about four times its plain size. A network's larger ones would come from main memory,
    and many tiles repay a transform in each run.
    """
    return job.constant_weight and tiles <= KEPT_TILES and bytes_ * job.groups <= KEPT_BYTES


cdef inline bint shares_filters(
    const ConvJob* job, int depth_points, double tiles, double bytes_
) noexcept nogil:
    """Whether all the filters are transformed beforehand, and not for each box."""
    cdef idx most = SHARED_BYTES if depth_points == 1 else SHARED_VOLUME_BYTES
    return keeps_transformed(job, tiles, bytes_) or bytes_ <= most and tiles > SMALL_TILE_BOX


cdef inline bint can_fuse(
    const ConvJob* job, int rows, const idx* reach, double tiles, double sources
) noexcept nogil:
    """Whether `multiply_few` suits the job.

    It gives other bits than the GEMM, and needs stored filters. Only a constant weight has those
    on any number of threads.
    """
    return (job.constant_weight and not is_planar(job.source_layout) and tiles <= FEW_TILES
            and sources <= DEEPEST_FUSED and rows == POINTS and reach[0] == 1
            and reach[1] == reach[2] == 3)


cdef inline double transformed_bytes(const Winograd* winograd) noexcept nogil:
    return (<double>winograd.tiling.points * sizeof(real) * winograd.sources.count
            * winograd.targets.count)


cdef inline bint keeps_filters(const Winograd* winograd) noexcept nogil:
    return keeps_transformed(winograd.tiling.job, tile_count(&winograd.tiling),
                             transformed_bytes(winograd))


cdef double slowest_thread(const Winograd* winograd, GridBoxes boxes, bint share) noexcept nogil:
    """Its time for one point of a block of source channels.

    Threads that divide a box by its spans all transform its tiles.
    """
    cdef const ConvJob* job = winograd.tiling.job
    cdef idx spans = ceil_div(winograd.targets.count, winograd.span)
    cdef double turns = ceil_div(boxes.number * spans, job.threads), transformed = turns
    cdef double tiles = (boxes.volume + tile_count(&winograd.tiling) / boxes.number) / 2
    if share:
        transformed = min(turns, <double>spans) * (not keeps_filters(winograd))
    cdef const Features* costs = costs_of(job.gemm)
    cdef double per_filter = turns * tiles * costs.multiply_adds + transformed * costs.filter_points
    cdef bint phased = is_planar(job.source_layout) and winograd.sources.count > job.sources
    cdef double per_tile = costs.tile_points + phased * costs.phased_points
    return per_filter * winograd.span + ceil_div(boxes.number, job.threads) * tiles * per_tile


cdef GridBoxes quickest_boxes(
    const Winograd* winograd, idx volume, idx width, bint share
) noexcept nogil:
    """The largest boxes, unless smaller ones divide so much better among the threads."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx threads = tiling.job.threads
    cdef GridBoxes best = boxes_of_tiles(tiling, volume, width), tried = best
    # Many threads seldom get equal parts in one turn, so they may take a few more.
    cdef idx most = round_up(best.number, threads) + 2 * (threads - 2)
    cdef double time, least = slowest_thread(winograd, best, share)
    while tried.number < most and tried.volume > FEWEST_IN_BOX:
        tried = boxes_of_tiles(tiling, tried.volume - 1, width)
        time = slowest_thread(winograd, tried, share)
        if time < least * (1 if tried.volume >= SMALL_TILE_BOX else 0.9):
            best, least = tried, time
    return best


cdef GridBoxes boxes_for(const Winograd* winograd, bint compact, bint share) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx channel_bytes = tiling.points * sizeof(real), channels = winograd.sources.count
    cdef idx volume = min(max(BOX_BYTES // channel_bytes // channels, <idx>SMALL_TILE_BOX),
                          <idx>(COMPACT_TILE_BOX if compact else LARGE_TILE_BOX))
    cdef idx width = COMPACT_WIDTH if compact else LARGE_TILE_BOX
    # Where L3 is slow, it pays to keep a box in L2 beside the filters. Elsewhere that costs more.
    if share and is_intel_avx512(tiling.job.isa) and transformed_bytes(winograd) <= HALF_L2:
        channels += min(winograd.targets.count, winograd.span)
        volume = min(volume, max(HALF_L2 // channel_bytes // channels, <idx>FEWEST_IN_L2_BOX))
        if tiling.rows > 1 and has_no_planar_side(tiling.job):
            width = COMPACT_WIDTH // 2
    return quickest_boxes(winograd, volume, width, share)


cdef void divide_work(Winograd* winograd, const ConvJob* job, bint share) noexcept nogil:
    cdef WinogradTiling* tiling = &winograd.tiling
    cdef idx sources = winograd.sources.count, targets = winograd.targets.count
    # A large channels-last image takes compact boxes, whose rows of tiles find their common pixels
    # in cache.
    cdef bint compact = (share and tile_count(tiling) > 4 * LARGE_TILE_BOX and tiling.depth == 1
                         and tiling.rows > 1 and has_no_planar_side(job))
    # A wider span spares reading the tiles again, where there are boxes enough for the threads.
    cdef bint wide = compact or (tile_count(tiling) > LARGE_TILE_BOX and tiling.depth == 1
                                 and targets <= 8 * tiling.lanes)
    winograd.span = round_up(even_share(targets, (8 if wide else 4) * tiling.lanes), job.gemm.nr)
    # Filters that are transformed for a few tiles should stay in the L2 cache.
    cdef idx deepest = WINOGRAD_KC
    if magnifies_errors(tiling) or not share and tile_count(tiling) <= LARGE_TILE_BOX // 2:
        deepest //= 2
    winograd.chunk = round_up(even_share(sources, deepest), LINE)

    use_boxes(tiling, boxes_for(winograd, compact, share))
    winograd.block = round_up(
        ceil_div(targets, ceil_div(pieces_wanted(job), tiling.boxes.number)), winograd.span
    )
    winograd.blocks = ceil_div(targets, winograd.block)


cdef void reserve_filters(Winograd* winograd, ConvJob* job, bint share) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx depth = winograd.sources.count * tiling.slots
    cdef idx channel_blocks = ceil_div(winograd.targets.count, tiling.lanes)
    winograd.taps_in_order = job.direction != BACKWARD and has_taps_in_order(tiling)
    winograd.weight_as_is = winograd.taps_in_order and not winograd.sources.by_phase
    cdef Transformed* steps = &winograd.filters.steps
    cdef bint keeps = keeps_filters(winograd)
    # To transform a filter takes no longer than to fetch it from a core that has just done so.
    cdef bint owns = share and not keeps and tiling.boxes.number > job.threads
    # The GEMM is fastest with the filters in panels, unless the tiles lie in channel blocks.
    cdef idx size = 0, width = 1
    if owns and not is_planar(job.source_layout) and channel_blocks > 1:
        width = job.gemm.nr // tiling.lanes
    if keeps or owns:
        steps[0] = steps_by_item(tiling, width * tiling.lanes, winograd.sources.count)
        steps.block_step = ceil_div(tiling.points * steps.point_step, width * LINE) * LINE + LINE
        size = steps.block_step * round_up(channel_blocks, width)
    if keeps:
        winograd.filter_place = KEPT_FILTERS
        winograd.filters.memory.offset = reserve_packed(job, size)
    elif owns:
        winograd.filter_place, winograd.filters.memory = OWN_FILTERS, buffers_for(job, size)
    else:
        winograd.filter_place = PASSING_FILTERS
        winograd.filters = transformed_buffers(
            tiling, steps_by_block(tiling, winograd.span, winograd.chunk), 1
        )
    winograd.blocked = -1
    if not keeps and (job.constant_weight
                      or not (owns or winograd.weight_as_is) and tiling.boxes.number > 1):
        winograd.blocked = reserve_packed(job, times(channel_blocks * tiling.lanes, depth))
        winograd.offsets_flag = reserve_packed(job, 1)
    winograd.fuses_filters = winograd.blocked >= 0 and not winograd.lacks and can_fuse(
        job, tiling.rows, tiling.geometry.reach, tile_count(tiling), winograd.sources.count
    )
    winograd.filter_run = buffers_for(job, FILTER_RUN * tiling.slots * tiling.lanes)
    if tiling.depth_points > 1:
        winograd.sliced = buffers_for(job, FILTER_RUN * tiling.slots // 3 * tiling.lanes)
    winograd.turned = buffers_for(job, FILTER_RUN * job.taps * tiling.lanes)


cdef void reserve_guards(Winograd* winograd, const ConvJob* job) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx tiles = tiling.boxes.volume, outputs = tiling.depth * tiling.height * tiling.width
    cdef GridBox box = places_of(tiling, box_at(&tiling.boxes, 0))
    winograd.pixel_rows = is_planar(job.source_layout) * box.frames * tiling.depth_points * box.rows
    winograd.patch_pixel = round_up(winograd.sources.count, tiling.lanes)
    winograd.max_abs = buffers_for(job, tiles * tiling.points + QUAD)
    winograd.sizes = buffers_for(job, tiles, sizeof(TileSizes))
    winograd.verdicts = buffers_for(job, tiles, sizeof(Verdict))
    winograd.redone = buffers_for(job, ceil_div(tiles * outputs, sizeof(real)))
    winograd.centres = buffers_for(job, tiles * winograd.patch_pixel)
    winograd.pixels = buffers_for(job, winograd.pixel_rows * box.columns * winograd.patch_pixel)
    winograd.copied_rows = buffers_for(job, ceil_div(winograd.pixel_rows, sizeof(real)))
    winograd.patch = buffers_for(job, tiling.points * winograd.patch_pixel)
    winograd.sums = buffers_for(job, outputs * winograd.span)
    cdef idx filters = winograd.sources.count * winograd.span
    winograd.plain_filters = buffers_for(job, filters * tiling.slots * (winograd.blocked < 0))
    winograd.slot_sums = buffers_for(job, filters)


cdef void plan_winograd(
    State* state, Winograd* winograd, ConvJob* job, const TileShape* shape
) noexcept nogil:
    cdef WinogradTiling* tiling = &winograd.tiling
    cut_tiling(state, tiling, job, shape)
    if state.status:
        return
    winograd.sources = channel_order(&tiling.geometry.source, job.sources, 1)
    winograd.targets = channel_order(&tiling.geometry.target, job.targets, tiling.lanes)
    find_short_filters(state, winograd)
    cdef idx sources = winograd.sources.count
    cdef bint share = shares_filters(job, tiling.depth_points, tile_count(tiling),
                                     transformed_bytes(winograd))
    divide_work(winograd, job, share)
    reserve_filters(winograd, job, share)

    # A phase that ends within a vector is followed by zeros, which the next one overwrites.
    cdef idx room = min(winograd.chunk, sources), tiles = tiling.boxes.volume
    room += tiling.lanes * (winograd.sources.by_phase and job.sources % tiling.lanes != 0)
    winograd.inputs = transformed_buffers(
        tiling,
        steps_by_block(tiling, room, tiles) if is_planar(job.source_layout)
        else steps_by_item(tiling, room, tiles),
        ceil_div(sources, winograd.chunk) * tiling.depth_points,
    )
    winograd.ring_pitch = odd_lines((tiling.boxes.size[2] * tiling.width + POINTS)
                                    * round_up(job.sources, tiling.lanes))
    if tiling.depth_points > 1 and not is_planar(job.source_layout):
        winograd.ring = buffers_for(job, POINTS * tiling.depth_points * winograd.ring_pitch)
    # A planar target reads the products by channel blocks, and a channels-last one by tiles.
    room = min(winograd.span, winograd.targets.count)
    winograd.outputs = transformed_buffers(
        tiling, steps_by_block(tiling, room, tiles) if is_planar(job.target_layout)
        else steps_by_item(tiling, room, tiles), tiling.depth_points,
    )
    winograd.results_pitch = odd_lines(tiling.boxes.size[2] * tiling.width * tiling.lanes)
    winograd.results_block_step = odd_lines(tiling.depth * tiling.boxes.size[1] * tiling.height
                                            * winograd.results_pitch)
    if is_planar(job.target_layout):
        winograd.results = buffers_for(job,
                                       winograd.span // tiling.lanes * winograd.results_block_step)
    winograd.biases = buffers_for(job, (tiles + 1) * winograd.span)
    winograd.progress = buffers_for(job, 1, sizeof(WinogradProgress))
    reserve_guards(winograd, job)
