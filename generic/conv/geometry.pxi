"""Restates a convolution, or its transpose, as unit-stride correlations on one grid.

This is the polyphase decomposition. The *grid* is the output's positions in a forward pass, and has
a position for each stride of the input in a backward pass. A *frame* is an (H, W) slice of it.

Each plane of both arrays is cut into *phases*: strided, zero-padded views with one element for each
position of the grid. A tap of the kernel reads one phase of the source at a small offset, and adds
to one phase of the target. A convolution of stride s has s stride phases in its source, and its
transpose has s in its target. So the GEMMs never see a stride or any padding.

The *reach* is how many offsets an axis has, which is the kernel's length after the cut. Take 3 taps
at stride 2 without padding. The phases are the even and the odd elements. Taps 0 and 2 read the
even one at offsets 0 and 1, and tap 1 reads the odd one at offset 0, so the reach is 2. Cutting the
source into more phases shortens it, down to a phase for each tap and a reach of 1, which is im2col.
"""

from .common cimport Axis, Layout, State, ceil_div, idx, scratch
from .convolution cimport BACKWARD, Direction
from .gemm cimport even_share
from .reorder cimport View, Walk, view_of


# One axis of a pass. Tap j of grid position g reads the source at g * step + shift_of(j).
cdef struct AxisSweep:
    Axis axis
    bint backward
    idx step
    idx period  # Taps this far apart have the same stride phase.
    idx dilation_phases  # The grid is this many interleaved ones, each with frames of its own.
    idx skew  # The part of the padding that shift_of subtracts. The target's origins take the rest.


cdef inline idx floor_div(idx a, idx b) noexcept nogil:
    return a if b == 1 else a // b if a >= 0 else -ceil_div(-a, b)


cdef inline idx shift_of(const AxisSweep* sweep, idx tap) noexcept nogil:
    cdef idx position = tap * sweep.axis.dilation - sweep.skew
    return -floor_div(position, sweep.axis.stride) if sweep.backward else position


cdef inline idx least_shift(const AxisSweep* sweep) noexcept nogil:
    return shift_of(sweep, sweep.axis.kernel - 1 if sweep.backward else 0)


cdef inline idx full_reach(const AxisSweep* sweep) noexcept nogil:
    """How many grid positions the kernel spans."""
    cdef idx greatest = shift_of(sweep, 0 if sweep.backward else sweep.axis.kernel - 1)
    return floor_div(greatest - least_shift(sweep), sweep.step) + 1


cdef inline idx grid_length(const AxisSweep* sweep) noexcept nogil:
    if not sweep.backward:
        return -floor_div(-sweep.axis.out, sweep.dilation_phases)
    return -floor_div(sweep.skew - sweep.axis.pad - sweep.axis.size,
                      sweep.axis.stride * sweep.dilation_phases)


cdef inline idx stride_phases(const AxisSweep* sweep) noexcept nogil:
    return min(sweep.period, sweep.axis.kernel)


cdef AxisSweep sweep_along(Axis axis, Direction direction) noexcept nogil:
    cdef idx divisor = axis.stride, rest = axis.dilation  # Euclid's algorithm finds their gcd.
    while rest > 1 and divisor > 1:
        divisor, rest = rest, divisor % rest
    return AxisSweep(
        axis=axis,
        backward=direction == BACKWARD,
        step=1 if direction == BACKWARD else axis.stride,
        period=axis.stride if rest else axis.stride // divisor,
        dilation_phases=1,
        skew=axis.pad,
    )


# Along one axis, element g of phase p is element g * step + origin[p] of the array.
cdef struct AxisPhases:
    idx size
    idx step
    idx phases
    idx* origin


cdef struct PhasedArray:
    AxisPhases axis[3]
    idx phases
    Layout layout


cdef struct AxisTap:
    idx source_phase
    idx target_phase
    idx offset


cdef struct PhaseGeometry:
    PhasedArray source
    PhasedArray target
    AxisTap* taps[3]
    idx kernel[3]
    idx reach[3]  # Every offset is below this.
    idx spacing[3]  # of the grid's positions in a source phase: 1 unless the phases are joined
    idx grid[3]
    idx dilation_phases[3]
    idx depth, slabs  # T is cut into slabs of `depth` positions. Only Winograd's have several.
    idx frames  # by sample, dilation phase along T, slab, and dilation phase along H and W


