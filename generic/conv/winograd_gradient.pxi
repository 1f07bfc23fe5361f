"""The weight's gradient by Winograd's algorithm.

The output transform spreads the rounding error of a filter's largest term over all its taps,
which is wrong for a tap whose windows miss an outlier. Such a tap comes out far smaller than the
terms, in all the filters of the outlier's plane, and the caller then falls back.
"""

from libc.math cimport INFINITY, exp2, log2

from .common cimport State, ceil_div, idx, real, round_up
from .gemm cimport even_share
from .reorder cimport View, whole

include "geometry.pxi"
include "gradient.pxi"
include "job.pxi"
include "winograd_gemm.pxi"
include "winograd_tiles.pxi"


cdef enum:
    SMALL_TAP = 24 * HEADROOM  # how far below its plane's terms a tap may be
    ORDINARY = 32  # how far above the planes' geometric mean a tap may be, and hold no outlier


cdef struct WinogradGradient:
    WeightGradient gradient
    WinogradTiling tiling
    TransformedBuffers inputs, outputs, filters
    Buffers taps_by_channel
    Buffers max_abs
    bint distrusted  # Any worker may set it, in the copy of the plan that belongs to its run.


cdef void plan_winograd_gradient(
    State* state, WinogradGradient* winograd, const ConvJob* job, const idx* reach
) noexcept nogil:
    cdef WinogradTiling* tiling = &winograd.tiling
    cdef WeightGradient* gradient = &winograd.gradient
    cut_tiling(state, tiling, job, reach)
    if state.status:
        return
    cdef idx phases = tiling.geometry.source.phases
    divide_tiles(tiling, <idx>max(48.0, min(128.0, tile_count(tiling) / 8)))
    gradient.job, gradient.transposed = job, True
    gradient.sum_block, gradient.boxes, gradient.run = winograd_block, tiling.boxes.number, RUN
    gradient.sources = even_share(job.sources, 128 // phases)
    if phases == 1:
        gradient.sources = min(job.sources, round_up(gradient.sources, tiling.lanes))
    plan_gradient(gradient, 256 * tiling.height * tiling.width)

    cdef idx channels = gradient.sources * phases
    winograd.inputs = transformed_buffers(tiling, channels, tiling.boxes.volume)
    winograd.outputs = transformed_buffers(tiling, gradient.targets, tiling.boxes.volume)
    winograd.filters = transformed_buffers(tiling, gradient.targets, channels)
    winograd.taps_by_channel = buffers_for(job, channels * tiling.slots * tiling.lanes)
    winograd.max_abs = buffers_for(
        job, (2 * channels + 2 * gradient.sources * job.taps) * tiling.lanes
        + (job.taps + 3) * gradient.pitch + 2 * gradient.sources + channels * gradient.pitch,
    )


cdef bint taps_are_sound(
    const real* terms, const real* taps, idx planes, idx filters, idx kernel
) noexcept nogil:
    """Whether no plane's largest term dwarfs both its smallest tap and that of a typical plane.

    A plane that is zero but for a few places has small taps too, but harms no other. Each tap is
    the largest of `filters` values, and with few of those one of the kernel's is small by chance.
    """
    cdef double limit = SMALL_TAP * exp2(log2(kernel) / filters)
    cdef double exponents = 0
    cdef idx i, count = 0
    for i in range(planes):
        if taps[i] > 0:
            exponents += log2(taps[i])
            count += 1
    cdef double typical = 0, ordinary = ORDINARY * exp2(exponents / max(count, 1))
    for i in range(planes):
        if taps[i] <= ordinary:
            typical = max(typical, <double>taps[i])
    for i in range(planes):
        if not terms[i] / limit <= max(<double>taps[i], typical):
            return False
    return True


cdef bint block_is_sound(
    const WinogradGradient* winograd, Transformed filters, const real* sums,
    const WeightBlock* block, int worker,
) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx lanes = tiling.lanes, taps = tiling.job.taps, pitch = winograd.gradient.pitch
    cdef idx phases = tiling.geometry.source.phases, channels = block.sources * phases
    cdef idx i, tap, channel_blocks = ceil_div(block.targets, lanes)
    cdef real* terms = buffer_of(tiling.job, winograd.max_abs, worker)  # by block, channel and lane
    cdef real* maxima = terms + channels * pitch
    cdef real* plane_terms = maxima + max(channels * lanes, taps * pitch)
    cdef real* plane_taps = plane_terms + max(pitch, block.sources)
    for i in range(channel_blocks):
        tiling.kernels.max_abs_of_columns(terms + i * channels * lanes,
                                          filters.data + i * filters.block_step, filters.point_step,
                                          POINTS * POINTS, channels * lanes)

    for i in range(channel_blocks):
        tiling.kernels.max_abs_of_columns(plane_terms + i * lanes, terms + i * channels * lanes,
                                          lanes, channels, lanes)
    for tap in range(taps):
        tiling.kernels.max_abs_of_columns(maxima + tap * pitch, sums + tap * pitch, taps * pitch,
                                          block.sources, channel_blocks * lanes)
    for i in range(block.targets):
        plane_taps[i] = INFINITY
        for tap in range(taps):
            if not maxima[tap * pitch + i] < INFINITY:
                return False
            plane_taps[i] = min(plane_taps[i], maxima[tap * pitch + i])
    if not taps_are_sound(plane_terms, plane_taps, block.targets, block.sources, taps):
        return False

    tiling.kernels.max_abs_of_columns(maxima, terms, channels * lanes, channel_blocks,
                                      channels * lanes)
    for i in range(block.sources):
        plane_terms[i] = tiling.kernels.max_of_rectangle(maxima + i * phases * lanes, 0, 1,
                                                         phases * lanes)
    for i in range(block.sources):
        plane_taps[i] = INFINITY
        for tap in range(taps):
            tiling.kernels.max_abs_of_columns(maxima, sums + (i * taps + tap) * pitch, lanes,
                                              channel_blocks, lanes)
            plane_taps[i] = min(plane_taps[i], tiling.kernels.max_of_rectangle(maxima, 0, 1, lanes))
    return taps_are_sound(plane_terms, plane_taps, block.sources, block.targets, taps)


cdef void transform_to_filters(
    const WinogradGradient* winograd, real* sums, Transformed filters, const WeightBlock* block,
    int worker,
) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const idx* reach = &tiling.geometry.reach[0]
    cdef idx lanes = tiling.lanes, phases = tiling.geometry.source.phases
    cdef idx channel_block, run, channel, slot, slots = phases * tiling.slots
    cdef real* taps_by_channel = buffer_of(tiling.job, winograd.taps_by_channel, worker)
    cdef real* row
    cdef idx pitch = winograd.gradient.pitch
    cdef View view = whole(block.sources, lanes)
    view.row_step = tiling.job.taps * pitch
    cdef Patches patches = Patches(data=NULL, count=0, step=tiling.slots * lanes,
                                   pitch=reach[2] * lanes, height=reach[1], width=reach[2])
    for channel_block in range(ceil_div(block.targets, lanes)):
        for run in range(ceil_div(block.sources * phases, FILTER_RUN)):
            channel = run * FILTER_RUN
            patches.data = taps_by_channel + channel * patches.step
            patches.count = min(<idx>FILTER_RUN, block.sources * phases - channel)
            tiling.kernels.transform_output(
                &patches, at_channel_block(filters, channel_block, channel * lanes), NULL,
                buffer_of(tiling.job, tiling.work, worker),
            )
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
    cdef idx number, phases = tiling.geometry.source.phases
    cdef GridBox tiles
    if winograd.distrusted:
        return
    for number in range(first, stop):
        tiles = box_at(&tiling.boxes, number)
        transform_tiles(tiling, inputs, True, &tiles, block.source * phases, block.sources * phases,
                        NULL, worker)
        transform_tiles(tiling, outputs, False, &tiles, block.target, block.targets, NULL, worker)
        sum_bias(tiling.job, &tiling.geometry, block, positions_of(tiling, tiles))
        multiply_over_tiles(tiling.job.gemm, filters, inputs, outputs, block.sources * phases,
                            ceil_div(block.targets, tiling.lanes),
                            tiles.frames * tiles.rows * tiles.columns, number > first)
    transform_to_filters(winograd, sums, filters, block, worker)
    if not block_is_sound(winograd, filters, sums, block, worker):
        winograd.distrusted = True


cdef bint run_winograd_gradient(WinogradGradient* winograd, const ConvJob* job) noexcept nogil:
    """Adds to the parameters only if the sums can be trusted, and returns whether it did."""
    winograd.tiling.job, winograd.distrusted = job, False
    sum_shares(&winograd.gradient, job)
    if not winograd.distrusted:
        add_shares(&winograd.gradient)
    return not winograd.distrusted
