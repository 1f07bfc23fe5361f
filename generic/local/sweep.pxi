"""How one piece of a locally connected layer is done: row by row, through a ring.

Row y of the image lies in slot (y + padH) % kH of the ring, so each row is copied once.
"""

from libc.math cimport isfinite
from libc.string cimport memset

from .common cimport Axis, Planes, State, ceil_div, idx, real, round_up, scratch, times
from .summation cimport LONGEST_CHAIN, carry, settle

include "plan.pxi"


cdef enum:
    RUN_PLANES = 512  # bounds the buffer, and the terms of one float32 sum
    LANES_BUFFER_BYTES = 512 << 10
    PATCHES_BUFFER_BYTES = 12 << 10
    RING_CHAIN = 2 * LONGEST_CHAIN  # the most additions to an element of the ring


cdef struct Job:
    Layer layer
    Plan plan
    # The pass writes some of these four, which then stand for their gradients.
    real* input
    real* output
    real* weight
    real* bias
    real scale
    idx pitch  # a ring's columns
    idx run  # the most positions in a run
    # Each worker has a ring, a buffer and a carry, in that order, and four tables.
    real* memory
    idx ring_size
    idx buffer_size
    idx carry_size
    idx* tables
    idx table_size
    # If a pixel's gradient has more terms than RING_CHAIN, each worker has a ring of totals too.
    # Its own ring is emptied into that at each multiple of `stretch` columns, and at a row's end.
    double* totals
    idx stretch


cdef struct Sweep:
    const Job* job
    Span samples
    Span inputs
    Span outputs
    Span rows  # of the output
    Span columns
    Span held_rows  # of the image; a table leaves out the taps on other rows
    Span held_columns
    idx origin  # the image's column at which the ring starts
    real* ring
    double* totals  # or NULL
    real* buffer
    idx* tables
    real* carry  # if set, gets the sums for the weights, and then for (plane, column) of the bias
    idx step  # as in Run
    idx column_step
    idx plane_step
    idx slot_step


cdef inline idx size_of(Span span) noexcept nogil:
    return span.stop - span.start


cdef inline idx left_of_window(const Axis* x, idx position) noexcept nogil:
    return min(max(position * x.stride - x.pad, -x.kernel), x.size)


cdef Span windows_touching(const Axis* axis, Span pixels) noexcept nogil:
    return Span(ceil_div(max(pixels.start + axis.pad - axis.kernel + 1, 0), axis.stride),
                min(ceil_div(pixels.stop + axis.pad, axis.stride), axis.out))


