"""A dilated, transposed, grouped or volumetric layer, with its passes and their definition."""

import math
from dataclasses import dataclass

import numpy as np

import thnn_cy
from support.calls import parameters
from support.checks import assert_close, guarded, normal, unwritten
from thnn_cy._core.invoke import latest_report

OPERATORS = [
    "SpatialConvolutionMM",
    "SpatialDilatedConvolution",
    "SpatialFullConvolution",
    "SpatialFullDilatedConvolution",
    "VolumetricConvolution",
    "VolumetricConvolutionMM",
    "VolumetricDilatedConvolution",
    "VolumetricFullConvolution",
    "VolumetricFullDilatedConvolution",
]


@dataclass
class Layer:
    """`inputs` and `outputs` count one group's planes. The tuples have a value for each axis."""

    operator: str
    batch: int
    groups: int
    inputs: int
    outputs: int
    size: tuple
    kernel: tuple
    stride: tuple = 1
    pad: tuple = 0
    dilation: tuple = 1
    adjustment: tuple = 0
    pad_end: tuple | None = None  # if it differs from `pad`, which only a plan allows

    def draw(self, rng, dtype):
        self.full = "Full" in self.operator
        self.pad_end = self.pad if self.pad_end is None else self.pad_end
        self.reports = {}  # each verb's latest (algorithm, fell back)
        for name in ("kernel", "stride", "pad", "pad_end", "dilation", "adjustment"):
            setattr(self, name, np.broadcast_to(getattr(self, name), len(self.size)))
        size, span = np.array(self.size), self.dilation * (self.kernel - 1) + 1
        if self.full:
            out = (size - 1) * self.stride - self.pad - self.pad_end + span + self.adjustment
            planes = self.groups * self.inputs, self.outputs
        else:
            out = (size + self.pad + self.pad_end - span) // self.stride + 1
            planes = self.groups * self.outputs, self.inputs
        if out.min() < 1:
            return None
        self.x = normal(rng, (self.batch, self.groups * self.inputs, *size), dtype)
        self.weight = normal(rng, (*planes, *self.kernel), dtype)
        self.bias = normal(rng, self.groups * self.outputs, dtype)
        self.grad = normal(rng, (self.batch, len(self.bias), *out), dtype)
        return self

    def call(self, verb, **arrays):
        name = f"{self.operator}_{verb}"
        words = {"d": self.stride, "dilation": self.dilation, "p": self.pad, "pad": self.pad}
        words |= {"a": self.adjustment, "adj": self.adjustment}
        axes = "THW"[-len(self.size) :]
        scalars = {w + axis: v[i] for w, v in words.items() for i, axis in enumerate(axes)}
        known = {key: scalars[key] for key, _, _ in parameters(name) if key in scalars}
        result = getattr(thnn_cy, name)(input=self.x, **arrays, **known, groups=self.groups)
        self.reports[verb] = latest_report()
        return result

    def output(self):
        output = unwritten(self.grad.shape, self.x.dtype)
        return self.call("updateOutput", output=output, weight=self.weight, bias=self.bias)

    def passes(self):
        grad_x = unwritten(self.x.shape, self.x.dtype)
        grad_weight, grad_bias = (guarded(np.zeros_like(a)) for a in (self.weight, self.bias))
        self.call("updateGradInput", gradOutput=self.grad, gradInput=grad_x, weight=self.weight)
        self.call(
            "accGradParameters", gradOutput=self.grad, gradWeight=grad_weight, gradBias=grad_bias
        )
        return self.output(), grad_x, grad_weight, grad_bias

    @np.errstate(invalid="ignore")
    def definition(self):
        """A transposed layer is a plain one whose input and output have changed places."""
        wide, narrow = (self.grad, self.x) if self.full else (self.x, self.grad)
        inside = (..., *(slice(p, p + n) for p, n in zip(self.pad, wide.shape[2:], strict=True)))
        wide = np.pad(
            wide.astype(float), [(0, 0), (0, 0), *zip(self.pad, self.pad_end, strict=True)]
        )
        weight = self.weight.astype(float).reshape(self.groups, -1, *self.weight.shape[1:])
        grouped = (self.batch, self.groups, -1, math.prod(narrow.shape[2:]))
        narrowed, widened, grad_weight = np.zeros(narrow.shape), np.zeros(wide.shape), 0 * weight
        flat = narrow.astype(float).reshape(grouped)
        for tap in np.ndindex(*self.kernel):
            axes = zip(tap * self.dilation, narrow.shape[2:], self.stride, strict=True)
            window = (..., *(slice(j, j + n * s, s) for j, n, s in axes))
            matrices, patch = weight[..., *tap], wide[window].reshape(grouped)
            narrowed += (matrices @ patch).reshape(narrow.shape)
            widened[window] += (matrices.mT @ flat).reshape(wide[window].shape)
            grad_weight[..., *tap] = (flat @ patch.mT).sum(0)
        output, grad_x = (widened[inside], narrowed) if self.full else (narrowed, widened[inside])
        output = output + self.bias.reshape(-1, *[1] * len(self.size))
        grad_bias = self.grad.astype(float).sum((0, *range(2, self.grad.ndim)))
        return output, grad_x, grad_weight.reshape(self.weight.shape), grad_bias

    def check(self, results):
        for result, expected in zip(results, self.definition(), strict=True):
            assert_close(result, expected)


