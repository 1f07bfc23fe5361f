"""SpatialConvolutionLocal: a convolution in which every output position has its own filters."""

from .common cimport (
    CONVOLUTION, Axis, Planes, Shape, State, Tensor, Window, dims, expect_shape, idx, planar_layout,
    planes_of, read_kernel, real, reals, shape_like, shape_output, shape_output_as, sliding,
    take_workspace, times, told, window_over,
)
from .local cimport (
    LOCAL_ACCUMULATE, LOCAL_BACKWARD, LOCAL_FORWARD, LocalArrays, LocalPass, LocalPlan,
    create_local, reshape_local, run_local,
)


cdef struct LocalCall:
    Planes x
    Window window
    idx outputs


cdef Shape check_local(
    State* state, LocalCall* call, const Tensor* input, const Tensor* weight, const Tensor* bias,
    idx kW, idx kH, idx dW, idx dH, idx padW, idx padH,
    idx inputWidth, idx inputHeight, idx outputWidth, idx outputHeight,
) noexcept nogil:
    """Checks what the three passes share, and returns the output's shape. `bias` may be NULL."""
    call.x, call.outputs = planes_of(state, input, 2), 1
    told(state, "inputHeight", inputHeight, call.x.size[1])
    told(state, "inputWidth", inputWidth, call.x.size[2])
    cdef Axis axis[3]
    axis = [sliding(1), sliding(kH, dH, padH), sliding(kW, dW, padW)]
    read_kernel(state, weight, 3, 6, "(oH, oW, O, I, kH, kW) or (oH*oW, O, I*kH*kW), not empty",
                axis, 2)
    call.window = window_over(state, &call.x, axis[0], axis[1], axis[2], CONVOLUTION)
    cdef const Window* w = &call.window
    told(state, "outputHeight", outputHeight, w.out[1])
    told(state, "outputWidth", outputWidth, w.out[2])
    if weight.ndim == 6:
        call.outputs = weight.size[2]
        expect_shape(state, weight, dims(w.out[1], w.out[2], call.outputs, call.x.planes,
                                         w.axis[1].kernel, w.axis[2].kernel))
    elif weight.ndim == 3:
        call.outputs = weight.size[1]
        expect_shape(state, weight, dims(w.out_volume, call.outputs, times(call.x.planes, w.taps)))
    expect_shape(state, bias, dims(call.outputs, w.out[1], w.out[2]))
    return shape_like(&call.x, call.outputs, w.out)


cdef void local_pass(
    State* state, const LocalCall* call, LocalPass kind,
    const Tensor* input, const Tensor* output, const Tensor* weight, const Tensor* bias, real scale,
) noexcept nogil:
    if state.status or call.x.batch == 0:
        return
    cdef LocalPlan* plan = reshape_local(
        state, create_local(state, &call.window, call.x.planes, call.outputs), call.x.batch,
        planar_layout(call.x.planes, call.x.volume),
        planar_layout(call.outputs, call.window.out_volume), kind)
    cdef LocalArrays arrays = LocalArrays(input=reals(input), output=reals(output),
                                          weight=reals(weight), bias=reals(bias), scale=scale)
    cdef char* workspace = take_workspace(state, &plan.workspace) if plan else NULL
    if workspace:
        run_local(plan, &arrays, workspace, &state.report)


cdef void SpatialConvolutionLocal_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* finput, const Tensor* fgradInput,
    idx kW, idx kH, idx dW, idx dH, idx padW, idx padH,
    idx inputWidth, idx inputHeight, idx outputWidth, idx outputHeight,
) noexcept nogil:
    cdef LocalCall call
    shape_output(state, output, check_local(
        state, &call, input, weight, bias, kW, kH, dW, dH, padW, padH,
        inputWidth, inputHeight, outputWidth, outputHeight))
    local_pass(state, &call, LOCAL_FORWARD, input, output, weight, bias, 1)


cdef void SpatialConvolutionLocal_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* finput, const Tensor* fgradInput,
    idx kW, idx kH, idx dW, idx dH, idx padW, idx padH,
    idx inputWidth, idx inputHeight, idx outputWidth, idx outputHeight,
) noexcept nogil:
    cdef LocalCall call
    expect_shape(state, gradOutput, check_local(
        state, &call, input, weight, NULL, kW, kH, dW, dH, padW, padH,
        inputWidth, inputHeight, outputWidth, outputHeight))
    shape_output_as(state, gradInput, input)
    local_pass(state, &call, LOCAL_BACKWARD, gradInput, gradOutput, weight, NULL, 1)


cdef void SpatialConvolutionLocal_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* finput, const Tensor* fgradInput,
    idx kW, idx kH, idx dW, idx dH, idx padW, idx padH,
    idx inputWidth, idx inputHeight, idx outputWidth, idx outputHeight, double scale,
) noexcept nogil:
    cdef LocalCall call
    expect_shape(state, gradOutput, check_local(
        state, &call, input, gradWeight, gradBias, kW, kH, dW, dH, padW, padH,
        inputWidth, inputHeight, outputWidth, outputHeight))
    local_pass(state, &call, LOCAL_ACCUMULATE, input, gradOutput, gradWeight, gradBias,
               <real>scale)
