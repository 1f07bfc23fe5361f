"""The geometry of a chain's stages: what each reads, and the rings that hold it."""

from .banded cimport BandedLayer, ChainPlan, ChainRequest, Stage, Strides
from .common cimport Axis, State, ceil_div, idx, real, round_up, sliding, times
from .gemm cimport odd_lines

include "layer.pxi"


cdef enum:
    # The pixels of a band. They share the fixed cost of a call, and a pass over the weights.
    # Pixels of few channels are quickly done, so a band takes more of them, up to BAND_ELEMENTS.
    FEWEST_PIXELS = 96
    MOST_PIXELS = 384
    BAND_ELEMENTS = (48 << 10) // sizeof(real)
    # Pixels whose distance is a multiple of this fall into so few sets of the L1 cache that a 5x5
    # window runs at half its speed.
    CONFLICTING_STEP = 512 // sizeof(real)


cdef struct Interval:
    idx start, stop


cdef inline idx inputs_of(const BandedLayer* layer) noexcept nogil:
    return layer.groups * layer.inputs


cdef inline idx outputs_of(const BandedLayer* layer) noexcept nogil:
    return layer.groups * layer.outputs


cdef inline Interval read_by(const Stage* stage, int i, Interval outputs) noexcept nogil:
    """The positions of its source that a stage reads along axis i for these outputs."""
    cdef const Axis* axis = &stage.axis[i]
    cdef idx start = outputs.start * axis.stride - axis.pad
    cdef idx stop = start + span_of(axis, outputs.stop - outputs.start)
    if stage.layer.skips_padding:
        start, stop = min(max(start, 0), axis.size), min(stop, axis.size)
    return Interval(start, max(start, stop) if outputs.stop > outputs.start else start)


cdef inline idx most_read(const Stage* stage, int i, idx outputs) noexcept nogil:
    """The longest result of `read_by` for so many outputs."""
    cdef idx span = span_of(&stage.axis[i], outputs)
    return min(span, stage.axis[i].size) if stage.layer.skips_padding else span


cdef inline idx rows_per_tap(const Stage* stage) noexcept nogil:
    """A dense layer's copy of the input omits the rows between dilated taps that its band misses.

    The taps are then this many rows apart.
    """
    return min(stage.axis[1].dilation, (stage.band - 1) * stage.axis[1].stride + 1)


cdef inline bint takes_pairs(const ChainPlan* plan, const BandedLayer* layer) noexcept nogil:
    """Whether the layer suits the GEMM's `a_in_pairs`. It then reads channels-last, by a table."""
    return plan.gemm.has_pairs and layer.outputs == plan.gemm.lanes and layer.inputs % 2 == 0


cdef Axis window_of_cells(const Axis* axis, idx size, idx extent) noexcept nogil:
    """The plain window that spans what any phase of a transposed axis reads."""
    cdef idx last = cell_of(axis, axis.kernel - 1)
    cdef Axis window = sliding(last - cell_of(axis, 0) + 1, 1, last)
    window.size, window.out = size, ceil_div(extent, axis.stride)
    return window


cdef void flatten(ChainRequest* request) noexcept nogil:
    """Where no layer looks at neighbours, restates evenly spaced pixels as one long row."""
    cdef const BandedLayer* layer
    cdef int s, i
    for s in range(request.count):
        layer = request.layers[s]
        for i in range(3):
            if (not is_one_tap(&layer.axis[i]) or layer.axis[i].stride > 1 or layer.adjustment[i]
                    or resamples(layer)):
                return
    cdef Strides* arrays[3]
    arrays[:] = [&request.input, &request.output, &request.residual]
    cdef idx* length
    cdef idx steps[3]
    cdef int count = 2 + request.has_residual
    # The axes H, T and N join the row in turn. A gate differs between samples.
    for i in range(1, -1 if request.has_gate else -2, -1):
        length = &request.size[i] if i >= 0 else &request.batch
        for s in range(count):
            steps[s] = arrays[s].axis[i] if i >= 0 else arrays[s].sample
            if length[0] > 1 and request.size[2] > 1 and (
                    steps[s] != request.size[2] * arrays[s].axis[2]):
                return
        if times(request.size[2], length[0]) >= 1 << 30:
            return
        for s in range(count if request.size[2] == 1 else 0):
            arrays[s].axis[2] = steps[s]
        request.size[2] *= length[0]
        length[0] = 1


