"""Copies channels between the arrays and buffers. A *channel* is one part of one plane."""

from .common cimport ceil_div, idx, real
from .reorder cimport View

include "geometry.pxi"
include "job.pxi"


# How channels lie in a buffer: element (frame, y, x) of channel c is at
# c * part_step + frame * frame_step + y * pitch + x.
cdef struct Packing:
    idx pitch
    idx frame_step
    idx part_step


cdef inline Packing layout_for(idx frames, idx rows, idx columns) noexcept nogil:
    return Packing(pitch=columns, frame_step=rows * columns,
                  part_step=odd_lines(frames * rows * columns))


# `count` channels of a side, from `first` on, and their buffer. If `parts` is less than the side's,
# they are that many neighbouring parts of each plane.
cdef struct Channels:
    const Side* side
    real* array
    idx first, count, parts
    real* buffer
    Packing layout


cdef inline idx neighbour(const Side* side, idx part) noexcept nogil:
    """1 or -1 if the next part holds the columns that this one steps over, on that side."""
    cdef const Cut* cut = &side.axis[2]
    if cut.step != 2 or part % cut.parts + 1 == cut.parts:
        return 0
    cdef idx distance = cut.origin[part % cut.parts + 1] - cut.origin[part % cut.parts]
    return distance if distance == 1 or distance == -1 else 0


cdef void move_channels(
    const Job* job, const Geometry* geometry, bint loading, Channels channels, idx frame,
    const Box* box,
) noexcept nogil:
    """Moves one frame of a box. Two parts that fill each other's gaps go in one sweep."""
    cdef const Side* side = channels.side
    cdef idx step = channels.layout.part_step, pitch = channels.layout.pitch
    cdef idx plane_step = channels.parts * step, i = 0, plane, part, planes, other
    cdef real* block
    cdef View view
    while i < min(channels.count, channels.parts):
        plane, planes = channels.first + i, ceil_div(channels.count - i, channels.parts)
        part, block = next_digit(&plane, side.parts), channels.buffer + i * step
        other = neighbour(side, part)
        if other and i + 1 < min(channels.parts, channels.count - (planes - 1) * channels.parts):
            view = view_part(geometry, side, plane, part + (other < 0), frame, box, True)
            if view.x_end // 2 - (view.x_begin + 1) // 2 >= job.gemm.lanes:
                block += (other < 0) * step
                if loading:
                    job.reorder.unzip(block, block + other * step, plane_step, pitch, channels.array,
                                   side.volume, planes, &view)
                else:
                    job.reorder.zip(block, block + other * step, plane_step, pitch, channels.array,
                                 side.volume, planes, &view)
                i += 2
                continue
        view = view_part(geometry, side, plane, part, frame, box)
        if loading:
            job.reorder.gather(block, plane_step, pitch, channels.array, side.volume, planes, &view)
        else:
            job.reorder.scatter(block, plane_step, pitch, channels.array, side.volume, planes, &view,
                             job.adds)
        i += 1


cdef void stage(
    const Job* job, const Geometry* geometry, real* buffer, Packing layout, Box box, idx plane,
    idx planes,
) noexcept nogil:
    """Copies what a box of positions reads from these source planes."""
    cdef idx frame, parts = geometry.source.parts
    cdef Channels channels = Channels(
        side=&geometry.source, array=<real*>job.source, first=plane * parts, count=planes * parts,
        parts=parts, buffer=buffer, layout=layout,
    )
    box = with_halo(geometry, box)
    for frame in range(box.frames):
        move_channels(job, geometry, True, channels, box.frame + frame, &box)
        channels.buffer += layout.frame_step
