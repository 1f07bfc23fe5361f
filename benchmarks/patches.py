"""Trains a small network to tell which photograph a patch is from, for realistic activations."""

from itertools import pairwise

import numpy as np

from thnn_cy import nn
from thnn_cy._workloads.case import Array

PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")
PLANES = (3, 32, 32, 64, 64, 128)
POOLED = (1, 3)  # The layers that a 2x2 max pooling follows.
BATCH, SIDE, STEPS, RATE, MOMENTUM = 16, 48, 30, 0.01, 0.9


def patches(rng: np.random.Generator, photographs: list[Array]) -> tuple[Array, Array]:
    labels = rng.integers(len(photographs), size=BATCH)
    batch = []
    for photograph in (photographs[label] for label in labels):
        y, x = (rng.integers(size - SIDE) for size in photograph.shape[:2])
        batch.append(photograph[y : y + SIDE, x : x + SIDE].transpose(2, 0, 1))
    return np.ascontiguousarray(batch, np.float32) / 64 - 2, labels


def network(rng: np.random.Generator) -> nn.Sequential:
    net = nn.Sequential()
    for number, (before, after) in enumerate(pairwise(PLANES)):
        layer = nn.SpatialConvolution(before, after, 3, 3, 1, 1, 1)
        layer.weight = rng.standard_normal(layer.weight.shape, np.float32) * (2 / 9 / before) ** 0.5
        layer.bias.fill(0)
        net.add(layer).add(nn.ReLU())
        if number in POOLED:
            net.add(nn.SpatialMaxPooling(2, 2))
    return net


def train() -> list[dict[str, Array]]:
    """Each convolution's arguments in the last step, by THNN's names."""
    from skimage import data

    rng = np.random.default_rng(0)
    photographs = [getattr(data, name)() for name in PHOTOGRAPHS]
    net, criterion = network(rng), nn.CrossEntropyCriterion()
    classifier = nn.Linear(PLANES[-1], len(photographs), bias=False)
    draws = rng.standard_normal(classifier.weight.shape[::-1], np.float32)
    classifier.weight[...] = draws.T / PLANES[-1] ** 0.5
    head = nn.Sequential(nn.SpatialAdaptiveAveragePooling(1, 1), nn.View(PLANES[-1]), classifier)
    velocity = net.getParameters()[1]

    for _ in range(STEPS):
        x, labels = patches(rng, photographs)
        features = net.forward(x)
        velocity *= MOMENTUM
        head.zeroGradParameters()
        gradient = head.backward(features, criterion.backward(head.forward(features), labels))
        found = []
        inputs = [x, *(layer.output for layer in net.modules[:-1])]
        for layer, input in zip(net.modules[::-1], inputs[::-1], strict=True):
            if layer.weight is not None:
                arrays = {"input": input, "gradOutput": gradient}
                found.append(arrays | {"weight": layer.weight, "bias": layer.bias})
            gradient = layer.backward(input, gradient)
        net.updateParameters(RATE)
        head.updateParameters(RATE)
    return found[::-1]
