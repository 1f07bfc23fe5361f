"""thnn_cy, through its public interface."""

import importlib
import pkgutil
import time
from typing import Any

import thnn_cy
from thnn_cy.graph.program import Timing

from ...suites.model import Model
from .. import Array

# Imports are not timed, and the package would put these off until a model needs them.
for package in ("thnn_cy.onnx", "thnn_cy._core", "thnn_cy._float"):
    for found in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{found.name}")


class Network:
    def __init__(self, model: Model) -> None:
        self.net: Any = thnn_cy.load(model.path)

    def __call__(self, inputs: dict[str, Array]) -> list[Array]:
        outputs = self.net.forward(inputs)
        return outputs if isinstance(outputs, list) else [outputs]


def load(model: Model, threads: int) -> Network:
    thnn_cy.set_num_threads(threads)
    return Network(model)


def steps(network: Network, inputs: dict[str, Array], spell: float) -> list[Timing]:
    """Each step's least time in the calls that begin within `spell` seconds."""
    runs: list[list[Timing]] = []
    end = time.perf_counter() + spell
    while time.perf_counter() < end:
        runs.append([])
        network.net._compute(inputs, runs[-1])
    return [min(same, key=lambda step: step.seconds) for same in zip(*runs, strict=True)]
