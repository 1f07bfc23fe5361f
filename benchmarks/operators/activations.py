"""The activations. PyTorch has no fused recurrent cells on the CPU."""

from typing import Any

import numpy as np

from thnn_cy._workloads.case import Case

from . import Shape, case

SHAPES = [(16, 100), (64, 4096), (16, 64, 56, 56)]
SOFTMAX_SHAPES = [(64, 10), (256, 1000), (4, 21, 128, 128), (128, 32000)]
SCALARS: dict[str, dict[str, Any]] = {
    "Abs": {},
    "Square": {},
    "Sigmoid": {},
    "Tanh": {},
    "LogSigmoid": {},
    "SoftPlus": {"beta": 1.0, "threshold": 20.0},
    "ELU": {"alpha": 1.0},
    "LeakyReLU": {"negval": 0.01},
    "Threshold": {"threshold": 0.0, "val": 0.0},
    "HardTanh": {"min_val": -1.0, "max_val": 1.0},
    "HardShrink": {"lambda_": 0.5},
    "SoftShrink": {"lambda_": 0.5},
    "GatedLinear": {"dim": 1},
    # So narrow a range costs the same to draw from, and lets the two results be compared.
    "RReLU": {"lower": 0.25, "upper": 0.25001, "train": True},
}
# Of input and output, a backward pass reads one. These read the output.
READ_OUTPUT = ("Sqrt", "Sigmoid", "Tanh", "ELU", "RReLU", "SoftMax", "LogSoftMax")


def activation(operator: str, shape: Shape, **arguments: Any) -> Case:
    unread = ("input",) if operator in READ_OUTPUT else ("output",)
    return case(operator, shape, unread=unread, **arguments)


def root(shape: Shape) -> Case:
    return activation("Sqrt", shape, input=lambda rng: rng.random(shape, np.float32) + 0.01)


CASES = [
    *(activation(name, shape, **scalars) for name, scalars in SCALARS.items() for shape in SHAPES),
    *map(root, SHAPES),
    *(activation("PReLU", shape, weight=shape[1:2]) for shape in SHAPES),
    *(activation(name, shape) for name in ("SoftMax", "LogSoftMax") for shape in SOFTMAX_SHAPES),
]
