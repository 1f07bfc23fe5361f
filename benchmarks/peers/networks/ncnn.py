"""ncnn on whole networks, sample by sample, with each ReLU fused as its own optimiser would."""

from typing import Any

import ncnn
import numpy as np

from ...models import EPSILON, MODELS, Step, folded
from .. import Contender, Values
from ..ncnn import loaded

# ncnn numbers a layer's settings. An array has a negative number, and starts with its length.
Settings = dict[int, float | str]

FUSES_RELU = ("convolution", "doubling", "linear")
FUSED: dict[str, Settings] = {"relu": {9: 1}, "relu6": {9: 3, -23310: "2,0.0,6.0"}}


def by_axis(number: int, sizes: tuple[int, ...], step: int = 10) -> Settings:
    """ncnn numbers a size's width first, and its other axes in tens from there."""
    return {number + step * i: size for i, size in enumerate(reversed(sizes))}


def describe(step: Step) -> tuple[str, Settings]:
    suffix = "3D" if len(step.kernel) == 3 else ""
    if step.kind in ("convolution", "doubling"):
        sizes = by_axis(1, step.kernel) | by_axis(3, step.stride) | by_axis(4, step.pad)
        sizes |= {0: len(step.bias), 5: 1, 6: step.weight.size}
        if step.kind == "doubling":
            return "Deconvolution", sizes | {18: 1, 19: 1}
        if step.groups > 1:
            return "ConvolutionDepthWise", sizes | {7: step.groups}
        return f"Convolution{suffix}", sizes
    if step.kind == "pool":
        sizes = by_axis(1, step.kernel) | by_axis(2, step.stride) | by_axis(3, step.pad)
        return f"Pooling{suffix}", sizes | {0: 0, 5: 1}
    if step.kind == "linear":
        return "InnerProduct", {0: len(step.bias), 1: 1, 2: step.weight.size}
    if step.kind == "instance":
        return "InstanceNorm", {0: len(step.bias), 1: EPSILON}
    if step.kind == "reflect":
        return "Padding", {**dict.fromkeys(range(4), step.pad[0]), 4: 2}
    plain: dict[str, tuple[str, Settings]] = {
        "mean": ("Pooling", {0: 1, 4: 1}),
        "relu": ("ReLU", {}),
        "tanh": ("TanH", {}),
        "flatten": ("Flatten", {}),
        "residual": ("BinaryOp", {0: 0}),
    }
    return plain[step.kind]


class Model:
    """ncnn's two files: a line of text for each layer, and the weights."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.weights: list[bytes] = []
        self.blobs = 0

    def add(self, kind: str, inputs: list[str], outputs: int, sizes: Settings) -> list[str]:
        names = [f"blob{self.blobs + i}" for i in range(outputs)]
        self.blobs += outputs
        words = [kind, f"layer{len(self.lines)}", len(inputs), outputs, *inputs, *names]
        words += [f"{number}={value}" for number, value in sizes.items()]
        self.lines.append(" ".join(map(str, words)))
        return names

    def chain(self, steps: list[Step], x: str) -> str:
        for before, step, after in zip([None, *steps], steps, [*steps[1:], None], strict=False):
            if step.kind in FUSED and before and before.kind in FUSES_RELU:
                continue
            inputs = [x]
            if step.branches:
                inputs = list(map(self.chain, step.branches, self.add("Split", [x], 2, {})))
            kind, sizes = describe(step)
            if step.kind in FUSES_RELU:
                sizes |= FUSED.get(after.kind, {}) if after else {}
                weight = step.weight.swapaxes(0, 1) if step.kind == "doubling" else step.weight
                self.weights += [bytes(4), weight.tobytes(), step.bias.tobytes()]
            elif step.kind == "instance":
                self.weights += [step.weight.tobytes(), step.bias.tobytes()]
            (x,) = self.add(kind, inputs, 1, sizes)
        return x


def contenders(operator: str, pass_: str, a: Values, threads: int) -> dict[str, Contender]:
    model = Model()
    (first,) = model.add("Input", [], 1, {})
    last = model.chain(folded(MODELS[operator][0]()), first)
    net = loaded(model.lines, model.blobs, b"".join(model.weights), threads)
    samples = [ncnn.Mat(x).clone() for x in a["input"]]

    def run(sample: Any) -> Any:
        extractor = net.create_extractor()
        extractor.input(first, sample)
        return extractor.extract(last)[1]

    def results(outputs: list[Any]) -> list[Any]:
        return [np.stack([np.array(y) for y in outputs])]

    return {"ncnn": Contender(lambda: [run(sample) for sample in samples], results)}
