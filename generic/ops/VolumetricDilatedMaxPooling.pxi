"""VolumetricDilatedMaxPooling: the maximum of each window, and its position."""

from .common cimport (
    POOL_CEIL, POOL_FLOOR, Planes, State, Tensor, Window, idx, planes_of, sliding, window_over,
)

include "pooling_calls.pxi"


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
    max_gradient(state, &x, &window, input, gradOutput, gradInput, indices)
