"""Average poolings, with their plain definition."""

from typing import NamedTuple

import numpy as np

import thnn_cy
from support.checks import unwritten
from support.pooling_cases import adaptive, by_axis, sliding


class Pooling(NamedTuple):
    name: str
    shape: tuple
    windows: list  # for each axis
    scalars: dict

    def matrices(self):
        sizes = self.shape[-len(self.windows) :]
        for size, windows in zip(sizes, self.windows, strict=True):
            start, stop = np.transpose(windows)[..., None]
            inside = (start <= np.arange(size)) & (np.arange(size) < stop)
            padded = self.scalars.get("count_include_pad")
            yield inside / (stop - start if padded else inside.sum(1, keepdims=True))

    def define(self, x, transposed=False):
        for matrix in self.matrices():
            x = np.tensordot(x, matrix, (-len(self.windows), 0 if transposed else 1))
        return x

    def forward(self, x, output=None):
        return thnn_cy.updateOutput(self.name, x, output, **self.scalars)

    def backward(self, x, gradient):
        scalars = {} if "Adaptive" in self.name else self.scalars
        result = unwritten(x.shape, x.dtype)
        return thnn_cy.updateGradInput(self.name, x, gradient, result, **scalars)


def average(shape, axes, kernel, stride, pad=0, ceil=False, padded=True):
    name = {2: "SpatialAveragePooling", 3: "VolumetricAveragePooling"}[axes]
    scalars = by_axis("THW"[-axes:], k=kernel, d=stride, pad=pad)
    windows = [sliding(*each, ceil) for each in np.broadcast(shape[-axes:], kernel, stride, pad)]
    return Pooling(name, shape, windows, scalars | {"ceil_mode": ceil, "count_include_pad": padded})


def adaptive_average(shape, height, width):
    windows = [adaptive(shape[-2], height), adaptive(shape[-1], width)]
    scalars = {"oheight": height, "owidth": width}
    return Pooling("SpatialAdaptiveAveragePooling", shape, windows, scalars)


LARGE = {
    "one plane": average((1, 301, 300), 2, 3, 1, 1, padded=False),
    "wide rows at stride 1": average((2, 40, 1700), 2, 3, 1, 1),
    "wide rows at stride 2": average((2, 40, 2101), 2, 3, 2, 1, ceil=True),
    "wide rows at stride 3": average((2, 40, 2101), 2, 4, 3, 2),
    "wide rows with gaps": average((2, 9, 2306), 2, 1, 2),
    "the longest window that slides": average((3, 40, 90), 2, 16, (1, 2), 8),
    "long windows": average((3, 90, 700), 2, (35, 41), (1, 2), (17, 20), padded=False),
    "uneven stride phases down crowded rows": average((1, 70, 512), 2, (15, 21), (2, 21)),
    "a kernel beyond the input": average((9, 3, 4), 2, (5, 8), 1, (2, 4)),
    "a ceil-mode window beyond the input": average((9, 3, 4), 2, 5, 5, ceil=True),
    "one column": average((60, 1001, 1), 2, 3, (2, 1), 1),
    "a volume": average((1, 30, 40, 50), 3, 3, 2, 1),
    "many whole planes": adaptive_average((7, 301, 7, 7), 1, 1),
    "whole planes below a vector": adaptive_average((37, 1, 3), 1, 1),
    "few large whole planes": average((3, 20, 50, 53), 3, (20, 50, 53), 1),
    "uneven windows": adaptive_average((2, 100, 1900), 7, 301),
    "more outputs than inputs": adaptive_average((2, 3, 700), 100, 1500),
}
