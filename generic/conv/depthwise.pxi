"""Depthwise convolutions, and others with many small groups, with a group in each vector lane.

A *channel block* is as many groups as a vector has lanes. A box of a channel block is packed, with
its padding, into a blocked layout like oneDNN's nChw8c. Strides and dilation are then only offsets
between whole vectors. The results are transposed back into planes.
"""

from libc.string cimport memset

from .common cimport Axis, State, ceil_div, for_each, idx, real, round_up, scratch
from .convolution cimport BACKWARD, PARAMETERS
from .gemm cimport LINE
from .reorder cimport View, Walk, view_of

include "epilogue.pxi"
include "geometry.pxi"
include "job.pxi"
include "winograd_tiles.pxi"


cdef extern from "conv/depthwise.h" nogil:
    enum:
        DEPTHWISE_TILE, DEPTHWISE_RUN

    ctypedef struct DepthwiseWindows:
        idx rows, columns, taps
        const real* source
        idx row_step, x_step
        const idx* steps

    ctypedef struct DepthwiseFilters:
        const real* weight
        const real* bias
        const idx* slots
        const idx* runs

    ctypedef struct DepthwiseKernels:
        void filter(real* target, idx row_step, idx x_step, const DepthwiseWindows* windows,
                    const DepthwiseFilters* filters) nogil
        void correlate(double* sums, const DepthwiseWindows* windows, const real* gradient,
                       idx pitch) nogil

    const DepthwiseKernels* depthwise_kernels(int isa)


cdef enum:
    DEPTHWISE_BOX_BYTES = 64 << 10


# One axis of a pass. Grid position g has the targets from g * phases on, and reads `window`
# elements of the source from g * step + origin on.
cdef struct DepthwiseAxis:
    idx source_size, target_size
    idx phases, step, origin, window
    idx grid, box, boxes


# Where a box lies along one axis.
cdef struct BoxExtent:
    idx start, length, size


cdef struct Depthwise:
    const ConvJob* job
    const DepthwiseKernels* kernels
    DepthwiseAxis axis[3]
    idx channel_blocks, boxes
    idx source_vectors, target_vectors  # of one plane's box
    idx target_pitch
    idx* first  # where each phase starts in the next three tables, which conv/depthwise.h explains
    idx* steps
    idx* slots
    idx* runs
    Buffers sources, targets


