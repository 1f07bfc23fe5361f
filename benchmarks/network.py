"""Trains a small network to tell which photograph a patch is from, for realistic activations."""

from itertools import pairwise
from typing import Any

import numpy as np

import thnn_cy
from thnn_cy._workloads.case import Array

PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")
PLANES = (3, 32, 32, 64, 64, 128)
POOLED = (1, 3)  # The layers that a 2x2 max pooling follows.
BATCH, SIDE, STEPS, RATE, MOMENTUM = 16, 48, 30, 0.01, 0.9
PAD: dict[str, Any] = {"padW": 1, "padH": 1}
POOL: dict[str, Any] = {"kT": 1, "kW": 2, "kH": 2}

Layer = dict[str, Any]  # A convolution's arguments, by THNN's names.


def patches(rng: np.random.Generator, photographs: list[Array]) -> tuple[Array, Array]:
    labels = rng.integers(len(photographs), size=BATCH)
    batch = []
    for photograph in (photographs[label] for label in labels):
        y, x = (rng.integers(size - SIDE) for size in photograph.shape[:2])
        batch.append(photograph[y : y + SIDE, x : x + SIDE].transpose(2, 0, 1))
    return np.ascontiguousarray(batch, np.float32) / 64 - 2, labels


def forward(layers: list[Layer], x: Array) -> Array:
    for number, layer in enumerate(layers):
        layer["input"] = x
        y = thnn_cy.SpatialConvolutionMM_updateOutput(
            x, None, layer["weight"], layer["bias"], **PAD
        )
        x = layer["active"] = np.maximum(y, 0)
        if number in POOLED:
            y, layer["indices"] = thnn_cy.VolumetricDilatedMaxPooling_updateOutput(
                x[:, :, None], **POOL
            )
            x = y[:, :, 0]
    return x


def backward(layers: list[Layer], gradient: Array) -> None:
    """Leaves each layer's gradOutput in it, and takes a step of descent with momentum."""
    for number, layer in reversed(list(enumerate(layers))):
        if number in POOLED:
            gradient = thnn_cy.VolumetricDilatedMaxPooling_updateGradInput(
                layer["active"][:, :, None], gradient[:, :, None], None, layer["indices"], **POOL
            )[:, :, 0]
        arrays = layer["input"], np.where(layer["active"] > 0, gradient, np.float32(0))
        layer["gradOutput"] = arrays[1]
        gradient = thnn_cy.SpatialConvolutionMM_updateGradInput(
            *arrays, None, layer["weight"], **PAD
        )
        thnn_cy.SpatialConvolutionMM_accGradParameters(*arrays, *layer["velocity"], **PAD)
        for name, velocity in zip(("weight", "bias"), layer["velocity"], strict=True):
            layer[name] -= RATE * velocity
            velocity *= MOMENTUM


def train() -> list[Layer]:
    """The convolutions, with the arguments of the last step."""
    from skimage import data

    rng = np.random.default_rng(0)
    photographs = [getattr(data, name)() for name in PHOTOGRAPHS]
    layers: list[Layer] = []
    for before, after in pairwise(PLANES):
        weight = rng.standard_normal((after, before, 3, 3), np.float32) * (2 / 9 / before) ** 0.5
        bias = np.zeros(after, np.float32)
        layers.append({"weight": weight, "bias": bias, "velocity": [0 * weight, 0 * bias]})
    classifier = rng.standard_normal((PLANES[-1], len(photographs)), np.float32) / PLANES[-1] ** 0.5

    for _ in range(STEPS):
        x, labels = patches(rng, photographs)
        x = forward(layers, x)
        features = x.mean((2, 3))
        scores = features @ classifier
        odds = np.exp(scores - scores.max(1, keepdims=True))
        slope = odds / odds.sum(1, keepdims=True)  # The cross-entropy's, by the scores.
        slope[np.arange(BATCH), labels] -= 1
        slope /= BATCH
        gradient = (slope @ classifier.T)[:, :, None, None] / x[0, 0].size
        backward(layers, np.broadcast_to(gradient, x.shape))
        classifier -= RATE * features.T @ slope
    return layers
