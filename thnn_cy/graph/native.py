"""What the operators' native steps share: finding an engine, and sharing packed weights."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from .._core.isa import get_isa
from .._fork import import_module

T = TypeVar("T")
PACKAGES = {np.dtype(np.float32): "_float", np.dtype(np.float64): "_double"}
OPERATORS: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()


def is_real(dtype: np.dtype[Any]) -> bool:
    """Whether the engines compute in this dtype."""
    return dtype in PACKAGES


@functools.cache
def engine(name: str, dtype: np.dtype[Any]) -> Any:
    return import_module(f"thnn_cy.{PACKAGES[dtype]}.{name}")


def shared(key: Hashable, create: Callable[[], T]) -> T:
    """The engine's operator for this key, which lasts as long as some plan refers to it.

    The key holds the weight's token and whatever else `create` depends on.
    """
    key = key, get_isa()
    operator: T | None = OPERATORS.get(key)
    if operator is None:
        operator = OPERATORS[key] = create()
    return operator
