"""Estimates a chain's time in CPU cycles, and so chooses how to cut it into pieces."""

from libc.math cimport INFINITY

from .banded cimport SLIDING_TILE, BandedLayer, ChainPlan, Cut, Stage
from .common cimport Axis, State, ceil_div, idx, real, round_up, threads_for

include "stages.pxi"


# Cycles on one core of Zen 3, which starts two multiply-adds of vectors in each.
cdef double GEMM_TERM = 0.54  # a multiply-add of vectors in the GEMM
cdef double SLIDING_TERM = 0.6  # and in a depthwise layer
cdef double DOTS_TERM = 0.6  # and in a dot product
cdef double DOTS_TOTAL = 3  # adding up a dot product's lanes
cdef double STORED_VECTOR = 2  # the epilogue and the store
cdef double RAGGED_VECTOR = 14  # what they add for a vector that the channels cannot fill
cdef double COPIED_VECTOR = 1.5
cdef double BAND_CALL = 150
cdef double DISTANT_BYTE = 0.035  # the stall for a byte that is not in the thread's own cache
cdef double CROSSING_BYTE = 0.2  # and what it adds if another core has the byte
cdef double CLAIMED_BYTE = 0.2  # A byte that is written may first have to leave such a cache.
cdef double STREAMED_BYTE = 0.3  # Weights that outgrow L2 come no faster, however prefetched.
cdef double BARRIER = 1500

cdef enum:
    OWN_CACHE = 320 << 10  # the bytes of L2 that rings and weights may count on
    MOST_COLUMNS = 576
    PIECES_PER_THREAD = 4  # A thread that finishes early can then relieve another.


