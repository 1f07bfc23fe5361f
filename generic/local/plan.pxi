"""How a pass of a locally connected layer is cut into pieces.

A piece is a box of the array that the pass writes. No sum's order depends on the boxes, so they
may follow the thread count.
"""

from .common cimport Axis, Planes, State, ceil_div, idx, real, round_up, threads_for
from .gemm cimport GemmKernels, gemm_kernels


cdef extern from "local/local.h" nogil:
    enum:
        LOCAL_SAMPLES, LOCAL_PLANES, LOCAL_SLACK

    ctypedef struct Strip:
        real* data
        idx samples, planes, columns
        idx sample_step, plane_step

    ctypedef struct Run:
        Strip y
        real* bias
        idx bias_step
        real scale
        const GemmKernels* gemm
        real* weight
        idx length, filter_step, position_step
        real* ring
        const idx* taps
        const idx* offsets
        idx entries, kernel_width, left, right, step
        idx* spare_tables
        idx first, stride, lowest, highest
        real* buffer

    ctypedef struct LocalKernels:
        idx lanes
        void load(const Strip* strip, real* row, idx plane_step, idx step) nogil
        void store(const Strip* strip, const real* row, idx plane_step, idx step) nogil
        void forward(const Run* run) nogil
        void backward(const Run* run) nogil
        void accumulate(const Run* run) nogil


cdef extern from "local/lanes.h" nogil:
    const LocalKernels* local_lanes_kernels(int isa)


cdef extern from "local/patches.h" nogil:
    const LocalKernels* local_patches_kernels(int isa)


cdef enum Pass:
    FORWARD  # cuts samples, output planes and output positions
    BACKWARD  # cuts samples, input planes and input pixels
    ACCUMULATE  # cuts input planes and output positions


cdef enum:
    SAMPLES, PLANES, ROWS, COLUMNS


cdef enum:
    RING_BYTES = 2 << 20
    # The weight gradient of a larger batch is summed in rounds of this many samples.
    ROUND = 32 * LOCAL_SAMPLES
    CARRY_BYTES = 1 << 20


cdef struct Layer:
    Planes input
    Axis y
    Axis x
    idx outputs
    idx positions
    idx taps  # in one plane of a filter
    idx filter


cdef struct Span:
    idx start
    idx stop


cdef struct Plan:
    Pass kind
    const LocalKernels* kernels
    const GemmKernels* gemm
    bint in_lanes
    bint unfolds  # works on whole windows, where the others skip the taps over padding
    bint in_rounds
    idx unit  # SAMPLES is counted in units of this many
    idx extent[4]
    idx parts[4]
    idx pieces
    int threads


cdef inline Span part_of(idx extent, idx parts, idx part) noexcept nogil:
    cdef idx size = extent // parts, longer = extent % parts
    cdef idx start = part * size + min(part, longer)
    return Span(start, start + size + (part < longer))


cdef inline idx longest(const Plan* plan, int axis) noexcept nogil:
    return ceil_div(plan.extent[axis], plan.parts[axis])


cdef inline idx width_of(const Plan* plan, idx samples) noexcept nogil:
    """The room that a ring has for that many samples."""
    return round_up(samples, plan.kernels.lanes) if plan.in_lanes else samples


cdef inline idx most_samples(const Layer* layer, const Plan* plan) noexcept nogil:
    return min(longest(plan, SAMPLES) * plan.unit, layer.input.batch, LOCAL_SAMPLES)


cdef double cut_cycles(
    const Layer* layer, const Plan* plan, double samples, double positions
) noexcept nogil:
    """What a piece loses to the cache lines that it shares with its neighbours."""
    cdef double rows = longest(plan, ROWS), overrun = 0, shared = 0
    # Prefetches run on into a neighbour's weights, by some bytes after each stretch of them.
    if plan.parts[PLANES] > 1:
        overrun += 1000 * positions * (2 if plan.kind == FORWARD else layer.outputs)
    if plan.parts[COLUMNS] > 1:
        overrun += rows * min(4096.0 + layer.outputs * layer.filter * sizeof(real), 32768.0)
    if plan.kind == ACCUMULATE:
        return overrun  # the neighbour writes those lines, and must take them back
    # A cut through a plane leaves lines that two threads write.
    if plan.parts[COLUMNS] > 1 or plan.parts[ROWS] > 1:
        shared = (rows if plan.parts[COLUMNS] > 1 else 1) * longest(plan, PLANES) * samples
    return 0.15 * overrun + 100 * shared


cdef double piece_cycles(const Layer* layer, const Plan* plan) noexcept nogil:
    """Roughly what the largest piece costs, with the work that its neighbours repeat."""
    cdef double samples = width_of(plan, min(longest(plan, SAMPLES) * plan.unit, layer.input.batch))
    cdef double inputs = layer.input.planes, outputs = layer.outputs
    cdef double positions = 1, pixels = 1, length, share
    cdef const Axis* axis
    cdef int i
    if plan.kind == FORWARD:
        outputs = longest(plan, PLANES)
    else:
        inputs = longest(plan, PLANES)
    for i in range(ROWS, COLUMNS + 1):
        axis = &layer.y if i == ROWS else &layer.x
        length = longest(plan, i)
        if plan.kind == BACKWARD:
            pixels *= length
            # Two pieces have one border between them, and more have about one each.
            share = (axis.out + (axis.kernel - 1.0) / axis.stride) / 2
            if plan.parts[i] != 2:
                share = (length + axis.kernel - 1) / axis.stride
            positions *= min(share, <double>axis.out)
        else:
            positions *= length
            pixels *= min((length - 1) * axis.stride + axis.kernel, <double>axis.size)
    # Each filter, each window and each row costs as much as some extra elements would.
    cdef double weights = positions * (outputs + 2) * (inputs * layer.taps + 16)
    cdef double copied = (pixels * inputs + positions * outputs) * (1 + 8 / length)
    return ((weights * (samples + 8) / 64 + copied * samples / 8) * sizeof(real)
            + cut_cycles(layer, plan, samples, positions) + 1000)


