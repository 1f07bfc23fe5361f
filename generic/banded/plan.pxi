"""Turns a request into a plan: its stages, its cut, its tables and its workspace."""

from thnn_cy._core.isa cimport is_intel_avx512

from .banded cimport BandedLayer, ChainPlan, ChainRequest, SkippingKernels, SlidingKernels, Stage
from .common cimport THNN_VALUE_ERROR, State, Workspace, fail, idx, real, reserve_own, scratch
from .gemm cimport gemm_kernels
from .reorder cimport reorder_kernels

include "costs.pxi"
include "layer.pxi"
include "rings.pxi"
include "skipping.pxi"


cdef extern from "banded/sliding.h" nogil:
    const SlidingKernels* sliding_kernels(int isa)

cdef extern from "banded/skipping.h" nogil:
    const SkippingKernels* skipping_kernels(int isa)


cdef void estimate_chain(State* state, ChainPlan* plan, const ChainRequest* request) noexcept nogil:
    cdef int s
    for s in range(1, request.count):
        if not can_follow(request.layers[s], request.layers[s - 1]):
            fail(state, THNN_VALUE_ERROR, "layer %d cannot follow the one before it in a chain", s)
        if inputs_of(request.layers[s]) != outputs_of(request.layers[s - 1]):
            fail(state, THNN_VALUE_ERROR, "layer %d expects %lld planes, but gets %lld", s,
                 inputs_of(request.layers[s]), outputs_of(request.layers[s - 1]))
    plan.request = request[0]
    plan.gemm, plan.sliding = gemm_kernels(state.isa), sliding_kernels(state.isa)
    plan.skipping, plan.reorder = skipping_kernels(state.isa), reorder_kernels(state.isa)
    plan.load_slowness = 1.4 if is_intel_avx512(state.isa) else 1
    flatten(&plan.request)
    describe_stages(state, plan)
    if not state.status:
        choose_cut(state, plan)


cdef void list_steps(State* state, Stage* stage, bint copied) noexcept nogil:
    """Tells the GEMM where each tap and input lies, unless they are neighbours and not paired."""
    cdef const BandedLayer* layer = stage.layer
    cdef idx tap_step[3]
    cdef idx index[3]
    cdef idx phase, first, taps, tap, input, offset
    cdef int i
    stage.steps = NULL
    if layer.depthwise or (layer.taps == 1 and layer.phases == 1 and stage.source.channel == 1
                           and not stage.by_pairs):
        return
    for i in range(3):
        tap_step[i] = stage.source.axis[i] * stage.axis[i].dilation
    if copied:
        tap_step[0], tap_step[1] = stage.source.axis[0], stage.source.axis[1] * rows_per_tap(stage)
    cdef idx* steps = <idx*>scratch(state, layer.inputs * layer.taps, sizeof(idx))
    for phase in range(layer.phases if steps else 0):
        first = layer.phase_starts[phase]
        taps = layer.phase_starts[phase + 1] - first
        for tap in range(taps):
            unravel(layer.tap_order[first + tap], layer.axis[1].kernel, layer.axis[2].kernel, index)
            offset = 0
            for i in range(3):
                offset += tap_step[i] * (stage.axis[i].pad - cell_of(&layer.axis[i], index[i])
                                         if layer.transposed else index[i])
            for input in range(layer.inputs):
                steps[(first + tap) * layer.inputs + input] = input * stage.source.channel + offset
    stage.steps = steps


cdef void reshape_chain(State* state, ChainPlan* plan, const ChainRequest* request) noexcept nogil:
    estimate_chain(state, plan, request)
    if state.status:
        return
    cdef Workspace* workspace = &plan.workspace
    cdef Stage* stage
    cdef bint skips = False
    cdef int s, workers = plan.cut.threads
    workspace.bytes = 0
    reserve_own(workspace, workers, 1, sizeof(Progress))
    plan.tables = reserve_own(workspace, workers, plan.table_size, 2 * sizeof(idx))
    for s in range(request.count):
        stage = &plan.stages[s]
        stage.ring = reserve_own(workspace, workers, stage.ring_size, sizeof(real))
        stage.weight = stage.layer.packed[state.isa]
        list_steps(state, stage, stage.ring_size > 0)
        stage.skips_zeros = may_skip_zeros(plan, stage)
        skips |= stage.skips_zeros
    plan.room = reserve_own(workspace, workers, skips, sizeof(SkippingRoom))
