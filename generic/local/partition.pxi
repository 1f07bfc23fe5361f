"""Cuts a pass of a locally connected layer into pieces.

A piece is a box of the array that the pass writes. No sum's order depends on the boxes, so they
may follow the thread count. The constants of the cost model are cycles, fitted on AVX2.
"""

from libc.math cimport ceil

from .common cimport Axis, State, ceil_div, idx, real, round_up, threads_for
from .gemm cimport GemmKernels, gemm_kernels
from .local cimport (
    LOCAL_ACCUMULATE, LOCAL_BACKWARD, LOCAL_FORWARD, POSITIONS_IN_LANES, SAMPLES_IN_LANES,
    TAPS_IN_LANES, LocalAlgorithm, LocalLayer, LocalPass,
)

include "local_kernels.pxi"


# The axes along which a pass is cut. The forward pass cuts output planes and output positions, the
# backward pass input planes and pixels, and the weights' gradient input planes and positions.
cdef enum:
    SAMPLES, PLANES, FRAMES, ROWS, COLUMNS, CUT_AXES


cdef enum:
    RING_BYTES = 2 << 20  # the bound on a worker's ring buffer
    SEQUENCE_BYTES = 128 << 10  # the same for a single row, which is to stay in L2 until it is used
    # The weight gradient of a larger batch is summed in rounds of this many samples.
    ROUND_SAMPLES = 32 * LOCAL_SAMPLES
    ROUND_BYTES = 1 << 20  # the bound on a worker's sums for one round


cdef struct LocalRange:
    idx start, stop


cdef struct LocalPartition:
    LocalPass kind
    const LocalKernels* kernels
    const GemmKernels* gemm
    LocalAlgorithm algorithm
    bint whole_windows  # whether the kernels read the padding's zeros, or skip those taps
    bint in_rounds
    idx batch, unit  # The axis SAMPLES counts units of `unit` samples.
    idx extent[CUT_AXES]
    idx parts[CUT_AXES]
    idx pieces  # the product of `parts`
    int threads


cdef inline LocalRange part_of(idx extent, idx parts, idx part) noexcept nogil:
    """One of `parts` nearly equal ranges that cover [0, extent)."""
    cdef idx size = extent // parts, longer = extent % parts
    cdef idx start = part * size + min(part, longer)
    return LocalRange(start, start + size + (part < longer))


cdef inline idx longest(const LocalPartition* cut, int axis) noexcept nogil:
    return ceil_div(cut.extent[axis], cut.parts[axis])


cdef inline const Axis* axis_along(const LocalLayer* layer, int axis) noexcept nogil:
    return &layer.z if axis == FRAMES else &layer.y if axis == ROWS else &layer.x


cdef inline idx ring_width(const LocalPartition* cut, idx samples) noexcept nogil:
    """The room that a ring has for that many samples."""
    return round_up(samples, cut.kernels.lanes) if cut.algorithm == SAMPLES_IN_LANES else samples


cdef inline idx most_samples(const LocalPartition* cut) noexcept nogil:
    return min(longest(cut, SAMPLES) * cut.unit, cut.batch, LOCAL_SAMPLES)


cdef double sharing_cycles(
    const LocalLayer* layer, const LocalPartition* cut, double samples, double positions
) noexcept nogil:
    """The cycles that a piece loses to the cache lines that it shares with its neighbours."""
    cdef double frames = longest(cut, FRAMES), rows = frames * longest(cut, ROWS), overrun = 0
    # The piece's positions lie in so many stretches of memory, if it has neighbours.
    cdef double stretches = (rows if cut.parts[COLUMNS] > 1 else frames if cut.parts[ROWS] > 1
                             else cut.parts[FRAMES] > 1)
    # Prefetches run on into a neighbour's weights, by some bytes after each stretch of them.
    if cut.parts[PLANES] > 1:
        overrun += 1000 * positions * (2 if cut.kind == LOCAL_FORWARD else layer.outputs)
    if cut.parts[COLUMNS] > 1 or cut.parts[ROWS] > 1:
        overrun += stretches * min(4096.0 + layer.outputs * layer.filter * sizeof(real), 32768.0)
    if cut.kind == LOCAL_ACCUMULATE:
        return overrun  # The neighbour writes those lines, and must take them back.
    # A cut through a plane leaves lines that two threads write.
    return 0.15 * overrun + 100 * stretches * longest(cut, PLANES) * samples


