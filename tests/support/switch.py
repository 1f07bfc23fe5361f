"""Draws calls of the operators that the switch serves, and compares them with PyTorch's own."""

from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import torch
import torch.nn.functional as F

import thnn_cy.torch as ours
from thnn_cy.torch._switch import costs, dispatch

TOLERANCE = {torch.float32: 3e-5, torch.float64: 1e-11}


@contextmanager
def serving_everything():
    """Sets aside the rules that leave a call to PyTorch where that is faster."""
    with patch.object(costs, "require_gain", bool), patch.object(dispatch, "decisions", {}):
        yield


def served():
    return {row.operator for row in ours.report() if row.served}


def tensor(rng, shape, dtype):
    """It is contiguous or channels-last, or now and then has gaps or shuffled axes."""
    axes, kind = list(range(len(shape))), rng.random()
    if kind < 0.3 and len(shape) > 2:
        axes.append(axes.pop(1))
    elif kind > 0.92:
        rng.shuffle(axes)
    values = torch.randn([shape[axis] for axis in axes], dtype=dtype)
    if rng.random() < 0.08:
        values = torch.stack([values, values], -1)[..., 0]
    return values.permute([axes.index(axis) for axis in range(len(shape))])


def numbers(rng, low, high, count):
    return [rng.randint(low, high) for _ in range(count)]


def images(rng, axes, channels=None):
    sizes = numbers(rng, 1, rng.choice([2, (40, 24, 10)[axes - 1]]), axes)
    return [rng.randint(1, 3), channels or rng.choice([1, 2, 5, 16, 19]), *sizes]


def convolution(rng):
    axes, groups = rng.randint(1, 3), rng.choice([1, 1, 1, 2, 8])
    inputs, outputs = (rng.choice([1, 1, 3, 8, 17]) for _ in range(2))
    options = {
        "stride": numbers(rng, 1, rng.choice([1, 3]), axes),
        "padding": numbers(rng, 0, 2, axes),
        "dilation": numbers(rng, 1, rng.choice([1, 1, 2]), axes),
        "groups": groups,
    }
    name, planes = f"conv{axes}d", [groups * outputs, inputs]
    if rng.random() < 0.3:
        name, planes = f"conv_transpose{axes}d", [groups * inputs, outputs]
        options["output_padding"] = [rng.randrange(step) for step in options["stride"]]
    kernel = rng.choice([[1] * axes, [3] * axes, numbers(rng, 1, 4, axes)])
    shapes = [images(rng, axes, groups * inputs), planes + kernel, [groups * outputs]]
    return partial(getattr(F, name), **options), shapes[: rng.randint(2, 3)]


def batch_norm(function, train, tracks, input, weight=None, bias=None):
    """Also returns the running statistics."""
    mean = torch.linspace(-1, 1, input.shape[1], dtype=input.dtype) if tracks else None
    variance = mean + 2 if tracks else None
    output = function(input, mean, variance, weight, bias, train, 0.3, 0.01)
    return (output, mean, variance) if tracks else output


def normalization(rng):
    shape = images(rng, rng.randint(1, 3), rng.choice([1, 6, 16, 40]))[: rng.choice([2, 5, 5])]
    shapes = [shape, shape[1:2], shape[1:2]][: rng.randint(1, 3)]
    if rng.random() < 0.3:
        groups = rng.choice([1, 2, shape[1]])
        return lambda input, *rest: F.group_norm(input, groups, *rest, eps=0.01), shapes
    function = rng.choice([F.batch_norm, F.instance_norm])
    return partial(batch_norm, function, rng.random() < 0.7, rng.random() < 0.7), shapes


