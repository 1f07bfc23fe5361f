"""Moves Winograd's tiles to and from planar arrays, through buffers with channels in the lanes.

The channels of a planar array go plane by plane, and each plane's phases are neighbours.
"""

from .common cimport ceil_div, idx, real
from .reorder cimport View, whole

include "channels.pxi"
include "geometry.pxi"
include "job.pxi"
include "winograd_tiles.pxi"


cdef inline bint is_plain(const PhasedArray* side, const View* view) noexcept nogil:
    """Whether load and store can work on the array itself."""
    return side.phases == 1 and view.x_step == 1


cdef void load_channels(
    const WinogradTiling* tiling, real* pixels, idx pitch, idx pixel, const PhasedArray* side,
    idx first, idx channels, const GridBox* box, real* max_abs, int worker,
) noexcept nogil:
    """Copies a box of one frame to a channels-last buffer, and fills the last vector with zeros."""
    cdef const real* array = array_of(tiling.job, &tiling.geometry, side)
    cdef real* planar = buffer_of(tiling.job, tiling.planar, worker)
    cdef PackedSteps layout = packed_steps(1, box.rows, box.columns)
    cdef idx count, step = layout.channel_step, stop = first + channels
    cdef View view = view_phase(&tiling.geometry, side, 0, 0, 0, box)
    cdef View packed = whole(box.rows, layout.pitch)
    while first < stop:
        count = min(tiling.lanes, stop - first)
        if is_plain(side, &view):
            tiling.kernels.load(pixels, pitch, pixel, array + first * side.layout.channel,
                                side.layout.channel, count, &view, max_abs)
        else:
            move_channels(tiling.job, &tiling.geometry, True, box, ChannelRange(
                side=side, first=first, count=count, phases=side.phases, buffer=planar,
                layout=layout,
            ))
            tiling.kernels.load(pixels, pitch, pixel, planar, step, count, &packed, max_abs)
        first += count
        pixels += count


cdef void store_channels(
    const WinogradTiling* tiling, const real* vectors, idx pitch, idx block_step, idx first,
    idx channels, const GridBox* box, int worker,
) noexcept nogil:
    """Copies channel blocks of rows of vectors to a box of one frame of the target."""
    cdef const PhasedArray* side = &tiling.geometry.target
    cdef real* planar = buffer_of(tiling.job, tiling.planar, worker)
    cdef PackedSteps layout = packed_steps(1, box.rows, box.columns)
    cdef idx count, stop = first + channels
    cdef View view = target_view(&tiling.geometry, 0, 0, box)
    cdef View packed = whole(box.rows, layout.pitch)
    while first < stop:
        count = min(tiling.lanes, stop - first)
        if is_plain(side, &view):
            tiling.kernels.store(vectors, pitch, tiling.job.target + first * side.layout.channel,
                                 side.layout.channel, count, &view)
        else:
            tiling.kernels.store(vectors, pitch, planar, layout.channel_step, count, &packed)
            move_channels(tiling.job, &tiling.geometry, False, box, ChannelRange(
                side=side, first=first, count=count, phases=side.phases, buffer=planar,
                layout=layout,
            ))
        first += count
        vectors += block_step


cdef void transform_planar(
    const WinogradTiling* tiling, Transformed to, bint of_source, const GridBox* tiles, idx first,
    idx channels, real* max_abs, int worker,
) noexcept nogil:
    """The input transform of the source, or the filter transform of gradOutput's.

    `max_abs`, unless NULL, is raised to the largest magnitude at each place of the box.
    """
    cdef const PhaseGeometry* geometry = &tiling.geometry
    cdef const PhasedArray* side = &geometry.source if of_source else &geometry.target
    cdef GridBox box = places_of(tiling, tiles[0]) if of_source else positions_of(tiling, tiles[0])
    cdef real* staged = buffer_of(tiling.job, tiling.staged, worker)
    cdef real* work = buffer_of(tiling.job, tiling.work, worker)
    cdef idx block, frame, t, row, lanes = tiling.lanes
    cdef idx depth = tiling.depth_points if of_source else tiling.depth
    cdef Transformed items
    cdef UpcomingFilters nothing = UpcomingFilters(data=NULL, step=0, lane_step=0)
    cdef Patches patches = Patches(data=NULL, count=tiles.columns, step=tiling.width * lanes,
                                   pitch=tiling.pitch, height=tiling.height, width=tiling.width)
    for block in range(ceil_div(channels, lanes)):
        for frame in range(tiles.frames):
            for t in range(depth):
                box.frame, box.frames, box.t = tiles.frame + frame, 1, t
                load_channels(
                    tiling, staged + t * tiling.frame_step, tiling.pitch, lanes, side,
                    first + block * lanes, min(lanes, channels - block * lanes), &box,
                    max_abs + (frame * depth + t) * box.rows * box.columns if max_abs else NULL,
                    worker,
                )
            for row in range(box.rows if of_source and depth > 1 else 0):
                transform_frames(tiling, staged + row * tiling.pitch, tiling.frame_step,
                                 box.columns * lanes)
            for t in range(depth):
                for row in range(tiles.rows):
                    patches.data = (staged + t * tiling.frame_step
                                    + row * tiling.height * tiling.pitch)
                    items = moved(to, block, (frame * tiles.rows + row) * tiles.columns, t)
                    if of_source:
                        tiling.kernels.transform_input_block(items, &patches, work)
                    else:
                        tiling.kernels.transform_filter(items, &patches, &nothing, work)
