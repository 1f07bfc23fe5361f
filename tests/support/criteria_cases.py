"""The criteria, with their plain definitions."""

from typing import NamedTuple

import numpy as np

import thnn_cy
from support.checks import unwritten

EPSILON = 1e-12


# The term and its derivative.
POINTWISE = {
    "AbsCriterion": lambda x, t: (abs(x - t), np.where(x >= t, 1, -1)),
    "BCECriterion": lambda x, t: (
        -t * np.log(x + EPSILON) - (1 - t) * np.log1p(EPSILON - x),
        (x - t) / ((1 - x + EPSILON) * (x + EPSILON)),
    ),
    "DistKLDivCriterion": lambda x, t: ((t > 0) * t * (np.log(abs(t)) - x), -t * (t > 0)),
    "MarginCriterion": lambda x, t: (np.maximum(0, 1 - x * t), -t * (x * t < 1)),
    "MSECriterion": lambda x, t: ((x - t) ** 2, 2 * (x - t)),
    "SmoothL1Criterion": lambda x, t: (
        np.where(abs(x - t) < 1, (x - t) ** 2 / 2, abs(x - t) - 0.5),
        np.clip(x - t, -1, 1),
    ),
    "SoftMarginCriterion": lambda x, t: (np.logaddexp(0, -x * t), -t / (1 + np.exp(x * t))),
}


class Problem(NamedTuple):
    name: str
    x: np.ndarray
    given: dict

    def forward(self):
        return getattr(thnn_cy, f"{self.name}_updateOutput")(self.x, **self.given)

    def loss(self):
        return self.forward()[0] if "NLL" in self.name else self.forward()

    def gradient(self, **more):
        if "NLL" in self.name and not more:
            more = {"total_weight": self.forward()[1]}
        result = unwritten(self.x.shape, self.x.dtype)
        backward = getattr(thnn_cy, f"{self.name}_updateGradInput")
        return backward(self.x, gradInput=result, **self.given, **more)


def likelihood(x, target, sizeAverage, weights, ignore_index):
    classes = np.arange(x.shape[1]).reshape(-1, *[1] * (x.ndim - 2))
    picked = (target[:, None] == classes) & (classes != ignore_index)
    gradient = -1.0 * picked * (1 if weights is None else weights[classes])
    gradient = gradient.astype(float)
    if sizeAverage and picked.any():
        gradient /= -gradient.sum()
    return (gradient * x).sum(), gradient


def margins(x, target, sizeAverage, weights=None, p=1, margin=1):
    loss, gradient = 0, np.zeros_like(x)
    for row, labels, slopes in zip(x, target.reshape(len(x), -1), gradient, strict=True):
        labels = labels[np.cumprod(labels >= 0) > 0]
        for label in labels:
            z = np.maximum(0, margin - row[label] + row)
            z[labels] = 0
            weight = 1.0 if weights is None else float(weights[label])
            loss += weight * (z**p).sum()
            step = weight * (2 * z if p == 2 else z > 0)
            slopes += step
            slopes[label] -= step.sum()
    count = x.size if sizeAverage else x.shape[1]
    return loss / count, gradient / count
