"""Completes a tile from the definition, where a guard has kept a part of it from Winograd.

The guards of winograd_guards.pxi look at the source. One more looks at the results: a whole tile is
redone if one of them is not finite, or if even the largest is what is left of far larger terms.
"""

from libc.math cimport INFINITY, isnan
from libc.string cimport memcpy

from .common cimport ceil_div, idx, real, round_up
from .gemm cimport Gemm, plain_gemm

include "geometry.pxi"
include "job.pxi"
include "winograd_filters.pxi"
include "winograd_gemm.pxi"
include "winograd_guards.pxi"
include "winograd_patch.pxi"
include "winograd_plan.pxi"
include "winograd_tiles.pxi"


cdef enum:
    MOST_OUTPUTS = 4 * POINTS * POINTS  # of a tile
    MOST_PLACES = 6 * POINTS * POINTS


cdef inline bint is_sound(TileSizes sizes) noexcept nogil:
    return sizes.result < INFINITY and sizes.term <= CANCELLATION * sizes.result


# An output or a place of a tile.
cdef struct TileIndex:
    short t, y, x


# What Winograd's algorithm has left out of a tile.
cdef struct Omissions:
    bint everything
    idx redone_count, loud_count
    TileIndex redone[MOST_OUTPUTS]
    TileIndex loud[MOST_PLACES]


# Where the sums of one tile and span lie. They hold the bias, but have had no epilogue.
cdef struct SumsView:
    real* data
    idx frame_step, pitch, pixel, block_step


cdef inline idx sum_offset(const SumsView* sums, idx t, idx y, idx x) noexcept nogil:
    return t * sums.frame_step + y * sums.pitch + x * sums.pixel


cdef inline idx output_number(const WinogradTiling* tiling, idx t, idx y, idx x) noexcept nogil:
    return (t * tiling.height + y) * tiling.width + x


cdef void list_omissions(
    const Winograd* winograd, Omissions* omitted, const TileRun* tile, int worker
) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const char* redone = redone_of(winograd, tile.item, worker)
    cdef real limit = verdict_of(winograd, tile.item, worker).limit
    cdef idx t, y, x
    omitted.redone_count = omitted.loud_count = 0
    for t in range(tile.size[0]):
        for y in range(tile.size[1]):
            for x in range(tile.size[2]):
                if omitted.everything or redone[output_number(tiling, t, y, x)]:
                    omitted.redone[omitted.redone_count] = TileIndex(t, y, x)
                    omitted.redone_count += 1
    for t in range(0 if omitted.everything or limit == INFINITY else tiling.depth_points):
        for y in range(tiling.rows):
            for x in range(tiling.across):
                if max_abs_at(tile, t, y, x) > limit:
                    omitted.loud[omitted.loud_count] = TileIndex(t, y, x)
                    omitted.loud_count += 1


cdef void add_omitted_terms(
    const Winograd* winograd, const SumsView* sums, const TileRun* tile, const Omissions* omitted,
    const real* patch, Transformed filters, idx channel_blocks, int worker,
) noexcept nogil:
    """One GEMM for each slot, whose rows are the pairs of an output and a place that it lacks."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const idx* reach = &tiling.geometry.reach[0]
    cdef const char* redone = redone_of(winograd, tile.item, worker)
    cdef idx places[MOST_OUTPUTS]
    cdef idx outputs[MOST_OUTPUTS]
    cdef idx i, slot, dt, dy, dx, t, y, x
    cdef TileIndex at
    cdef Gemm gemm = plain_gemm(tiling.job.gemm, 0, channel_blocks, winograd.sources.count)
    read_transformed(tiling.job.gemm, &gemm, filters)
    gemm.a, gemm.a_rows, gemm.c, gemm.c_rows = patch, &places[0], sums.data, &outputs[0]
    gemm.accumulate, gemm.c_vector, gemm.c_lead = True, sums.block_step, 0
    for slot in range(tiling.slots):
        dt = slot
        dx = next_digit(&dt, reach[2])
        dy = next_digit(&dt, reach[1])
        gemm.rows, gemm.b = 0, filters.data + slot * filters.point_step
        for i in range(omitted.redone_count):
            at = omitted.redone[i]
            t, y, x = at.t + dt, at.y + dy, at.x + dx
            if omitted.everything or max_abs_at(tile, t, y, x):
                places[gemm.rows] = place_offset(winograd, t, y, x)
                outputs[gemm.rows] = sum_offset(sums, at.t, at.y, at.x)
                gemm.rows += 1
        for i in range(omitted.loud_count):
            at = omitted.loud[i]
            t, y, x = at.t - dt, at.y - dy, at.x - dx
            if (0 <= t < tile.size[0] and 0 <= y < tile.size[1] and 0 <= x < tile.size[2]
                    and not redone[output_number(tiling, t, y, x)]):
                places[gemm.rows] = place_offset(winograd, at.t, at.y, at.x)
                outputs[gemm.rows] = sum_offset(sums, t, y, x)
                gemm.rows += 1
        if gemm.rows:
            tiling.job.gemm.multiply(&gemm)


cdef real sum_over_taps(
    const Winograd* winograd, const real* window, const real* filter_, idx target_phase
) noexcept nogil:
    """One output without the slots that have no tap, whose zeros turn an infinite place to NaN."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const idx* reach = &tiling.geometry.reach[0]
    cdef idx source, t, y, x, slot
    cdef const idx* taps
    cdef double total = 0
    for source in range(winograd.sources.count):
        taps = taps_between(tiling, channel_at(winograd.sources, source).phase, target_phase)
        slot = 0
        for t in range(reach[0]):
            for y in range(reach[1]):
                for x in range(reach[2]):
                    if taps[slot] >= 0:
                        total += (<double>filter_[(source * tiling.slots + slot) * tiling.lanes]
                                  * window[place_offset(winograd, t, y, x) + source])
                    slot += 1
        if isnan(total):
            break
    return <real>total


