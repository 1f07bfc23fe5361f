"""Copies rows of the input into the first stage's ring: padded, upsampled and gated on the way."""

from libc.string cimport memcpy, memset

from .banded cimport ChainPlan, Stage, Strides
from .border cimport stored_index
from .common cimport idx, real

include "rings.pxi"
include "stages.pxi"


cdef inline idx source_index(const Stage* stage, int i, idx position) noexcept nogil:
    """Where along axis i the input has the value of this position, or -1 if that is a zero."""
    return stored_index(position, stage.axis[i].size, stage.layer.border, stage.layer.upsampling[i])


cdef void clear_pixels(const Rows* ring, real* to, idx count) noexcept nogil:
    cdef idx channel
    for channel in range(1 if ring.strides.channel == 1 else length_of(ring.channels)):
        memset(to + channel * ring.strides.channel, 0, count * ring.strides.axis[2] * sizeof(real))


cdef void copy_run(
    const Progress* progress, real* to, idx to_pixel, const real* source, idx count
) noexcept nogil:
    """Copies `count` neighbouring pixels of the input."""
    cdef const ChainPlan* plan = progress.plan
    cdef const Rows* ring = &progress.images[0]
    cdef idx channels = length_of(ring.channels), to_channel = ring.strides.channel, c, x
    cdef idx channel = plan.request.input.channel, pixel = plan.request.input.axis[2]
    cdef const real* gate = progress.arrays.gate
    if gate:
        gate += ring.channels.start
    if not gate and channel == 1 and pixel == channels == to_pixel:
        memcpy(to, source, count * channels * sizeof(real))
    elif channel == 1:
        plan.sliding.copy_pixels(to, to_pixel, source, pixel, count, channels, gate)
    elif not gate and pixel == 1 and to_channel == 1:
        plan.reorder.transpose(to, to_pixel, source, channel, channels, count, NULL)
    elif not gate and pixel == 1 == to_pixel:
        for c in range(channels):
            memcpy(to + c * to_channel, source + c * channel, count * sizeof(real))
    else:
        for c in range(channels):
            for x in range(count):
                to[c * to_channel + x * to_pixel] = (
                    source[c * channel + x * pixel] * (gate[c] if gate else 1))


cdef void gather_row(const Progress* progress, real* to, const real* source) noexcept nogil:
    cdef const Stage* stage = &progress.plan.stages[0]
    cdef const Rows* ring = &progress.images[0]
    cdef idx to_pixel = ring.strides.axis[2], pixel = progress.plan.request.input.axis[2]
    cdef idx x = ring.columns.start, repeats = stage.layer.upsampling[2], column, count, i
    while x < ring.columns.stop:
        column = source_index(stage, 2, x)
        if column < 0:
            count = (min(0, ring.columns.stop) if x < 0 else ring.columns.stop) - x
            clear_pixels(ring, to, count)
        elif 0 <= x < stage.axis[2].size:
            count = min(ring.columns.stop, stage.axis[2].size) - x
            for i in range(min(repeats, count)):
                copy_run(progress, to + i * to_pixel, repeats * to_pixel,
                         source + source_index(stage, 2, x + i) * pixel,
                         count if repeats == 1 else (count - i - 1) // repeats + 1)
        else:
            count = 1
            copy_run(progress, to, to_pixel, source + column * pixel, 1)
        x += count
        to += count * to_pixel


cdef void gather_rows(const Progress* progress, Interval rows) noexcept nogil:
    """Fills these rows of each plane that the kernel covers."""
    cdef const Stage* stage = &progress.plan.stages[0]
    cdef const Strides* input = &progress.plan.request.input
    cdef const Rows* ring = &progress.images[0]
    cdef idx dilation = stage.axis[1].dilation
    cdef idx kept = dilation if stage.layer.depthwise else rows_per_tap(stage)
    cdef idx tap, plane, y, slot, row
    cdef real* to
    for tap in range(stage.axis[0].kernel):
        plane = source_index(stage, 0, progress.plane * stage.axis[0].stride - stage.axis[0].pad
                             + tap * stage.axis[0].dilation)
        y = slot = rows.start
        while y < rows.stop:
            to = ring.data + tap * ring.strides.axis[0] + row_offset(ring, slot)
            row = source_index(stage, 1, y)
            if plane < 0 or row < 0:
                clear_pixels(ring, to, length_of(ring.columns))
            else:
                gather_row(progress, to, progress.arrays.input + plane * input.axis[0]
                           + row * input.axis[1] + ring.channels.start * input.channel)
            y += 1
            slot += 1
            if kept < dilation and (slot - rows.start) % kept == 0:
                y += dilation - kept
