"""Predicts whether PyTorch or the engine runs a convolution faster.

Each side's time is linear: it counts how often the side does each thing, and multiplies by a table
of nanoseconds. `python -m benchmarks.fit_switch` measures random layers and prints the tables.
"""

import math
from typing import TYPE_CHECKING

import torch

from .forms import require

if TYPE_CHECKING:
    from .convolution import Layer

VECTOR_BYTES = {"AVX512": 64, "AVX2": 32}.get(torch.backends.cpu.get_cpu_capability(), 16)
MANY = 16  # From so many channels on, PyTorch's channels-last kernels fill their vectors.
MARGIN = 1.1  # PyTorch must be predicted to take this many times as long, since predictions err.

SIDES = "thnn_cy", "oneDNN", "oneDNN channels-last", "im2col"
# Each side's nanoseconds on a Zen 3 core with AVX2. Going backward, they are for one gradient.
COSTS: dict[str, dict[str, tuple[float, ...]]] = {
    "forward": {
        "multiply_adds": (0, 0, 0, 0.201),
        "padded_multiply_adds": (0, 0.192, 0.165, 0),
        "depthwise_multiply_adds": (0, 0.213, 0.379, 0),
        "inputs": (0.0111, 0.406, 0.0481, 0.196),
        "outputs": (0, 0.282, 0.179, 0.183),
        "weights": (0.15, 0.412, 0.313, 0.139),
        "unfolded": (0, 0, 0, 1.59),
        "products": (0, 0, 0, 465),
        "groups": (0, 0, 0, 5500),
        "estimate": (0.952, 0, 0, 0),
        "calls": (31000, 142000, 117000, 41800),
    },
    "backward": {
        "multiply_adds": (0, 0, 0, 0.226),
        "padded_multiply_adds": (0, 0.205, 0.197, 0),
        "depthwise_multiply_adds": (0, 0.474, 0.525, 0),
        "inputs": (0.00869, 0.462, 0.276, 0.196),
        "outputs": (0, 0.421, 0, 0.21),
        "weights": (0.28, 0.648, 2.28, 0.211),
        "unfolded": (0, 0, 0, 0.24),
        "products": (0, 0, 0, 302),
        "groups": (0, 0, 0, 5480),
        "estimate": (0.979, 0, 0, 0),
        "calls": (52200, 247000, 213000, 54400),
    },
}


def require_gain(condition: object) -> None:
    """Every rule on speed passes through here."""
    require(condition, "PyTorch is as fast")


def side_of(layer: "Layer") -> str | None:
    """PyTorch's way of running the layer, or None for one that has not been measured."""
    if layer.backend.startswith("Slow"):
        return "im2col"
    if layer.backend not in ("Mkldnn", "MkldnnTranspose", "???"):  # The second has no name as yet.
        return None
    return "oneDNN channels-last" if layer.x.last else "oneDNN"


def counts(layer: "Layer", passes: int) -> dict[str, float]:
    """`inputs` and `outputs` are those of the plain convolution, whichever way it is run."""
    x, y = (layer.y, layer.x) if layer.transposed else (layer.x, layer.y)
    groups, kernel = layer.groups, layer.weight.shape[2:]
    lanes = VECTOR_BYTES // x.dtype.itemsize
    inputs, outputs, taps = x.shape[1] // groups, y.shape[1] // groups, math.prod(kernel)
    positions = y.size / y.shape[1]
    # oneDNN skips the taps that lie in the padding, which matters on small images.
    inside = math.prod(
        min(1, math.ceil(size / gap) / length)
        for size, length, gap in zip(x.shape[2:], kernel, layer.options["dilation"], strict=True)
    )
    depthwise = groups > 1 and inputs == outputs == 1
    vectors = positions * taps * groups * inputs / lanes
    padded = vectors * (outputs if depthwise else math.ceil(outputs / lanes) * lanes)
    unfolds = taps > 1 or x.shape[2:] != y.shape[2:] or layer.transposed
    each = {
        "multiply_adds": vectors * outputs,
        "padded_multiply_adds": padded * inside * (not depthwise),
        "depthwise_multiply_adds": padded * inside * depthwise,
        "inputs": x.bytes / 4,
        "outputs": y.bytes / 4,
        "weights": layer.weight.bytes / 4,
        "unfolded": positions * taps * x.shape[1] * unfolds,
        "products": groups * x.shape[0],
        "groups": groups,
    }
    return {name: count * passes for name, count in each.items()} | {
        "estimate": layer.time,
        "calls": 1,
    }


def price(side: str, direction: str, found: dict[str, float]) -> float:
    column = SIDES.index(side)
    return sum(found[name] * row[column] for name, row in COSTS[direction].items())


def is_faster(layer: "Layer", direction: str, passes: int = 1) -> bool:
    """The layer's passes have been planned. The shapes alone decide, so reruns give equal bits."""
    side, found = side_of(layer), counts(layer, passes)
    if side is None:
        return False
    return MARGIN * price("thnn_cy", direction, found) < price(side, direction, found)
