"""BatchNormalization: each channel less its mean, over its deviation, scaled and shifted.

Its arguments are under [BatchNormalization] in pyx/signatures.toml.
"""

from libc.string cimport memset

from .calls cimport PointwiseCall
from .channelwise cimport BatchNorm, ChannelView, reshape_batch_norm
from .common cimport (
    THNN_VALUE_ERROR, Shape, State, Tensor, count_of, dims, expect_like, expect_shape, fail, idx,
    is_kept, real, reals, refuse_shape, shape_output, shape_output_as,
)

include "planar_channels.pxi"


cdef void BatchNormalization(State* state, const PointwiseCall* call) noexcept nogil:
    cdef const Tensor* input = call.input
    cdef bint backward = call.gradInput != NULL
    cdef idx positions = count_of(input, 2, input.ndim)
    if input.ndim < 2 or not input.size[1] or not positions:
        refuse_shape(state, input, "(N, C, ...), empty only in N")
        return
    if call.train and input.size[0] * positions == 1:
        refuse_shape(state, input, "more than one value per channel in training")
    cdef ChannelView view = planar_view(input.size[0], input.size[1], positions)
    cdef Shape channels = dims(view.channels)
    expect_shape(state, call.weight, channels)
    expect_shape(state, call.running_mean, channels)
    expect_shape(state, call.running_var, channels)
    if backward:
        expect_like(state, call.gradOutput, input)
        expect_shape(state, call.gradWeight, channels)
        expect_shape(state, call.gradBias, channels)
        expect_shape(state, call.save_mean, channels)
        expect_shape(state, call.save_std, channels)
        if call.train and not (call.save_mean and call.save_std):
            fail(state, THNN_VALUE_ERROR, "%s is left out, but train needs it",
                 b"save_std" if call.save_mean else b"save_mean")
        shape_output_as(state, call.gradInput, input)
    else:
        expect_shape(state, call.bias, channels)
        shape_output_as(state, call.output, input)
        if is_kept(state, call.save_mean, call.train, "train=False"):
            shape_output(state, call.save_mean, channels)
        if is_kept(state, call.save_std, call.train, "train=False"):
            shape_output(state, call.save_std, channels)
    if state.status:
        return

    cdef BatchNorm layer = BatchNorm(
        weight=reals(call.weight), bias=reals(call.bias), running_mean=reals(call.running_mean),
        running_var=reals(call.running_var), save_mean=reals(call.save_mean),
        save_std=reals(call.save_std), grad_weight=reals(call.gradWeight),
        grad_bias=reals(call.gradBias), train=call.train, momentum=call.momentum, eps=call.eps,
        scale=call.scale)
    if input.count:
        run_planar(state, call, reshape_batch_norm(state, view, backward, &layer), input)
    elif call.train and not backward:
        memset(layer.save_mean, 0, view.channels * sizeof(real))
        memset(layer.save_std, 0, view.channels * sizeof(real))
