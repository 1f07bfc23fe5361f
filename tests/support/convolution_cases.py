"""A convolution problem, with its three passes by thnn_cy and by the definition."""

from dataclasses import dataclass, field

import numpy as np

import thnn_cy
from support.checks import guarded, normal, unwritten
from thnn_cy._core.invoke import latest_report

ALGORITHMS = ["auto", "direct", "mm", "virtual_mm", "winograd"]
# What a plan may call itself when an algorithm is forced and applies.
FORCED = {
    "direct": {"direct", "pointwise", "depthwise"},
    "mm": {"im2col", "pointwise", "col2im"},
    "virtual_mm": {"implicit_gemm"},
    "winograd": {"winograd", "row_pairs"},
}


@dataclass
class Problem:
    x: np.ndarray
    weight: np.ndarray
    bias: np.ndarray
    grad_output: np.ndarray
    stride: tuple
    pad: tuple
    reports: dict = field(default_factory=dict)  # each pass's latest (algorithm, fell back)

    @classmethod
    def draw(cls, rng, dtype, shape, outputs, kernel, stride=(1, 1), pad=(0, 0)):
        size = [
            (n + 2 * p - k) // s + 1
            for n, k, s, p in zip(shape[2:], kernel, stride, pad, strict=True)
        ]
        shapes = [shape, (outputs, shape[1], *kernel), outputs, (shape[0], outputs, *size)]
        return cls(*(normal(rng, each, dtype) for each in shapes), stride, pad)

    @property
    def scalars(self):
        return dict(zip(("dH", "dW", "padH", "padW"), (*self.stride, *self.pad), strict=True))

    def output(self):
        output = unwritten(self.grad_output.shape, self.x.dtype)
        thnn_cy.SpatialConvolutionMM_updateOutput(
            self.x, output, self.weight, self.bias, **self.scalars
        )
        self.reports["output"] = latest_report()
        return output

    def grad_input(self):
        grad_input = unwritten(self.x.shape, self.x.dtype)
        thnn_cy.SpatialConvolutionMM_updateGradInput(
            self.x, self.grad_output, grad_input, self.weight, **self.scalars
        )
        self.reports["grad_input"] = latest_report()
        return grad_input

    def grad_parameters(self):
        gradients = guarded(np.zeros_like(self.weight)), guarded(np.zeros_like(self.bias))
        thnn_cy.SpatialConvolutionMM_accGradParameters(
            self.x, self.grad_output, *gradients, **self.scalars
        )
        self.reports["grad_parameters"] = latest_report()
        return gradients

    def assert_took(self, algorithm):
        """Winograd's has to be taken wherever an axis has a stride of 1 and more than one tap."""
        slides = any(k > 1 == s for k, s in zip(self.weight.shape[2:], self.stride, strict=True))
        if algorithm != "auto" and (slides or algorithm != "winograd"):
            assert {name for name, _ in self.reports.values()} <= FORCED[algorithm]

    @property
    def fallbacks(self):
        return [name for name, (_, fell_back) in self.reports.items() if fell_back]

    def passes(self):
        return self.output(), self.grad_input(), *self.grad_parameters()

    @np.errstate(invalid="ignore", over="ignore")
    def definition(self):
        """What passes() should give, tap by tap in float64."""
        weight, grad = self.weight.astype(float), self.grad_output.astype(float)
        padded = np.pad(self.x.astype(float), [(0, 0), (0, 0), *((p, p) for p in self.pad)])
        output = np.zeros(grad.shape) + self.bias[:, None, None]
        grad_padded, grad_weight = np.zeros(padded.shape), np.zeros(weight.shape)
        for tap in np.ndindex(weight.shape[2:]):
            axes = zip(tap, grad.shape[2:], self.stride, strict=True)
            window = (..., *(slice(j, j + n * s, s) for j, n, s in axes))
            matrix = weight[..., *tap]
            output += np.moveaxis(np.tensordot(matrix, padded[window], (1, 1)), 0, 1)
            grad_padded[window] += np.moveaxis(np.tensordot(matrix, grad, (0, 1)), 0, 1)
            grad_weight[..., *tap] = np.tensordot(grad, padded[window], [(0, 2, 3)] * 2)
        inside = (slice(p, p + n) for p, n in zip(self.pad, self.x.shape[2:], strict=True))
        return output, grad_padded[..., *inside], grad_weight, grad.sum((0, 2, 3))


def random_problem(rng, dtype):
    kernel = rng.choice([1, 2, 3, 3, 3, 4, 5, 7, 11], 2)
    stride = rng.choice([1, 1, 1, 2, 2, 3, 4], 2)
    pad = rng.choice([0, 0, 1, 1, 2, 5], 2)
    size = np.maximum(kernel - 2 * pad, 1) + rng.integers(0, rng.choice([3, 12, 40], 2))
    inputs, outputs = rng.choice([1, 2, 3, 5, 8, 17, 24, 35], 2)
    shape = (rng.integers(1, 5), inputs, *size)
    return Problem.draw(rng, dtype, shape, outputs, tuple(kernel), tuple(stride), tuple(pad))
