"""Finds the layers whose outputs a frozen network is asked for."""

import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ._module import Module, Output, Path

LISTED = 20


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def listed(items: Iterable[str]) -> str:
    items = list(items)
    return ", ".join(items[:LISTED]) + ", ..." * (len(items) > LISTED)


def checked(net: Module, positions: Sequence[int]) -> Path:
    """The same path, with no position that counts from the end."""
    path: Path = ()
    for position in positions:
        count = len(net.modules)
        if not -count <= position < count:
            holder = f"layer {dotted(path)}" if path else "the network"
            raise ValueError(
                f"there is no layer {dotted(tuple(positions))}: {holder} holds {count}"
            )
        net, path = net.modules[position], (*path, position % count)
    return path


def paths_of(net: Module, outputs: Iterable[Output]) -> list[Path]:
    """Each output is a layer's `name`, a position, or a path such as (3, 1) or "3.1"."""
    if isinstance(outputs, str | tuple) or not isinstance(outputs, Iterable):
        raise TypeError(f"outputs is {outputs!r}, expected a list of names or paths")
    named: dict[str, list[Path]] = defaultdict(list)
    for path, layer in net.walk():
        if isinstance(name := getattr(layer, "name", None), str):
            named[name].append(path)

    def find(output: Output) -> Path:
        if not isinstance(output, str):
            try:
                positions: Sequence[Any] = output if isinstance(output, Sequence) else [output]
                return checked(net, list(map(operator.index, positions)))
            except TypeError:
                raise TypeError(f"an output is {output!r}, expected a name or a path") from None
        if len(paths := named.get(output, [])) > 1:
            choices = listed(map(dotted, paths))
            raise ValueError(
                f"several layers are named {output!r}; pick one by its path: {choices}"
            )
        if not paths and not re.fullmatch(r"\d+(\.\d+)*", output):
            names = f"the names are {listed(map(repr, named))}" if named else "none has a name"
            raise ValueError(f"no layer is named {output!r}: {names}")
        return paths[0] if paths else checked(net, list(map(int, output.split("."))))

    if not (paths := list(map(find, outputs))):
        raise ValueError("outputs is empty, expected at least one name or path")
    return paths