cdef bint must_gather(const ChainRequest* request, const Stage* stage) noexcept nogil:
    cdef const BandedLayer* layer = stage.layer
    cdef const Axis* axis
    cdef int i
    if request.has_gate or resamples(layer) or request.input.channel != 1:
        return True
    for i in range(3):
        axis = &stage.axis[i]
        if request.input.axis[i] < 0 or not stage.layer.skips_padding and (
                axis.pad > 0 or span_of(axis, axis.out) - axis.pad > axis.size):
            return True
    return (layer.depthwise and request.input.axis[2] % CONFLICTING_STEP == 0
            and min(stage.axis[1].kernel, stage.axis[1].size) > 3)


cdef void describe_stages(State* state, ChainPlan* plan) noexcept nogil:
    """Works out each stage's window, and whether the first reads the input in place."""
    cdef Stage* stage
    cdef const BandedLayer* layer
    cdef const idx* size = &plan.request.size[0]
    cdef int s, i
    for s in range(plan.request.count):
        stage, layer = &plan.stages[s], plan.request.layers[s]
        stage.layer, stage.epilogue = layer, plan.request.epilogues[s]
        stage.epilogue.by_column, stage.by_pairs = True, takes_pairs(plan, layer)
        for i in range(3):
            stage.extent[i] = size[i]
        size_output(state, layer, stage.extent)
        if state.status:
            return
        for i in range(3):
            if layer.transposed:
                stage.axis[i] = window_of_cells(&layer.axis[i], size[i], stage.extent[i])
            else:
                stage.axis[i] = layer.axis[i]
                stage.axis[i].size = size[i] * layer.upsampling[i]
                stage.axis[i].out = stage.extent[i]
        size = &stage.extent[0]
    plan.gathers = must_gather(&plan.request, &plan.stages[0])


cdef void lay_out_ring(
    const ChainPlan* plan, Stage* stage, idx channels, idx columns, bint planar
) noexcept nogil:
    """Sizes a ring for one band of the stage, with as many planes as its kernel has."""
    cdef Strides* ring = &stage.source
    stage.ring_rows = most_read(stage, 1, stage.band)
    if not stage.layer.depthwise:
        stage.ring_rows -= ((stage.axis[1].kernel - 1)
                            * (stage.axis[1].dilation - rows_per_tap(stage)))
    cdef idx pixel = round_up(channels, plan.gemm.lanes) if channels > plan.gemm.lanes else channels
    ring.axis[2] = 1 if planar else odd_lines(pixel) if pixel % CONFLICTING_STEP == 0 else pixel
    ring.axis[1] = times(columns, ring.axis[2])
    if stage.layer.depthwise:
        ring.axis[1] = odd_lines(ring.axis[1])
    ring.axis[0] = times(stage.ring_rows, ring.axis[1])
    stage.ring_size = odd_lines(times(stage.axis[0].kernel, ring.axis[0]))
    ring.channel = stage.ring_size if planar else 1
    stage.ring_size = times(stage.ring_size, channels if planar else 1)


cdef void lay_out_rings(ChainPlan* plan) noexcept nogil:
    """Sizes the bands and the rings for the plan's cut."""
    cdef idx rows = plan.cut.rows, columns = plan.cut.columns, channels = plan.cut.channels
    cdef idx widest, height
    cdef Stage* stage
    cdef int s
    plan.table_size = 0
    for s in reversed(range(plan.request.count)):
        stage = &plan.stages[s]
        widest = max(channels, 1 if stage.layer.depthwise else inputs_of(stage.layer))
        height = max(ceil_div(FEWEST_PIXELS, columns),
                     min(BAND_ELEMENTS // widest, MOST_PIXELS) // columns)
        stage.band = ceil_div(rows, ceil_div(rows, height))
        plan.table_size = max(plan.table_size, times(
            stage.band, stage.axis[0].kernel * stage.axis[1].kernel if stage.layer.depthwise
            else columns))
        rows, columns = most_read(stage, 1, rows), most_read(stage, 2, columns)
        if not stage.layer.depthwise:
            channels = inputs_of(stage.layer)
        if s or plan.gathers:
            lay_out_ring(plan, stage, channels, columns, plan.request.input.channel != 1
                         and not (s or stage.layer.depthwise or stage.layer.by_dots
                                  or stage.by_pairs))
        else:
            stage.source, stage.ring_size = plan.request.input, 0
