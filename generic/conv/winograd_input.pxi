"""Reads the source of a forward or backward pass into Winograd's transformed tiles.

A channels-last source is transformed where it lies. Tables of its rows and columns take care of
the padding, the upsampling and the phases. The rows of a volume first go through the transform
along the depth, into a ring.
"""

from libc.string cimport memset

from .border cimport stored_index
from .common cimport idx, is_planar, real, round_up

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
    cdef idx position = corner.position[2], step = side.axis[2].step
    cdef idx plain = side.axis[2].size if upsampling[2] == 1 else 0  # These lie where they seem to.
    for x in range(box.columns):
        columns[x] = pixel * (position if 0 <= position < plain else stored_at(tiling, 2, position))
        position += step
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


# One phase of one slab of a box, whose rows are read from the top down.
cdef struct SourceSlab:
    SourceFrame frames[6]
    InputFrames row
    idx begin, end  # the columns that are not padding
    real* max_abs
    idx area  # of a frame of `max_abs`
    real* ring  # In a volume, the latest rows after their transform along the depth, or else NULL.


cdef inline real* ring_row(
    const Winograd* winograd, const SourceSlab* slab, idx t, idx y
) noexcept nogil:
    return slab.ring + (y % POINTS * slab.row.points + t) * winograd.ring_pitch


cdef void read_row(const Winograd* winograd, SourceSlab* slab, idx y) noexcept nogil:
    """Transforms a row of a volume along the depth, and measures it in each frame."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef InputFrames* row = &slab.row
    cdef idx t
    for t in range(row.points):
        row.rows[t] = source_row(tiling, &slab.frames[t], y)
    if slab.ring:
        tiling.kernels.transform_frames(ring_row(winograd, slab, 0, y), winograd.ring_pitch, row)
    for t in range(row.points):
        if row.rows[t]:
            tiling.kernels.raise_max_abs(
                slab.max_abs + t * slab.area + y * row.count + slab.begin, row.rows[t],
                row.columns + slab.begin, slab.end - slab.begin, row.channels,
            )


cdef void transform_band(
    const Winograd* winograd, InputTiles* band, idx first, idx item, idx t, int worker
) noexcept nogil:
    """Takes a row of tiles of one phase, whose channels start at `first`, chunk by chunk."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx i, stop = first + tiling.job.sources
    while first < stop:
        band.channels = run_in_chunk(winograd, first, stop)
        tiling.kernels.transform_input(moved(inputs_from(winograd, first, worker), 0, item, t),
                                       band)
        first += band.channels
        for i in range(tiling.rows):
            if band.rows[i]:
                band.rows[i] += band.channels


cdef void transform_phase(
    const Winograd* winograd, const GridBox* tiles, GridBox box, idx frame, idx phase,
    real* max_abs, int worker,
) noexcept nogil:
    """Takes one slab of one phase of a channels-last source."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef idx* columns = <idx*>buffer_of(tiling.job, tiling.columns, worker)
    cdef idx i, t, row, top, y = 0, planes = tiling.job.sources
    cdef SourceSlab slab
    for t in range(tiling.depth_points):
        box.t = t
        slab.frames[t] = locate_frame(tiling, columns, &box, frame, phase)
    slab.row.columns, slab.row.count, slab.row.channels = columns, box.columns, planes
    slab.row.points, slab.begin, slab.end = tiling.depth_points, 0, box.columns
    slab.max_abs, slab.area, slab.ring = max_abs, box.rows * box.columns, NULL
    while slab.begin < slab.end and columns[slab.begin] < 0:
        slab.begin += 1
    while slab.begin < slab.end and columns[slab.end - 1] < 0:
        slab.end -= 1
    if tiling.depth_points > 1:
        slab.ring, columns = buffer_of(tiling.job, winograd.ring, worker), columns + box.columns
        for i in range(box.columns):
            columns[i] = i * round_up(planes, tiling.lanes)

    cdef InputTiles band
    band.columns, band.count, band.width = columns, tiles.columns, tiling.width
    for row in range(tiles.rows):
        top = row * tiling.height
        while y < top + tiling.rows:  # This streams the rows into the cache, too.
            read_row(winograd, &slab, y)
            y += 1
        for t in range(tiling.depth_points):
            for i in range(tiling.rows):
                if slab.ring:
                    band.rows[i] = ring_row(winograd, &slab, t, top + i)
                else:
                    band.rows[i] = source_row(tiling, &slab.frames[0], top + i)
            transform_band(winograd, &band, phase * planes,
                           (frame * tiles.rows + row) * tiles.columns, t, worker)


cdef void transform_source(
    const Winograd* winograd, const GridBox* tiles, int worker
) noexcept nogil:
    """Fills the worker's transformed tiles and its max-abs of each place."""
    cdef const WinogradTiling* tiling = &winograd.tiling
    cdef GridBox box = places_of(tiling, tiles[0])
    cdef real* max_abs = buffer_of(tiling.job, winograd.max_abs, worker)
    cdef idx frame, phase, channels, channel = 0
    cdef idx places = tiling.depth_points * box.rows * box.columns
    cdef bint planar = is_planar(tiling.job.source_layout)
    memset(max_abs, 0, (box.frames * places + QUAD) * sizeof(real))
    for frame in range(0 if planar else tiles.frames):
        for phase in range(tiling.geometry.source.phases):
            transform_phase(winograd, tiles, box, frame, phase, max_abs + frame * places, worker)
    while planar and channel < winograd.sources.count:
        channels = run_in_chunk(winograd, channel, winograd.sources.count)
        transform_planar(tiling, inputs_from(winograd, channel, worker), True, tiles, channel,
                         channels, max_abs, worker)
        channel += channels