cdef void redo_nans(
    const Winograd* winograd, const SumsView* sums, const TileRun* tile, const real* patch,
    Transformed filters, const real* bias, idx target, idx channels,
) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx t, y, x, i, lanes = tiling.lanes
    cdef real* total
    for t in range(tile.size[0]):
        for y in range(tile.size[1]):
            for x in range(tile.size[2]):
                for i in range(channels):
                    total = sums.data + (sum_offset(sums, t, y, x) + i // lanes * sums.block_step
                                         + i % lanes)
                    if isnan(total[0]):
                        total[0] = bias[i] + sum_over_taps(
                            winograd, patch + place_offset(winograd, t, y, x),
                            moved(filters, i // lanes).data + i % lanes,
                            channel_at(winograd.targets, target + i).phase,
                        )


cdef SumsView transform_again(
    const Winograd* winograd, Transformed outputs, idx frames, idx channels, const real* bias,
    int worker,
) noexcept nogil:
    """Takes a tile's products, after their transform along the depth, to the worker's sums.

    It fills only the first `frames` of them, so a tile that will be replaced can ask for none.
    """
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef TileSizes unused = TileSizes(0, 0)
    cdef OutputTiles plain = one_output_tile(tiling.height, tiling.width, winograd.span,
                                             tiling.lanes)
    cdef SumsView sums = SumsView(
        data=buffer_of(tiling.job, winograd.sums, worker), frame_step=tiling.height * plain.pitch,
        pitch=plain.pitch, pixel=plain.pixel, block_step=plain.block_step,
    )
    cdef idx t
    plain.channels, plain.bias = round_up(channels, tiling.lanes), bias
    for t in range(frames):
        plain.data = sums.data + t * sums.frame_step
        tiling.kernels.transform_output(&plain, &outputs, &unused)
        outputs = moved(outputs, 0, 0, 1)
    return sums


cdef void repair_tile(
    const Winograd* winograd, const SumsView* sums, const TileRun* tile, idx target, idx channels,
    const real* bias, bint everything, int worker,
) noexcept nogil:
    """Completes the sums of the span that starts at `target`, or replaces `everything`."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx block, lanes = tiling.lanes, channel_blocks = ceil_div(channels, lanes)
    cdef Omissions omitted
    cdef TileIndex at
    omitted.everything = everything
    list_omissions(winograd, &omitted, tile, worker)
    for at in omitted.redone[:omitted.redone_count]:
        for block in range(channel_blocks):
            memcpy(sums.data + sum_offset(sums, at.t, at.y, at.x) + block * sums.block_step,
                   bias + block * lanes, lanes * sizeof(real))
    cdef idx phases = tiling.geometry.source.phases * tiling.geometry.target.phases
    cdef bint has_all_taps = phases * tiling.slots == tiling.job.taps
    cdef idx top = 0, bottom = tiling.rows
    if has_all_taps and not omitted.redone_count:  # Only the rows of the loud places are read.
        top, bottom = tiling.rows, 0
        for at in omitted.loud[:omitted.loud_count]:
            top, bottom = min(top, <idx>at.y), max(bottom, <idx>at.y + 1)
    cdef const real* patch = gather_tile(winograd, tile, top, bottom, worker)
    cdef Transformed filters = plain_filters_for(winograd, target, channel_blocks, worker)
    add_omitted_terms(winograd, sums, tile, &omitted, patch, filters, channel_blocks, worker)
    if not has_all_taps:
        redo_nans(winograd, sums, tile, patch, filters, bias, target, channels)
