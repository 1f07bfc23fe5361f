"""SpatialConvolutionMM, and thnets' entry point to it."""

from .convolution cimport BACKWARD, FORWARD, Convolution, accumulate_gradients, convolve

include "generic/convolution/checks.pxi"


cdef void SpatialConvolutionMM_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* finput, const Tensor* fgradInput, idx kW, idx kH, idx dW, idx dH, idx padW,
    idx padH,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Convolution convolution = check_convolution(
        state, &x, weight, sliding(kH, dH, padH), sliding(kW, dW, padW)
    )
    expect_shape(state, bias, dims(convolution.outputs))
    shape_output(state, output, output_shape(&x, &convolution))
    convolve(state, &convolution, FORWARD, reals(output), reals(input), reals(weight), reals(bias))


cdef void SpatialConvolutionMM_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* finput, const Tensor* fgradInput, idx kW, idx kH, idx dW,
    idx dH, idx padW, idx padH,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Convolution convolution = check_convolution(
        state, &x, weight, sliding(kH, dH, padH), sliding(kW, dW, padW)
    )
    expect_shape(state, gradOutput, output_shape(&x, &convolution))
    shape_output_as(state, gradInput, input)
    convolve(state, &convolution, BACKWARD, reals(gradInput), reals(gradOutput), reals(weight),
             NULL)


cdef void SpatialConvolutionMM_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* finput, const Tensor* fgradInput, idx kW, idx kH, idx dW,
    idx dH, idx padW, idx padH, accreal scale,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Convolution convolution = check_convolution(
        state, &x, gradWeight, sliding(kH, dH, padH), sliding(kW, dW, padW)
    )
    expect_shape(state, gradBias, dims(convolution.outputs))
    expect_shape(state, gradOutput, output_shape(&x, &convolution))
    accumulate_gradients(state, &convolution, reals(gradWeight), reals(gradBias), reals(input),
                         reals(gradOutput), scale)


cdef void SpatialConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    idx dW, idx dH,
) noexcept nogil:
    expect_kernels(state, weight)
    SpatialConvolutionMM_updateOutput(
        state, input, output, weight, bias, NULL, NULL, THNN_AUTO, THNN_AUTO, dW, dH, 0, 0
    )