cdef void allocate(State* state, Job* job) noexcept nogil:
    cdef const Layer* layer = &job.layer
    cdef const Plan* plan = &job.plan
    cdef const Axis* x = &layer.x
    cdef idx width = width_of(plan, most_samples(layer, plan)), columns = longest(plan, COLUMNS)
    cdef idx inputs = layer.input.planes if plan.kind == FORWARD else longest(plan, PLANES)
    cdef idx per_position, workers = min(plan.threads, plan.pieces)
    if plan.kind == BACKWARD:
        job.pitch = columns + 2 * (x.kernel - 1)
    else:
        job.pitch = min((columns - 1) * x.stride, x.size + x.kernel) + x.kernel
    if plan.in_lanes:
        job.pitch |= 1  # spreads the planes over the cache's sets
        per_position = min(layer.outputs, RUN_PLANES) * width + LOCAL_SLACK
        job.run = LANES_BUFFER_BYTES // <idx>sizeof(real) // per_position
    else:
        job.pitch += plan.kernels.lanes  # keeps a vector within its own row
        per_position = (inputs * layer.taps + LOCAL_SLACK) * width
        job.run = PATCHES_BUFFER_BYTES // <idx>sizeof(real) // per_position
    job.run = min(max(job.run // 4 * 4, 4), x.out)

    job.ring_size = round_up(layer.y.kernel * inputs * job.pitch * width, LOCAL_SLACK)
    job.buffer_size = round_up(job.run * per_position + LOCAL_SLACK, LOCAL_SLACK)
    job.carry_size = 0
    if plan.in_rounds:
        job.carry_size = round_up(columns * layer.outputs * (layer.filter + 1), LOCAL_SLACK)
    job.table_size = inputs * (layer.taps if plan.in_lanes else layer.y.kernel) + LOCAL_SLACK
    job.memory = <real*>scratch(
        state, times(workers, job.ring_size + job.buffer_size + job.carry_size), sizeof(real))
    job.tables = <idx*>scratch(state, times(workers, 4 * job.table_size), sizeof(idx))

    cdef idx windows = (min(ceil_div(x.kernel, x.stride), x.out)
                        * min(ceil_div(layer.y.kernel, layer.y.stride), layer.y.out))
    job.totals, job.stretch = NULL, x.out
    if plan.kind == BACKWARD and windows * ceil_div(layer.outputs, LOCAL_PLANES) > RING_CHAIN:
        job.totals = <double*>scratch(state, times(workers, job.ring_size), sizeof(double))
        job.stretch = RING_CHAIN // ceil_div(min(layer.outputs, RUN_PLANES), LOCAL_PLANES)


cdef void take_samples(Sweep* sweep, Span units, idx unit) noexcept nogil:
    """Lays the ring out for these samples."""
    cdef const Job* job = sweep.job
    sweep.samples = Span(units.start * unit, min(units.stop * unit, job.layer.input.batch))
    cdef idx width = width_of(&job.plan, size_of(sweep.samples))
    sweep.step = width if job.plan.in_lanes else job.pitch
    sweep.column_step = width if job.plan.in_lanes else 1
    sweep.plane_step = job.pitch * width
    sweep.slot_step = size_of(sweep.inputs) * sweep.plane_step


cdef void start_sweep(Sweep* sweep, const Job* job, idx piece, int worker) noexcept nogil:
    cdef const Layer* layer = &job.layer
    cdef Span box[4]
    cdef idx margin
    cdef int axis
    for axis in range(4):
        box[axis] = part_of(job.plan.extent[axis], job.plan.parts[axis],
                            piece % job.plan.parts[axis])
        piece //= job.plan.parts[axis]
    sweep.job = job
    sweep.ring = job.memory + worker * (job.ring_size + job.buffer_size + job.carry_size)
    sweep.totals = job.totals + worker * job.ring_size if job.totals else NULL
    sweep.buffer = sweep.ring + job.ring_size
    sweep.carry = sweep.buffer + job.buffer_size if job.carry_size else NULL
    sweep.tables = job.tables + worker * 4 * job.table_size
    sweep.inputs = Span(0, layer.input.planes) if job.plan.kind == FORWARD else box[PLANES]
    sweep.outputs = box[PLANES] if job.plan.kind == FORWARD else Span(0, layer.outputs)
    if job.plan.kind == BACKWARD:
        sweep.held_rows, sweep.held_columns = box[ROWS], box[COLUMNS]
        sweep.rows = windows_touching(&layer.y, box[ROWS])
        sweep.columns = windows_touching(&layer.x, box[COLUMNS])
        sweep.origin = box[COLUMNS].start - (layer.x.kernel - 1)
    else:
        sweep.rows, sweep.columns = box[ROWS], box[COLUMNS]
        sweep.origin = left_of_window(&layer.x, sweep.columns.start)
        margin = layer.y.pad if job.plan.unfolds else 0
        sweep.held_rows = Span(-margin, layer.y.size + margin)
        sweep.held_columns = Span(
            max(sweep.origin, 0),
            min(left_of_window(&layer.x, sweep.columns.stop - 1) + layer.x.kernel, layer.x.size))
    take_samples(sweep, box[SAMPLES], job.plan.unit)


cdef inline real* slot_of(const Sweep* sweep, idx y) noexcept nogil:
    return sweep.ring + (y + sweep.job.layer.y.pad) % sweep.job.layer.y.kernel * sweep.slot_step


cdef inline void clear_slots(const Sweep* sweep, real* first, idx count) noexcept nogil:
    memset(first, 0, count * sweep.slot_step * sizeof(real))
    if sweep.totals:
        memset(sweep.totals + (first - sweep.ring), 0, count * sweep.slot_step * sizeof(double))


cdef void copy_row(const Sweep* sweep, idx y) noexcept nogil:
    """Copies a row of the image into the ring, or in the backward pass out of it."""
    cdef const Job* job = sweep.job
    cdef const Planes* image = &job.layer.input
    cdef idx plane = sweep.samples.start * image.planes + sweep.inputs.start
    cdef Strip strip = Strip(
        data=job.input + plane * image.volume + y * job.layer.x.size + sweep.held_columns.start,
        samples=size_of(sweep.samples), planes=size_of(sweep.inputs),
        columns=size_of(sweep.held_columns),
        sample_step=image.planes * image.volume, plane_step=image.volume)
    cdef real* row = (slot_of(sweep, y)
                      + (sweep.held_columns.start - sweep.origin) * sweep.column_step)
    if job.plan.kind == BACKWARD:
        job.plan.kernels.store(&strip, row, sweep.plane_step, sweep.step)
    else:
        job.plan.kernels.load(&strip, row, sweep.plane_step, sweep.step)


cdef void list_taps(const Sweep* sweep, idx row, Run* run) noexcept nogil:
    """Fills the tables for one row of the output."""
    cdef const Layer* layer = &sweep.job.layer
    cdef idx* taps = sweep.tables
    cdef idx* offsets = sweep.tables + sweep.job.table_size
    cdef idx top = row * layer.y.stride - layer.y.pad, count = 0, y, x, slot, e
    for y in range(max(top, sweep.held_rows.start),
                   min(top + layer.y.kernel, sweep.held_rows.stop)):
        slot = slot_of(sweep, y) - sweep.ring
        for x in range(layer.x.kernel if sweep.job.plan.in_lanes else 1):
            taps[count] = (y - top) * layer.x.kernel + x
            offsets[count] = slot + x * sweep.column_step
            count += 1
    cdef idx entries = count * size_of(sweep.inputs)
    cdef idx plane_taps = layer.taps, plane_step = sweep.plane_step
    for e in range(count, entries):
        taps[e] = taps[e - count] + plane_taps
        offsets[e] = offsets[e - count] + plane_step
    memset(offsets + entries, 0, LOCAL_SLACK * sizeof(idx))
    run.taps, run.offsets, run.entries = taps, offsets, entries


cdef void do_run(const Sweep* sweep, Run* run, idx row, idx column, idx plane) noexcept nogil:
    cdef const Job* job = sweep.job
    cdef const Layer* layer = &job.layer
    cdef idx position = row * layer.x.out + column, columns = size_of(sweep.columns)
    cdef idx at = plane * layer.positions + position
    run.y.data = job.output + sweep.samples.start * run.y.sample_step + at
    run.y.planes = min(RUN_PLANES, sweep.outputs.stop - plane)
    run.first = column * layer.x.stride - layer.x.pad - sweep.origin
    run.weight = job.weight + position * run.position_step
    run.bias, run.bias_step = job.bias + at, layer.positions
    if sweep.carry:
        column -= sweep.columns.start
        run.weight = sweep.carry + column * run.position_step
        run.bias = sweep.carry + columns * (run.position_step + plane) + column
        run.bias_step = columns
    if not job.bias or sweep.inputs.start > 0:
        run.bias = NULL
    run.weight += plane * layer.filter + sweep.inputs.start * layer.taps

    if job.plan.kind == FORWARD:
        job.plan.kernels.forward(run)
    elif job.plan.kind == BACKWARD:
        job.plan.kernels.backward(run)
    else:
        job.plan.kernels.accumulate(run)


cdef void do_row(const Sweep* sweep, idx row) noexcept nogil:
    cdef const Job* job = sweep.job
    cdef const Layer* layer = &job.layer
    cdef Run run
    run.gemm, run.y.samples = job.plan.gemm, size_of(sweep.samples)
    run.y.sample_step, run.y.plane_step = layer.outputs * layer.positions, layer.positions
    run.scale, run.ring, run.step, run.buffer = job.scale, sweep.ring, sweep.step, sweep.buffer
    run.length = size_of(sweep.inputs) * layer.taps
    run.filter_step, run.position_step = layer.filter, layer.outputs * layer.filter
    run.kernel_width, run.stride = layer.x.kernel, layer.x.stride
    run.lowest, run.highest = -layer.x.kernel - sweep.origin, layer.x.size - sweep.origin
    run.left = sweep.held_columns.start - sweep.origin
    run.right = sweep.held_columns.stop - sweep.origin
    run.spare_tables = sweep.tables + 2 * job.table_size
    list_taps(sweep, row, &run)

    cdef idx column, stop, plane = sweep.outputs.start
    while plane < sweep.outputs.stop:
        column = sweep.columns.start
        while column < sweep.columns.stop:
            stop = min(round_up(column + 1, job.stretch), sweep.columns.stop)
            while column < stop:
                run.y.columns = min(job.run, stop - column)
                do_run(sweep, &run, row, column, plane)
                column += run.y.columns
            if sweep.totals:
                carry(sweep.totals, sweep.ring, layer.y.kernel * sweep.slot_step, False)
        plane += RUN_PLANES


cdef void read_through(const Sweep* sweep) noexcept nogil:
    """Does each row of the output once the ring holds the input under it."""
    cdef const Axis* axis = &sweep.job.layer.y
    cdef idx row, y, top, loaded = -axis.pad
    if sweep.job.layer.x.pad and sweep.job.plan.unfolds:
        clear_slots(sweep, sweep.ring, axis.kernel)
    for row in range(sweep.rows.start, sweep.rows.stop):
        top = row * axis.stride - axis.pad
        for y in range(max(top, loaded), top + axis.kernel):
            if 0 <= y < axis.size:
                copy_row(sweep, y)
            elif sweep.job.plan.unfolds:
                clear_slots(sweep, slot_of(sweep, y), 1)
        loaded = top + axis.kernel
        do_row(sweep, row)


cdef void forward_piece(const void* job, idx piece, int worker) noexcept nogil:
    cdef Sweep sweep
    start_sweep(&sweep, <const Job*>job, piece, worker)
    read_through(&sweep)


cdef void backward_piece(const void* job, idx piece, int worker) noexcept nogil:
    """Writes each row of gradInput once every window over it has been added to the ring."""
    cdef Sweep sweep
    start_sweep(&sweep, <const Job*>job, piece, worker)
    cdef const Axis* axis = &sweep.job.layer.y
    cdef idx y, row = sweep.rows.start
    cdef real* slot
    clear_slots(&sweep, sweep.ring, axis.kernel)
    for y in range(sweep.held_rows.start, sweep.held_rows.stop):
        while row < sweep.rows.stop and row * axis.stride - axis.pad <= y:
            do_row(&sweep, row)
            row += 1
        if sweep.totals:
            slot = slot_of(&sweep, y)
            settle(slot, sweep.totals + (slot - sweep.ring), sweep.slot_step)
        copy_row(&sweep, y)
        if y + axis.kernel < sweep.held_rows.stop:
            clear_slots(&sweep, slot_of(&sweep, y), 1)


cdef void add_compensated(real* total, real* carry, idx count) noexcept nogil:
    """Moves carry into total, and leaves in carry what the rounding lost (Kahan's sum)."""
    cdef real rounded
    cdef idx i
    for i in range(count):
        rounded = total[i] + carry[i]
        carry[i] = carry[i] - (rounded - total[i]) if isfinite(rounded) else 0
        total[i] = rounded


cdef void end_round(const Sweep* sweep) noexcept nogil:
    cdef const Layer* layer = &sweep.job.layer
    cdef idx position = sweep.rows.start * layer.x.out + sweep.columns.start
    cdef idx columns = size_of(sweep.columns), filters = columns * layer.outputs, i, at
    cdef real* weight = sweep.job.weight + position * layer.outputs * layer.filter
    for i in range(filters):
        at = i * layer.filter + sweep.inputs.start * layer.taps
        add_compensated(weight + at, sweep.carry + at, size_of(sweep.inputs) * layer.taps)
    if sweep.inputs.start == 0:
        for i in range(layer.outputs):
            add_compensated(sweep.job.bias + i * layer.positions + position,
                            sweep.carry + filters * layer.filter + i * columns, columns)


cdef void accumulate_piece(const void* job, idx piece, int worker) noexcept nogil:
    cdef Sweep sweep
    start_sweep(&sweep, <const Job*>job, piece, worker)
    cdef idx batch = sweep.job.layer.input.batch, lanes = sweep.job.plan.kernels.lanes
    cdef idx block, blocks = ceil_div(batch, LOCAL_SAMPLES)
    if sweep.carry:
        memset(sweep.carry, 0, sweep.job.carry_size * sizeof(real))
    for block in range(blocks):
        take_samples(&sweep, part_of(ceil_div(batch, lanes), blocks, block), lanes)
        read_through(&sweep)
        if sweep.carry and (blocks - 1 - block) % (ROUND // LOCAL_SAMPLES) == 0:
            end_round(&sweep)
