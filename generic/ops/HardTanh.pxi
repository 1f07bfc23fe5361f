"""HardTanh: x clipped to [min_val, max_val]."""

from .common cimport State, Tensor, expect_at_least
from .elementwise cimport CLIP_BACKWARD, CLIP_FORWARD

include "activation.pxi"


cdef void HardTanh_updateOutput(
    State* state, const Tensor* input, Tensor* output, double min_val, double max_val, bint inplace
) noexcept nogil:
    expect_at_least(state, "max_val", max_val, min_val, " (min_val)")
    activate(state, CLIP_FORWARD, input, input, output, min_val, max_val)


cdef void HardTanh_updateGradInput(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput, double min_val,
    double max_val, bint inplace,
) noexcept nogil:
    expect_at_least(state, "max_val", max_val, min_val, " (min_val)")
    activate(state, CLIP_BACKWARD, input, gradOutput, gradInput, min_val, max_val)
