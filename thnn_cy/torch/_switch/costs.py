"""Predicts whether PyTorch or the engine runs a convolution faster.

Each side's time is linear: it counts how often the side does each thing, and multiplies by a table
of nanoseconds. `python -m benchmarks.fit_switch` measures random layers and prints the tables.
"""

import math

import torch

from .forms import require
from .layer import Layer

VECTOR_BYTES = {"AVX512": 64, "AVX2": 32}.get(torch.backends.cpu.get_cpu_capability(), 16)
MANY = 16  # From so many channels on, PyTorch's channels-last kernels fill their vectors.
MARGIN = 1.1  # PyTorch must be predicted to take this many times as long, since predictions err.

SIDES = "thnn_cy", "oneDNN", "oneDNN channels-last", "im2col"
Tables = dict[str, dict[str, tuple[float, ...]]]
# Each side's nanoseconds on a Zen 3 core with AVX2. Going backward, they are for one gradient.
AVX2_COSTS: Tables = {
    "forward": {
        "multiply_adds": (0, 0, 0, 0.216),
        "padded_multiply_adds": (0, 0.213, 0.168, 0),
        "depthwise_multiply_adds": (0, 0.227, 0.333, 0),
        "inputs": (0.0205, 0.42, 0.0706, 0.134),
        "outputs": (0, 0.224, 0.155, 0.2),
        "weights": (0.144, 0.375, 0.486, 0.136),
        "unfolded": (0, 0, 0, 0.984),
        "products": (0, 0, 0, 892),
        "groups": (0, 0, 0, 6500),
        "estimate": (0.961, 0, 0, 0),
        "banded_estimate": (0.982, 0, 0, 0),
        "reordered_weights": (0.37, 0, 0, 0),
        "calls": (34000, 154000, 122000, 43800),
    },
    "backward": {
        "multiply_adds": (0, 0, 0, 0.255),
        "padded_multiply_adds": (0, 0.22, 0.221, 0),
        "depthwise_multiply_adds": (0, 0.579, 0.819, 0),
        "inputs": (0.0301, 0.709, 0.137, 0.198),
        "outputs": (0, 0.249, 0, 0.121),
        "weights": (0.316, 0.679, 1.71, 0.247),
        "unfolded": (0, 0, 0, 0.000254),
        "products": (0, 0, 0, 595),
        "groups": (0, 0, 0, 6580),
        "estimate": (1.01, 0, 0, 0),
        "banded_estimate": (0, 0, 0, 0),
        "reordered_weights": (0.24, 0, 0, 0),
        "calls": (54000, 259000, 214000, 53500),
    },
}
# The same on an Ice Lake core.
AVX512_COSTS: Tables = {
    "forward": {
        "multiply_adds": (0, 0, 0, 0.21),
        "padded_multiply_adds": (0, 0.268, 0.209, 0),
        "depthwise_multiply_adds": (0, 0.366, 0.35, 0),
        "inputs": (0.095, 0.645, 0.128, 0.201),
        "outputs": (0.082, 0.698, 0.265, 0.284),
        "weights": (0.126, 0.63, 0.558, 0.253),
        "unfolded": (0, 0, 0, 1.25),
        "products": (0, 0, 0, 471),
        "groups": (0, 0, 0, 6190),
        "estimate": (1.06, 0, 0, 0),
        "banded_estimate": (1.13, 0, 0, 0),
        "reordered_weights": (0.767, 0, 0, 0),
        "calls": (29300, 136000, 123000, 34000),
    },
    "backward": {
        "multiply_adds": (0, 0, 0, 0.263),
        "padded_multiply_adds": (0, 0.333, 0.232, 0),
        "depthwise_multiply_adds": (0, 1.97, 0.703, 0),
        "inputs": (0.105, 0.739, 0.261, 0.338),
        "outputs": (0.0605, 0.729, 0.29, 0.214),
        "weights": (0.508, 0.97, 1.56, 0.407),
        "unfolded": (0, 0, 0, 0.171),
        "products": (0, 0, 0, 425),
        "groups": (0, 0, 0, 5490),
        "estimate": (1.1, 0, 0, 0),
        "banded_estimate": (0, 0, 0, 0),
        "reordered_weights": (0.523, 0, 0, 0),
        "calls": (48100, 235000, 214000, 44800),
    },
}
COSTS = AVX512_COSTS if VECTOR_BYTES == 64 else AVX2_COSTS


def require_gain(condition: object) -> None:
    """Every rule on speed passes through here."""
    require(condition, "PyTorch is as fast")


def side_of(layer: Layer) -> str | None:
    """PyTorch's way of running the layer, or None for one that has not been measured."""
    if layer.backend.startswith("Slow"):
        return "im2col"
    if layer.backend not in ("Mkldnn", "MkldnnTranspose", "???"):  # The second has no name as yet.
        return None
    return "oneDNN channels-last" if layer.x.last else "oneDNN"


def counts(layer: Layer, passes: int) -> dict[str, float]:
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
        "estimate": layer.time * (not layer.banded),
        "banded_estimate": layer.time * layer.banded,
        "reordered_weights": layer.weight.bytes / 4 * passes * (x.last and taps > 1),
        "calls": 1,
    }


def price(side: str, direction: str, found: dict[str, float]) -> float:
    column = SIDES.index(side)
    return sum(found[name] * row[column] for name, row in COSTS[direction].items())


def is_faster(layer: Layer, direction: str, passes: int = 1) -> bool:
    """The layer's passes have been planned. The shapes alone decide, so reruns give equal bits."""
    side, found = side_of(layer), counts(layer, passes)
    if side is None:
        return False
    return MARGIN * price("thnn_cy", direction, found) < price(side, direction, found)
