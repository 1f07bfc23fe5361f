"""Computes a band of a depthwise layer, or of a max pooling."""

from .banded cimport SLIDING_TILE, ChainPlan, SlidingBand, Stage
from .common cimport Axis, ceil_div, idx, real, round_up
from .gemm cimport NO_EPILOGUE, Epilogue, epilogue_from, take_bias

include "layer.pxi"
include "rings.pxi"


cdef Axis window_of_phase(const Stage* stage, int i, idx corner) noexcept nogil:
    """The plain window that one phase has along axis i. A transposed layer's may have no taps."""
    cdef const Axis* axis = &stage.layer.axis[i]
    cdef Axis window = stage.axis[i]
    cdef idx tap, cell
    if stage.layer.transposed:
        window.kernel = 0  # The pad follows the cell of the latest tap, which reads furthest back.
        for tap in range(axis.kernel):
            cell = cell_of(axis, tap)
            if cell * axis.stride + corner == tap * axis.dilation - axis.pad:
                window.dilation = cell - window.pad if window.kernel else 1
                window.pad, window.kernel = cell, window.kernel + 1
    return window


cdef void list_input_rows(
    const Progress* progress, int s, Interval rows, Axis t, Axis h
) noexcept nogil:
    """Fills the first table with SlidingBand's input_rows, for these windows."""
    cdef const Stage* stage = &progress.plan.stages[s]
    cdef const Rows* source = &progress.images[s]
    cdef idx* entry = progress.tables[0]
    cdef idx y, i, j, plane, held, row
    for y in range(rows.start, rows.stop):
        for i in range(t.kernel):
            held = plane = progress.plane * t.stride - t.pad + i * t.dilation
            if stage.ring_size:  # A ring holds the planes of the stage's own window.
                held = plane - progress.plane + stage.axis[0].pad if stage.layer.transposed else i
            for j in range(h.kernel):
                row = y * h.stride - h.pad + j * h.dilation
                if stage.layer.skips_padding and not (0 <= plane < t.size and 0 <= row < h.size):
                    entry[0] = -1
                else:
                    entry[0] = held * source.strides.axis[0] + row_offset(source, row)
                entry += 1


cdef void slide_dilated(const ChainPlan* plan, const SlidingBand* band) noexcept nogil:
    """Each dilation phase of the columns is an undilated row, whose inputs neighbours can share."""
    cdef idx dilation = band.dilation, phase, first, skipped
    if dilation == 1 or band.stride > 1 or 4 * band.columns < 3 * SLIDING_TILE * dilation:
        plan.sliding.slide(band)
        return
    cdef SlidingBand part = band[0]
    part.dilation = 1
    part.input_pixel, part.output_pixel = band.input_pixel * dilation, band.output_pixel * dilation
    for phase in range(dilation):
        first = band.first + phase
        part.first = floor_div(first, dilation)
        skipped = first - part.first * dilation
        part.input = band.input + skipped * band.input_pixel
        part.size = ceil_div(band.size - skipped, dilation)
        part.output = band.output + phase * band.output_pixel
        part.columns = ceil_div(band.columns - phase, dilation)
        plan.sliding.slide(&part)


cdef void slide_channels(const ChainPlan* plan, SlidingBand band) noexcept nogil:
    """A last vector that steps back computes some channels again."""
    cdef idx lanes = plan.gemm.lanes, last = band.channels - lanes
    if overlaps(band.channels, lanes):
        band.channels -= band.channels % lanes
        slide_dilated(plan, &band)
        if band.weight:
            band.weight += band.channels * band.kernel_rows * band.kernel
        if band.initial:
            band.initial += last
        band.input, band.output, band.channels = band.input + last, band.output + last, lanes
        band.epilogue = epilogue_from(band.epilogue, last, 0)
    slide_dilated(plan, &band)


cdef void slide_phase(const Progress* progress, int s, const Phase* phase) noexcept nogil:
    cdef const ChainPlan* plan = progress.plan
    cdef const Stage* stage = &plan.stages[s]
    cdef const idx* cell = &phase.cell[0]
    cdef const idx* corner = &phase.corner[0]
    cdef Axis t = window_of_phase(stage, 0, corner[0]), h = window_of_phase(stage, 1, corner[1])
    cdef Axis w = window_of_phase(stage, 2, corner[2])
    cdef const Rows* source = &progress.images[s]
    cdef const Rows* target = &progress.images[s + 1]
    cdef bint last = s == plan.request.count - 1
    cdef bint adds = last and plan.request.has_residual
    cdef Epilogue epilogue = epilogue_from(stage.epilogue, target.channels.start, 0)
    cdef const real* initial = take_bias(&epilogue) if stage.weight else NULL
    cdef SlidingBand band = SlidingBand(
        rows=length_of(phase.rows), columns=phase.columns, channels=length_of(target.channels),
        kernel_rows=t.kernel * h.kernel, kernel=w.kernel, stride=w.stride, dilation=w.dilation,
        input=source.data, input_rows=progress.tables[0], input_pixel=source.strides.axis[2],
        first=target.columns.start * w.stride - w.pad - source.columns.start,
        size=length_of(source.columns),
        weight=stage.weight, initial=initial,
        output=(target.data + (phase.plane * target.strides.axis[0] if last else 0)
                + corner[2] * target.strides.axis[2]),
        output_rows=progress.tables[1], output_pixel=cell[2] * target.strides.axis[2],
        epilogue=epilogue,
    )
    cdef idx y, top = phase.rows.start * cell[1] + corner[1]
    if band.weight:
        band.weight += target.channels.start * band.kernel_rows * band.kernel
        band.weight += (stage.layer.phase_starts[phase.number]
                        * round_up(stage.layer.groups, plan.gemm.lanes))
    list_input_rows(progress, s, phase.rows, t, h)
    for y in range(band.rows):
        progress.tables[1][y] = row_offset(target, top + y * cell[1])

    # The kernel takes no residual, so an epilogue that has one is applied afterwards.
    if adds:
        band.epilogue = NO_EPILOGUE
    slide_channels(plan, band)
    for y in range(band.rows if adds else 0):
        epilogue.residual_row = cell[2] * plan.request.residual.axis[2]
        epilogue.residual = progress.arrays.residual + target.channels.start + residual_offset(
            progress, phase.plane, top + y * cell[1], target.columns.start * cell[2] + corner[2])
        plan.gemm.activate(band.output + band.output_rows[y], band.output_pixel, band.columns,
                           band.channels, &epilogue)
