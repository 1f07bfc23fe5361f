"""Does one piece of a locally connected layer, frame by frame, through a ring buffer.

The ring has a slot for each frame of the kernel. A slot holds the piece's rows of one frame of the
input, so each is copied once. A row of the output is done in *runs* of neighbouring positions, one
kernel call each.
"""

from libc.math cimport isnan
from libc.string cimport memset

from .common cimport (
    Axis, Layout, Report, WorkerMemory, ceil_div, idx, real, reserve_own, round_up, worker_memory,
)
from .local cimport (
    LOCAL_BACKWARD, LOCAL_FORWARD, SAMPLES_IN_LANES, TAPS_IN_LANES, LocalArrays, LocalLayer,
    LocalLayouts, LocalPlan,
)
from .summation cimport CARRY_PERIOD, carry, settle

include "local_kernels.pxi"
include "partition.pxi"


cdef enum:
    RUN_PLANES = 512  # bounds the buffer, and the terms of one float32 sum
    LANES_BUFFER_BYTES = 512 << 10
    PATCHES_BUFFER_BYTES = 12 << 10
    POSITIONS_BUFFER_BYTES = 64 << 10
    RING_CHAIN = 2 * CARRY_PERIOD  # the most additions to an element of the ring


cdef struct LocalSchedule:
    LocalPlan plan  # comes first, so that a pointer to it points to the schedule too
    LocalLayer layer
    LocalPartition cut
    LocalLayouts layouts
    idx height, phases, pitch  # the rows of a slot, the phases of a row, and the columns of a phase
    idx run  # the most positions in a run
    idx grid  # A backward run that starts off a multiple of this ends at the next one.
    # From the offset `memory` on, each worker has a ring, a buffer and a round's sums, in that
    # order. From `tables` on it has four tables, and from `totals` on its totals in double.
    idx memory, ring_size, buffer_size, round_size, tables, table_size, totals, totals_size
    # If a pixel's gradient has more terms than RING_CHAIN, the ring is carried into the totals at
    # each multiple of `stretch` columns, and at the end of a row.
    bint ring_carries
    idx stretch


cdef struct LocalJob:
    const LocalSchedule* schedule
    const LocalArrays* arrays
    char* workspace
    Report* report


# One worker's box and memory.
cdef struct LocalPiece:
    const LocalSchedule* schedule
    const LocalLayer* layer
    const LocalPartition* cut
    const LocalArrays* arrays
    Report* report
    LocalRange samples, inputs, outputs
    LocalRange frames, rows, columns  # of the output
    LocalRange held_frames, held_rows, held_columns  # the pixels that pass through the ring
    idx top, origin  # the input's row and column at which a slot starts
    real* ring
    real* buffer
    real* round  # a round's sums for the weights, and then for (plane, column) of the bias
    idx* tables
    double* totals  # of the ring in the backward pass, and of the rounds in the weights' gradient
    idx width, step  # as in Run
    idx column_step, plane_step, phase_step, row_step, slot_step  # in the ring


cdef inline bint is_padded(const Axis* axis) noexcept nogil:
    return axis.pad or axis.pad_end


cdef inline idx size_of(LocalRange span) noexcept nogil:
    return span.stop - span.start


cdef inline idx window_start(const Axis* axis, idx position) noexcept nogil:
    """Windows that lie wholly in the padding share the pixels just outside the image."""
    return min(max(position * axis.stride - axis.pad, -axis.kernel), axis.size)


cdef LocalRange window_within(const Axis* axis, idx position, LocalRange held) noexcept nogil:
    cdef idx start = window_start(axis, position)
    return LocalRange(max(start, held.start), min(start + axis.kernel, held.stop))


cdef inline bint meets_padding(const Axis* axis, idx position) noexcept nogil:
    return not 0 <= window_start(axis, position) <= axis.size - axis.kernel


cdef inline idx most_windows(const Axis* axis) noexcept nogil:
    """How many windows can hold one pixel."""
    return min(ceil_div(axis.kernel, axis.stride), axis.out)


