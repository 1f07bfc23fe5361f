"""Completes a tile from the definition, where a guard has kept a part of it from Winograd.

The guards of winograd_guards.pxi look at the source. One more looks at the results: a whole tile is
redone if one of them is not finite, or if even the largest is what is left of far larger terms.
"""

from libc.math cimport INFINITY, isnan
from libc.string cimport memcpy

from .common cimport ceil_div, idx, real
from .gemm cimport Gemm, plain_gemm

include "geometry.pxi"
include "job.pxi"
include "winograd_filters.pxi"
include "winograd_gemm.pxi"
include "winograd_guards.pxi"
include "winograd_input.pxi"
include "winograd_plan.pxi"
include "winograd_tiles.pxi"


cdef enum:
    # How far below the largest term that the output transform reads a tile's results may be. The
    # error is up to 8e-7 of that term in float32, and 5e-15 in float64.
    CANCELLATION = 11 + 139 * (sizeof(real) // 8)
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
    const Winograd* winograd, real* sums, const TileRun* tile, const Omissions* omitted,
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
    gemm.a, gemm.a_rows, gemm.c, gemm.c_rows = patch, &places[0], sums, &outputs[0]
    gemm.accumulate, gemm.c_lead = True, 0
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
                outputs[gemm.rows] = output_number(tiling, at.t, at.y, at.x) * winograd.span
                gemm.rows += 1
        for i in range(omitted.loud_count):
            at = omitted.loud[i]
            t, y, x = at.t - dt, at.y - dy, at.x - dx
            if (0 <= t < tile.size[0] and 0 <= y < tile.size[1] and 0 <= x < tile.size[2]
                    and not redone[output_number(tiling, t, y, x)]):
                places[gemm.rows] = place_offset(winograd, at.t, at.y, at.x)
                outputs[gemm.rows] = output_number(tiling, t, y, x) * winograd.span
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
    const Winograd* winograd, real* sums, const TileRun* tile, const real* patch,
    Transformed filters, const real* bias, idx target, idx channels,
) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx t, y, x, i
    cdef real* pixel
    for t in range(tile.size[0]):
        for y in range(tile.size[1]):
            for x in range(tile.size[2]):
                pixel = sums + output_number(tiling, t, y, x) * winograd.span
                for i in range(channels):
                    if isnan(pixel[i]):
                        pixel[i] = bias[i] + sum_over_taps(
                            winograd, patch + place_offset(winograd, t, y, x),
                            moved(filters, i // tiling.lanes).data + i % tiling.lanes,
                            channel_at(winograd.targets, target + i).phase,
                        )


cdef real* repaired_sums(
    const Winograd* winograd, const TileRun* tile, Transformed outputs, idx target, idx channels,
    const real* bias, bint everything, int worker,
) noexcept nogil:
    """A tile's sums with the bias, by output and channel of the span that starts at `target`.

    `outputs` are the tile's products, which have been transformed along the depth.
    """
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef real* sums = buffer_of(tiling.job, winograd.sums, worker)
    cdef idx i, span = winograd.span, channel_blocks = ceil_div(channels, tiling.lanes)
    cdef TileSizes unused = TileSizes(0, 0)
    cdef OutputTiles plain = one_output_tile(tiling.height, tiling.width, span, tiling.lanes)
    plain.channels, plain.bias = channel_blocks * tiling.lanes, bias
    for i in range(0 if everything else tile.size[0]):
        plain.data = sums + output_number(tiling, i, 0, 0) * span
        tiling.kernels.transform_output(&plain, &outputs, &unused)
        outputs = moved(outputs, 0, 0, 1)

    cdef Omissions omitted
    cdef TileIndex at
    omitted.everything = everything
    list_omissions(winograd, &omitted, tile, worker)
    for at in omitted.redone[:omitted.redone_count]:
        memcpy(sums + output_number(tiling, at.t, at.y, at.x) * span, bias,
               plain.channels * sizeof(real))
    cdef idx phases = tiling.geometry.source.phases * tiling.geometry.target.phases
    cdef bint has_all_taps = phases * tiling.slots == tiling.job.taps
    cdef idx top = 0, bottom = tiling.rows
    if has_all_taps and not omitted.redone_count:  # Only the rows of the loud places are read.
        top, bottom = tiling.rows, 0
        for at in omitted.loud[:omitted.loud_count]:
            top, bottom = min(top, <idx>at.y), max(bottom, <idx>at.y + 1)
    cdef const real* patch = gather_tile(winograd, &tile.tiles, top, bottom, worker)
    cdef Transformed filters = plain_filters_for(winograd, target, channel_blocks, worker)
    add_omitted_terms(winograd, sums, tile, &omitted, patch, filters, channel_blocks, worker)
    if not has_all_taps:
        redo_nans(winograd, sums, tile, patch, filters, bias, target, channels)
    return sums