cdef void cut_axis(
    PhaseGeometry* geometry, int i, const AxisSweep* sweep, idx reach
) noexcept nogil:
    cdef AxisPhases* source = &geometry.source.axis[i]
    cdef AxisPhases* target = &geometry.target.axis[i]
    cdef AxisTap* taps = geometry.taps[i]
    cdef const Axis* axis = &sweep.axis
    cdef idx j, shift, origin, least = least_shift(sweep)
    cdef idx before = 1 if sweep.backward else sweep.period  # how far back a tap may share a phase
    source.size = axis.out if sweep.backward else axis.size
    source.step, source.phases = sweep.step, 0
    target.size = axis.size if sweep.backward else axis.out
    target.step = (axis.stride if sweep.backward else 1) * sweep.dilation_phases
    target.phases = stride_phases(sweep) if sweep.backward else 1
    geometry.reach[i] = geometry.spacing[i] = 1
    for j in range(axis.kernel):
        shift = shift_of(sweep, j)
        taps[j].offset = floor_div(shift - least, sweep.step)
        if taps[j].offset >= reach:
            taps[j].offset %= reach
        geometry.reach[i] = max(geometry.reach[i], taps[j].offset + 1)
        origin = shift - taps[j].offset * sweep.step
        if j >= before and source.origin[taps[j - before].source_phase] == origin:
            taps[j].source_phase = taps[j - before].source_phase
        else:
            taps[j].source_phase = source.phases
            source.origin[source.phases] = origin
            source.phases += 1
        if j >= target.phases:
            taps[j].target_phase = taps[j - target.phases].target_phase
        else:
            taps[j].target_phase = j
            target.origin[j] = sweep.backward * (j * axis.dilation - axis.pad + shift * axis.stride)


cdef void cut_geometry(
    State* state, PhaseGeometry* geometry, const AxisSweep* sweeps, const idx* reach, idx batch,
    Layout source, Layout target, idx depth=1,
) noexcept nogil:
    """Cuts the source so that every offset along axis i is below reach[i]."""
    cdef idx taps = sweeps[0].axis.kernel + sweeps[1].axis.kernel + sweeps[2].axis.kernel
    cdef AxisTap* tables = <AxisTap*>scratch(state, taps, sizeof(AxisTap) + 2 * sizeof(idx))
    cdef int i
    if not tables:
        return
    cdef idx* origins = <idx*>(tables + taps)
    geometry.source.layout, geometry.target.layout, geometry.frames = source, target, batch
    geometry.source.phases = geometry.target.phases = 1
    geometry.depth, geometry.slabs = depth, ceil_div(grid_length(&sweeps[0]), depth)
    for i in range(3):
        geometry.kernel[i] = sweeps[i].axis.kernel
        geometry.grid[i] = grid_length(&sweeps[i])
        geometry.dilation_phases[i] = sweeps[i].dilation_phases
        geometry.taps[i] = tables
        geometry.source.axis[i].origin = origins
        geometry.target.axis[i].origin = origins + geometry.kernel[i]
        cut_axis(geometry, i, &sweeps[i], reach[i])
        geometry.source.phases *= geometry.source.axis[i].phases
        geometry.target.phases *= geometry.target.axis[i].phases
        geometry.frames *= geometry.dilation_phases[i] * (1 if i else geometry.slabs)
        tables += geometry.kernel[i]
        origins += 2 * geometry.kernel[i]


cdef void join_source_phases(PhaseGeometry* geometry, int i, const AxisSweep* sweep) noexcept nogil:
    """Undoes the cut of the source's axis i, for an algorithm that can step over its elements."""
    cdef AxisPhases* source = &geometry.source.axis[i]
    cdef idx j
    geometry.source.phases //= source.phases
    source.step, source.phases, source.origin[0] = 1, 1, least_shift(sweep)
    for j in range(sweep.axis.kernel):
        geometry.taps[i][j].source_phase = 0
        geometry.taps[i][j].offset = j * sweep.axis.dilation
    geometry.reach[i] = (sweep.axis.kernel - 1) * sweep.axis.dilation + 1
    geometry.spacing[i] = sweep.step


# The phases that a tap of the whole kernel joins, and its offset in the source.
cdef struct TapPlace:
    idx source_phase
    idx target_phase
    idx t, y, x


cdef void place_taps(const PhaseGeometry* geometry, TapPlace* places) noexcept nogil:
    """Where each tap of the whole kernel reads and writes, in the order of the weight."""
    cdef const AxisPhases* source = &geometry.source.axis[0]
    cdef const AxisPhases* target = &geometry.target.axis[0]
    cdef AxisTap t, y, x
    for t in geometry.taps[0][:geometry.kernel[0]]:
        for y in geometry.taps[1][:geometry.kernel[1]]:
            for x in geometry.taps[2][:geometry.kernel[2]]:
                places.source_phase = (
                    t.source_phase * source[1].phases + y.source_phase
                ) * source[2].phases + x.source_phase
                places.target_phase = (
                    t.target_phase * target[1].phases + y.target_phase
                ) * target[2].phases + x.target_phase
                places.t, places.y, places.x = t.offset, y.offset, x.offset
                places += 1


# A box of grid positions, or of Winograd's tiles: its start and its length along each axis.
cdef struct GridBox:
    idx frame, frames
    idx t  # counted from the start of each frame's slab
    idx y, rows
    idx x, columns


# (frames, rows, columns) divided into boxes of at most `size`.
cdef struct GridBoxes:
    idx total[3]
    idx size[3]
    idx count[3]
    idx number
    idx volume


