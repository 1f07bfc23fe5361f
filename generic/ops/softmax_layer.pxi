"""The checks that SoftMax and LogSoftMax share."""

from .channelwise cimport ChannelView, reshape_softmax
from .common cimport State, Tensor, count_of, expect_like, refuse_shape, shape_output_as

include "planar_channels.pxi"


cdef void softmax_layer(
    State* state, bint logarithm, const Tensor* input, const Tensor* output,
    const Tensor* gradOutput, Tensor* result,
) noexcept nogil:
    """Runs forward if output and gradOutput are NULL."""
    if not 1 <= input.ndim <= 4:
        refuse_shape(state, input, "(C,), (N, C), (C, H, W) or (N, C, H, W)")
    expect_like(state, output, input)
    expect_like(state, gradOutput, input)
    shape_output_as(state, result, input)
    if state.status or not input.count:
        return
    cdef int axis = 1 - input.ndim % 2
    cdef ChannelView view = planar_view(count_of(input, 0, axis), input.size[axis],
                                        count_of(input, axis + 1, input.ndim))
    run_on_tensors(state, reshape_softmax(state, view, output != NULL, logarithm),
                   output if output else input, gradOutput, result)
