"""Does one piece of a locally connected layer, row by row, through a ring buffer.

The ring has kH slots, and row y of the image lies in slot (y + padH) % kH, so each row is copied
once. A row of the output is done in *runs* of neighbouring positions, one kernel call each.
"""

from libc.string cimport memset

from .common cimport Axis, ceil_div, idx, real, reserve, round_up
from .local cimport LOCAL_BACKWARD, LOCAL_FORWARD, LocalArrays, LocalLayer, LocalPlan
from .planar cimport PlanarCopy
from .summation cimport CARRY_PERIOD, carry, settle

include "local_kernels.pxi"
include "partition.pxi"


cdef enum:
    RUN_PLANES = 512  # bounds the buffer, and the terms of one float32 sum
    LANES_BUFFER_BYTES = 512 << 10
    PATCHES_BUFFER_BYTES = 12 << 10
    RING_CHAIN = 2 * CARRY_PERIOD  # the most additions to an element of the ring


cdef struct LocalSchedule:
    LocalPlan plan  # comes first, so that a pointer to it points to the schedule too
    LocalLayer layer
    LocalPartition cut
    PlanarCopy input, output
    idx pitch  # a ring's columns
    idx run  # the most positions in a run
    # From the offset `memory` on, each worker has a ring, a buffer and a round's sums, in that
    # order. From `tables` on it has four tables, and from `totals` on its totals in double.
    idx memory, ring_size, buffer_size, round_size, tables, table_size, totals, totals_size
    # If a pixel's gradient has more terms than RING_CHAIN, the ring is carried into the totals at
    # each multiple of `stretch` columns, and at the end of a row.
    bint ring_carries
    idx stretch


cdef struct LocalJob:
    const LocalSchedule* schedule
    LocalArrays arrays  # contiguous and planar
    char* workspace


# One worker's box and memory.
cdef struct LocalPiece:
    const LocalSchedule* schedule
    const LocalLayer* layer
    const LocalPartition* cut
    const LocalArrays* arrays
    LocalRange samples, inputs, outputs
    LocalRange rows, columns  # of the output
    LocalRange held_rows, held_columns  # of the image; the tables leave out the taps on other rows
    idx origin  # the image's column at which the ring starts
    real* ring
    real* buffer
    real* round  # a round's sums for the weights, and then for (plane, column) of the bias
    idx* tables
    double* totals  # of the ring in the backward pass, and of the rounds in the weights' gradient
    idx step, column_step, plane_step, slot_step  # in the ring; `step` is as in Run


cdef inline bint is_padded(const Axis* axis) noexcept nogil:
    return axis.pad or axis.pad_end


cdef inline idx size_of(LocalRange span) noexcept nogil:
    return span.stop - span.start


cdef inline idx left_of_window(const Axis* x, idx position) noexcept nogil:
    """Windows that lie wholly in the padding share the columns just outside the image."""
    return min(max(position * x.stride - x.pad, -x.kernel), x.size)


cdef LocalRange windows_touching(const Axis* axis, LocalRange pixels) noexcept nogil:
    """The output positions whose windows hold any of these pixels."""
    return LocalRange(ceil_div(max(pixels.start + axis.pad - axis.kernel + 1, 0), axis.stride),
                      min(ceil_div(pixels.stop + axis.pad, axis.stride), axis.out))


