"""The attributes that a user gave a layer, beside the fields that its class declares.

Numbers and strings are fields like any other. Torch7's layers also hold many tables and tensors
that are only buffers, so a record names the other attributes in one more field, `LISTING`. That
also says what a Lua table cannot: that a value is a tuple, or None, or holds layers.
"""

import inspect
from typing import Any

import numpy as np

from .. import nn
from ..nn._module import GRADIENTS
from ..nn._part import Part
from .registry import is_built_in

LISTING = "_attributes"
ASSIGNABLE = {"weight", "bias", "modules", "inplace", *GRADIENTS}


def is_free(cls: type[Part], name: str) -> bool:
    """Whether an attribute can be set from a file without hiding code.

    A built-in layer never reads such an attribute.
    """
    if is_built_in(cls):
        return not (name.startswith("_") or hasattr(cls, name) or name in (*cls.fields, "steps"))
    if name.startswith("_") or hasattr(nn.Module, name):
        return name in ASSIGNABLE
    default = inspect.getattr_static(cls, name, None)
    return not (callable(default) or hasattr(default, "__get__"))


def is_listable(cls: type[Part], name: str) -> bool:
    """Whether an attribute goes into a file and comes back without any conversion."""
    return is_free(cls, name) and name not in (*ASSIGNABLE, *cls.storages, *cls.one_based)


def holds_layers(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(item, Part) for item in items)


def listing(cls: type[Part], state: dict[str, Any]) -> dict[str, str]:
    """The kind of each attribute that is neither a number nor a string."""
    return {
        name: "layers" if holds_layers(value) else "tuple" if type(value) is tuple else "plain"
        for name, value in state.items()
        if not isinstance(value, str | int | float | np.generic) and is_listable(cls, name)
    }
