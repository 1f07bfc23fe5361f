"""Reads the source of a forward or backward pass into Winograd's transformed tiles.

A channels-last source is transformed where it lies. Tables of its rows and columns take care of
the padding, the upsampling and the phases.
"""

from libc.string cimport memcpy, memset

from .border cimport stored_index
from .common cimport idx, is_planar, real

include "geometry.pxi"
include "job.pxi"
include "winograd_plan.pxi"
include "winograd_planar.pxi"
include "winograd_tiles.pxi"


# One frame of a box in one phase of a channels-last source. Its columns are in the worker's table.
cdef struct SourceFrame:
    const real* data  # or NULL, if the frame is padding
    idx y, pitch


cdef inline idx stored_at(const WinogradTiling* tiling, int i, idx position) noexcept nogil:
    return stored_index(position, tiling.geometry.source.axis[i].size, tiling.job.border,
                        tiling.job.upsampling[i])


cdef SourceFrame locate_frame(
    const WinogradTiling* tiling, idx* columns, const GridBox* box, idx frame, idx phase
) noexcept nogil:
    cdef const PhasedArray* side = &tiling.geometry.source
    cdef const idx* upsampling = tiling.job.upsampling
    cdef Corner corner = corner_of(&tiling.geometry, side, phase, frame, box)
    cdef idx x, t = stored_at(tiling, 0, corner.position[0]), pixel = side.layout.position
    cdef SourceFrame found = SourceFrame(data=NULL, y=corner.position[1],
                                         pitch=side.axis[2].size // upsampling[2] * pixel)
    for x in range(box.columns):
        columns[x] = stored_at(tiling, 2, corner.position[2] + x * side.axis[2].step) * pixel
    if t >= 0:
        found.data = tiling.job.source + corner.sample * side.layout.sample
        found.data += t * (side.axis[1].size // upsampling[1]) * found.pitch
    return found


cdef inline const real* source_row(
    const WinogradTiling* tiling, const SourceFrame* frame, idx row
) noexcept nogil:
    cdef idx y = stored_at(tiling, 1, frame.y + row * tiling.geometry.source.axis[1].step)
    return frame.data + y * frame.pitch if frame.data and y >= 0 else NULL


cdef inline Transformed inputs_from(
    const Winograd* winograd, idx channel, int worker
) noexcept nogil:
    """A worker's transformed tiles, from this channel to the end of its chunk."""
    cdef Transformed inputs = transformed_of(&winograd.tiling, winograd.inputs, worker)
    cdef idx offset = next_digit(&channel, winograd.chunk)
    inputs.data += channel * winograd.tiling.points * inputs.point_step + offset
    return inputs


cdef inline idx run_in_chunk(const Winograd* winograd, idx channel, idx stop) noexcept nogil:
    return min(stop - channel, winograd.chunk - channel % winograd.chunk)


cdef void transform_phase(
    const Winograd* winograd, const GridBox* tiles, const GridBox* box, idx frame, idx phase,
    real* max_abs, int worker,
) noexcept nogil:
    """Takes one frame of one phase of a channels-last source."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx* columns = <idx*>buffer_of(tiling.job, tiling.columns, worker)
    cdef SourceFrame source = locate_frame(tiling, columns, box, frame, phase)
    cdef idx planes = tiling.job.sources, first = phase * planes, begin = 0, end = box.columns
    cdef idx i, row, channel, measured = 0
    cdef const real* pixels
    cdef InputTiles band
    band.columns, band.count, band.width = columns, tiles.columns, tiling.width
    while begin < end and columns[begin] < 0:
        begin += 1
    while begin < end and columns[end - 1] < 0:
        end -= 1
    for row in range(tiles.rows):
        channel = first
        while channel < first + planes:
            for i in range(tiling.rows):
                pixels = source_row(tiling, &source, row * tiling.height + i)
                band.rows[i] = pixels + (channel - first) if pixels else NULL
            band.channels = run_in_chunk(winograd, channel, first + planes)
            tiling.kernels.transform_input(
                moved(inputs_from(winograd, channel, worker), 0,
                      (frame * tiles.rows + row) * tiles.columns, box.t), &band,
            )
            channel += band.channels
        # The rows are in cache by now.
        while measured < row * tiling.height + tiling.rows:
            pixels = source_row(tiling, &source, measured)
            if pixels:
                tiling.kernels.raise_max_abs(max_abs + measured * box.columns + begin, pixels,
                                             columns + begin, end - begin, planes)
            measured += 1


cdef void transform_source(
    const Winograd* winograd, const GridBox* tiles, int worker
) noexcept nogil:
    """Fills the worker's transformed tiles and its max-abs of each place."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef GridBox box = places_of(tiling, tiles[0])
    cdef real* max_abs = buffer_of(tiling.job, winograd.max_abs, worker)
    cdef idx frame, t, phase, channels, channel = 0, area = box.rows * box.columns
    cdef bint planar = is_planar(tiling.job.source_layout)
    memset(max_abs, 0, (box.frames * tiling.depth_points * area + QUAD) * sizeof(real))
    for frame in range(0 if planar else tiles.frames):
        for t in range(tiling.depth_points):
            box.t = t
            for phase in range(tiling.geometry.source.phases):
                transform_phase(winograd, tiles, &box, frame, phase,
                                max_abs + (frame * tiling.depth_points + t) * area, worker)
    cdef Transformed inputs
    while channel < winograd.sources.count:
        channels = run_in_chunk(winograd, channel, winograd.sources.count)
        inputs = inputs_from(winograd, channel, worker)
        if planar:
            transform_planar(tiling, inputs, True, tiles, channel, channels, max_abs, worker)
        transform_depth(tiling, INPUT_TRANSFORM, 0, inputs, channels, tiles_in(tiles))
        channel += channels


cdef inline idx place_offset(const Winograd* winograd, idx t, idx y, idx x) noexcept nogil:
    """Where a place lies in the patch."""
    return ((t * winograd.tiling.rows + y) * POINTS + x) * winograd.patch_pixel


cdef real* gather_tile(
    const Winograd* winograd, const GridBox* tile, idx top, idx bottom, int worker
) noexcept nogil:
    """Copies these rows of a tile's places to the worker's patch, which is channels-last."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef GridBox box = places_of(tiling, tile[0])
    cdef real* patch = buffer_of(tiling.job, winograd.patch, worker)
    cdef idx t, y, x, phase, pixel = winograd.patch_pixel, planes = tiling.job.sources
    cdef idx columns[POINTS]
    cdef SourceFrame source
    cdef const real* row
    cdef real* frame
    box.y, box.rows = box.y + top, bottom - top
    for t in range(tiling.depth_points if top < bottom else 0):
        box.t, frame = t, patch + place_offset(winograd, t, top, 0)
        if is_planar(tiling.job.source_layout):
            load_channels(tiling, frame, POINTS * pixel, pixel, &tiling.geometry.source, 0,
                          winograd.sources.count, &box, NULL, worker)
            continue
        memset(frame, 0, box.rows * POINTS * pixel * sizeof(real))
        for phase in range(tiling.geometry.source.phases):
            source = locate_frame(tiling, columns, &box, 0, phase)
            for y in range(box.rows):
                row = source_row(tiling, &source, y)
                for x in range(POINTS if row else 0):
                    if columns[x] >= 0:
                        memcpy(frame + (y * POINTS + x) * pixel + phase * planes, row + columns[x],
                               planes * sizeof(real))
    return patch


cdef void transform_patch(const Winograd* winograd, idx item, int worker) noexcept nogil:
    """Replaces one of the worker's transformed tiles by the transform of its patch."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef const real* patch = buffer_of(tiling.job, winograd.patch, worker)
    cdef idx i, t, channel = 0, pixel = winograd.patch_pixel
    cdef idx columns[POINTS]
    cdef Transformed inputs
    cdef InputTiles tile
    tile.columns, tile.count, tile.width = &columns[0], 1, tiling.width
    for i in range(POINTS):
        columns[i] = i * pixel
    while channel < winograd.sources.count:
        tile.channels = run_in_chunk(winograd, channel, pixel)
        inputs = moved(inputs_from(winograd, channel, worker), 0, item)
        for t in range(tiling.depth_points):
            for i in range(tiling.rows):
                tile.rows[i] = patch + place_offset(winograd, t, i, 0) + channel
            tiling.kernels.transform_input(moved(inputs, 0, 0, t), &tile)
        transform_depth(tiling, INPUT_TRANSFORM, 0, inputs, tile.channels, 1)
        channel += tile.channels