cdef void plan_rings(LocalSchedule* s) noexcept nogil:
    """Sizes each worker's memory for the largest piece."""
    cdef const LocalLayer* layer = &s.layer
    cdef const LocalPartition* cut = &s.cut
    cdef const Axis* x = &layer.x
    cdef idx width = ring_width(cut, most_samples(cut)), columns = longest(cut, COLUMNS)
    cdef idx inputs = layer.inputs if cut.kind == LOCAL_FORWARD else longest(cut, PLANES)
    cdef idx per_position, workers = min(cut.threads, cut.pieces)
    if cut.kind == LOCAL_BACKWARD:
        s.pitch = columns + 2 * (x.kernel - 1)
    else:
        s.pitch = min((columns - 1) * x.stride, x.size + x.kernel) + x.kernel
    if cut.samples_in_lanes:
        s.pitch |= 1  # An odd pitch spreads the planes over the cache's sets.
        per_position = min(layer.outputs, RUN_PLANES) * width + LOCAL_SLACK
        s.run = LANES_BUFFER_BYTES // <idx>sizeof(real) // per_position
    else:
        s.pitch += cut.kernels.lanes  # A vector then stays within its own row.
        per_position = (inputs * layer.taps + LOCAL_SLACK) * width
        s.run = PATCHES_BUFFER_BYTES // <idx>sizeof(real) // per_position
    s.run = min(max(s.run // 4 * 4, 4), x.out)

    s.ring_size = round_up(layer.y.kernel * inputs * s.pitch * width, LOCAL_SLACK)
    s.buffer_size = round_up(s.run * per_position + LOCAL_SLACK, LOCAL_SLACK)
    s.round_size = 0
    if cut.in_rounds:
        s.round_size = round_up(columns * layer.outputs * (layer.filter + 1), LOCAL_SLACK)
    s.table_size = inputs * (layer.taps if cut.samples_in_lanes else layer.y.kernel) + LOCAL_SLACK
    cdef idx windows = (min(ceil_div(x.kernel, x.stride), x.out)
                        * min(ceil_div(layer.y.kernel, layer.y.stride), layer.y.out))
    s.ring_carries = (cut.kind == LOCAL_BACKWARD
                      and windows * ceil_div(layer.outputs, LOCAL_PLANES) > RING_CHAIN)
    s.totals_size, s.stretch = s.round_size, x.out
    if s.ring_carries:
        s.totals_size = s.ring_size
        s.stretch = RING_CHAIN // ceil_div(min(layer.outputs, RUN_PLANES), LOCAL_PLANES)
    s.memory = reserve(&s.plan.workspace, s.ring_size + s.buffer_size + s.round_size,
                       workers * sizeof(real))
    s.tables = reserve(&s.plan.workspace, 4 * s.table_size, workers * sizeof(idx))
    s.totals = reserve(&s.plan.workspace, s.totals_size, workers * sizeof(double))


cdef void take_samples(LocalPiece* p, LocalRange units, idx unit) noexcept nogil:
    """Lays the ring out for these samples."""
    p.samples = LocalRange(units.start * unit, min(units.stop * unit, p.cut.batch))
    cdef idx width = ring_width(p.cut, size_of(p.samples))
    p.step = width if p.cut.samples_in_lanes else p.schedule.pitch
    p.column_step = width if p.cut.samples_in_lanes else 1
    p.plane_step = p.schedule.pitch * width
    p.slot_step = size_of(p.inputs) * p.plane_step


cdef void start_piece(LocalPiece* p, const LocalJob* job, idx number, int worker) noexcept nogil:
    cdef const LocalSchedule* s = job.schedule
    cdef const LocalLayer* layer = &s.layer
    cdef LocalRange box[4]
    cdef int axis
    for axis in range(4):
        box[axis] = part_of(s.cut.extent[axis], s.cut.parts[axis], number % s.cut.parts[axis])
        number //= s.cut.parts[axis]
    p.schedule, p.layer, p.cut, p.arrays = s, layer, &s.cut, &job.arrays
    p.ring = (<real*>(job.workspace + s.memory)
              + worker * (s.ring_size + s.buffer_size + s.round_size))
    p.buffer, p.round = p.ring + s.ring_size, p.ring + s.ring_size + s.buffer_size
    p.totals = <double*>(job.workspace + s.totals) + worker * s.totals_size
    p.tables = <idx*>(job.workspace + s.tables) + worker * 4 * s.table_size
    p.inputs = LocalRange(0, layer.inputs) if s.cut.kind == LOCAL_FORWARD else box[PLANES]
    p.outputs = box[PLANES] if s.cut.kind == LOCAL_FORWARD else LocalRange(0, layer.outputs)
    if s.cut.kind == LOCAL_BACKWARD:
        p.held_rows, p.held_columns = box[ROWS], box[COLUMNS]
        p.rows = windows_touching(&layer.y, box[ROWS])
        p.columns = windows_touching(&layer.x, box[COLUMNS])
        p.origin = box[COLUMNS].start - (layer.x.kernel - 1)
    else:
        p.rows, p.columns = box[ROWS], box[COLUMNS]
        p.origin = left_of_window(&layer.x, p.columns.start)
        p.held_rows = LocalRange(0, layer.y.size)
        if s.cut.whole_windows:
            p.held_rows = LocalRange(-layer.y.pad, layer.y.size + layer.y.pad_end)
        p.held_columns = LocalRange(
            max(p.origin, 0),
            min(left_of_window(&layer.x, p.columns.stop - 1) + layer.x.kernel, layer.x.size))
    take_samples(p, box[SAMPLES], s.cut.unit)


cdef inline real* slot_of(const LocalPiece* p, idx y) noexcept nogil:
    return p.ring + (y + p.layer.y.pad) % p.layer.y.kernel * p.slot_step


cdef inline void clear_slots(const LocalPiece* p, real* first, idx count) noexcept nogil:
    memset(first, 0, count * p.slot_step * sizeof(real))
    if p.schedule.ring_carries:
        memset(p.totals + (first - p.ring), 0, count * p.slot_step * sizeof(double))


cdef void copy_row(const LocalPiece* p, idx y) noexcept nogil:
    """Copies a row of the image into the ring, or in the backward pass out of it."""
    cdef const LocalLayer* layer = p.layer
    cdef idx plane = p.samples.start * layer.inputs + p.inputs.start
    cdef Strip strip = Strip(
        data=p.arrays.input + plane * layer.area + y * layer.x.size + p.held_columns.start,
        samples=size_of(p.samples), planes=size_of(p.inputs),
        columns=size_of(p.held_columns), sample_step=layer.inputs * layer.area,
        plane_step=layer.area)
    cdef real* row = slot_of(p, y) + (p.held_columns.start - p.origin) * p.column_step
    if p.cut.kind == LOCAL_BACKWARD:
        p.cut.kernels.store(&strip, row, p.plane_step, p.step)
    else:
        p.cut.kernels.load(&strip, row, p.plane_step, p.step)


cdef void fill_tables(const LocalPiece* p, idx row, Run* run) noexcept nogil:
    """Fills the indirection tables for one row of the output."""
    cdef const LocalLayer* layer = p.layer
    cdef idx* taps = p.tables
    cdef idx* offsets = p.tables + p.schedule.table_size
    cdef idx top = row * layer.y.stride - layer.y.pad, count = 0, y, x, slot, e
    for y in range(max(top, p.held_rows.start), min(top + layer.y.kernel, p.held_rows.stop)):
        slot = slot_of(p, y) - p.ring
        for x in range(layer.x.kernel if p.cut.samples_in_lanes else 1):
            taps[count] = (y - top) * layer.x.kernel + x
            offsets[count] = slot + x * p.column_step
            count += 1
    cdef idx entries = count * size_of(p.inputs)
    cdef idx plane_taps = layer.taps, plane_step = p.plane_step
    for e in range(count, entries):
        taps[e] = taps[e - count] + plane_taps
        offsets[e] = offsets[e - count] + plane_step
    memset(offsets + entries, 0, LOCAL_SLACK * sizeof(idx))
    run.taps, run.offsets, run.entries = taps, offsets, entries


cdef void do_run(const LocalPiece* p, Run* run, idx row, idx column, idx plane) noexcept nogil:
    """Points the run at its first position and output plane, and calls the pass's kernel."""
    cdef const LocalLayer* layer = p.layer
    cdef idx position = row * layer.x.out + column, columns = size_of(p.columns)
    cdef idx at = plane * layer.positions + position
    run.y.data = p.arrays.output + p.samples.start * run.y.sample_step + at
    run.y.planes = min(RUN_PLANES, p.outputs.stop - plane)
    run.first = column * layer.x.stride - layer.x.pad - p.origin
    run.weight = p.arrays.weight + position * run.position_step
    run.bias, run.bias_step = p.arrays.bias + at, layer.positions
    if p.cut.in_rounds:
        column -= p.columns.start
        run.weight = p.round + column * run.position_step
        run.bias = p.round + columns * (run.position_step + plane) + column
        run.bias_step = columns
    if not p.arrays.bias or p.inputs.start > 0:
        run.bias = NULL
    run.weight += plane * layer.filter + p.inputs.start * layer.taps

    if p.cut.kind == LOCAL_FORWARD:
        p.cut.kernels.forward(run)
    elif p.cut.kind == LOCAL_BACKWARD:
        p.cut.kernels.backward(run)
    else:
        p.cut.kernels.accumulate(run)


cdef void do_row(const LocalPiece* p, idx row) noexcept nogil:
    cdef const LocalLayer* layer = p.layer
    cdef Run run
    run.gemm, run.y.samples = p.cut.gemm, size_of(p.samples)
    run.y.sample_step, run.y.plane_step = layer.outputs * layer.positions, layer.positions
    run.scale, run.ring, run.step, run.buffer = p.arrays.scale, p.ring, p.step, p.buffer
    run.length = size_of(p.inputs) * layer.taps
    run.filter_step, run.position_step = layer.filter, layer.outputs * layer.filter
    run.kernel_width, run.stride = layer.x.kernel, layer.x.stride
    run.lowest, run.highest = -layer.x.kernel - p.origin, layer.x.size - p.origin
    run.left = p.held_columns.start - p.origin
    run.right = p.held_columns.stop - p.origin
    run.spare_tables = p.tables + 2 * p.schedule.table_size
    fill_tables(p, row, &run)

    cdef idx column, stop, plane = p.outputs.start
    while plane < p.outputs.stop:
        column = p.columns.start
        while column < p.columns.stop:
            stop = min(round_up(column + 1, p.schedule.stretch), p.columns.stop)
            while column < stop:
                run.y.columns = min(p.schedule.run, stop - column)
                do_run(p, &run, row, column, plane)
                column += run.y.columns
            if p.schedule.ring_carries:
                carry(p.totals, p.ring, layer.y.kernel * p.slot_step, False)
        plane += RUN_PLANES


cdef void read_through(const LocalPiece* p) noexcept nogil:
    """Does each row of the output once the ring holds the input under it."""
    cdef const Axis* axis = &p.layer.y
    cdef idx row, y, top, loaded = -axis.pad
    if is_padded(&p.layer.x) and p.cut.whole_windows:
        clear_slots(p, p.ring, axis.kernel)
    for row in range(p.rows.start, p.rows.stop):
        top = row * axis.stride - axis.pad
        for y in range(max(top, loaded), top + axis.kernel):
            if 0 <= y < axis.size:
                copy_row(p, y)
            elif p.cut.whole_windows:
                clear_slots(p, slot_of(p, y), 1)
        loaded = top + axis.kernel
        do_row(p, row)


cdef void write_through(const LocalPiece* p) noexcept nogil:
    """Writes each row of gradInput once every window over it has been added to the ring."""
    cdef const Axis* axis = &p.layer.y
    cdef idx y, row = p.rows.start
    cdef real* slot
    clear_slots(p, p.ring, axis.kernel)
    for y in range(p.held_rows.start, p.held_rows.stop):
        while row < p.rows.stop and row * axis.stride - axis.pad <= y:
            do_row(p, row)
            row += 1
        if p.schedule.ring_carries:
            slot = slot_of(p, y)
            settle(slot, p.totals + (slot - p.ring), p.slot_step)
        copy_row(p, y)
        if y + axis.kernel < p.held_rows.stop:
            clear_slots(p, slot_of(p, y), 1)


cdef void settle_rounds(const LocalPiece* p) noexcept nogil:
    """Adds the totals of all rounds to the gradients of the piece's one row of positions."""
    cdef const LocalLayer* layer = p.layer
    cdef idx position = p.rows.start * layer.x.out + p.columns.start
    cdef idx columns = size_of(p.columns), filters = columns * layer.outputs, i, at
    cdef real* weight = p.arrays.weight + position * layer.outputs * layer.filter
    for i in range(filters):
        at = i * layer.filter + p.inputs.start * layer.taps
        settle(weight + at, p.totals + at, size_of(p.inputs) * layer.taps)
    for i in range(layer.outputs if p.inputs.start == 0 else 0):
        settle(p.arrays.bias + i * layer.positions + position,
               p.totals + filters * layer.filter + i * columns, columns)


cdef void accumulate_rows(LocalPiece* p) noexcept nogil:
    """Goes through the rows once for each block of at most LOCAL_SAMPLES samples."""
    cdef idx lanes = p.cut.kernels.lanes, period = ROUND_SAMPLES // LOCAL_SAMPLES
    cdef idx block, blocks = ceil_div(p.cut.batch, LOCAL_SAMPLES)
    memset(p.round, 0, p.schedule.round_size * sizeof(real))
    for block in range(blocks):
        take_samples(p, part_of(ceil_div(p.cut.batch, lanes), blocks, block), lanes)
        read_through(p)
        if p.cut.in_rounds and (blocks - 1 - block) % period == 0:
            carry(p.totals, p.round, p.schedule.round_size, block < period)
    if p.cut.in_rounds:
        settle_rounds(p)


cdef void local_piece(const void* context, idx number, int worker) noexcept nogil:
    cdef LocalPiece p
    start_piece(&p, <const LocalJob*>context, number, worker)
    if p.cut.kind == LOCAL_FORWARD:
        read_through(&p)
    elif p.cut.kind == LOCAL_BACKWARD:
        write_through(&p)
    else:
        accumulate_rows(&p)