cdef double box_cycles(const ChainPlan* plan, bint crosses) noexcept nogil:
    """The time of one box of the plan's cut, with the halos of its earlier stages."""
    cdef idx rows = plan.cut.rows, columns = plan.cut.columns, channels = plan.cut.channels
    cdef idx lanes = plan.gemm.lanes
    cdef double cycles = 0, vectors, terms, bands, weight, pixels = 0
    cdef double weights = 0, rings = 0, spilled = 0
    cdef double distant = <double>rows * columns * channels * plan.request.layers[0].phases
    if plan.cut.threads > 1:
        cycles += distant * sizeof(real) * CLAIMED_BYTE
    cdef const Stage* stage
    cdef const BandedLayer* layer
    cdef int s
    for s in reversed(range(plan.request.count)):
        stage = &plan.stages[s]
        layer = stage.layer
        bands = ceil_div(rows, stage.band)
        if layer.depthwise:
            vectors = <double>rows * round_up(columns, SLIDING_TILE) * ceil_div(channels, lanes)
            cycles += vectors * layer.taps * SLIDING_TERM + layer.phases * (
                vectors * STORED_VECTOR + bands * BAND_CALL)
            weight = <double>channels * layer.taps
        elif layer.by_dots:
            # With fewer than three outputs, a tile waits for its loads.
            terms = layer.taps * ceil_div(layer.inputs, lanes) * max(channels, 1.2 + 0.6 * channels)
            cycles += bands * BAND_CALL + <double>rows * columns * (
                terms * DOTS_TERM * plan.load_slowness
                + channels * (layer.taps // stage.axis[2].kernel) * DOTS_TOTAL)
            weight = <double>channels * layer.inputs * layer.taps
            channels = layer.inputs
        else:
            vectors = (ceil_div(channels, lanes) if layer.groups == 1
                       else channels // layer.outputs * ceil_div(layer.outputs, lanes))
            # A tile that is one vector wide waits for its loads, and one of few rows for its sums.
            terms = <double>layer.inputs * layer.taps
            if layer.outputs <= lanes:
                terms *= 1.1 if stage.by_pairs else 1.4 * plan.load_slowness
            cycles += vectors * (max(<double>rows * columns, 2) * terms * GEMM_TERM
                                 + <double>rows * columns * layer.phases * STORED_VECTOR)
            cycles += layer.phases * ceil_div(channels, layer.outputs) * (
                bands * BAND_CALL + (layer.outputs < lanes) * RAGGED_VECTOR * rows * columns)
            weight = <double>channels * layer.inputs * layer.taps
            channels = inputs_of(layer)
        rows, columns = most_read(stage, 1, rows), most_read(stage, 2, columns)
        pixels = <double>rows * columns * stage.axis[0].kernel
        weights += weight
        rings += stage.ring_size
        spilled += (bands - 1) * weight + (2 * pixels * channels if stage.ring_size else 0)
    distant += pixels * channels
    if crosses:
        cycles += distant * sizeof(real) * CROSSING_BYTE
    distant += weights
    if plan.gathers:
        cycles += pixels * channels / lanes * COPIED_VECTOR
    cdef double excess = min(max((weights + rings) * sizeof(real) / OWN_CACHE - 1, 0), 1)
    return max(cycles + (distant + spilled * excess) * sizeof(real) * DISTANT_BYTE,
               weights * excess * sizeof(real) * STREAMED_BYTE)


cdef inline idx slabs_of(const ChainPlan* plan) noexcept nogil:
    """A slab is the boxes that share a sample, a plane and their rows."""
    cdef const Axis* axis = &plan.stages[plan.request.count - 1].axis[0]
    return plan.request.batch * axis[0].out * ceil_div(axis[1].out, plan.cut.rows)


cdef inline idx boxes_of(const ChainPlan* plan) noexcept nogil:
    cdef const Stage* last = &plan.stages[plan.request.count - 1]
    return (slabs_of(plan) * ceil_div(last.axis[2].out, plan.cut.columns)
            * ceil_div(outputs_of(last.layer), plan.cut.channels))


cdef inline bint is_fair(idx parts, int threads) noexcept nogil:
    return parts % threads == 0 or parts >= 8 * threads


cdef double cycles_with(ChainPlan* plan, Cut cut) noexcept nogil:
    plan.cut = cut
    lay_out_rings(plan)
    # Most steps give each thread a run of neighbouring pixels. One that does otherwise has to
    # fetch its input from other cores' caches, and its output is later fetched from its own.
    cdef const Axis* axis = &plan.stages[plan.request.count - 1].axis[0]
    cdef idx runs = slabs_of(plan) * (ceil_div(axis[2].out, cut.columns) if cut.rows == 1 else 1)
    cdef idx boxes = boxes_of(plan)
    cdef bint crosses = runs < cut.threads or runs < boxes and not is_fair(runs, cut.threads)
    return (ceil_div(boxes, cut.threads) * box_cycles(plan, crosses)
            + (BARRIER if cut.threads > 1 else 0))


cdef idx channel_granule(const ChainPlan* plan) noexcept nogil:
    """A piece's channels are a multiple of this. A dense layer after the first needs them all."""
    cdef const BandedLayer* first = plan.request.layers[0]
    cdef int s, count = plan.request.count
    cdef bint grouped = first.groups > 1 and not first.depthwise
    for s in range(1, count):
        if grouped or not plan.request.layers[s].depthwise:
            return outputs_of(plan.request.layers[count - 1])
    return first.outputs if grouped or first.by_dots else plan.gemm.nr


cdef inline idx more_parts(idx parts, int threads) noexcept nogil:
    """Steps through 1, 2, 4, ... up to the thread count, and then through its doublings."""
    return threads if parts < threads < 2 * parts else 2 * parts


cdef void try_rows(ChainPlan* plan, Cut cut, Cut* best) noexcept nogil:
    """Cuts the rows so that threads get equal numbers of slabs, or else of boxes."""
    cdef idx height = plan.stages[plan.request.count - 1].axis[1].out, parts, uncut
    cdef double cycles
    cdef int attempt
    for attempt in range(1 + (cut.threads > 1)):
        cut.rows = height
        plan.cut = cut
        uncut, parts = boxes_of(plan) if attempt else slabs_of(plan), 1
        while not is_fair(uncut * parts, cut.threads):
            parts += 1
        cut.rows = ceil_div(height, parts)
        cycles = cycles_with(plan, cut)
        if cycles < 0.99 * plan.cycles:
            best[0], plan.cycles = cut, cycles


cdef void choose_cut(const State* state, ChainPlan* plan) noexcept nogil:
    """Tries ways to cut the channels, the columns and the rows, and keeps the fastest."""
    cdef const Stage* last = &plan.stages[plan.request.count - 1]
    cdef idx channels = outputs_of(last.layer), width = last.axis[2].out
    cdef idx granule = channel_granule(plan), tile = plan.gemm.mr, channel_parts = 1, column_parts
    cdef Cut cut = Cut(threads=1, channels=channels, rows=last.axis[1].out,
                       columns=min(width, MOST_COLUMNS), piece_rows=0)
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
            cut.columns = ceil_div(width, column_parts)
            if tile == SLIDING_TILE or cut.columns > 16 * tile:
                cut.columns = min(round_up(cut.columns, tile), width)
            # A last vector that steps back must stay inside its box.
            if cut.columns <= MOST_COLUMNS and not 0 < channels % cut.channels < plan.gemm.lanes:
                try_rows(plan, cut, &best)
            if cut.columns <= tile:
                break
            column_parts = more_parts(column_parts, cut.threads)
        if cut.channels <= granule:
            break
        channel_parts = more_parts(channel_parts, cut.threads)
    plan.cut = best
    lay_out_rings(plan)

    # A thread that goes on to the piece below keeps its rings, so shorter pieces add no halos.
    cdef idx pieces = ceil_div(PIECES_PER_THREAD * best.threads, boxes_of(plan))
    if best.threads == 1 or best.rows < 2 * pieces * last.band:
        pieces = 1
    plan.cut.piece_rows = min(round_up(ceil_div(best.rows, pieces), last.band), best.rows)
