"""BatchNormalization: each channel less its mean, over its deviation, scaled and shifted."""

from libc.string cimport memset

from .channelwise cimport BatchNorm, ChannelView, reshape_batch_norm
from .common cimport (
    THNN_VALUE_ERROR, State, Tensor, count_of, dims, expect_like, expect_shape, fail, idx, is_kept,
    real, reals, refuse_shape, shape_output, shape_output_as,
)

include "planar_channels.pxi"


cdef ChannelView read_batch_norm(
    State* state, BatchNorm* layer, const Tensor* input, const Tensor* weight,
    const Tensor* running_mean, const Tensor* running_var, bint train, double eps,
) noexcept nogil:
    """Checks and reads what both directions share."""
    cdef idx positions = count_of(input, 2, input.ndim)
    if input.ndim < 2 or not input.size[1] or not positions:
        refuse_shape(state, input, "(N, C, ...), empty only in N")
        return planar_view(1, 1, 1)
    if train and input.size[0] * positions == 1:
        refuse_shape(state, input, "more than one value per channel in training")
    expect_shape(state, weight, dims(input.size[1]))
    expect_shape(state, running_mean, dims(input.size[1]))
    expect_shape(state, running_var, dims(input.size[1]))
    layer.running_mean, layer.running_var = reals(running_mean), reals(running_var)
    layer.weight, layer.train, layer.eps = reals(weight), train, eps
    return planar_view(input.size[0], input.size[1], positions)


cdef void BatchNormalization_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    Tensor* running_mean, Tensor* running_var, Tensor* save_mean, Tensor* save_std, bint train,
    double momentum, double eps,
) noexcept nogil:
    cdef BatchNorm layer
    cdef ChannelView view = read_batch_norm(state, &layer, input, weight, running_mean, running_var,
                                            train, eps)
    expect_shape(state, bias, dims(view.channels))
    shape_output_as(state, output, input)
    if is_kept(state, save_mean, train, "train=False"):
        shape_output(state, save_mean, dims(view.channels))
    if is_kept(state, save_std, train, "train=False"):
        shape_output(state, save_std, dims(view.channels))
    if state.status:
        return
    layer.bias, layer.momentum = reals(bias), momentum
    layer.save_mean, layer.save_std = reals(save_mean), reals(save_std)
    if input.count:
        run_on_tensors(state, reshape_batch_norm(state, view, False, &layer), input, NULL, output)
    elif train:
        memset(layer.save_mean, 0, view.channels * sizeof(real))
        memset(layer.save_std, 0, view.channels * sizeof(real))


cdef void BatchNormalization_backward(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    Tensor* gradWeight, Tensor* gradBias, const Tensor* weight, const Tensor* running_mean,
    const Tensor* running_var, const Tensor* save_mean, const Tensor* save_std, bint train,
    double scale, double eps,
) noexcept nogil:
    cdef BatchNorm layer
    cdef ChannelView view = read_batch_norm(state, &layer, input, weight, running_mean, running_var,
                                            train, eps)
    expect_like(state, gradOutput, input)
    expect_shape(state, gradWeight, dims(view.channels))
    expect_shape(state, gradBias, dims(view.channels))
    expect_shape(state, save_mean, dims(view.channels))
    expect_shape(state, save_std, dims(view.channels))
    if train and not (save_mean and save_std):
        fail(state, THNN_VALUE_ERROR, "%s is left out, but train needs it",
             b"save_std" if save_mean else b"save_mean")
    shape_output_as(state, gradInput, input)
    layer.grad_weight, layer.grad_bias, layer.scale = reals(gradWeight), reals(gradBias), scale
    layer.save_mean, layer.save_std = reals(save_mean), reals(save_std)
    if not state.status and input.count:
        run_on_tensors(state, reshape_batch_norm(state, view, True, &layer), input, gradOutput,
                       gradInput)
