"""Loads what is about to be saved, to make sure that the same network would come back."""

import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import nn
from ..nn._module import GRADIENTS
from ..nn._part import Part
from ..nn._storage import overlapping
from .building import build
from .graphs import relayed
from .registry import REGISTERED, Maker, is_built_in, is_known, name_of
from .values import FormatError, Key, Record
from .writer import Draft

UNSAVED = {"output", "gradInput", "algorithm"}


class Absent:
    def __repr__(self) -> str:
        return "nothing"


ABSENT = Absent()


def check(net: nn.Module, parts: Iterable[Part], draft: Draft) -> None:
    """Raises a ValueError unless `draft` loads as `net`, whose layers and criteria are `parts`."""
    try:
        twin = build(draft.read(), draft.size, makers_for(parts))
    except FormatError as error:
        raise ValueError(f"cannot save a network that would not load: {error}") from None
    if difference := Comparison().difference(net, twin):
        raise ValueError(f"cannot save a network that would not load the same: {difference}")


def makers_for(parts: Iterable[Part]) -> dict[str, Maker]:
    """The registry, as it will be once the user has registered the classes that it lacks.

    Registered functions are left out, since what they make is for their authors to say.
    """
    makers = {name: maker for name, maker in REGISTERED.items() if isinstance(maker, type)}
    classes: dict[str, Maker] = {}
    for cls in dict.fromkeys(map(type, parts)):
        name = name_of(cls)
        if not is_built_in(cls) and (name in REGISTERED or not is_known(name)):
            classes.setdefault(name, cls)
    return classes | makers


def state_of(part: Part) -> dict[str, Any]:
    """What must survive saving. A gradient that is yet to be made need not."""
    cls = type(part)
    declared = (name for name in cls.fields if name not in GRADIENTS)
    state: dict[str, Any] = {name: getattr(part, name, None) for name in declared}
    for name, value in vars(part).items():
        if name in GRADIENTS:
            if np.shape(value) == getattr(getattr(part, GRADIENTS[name], None), "shape", None):
                state[name] = value
        elif not name.startswith("_") or not (is_built_in(cls) or hasattr(cls, name)):
            state[name] = value
    for name in ("modules", *cls.storages):  # Any kind of sequence serves for these.
        if state.get(name) is not None:
            state[name] = list(state[name])
    if isinstance(part, nn.gModule):
        modules = dict(enumerate(state.pop("modules")))
        state["steps"] = [
            (None if layer is None else modules[layer], *rest)
            for layer, *rest in relayed(part.steps)
        ]
    return {name: value for name, value in state.items() if name not in UNSAVED}


def is_same_array(array: np.ndarray[Any, Any], twin: Any) -> bool:
    if not isinstance(twin, np.ndarray) or np.ma.isMaskedArray(array):
        return False
    if (array.shape, array.dtype.name) != (twin.shape, twin.dtype.name):
        return False
    # Most arrays are lent to the twin, which spares reading their elements.
    lent = (array.ctypes.data, array.strides) == (twin.ctypes.data, twin.strides)
    return lent or np.array_equal(array, twin, equal_nan=True)


def shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with shape {value.shape}"
    if isinstance(value, Part):
        return f"a {type(value).__module__}.{type(value).__qualname__}"
    return reprlib.repr(value)


class Comparison:
    """Walks a network and its loaded twin side by side, without recursion."""

    def __init__(self) -> None:
        self.twins: dict[int, tuple[Any, Any]] = {}  # Each value is held, to keep its id.
        self.waiting: list[tuple[str, Any, Any]] = []
        self.arrays: list[tuple[str, Any, Any]] = []

    def difference(self, net: nn.Module, twin: nn.Module) -> str | None:
        self.waiting.append(("the network", net, twin))
        while self.waiting:
            place, value, other = self.waiting.pop()
            if not self.matches(place, value, other):
                message = f"{place} holds {shown(value)}, which would come back as {shown(other)}"
                return message + advice(place, value, other)
        for group in overlapping([array for _, array, _ in self.arrays]):
            if len(group) > 1 and len(overlapping([self.arrays[i][2] for i in group])) > 1:
                places = dict.fromkeys(self.arrays[i][0] for i in group)
                return f"{' and '.join(places)} would no longer share their memory"
        return None

    def matches(self, place: str, value: Any, twin: Any) -> bool:
        """Compares the two at their top level, and queues the pairs that they hold."""
        if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
            value = value.item()
        if isinstance(value, np.ndarray):
            return is_same_array(value, twin)
        if not isinstance(value, Part | Record | Key | dict | list | tuple):
            both_nan = value != value and twin != twin
            return not isinstance(twin, np.ndarray) and (value == twin or both_nan)
        if type(value) is not type(twin):
            return False
        if id(value) in self.twins and self.twins[id(value)][1] is twin:
            return True
        self.twins[id(value)] = value, twin
        if isinstance(value, Part):
            self.queue_attributes(value, twin)
            return True
        items, others = items_of(value), items_of(twin)
        if len(items) != len(others):
            return False
        self.waiting += [(place, *pair) for pair in zip(items, others, strict=True)]
        return True

    def queue_attributes(self, part: Part, twin: Any) -> None:
        others = state_of(twin)
        for name, value in state_of(part).items():
            other = others[name] if name in others else getattr(twin, name, ABSENT)
            self.waiting.append(entry := (f"{type(part).__name__}.{name}", value, other))
            if isinstance(value, np.ndarray) and value.size > 1 and name not in part.one_based:
                self.arrays.append(entry)


def items_of(value: Any) -> list[Any]:
    if isinstance(value, Record):
        return [value.name, value.fields]
    if isinstance(value, Key):
        return [value.value]
    return [*value, *value.values()] if isinstance(value, dict) else list(value)


def advice(place: str, value: Any, twin: Any) -> str:
    if isinstance(value, Part) and isinstance(twin, Part):
        return (
            f"; the name {name_of(type(value))!r} stands for that class, so give this one another "
            "with the class keyword torch_name"
        )
    if twin is ABSENT and "._" in place:
        return "; drop the underscore, or give it a class-level default if it is transient"
    return ""
