"""Prints a saved network's layers and parameter counts, and with --input its shapes and times."""

from argparse import ArgumentParser, Namespace
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from . import common

if TYPE_CHECKING:
    from ..nn import Module

Uses = dict[int, list[tuple[str, float]]]  # Each layer's output shapes and seconds, by its id.


def add_options(parser: ArgumentParser) -> None:
    common.add_model(parser)
    parser.add_argument(
        "--input",
        type=common.shape,
        action="append",
        metavar="SHAPE",
        help="such as 1x3x224x224; repeat it for a network of several inputs",
    )


def parameter_count(net: "Module") -> int:
    """What is shared counts once."""
    from ..nn._storage import Layout

    return Layout([getattr(layer, name) for layer, name, _ in net._slots()]).size


def measure(net: "Module", shapes: list[tuple[int, ...]]) -> Uses:
    uses: Uses = defaultdict(list)

    def note(layer: "Module", input: Any, output: Any, seconds: float) -> None:
        uses[id(layer)].append((common.outline(output), seconds))

    inputs = [np.zeros(shape, net._dtype()) for shape in shapes]
    for _ in range(2):  # The first pass starts the threads and claims memory.
        uses.clear()
        try:
            with np.errstate(all="ignore"), common.watching(net.listModules(), note):
                net.forward(inputs if len(inputs) > 1 else inputs[0])
        except common.REFUSALS as error:
            raise ValueError(f"the network cannot run on that input: {error}") from None
    return uses


def run(options: Namespace) -> None:
    net = common.load(options)
    uses = measure(net, options.input) if options.input else {}
    rows = [["layer", "parameters", *["output", "ms"] * bool(uses)]]
    for path, layer in net.walk():
        label = "  " * len(path) + f"({path[-1]}) " if path else ""
        count = parameter_count(layer)
        rows.append([label + layer.describe().removesuffix("()"), f"{count:,}" if count else ""])
        if uses.get(id(layer)):
            output, seconds = uses[id(layer)].pop(0)
            rows[-1] += [output, f"{seconds * 1000:.3f}"]
    widths = [max(len(row[i]) for row in rows if i < len(row)) for i in range(len(rows[0]))]
    for name, *cells in rows:
        padded = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=False))
        print("  ".join([name.ljust(widths[0]), *padded]).rstrip())
    print(f"{parameter_count(net):,} parameters, {net._dtype()}")
