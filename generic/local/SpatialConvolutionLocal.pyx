"""SpatialConvolutionLocal: a convolution in which every output position has its own filters."""

from libc.math cimport isnan

from .common cimport (
    CONVOLUTION, Axis, Shape, State, Task, Tensor, Window, dims, expect_shape, for_each, idx,
    planes_of, read_kernel, real, reals, shape_like, shape_output, shape_output_as, sliding, times,
    told, window_over,
)

include "plan.pxi"
include "sweep.pxi"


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


cdef double output_by_definition(const Job* job, idx at) noexcept nogil:
    """One element of the output, from the taps that lie inside the image."""
    cdef const Layer* layer = &job.layer
    cdef idx position = at % layer.positions, plane = at // layer.positions % layer.outputs
    cdef idx sample = at // layer.positions // layer.outputs, c, y, x
    cdef idx top = position // layer.x.out * layer.y.stride - layer.y.pad
    cdef idx left = position % layer.x.out * layer.x.stride - layer.x.pad
    cdef const real* image = job.input + sample * layer.input.planes * layer.input.volume
    cdef const real* weight = job.weight + (position * layer.outputs + plane) * layer.filter
    cdef double total = job.bias[plane * layer.positions + position]
    for c in range(layer.input.planes):
        for y in range(max(top, 0), min(top + layer.y.kernel, layer.y.size)):
            for x in range(max(left, 0), min(left + layer.x.kernel, layer.x.size)):
                total += (<double>image[(c * layer.y.size + y) * layer.x.size + x]
                          * weight[c * layer.taps + (y - top) * layer.x.kernel + x - left])
                if isnan(total):
                    return total
    return total


cdef void skip_padding(const Job* job) noexcept nogil:
    """Unfolded windows hold the padding's zeros, which an infinite weight turns into NaN."""
    cdef idx at
    for at in range(job.layer.input.batch * job.layer.outputs * job.layer.positions):
        if isnan(job.output[at]):
            job.output[at] = output_by_definition(job, at)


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
    if state.status:
        return
    for_each(task, &job, job.plan.pieces, job.plan.threads)
    if kind == FORWARD and job.plan.unfolds and (layer.y.pad or layer.x.pad):
        skip_padding(&job)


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