cdef GridBoxes divide(idx frames, idx rows, idx columns, idx volume, idx width) noexcept nogil:
    """Makes boxes that are `width` wide and hold at most `volume` positions.

    A box has several frames only if it holds each of them whole.
    """
    cdef GridBoxes boxes
    cdef int i
    boxes.total = [frames, rows, columns]
    boxes.size[2] = min(width, columns)
    boxes.size[1] = even_share(rows, volume // boxes.size[2])
    boxes.size[0] = 1
    if boxes.size[1] == rows and boxes.size[2] == columns and frames > 1:
        boxes.size[0] = even_share(frames, volume // (rows * columns))
    for i in range(3):
        boxes.count[i] = ceil_div(boxes.total[i], boxes.size[i])
    boxes.number = boxes.count[0] * boxes.count[1] * boxes.count[2]
    boxes.volume = boxes.size[0] * boxes.size[1] * boxes.size[2]
    return boxes


cdef GridBox box_at(const GridBoxes* boxes, idx number) noexcept nogil:
    cdef GridBox box
    box.x = next_digit(&number, boxes.count[2]) * boxes.size[2]
    box.y = next_digit(&number, boxes.count[1]) * boxes.size[1]
    box.frame, box.t = number * boxes.size[0], 0
    box.frames = min(boxes.size[0], boxes.total[0] - box.frame)
    box.rows = min(boxes.size[1], boxes.total[1] - box.y)
    box.columns = min(boxes.size[2], boxes.total[2] - box.x)
    return box


cdef inline GridBox with_halo(const PhaseGeometry* geometry, GridBox box) noexcept nogil:
    """The elements of a source phase that a box of positions reads."""
    cdef idx down = geometry.spacing[1], across = geometry.spacing[2]
    box.y, box.rows = box.y * down, (box.rows - 1) * down + geometry.reach[1]
    box.x, box.columns = box.x * across, (box.columns - 1) * across + geometry.reach[2]
    return box


cdef inline idx next_digit(idx* number, idx base) noexcept nogil:
    """Unravels a flat index by one axis: returns number % base, and leaves number // base."""
    cdef idx digit = 0
    if base > 1:
        digit = number[0] % base
        number[0] //= base
    return digit


# Where a box starts in one phase of an array. The position may lie in the padding.
cdef struct Corner:
    idx sample
    idx position[3]


cdef inline Corner corner_of(
    const PhaseGeometry* geometry, const PhasedArray* side, idx phase, idx frame, const GridBox* box
) noexcept nogil:
    """The frame is counted from the box's first."""
    cdef const AxisPhases* axis = &side.axis[0]
    cdef idx x = box.x * axis[2].step + axis[2].origin[next_digit(&phase, axis[2].phases)]
    cdef idx y = box.y * axis[1].step + axis[1].origin[next_digit(&phase, axis[1].phases)]
    frame += box.frame
    x += next_digit(&frame, geometry.dilation_phases[2])
    y += next_digit(&frame, geometry.dilation_phases[1])
    cdef idx t = next_digit(&frame, geometry.slabs) * geometry.depth + box.t
    t = t * axis[0].step + axis[0].origin[phase] + next_digit(&frame, geometry.dilation_phases[0])
    cdef Corner corner
    corner.sample, corner.position = frame, [t, y, x]
    return corner


cdef View view_phase(
    const PhaseGeometry* geometry, const PhasedArray* side, idx plane, idx phase, idx frame,
    const GridBox* box, bint zipped=False,
) noexcept nogil:
    """A frame, counted from the box's first, in one phase of a plane of a planar array.

    The view's `first` counts from the start of the array.
    If `zipped`, the view also holds the columns that the phase's stride of 2 steps over.
    """
    cdef const AxisPhases* axis = &side.axis[0]
    cdef Corner corner = corner_of(geometry, side, phase, frame, box)
    cdef idx t = corner.position[0], y = corner.position[1], x = corner.position[2]
    cdef View view = view_of(
        Walk(start=y, step=axis[1].step, count=box.rows, size=axis[1].size),
        Walk(start=x, step=axis[2].step >> zipped, count=box.columns << zipped, size=axis[2].size),
    )
    if 0 <= t < axis[0].size:
        view.first += corner.sample * side.layout.sample + plane * side.layout.channel
        view.first += t * axis[1].size * axis[2].size
    else:
        view.y_end = view.y_begin
    return view


cdef inline View as_runs(View view) noexcept nogil:
    """Sets the rows and columns to those inside the array, as one row if they are consecutive."""
    view.rows, view.columns = view.y_end - view.y_begin, view.x_end - view.x_begin
    if view.row_step == view.columns:
        view.rows, view.columns = 1, view.rows * view.columns
    return view


cdef inline View target_view(
    const PhaseGeometry* geometry, idx plane, idx frame, const GridBox* box, idx phase=0
) noexcept nogil:
    return view_phase(geometry, &geometry.target, plane, phase, frame, box)


cdef inline bint is_one_run(const View* view) noexcept nogil:
    """Whether a view's elements are all inside the array, and consecutive there."""
    return (
        view.y_end - view.y_begin == view.rows and view.x_end - view.x_begin == view.columns
        and view.x_step == 1 and (view.rows == 1 or view.row_step == view.columns)
    )