cdef double finish_time(const Layer* layer, const Plan* plan) noexcept nogil:
    """Threads take whole pieces and run at uneven speeds, which wastes part of a piece."""
    return piece_cycles(layer, plan) * (ceil_div(plan.pieces, plan.threads) + 0.1)


cdef Plan halved(Plan plan, int axis) noexcept nogil:
    plan.pieces //= plan.parts[axis]
    plan.parts[axis] = min(2 * plan.parts[axis], plan.extent[axis])
    plan.pieces *= plan.parts[axis]
    return plan


cdef Plan shared_out(const Layer* layer, Plan plan) noexcept nogil:
    """Halves the pieces again and again, along the best axis, and returns the best plan seen."""
    cdef Plan best = plan, choice, trial
    cdef int axis
    while plan.pieces < 8 * plan.threads:
        choice = plan
        for axis in range(4):
            trial = halved(plan, axis)
            if trial.pieces > plan.pieces and (
                choice.pieces == plan.pieces
                or piece_cycles(layer, &trial) * trial.pieces
                < piece_cycles(layer, &choice) * choice.pieces
            ):
                choice = trial
        if choice.pieces == plan.pieces:
            break
        plan = choice
        if finish_time(layer, &plan) < finish_time(layer, &best):
            best = plan
    return best


cdef idx widest_piece(const Layer* layer, const Plan* plan) noexcept nogil:
    """The columns at which a piece's scratch memory reaches its bound."""
    cdef idx column = layer.y.kernel * layer.input.planes * sizeof(real)
    cdef idx pixels = RING_BYTES // column // width_of(plan, most_samples(layer, plan))
    # Neighbouring pieces both work on the kW - 1 columns between them.
    pixels = max(pixels, 16 * layer.x.kernel)
    if plan.kind == BACKWARD:
        return pixels
    if plan.in_rounds:
        pixels = min(pixels, CARRY_BYTES // (layer.outputs * layer.filter * <idx>sizeof(real)))
    return max(pixels // layer.x.stride, 1)


cdef bint lanes_are_faster(const Layer* layer, Pass kind, idx lanes) noexcept nogil:
    """Weighs the lanes that a small batch leaves idle against unfolding each sample's windows.

    The constants fit timings of both methods on AVX2, in both dtypes.
    """
    cdef idx batch = layer.input.batch
    if batch > 8:
        return True
    cdef double busy = (batch + lanes / 8.0) / (round_up(batch, lanes) + lanes / 8.0)
    cdef double speed = 1.0 if kind == FORWARD else 1.3 if kind == BACKWARD else 0.8
    speed += 0.5 * lanes / max(layer.outputs, 4)  # few filters share the cost of unfolding
    return busy * speed * (1.25 if batch > lanes else 1) > 1


cdef Plan plan_for(const State* state, const Layer* layer, Pass kind) noexcept nogil:
    cdef idx batch = layer.input.batch
    cdef Plan plan
    plan.kind, plan.gemm = kind, gemm_kernels(state.isa)
    plan.in_lanes = lanes_are_faster(layer, kind, local_lanes_kernels(state.isa).lanes)
    plan.unfolds = kind == ACCUMULATE or not plan.in_lanes
    plan.in_rounds = kind == ACCUMULATE and batch > ROUND
    plan.kernels = (local_lanes_kernels(state.isa) if plan.in_lanes
                    else local_patches_kernels(state.isa))
    plan.unit = 2 * plan.kernels.lanes if plan.in_lanes and kind != ACCUMULATE else batch
    plan.extent = [ceil_div(batch, plan.unit), layer.input.planes, layer.y.out, layer.x.out]
    if kind == FORWARD:
        plan.extent[PLANES] = layer.outputs
    elif kind == BACKWARD:
        plan.extent[ROWS], plan.extent[COLUMNS] = layer.y.size, layer.x.size

    plan.parts = [1, 1, 1, 1]
    plan.threads = threads_for(state, piece_cycles(layer, &plan))
    if kind != ACCUMULATE:
        plan.parts[SAMPLES] = ceil_div(plan.extent[SAMPLES], LOCAL_SAMPLES // plan.unit)
    if plan.in_rounds:
        plan.parts[ROWS] = plan.extent[ROWS]
    plan.parts[COLUMNS] = ceil_div(plan.extent[COLUMNS], widest_piece(layer, &plan))
    plan.pieces = plan.parts[SAMPLES] * plan.parts[ROWS] * plan.parts[COLUMNS]
    return shared_out(layer, plan) if plan.threads > 1 else plan
