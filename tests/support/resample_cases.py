"""Padding and upsampling, defined by one matrix for each axis."""

from typing import NamedTuple

import numpy as np

import thnn_cy
from support.checks import assert_close, normal, unwritten

PADS = {
    2: ("pad_t", "pad_b", "pad_l", "pad_r"),
    3: ("pfront", "pback", "ptop", "pbottom", "pleft", "pright"),
}
SIDES = ("Depth", "Height", "Width")


class Problem(NamedTuple):
    """Row o of an axis's matrix holds what output o takes of each input position."""

    operator: str
    forward: dict
    backward: dict
    matrices: list

    def shapes(self, *leading):
        return tuple((*leading, *(m.shape[side] for m in self.matrices)) for side in (1, 0))

    def output(self, x):
        output = unwritten(self.shapes(*x.shape[: -len(self.matrices)])[1], x.dtype)
        return thnn_cy.updateOutput(self.operator, input=x, output=output, **self.forward)

    def gradient(self, g):
        result = unwritten(self.shapes(*g.shape[: -len(self.matrices)])[0], g.dtype)
        given = self.backward | ({} if "linear" in self.operator else {"input": result.copy()})
        return thnn_cy.updateGradInput(self.operator, gradOutput=g, gradInput=result, **given)

    def definition(self, x, transposed=False):
        for axis, matrix in enumerate(self.matrices, -len(self.matrices)):
            x = np.moveaxis(
                np.moveaxis(x, axis, -1) @ (matrix if transposed else matrix.T), -1, axis
            )
        return x

    def check(self, rng, dtype, *leading):
        x, g = (normal(rng, shape, dtype) for shape in self.shapes(*leading))
        assert_close(self.output(x), self.definition(x))
        assert_close(self.gradient(g), self.definition(g, transposed=True))


def copies(sources, n):
    return 1.0 * (sources[:, None] == np.arange(n))


def padding(operator, sizes, pads):
    matrices = []
    for n, (before, after) in zip(sizes, pads, strict=True):
        mode = "reflect" if "Reflection" in operator else "edge"
        padded = np.pad(np.arange(n), (max(before, 0), max(after, 0)), mode)
        matrices.append(copies(padded[max(-before, 0) : len(padded) - max(-after, 0)], n))
    scalars = dict(zip(PADS[len(sizes)], np.ravel(pads), strict=True))
    return Problem(operator, scalars, scalars, matrices)


def nearest(operator, sizes, scale):
    matrices = [copies(np.arange(n).repeat(scale), n) for n in sizes]
    return Problem(operator, {"scale_factor": scale}, {"scale_factor": scale}, matrices)


def linear(operator, sizes, outputs, align_corners=True):
    forward, backward, matrices = {"align_corners": align_corners}, {}, []
    for n, m, side in zip(sizes, outputs, SIDES[-len(sizes) :], strict=True):
        o = np.arange(m)
        at = o * (n - 1) / max(m - 1, 1) if align_corners else (o + 0.5) * n / m - 0.5
        matrices.append(np.maximum(1 - abs(at.clip(0, n - 1)[:, None] - np.arange(n)), 0))
        forward[f"output{side}"], backward[f"input{side}"] = m, n
    return Problem(operator, forward, forward | backward, matrices)
