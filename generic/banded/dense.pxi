"""Computes a band of a dense, grouped or transposed layer, with one GEMM for each group and phase.

The GEMM's rows are pixels, which it reads where they lie, and its columns are output channels.
"""

from libc.string cimport memcpy

from .banded cimport BandedLayer, ChainPlan, Stage
from .common cimport ceil_div, idx, real
from .gemm cimport (
    GEMM_KC, Epilogue, Gemm, GemmKernels, Indirection, epilogue_from, fill_indirection, plain_gemm,
    read_panels, take_bias,
)

include "dots.pxi"
include "packing.pxi"
include "rings.pxi"
include "skipping.pxi"


cdef enum:
    WEIGHT_BLOCK = (128 << 10) // sizeof(real)  # stays in L2 while a band's pixels go past
    # An image of this size comes from beyond L2. Prefetching it saves a 1x1 layer 10 to 20%.
    DISTANT_IMAGE = (2 << 20) // sizeof(real)
    TILES_AHEAD = 2
    LONGEST_TAIL = 5  # the vectors of the widest panel, and one more
    MOST_LANES = 64 // sizeof(real)


cdef const idx* pixel_table(
    idx* table, const Rows* image, Interval rows, idx first, idx row_step, idx columns, idx step
) noexcept nogil:
    """The offsets of a box's pixels from its first, or NULL if they are all `step` apart.

    Row y of the box is row first + y * row_step of the image.
    """
    cdef idx origin = row_offset(image, first + rows.start * row_step), y, x, offset
    if (row_offset(image, first + (rows.stop - 1) * row_step) - origin
            == (length_of(rows) - 1) * columns * step):
        return NULL
    for y in range(rows.start, rows.stop):
        offset = row_offset(image, first + y * row_step) - origin
        for x in range(columns):
            table[(y - rows.start) * columns + x] = offset + x * step
    return table


cdef inline bint is_distant(const idx* size, idx channels) noexcept nogil:
    return size[0] * size[1] * size[2] * channels >= DISTANT_IMAGE


cdef void prefetch_pixels(const GemmKernels* kernels, Gemm* gemm, idx outputs) noexcept nogil:
    """Has a row of tiles prefetch the pixels of a later one, if they lie together.

    That slows a shallow product down, and a wide one waits for its pixels too seldom to gain.
    """
    cdef idx tiles = ceil_div(outputs, kernels.nr), step = kernels.mr * sizeof(real)
    if (gemm.a_steps or gemm.a_rows or gemm.a_row != gemm.depth
            or not 64 <= gemm.depth <= GEMM_KC or tiles > 8):
        return
    gemm.prefetch.start = <const char*>(gemm.a + TILES_AHEAD * kernels.mr * gemm.a_row)
    gemm.prefetch.per_step = step // tiles
    gemm.prefetch.per_tile = step % tiles * gemm.depth // tiles


