"""Loading and saving networks."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import nn
from ..nn._outputs import listed
from ..nn._storage import overlapping
from . import reader
from .building import build
from .checking import check
from .fields import Budget, number
from .graphs import node_modules, numbered
from .layers import Standardize
from .recording import Recorder
from .registry import is_network
from .values import HASH, VECTOR, FormatError, Path, Record
from .writer import Draft

SEARCH_DEPTH = 8  # How many tables deep a checkpoint may keep its network.


def load(path: Path, key: str | int | None = None) -> nn.Module:
    """Returns the network in a Torch7 file or a thnets folder, in evaluate mode.

    In a checkpoint that holds several, `key` picks one: a table's key such as "netG", a position
    from 0, or a path such as "nets.0". A file that cannot be loaded raises `t7.FormatError`.
    """
    if os.path.isdir(path):
        net = load(os.path.join(path, "model.net"), key)
        return nn.Sequential(standardizer(os.path.join(path, "stat.t7"), net), net).evaluate()
    contents = reader.load(path)
    try:
        net = build(find(contents, key), os.path.getsize(path))
    except FormatError as error:
        raise FormatError(f"{os.fspath(path)}: {error}") from None
    drop_zero_gradients(net)
    return net.evaluate()


def save(net: nn.Module, path: Path) -> None:
    """Writes a network as Torch7 would. If that fails, an old file at `path` is left whole.

    A network that `load` would not bring back the same raises a ValueError or a TypeError.
    """
    recorder = Recorder(net)
    draft = Draft(recorder.record)
    check(net, recorder.parts, draft)
    draft.save(path)


def drop_zero_gradients(net: nn.Module) -> None:
    """Keeps copies and pickles small. A layer makes its gradients again when they are used.

    Shared gradients stay, since a layer on its own would not know with whom to share.
    """
    slots = [slot for slot in net._slots() if isinstance(vars(slot[0]).get(slot[2]), np.ndarray)]
    weights = [getattr(layer, name) for layer, name, _ in slots]
    gradients = [getattr(layer, gradient) for layer, _, gradient in slots]
    groups = overlapping(weights) + overlapping(gradients)
    shared = {position for group in groups if len(group) > 1 for position in group}
    for position, (layer, _, gradient) in enumerate(slots):
        if position not in shared and not gradients[position].any():
            delattr(layer, gradient)


def entries(value: Any) -> dict[str, Any]:
    table = value.fields if isinstance(value, Record) else value
    if isinstance(table, dict):
        return {str(key): item for key, item in table.items() if isinstance(key, str | int)}
    return {str(i): item for i, item in enumerate(table)} if isinstance(table, list) else {}


def networks(contents: Any, prefix: str = "") -> dict[str, Record]:
    """The outermost networks by their keys, each once."""
    found, seen = {}, set()
    level = [(prefix, contents)]
    for _ in range(SEARCH_DEPTH + 1):
        deeper = []
        for path, value in level:
            if id(value) in seen:
                continue
            seen.add(id(value))
            if is_network(value):
                found[path] = value
                continue
            for key, item in entries(value).items():
                if isinstance(item, Record | dict | list):
                    deeper.append((f"{path}.{key[:100]}" if path else key[:100], item))
        level = deeper
    inner = layers_inside(found.values())
    # Nothing is left only if a network contains itself, which building it will say.
    return {path: net for path, net in found.items() if net not in inner} or found


def layers_inside(nets: Iterable[Record]) -> set[Record]:
    """The children of these networks, and theirs in turn."""
    inner: set[Record] = set()
    opened: set[int] = set()  # Many records may share one long list.
    waiting = list(nets)
    while waiting:
        fields = waiting.pop().fields
        for name, children in (("modules", numbered), ("forwardnodes", node_modules)):
            if id(table := fields.get(name)) not in opened:
                opened.add(id(table))
                new = {child for child in children(table) if isinstance(child, Record)} - inner
                inner |= new
                waiting += new
    return inner


def find(contents: Any, key: str | int | None) -> Record:
    chosen, prefix = contents, "" if key is None else str(key)
    if key is not None:
        for part in [prefix] if prefix in entries(contents) else prefix.split("."):
            chosen = entries(chosen).get(part)
    elif (
        isinstance(contents, Record)
        and contents.name not in (HASH, VECTOR)
        and not networks(contents)
    ):
        return contents  # Building it says what is wrong with it.
    found = networks(chosen, prefix)
    if len(found) == 1:
        return found.popitem()[1]
    keys = sorted(found or networks(contents))
    choices = listed(map(repr, keys))
    if found:
        raise FormatError(f"it holds {len(found)} networks; pick one with key=: {choices}")
    if keys == [""]:
        raise FormatError(f"it is a network and not a checkpoint, so it has no key {key!r}")
    if keys:
        raise FormatError(f"it has no network under the key {key!r}, only under {choices}")
    raise FormatError("it holds no network; thnn_cy.t7.load returns its contents")


def standardizer(path: str, net: nn.Module) -> Standardize:
    table, budget = entries(reader.load(path)), Budget(os.path.getsize(path))
    arrays = []
    try:
        for name in ("mean", "std"):
            value = table.get(name)
            if isinstance(value, np.ndarray):
                value = budget.tensor(value, name).ravel().tolist()
            values = value if isinstance(value, list) else [value]
            arrays.append(np.array([number(item, name) for item in values], net._dtype()))
        mean, std = arrays
        if not (0 < mean.size == std.size and std.all()):
            raise FormatError("expected a mean and a std other than 0 for each plane")
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
    return Standardize(mean, std)
