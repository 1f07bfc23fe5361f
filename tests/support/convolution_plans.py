"""Runs the convolution engine's kept plans on arrays in any layout, and checks them."""

from importlib import import_module
from types import SimpleNamespace

import numpy as np

from support.checks import assert_close, guarded, normal, on_any_threads, unwritten
from thnn_cy._core.invoke import latest_report

LAYOUTS = ["planar", "planar with gaps", "channels-last", "channels-last with gaps"]
GAP = 7.0


def engine(dtype):
    return import_module(f"thnn_cy._{'float' if dtype == np.float32 else 'double'}.convolution")


def create(layer, direction=None, weight=None, **options):
    """By default, the operator of the layer's output."""
    direction = direction or ("backward" if layer.full else "forward")
    names = ("groups", "stride", "pad", "pad_end", "dilation", "adjustment")
    options = {name: getattr(layer, name) for name in names} | options
    weight = layer.weight if weight is None else weight
    return engine(weight.dtype).KeptConvolution(direction, weight, **options)


def steps(**given):
    """An epilogue, as the engine reads it."""
    arrays = ("scale", "bias", "slopes", "output_scale", "output_bias")
    unused = dict.fromkeys([*arrays, "residual", "activation"]) | {"low": -np.inf, "high": np.inf}
    return SimpleNamespace(**unused | given)


def laid_out(values, layout):
    """A copy in that layout, and the array that it is a view of, whose gaps hold GAP."""
    batch, planes, *size = values.shape
    extra, volume = 3 * ("gaps" in layout), int(np.prod(size))
    if "planar" in layout:
        memory = guarded(np.full((batch, planes + extra, volume + extra), GAP), values.dtype)
        view = memory[:, extra:, extra:]
    else:
        memory = guarded(np.full((batch, volume + extra, planes + extra), GAP), values.dtype)
        view = memory[:, extra:, extra:].mT
    view = view.reshape(values.shape)
    assert np.shares_memory(view, memory)
    view[...] = values
    return view, memory


def run(operator, source, layouts=("planar", "planar"), algorithm="auto", added=None, **epilogue):
    """Returns the target, having checked that its gaps are untouched. `added` is the residual."""
    source = laid_out(source, layouts[0])[0]
    target, memory = laid_out(unwritten(operator.target_shape(source), source.dtype), layouts[1])
    arrays = [source, target] + ([] if added is None else [laid_out(added, layouts[-1])[0]])
    plan = operator.reshape(*arrays, epilogue=steps(**epilogue), algorithm=algorithm)
    plan.run(*arrays)
    assert latest_report()[0] == plan.algorithm
    result, target[...] = target.copy(), GAP
    assert (memory == GAP).all()
    return result


def check_passes(layer, layouts, algorithm="auto"):
    """For a plain layer. Returns the report of each pass."""
    output, grad_x, weight_sum, bias_sum = layer.definition()
    assert_close(run(create(layer), layer.x, layouts, algorithm, bias=layer.bias), output)
    reports = [latest_report()]

    span = layer.dilation * (layer.kernel - 1) + 1
    unread = (layer.pad + layer.size + layer.pad_end - span) % layer.stride
    backward = create(layer, "backward", adjustment=unread)
    assert_close(run(backward, layer.grad, layouts, algorithm), grad_x)
    reports.append(latest_report())

    sums = guarded(layer.weight), guarded(layer.bias)
    x, grad = laid_out(layer.x, layouts[0])[0], laid_out(layer.grad, layouts[1])[0]
    operator = create(layer, "parameters", sums[0])
    operator.reshape(x, grad, algorithm=algorithm, scale=-4, grad_bias=sums[1]).run(x, grad)
    assert_close(sums[0], layer.weight - 4 * weight_sum)
    assert_close(sums[1], layer.bias - 4 * bias_sum)
    return [*reports, latest_report()]


def check_epilogue(layer, rng, layouts=("planar", "planar"), algorithm="auto"):
    """Checks a bias alone, the steps that act on registers, and all the steps."""
    dtype, plain, operator = layer.x.dtype, layer.definition()[0], create(layer)
    added, limit = normal(rng, plain.shape, dtype), 0.7 * np.nanmax(abs(plain))
    slopes, scale, last_scale, last_bias = (normal(rng, len(layer.bias), dtype) for _ in range(4))

    def fused(**epilogue):
        return run(operator, layer.x, layouts, algorithm, bias=layer.bias, **epilogue)

    def by_plane(vector):
        return vector.reshape(-1, *[1] * len(layer.size))

    assert_close(fused(), plain)
    y = plain + added
    assert_close(
        on_any_threads(lambda: fused(added=added, slopes=slopes, low=-limit, high=limit)),
        np.where(y > 0, y, y * by_plane(slopes)).clip(-limit, limit),
    )
    y = (plain - by_plane(layer.bias)) * by_plane(scale) + by_plane(layer.bias)
    y = y * (y / 6 + 0.5).clip(0, 1) * by_plane(last_scale) + by_plane(last_bias)
    late = {"activation": "hard_swish", "output_scale": last_scale, "output_bias": last_bias}
    assert_close(fused(scale=scale, added=added, residual="after", **late), y + added)
