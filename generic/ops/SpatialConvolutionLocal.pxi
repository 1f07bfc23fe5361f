"""SpatialConvolutionLocal: a convolution in which every output position has its own filters.

Its arguments are under [SpatialConvolutionLocal] in pyx/signatures.toml.
"""

from .calls cimport LocalCall
from .common cimport (
    CONVOLUTION, Axis, Planes, State, Tensor, Window, dims, expect_shape, idx, planar_layout,
    planes_of, read_kernel, real, reals, shape_like, sliding, take_workspace, times, told,
    window_over,
)
from .local cimport (
    LOCAL_ACCUMULATE, LOCAL_BACKWARD, LOCAL_FORWARD, LocalArrays, LocalPlan, create_local,
    reshape_local, run_local,
)

include "results.pxi"


cdef void SpatialConvolutionLocal(State* state, const LocalCall* call) noexcept nogil:
    cdef const Tensor* weight = call.weight or call.gradWeight
    cdef const Tensor* bias = call.bias or call.gradBias
    cdef Planes x = planes_of(state, call.input, 2)
    told(state, "inputHeight", call.inputHeight, x.size[1])
    told(state, "inputWidth", call.inputWidth, x.size[2])
    cdef Axis axis[3]
    axis = [sliding(1), sliding(call.kH, call.dH, call.padH), sliding(call.kW, call.dW, call.padW)]
    read_kernel(state, weight, 3, 6, "(oH, oW, O, I, kH, kW) or (oH*oW, O, I*kH*kW), not empty",
                axis, 2)
    cdef Window w = window_over(state, &x, axis[0], axis[1], axis[2], CONVOLUTION)
    told(state, "outputHeight", call.outputHeight, w.out[1])
    told(state, "outputWidth", call.outputWidth, w.out[2])
    if state.status:
        return
    cdef idx outputs = weight.size[2 if weight.ndim == 6 else 1]
    if weight.ndim == 6:
        expect_shape(state, weight, dims(w.out[1], w.out[2], outputs, x.planes, w.axis[1].kernel,
                                         w.axis[2].kernel))
    else:
        expect_shape(state, weight, dims(w.out_volume, outputs, times(x.planes, w.taps)))
    expect_shape(state, bias, dims(outputs, w.out[1], w.out[2]))
    shape_results(state, call, shape_like(&x, outputs, w.out))
    if state.status or not x.batch:
        return

    cdef LocalPlan* plan = reshape_local(
        state, create_local(state, &w, x.planes, outputs), x.batch,
        planar_layout(x.planes, x.volume), planar_layout(outputs, w.out_volume),
        LOCAL_FORWARD if call.output else LOCAL_BACKWARD if call.gradInput else LOCAL_ACCUMULATE)
    cdef LocalArrays arrays = LocalArrays(
        input=reals(call.gradInput or call.input), output=reals(call.output or call.gradOutput),
        weight=reals(weight), bias=reals(bias), scale=<real>call.scale)
    cdef char* workspace = take_workspace(state, &plan.workspace) if plan else NULL
    if workspace:
        run_local(plan, &arrays, workspace, &state.report)
