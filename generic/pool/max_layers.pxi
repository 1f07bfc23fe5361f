"""The poolings that take the maximum of each window."""

from .common cimport (
    POOL_CEIL, POOL_FLOOR, Axis, Planes, Shape, State, Tensor, Window, expect_shape, idx, planes_of,
    shape_like, shape_output_as, sliding, told, window_over,
)

include "fractional.pxi"
include "max_pooling.pxi"
include "offset_gradient.pxi"
include "offsets.pxi"
include "peaks.pxi"
include "range_pooling.pxi"
include "ranges.pxi"
include "unpooling.pxi"


cdef void VolumetricDilatedMaxPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, Tensor* indices, idx kT, idx kW, idx kH,
    idx dT, idx dW, idx dH, idx pT, idx pW, idx pH, idx dilationT, idx dilationW, idx dilationH,
    bint ceilMode, bint with_indices,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 3)
    cdef Window window = window_over(
        state, &x, sliding(kT, dT, pT, dilationT), sliding(kH, dH, pH, dilationH),
        sliding(kW, dW, pW, dilationW), POOL_CEIL if ceilMode else POOL_FLOOR, "p")
    max_pool(state, &x, &window, input, output, indices, with_indices)


cdef void VolumetricDilatedMaxPooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices, idx kT, idx kW, idx kH, idx dT, idx dW, idx dH, idx pT, idx pW, idx pH,
    idx dilationT, idx dilationW, idx dilationH, bint ceilMode,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 3)
    cdef Window window = window_over(
        state, &x, sliding(kT, dT, pT, dilationT), sliding(kH, dH, pH, dilationH),
        sliding(kW, dW, pW, dilationW), POOL_CEIL if ceilMode else POOL_FLOOR, "p")
    max_pool_gradient(state, &x, &window, input, gradOutput, gradInput, indices)


cdef void VolumetricMaxPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, Tensor* indices, idx kT, idx kW, idx kH,
    idx dT, idx dW, idx dH, idx pT, idx pW, idx pH, bint ceilMode, bint with_indices,
) noexcept nogil:
    VolumetricDilatedMaxPooling_updateOutput(state, input, output, indices, kT, kW, kH, dT, dW, dH,
                                             pT, pW, pH, 1, 1, 1, ceilMode, with_indices)


cdef void VolumetricMaxPooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices, idx kT, idx kW, idx kH, idx dT, idx dW, idx dH, idx pT, idx pW, idx pH,
    bint ceilMode,
) noexcept nogil:
    VolumetricDilatedMaxPooling_updateGradInput(state, input, gradOutput, gradInput, indices,
                                                kT, kW, kH, dT, dW, dH, pT, pW, pH, 1, 1, 1,
                                                ceilMode)


cdef void SpatialDilatedMaxPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, Tensor* indices, idx kW, idx kH, idx dW,
    idx dH, idx padW, idx padH, idx dilationW, idx dilationH, bint ceil_mode, bint with_indices,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = window_over(
        state, &x, sliding(1), sliding(kH, dH, padH, dilationH), sliding(kW, dW, padW, dilationW),
        POOL_CEIL if ceil_mode else POOL_FLOOR)
    max_pool(state, &x, &window, input, output, indices, with_indices)


cdef void SpatialDilatedMaxPooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices, idx kW, idx kH, idx dW, idx dH, idx padW, idx padH, idx dilationW,
    idx dilationH, bint ceil_mode,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = window_over(
        state, &x, sliding(1), sliding(kH, dH, padH, dilationH), sliding(kW, dW, padW, dilationW),
        POOL_CEIL if ceil_mode else POOL_FLOOR)
    max_pool_gradient(state, &x, &window, input, gradOutput, gradInput, indices)


cdef void SpatialMaxPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, Tensor* indices, idx kW, idx kH, idx dW,
    idx dH, idx padW, idx padH, bint ceil_mode, bint with_indices,
) noexcept nogil:
    SpatialDilatedMaxPooling_updateOutput(state, input, output, indices, kW, kH, dW, dH, padW, padH,
                                          1, 1, ceil_mode, with_indices)


cdef void SpatialMaxPooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices, idx kW, idx kH, idx dW, idx dH, idx padW, idx padH, bint ceil_mode,
) noexcept nogil:
    SpatialDilatedMaxPooling_updateGradInput(state, input, gradOutput, gradInput, indices, kW, kH,
                                             dW, dH, padW, padH, 1, 1, ceil_mode)


