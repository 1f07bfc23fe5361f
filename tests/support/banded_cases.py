"""Random layers and chains for the banded engine, and their plain definitions."""

from dataclasses import dataclass, field, replace

import numpy as np

from support.kept_plans import engine
from thnn_cy.graph.epilogue import ACTIVATIONS, NO_EPILOGUE, Epilogue
from thnn_cy.graph.operators.convolution import Convolution
from thnn_cy.graph.operators.window import Window
from thnn_cy.graph.values import constant

NUMPY_MODES = {"zeros": "constant", "reflect": "reflect", "edge": "edge"}


@dataclass
class Layer:
    weight: np.ndarray
    options: dict = field(default_factory=dict)
    epilogue: Epilogue = NO_EPILOGUE

    def kept(self):
        return engine("banded", self.weight.dtype).KeptLayer(self.weight, **self.options)

    def per_axis(self, name, default):
        return np.broadcast_to(self.options.get(name, default), self.weight.ndim - 2)

    def convolve(self, x):
        """The textbook sum, tap by tap in float64."""
        stride, dilation = self.per_axis("stride", 1), self.per_axis("dilation", 1)
        pad, pad_end = self.per_axis("pad", 0), self.per_axis("pad_end", 0)
        groups, kernel = self.options.get("groups", 1), self.weight.shape[2:]
        weight = self.weight.astype(float).reshape(groups, -1, *self.weight.shape[1:])
        reach = (np.array(kernel) - 1) * dilation + 1
        x = x.reshape(len(x), groups, -1, *x.shape[2:])

        def under(tap, counts):
            starts = tap * dilation
            return ..., *map(slice, starts, starts + (counts - 1) * stride + 1, stride)

        size = np.array(x.shape[3:])
        if self.options.get("transposed"):
            whole = (size - 1) * stride + reach + self.per_axis("adjustment", 0)
            y = np.zeros((len(x), groups, weight.shape[2], *whole))
            for tap in np.ndindex(kernel):
                y[under(tap, size)] += np.einsum("gio,ngi...->ngo...", weight[..., *tap], x)
            y = y[..., *map(slice, pad, whole - pad_end)]
        else:
            for axis, repeats in enumerate(self.per_axis("upsampling", 1), 3):
                x = x.repeat(repeats, axis)
            mode = NUMPY_MODES[self.options.get("mode", "zeros")]
            x = np.pad(x, [(0, 0)] * 3 + [*zip(pad, pad_end, strict=True)], mode)
            size = (x.shape[3:] - reach) // stride + 1
            y = sum(
                np.einsum("goi,ngi...->ngo...", weight[..., *tap], x[under(tap, size)])
                for tap in np.ndindex(kernel)
            )
        return y.reshape(len(y), -1, *y.shape[3:])

    def with_residual(self, place):
        return replace(self, epilogue=replace(self.epilogue, residual=place))


def definition(layers, x, residual=None, gate=None):
    x = x.astype(float)
    if gate is not None:
        x *= gate.reshape(gate.shape[:2] + (1,) * (x.ndim - 2))
    for layer in layers:
        x = layer.epilogue.apply(layer.convolve(x), residual, 1)
    return x


def draw_epilogue(rng, channels, dtype):
    steps = {
        name: rng.uniform(0.5, 1.5, channels).astype(dtype)
        for name in ("scale", "bias", "slopes", "output_scale", "output_bias")
        if rng.random() < 0.3
    }
    if rng.random() < 0.3:
        steps.update(low=-1.5, high=2)
    if rng.random() < 0.3:
        steps["activation"] = str(rng.choice(ACTIVATIONS))
    return Epilogue(**steps)


def make_layer(rng, dtype, inputs, outputs, kernel, **options):
    """A layer whose results are about as large as its inputs, with a random epilogue."""
    groups = options.get("groups", 1)
    planes = (
        (inputs, outputs // groups) if options.get("transposed") else (outputs, inputs // groups)
    )
    weight = rng.standard_normal((*planes, *kernel)) / np.sqrt(np.prod(kernel) * inputs / groups)
    return Layer(weight.astype(dtype), options, draw_epilogue(rng, outputs, dtype))


def draw_window(rng, size, transposed=False):
    """A kernel, and options that leave some output from an input of this size."""
    axes = len(size)
    kernel = rng.choice([1, 2, 3, 3, 5, 7] if axes < 3 else [1, 2, 3], axes)
    stride, dilation = rng.choice([1, 1, 1, 2, 2, 3], axes), rng.choice([1, 1, 1, 2, 4], axes)
    reach = (kernel - 1) * dilation + 1
    pad, pad_end = rng.integers(0, reach + 1, (2, axes)) * (rng.random() < 0.8)
    options = {"stride": stride, "dilation": dilation}
    if transposed:
        options.update(transposed=True, adjustment=rng.integers(0, stride + 1))
        whole = (np.array(size) - 1) * stride + reach
        pad = np.minimum(pad, whole - 1)
        pad_end = np.minimum(pad_end, whole - 1 - pad)
    else:
        pad_end = np.maximum(pad_end, reach - size - pad)
    return kernel, {**options, "pad": pad, "pad_end": pad_end}


def draw_layer(rng, dtype, kind, shape, first=True):
    """A layer for an input of this shape. One that is not `first` can follow another in a chain."""
    inputs, size = shape[1], shape[2:]
    kernel, options = draw_window(rng, size, "transposed" in kind)
    groups, outputs = 1, int(rng.choice([1, 3, 8, 16, 21, 24, 40, 70]))
    if "depthwise" in kind:
        groups = outputs = inputs
    elif rng.random() < 0.25:
        groups = int(rng.choice([n for n in range(1, inputs + 1) if inputs % n == 0]))
        outputs = groups * int(rng.choice([2, 3, 9]) if groups < 8 else 2)
    if kind == "pointwise" or (not first and inputs == 1):
        kernel = np.ones_like(kernel)
        options = {"stride": options["stride"]} if rng.random() < 0.3 else {}
    if not first and len(size) == 3:
        kernel[0] = 1
        for name, values in options.items():
            values[0] = not name.startswith("pad")
    if first and "transposed" not in kind and rng.random() < 0.3:
        options["mode"] = str(rng.choice(list(NUMPY_MODES)))
        options["upsampling"] = rng.choice([1, 1, 2, 3], len(size))
    return make_layer(rng, dtype, inputs, outputs, tuple(kernel), groups=groups, **options)


def draw_shape(rng):
    axes = rng.choice([1, 2, 2, 2, 3])
    longest = {1: [700], 2: [30, 40], 3: [5, 9, 12]}[axes]
    size = [int(rng.integers(1, n + 1)) if rng.random() < 0.9 else 1 for n in longest]
    return int(rng.choice([1, 1, 2, 3])), int(rng.choice([1, 2, 3, 8, 12, 17, 32, 50])), *size


def convolution(rng, inputs, outputs, kernel=1, stride=1, groups=1, pad=None, **steps):
    """A function that adds a 2-D layer to a graph. `steps` override those of a random epilogue."""
    shape = outputs, inputs // groups, kernel, kernel
    weight = (rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)
    pad = kernel // 2 if pad is None else pad
    epilogue = replace(draw_epilogue(rng, outputs, np.float32), **steps)
    operator = Convolution((Window(kernel, stride, pad, pad),) * 2, groups, epilogue=epilogue)
    return lambda x, *residual: operator(x, constant(weight), *residual)


def image(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)