cdef const real* overlapped(real* copy, const real* array, idx count, idx lanes) noexcept nogil:
    """Gives an epilogue's array an element for each column of the packed weight."""
    if not array:
        return NULL
    memcpy(copy, array, count * sizeof(real))
    memcpy(copy + count // lanes * lanes, array + count - lanes, lanes * sizeof(real))
    return copy


cdef void multiply_overlapping(const GemmKernels* kernels, Gemm gemm, idx count) noexcept nogil:
    """Runs a GEMM of a few vectors, of which the last steps back to end at column `count`."""
    cdef Indirection table[LONGEST_TAIL]
    cdef real copies[6][LONGEST_TAIL * MOST_LANES]
    cdef idx lanes = kernels.lanes, nr = kernels.nr, v
    cdef Epilogue* e = &gemm.epilogue
    cdef const real** arrays[6]
    arrays[:] = [&gemm.initial, &e.scale, &e.bias, &e.slopes, &e.output_scale, &e.output_bias]
    for v in range(6):
        arrays[v][0] = overlapped(copies[v], arrays[v][0], count, lanes)
    for v in range(fill_indirection(table, lanes, count, 0, 0)):
        table[v].b = v * lanes // nr * gemm.b_panel + v * lanes % nr
    gemm.indirection, gemm.missing = &table[0], 0
    kernels.multiply(&gemm)


cdef void multiply_groups(
    const Progress* progress, const Stage* stage, Gemm* gemm, idx phase, Interval channels
) noexcept nogil:
    """Runs a GEMM that lacks only its columns and weights, for each group among the channels."""
    cdef const ChainPlan* plan = progress.plan
    cdef SkippingRoom* room = <SkippingRoom*>(<char*>progress + plan.room)
    cdef const BandedLayer* layer = stage.layer
    cdef const real* a = gemm.a
    cdef const real* residual = gemm.epilogue.residual
    cdef real* c = gemm.c
    cdef idx nr = plan.gemm.nr, lanes = plan.gemm.lanes, residual_row = gemm.epilogue.residual_row
    cdef idx channel = channels.start, group, first, count, panels, skips
    gemm.nc = max(WEIGHT_BLOCK // max(min(gemm.depth, GEMM_KC), 1) // nr, 1) * nr
    gemm.b_is_distant = length_of(channels) * gemm.depth > WEIGHT_BLOCK
    while channel < channels.stop:
        group = channel // layer.outputs
        first = channel - group * layer.outputs
        count = min(layer.outputs - first, channels.stop - channel)
        gemm.a = a + group * layer.inputs * stage.source.channel
        panels = (count - lanes * overlaps(count, lanes)) // nr
        skips = panels_to_skip_in(plan, gemm, layer.inputs, panels) if stage.skips_zeros else 0
        if skips or panels and overlaps(count, lanes):  # The whole panels go first.
            count = (skips or panels) * nr
        gemm.vectors = ceil_div(count, lanes)
        gemm.missing = gemm.vectors * lanes - count
        gemm.c = c + channel - channels.start
        read_panels(plan.gemm, gemm,
                    stage.weight + packed_offset(layer, nr, group, phase) + first * gemm.depth)
        gemm.next_b = NULL
        if channel + count < channels.stop:
            gemm.next_b = (gemm.b + count * gemm.depth if first + count < layer.outputs
                           else stage.weight + packed_offset(layer, nr, group + 1, phase))
        gemm.epilogue = epilogue_from(stage.epilogue, channel, 0)
        gemm.initial = take_bias(&gemm.epilogue)
        if residual:
            gemm.epilogue.residual, gemm.epilogue.residual_row = residual + channel, residual_row
        if overlaps(count, lanes):
            multiply_overlapping(plan.gemm, gemm[0], count)
        elif not (skips and multiply_skipping(plan, gemm, room, layer.inputs)):
            plan.gemm.multiply(gemm)
        channel += count


cdef void multiply_phase(const Progress* progress, int s, const Phase* phase) noexcept nogil:
    cdef const ChainPlan* plan = progress.plan
    cdef const Stage* stage = &plan.stages[s]
    cdef const BandedLayer* layer = stage.layer
    cdef const Rows* source = &progress.images[s]
    cdef const Rows* target = &progress.images[s + 1]
    cdef const idx* residual = &plan.request.residual.axis[0]
    cdef bint adds = plan.request.has_residual and s == plan.request.count - 1
    cdef const idx* cell = &phase.cell[0]
    cdef const idx* corner = &phase.corner[0]
    cdef idx columns = phase.columns, plane = phase.plane
    cdef Interval rows = phase.rows

    cdef idx first_tap = layer.phase_starts[phase.number]
    cdef Gemm gemm = plain_gemm(plan.gemm, 0, 0,
                                (layer.phase_starts[phase.number + 1] - first_tap) * layer.inputs)
    gemm.a_steps = stage.steps + first_tap * layer.inputs if stage.steps else NULL
    gemm.a_in_pairs = stage.by_pairs
    gemm.a_row = stage.axis[2].stride * source.strides.axis[2]
    gemm.c_row = cell[2] * target.strides.axis[2]
    gemm.c_lead = 0
    if s == plan.request.count - 1 and is_distant(stage.extent, outputs_of(layer)):
        gemm.c_lead = TILES_AHEAD * plan.gemm.mr * gemm.c_row
    cdef idx a_plane = 0 if stage.ring_size else (
        progress.plane * stage.axis[0].stride - stage.axis[0].pad)
    cdef idx c_plane = plane if s == plan.request.count - 1 else 0

    # The GEMM has no table for a residual, so one with uneven steps goes row by row.
    cdef bint by_row = adds and cell[1] * residual[1] != columns * cell[2] * residual[2]
    cdef Interval box = Interval(rows.start, rows.start)
    while box.stop < rows.stop:
        box = Interval(box.stop, box.stop + 1 if by_row else rows.stop)
        gemm.rows = length_of(box) * columns
        gemm.a = source.data + a_plane * source.strides.axis[0] + row_offset(
            source, box.start * stage.axis[1].stride - stage.axis[1].pad)
        gemm.a_rows = pixel_table(progress.tables[0], source, box, -stage.axis[1].pad,
                                  stage.axis[1].stride, columns, gemm.a_row)
        gemm.c = (target.data + c_plane * target.strides.axis[0]
                  + row_offset(target, box.start * cell[1] + corner[1])
                  + corner[2] * target.strides.axis[2])
        gemm.c_rows = pixel_table(progress.tables[1], target, box, corner[1], cell[1], columns,
                                  gemm.c_row)
        if adds:
            gemm.epilogue.residual_row = cell[2] * residual[2]
            gemm.epilogue.residual = progress.arrays.residual + residual_offset(
                progress, plane, box.start * cell[1] + corner[1],
                target.columns.start * cell[2] + corner[2])
        if layer.by_dots:
            multiply_by_dots(plan, stage, &gemm, target.strides.channel)
            continue
        if not stage.ring_size and is_distant(plan.request.size, inputs_of(layer)):
            prefetch_pixels(plan.gemm, &gemm, length_of(target.channels))
        multiply_groups(progress, stage, &gemm, phase.number, target.channels)
