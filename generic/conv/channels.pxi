"""Copies channels between the arrays and buffers. A *channel* is one phase of one plane."""

from .common cimport ceil_div, idx, real
from .reorder cimport View

include "geometry.pxi"
include "job.pxi"


# How channels lie in a buffer: element (frame, y, x) of channel c is at
# c * channel_step + frame * frame_step + y * pitch + x.
cdef struct PackedSteps:
    idx pitch
    idx frame_step
    idx channel_step


cdef inline PackedSteps packed_steps(idx frames, idx rows, idx columns) noexcept nogil:
    return PackedSteps(pitch=columns, frame_step=rows * columns,
                       channel_step=odd_lines(frames * rows * columns))


# `count` channels of an array, from `first` on, and their buffer. If `phases` is less than the
# array's, the channels are that many neighbouring phases of each plane.
cdef struct ChannelRange:
    const PhasedArray* side
    real* array
    idx first, count, phases
    real* buffer
    PackedSteps layout


cdef inline idx neighbour(const PhasedArray* side, idx phase) noexcept nogil:
    """1 or -1 if the next phase holds the columns that this one steps over, on that side."""
    cdef const AxisPhases* cut = &side.axis[2]
    if cut.step != 2 or phase % cut.phases + 1 == cut.phases:
        return 0
    cdef idx distance = cut.origin[phase % cut.phases + 1] - cut.origin[phase % cut.phases]
    return distance if distance == 1 or distance == -1 else 0


cdef void move_channels(
    const ConvJob* job, const PhaseGeometry* geometry, bint loading, ChannelRange channels,
    idx frame, const GridBox* box,
) noexcept nogil:
    """Moves one frame of a box. Two phases that fill each other's gaps go in one sweep."""
    cdef const PhasedArray* side = channels.side
    cdef idx step = channels.layout.channel_step, pitch = channels.layout.pitch
    cdef idx plane_step = channels.phases * step, i = 0, plane, phase, planes, other
    cdef real* block
    cdef View view
    while i < min(channels.count, channels.phases):
        plane, planes = channels.first + i, ceil_div(channels.count - i, channels.phases)
        phase, block = next_digit(&plane, side.phases), channels.buffer + i * step
        other = neighbour(side, phase)
        if other and i + 1 < min(channels.phases, channels.count - (planes - 1) * channels.phases):
            view = view_phase(geometry, side, plane, phase + (other < 0), frame, box, True)
            if view.x_end // 2 - (view.x_begin + 1) // 2 >= job.gemm.lanes:
                block += (other < 0) * step
                if loading:
                    job.reorder.unzip(block, block + other * step, plane_step, pitch,
                                      channels.array, side.layout.channel, planes, &view)
                else:
                    job.reorder.zip(block, block + other * step, plane_step, pitch, channels.array,
                                    side.layout.channel, planes, &view)
                i += 2
                continue
        view = view_phase(geometry, side, plane, phase, frame, box)
        if loading:
            job.reorder.gather(block, plane_step, pitch, channels.array, side.layout.channel,
                               planes, &view)
        else:
            job.reorder.scatter(block, plane_step, pitch, channels.array, side.layout.channel,
                                planes, &view, False)
        i += 1


cdef void pack_box(
    const ConvJob* job, const PhaseGeometry* geometry, real* buffer, PackedSteps layout,
    GridBox box, idx plane, idx planes,
) noexcept nogil:
    """Copies what a box of positions reads from these source planes."""
    cdef idx frame, phases = geometry.source.phases
    cdef ChannelRange channels = ChannelRange(
        side=&geometry.source, array=<real*>job.source, first=plane * phases, count=planes * phases,
        phases=phases, buffer=buffer, layout=layout,
    )
    box = with_halo(geometry, box)
    for frame in range(box.frames):
        move_channels(job, geometry, True, channels, box.frame + frame, &box)
        channels.buffer += layout.frame_step
