"""What a Torch7 file holds, and the constants that its reader and writer share."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

Path = str | os.PathLike[str]

# An nngraph network nests about four levels for each layer on its longest path.
MAX_DEPTH = 200_000
MAX_RANK = 64  # NumPy's.

ELEMENTS: dict[str, np.dtype[Any]] = {
    "Byte": np.dtype("u1"),
    "Char": np.dtype("i1"),
    "Short": np.dtype("<i2"),
    "Int": np.dtype("<i4"),
    "Long": np.dtype("<i8"),
    "Half": np.dtype("<f2"),
    "Float": np.dtype("<f4"),
    "Double": np.dtype("<f8"),
}

# In place of a table of fields, these write a count and then pairs, or items.
HASH, VECTOR = "tds.Hash", "tds.Vec"


class Tag(IntEnum):
    """The int that opens each object."""

    NIL = 0
    NUMBER = 1
    STRING = 2
    TABLE = 3
    INSTANCE = 4
    BOOLEAN = 5
    OLDEST_FUNCTION = 6
    OLD_FUNCTION = 7
    FUNCTION = 8


class FormatError(ValueError):
    """The file is cut off, corrupt or of another format, or its network cannot be built."""


class Storage(np.ndarray[Any, np.dtype[Any]]):
    """A 1-D array that is a storage in the file, such as the `size` of an `nn.View`."""


class Function:
    """Stands where the file has a Lua function. The code is discarded."""

    def __repr__(self) -> str:
        return "<Lua function>"


class Key:
    """A table, array or boolean used as a table's key. As in Lua, it is compared by identity."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and other.value is self.value

    def __repr__(self) -> str:
        return f"<Key: {type(self.value).__name__}>"


@dataclass(eq=False, repr=False, slots=True)
class Record:
    """An instance of a Lua class. `record["weight"]` is short for `record.fields["weight"]`."""

    name: str
    fields: dict[Any, Any] = field(default_factory=dict)
    version: int = 1
    header: Any = None  # What the class writes before its fields, if `has_header`.

    def __getitem__(self, name: Any) -> Any:
        return self.fields[name]

    def __contains__(self, name: Any) -> bool:
        return name in self.fields

    def __repr__(self) -> str:
        names = sorted(name for name in self.fields if isinstance(name, str))
        return f"<{self.name}: {', '.join(names)}>"

    @property
    def has_header(self) -> bool:
        return self.name == "nn.GPU" or (self.name == "nn.DataParallelTable" and self.version >= 2)


def walk(contents: Any) -> Iterator[Any]:
    """Each table, record and array that can be reached, once."""
    seen = set()
    waiting = [contents]
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        if isinstance(value, Key):
            waiting.append(value.value)
        elif isinstance(value, Record):
            waiting += [value.header, value.fields]
        elif isinstance(value, dict):
            waiting += [*value, *value.values()]
        elif isinstance(value, list | tuple):
            waiting += value
        elif not isinstance(value, np.ndarray):
            continue
        seen.add(id(value))
        yield value