cdef DepthwiseAxis slide_along(const AxisSweep* sweep) noexcept nogil:
    cdef Axis axis = sweep.axis
    cdef idx span = (axis.kernel - 1) * axis.dilation + 1
    cdef DepthwiseAxis slide = DepthwiseAxis(source_size=axis.size, target_size=axis.out, phases=1,
                                             step=axis.stride, origin=-axis.pad, window=span,
                                             grid=0, box=0, boxes=1)
    if sweep.backward:
        slide.source_size, slide.target_size = axis.out, axis.size
        slide.phases, slide.step = axis.stride, 1
        slide.origin = -floor_div(span - 1 - axis.pad, axis.stride)
        slide.window = max((axis.stride - 1 + axis.pad) // axis.stride - slide.origin + 1, 1)
    slide.grid = slide.box = ceil_div(slide.target_size, slide.phases)
    return slide


cdef inline idx source_length(const DepthwiseAxis* slide, idx positions) noexcept nogil:
    return (positions - 1) * slide.step + slide.window


cdef bint suits_depthwise(const ConvJob* job) noexcept nogil:
    """The groups must fill a vector, and be small. The GEMM is faster on larger ones."""
    cdef double vectors = job.sources
    cdef const Axis* axis
    cdef int i
    for i in range(3):
        axis = &job.sweeps[i].axis
        vectors *= (axis.kernel - 1.0) * axis.dilation + axis.stride
    return job.groups >= job.gemm.lanes and job.sources * job.targets <= 16 and vectors <= 8192


cdef void shrink_boxes(Depthwise* depthwise) noexcept nogil:
    """Halves the axis whose halo costs least, until a box fits in cache."""
    cdef const ConvJob* job = depthwise.job
    cdef DepthwiseAxis* axis = &depthwise.axis[0]
    cdef double room, most, sources, targets
    cdef int i, widest
    while True:
        sources, targets, most, widest = 1, 1, 1, -1
        for i in range(3):
            sources *= source_length(&axis[i], axis[i].box)
            targets *= round_up(axis[i].box, DEPTHWISE_TILE if i == 2 else 1) * axis[i].phases
            room = 2.0 * axis[i].box * axis[i].step / (axis[i].window + (32 if i == 2 else 0))
            if axis[i].box > 1 and room > most:
                most, widest = room, i
        if widest < 0 or ((sources * job.sources + targets) * job.gemm.lanes * sizeof(real)
                          <= DEPTHWISE_BOX_BYTES):
            break
        axis[widest].boxes *= 2
        axis[widest].box = ceil_div(axis[widest].grid, axis[widest].boxes)
    depthwise.source_vectors, depthwise.target_vectors = <idx>sources, <idx>targets
    depthwise.target_pitch = round_up(axis[2].box, DEPTHWISE_TILE) * axis[2].phases
    depthwise.boxes = 1
    for i in range(3):
        axis[i].boxes = ceil_div(axis[i].grid, axis[i].box)
        depthwise.boxes *= axis[i].boxes


cdef idx tap_offset(const Depthwise* depthwise, idx phase, idx tap) noexcept nogil:
    """Where in a window of vectors a tap reads, or -1 if it misses this phase of the target."""
    cdef const AxisSweep* sweep
    cdef const DepthwiseAxis* slide
    cdef idx at, offset = 0, step = 1
    cdef int i
    for i in range(2, -1, -1):
        sweep = &depthwise.job.sweeps[i]
        slide = &depthwise.axis[i]
        at = next_digit(&tap, sweep.axis.kernel) * sweep.axis.dilation
        if sweep.backward:
            at = next_digit(&phase, slide.phases) + sweep.axis.pad - at
            if at % slide.phases:
                return -1
            at = at // slide.phases - slide.origin
        offset += at * step
        step *= source_length(slide, slide.box)
    return offset


cdef inline idx phase_count(const Depthwise* depthwise) noexcept nogil:
    return depthwise.axis[0].phases * depthwise.axis[1].phases * depthwise.axis[2].phases


cdef void plan_depthwise(State* state, Depthwise* depthwise, ConvJob* job) noexcept nogil:
    cdef idx i, lanes = job.gemm.lanes, depth = job.sources * job.taps
    depthwise.job, depthwise.kernels = job, depthwise_kernels(job.isa)
    depthwise.channel_blocks = ceil_div(job.groups, lanes)
    for i in range(3):
        depthwise.axis[i] = slide_along(&job.sweeps[i])
    shrink_boxes(depthwise)
    depthwise.sources = buffers_for(job, lanes * (
        job.sources * depthwise.source_vectors + DEPTHWISE_TILE * depthwise.axis[2].step
    ))
    depthwise.targets = buffers_for(job, depthwise.target_vectors * lanes)
    if job.direction != PARAMETERS:
        reserve_packed(job, depthwise.channel_blocks * job.targets * depth * lanes)
    depthwise.steps = <idx*>scratch(state, 3 * depth + phase_count(depthwise) + 1, sizeof(idx))
    if state.status:
        return
    depthwise.slots = depthwise.steps + depth
    depthwise.runs = depthwise.slots + depth
    depthwise.first = depthwise.runs + depth
    list_taps(depthwise)


cdef void list_taps(Depthwise* depthwise) noexcept nogil:
    """Lists each phase's taps in the order of their places, and joins neighbours into runs."""
    cdef const ConvJob* job = depthwise.job
    cdef idx i, j, phase, tap, offset, run = 0, count = 0, lanes = job.gemm.lanes
    cdef idx source_step = job.taps * (job.targets if job.direction == BACKWARD else 1)
    for phase in range(phase_count(depthwise)):
        depthwise.first[phase] = count
        for i in range(job.sources):
            for j in range(job.taps):
                tap = job.taps - 1 - j if job.direction == BACKWARD else j
                offset = tap_offset(depthwise, phase, tap)
                if offset < 0:
                    continue
                depthwise.steps[count] = (i * depthwise.source_vectors + offset) * lanes
                depthwise.slots[count] = (i * source_step + tap) * lanes
                if (count == depthwise.first[phase] or count - run == DEPTHWISE_RUN
                        or depthwise.steps[count] - depthwise.steps[count - 1]
                        != depthwise.axis[2].step * lanes):
                    run = count
                count += 1
                depthwise.runs[run] = count - run
    depthwise.first[phase_count(depthwise)] = count


cdef inline idx first_group(const ConvJob* job, idx channel_block) noexcept nogil:
    """The last channel block overlaps the one before it."""
    return min(channel_block * job.gemm.lanes, job.groups - job.gemm.lanes)


cdef void pack_depthwise(const ConvJob* job) noexcept nogil:
    """Packs the weight as an array of shape (channel blocks, weights of a group, lanes)."""
    cdef idx block, lanes = job.gemm.lanes, weights = job.sources * job.targets * job.taps
    for block in range(ceil_div(job.groups, lanes)):
        job.reorder.transpose(job.packed + block * weights * lanes, lanes,
                              job.weight + first_group(job, block) * weights, weights, lanes,
                              weights, NULL)


cdef void move_box(
    const ConvJob* job, bint loading, real* vectors, idx height, idx pitch, real* plane, idx step,
    const BoxExtent* box,
) noexcept nogil:
    """Transposes a box of one plane of each group. Those planes lie `step` apart."""
    cdef const WinogradKernels* kernels = winograd_kernels(job.isa)
    cdef idx lanes = job.gemm.lanes, area = box[1].size * box[2].size, t
    cdef View view = view_of(
        Walk(start=box[1].start, step=1, count=box[1].length, size=box[1].size),
        Walk(start=box[2].start, step=1, count=box[2].length, size=box[2].size),
    )
    pitch *= lanes
    for t in range(box[0].start, box[0].start + box[0].length):
        if not 0 <= t < box[0].size:
            memset(vectors, 0, loading * box[1].length * pitch * sizeof(real))
        elif loading:
            kernels.load(vectors, pitch, lanes, plane + t * area, step, lanes, &view, NULL)
        else:
            kernels.store(vectors, pitch, plane + t * area, step, lanes, &view)
        vectors += height * pitch


cdef DepthwiseWindows load_box(
    const Depthwise* depthwise, BoxExtent* target, idx group, idx unit, int worker
) noexcept nogil:
    """Packs what a box reads, and sets `target` to where it writes.

    `unit` numbers the boxes of the whole batch. Returns the windows of the box's first frame.
    """
    cdef const ConvJob* job = depthwise.job
    cdef const DepthwiseAxis* axis = &depthwise.axis[0]
    cdef BoxExtent source[3]
    cdef idx count[3]
    cdef idx i, start, lanes = job.gemm.lanes
    for i in range(2, -1, -1):
        start = next_digit(&unit, axis[i].boxes) * axis[i].box
        count[i] = min(axis[i].box, axis[i].grid - start)
        source[i] = BoxExtent(start=start * axis[i].step + axis[i].origin,
                              length=source_length(&axis[i], count[i]), size=axis[i].source_size)
        target[i] = BoxExtent(start=start * axis[i].phases, length=count[i] * axis[i].phases,
                              size=axis[i].target_size)

    cdef idx height = source_length(&axis[1], axis[1].box)
    cdef idx pitch = source_length(&axis[2], axis[2].box)
    cdef real* packed = buffer_of(job, depthwise.sources, worker)
    cdef idx group_step = job.sources * job.source_layout.channel
    cdef real* first = <real*>job.source + unit * job.source_layout.sample + group * group_step
    for i in range(job.sources):
        move_box(job, True, packed + i * depthwise.source_vectors * lanes, height, pitch,
                 first + i * job.source_layout.channel, group_step, source)
    return DepthwiseWindows(rows=count[1], columns=count[2], taps=job.sources * job.taps,
                            source=packed, row_step=axis[1].step * pitch * lanes,
                            x_step=axis[2].step * lanes, steps=depthwise.steps)


cdef inline idx frame_step(const Depthwise* depthwise) noexcept nogil:
    """From the windows of one frame of a box to those of the next."""
    cdef const DepthwiseAxis* axis = &depthwise.axis[0]
    return (axis[0].step * source_length(&axis[1], axis[1].box)
            * source_length(&axis[2], axis[2].box) * depthwise.job.gemm.lanes)


cdef void move_target(
    const Depthwise* depthwise, bint loading, const BoxExtent* box, idx group, idx unit, idx plane,
    int worker,
) noexcept nogil:
    cdef const ConvJob* job = depthwise.job
    cdef idx first = target_offset(job, unit // depthwise.boxes, group * job.targets + plane)
    move_box(job, loading, buffer_of(job, depthwise.targets, worker), box[1].length,
             depthwise.target_pitch, job.target + first, job.targets * job.target_layout.channel,
             box)


cdef void filter_box(
    const Depthwise* depthwise, idx channel_block, idx unit, int worker
) noexcept nogil:
    cdef const ConvJob* job = depthwise.job
    cdef idx lanes = job.gemm.lanes, weights = job.sources * job.targets * job.taps
    cdef idx target_step = job.taps * (1 if job.direction == BACKWARD else job.sources) * lanes
    cdef const real* filters = job.packed + channel_block * weights * lanes
    cdef real* targets = buffer_of(job, depthwise.targets, worker)
    cdef real bias[LINE]
    cdef idx group = first_group(job, channel_block)
    cdef BoxExtent box[3]
    cdef DepthwiseWindows windows = load_box(depthwise, box, group, unit, worker)
    cdef const DepthwiseAxis* axis = &depthwise.axis[0]
    cdef idx plane, phase, first, t, y, x, lane, pitch = depthwise.target_pitch * lanes
    cdef DepthwiseFilters taps
    for plane in range(job.targets):
        for lane in range(lanes):
            bias[lane] = job.bias[(group + lane) * job.targets + plane] if job.bias else 0
        for phase in range(phase_count(depthwise)):
            t, first = phase, depthwise.first[phase]
            x = next_digit(&t, axis[2].phases)
            y = next_digit(&t, axis[1].phases)
            taps = DepthwiseFilters(weight=filters + plane * target_step, bias=&bias[0],
                                    slots=depthwise.slots + first, runs=depthwise.runs + first)
            windows.steps = depthwise.steps + first
            windows.taps = depthwise.first[phase + 1] - first
            windows.source = buffer_of(job, depthwise.sources, worker)
            while t < box[0].length:
                depthwise.kernels.filter(
                    targets + (t * box[1].length + y) * pitch + x * lanes,
                    axis[1].phases * pitch, axis[2].phases * lanes, &windows, &taps,
                )
                windows.source += frame_step(depthwise)
                t += axis[0].phases
        move_target(depthwise, False, box, group, unit, plane, worker)


cdef void depthwise_piece(const void* context, idx piece, int worker) noexcept nogil:
    """Two channel blocks that overlap go in one piece, so that one thread writes both."""
    cdef const Depthwise* depthwise = <const Depthwise*>context
    cdef const ConvJob* job = depthwise.job
    cdef idx box = next_digit(&piece, depthwise.boxes), full = job.groups // job.gemm.lanes
    cdef idx block = next_digit(&piece, full)
    for block in range(block, block + 1 if block + 1 < full else depthwise.channel_blocks):
        filter_box(depthwise, block, piece * depthwise.boxes + box, worker)


cdef void run_depthwise(Depthwise* depthwise, const ConvJob* job) noexcept nogil:
    depthwise.job = job
    for_each(depthwise_piece, depthwise,
             job.batch * (job.groups // job.gemm.lanes) * depthwise.boxes, job.threads)
    apply_epilogue_to_groups(job)
