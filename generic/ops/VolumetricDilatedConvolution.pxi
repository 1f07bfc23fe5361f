"""A dilated 3-D convolution."""

from .common cimport State, Tensor, accreal, idx

include "convolution_layer.pxi"


cdef void VolumetricDilatedConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* columns, const Tensor* ones, idx kT, idx kW, idx kH, idx dT, idx dW, idx dH,
    idx padT, idx padW, idx padH, idx dilationT, idx dilationW, idx dilationH, idx groups,
) noexcept nogil:
    forward(state, input, output, weight, bias,
            sized(volumetric(dT, dW, dH, padT, padW, padH, groups, dilationT, dilationW, dilationH),
                  kT, kW, kH, "pad"))


cdef void VolumetricDilatedConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* gradColumns, idx kT, idx kW, idx kH, idx dT, idx dW, idx dH,
    idx padT, idx padW, idx padH, idx dilationT, idx dilationW, idx dilationH, idx groups,
) noexcept nogil:
    backward(state, input, gradOutput, gradInput, weight,
             sized(volumetric(dT, dW, dH, padT, padW, padH, groups, dilationT, dilationW,
                   dilationH), kT, kW, kH, "pad"))


cdef void VolumetricDilatedConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* columns, const Tensor* ones, idx kT, idx kW, idx kH, idx dT,
    idx dW, idx dH, idx padT, idx padW, idx padH, idx dilationT, idx dilationW, idx dilationH,
    accreal scale, idx groups,
) noexcept nogil:
    accumulate(state, input, gradOutput, gradWeight, gradBias, scale,
               sized(volumetric(dT, dW, dH, padT, padW, padH, groups, dilationT, dilationW,
                     dilationH), kT, kW, kH, "pad"))
