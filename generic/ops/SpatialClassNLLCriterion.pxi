"""SpatialClassNLLCriterion: the negative log-likelihood of each pixel's class."""

from .common cimport State, Tensor, idx

include "class_criterion.pxi"


cdef void SpatialClassNLLCriterion_updateOutput(
    State* state, const Tensor* input, const Tensor* target, Tensor* output, bint sizeAverage,
    const Tensor* weights, Tensor* total_weight, idx ignore_index,
) noexcept nogil:
    likelihood(state, input, target, output, sizeAverage, weights, total_weight, ignore_index,
               spatial=True, backward=False)


cdef void SpatialClassNLLCriterion_updateGradInput(
    State* state, const Tensor* input, const Tensor* target, Tensor* gradInput, bint sizeAverage,
    const Tensor* weights, const Tensor* total_weight, idx ignore_index,
) noexcept nogil:
    likelihood(state, input, target, gradInput, sizeAverage, weights, total_weight, ignore_index,
               spatial=True, backward=True)
