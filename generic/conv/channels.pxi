"""Packs boxes of the arrays into buffers, and unpacks them.

Here a *channel* is one phase of one plane, as after a space-to-depth: see geometry.pxi.
"""

from .common cimport ceil_div, idx, real
from .gemm cimport odd_lines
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


# `count` channels of the source or the target, from `first` on, and their buffer. If `phases` is
# less than the array's, the channels are that many neighbouring phases of each plane.
cdef struct ChannelRange:
    const PhasedArray* side
    idx first, count, phases
    real* buffer
    PackedSteps layout


cdef inline real* array_of(
    const ConvJob* job, const PhaseGeometry* geometry, const PhasedArray* side
) noexcept nogil:
    return <real*>job.source if side == &geometry.source else job.target


cdef inline idx interleaved_phase(const PhasedArray* side, idx phase) noexcept nogil:
    """Whether this phase and the next interleave, as a row's even and odd columns do at stride 2.

    Returns 1 if the next phase starts one column to the right, -1 if one to the left, or else 0.
    """
    cdef const AxisPhases* cut = &side.axis[2]
    if cut.step != 2 or phase % cut.phases + 1 == cut.phases:
        return 0
    cdef idx distance = cut.origin[phase % cut.phases + 1] - cut.origin[phase % cut.phases]
    return distance if distance == 1 or distance == -1 else 0


cdef inline idx move_phases(
    const ConvJob* job, const PhaseGeometry* geometry, bint loading, const GridBox* box,
    const ChannelRange* channels, idx frame, idx i,
) noexcept nogil:
    """Moves one frame of the range's channel i, and of the same phase of the later planes.

    Moves the next phase too if the two interleave. Returns how many phases it moved.
    """
    cdef const PhasedArray* side = channels.side
    cdef idx step = channels.layout.channel_step, pitch = channels.layout.pitch
    cdef idx plane = channels.first + i, planes = ceil_div(channels.count - i, channels.phases)
    cdef idx phase = next_digit(&plane, side.phases), other = interleaved_phase(side, phase)
    cdef idx plane_step = channels.phases * step, array_step = side.layout.channel
    cdef real* array = array_of(job, geometry, side)
    cdef real* block = channels.buffer + i * step + frame * channels.layout.frame_step
    cdef View view
    if other and i + 1 < min(channels.phases, channels.count - (planes - 1) * channels.phases):
        view = view_phase(geometry, side, plane, phase + (other < 0), frame, box, True)
        if view.x_end // 2 - (view.x_begin + 1) // 2 >= job.gemm.lanes:
            block += (other < 0) * step
            if loading:
                job.reorder.unzip(block, block + other * step, plane_step, pitch, array, array_step,
                                  planes, &view)
            else:
                job.reorder.zip(block, block + other * step, plane_step, pitch, array, array_step,
                                planes, &view)
            return 2
    view = view_phase(geometry, side, plane, phase, frame, box)
    if loading:
        job.reorder.gather(block, plane_step, pitch, array, array_step, planes, &view)
    else:
        job.reorder.scatter(block, plane_step, pitch, array, array_step, planes, &view, False)
    return 1


cdef void move_channels(
    const ConvJob* job, const PhaseGeometry* geometry, bint loading, const GridBox* box,
    ChannelRange channels,
) noexcept nogil:
    """Copies a box into the buffer if `loading`, and otherwise out of it."""
    cdef idx frame, i
    for frame in range(box.frames):
        i = 0
        while i < min(channels.count, channels.phases):
            i += move_phases(job, geometry, loading, box, &channels, frame, i)


cdef void pack_box(
    const ConvJob* job, const PhaseGeometry* geometry, real* buffer, PackedSteps layout,
    GridBox box, idx plane, idx planes,
) noexcept nogil:
    """Copies what a box of positions reads from these source planes."""
    cdef idx phases = geometry.source.phases
    box = with_halo(geometry, box)
    move_channels(job, geometry, True, &box, ChannelRange(
        side=&geometry.source, first=plane * phases, count=planes * phases, phases=phases,
        buffer=buffer, layout=layout,
    ))