cdef double piece_cycles(const LocalLayer* layer, const LocalPartition* cut) noexcept nogil:
    """Roughly the cycles of the largest piece, with the work that its neighbours repeat."""
    cdef double samples = ring_width(cut, min(longest(cut, SAMPLES) * cut.unit, cut.batch))
    cdef double inputs = layer.inputs, outputs = layer.outputs
    cdef double positions = 1, pixels = 1, length, share
    cdef const Axis* axis
    cdef int i
    if cut.kind == LOCAL_FORWARD:
        outputs = longest(cut, PLANES)
    else:
        inputs = longest(cut, PLANES)
    for i in range(FRAMES, CUT_AXES):
        axis = axis_along(layer, i)
        length = longest(cut, i)
        if cut.kind == LOCAL_BACKWARD:
            pixels *= length
            # Two pieces have one border between them, and more have about one each.
            share = (axis.out + (axis.kernel - 1.0) / axis.stride) / 2
            if cut.parts[i] != 2:
                share = (length + axis.kernel - 1) / axis.stride
            share = min(share, <double>axis.out)
        else:
            share = length
            pixels *= min((length - 1) * axis.stride + axis.kernel, <double>axis.size)
        if i == COLUMNS and cut.algorithm == POSITIONS_IN_LANES:
            share = round_up(<idx>ceil(share), cut.kernels.lanes)
        positions *= share
    # Each filter, each window and each row costs as much as some extra elements would.
    cdef double weights = positions * (outputs + 2) * (inputs * layer.taps + 16)
    cdef double copied = (pixels * inputs + positions * outputs) * (1 + 8 / length)
    return ((weights * (samples + 8) / 64 + copied * samples / 8) * sizeof(real)
            + sharing_cycles(layer, cut, samples, positions) + 1000)


cdef double finish_time(const LocalLayer* layer, const LocalPartition* cut) noexcept nogil:
    """The cycles until all threads are done. Their uneven speeds waste a tenth of a piece."""
    return piece_cycles(layer, cut) * (ceil_div(cut.pieces, cut.threads) + 0.1)


cdef LocalPartition halved(LocalPartition cut, int axis) noexcept nogil:
    cut.pieces //= cut.parts[axis]
    cut.parts[axis] = min(2 * cut.parts[axis], cut.extent[axis])
    cut.pieces *= cut.parts[axis]
    return cut


cdef LocalPartition shared_out(const LocalLayer* layer, LocalPartition cut) noexcept nogil:
    """Keeps halving the pieces along the best axis, and returns the best partition seen."""
    cdef LocalPartition best = cut, choice, trial
    cdef int axis
    while cut.pieces < 8 * cut.threads:
        choice = cut
        for axis in range(CUT_AXES):
            trial = halved(cut, axis)
            if trial.pieces > cut.pieces and (
                choice.pieces == cut.pieces
                or piece_cycles(layer, &trial) * trial.pieces
                < piece_cycles(layer, &choice) * choice.pieces
            ):
                choice = trial
        if choice.pieces == cut.pieces:
            break
        cut = choice
        if finish_time(layer, &cut) < finish_time(layer, &best):
            best = cut
    return best


