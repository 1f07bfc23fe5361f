"""Gives the guards and the repairs single tiles of a box.

A *patch* is a channels-last copy of one tile's places, which may be altered and transformed again.
"""

from libc.string cimport memcpy, memset

from .common cimport idx, is_planar, real

include "geometry.pxi"
include "job.pxi"
include "winograd_input.pxi"
include "winograd_plan.pxi"
include "winograd_planar.pxi"
include "winograd_tiles.pxi"


# Some tiles of one row of a box, and the max-abs of their places.
cdef struct TileRun:
    GridBox tiles
    idx item  # the first one's number in the box
    idx size[3]  # of their outputs that lie in the grid
    idx place  # the number of their first place in the box
    idx pitch, area  # in places of the box
    const real* max_abs


cdef TileRun tile_run(
    const Winograd* winograd, const GridBox* tiles, idx item, idx count, int worker
) noexcept nogil:
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const idx* grid = &tiling.geometry.grid[0]
    cdef GridBox box = places_of(tiling, tiles[0])
    cdef TileRun run
    cdef idx frame = item, column = next_digit(&frame, tiles.columns)
    cdef idx row = next_digit(&frame, tiles.rows)
    run.tiles = GridBox(frame=tiles.frame + frame, frames=1, t=0, y=tiles.y + row, rows=1,
                        x=tiles.x + column, columns=count)
    run.item, run.pitch, run.area = item, box.columns, box.rows * box.columns
    run.size[0] = frames_in_grid(tiling, run.tiles.frame)
    run.size[1] = min(<idx>tiling.height, grid[1] - run.tiles.y * tiling.height)
    run.size[2] = min(count * tiling.width, grid[2] - run.tiles.x * tiling.width)
    run.place = (frame * tiling.depth_points * run.area + row * tiling.height * run.pitch
                 + column * tiling.width)
    run.max_abs = buffer_of(tiling.job, winograd.max_abs, worker) + run.place
    return run


cdef inline real max_abs_at(const TileRun* run, idx t, idx y, idx x) noexcept nogil:
    return run.max_abs[t * run.area + y * run.pitch + x]


cdef inline idx place_offset(const Winograd* winograd, idx t, idx y, idx x) noexcept nogil:
    """Where a place lies in the patch."""
    return ((t * winograd.tiling.rows + y) * winograd.tiling.across + x) * winograd.patch_pixel


cdef const real* row_of_pixels(
    const Winograd* winograd, const TileRun* tile, GridBox box, idx y, int worker
) noexcept nogil:
    """Row y of `box`, which is a frame of a tile's places in a planar source, channels-last.

    A tile would use a third of each cache line that it fetched from the planes. So the first that
    needs a row copies it for all the tiles beside it.
    """
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx place = tile.place + box.t * tile.area + y * tile.pitch, pixel = winograd.patch_pixel
    cdef idx row = place // tile.pitch, left = place % tile.pitch
    cdef real* pixels = buffer_of(tiling.job, winograd.pixels, worker) + place * pixel
    cdef char* is_copied = <char*>buffer_of(tiling.job, winograd.copied_rows, worker) + row
    if not is_copied[0]:
        box.y, box.rows, box.x, box.columns = box.y + y, 1, box.x - left, tile.pitch
        load_channels(tiling, pixels - left * pixel, 0, pixel, &tiling.geometry.source, 0,
                      winograd.sources.count, &box, NULL, worker)
        is_copied[0] = True
    return pixels


cdef inline void forget_pixels(const Winograd* winograd, int worker) noexcept nogil:
    memset(buffer_of(winograd.tiling.job, winograd.copied_rows, worker), 0, winograd.pixel_rows)


cdef real* gather_tile(
    const Winograd* winograd, const TileRun* tile, idx top, idx bottom, int worker
) noexcept nogil:
    """Copies these rows of a tile's places to the worker's patch, which is channels-last."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef GridBox box = places_of(tiling, tile.tiles)
    cdef real* patch = buffer_of(tiling.job, winograd.patch, worker)
    cdef idx t, y, x, phase, planes = tiling.job.sources
    cdef idx row_bytes = tiling.across * winograd.patch_pixel * sizeof(real)
    cdef idx columns[MOST_POINTS]
    cdef SourceFrame source
    cdef const real* row
    for t in range(tiling.depth_points if top < bottom else 0):
        box.t = t
        if is_planar(tiling.job.source_layout):
            for y in range(top, bottom):
                memcpy(patch + place_offset(winograd, t, y, 0),
                       row_of_pixels(winograd, tile, box, y, worker), row_bytes)
            continue
        memset(patch + place_offset(winograd, t, top, 0), 0, (bottom - top) * row_bytes)
        for phase in range(tiling.geometry.source.phases):
            source = locate_frame(tiling, columns, &box, 0, phase)
            for y in range(top, bottom):
                row = source_row(tiling, &source, y)
                for x in range(tiling.across if row else 0):
                    if columns[x] >= 0:
                        memcpy(patch + place_offset(winograd, t, y, x) + phase * planes,
                               row + columns[x], planes * sizeof(real))
    return patch


cdef void transform_patch(const Winograd* winograd, idx item, int worker) noexcept nogil:
    """Replaces one of the worker's tiles by the transform of its patch, which it spoils."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef real* patch = buffer_of(tiling.job, winograd.patch, worker)
    cdef idx i, t, channel = 0, pixel = winograd.patch_pixel
    cdef idx frame = place_offset(winograd, 1, 0, 0)
    cdef idx columns[MOST_POINTS]
    cdef Transformed inputs
    cdef InputTiles tile
    tile.columns, tile.count, tile.width = &columns[0], 1, tiling.width
    for i in range(tiling.across):
        columns[i] = i * pixel
    transform_frames(tiling, patch, frame, frame)
    while channel < winograd.sources.count:
        tile.channels = run_in_chunk(winograd, channel, pixel)
        inputs = moved(inputs_from(winograd, channel, worker), 0, item)
        for t in range(tiling.depth_points):
            for i in range(tiling.rows):
                tile.rows[i] = patch + place_offset(winograd, t, i, 0) + channel
            tiling.kernels.transform_input(moved(inputs, 0, 0, t), &tile)
        channel += tile.channels
