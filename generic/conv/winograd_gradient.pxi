"""The weight's gradient by Winograd's algorithm.

The output transform spreads the rounding error of a filter's largest term over all its taps,
which is wrong for a tap whose windows miss an outlier. Then a whole *slice* of the kernel misses
it: a frame, a row or a column of taps. The slice comes out far smaller than the terms, in all the
filters of the outlier's plane, and the caller then falls back.
"""

from libc.math cimport INFINITY, exp2, log2

from .common cimport State, ceil_div, idx, real, round_up
from .gemm cimport even_share
from .reorder cimport View, whole

include "geometry.pxi"
include "gradient.pxi"
include "job.pxi"
include "winograd_gemm.pxi"
include "winograd_planar.pxi"
include "winograd_tiles.pxi"


cdef enum:
    # How far below its plane's terms a slice may be. The promise leaves float64 more room.
    SMALL_SLICE = 24 + 72 * (sizeof(real) // 8)
    ORDINARY = 32  # how far above the planes' geometric mean a slice may be, and hold no outlier


cdef struct WinogradGradient:
    WeightGradient gradient
    WinogradTiling tiling
    TransformedBuffers inputs, outputs, filters
    Buffers taps_by_channel
    Buffers max_abs
    Buffers rows  # of idx: where the sums of each source plane and tap start
    bint distrusted  # Any worker may set it, in the copy of the plan that belongs to its run.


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
    use_boxes(tiling, boxes_of_tiles(tiling, tiles, tiles))
    gradient.job, gradient.transposed = job, True
    gradient.sum_block, gradient.boxes, gradient.run = winograd_block, tiling.boxes.number, RUN
    gradient.sources = even_share(job.sources, (64 if tiling.depth > 1 else 128) // phases)
    if phases == 1:
        gradient.sources = min(job.sources, round_up(gradient.sources, tiling.lanes))
    plan_gradient(gradient, 256 * tiling.depth * tiling.height * tiling.width)

    cdef idx channels = gradient.sources * phases
    tiles = tiling.boxes.volume
    winograd.inputs = transformed_buffers(tiling, steps_by_block(tiling, channels, tiles))
    winograd.outputs = transformed_buffers(tiling, steps_by_block(tiling, gradient.targets, tiles))
    winograd.filters = transformed_buffers(tiling,
                                           steps_by_block(tiling, gradient.targets, channels))
    winograd.taps_by_channel = buffers_for(job, channels * tiling.slots * tiling.lanes)
    winograd.max_abs = buffers_for(
        job, (2 * channels + 2 * gradient.sources * job.taps) * tiling.lanes
        + (job.taps + 4) * gradient.pitch + 2 * gradient.sources + channels * gradient.pitch,
    )
    winograd.rows = buffers_for(job, gradient.sources * job.taps, sizeof(idx))


cdef real least_slice(const WinogradTiling* tiling, const real* taps, idx step) noexcept nogil:
    """The least among the slices' largest taps, whose magnitudes lie `step` apart."""
    cdef const idx* kernel = &tiling.geometry.kernel[0]
    cdef idx before, j, after, inner = tiling.job.taps, outer = 1
    cdef real largest, least = INFINITY
    cdef int i
    for i in range(3):
        inner //= kernel[i]
        for j in range(kernel[i]):
            largest = 0
            for before in range(outer):
                for after in range(inner):
                    largest = max(largest, taps[((before * kernel[i] + j) * inner + after) * step])
            least = min(least, largest)
        outer *= kernel[i]
    return least


cdef bint slices_are_sound(
    const real* terms, const real* slices, idx planes, idx filters, idx kernel
) noexcept nogil:
    """Whether no plane's largest term dwarfs both its least slice and that of a typical plane.

    A plane that is zero but for a few places has small slices too, but harms no other. Each slice
    is the largest in `filters` filters, and with few of those one of them is small by chance.
    """
    cdef double limit = SMALL_SLICE * exp2(log2(kernel) / filters)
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


cdef bint block_is_sound(
    const WinogradGradient* winograd, const real* sums, const WeightBlock* block, int worker
) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx lanes = tiling.lanes, taps = tiling.job.taps, pitch = winograd.gradient.pitch
    cdef idx phases = tiling.geometry.source.phases, channels = block.sources * phases
    cdef idx i, tap, channel_blocks = ceil_div(block.targets, lanes)
    cdef real* terms = buffer_of(tiling.job, winograd.max_abs, worker)  # by block, channel and lane
    cdef real* maxima = terms + channels * pitch
    cdef idx room = max(channels * lanes, taps * pitch, taps * block.sources)
    cdef real* plane_terms = maxima + room + lanes
    cdef real* plane_slices = plane_terms + max(pitch, block.sources)
    for i in range(channel_blocks):
        tiling.kernels.max_abs_of_columns(plane_terms + i * lanes, terms + i * channels * lanes,
                                          lanes, channels, lanes)
    for tap in range(taps):
        tiling.kernels.max_abs_of_columns(maxima + tap * pitch, sums + tap * pitch, taps * pitch,
                                          block.sources, channel_blocks * lanes)
    for i in range(block.targets):
        for tap in range(taps):
            if not maxima[tap * pitch + i] < INFINITY:
                return False
        plane_slices[i] = least_slice(tiling, maxima + i, pitch)
    if not slices_are_sound(plane_terms, plane_slices, block.targets, block.sources, taps):
        return False

    tiling.kernels.max_abs_of_columns(maxima, terms, channels * lanes, channel_blocks,
                                      channels * lanes)
    for i in range(block.sources):
        plane_terms[i] = tiling.kernels.max_of_rectangle(maxima + i * phases * lanes, 0, 1,
                                                         phases * lanes)
    cdef idx* rows = <idx*>buffer_of(tiling.job, winograd.rows, worker)
    for i in range(block.sources * taps):
        rows[i], maxima[i] = i * pitch, 0
    tiling.kernels.raise_max_abs(maxima, sums, rows, block.sources * taps, channel_blocks * lanes)
    for i in range(block.sources):
        plane_slices[i] = least_slice(tiling, maxima + i * taps, 1)
    return slices_are_sound(plane_terms, plane_slices, block.sources, block.targets, taps)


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
    cdef real* terms = buffer_of(tiling.job, winograd.max_abs, worker)
    cdef real* row
    cdef idx pitch = winograd.gradient.pitch
    cdef View view = whole(block.sources, lanes)
    view.row_step = tiling.job.taps * pitch
    cdef TileSizes unused = TileSizes(0, 0)
    # The transform's channel blocks are here the filters from each source channel.
    cdef OutputTiles taps = one_output_tile(reach[1], reach[2], lanes, tiling.slots * lanes)
    cdef Transformed frame, by_source = filters
    taps.channels, by_source.block_step = block.sources * phases * lanes, filters.item_step
    for channel_block in range(ceil_div(block.targets, lanes)):
        by_source.data = moved(filters, channel_block).data
        transform_depth(tiling, OUTPUT_TRANSFORM, reach[0], by_source, taps.channels, 1)
        tiling.kernels.max_abs_of_columns(terms + channel_block * taps.channels, by_source.data,
                                          filters.point_step, tiling.points, taps.channels)
        for t in range(reach[0]):
            taps.data = taps_by_channel + t * reach[1] * taps.pitch
            frame = moved(by_source, 0, 0, t)
            tiling.kernels.transform_output(&taps, &frame, &unused)
        for slot in range(slots):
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
    cdef WeightBlock part = block[0]
    cdef idx target = 0
    while target < block.targets:
        part.targets = min(winograd.gradient.judged, block.targets - target)
        transform_to_filters(winograd, sums + target, moved(filters, target // tiling.lanes), &part,
                             worker)
        if not block_is_sound(winograd, sums + target, &part, worker):
            winograd.distrusted = True
        target += part.targets


cdef bint run_winograd_gradient(WinogradGradient* winograd, const ConvJob* job) noexcept nogil:
    """Adds to the parameters only if the sums can be trusted, and returns whether it did."""
    winograd.tiling.job, winograd.distrusted = job, False
    sum_shares(&winograd.gradient, job)
    if not winograd.distrusted:
        add_shares(&winograd.gradient)
    return not winograd.distrusted