cdef idx widest_piece(const LocalLayer* layer, const LocalPartition* cut) noexcept nogil:
    """The columns at which a piece's scratch memory reaches its bound."""
    cdef idx column = layer.z.kernel * layer.y.kernel * layer.inputs * sizeof(real)
    cdef idx bound = RING_BYTES if layer.z.out * layer.y.out > 1 else SEQUENCE_BYTES
    cdef idx pixels = bound // column // ring_width(cut, most_samples(cut))
    # Neighbouring pieces both work on the kW - 1 columns between them.
    pixels = max(pixels, 16 * layer.x.kernel)
    if cut.algorithm == POSITIONS_IN_LANES:
        pixels = max(pixels, 8 * cut.kernels.lanes * layer.x.stride)
    if cut.kind == LOCAL_BACKWARD:
        return pixels
    if cut.in_rounds:
        pixels = min(pixels, ROUND_BYTES // (layer.outputs * layer.filter * <idx>sizeof(real)))
    return max(pixels // layer.x.stride, 1)


cdef idx pixels_under(const LocalLayer* layer, const LocalPartition* cut, int axis) noexcept nogil:
    """The length of the largest piece's windows together along an axis, padding included."""
    cdef const Axis* along = axis_along(layer, axis)
    cdef idx length = longest(cut, axis)
    if cut.kind == LOCAL_BACKWARD:
        return length + 2 * (along.kernel - 1)
    return min((length - 1) * along.stride, along.size + along.kernel) + along.kernel


cdef idx tallest_piece(const LocalLayer* layer, const LocalPartition* cut) noexcept nogil:
    """The same for the rows of each frame, once the columns are cut."""
    cdef idx row = layer.z.kernel * layer.inputs * sizeof(real)
    cdef idx pixels = (RING_BYTES // row // ring_width(cut, most_samples(cut))
                       // pixels_under(layer, cut, COLUMNS))
    pixels = max(pixels, 2 * layer.y.kernel)
    if cut.kind == LOCAL_BACKWARD:
        return pixels
    return (pixels - layer.y.kernel) // layer.y.stride + 1


cdef LocalPartition partition_for(
    const State* state, const LocalLayer* layer, idx batch, LocalPass kind, LocalAlgorithm algorithm
) noexcept nogil:
    cdef LocalPartition cut
    cdef int axis
    cut.kind, cut.algorithm, cut.batch, cut.gemm = kind, algorithm, batch, gemm_kernels(state.isa)
    if algorithm == SAMPLES_IN_LANES:
        cut.kernels = local_lanes_kernels(state.isa)
    elif algorithm == TAPS_IN_LANES:
        cut.kernels = local_patches_kernels(state.isa)
    else:
        cut.kernels = local_positions_kernels(state.isa)
    cut.whole_windows = kind == LOCAL_ACCUMULATE or (
        kind == LOCAL_FORWARD and algorithm != SAMPLES_IN_LANES)
    cut.in_rounds = kind == LOCAL_ACCUMULATE and batch > ROUND_SAMPLES
    cut.unit = 2 * cut.kernels.lanes if algorithm == SAMPLES_IN_LANES else 8
    if kind == LOCAL_ACCUMULATE:
        cut.unit = batch
    cut.extent = [ceil_div(batch, cut.unit), layer.inputs, layer.z.out, layer.y.out, layer.x.out]
    if kind == LOCAL_FORWARD:
        cut.extent[PLANES] = layer.outputs
    elif kind == LOCAL_BACKWARD:
        for axis in range(FRAMES, CUT_AXES):
            cut.extent[axis] = axis_along(layer, axis).size

    cut.parts = [1, 1, 1, 1, 1]
    cut.threads = threads_for(state, piece_cycles(layer, &cut))
    if kind != LOCAL_ACCUMULATE:
        cut.parts[SAMPLES] = ceil_div(cut.extent[SAMPLES], LOCAL_SAMPLES // cut.unit)
    cut.parts[COLUMNS] = ceil_div(cut.extent[COLUMNS], widest_piece(layer, &cut))
    cut.parts[ROWS] = ceil_div(cut.extent[ROWS], tallest_piece(layer, &cut))
    if cut.in_rounds:
        cut.parts[FRAMES], cut.parts[ROWS] = cut.extent[FRAMES], cut.extent[ROWS]
    cut.pieces = cut.parts[SAMPLES] * cut.parts[FRAMES] * cut.parts[ROWS] * cut.parts[COLUMNS]
    return shared_out(layer, cut) if cut.threads > 1 else cut
