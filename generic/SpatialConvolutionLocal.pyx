"""SpatialConvolutionLocal: a convolution in which every output position has its own filters."""

include "generic/parallel.pxi"
include "generic/local_plan.pxi"
include "generic/local_sweep.pxi"


cdef Layer layer_of(
    State* state, const Tensor* input, const Tensor* weight, const Tensor* bias,
    idx kW, idx kH, idx dW, idx dH, idx padW, idx padH,
    idx inputWidth, idx inputHeight, idx outputWidth, idx outputHeight,
) noexcept nogil:
    """Checks what the three passes share. `bias` may be NULL."""
    cdef Layer layer
    layer.input = planes_of(state, input, 2)
    told(state, "inputHeight", inputHeight, layer.input.size[1])
    told(state, "inputWidth", inputWidth, layer.input.size[2])
    cdef Axis axis[3]
    axis = [sliding(1), sliding(kH, dH, padH), sliding(kW, dW, padW)]
    read_kernel(state, weight, 3, 6, "(oH, oW, O, I, kH, kW) or (oH*oW, O, I*kH*kW), not empty",
                axis, 2)
    cdef Window window = window_over(state, &layer.input, axis[0], axis[1], axis[2], CONVOLUTION)
    layer.y, layer.x = window.axis[1], window.axis[2]
    told(state, "outputHeight", outputHeight, layer.y.out)
    told(state, "outputWidth", outputWidth, layer.x.out)
    layer.positions, layer.taps = window.out_volume, window.taps
    layer.filter = times(layer.input.planes, layer.taps)
    layer.outputs = 1
    if weight.ndim == 6:
        layer.outputs = weight.size[2]
        expect_shape(state, weight, dims(layer.y.out, layer.x.out, layer.outputs,
                                         layer.input.planes, layer.y.kernel, layer.x.kernel))
    elif weight.ndim == 3:
        layer.outputs = weight.size[1]
        expect_shape(state, weight, dims(layer.positions, layer.outputs, layer.filter))
    expect_shape(state, bias, dims(layer.outputs, layer.y.out, layer.x.out))
    return layer


cdef Shape output_shape(const Layer* layer) noexcept nogil:
    return shape_like(&layer.input, layer.outputs, [1, layer.y.out, layer.x.out])


cdef void run_pass(
    State* state, const Layer* layer, Pass kind, Task task,
    const Tensor* input, const Tensor* output, const Tensor* weight, const Tensor* bias, real scale,
) noexcept nogil:
    if state.status or layer.input.batch == 0:
        return
    cdef Job job
    job.layer, job.plan = layer[0], plan_for(state, layer, kind)
    job.input, job.output = reals(input), reals(output)
    job.weight, job.bias, job.scale = reals(weight), reals(bias), scale
    allocate(state, &job)
    if not state.status:
        for_each(task, &job, job.plan.pieces, job.plan.threads)


cdef void SpatialConvolutionLocal_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* finput, const Tensor* fgradInput,
    idx kW, idx kH, idx dW, idx dH, idx padW, idx padH,
    idx inputWidth, idx inputHeight, idx outputWidth, idx outputHeight,
) noexcept nogil:
    cdef Layer layer = layer_of(state, input, weight, bias, kW, kH, dW, dH, padW, padH,
                                inputWidth, inputHeight, outputWidth, outputHeight)
    shape_output(state, output, output_shape(&layer))
    run_pass(state, &layer, FORWARD, forward_piece, input, output, weight, bias, 1)


cdef void SpatialConvolutionLocal_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* finput, const Tensor* fgradInput,
    idx kW, idx kH, idx dW, idx dH, idx padW, idx padH,
    idx inputWidth, idx inputHeight, idx outputWidth, idx outputHeight,
) noexcept nogil:
    cdef Layer layer = layer_of(state, input, weight, NULL, kW, kH, dW, dH, padW, padH,
                                inputWidth, inputHeight, outputWidth, outputHeight)
    expect_shape(state, gradOutput, output_shape(&layer))
    shape_output_as(state, gradInput, input)
    run_pass(state, &layer, BACKWARD, backward_piece, gradInput, gradOutput, weight, NULL, 1)


cdef void SpatialConvolutionLocal_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* finput, const Tensor* fgradInput,
    idx kW, idx kH, idx dW, idx dH, idx padW, idx padH,
    idx inputWidth, idx inputHeight, idx outputWidth, idx outputHeight, double scale,
) noexcept nogil:
    cdef Layer layer = layer_of(state, input, gradWeight, gradBias, kW, kH, dW, dH, padW, padH,
                                inputWidth, inputHeight, outputWidth, outputHeight)
    expect_shape(state, gradOutput, output_shape(&layer))
    run_pass(state, &layer, ACCUMULATE, accumulate_piece, input, gradOutput, gradWeight, gradBias,
             <real>scale)
