"""Which Python layer stands for each class name in a file."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import nn
from ..nn._part import Part
from . import dialects, layers
from .namesakes import ORIGINS, is_namesake
from .values import FormatError, Record

Maker = type[Part] | Callable[[dict[Any, Any]], nn.Module]

NOT_IN_FILES = nn.Module, nn.Container, nn.Frozen
BUILT_IN: dict[str, type[Part]] = {
    cls.torch_name: cls
    for cls in (*vars(nn).values(), *layers.CLASSES)
    if isinstance(cls, type) and issubclass(cls, Part) and cls not in NOT_IN_FILES
    if "criterions" not in cls.fields
}
REGISTERED: dict[str, Maker] = {}


def register(name: str, layer: Maker) -> None:
    """Makes `thnn_cy.load` build `layer` wherever a file has the class `name`.

    A subclass of `nn.Module` is given the file's fields as attributes, without a call to its
    `__init__`, and is saved under `name`. A function is passed a dict of them and returns a layer.
    """
    usable = issubclass(layer, Part) if isinstance(layer, type) else callable(layer)
    if not isinstance(name, str) or not usable:
        raise TypeError("register takes a class name, then a subclass of nn.Module or a function")
    REGISTERED[name] = layer


def is_built_in(cls: type[Part]) -> bool:
    return BUILT_IN.get(cls.torch_name) is cls


def is_known(name: str) -> bool:
    """Whether a file's class of this name can be built."""
    return name in REGISTERED or name in BUILT_IN or dialects.has(name)


def can_build(record: Record) -> bool:
    """Whether the record's class is known, and is not another project's of the same name."""
    return record.name in REGISTERED or (is_known(record.name) and not is_namesake(record))


def is_network(value: Any) -> bool:
    """Whether this is the record of a module, be its class known or not."""
    if not isinstance(value, Record):
        return False
    if maker := REGISTERED.get(value.name) or BUILT_IN.get(value.name):
        return not isinstance(maker, type) or issubclass(maker, nn.Module)
    # Every module has an output tensor. A criterion's is a number.
    output = value.fields.get("output")
    return "Criterion" not in value.name and (
        is_known(value.name) or "modules" in value or isinstance(output, np.ndarray | list | dict)
    )


def name_of(cls: type[Part]) -> str:
    if is_built_in(cls):
        return cls.torch_name
    return next((name for name, maker in REGISTERED.items() if maker is cls), cls.torch_name)


def unknown_classes(names: Iterable[str]) -> FormatError:
    names = sorted(names)
    return FormatError(
        "\n".join(
            [
                f"unknown classes: {', '.join(names)}",
                *(
                    f"The built-in {name} is {ORIGINS[name].project}'s, which has other fields."
                    for name in names
                    if name in ORIGINS
                ),
                "Write a layer for each, and register it before loading. For example:",
                "    class MyLayer(thnn_cy.nn.Module):  # The file's fields become attributes.",
                "        def updateOutput(self, input): ...",
                *(f"    thnn_cy.t7.register({name!r}, MyLayer)" for name in names),
            ]
        )
    )