def random_layer(operator, rng, dtype):
    axes = 2 if "Spatial" in operator else 3
    stride = rng.choice([1, 1, 1, 2, 2, 3], axes)
    dilation = rng.choice([1, 2, 2, 3, 5], axes) if "Dilated" in operator else 1
    groups = rng.choice([1, 1, 2, 3, 8, 16, 19])
    inputs, outputs = rng.choice([1, 1, 2, 3] if groups > 3 else [1, 3, 9, 17], 2)
    layer = Layer(
        operator,
        *(rng.integers(1, 4), int(groups), inputs, outputs),
        size=rng.integers(1, rng.choice([4, 9, 24 if axes == 2 else 9], axes)),
        kernel=rng.choice([1, 2, 3, 3, 5 if axes == 2 else 3], axes),
        stride=stride,
        pad=rng.choice([0, 0, 1, 2, 4], axes),
        dilation=dilation,
        adjustment=rng.integers(0, np.maximum(stride, dilation)) if "Full" in operator else 0,
    )
    return layer.draw(rng, dtype) or random_layer(operator, rng, dtype)


LARGE = {
    "depthwise": ("SpatialConvolutionMM", 3, 37, 1, 1, (61, 130), 3, 1, 1),
    "strided depthwise": ("SpatialConvolutionMM", 2, 20, 1, 2, (75, 90), 5, 2, 2),
    "wide depthwise kernel": ("SpatialConvolutionMM", 1, 16, 1, 1, (30, 33), 13, 1, 6),
    "3-D depthwise": ("VolumetricConvolution", 1, 17, 1, 1, (15, 20, 22), 3, 1, 1),
    "transposed depthwise": ("SpatialFullConvolution", 2, 21, 1, 1, (40, 50), 4, 2, 1),
    "few groups": ("SpatialConvolutionMM", 2, 3, 20, 24, (30, 31), 3, 1, 1),
    "many groups": ("SpatialConvolutionMM", 2, 30, 8, 8, (15, 16), 3, 1, 1),
    "grouped pointwise": ("SpatialConvolutionMM", 3, 4, 30, 40, (15, 13), 1),
    "dilated": ("SpatialDilatedConvolution", 2, 1, 24, 33, (70, 91), 3, 1, (2, 3), (2, 3)),
    "transposed": ("SpatialFullConvolution", 3, 1, 33, 20, (25, 31), 4, 2, 1),
    "volumetric": ("VolumetricConvolution", 2, 1, 12, 18, (7, 20, 23), 3, 1, 1),
    "transposed volume": ("VolumetricFullConvolution", 2, 2, 20, 9, (5, 9, 10), 3, 2, 1, 1, 1),
}