cdef LocalRange pixels_read(const Axis* axis, LocalRange positions) noexcept nogil:
    return LocalRange(max(window_start(axis, positions.start), 0),
                      min(window_start(axis, positions.stop - 1) + axis.kernel, axis.size))


cdef LocalRange windows_touching(const Axis* axis, LocalRange pixels) noexcept nogil:
    """The output positions whose windows hold any of these pixels."""
    return LocalRange(ceil_div(max(pixels.start + axis.pad - axis.kernel + 1, 0), axis.stride),
                      min(ceil_div(pixels.stop + axis.pad, axis.stride), axis.out))


cdef inline idx column_size(const LocalSchedule* s, idx planes, idx width) noexcept nogil:
    """A planar input is transposed a plane at a time, and a gap spreads that over the cache."""
    cdef bint gap = s.cut.algorithm == SAMPLES_IN_LANES and s.layouts.input.position == 1
    return planes * width + (64 // <idx>sizeof(real) if gap and planes > 1 else 0)


cdef void plan_rings(LocalSchedule* s) noexcept nogil:
    """Sizes each worker's memory for the largest piece."""
    cdef const LocalLayer* layer = &s.layer
    cdef const LocalPartition* cut = &s.cut
    cdef const Axis* x = &layer.x
    cdef idx width = ring_width(cut, most_samples(cut)), columns = longest(cut, COLUMNS)
    cdef idx inputs = layer.inputs if cut.kind == LOCAL_FORWARD else longest(cut, PLANES)
    cdef idx planes = min(layer.outputs, RUN_PLANES), lanes = cut.kernels.lanes
    cdef idx per_position, buffer_bytes, workers = min(cut.threads, cut.pieces)
    cdef idx unit = 4, additions = LOCAL_PLANES
    s.pitch = pixels_under(layer, cut, COLUMNS)
    s.height = longest(cut, ROWS) if cut.kind == LOCAL_BACKWARD else pixels_under(layer, cut, ROWS)
    s.phases = s.grid = 1
    if cut.algorithm == SAMPLES_IN_LANES:
        per_position, buffer_bytes = planes * width + LOCAL_SLACK, LANES_BUFFER_BYTES
    elif cut.algorithm == TAPS_IN_LANES:
        s.pitch += lanes  # A vector then stays within its own row.
        per_position = (inputs * layer.taps + LOCAL_SLACK) * width
        buffer_bytes = PATCHES_BUFFER_BYTES
    else:
        s.phases, unit, s.grid, additions = x.stride, 2 * lanes, lanes, POSITIONS_PLANES
        s.pitch = (ceil_div(ceil_div(s.pitch, x.stride) + lanes, lanes) | 1) * lanes
        per_position, buffer_bytes = (planes | 1) * (width + 1), POSITIONS_BUFFER_BYTES
    s.run = buffer_bytes // <idx>sizeof(real) // per_position
    s.run = min(max(s.run // unit * unit, unit), round_up(x.out, s.grid))

    s.ring_size = layer.z.kernel * s.height * s.phases * s.pitch * column_size(s, inputs, width)
    s.ring_size = round_up(s.ring_size, LOCAL_SLACK)
    s.buffer_size = round_up(s.run * per_position + LOCAL_SLACK, LOCAL_SLACK)
    s.round_size = 0
    if cut.in_rounds:
        s.round_size = round_up(columns * layer.outputs * (layer.filter + 1), LOCAL_SLACK)
    s.table_size = inputs * layer.taps // (x.kernel if cut.algorithm == TAPS_IN_LANES else 1)
    s.table_size += LOCAL_SLACK
    cdef idx windows = most_windows(&layer.z) * most_windows(&layer.y) * most_windows(x)
    s.ring_carries = (cut.kind == LOCAL_BACKWARD
                      and windows * ceil_div(layer.outputs, additions) > RING_CHAIN)
    s.totals_size, s.stretch = s.round_size, x.out
    if s.ring_carries:
        s.totals_size = s.ring_size
        s.stretch = RING_CHAIN // ceil_div(planes, additions)
    s.memory = reserve_own(&s.plan.workspace, workers, s.ring_size + s.buffer_size + s.round_size,
                           sizeof(real))
    s.tables = reserve_own(&s.plan.workspace, workers, 4 * s.table_size, sizeof(idx))
    s.totals = reserve_own(&s.plan.workspace, workers, s.totals_size, sizeof(double))


cdef void take_samples(LocalPiece* p, LocalRange units, idx unit) noexcept nogil:
    """Lays the ring out for these samples."""
    p.samples = LocalRange(units.start * unit, min(units.stop * unit, p.cut.batch))
    cdef idx pitch = p.schedule.pitch, planes = size_of(p.inputs)
    p.width = ring_width(p.cut, size_of(p.samples))
    cdef idx column = column_size(p.schedule, planes, p.width)
    if p.cut.algorithm == SAMPLES_IN_LANES:
        p.step, p.column_step, p.plane_step = column, column, p.width
    else:
        p.step, p.column_step, p.plane_step = pitch, 1, pitch * p.width
    p.phase_step = pitch * column
    p.row_step = p.schedule.phases * p.phase_step
    p.slot_step = p.schedule.height * p.row_step


cdef void start_piece(LocalPiece* p, const LocalJob* job, idx number, int worker) noexcept nogil:
    cdef const LocalSchedule* s = job.schedule
    cdef const LocalLayer* layer = &s.layer
    cdef LocalRange box[CUT_AXES]
    cdef int axis
    for axis in range(CUT_AXES):
        box[axis] = part_of(s.cut.extent[axis], s.cut.parts[axis], number % s.cut.parts[axis])
        number //= s.cut.parts[axis]
    p.schedule, p.layer, p.cut, p.arrays, p.report = s, layer, &s.cut, job.arrays, job.report
    cdef WorkerMemory memory = worker_memory(&s.plan.workspace, job.workspace)
    cdef char* own = memory.first + worker * memory.step
    p.ring = <real*>(own + s.memory)
    p.buffer, p.round = p.ring + s.ring_size, p.ring + s.ring_size + s.buffer_size
    p.totals, p.tables = <double*>(own + s.totals), <idx*>(own + s.tables)
    p.inputs = LocalRange(0, layer.inputs) if s.cut.kind == LOCAL_FORWARD else box[PLANES]
    p.outputs = box[PLANES] if s.cut.kind == LOCAL_FORWARD else LocalRange(0, layer.outputs)
    if s.cut.kind == LOCAL_BACKWARD:
        p.held_frames, p.held_rows, p.held_columns = box[FRAMES], box[ROWS], box[COLUMNS]
        p.frames = windows_touching(&layer.z, box[FRAMES])
        p.rows = windows_touching(&layer.y, box[ROWS])
        p.columns = windows_touching(&layer.x, box[COLUMNS])
        p.top, p.origin = box[ROWS].start, box[COLUMNS].start - (layer.x.kernel - 1)
        # Every window starts in the first phase.
        p.origin -= ((p.origin + layer.x.pad) % s.phases + s.phases) % s.phases
    else:
        p.frames, p.rows, p.columns = box[FRAMES], box[ROWS], box[COLUMNS]
        p.held_frames = pixels_read(&layer.z, p.frames)
        p.held_rows = pixels_read(&layer.y, p.rows)
        p.held_columns = pixels_read(&layer.x, p.columns)
        p.top = window_start(&layer.y, p.rows.start)
        p.origin = window_start(&layer.x, p.columns.start)
    take_samples(p, box[SAMPLES], s.cut.unit)


cdef inline real* slot_of(const LocalPiece* p, idx z) noexcept nogil:
    return p.ring + (z + p.layer.z.kernel) % p.layer.z.kernel * p.slot_step


cdef inline real* ring_row(const LocalPiece* p, idx z, idx y) noexcept nogil:
    return slot_of(p, z) + (y - p.top) * p.row_step


cdef inline void clear_slots(const LocalPiece* p, real* first, idx count) noexcept nogil:
    memset(first, 0, count * p.slot_step * sizeof(real))
    if p.schedule.ring_carries:
        memset(p.totals + (first - p.ring), 0, count * p.slot_step * sizeof(double))


cdef inline idx offset_in(const Layout* layout, idx sample, idx plane, idx position) noexcept nogil:
    return sample * layout.sample + plane * layout.channel + position * layout.position


cdef void copy_frame(const LocalPiece* p, idx z) noexcept nogil:
    """Copies the piece's part of a frame into the ring, or in the backward pass out of it."""
    cdef const LocalLayer* layer = p.layer
    cdef const Layout* layout = &p.schedule.layouts.input
    cdef Strip strip = Strip(
        data=NULL, samples=size_of(p.samples), planes=size_of(p.inputs),
        columns=size_of(p.held_columns), sample_step=layout.sample, plane_step=layout.channel,
        column_step=layout.position)
    cdef RingRow row = RingRow(
        data=NULL, column=p.held_columns.start - p.origin, phases=p.schedule.phases,
        plane_step=p.plane_step, phase_step=p.phase_step, step=p.step)
    cdef idx y, pixel
    for y in range(p.held_rows.start, p.held_rows.stop):
        pixel = (z * layer.y.size + y) * layer.x.size + p.held_columns.start
        strip.data = p.arrays.input + offset_in(layout, p.samples.start, p.inputs.start, pixel)
        row.data = ring_row(p, z, y)
        if p.cut.kind == LOCAL_BACKWARD:
            p.cut.kernels.store(&strip, &row)
        else:
            p.cut.kernels.load(&strip, &row)


cdef void fill_tables(const LocalPiece* p, idx frame, idx row, Run* run) noexcept nogil:
    """Fills the indirection tables for one row of the output."""
    cdef const LocalLayer* layer = p.layer
    cdef idx* taps = p.tables
    cdef idx* offsets = p.tables + p.schedule.table_size
    cdef idx front = window_start(&layer.z, frame), top = window_start(&layer.y, row)
    cdef LocalRange frames = LocalRange(front, front + layer.z.kernel)
    cdef LocalRange rows = LocalRange(top, top + layer.y.kernel)
    cdef idx count = 0, z, y, x, start, phase, column, e
    if not p.cut.whole_windows:
        frames = window_within(&layer.z, frame, p.held_frames)
        rows = window_within(&layer.y, row, p.held_rows)
    for z in range(frames.start, frames.stop):
        for y in range(rows.start, rows.stop):
            start, phase, column = ring_row(p, z, y) - p.ring, 0, 0
            for x in range(1 if p.cut.algorithm == TAPS_IN_LANES else layer.x.kernel):
                taps[count] = ((z - front) * layer.y.kernel + y - top) * layer.x.kernel + x
                offsets[count] = start + phase * p.phase_step + column * p.column_step
                phase += 1
                if phase == p.schedule.phases:
                    phase, column = 0, column + 1
                count += 1
    cdef idx entries = count * size_of(p.inputs)
    cdef idx plane_taps = layer.taps, plane_step = p.plane_step
    for e in range(count, entries):
        taps[e] = taps[e - count] + plane_taps
        offsets[e] = offsets[e - count] + plane_step
    memset(offsets + entries, 0, LOCAL_SLACK * sizeof(idx))
    run.taps, run.offsets, run.entries = taps, offsets, entries


cdef void do_run(const LocalPiece* p, Run* run, idx first, idx column, idx plane) noexcept nogil:
    """Points the run at a column of the row that starts at position `first`, and calls a kernel."""
    cdef const LocalLayer* layer = p.layer
    cdef const LocalLayouts* layouts = &p.schedule.layouts
    cdef idx position = first + column, columns = size_of(p.columns)
    run.y.data = p.arrays.output + offset_in(&layouts.output, p.samples.start, plane, position)
    run.y.planes = min(RUN_PLANES, p.outputs.stop - plane)
    run.first = column * layer.x.stride - layer.x.pad - p.origin
    run.weight = p.arrays.weight + position * run.position_step
    run.bias = p.arrays.bias + offset_in(&layouts.bias, 0, plane, position)
    run.bias_plane, run.bias_column = layouts.bias.channel, layouts.bias.position
    if p.cut.in_rounds:
        column -= p.columns.start
        run.weight = p.round + column * run.position_step
        run.bias = p.round + columns * (run.position_step + plane) + column
        run.bias_plane, run.bias_column = columns, 1
    if not p.arrays.bias or p.inputs.start > 0:
        run.bias = NULL
    run.weight += plane * layer.filter + p.inputs.start * layer.taps

    if p.cut.kind == LOCAL_FORWARD:
        p.cut.kernels.forward(run)
    elif p.cut.kind == LOCAL_BACKWARD:
        p.cut.kernels.backward(run)
    else:
        p.cut.kernels.accumulate(run)


cdef double by_definition(
    const LocalPiece* p, idx sample, idx plane, idx frame, idx row, idx column
) noexcept nogil:
    """One element of the output, from the taps that lie inside the image."""
    cdef const LocalLayer* layer = p.layer
    cdef const LocalLayouts* layouts = &p.schedule.layouts
    cdef idx position = (frame * layer.y.out + row) * layer.x.out + column, c, z, y, x, pixel
    cdef const real* weight = p.arrays.weight + (position * layer.outputs + plane) * layer.filter
    cdef double total = p.arrays.bias[offset_in(&layouts.bias, 0, plane, position)]
    cdef idx front = window_start(&layer.z, frame), top = window_start(&layer.y, row)
    cdef idx left = window_start(&layer.x, column)
    for c in range(layer.inputs):
        for z in range(front, front + layer.z.kernel):
            for y in range(top, top + layer.y.kernel):
                if 0 <= z < layer.z.size and 0 <= y < layer.y.size:
                    pixel = (z * layer.y.size + y) * layer.x.size
                    for x in range(max(left, 0), min(left + layer.x.kernel, layer.x.size)):
                        total += <double>weight[x - left] * p.arrays.input[
                            offset_in(&layouts.input, sample, c, pixel + x)]
                if isnan(total):
                    return total
                weight += layer.x.kernel
    return total


cdef void redo_nans(const LocalPiece* p, idx frame, idx row) noexcept nogil:
    """Whole windows hold the padding's zeros, which an infinite weight wrongly turns into NaN."""
    cdef const LocalLayer* layer = p.layer
    cdef const Layout* layout = &p.schedule.layouts.output
    cdef bint whole_row = meets_padding(&layer.z, frame) or meets_padding(&layer.y, row)
    cdef idx first = (frame * layer.y.out + row) * layer.x.out, column, n, plane
    cdef real* y
    for column in range(p.columns.start, p.columns.stop if whole_row or is_padded(&layer.x) else 0):
        if not whole_row and not meets_padding(&layer.x, column):
            continue
        for n in range(p.samples.start, p.samples.stop):
            for plane in range(p.outputs.start, p.outputs.stop):
                y = p.arrays.output + offset_in(layout, n, plane, first + column)
                if isnan(y[0]):
                    y[0], p.report.fell_back = by_definition(p, n, plane, frame, row, column), True


cdef void carry_windows(const LocalPiece* p, idx frame, idx row) noexcept nogil:
    """Carries the rows of the ring to which a row of the output adds."""
    cdef LocalRange frames = window_within(&p.layer.z, frame, p.held_frames)
    cdef LocalRange rows = window_within(&p.layer.y, row, p.held_rows)
    cdef real* start
    cdef idx z
    for z in range(frames.start, frames.stop):
        start = ring_row(p, z, rows.start)
        carry(p.totals + (start - p.ring), start, size_of(rows) * p.row_step, False)


cdef void do_row(const LocalPiece* p, idx frame, idx row) noexcept nogil:
    cdef const LocalLayer* layer = p.layer
    cdef const Layout* layout = &p.schedule.layouts.output
    cdef Run run
    run.gemm, run.y.samples, run.width = p.cut.gemm, size_of(p.samples), p.width
    run.y.sample_step, run.y.plane_step = layout.sample, layout.channel
    run.y.column_step = layout.position
    run.scale, run.ring, run.step, run.buffer = p.arrays.scale, p.ring, p.step, p.buffer
    run.length = size_of(p.inputs) * layer.taps
    run.filter_step, run.position_step = layer.filter, layer.outputs * layer.filter
    run.kernel_width, run.stride = layer.x.kernel, layer.x.stride
    run.lowest, run.highest = -layer.x.kernel - p.origin, layer.x.size - p.origin
    run.left = p.held_columns.start - p.origin
    run.right = p.held_columns.stop - p.origin
    run.spare_tables = p.tables + 2 * p.schedule.table_size
    fill_tables(p, frame, row, &run)

    cdef idx column, stop, plane = p.outputs.start
    while plane < p.outputs.stop:
        column = p.columns.start
        while column < p.columns.stop:
            stop = min(round_up(column + 1, p.schedule.stretch), p.columns.stop)
            while column < stop:
                run.y.columns = min(p.schedule.run, stop - column)
                if p.cut.kind == LOCAL_BACKWARD and column % p.schedule.grid:
                    run.y.columns = min(round_up(column, p.schedule.grid), stop) - column
                do_run(p, &run, (frame * layer.y.out + row) * layer.x.out, column, plane)
                column += run.y.columns
            if p.schedule.ring_carries:
                carry_windows(p, frame, row)
        plane += RUN_PLANES
    if p.cut.kind == LOCAL_FORWARD and p.cut.whole_windows:
        redo_nans(p, frame, row)


cdef void read_through(const LocalPiece* p) noexcept nogil:
    """Does each frame of the output once the ring holds the input under it."""
    cdef const Axis* axis = &p.layer.z
    cdef idx frame, row, z, front, loaded = -axis.kernel
    if p.cut.whole_windows and (is_padded(&p.layer.y) or is_padded(&p.layer.x)):
        clear_slots(p, p.ring, axis.kernel)
    for frame in range(p.frames.start, p.frames.stop):
        front = window_start(axis, frame)
        for z in range(max(front, loaded), front + axis.kernel):
            if 0 <= z < axis.size:
                copy_frame(p, z)
            elif p.cut.whole_windows:
                clear_slots(p, slot_of(p, z), 1)
        loaded = front + axis.kernel
        for row in range(p.rows.start, p.rows.stop):
            do_row(p, frame, row)


cdef void write_through(const LocalPiece* p) noexcept nogil:
    """Writes each frame of gradInput once every window over it has been added to the ring."""
    cdef const Axis* axis = &p.layer.z
    cdef idx z, row, frame = p.frames.start
    cdef real* slot
    clear_slots(p, p.ring, axis.kernel)
    for z in range(p.held_frames.start, p.held_frames.stop):
        while frame < p.frames.stop and frame * axis.stride - axis.pad <= z:
            for row in range(p.rows.start, p.rows.stop):
                do_row(p, frame, row)
            frame += 1
        if p.schedule.ring_carries:
            slot = slot_of(p, z)
            settle(slot, p.totals + (slot - p.ring), p.slot_step)
        copy_frame(p, z)
        if z + axis.kernel < p.held_frames.stop:
            clear_slots(p, slot_of(p, z), 1)


cdef void settle_rounds(const LocalPiece* p) noexcept nogil:
    """Adds the totals of all rounds to the gradients of the piece's one row of positions."""
    cdef const LocalLayer* layer = p.layer
    cdef idx row = p.frames.start * layer.y.out + p.rows.start
    cdef idx position = row * layer.x.out + p.columns.start
    cdef idx columns = size_of(p.columns), filters = columns * layer.outputs, i, at
    cdef real* weight = p.arrays.weight + position * layer.outputs * layer.filter
    for i in range(filters):
        at = i * layer.filter + p.inputs.start * layer.taps
        settle(weight + at, p.totals + at, size_of(p.inputs) * layer.taps)
    for i in range(filters if p.inputs.start == 0 else 0):
        at = offset_in(&p.schedule.layouts.bias, 0, i // columns, position + i % columns)
        settle(p.arrays.bias + at, p.totals + filters * layer.filter + i, 1)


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
