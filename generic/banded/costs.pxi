"""Estimates a chain's time in CPU cycles, and so chooses how to cut it into pieces."""

from libc.math cimport INFINITY

from .banded cimport SLIDING_TILE, BandedLayer, ChainPlan, Cut, Stage
from .common cimport State, ceil_div, idx, real, round_up, threads_for

include "stages.pxi"


# Cycles on one core of Zen 3, which starts two multiply-adds of vectors in each.
cdef double GEMM_TERM = 0.54  # a multiply-add of vectors in the GEMM
cdef double SLIDING_TERM = 0.6  # and in a depthwise layer
cdef double STORED_VECTOR = 2  # the epilogue and the store
cdef double COPIED_VECTOR = 1.5
cdef double BAND_CALL = 150
cdef double DISTANT_BYTE = 0.035  # the stall for a byte that is not in the thread's own cache
cdef double BARRIER = 1500

cdef enum:
    OWN_CACHE = 320 << 10  # the bytes of L2 that rings and weights may count on
    MOST_COLUMNS = 576
    PIECES_PER_THREAD = 4  # A thread that finishes early can then relieve another.


cdef double piece_cycles(const ChainPlan* plan) noexcept nogil:
    """The time of one piece of the plan's cut, with the halos of its earlier stages."""
    cdef idx rows = plan.cut.rows, columns = plan.cut.columns, channels = plan.cut.channels
    cdef idx lanes = plan.gemm.lanes
    cdef double cycles = 0, vectors, terms, bands, weight, pixels = 0
    cdef double weights = 0, rings = 0, spilled = 0
    cdef double distant = <double>rows * columns * channels * plan.request.layers[0].phases
    cdef const Stage* stage
    cdef const BandedLayer* layer
    cdef int s
    for s in reversed(range(plan.request.count)):
        stage = &plan.stages[s]
        layer = stage.layer
        bands = ceil_div(rows, stage.band)
        if layer.depthwise:
            vectors = <double>rows * round_up(columns, SLIDING_TILE) * ceil_div(channels, lanes)
            cycles += vectors * (layer.taps * SLIDING_TERM + STORED_VECTOR) + bands * BAND_CALL
            weight = <double>channels * layer.taps
        else:
            vectors = (ceil_div(channels, lanes) if layer.groups == 1
                       else channels // layer.outputs * ceil_div(layer.outputs, lanes))
            # A tile that is one vector wide waits for its loads, and one of few rows for its sums.
            terms = <double>layer.inputs * layer.taps * (1.4 if layer.outputs <= lanes else 1)
            cycles += vectors * (max(<double>rows * columns, 2) * terms * GEMM_TERM
                                 + <double>rows * columns * layer.phases * STORED_VECTOR)
            cycles += bands * layer.phases * ceil_div(channels, layer.outputs) * BAND_CALL
            weight = <double>channels * layer.inputs * layer.taps
            channels = inputs_of(layer)
        rows, columns = most_read(stage, 1, rows), most_read(stage, 2, columns)
        pixels = <double>rows * columns * stage.axis[0].kernel
        weights += weight
        rings += stage.ring_size
        spilled += (bands - 1) * weight + (2 * pixels * channels if stage.ring_size else 0)
    distant += pixels * channels + weights
    if plan.gathers:
        cycles += pixels * channels / lanes * COPIED_VECTOR
    cdef double excess = (weights + rings) * sizeof(real) / OWN_CACHE - 1
    return cycles + (distant + spilled * min(max(excess, 0), 1)) * sizeof(real) * DISTANT_BYTE


cdef idx strips_of(const ChainPlan* plan) noexcept nogil:
    """A strip is a column of pieces, from the top of a plane to its bottom."""
    cdef const Stage* last = &plan.stages[plan.request.count - 1]
    return (ceil_div(outputs_of(last.layer), plan.cut.channels) * plan.request.batch
            * last.axis[0].out * ceil_div(last.axis[2].out, plan.cut.columns))


cdef double cycles_with(ChainPlan* plan, Cut cut) noexcept nogil:
    plan.cut = cut
    lay_out_rings(plan)
    cdef idx height = plan.stages[plan.request.count - 1].axis[1].out
    cdef idx pieces = strips_of(plan) * ceil_div(height, cut.rows)
    return ceil_div(pieces, cut.threads) * piece_cycles(plan) + (BARRIER if cut.threads > 1 else 0)


cdef idx channel_granule(const ChainPlan* plan) noexcept nogil:
    """A piece's channels are a multiple of this. A dense layer after the first needs them all."""
    cdef const BandedLayer* first = plan.request.layers[0]
    cdef int s, count = plan.request.count
    cdef bint grouped = first.groups > 1 and not first.depthwise
    for s in range(1, count):
        if grouped or not plan.request.layers[s].depthwise:
            return outputs_of(plan.request.layers[count - 1])
    return first.outputs if grouped else plan.gemm.nr


cdef inline idx more_parts(idx parts, int threads) noexcept nogil:
    """Steps through 1, 2, 4, ... up to the thread count, and then through its doublings."""
    return threads if parts < threads < 2 * parts else 2 * parts


cdef void choose_cut(const State* state, ChainPlan* plan) noexcept nogil:
    """Tries ways to cut the channels and the columns. The rows then even out the threads' loads."""
    cdef const Stage* last = &plan.stages[plan.request.count - 1]
    cdef idx channels = outputs_of(last.layer), height = last.axis[1].out, width = last.axis[2].out
    cdef idx granule = channel_granule(plan), tile = plan.gemm.mr
    cdef idx channel_parts = 1, column_parts, row_parts, strips
    cdef Cut cut = Cut(threads=1, channels=channels, rows=height, columns=min(width, MOST_COLUMNS))
    cdef double cycles
    cdef int s
    for s in range(plan.request.count):
        if plan.request.layers[s].depthwise:
            tile = SLIDING_TILE
    cut.threads = threads_for(state, cycles_with(plan, cut))
    cdef Cut best = cut
    plan.cycles = INFINITY
    while True:
        cut.channels = min(round_up(ceil_div(channels, channel_parts), granule), channels)
        column_parts = 1
        while True:
            cut.columns = min(round_up(ceil_div(width, column_parts), tile), width)
            plan.cut = cut
            strips, row_parts = strips_of(plan), 1
            while (strips * row_parts) % cut.threads and strips * row_parts < 8 * cut.threads:
                row_parts += 1
            cut.rows = ceil_div(height, row_parts)
            cycles = cycles_with(plan, cut) if cut.columns <= MOST_COLUMNS else INFINITY
            if cycles < 0.99 * plan.cycles:
                best, plan.cycles = cut, cycles
            if cut.columns <= tile:
                break
            column_parts = more_parts(column_parts, cut.threads)
        if cut.channels <= granule:
            break
        channel_parts = more_parts(channel_parts, cut.threads)

    # A thread that goes on to the piece below keeps its rings, so shorter pieces add no halos.
    plan.cut = best
    strips = strips_of(plan)
    while (best.threads > 1 and plan.cut.rows >= 8 * ceil_div(BAND_PIXELS, best.columns)
           and strips * ceil_div(height, plan.cut.rows) < PIECES_PER_THREAD * best.threads):
        plan.cut.rows = ceil_div(plan.cut.rows, 2)
    lay_out_rings(plan)