cdef void TemporalMaxPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, Tensor* indices, idx kW, idx dW,
    bint with_indices,
) noexcept nogil:
    cdef Planes x
    cdef Window window = temporal_window(state, &x, input, kW, dW)
    cdef Shape shape = temporal_shape(&x, &window)
    shape_maxima(state, output, shape, indices, shape, with_indices)
    if not state.status and output.count:
        temporal_max_pool(state, &x, &window.axis[2], input, output, indices)


cdef void TemporalMaxPooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices, idx kW, idx dW,
) noexcept nogil:
    cdef Planes x
    cdef Window window = temporal_window(state, &x, input, kW, dW)
    cdef Axis features = sliding(1)
    features.size = features.out = x.planes
    expect_shape(state, gradOutput, temporal_shape(&x, &window))
    expect_shape(state, indices, temporal_shape(&x, &window))
    shape_output_as(state, gradInput, input)
    offset_gradient(state, x.batch, window.axis[2], features, gradOutput, gradInput, indices)


cdef void SpatialAdaptiveMaxPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, Tensor* indices, idx owidth, idx oheight,
    bint with_indices,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = adaptive_window(state, &x, oheight, owidth)
    cdef Shape shape = shape_like(&x, x.planes, &window.out[0])
    shape_maxima(state, output, shape, indices, offsets_shape(shape), with_indices)
    if not with_indices:
        pool_ranges(state, &x, &window, input, output, MAXIMUM, NO_DIVISOR)
    elif not state.status and output.count:
        adaptive_max_pool(state, &x, &window, input, output, indices)


cdef void SpatialAdaptiveMaxPooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    const Tensor* indices,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = adaptive_window_of(state, &x, gradOutput)
    cdef Shape shape = shape_like(&x, x.planes, &window.out[0])
    expect_shape(state, gradOutput, shape)
    expect_shape(state, indices, offsets_shape(shape))
    shape_output_as(state, gradInput, input)
    offset_gradient(state, x.batch * x.planes, window.axis[1], window.axis[2], gradOutput,
                    gradInput, indices)


cdef void SpatialFractionalMaxPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx outputW, idx outputH, idx poolSizeW,
    idx poolSizeH, Tensor* indices, const Tensor* randomSamples, bint with_indices,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2)
    cdef Window window = fractional_window(state, &x, [1, outputH, outputW],
                                           [1, poolSizeH, poolSizeW], "THW")
    fractional_max_pool(state, &x, &window, input, output, indices, randomSamples, with_indices)


cdef void SpatialFractionalMaxPooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, idx outputW,
    idx outputH, idx poolSizeW, idx poolSizeH, const Tensor* indices,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 2), y = planes_of(state, gradOutput, 2)
    told(state, "outputW", outputW, y.size[2])
    told(state, "outputH", outputH, y.size[1])
    cdef Window window = fractional_window(state, &x, &y.size[0], [1, poolSizeH, poolSizeW], "THW")
    max_pool_gradient(state, &x, &window, input, gradOutput, gradInput, indices)


cdef void VolumetricFractionalMaxPooling_updateOutput(
    State* state, const Tensor* input, Tensor* output, idx outputT, idx outputW, idx outputH,
    idx poolSizeT, idx poolSizeW, idx poolSizeH, Tensor* indices, const Tensor* randomSamples,
    bint with_indices,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 3)
    cdef Window window = fractional_window(state, &x, [outputH, outputW, outputT],
                                           [poolSizeH, poolSizeW, poolSizeT], "HWT")
    fractional_max_pool(state, &x, &window, input, output, indices, randomSamples, with_indices)


cdef void VolumetricFractionalMaxPooling_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, idx outputT,
    idx outputW, idx outputH, idx poolSizeT, idx poolSizeW, idx poolSizeH, const Tensor* indices,
) noexcept nogil:
    cdef Planes x = planes_of(state, input, 3), y = planes_of(state, gradOutput, 3)
    told(state, "outputT", outputT, y.size[2])
    told(state, "outputW", outputW, y.size[1])
    told(state, "outputH", outputH, y.size[0])
    cdef Window window = fractional_window(state, &x, &y.size[0],
                                           [poolSizeH, poolSizeW, poolSizeT], "HWT")
    max_pool_gradient(state, &x, &window, input, gradOutput, gradInput, indices)
