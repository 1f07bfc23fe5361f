"""The 3-D convolutions: plain, dilated and transposed."""

from .common cimport THNN_AUTO, State, Tensor, accreal, idx, sliding

include "convolution_layer.pxi"


cdef inline Form volumetric(
    idx dT, idx dW, idx dH, idx pT, idx pW, idx pH, idx groups, idx dilationT=1, idx dilationW=1,
    idx dilationH=1,
) noexcept nogil:
    cdef Form form = plain(
        3, sliding(THNN_AUTO, dT, pT, dilationT), sliding(THNN_AUTO, dH, pH, dilationH),
        sliding(THNN_AUTO, dW, pW, dilationW), groups,
    )
    form.pad_name, form.adjustment_name = "p", "a"
    return form


cdef inline Form sized(Form form, idx kT, idx kW, idx kH, const char* pad_name="p") noexcept nogil:
    form.axis[0].kernel, form.axis[1].kernel, form.axis[2].kernel = kT, kH, kW
    form.pad_name = pad_name
    return form


cdef void VolumetricConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* finput, const Tensor* fgradInput, idx dT, idx dW, idx dH, idx pT, idx pW, idx pH,
    idx groups,
) noexcept nogil:
    forward(state, input, output, weight, bias, volumetric(dT, dW, dH, pT, pW, pH, groups))


cdef void VolumetricConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* finput, idx dT, idx dW, idx dH, idx pT, idx pW, idx pH,
    idx groups,
) noexcept nogil:
    backward(state, input, gradOutput, gradInput, weight,
             volumetric(dT, dW, dH, pT, pW, pH, groups))


cdef void VolumetricConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* finput, const Tensor* fgradInput, idx dT, idx dW, idx dH,
    idx pT, idx pW, idx pH, accreal scale, idx groups,
) noexcept nogil:
    accumulate(state, input, gradOutput, gradWeight, gradBias, scale,
               volumetric(dT, dW, dH, pT, pW, pH, groups))


cdef void VolumetricConvolutionMM_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* finput, idx kT, idx kW, idx kH, idx dT, idx dW, idx dH, idx pT, idx pW, idx pH,
    idx groups,
) noexcept nogil:
    forward(state, input, output, weight, bias,
            or_flat(sized(volumetric(dT, dW, dH, pT, pW, pH, groups), kT, kW, kH)))


cdef void VolumetricConvolutionMM_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* finput, const Tensor* fgradInput, idx kT, idx kW, idx kH,
    idx dT, idx dW, idx dH, idx pT, idx pW, idx pH, idx groups,
) noexcept nogil:
    backward(state, input, gradOutput, gradInput, weight,
             or_flat(sized(volumetric(dT, dW, dH, pT, pW, pH, groups), kT, kW, kH)))


cdef void VolumetricConvolutionMM_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* finput, idx kT, idx kW, idx kH, idx dT, idx dW, idx dH, idx pT,
    idx pW, idx pH, accreal scale, idx groups,
) noexcept nogil:
    accumulate(state, input, gradOutput, gradWeight, gradBias, scale,
               or_flat(sized(volumetric(dT, dW, dH, pT, pW, pH, groups), kT, kW, kH)))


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


cdef void VolumetricFullConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* finput, const Tensor* fgradInput, idx dT, idx dW, idx dH, idx pT, idx pW, idx pH,
    idx aT, idx aW, idx aH, idx groups,
) noexcept nogil:
    forward(state, input, output, weight, bias,
            transposed(volumetric(dT, dW, dH, pT, pW, pH, groups), aT, aH, aW))


cdef void VolumetricFullConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* finput, const Tensor* fgradInput, idx dT, idx dW, idx dH,
    idx pT, idx pW, idx pH, idx aT, idx aW, idx aH, idx groups,
) noexcept nogil:
    backward(state, input, gradOutput, gradInput, weight,
             transposed(volumetric(dT, dW, dH, pT, pW, pH, groups), aT, aH, aW))


cdef void VolumetricFullConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* finput, const Tensor* fgradInput, idx dT, idx dW, idx dH,
    idx pT, idx pW, idx pH, idx aT, idx aW, idx aH, accreal scale, idx groups,
) noexcept nogil:
    accumulate(state, input, gradOutput, gradWeight, gradBias, scale,
               transposed(volumetric(dT, dW, dH, pT, pW, pH, groups), aT, aH, aW))


cdef void VolumetricFullDilatedConvolution_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    const Tensor* finput, const Tensor* fgradInput, idx dT, idx dW, idx dH, idx pT, idx pW, idx pH,
    idx dilationT, idx dilationW, idx dilationH, idx aT, idx aW, idx aH, idx groups,
) noexcept nogil:
    forward(state, input, output, weight, bias,
            transposed(volumetric(dT, dW, dH, pT, pW, pH, groups, dilationT, dilationW, dilationH),
                       aT, aH, aW))


cdef void VolumetricFullDilatedConvolution_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* weight, const Tensor* finput, const Tensor* fgradInput, idx dT, idx dW, idx dH,
    idx pT, idx pW, idx pH, idx dilationT, idx dilationW, idx dilationH, idx aT, idx aW, idx aH,
    idx groups,
) noexcept nogil:
    backward(state, input, gradOutput, gradInput, weight,
             transposed(volumetric(dT, dW, dH, pT, pW, pH, groups, dilationT, dilationW, dilationH),
                        aT, aH, aW))


cdef void VolumetricFullDilatedConvolution_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* finput, const Tensor* fgradInput, idx dT, idx dW, idx dH,
    idx pT, idx pW, idx pH, idx dilationT, idx dilationW, idx dilationH, idx aT, idx aW, idx aH,
    accreal scale, idx groups,
) noexcept nogil:
    accumulate(state, input, gradOutput, gradWeight, gradBias, scale,
               transposed(volumetric(dT, dW, dH, pT, pW, pH, groups, dilationT, dilationW,
                          dilationH), aT, aH, aW))
