"""Prints a saved network's layers or operators, and its parameters.

With --input, it also times each step of the compiled network, and names its algorithm.
"""

from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from . import common

if TYPE_CHECKING:
    from ..graph.program import Timing
    from ..graph.source import Source
    from ..nn import Module
    from ..onnx import Model

Uses = dict[int, list[tuple[str, float]]]  # Each layer's output shapes and seconds, by its id.
Shapes = list[tuple[int, ...]]
LONGEST_LABEL = 40
RUNS = 3  # The first compiles, starts the threads and claims memory.


def add_options(parser: ArgumentParser) -> None:
    common.add_model(parser)
    parser.add_argument(
        "--input",
        type=common.shape,
        action="append",
        metavar="SHAPE",
        help="such as 1x3x224x224; repeat it for several inputs, and give a scalar's value",
    )


def parameter_count(net: "Module") -> int:
    """What is shared counts once."""
    from ..nn._storage import Layout

    return Layout([getattr(layer, name) for layer, name, _ in net._slots()]).size


@contextmanager
def running() -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except common.REFUSALS as error:
        raise ValueError(f"the network cannot run on that input: {error}") from None


def print_table(rows: list[list[str]], left: int) -> None:
    """The first `left` columns are aligned to the left, and the others to the right."""
    widths = [max(len(row[i]) for row in rows if i < len(row)) for i in range(len(rows[0]))]
    for row in rows:
        cells = (f"{cell:{'<' if i < left else '>'}{widths[i]}}" for i, cell in enumerate(row))
        print("  ".join(cells).rstrip())


def zeros(net: "Module", shapes: Shapes) -> Any:
    inputs = [np.zeros(shape, net._dtype()) for shape in shapes]
    return inputs if len(inputs) > 1 else inputs[0]


def measure(net: "Module", shapes: Shapes) -> Uses:
    uses: Uses = defaultdict(list)

    def note(layer: "Module", input: Any, output: Any, seconds: float) -> None:
        uses[id(layer)].append((common.outline(output), seconds))

    for _ in range(2):  # The first pass starts the threads and claims memory.
        uses.clear()
        with running(), common.watching(net.listModules(), note):
            net.forward(zeros(net, shapes))
    return uses


def print_layers(net: "Module", shapes: Shapes | None) -> None:
    uses = measure(net, shapes) if shapes else {}
    rows = [["layer", "parameters", *["output", "ms"] * bool(uses)]]
    for path, layer in net.walk():
        label = "  " * len(path) + f"({path[-1]}) " if path else ""
        count = parameter_count(layer)
        rows.append([label + layer.describe().removesuffix("()"), f"{count:,}" if count else ""])
        if uses.get(id(layer)):
            output, seconds = uses[id(layer)].pop(0)
            rows[-1] += [output, f"{seconds * 1000:.3f}"]
    print_table(rows, left=1)
    print(f"{parameter_count(net):,} parameters, {net._dtype()}")


def with_branches(source: "Source") -> Iterator["Source"]:
    from ..graph.source import IF

    yield source
    for call in source.calls:
        for branch in call.attributes.values() if call.operator == IF else ():
            yield from with_branches(branch)


def print_model(model: "Model") -> None:
    for role, infos in (("input", model.inputs), ("output", model.outputs)):
        for info in infos:
            print(f"{role:6} {info}")
    sources = list(with_branches(model._runner.source))
    names = (call.operator.rpartition(".")[2] for source in sources for call in source.calls)
    counts = Counter(name[0].upper() + name[1:] for name in names)
    print()
    print_table([["operator", "nodes"], *([name, f"{n:,}"] for name, n in counts.most_common())], 1)
    constants = {number: array for source in sources for number, array in source.constants.items()}
    count = sum(array.size for array in constants.values() if array.dtype.kind == "f")
    print(f"{count:,} parameters")


def model_inputs(model: "Model", shapes: Shapes) -> list[Any]:
    if len(shapes) != len(model.inputs):
        raise ValueError(f"give --input once for each of {[info.name for info in model.inputs]}")
    return [
        np.array(shape[0], common.dtype_of(info))
        if info.shape == () and len(shape) == 1
        else np.zeros(shape, common.dtype_of(info))
        for info, shape in zip(model.inputs, shapes, strict=True)
    ]


def print_steps(frozen: Any, input: Any) -> None:
    """Each step's time is the least of a few runs."""
    runs: list[list[Timing]] = [[] for _ in range(RUNS)]
    with running():
        for timings in runs:
            frozen._compute(input, timings)
    steps = [min(each, key=lambda step: step.seconds) for each in zip(*runs, strict=True)]
    rows = [["step", "operator", "algorithm", "output", "ms"]]
    for step in steps:
        label = (
            step.label
            if len(step.label) <= LONGEST_LABEL
            else f"...{step.label[3 - LONGEST_LABEL :]}"
        )
        output = common.joined(step.output)
        rows.append([label, step.operator, step.algorithm, output, f"{step.seconds * 1000:.3f}"])
    print()
    print_table(rows, left=3)
    print(f"{len(steps):,} steps, {sum(step.seconds for step in steps) * 1000:.3f} ms")


def run(options: Namespace) -> None:
    net, shapes = common.load(options), options.input
    if common.is_model(net):
        with running():
            inputs = model_inputs(net, shapes) if shapes else None
        print_model(net)
    else:
        inputs = zeros(net, shapes) if shapes else None
        print_layers(net, shapes)
    if shapes:
        print_steps(net.freeze(), inputs)
