"""Checks a layer's fields, and converts them between Torch7's conventions and ours."""

import math
import re
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from ..nn._module import GRADIENTS
from ..nn._part import Part
from .values import MAX_RANK, FormatError, Storage

# Apart from these, its `storages` and its layers, a built-in class's fields are scalars.
REALS = {"weight", "bias", "running_mean", "running_var", "mean", "std", "kernel", *GRADIENTS}
TENSORS = {"connTable", "randomSamples", "weights", *REALS}
LISTS = {"permutations"}
# Lua passes these to C as ints, so a padding of (k - 1) / 2 works even if k is even.
TRUNCATED = re.compile(r"(k|d|pad|adj|dilation)[TWH]")


class Budget:
    """Limits the work of building a network to a multiple of its file's size.

    References and strides of 0 let a small file describe a network of any size.
    """

    ITEM = 32  # The bytes that a field or a list's item counts for.

    def __init__(self, file_bytes: int) -> None:
        self.left = 4 * file_bytes + 2**23

    def spend(self, count: int) -> None:
        self.left -= count
        if self.left < 0:
            raise FormatError("it describes far more data than the file holds")

    def items(self, value: Any, name: str) -> list[Any]:
        if not isinstance(value, list):
            raise FormatError(f"{name} is {kind(value)}, expected a list")
        self.spend(self.ITEM * len(value))
        return value

    def tensor(self, value: Any, name: str) -> NDArray[Any]:
        """The array, or a copy if its elements overlap one another."""
        if not isinstance(value, np.ndarray):
            raise FormatError(f"{name} is {kind(value)}, expected a tensor")
        low, high = byte_bounds(value)
        if value.nbytes > high - low:
            self.spend(value.nbytes)
            return value.copy()
        return value

    def reals(self, value: Any, name: str) -> NDArray[Any]:
        array = np.asarray(self.tensor(value, name))
        if array.dtype.kind != "f":
            raise FormatError(f"{name} holds {array.dtype}, expected real numbers")
        return array

    def sizes(self, value: Any, name: str) -> tuple[int, ...]:
        if isinstance(value, np.ndarray) and value.ndim == 1:
            value = value[: MAX_RANK + 1].tolist()
        if isinstance(value, list) and len(value) > MAX_RANK:
            raise FormatError(f"{name} has more than {MAX_RANK} sizes")
        return tuple(whole(size, name) for size in self.items(value, name))


def kind(value: Any) -> str:
    if isinstance(value, int | float):
        return repr(value)
    return "missing" if value is None else f"a {getattr(value, 'name', type(value).__name__)}"


def number(value: Any, name: str) -> float:
    if not isinstance(value, int | float):
        raise FormatError(f"{name} is {kind(value)}, expected a number")
    return value


def whole(value: Any, name: str) -> int:
    if type(value) is not int:
        raise FormatError(f"{name} is {kind(value)}, expected a whole number")
    return value


def is_flag(cls: type[Part], name: str) -> bool:
    return isinstance(getattr(cls, name, None), bool)


def checked(cls: type[Part], name: str, value: Any, budget: Budget) -> Any:
    """A built-in class's field."""
    if isinstance(value, str) and isinstance(getattr(cls, name, None), str):
        return value
    if is_flag(cls, name):
        return number(value, name) is not False  # In Lua, 0 is true too.
    if name == "constant_scalar" and isinstance(value, np.ndarray):
        return budget.reals(value, name)
    if name in TENSORS:
        array = (budget.reals if name in REALS else budget.tensor)(value, name)
        return array if array.size else None
    if name == "idx_to_token":
        if not all(isinstance(token, str) for token in budget.items(value, name)):
            raise FormatError(f"{name} holds something other than strings")
        return list(value)
    if name in LISTS:
        return [list(budget.sizes(item, name)) for item in budget.items(value, name)]
    if TRUNCATED.fullmatch(name):
        return whole(int(value) if math.isfinite(number(value, name)) else value, name)
    return number(value, name)


def shifted(value: Any, by: int) -> Any:
    """Positions that count from another base. Negative ones count from the end, and stay."""
    if isinstance(value, list | tuple):
        return [shifted(item, by) for item in value]
    return np.where(value < 0, value, value + by) if np.ndim(value) else value + by * (value >= 0)


def from_torch(cls: type[Part], name: str, value: Any, budget: Budget, strict: bool) -> Any:
    if name in cls.storages:
        return budget.sizes(value, name)
    if strict or name in (*GRADIENTS, *GRADIENTS.values()):
        value = checked(cls, name, value, budget)
    elif isinstance(value, np.ndarray):
        value = budget.tensor(value, name)
    if name not in cls.one_based or value is None:
        return value
    if isinstance(value, np.ndarray):
        budget.spend(8 * value.size)
        value = value.astype(np.int64) if value.dtype.kind == "u" else value
    elif isinstance(value, list):
        value = [
            list(budget.sizes(item, name)) if isinstance(item, list) else whole(item, name)
            for item in budget.items(value, name)
        ]
    elif whole(value, name) == 0 and name not in ("paddingValue", "ignoreIndex"):
        raise FormatError(f"{name} is 0, but Torch7 counts from 1")
    return shifted(value, -1)


def to_torch(cls: type[Part], name: str, value: Any) -> Any:
    if is_flag(cls, name) and isinstance(value, int):
        return bool(value)
    if name in cls.one_based:
        value = shifted(value, 1)
    return np.array(value, np.int64).view(Storage) if name in cls.storages else value
