"""The 2-D convolutions: plain, dilated and transposed."""

from .common cimport THNN_AUTO, State, Tensor, accreal, idx, sliding

include "convolution_layer.pxi"


cdef inline Form spatial(
    idx kW, idx kH, idx dW, idx dH, idx padW, idx padH, idx groups, idx dilationW=1, idx dilationH=1
) noexcept nogil:
    return plain(2, sliding(1), sliding(kH, dH, padH, dilationH), sliding(kW, dW, padW, dilationW),
                 groups)


cdef void SpatialConvolutionMM_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* finput, const Tensor* fgradInput, idx kW, idx kH, idx dW, idx dH, idx padW,
    idx padH, idx groups,
) noexcept nogil:
    forward(state, input, output, weight, bias,
            or_flat(spatial(kW, kH, dW, dH, padW, padH, groups)))


cdef void SpatialConvolutionMM_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* finput, const Tensor* fgradInput, idx kW, idx kH, idx dW,
    idx dH, idx padW, idx padH, idx groups,
) noexcept nogil:
    backward(state, input, gradOutput, gradInput, weight,
             or_flat(spatial(kW, kH, dW, dH, padW, padH, groups)))


cdef void SpatialConvolutionMM_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* finput, const Tensor* fgradInput, idx kW, idx kH, idx dW,
    idx dH, idx padW, idx padH, accreal scale, idx groups,
) noexcept nogil:
    accumulate(state, input, gradOutput, gradWeight, gradBias, scale,
               or_flat(spatial(kW, kH, dW, dH, padW, padH, groups)))


cdef void SpatialConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    idx dW, idx dH,
) noexcept nogil:
    forward(state, input, output, weight, bias, spatial(THNN_AUTO, THNN_AUTO, dW, dH, 0, 0, 1))


cdef void SpatialDilatedConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* columns, const Tensor* ones, idx kW, idx kH, idx dW, idx dH, idx padW, idx padH,
    idx dilationW, idx dilationH, idx groups,
) noexcept nogil:
    forward(state, input, output, weight, bias,
            spatial(kW, kH, dW, dH, padW, padH, groups, dilationW, dilationH))


cdef void SpatialDilatedConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* gradColumns, idx kW, idx kH, idx dW, idx dH, idx padW,
    idx padH, idx dilationW, idx dilationH, idx groups,
) noexcept nogil:
    backward(state, input, gradOutput, gradInput, weight,
             spatial(kW, kH, dW, dH, padW, padH, groups, dilationW, dilationH))


cdef void SpatialDilatedConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* columns, const Tensor* ones, idx kW, idx kH, idx dW, idx dH,
    idx padW, idx padH, idx dilationW, idx dilationH, accreal scale, idx groups,
) noexcept nogil:
    accumulate(state, input, gradOutput, gradWeight, gradBias, scale,
               spatial(kW, kH, dW, dH, padW, padH, groups, dilationW, dilationH))


cdef void SpatialFullConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* columns, const Tensor* ones, idx kW, idx kH, idx dW, idx dH, idx padW, idx padH,
    idx adjW, idx adjH, idx groups,
) noexcept nogil:
    forward(state, input, output, weight, bias,
            transposed(spatial(kW, kH, dW, dH, padW, padH, groups), 0, adjH, adjW))


cdef void SpatialFullConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* gradColumns, idx kW, idx kH, idx dW, idx dH, idx padW,
    idx padH, idx adjW, idx adjH, idx groups,
) noexcept nogil:
    backward(state, input, gradOutput, gradInput, weight,
             transposed(spatial(kW, kH, dW, dH, padW, padH, groups), 0, adjH, adjW))


cdef void SpatialFullConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* columns, const Tensor* ones, idx kW, idx kH, idx dW, idx dH,
    idx padW, idx padH, idx adjW, idx adjH, accreal scale, idx groups,
) noexcept nogil:
    accumulate(state, input, gradOutput, gradWeight, gradBias, scale,
               transposed(spatial(kW, kH, dW, dH, padW, padH, groups), 0, adjH, adjW))


cdef void SpatialFullDilatedConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* columns, const Tensor* ones, idx kW, idx kH, idx dW, idx dH, idx padW, idx padH,
    idx dilationW, idx dilationH, idx adjW, idx adjH, idx groups,
) noexcept nogil:
    forward(state, input, output, weight, bias,
            transposed(spatial(kW, kH, dW, dH, padW, padH, groups, dilationW, dilationH), 0, adjH,
                       adjW))


cdef void SpatialFullDilatedConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* gradColumns, idx kW, idx kH, idx dW, idx dH, idx padW,
    idx padH, idx dilationW, idx dilationH, idx adjW, idx adjH, idx groups,
) noexcept nogil:
    backward(state, input, gradOutput, gradInput, weight,
             transposed(spatial(kW, kH, dW, dH, padW, padH, groups, dilationW, dilationH), 0, adjH,
                        adjW))


cdef void SpatialFullDilatedConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* columns, const Tensor* ones, idx kW, idx kH, idx dW, idx dH,
    idx padW, idx padH, idx dilationW, idx dilationH, idx adjW, idx adjH, accreal scale, idx groups,
) noexcept nogil:
    accumulate(state, input, gradOutput, gradWeight, gradBias, scale,
               transposed(spatial(kW, kH, dW, dH, padW, padH, groups, dilationW, dilationH), 0,
                          adjH, adjW))