def pooling(rng):
    axes = rng.randint(1, 3)
    kernel = numbers(rng, 1, 4, axes)
    options = {
        "kernel_size": kernel,
        "stride": numbers(rng, 1, 3, axes),
        "padding": [rng.randint(0, taps // 2) for taps in kernel],
        "ceil_mode": rng.random() < 0.5,
    }
    if rng.random() < 0.5:
        # PyTorch's own gradient writes out of bounds for a window that holds only padding.
        gaps = [1 if pad else rng.randint(1, 2) for pad in options["padding"]]
        options |= {"dilation": gaps, "return_indices": True}
        return partial(getattr(F, f"max_pool{axes}d"), **options), [images(rng, axes)]
    options["count_include_pad"] = rng.random() < 0.5
    return partial(getattr(F, f"avg_pool{axes}d"), **options), [images(rng, axes)]


def resizing(rng):
    axes = rng.randint(1, 3)
    smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][axes - 1]
    options = {"mode": rng.choice(["nearest", "nearest-exact", *smooth, *smooth])}
    if options["mode"] in smooth:
        options["align_corners"] = rng.random() < 0.5
    if rng.random() < 0.4:
        options["size"] = numbers(rng, 1, 30, axes)
    else:
        options["scale_factor"] = [rng.choice([0.5, 1, 1.05, 1.7, 2, 2, 3]) for _ in range(axes)]
    return partial(F.interpolate, **options), [images(rng, axes)]


def sampling(rng):
    axes = rng.randint(2, 3)
    shape = images(rng, axes)
    options = {
        "mode": rng.choice(["bilinear", "bilinear", "nearest", "bicubic"]),
        "padding_mode": rng.choice(["zeros", "border", "reflection"]),
        "align_corners": rng.random() < 0.5,
    }
    return partial(F.grid_sample, **options), [shape, [shape[0], *numbers(rng, 1, 12, axes), axes]]


def activation(rng):
    in_place = {"inplace": rng.random() < 0.5}
    function = rng.choice(
        [
            partial(F.gelu, approximate=rng.choice(["none", "tanh"])),
            partial(F.elu, alpha=rng.choice([1, 0.3]), **in_place),
            *(partial(each, **in_place) for each in (F.silu, F.mish, F.selu)),
        ]
    )
    return lambda input: function(3 * input), [images(rng, rng.randint(1, 3))]


FAMILIES = [convolution, normalization, pooling, resizing, sampling, activation]


def outcome(function, tensors):
    """The function's results and its gradients, or its error."""
    try:
        results = function(*tensors)
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        return type(error), str(error)
    results = list(results) if isinstance(results, tuple) else [results]
    wanted = [each for each in tensors if each.requires_grad]
    if wanted:
        grad = torch.randn(results[0].shape, generator=torch.Generator().manual_seed(0))
        grad = torch.empty_like(results[0]).copy_(grad) if grad.numel() % 3 else grad
        results += torch.autograd.grad(results[0], wanted, grad.to(results[0].dtype))
    return results


def steps(tensor):
    """A gradient's stride along an axis of length 1 varies among PyTorch's own back ends."""
    return [step for step, length in zip(tensor.stride(), tensor.shape, strict=True) if length > 1]


def assert_same(actual, expected):
    """Tensors have the same dtype and strides, and differ by a share of the largest element."""
    if not isinstance(expected, list):
        assert actual == expected
        return
    assert isinstance(actual, list), actual
    assert actual[0].stride() == expected[0].stride()
    for a, b in zip(actual, expected, strict=True):
        assert (a.dtype, a.shape, steps(a)) == (b.dtype, b.shape, steps(b))
        largest = b.detach().nan_to_num(0, 0, 0).abs().max().item() if b.numel() else 0
        limit = TOLERANCE.get(b.dtype, 0) * max(largest, 1)
        torch.testing.assert_close(a, b, rtol=0, atol=limit, equal_nan=True)


def compare(function, tensors):
    expected = outcome(function, tensors)
    with ours.enable():
        assert_same(outcome(function, tensors), expected)


def draw(family, rng):
    """A function and its tensors."""
    torch.manual_seed(rng.randrange(2**32))
    function, shapes = family(rng)
    dtype = rng.choice([torch.float32, torch.float32, torch.float64])
    tensors = [tensor(rng, each, dtype).requires_grad_(rng.random() < 0.8) for each in shapes]
    if family is normalization:  # Without this gradient, PyTorch's own group norm can crash.
        tensors[0].requires_grad_()
    return function, tensors
