"""Writes dicts, lists, arrays and records as a binary Torch7 file with 8-byte longs."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .._atomic import replacing
from .nesting import Step, run
from .storages import place
from .values import ELEMENTS, HASH, VECTOR, Key, Path, Record, Storage, Tag

ELEMENT_NAMES = {dtype: name for name, dtype in ELEMENTS.items()} | {np.dtype(bool): "Byte"}


def save(contents: Any, path: Path) -> None:
    """Writes what `load` returns. If that fails, an old file at `path` is left whole.

    An object that is referred to twice is written once, and arrays that overlap share a storage.
    """
    with replacing(path) as file:
        write(contents, file)


def write(contents: Any, file: BinaryIO) -> None:
    run(Writer(file, contents).object(contents), ValueError)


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


def pairs_of(table: Any) -> list[tuple[Any, Any]]:
    pairs = table.items() if isinstance(table, dict) else enumerate(table, 1)
    return [(key, value) for key, value in pairs if value is not None]


class Writer:
    def __init__(self, file: BinaryIO, contents: Any) -> None:
        self.file = file
        self.places = place([value for value in walk(contents) if isinstance(value, np.ndarray)])
        self.indices: dict[int, int] = {}
        self.count = 0

    def pack(self, code: str, values: Iterable[float]) -> None:
        values = tuple(values)
        self.file.write(struct.pack(f"<{len(values)}{code}", *values))

    def ints(self, *values: int) -> None:
        self.pack("i", values)

    def text(self, value: str | bytes) -> None:
        data = value.encode(errors="surrogateescape") if isinstance(value, str) else value
        self.ints(len(data))
        self.file.write(data)

    def opens(self, tag: Tag, value: Any = None) -> bool:
        """Writes the tag and index, and returns whether the object's contents must follow."""
        if id(value) in self.indices:
            self.ints(tag, self.indices[id(value)])
            return False
        self.count += 1
        if value is not None:
            self.indices[id(value)] = self.count
        self.ints(tag, self.count)
        return True

    def object(self, value: Any) -> Step:
        if isinstance(value, Key):
            value = value.value
        if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
            value = value.item()
        if value is None:
            self.ints(Tag.NIL)
        elif isinstance(value, bool):
            self.ints(Tag.BOOLEAN, value)
        elif isinstance(value, int | float):
            self.ints(Tag.NUMBER)
            self.pack("d", [value])
        elif isinstance(value, str | bytes):
            self.ints(Tag.STRING)
            self.text(value)
        elif isinstance(value, dict | list | tuple):
            if self.opens(Tag.TABLE, value):
                yield self.pairs(value, "i")
        elif isinstance(value, Record):
            if self.opens(Tag.INSTANCE, value):
                yield self.record(value)
        elif isinstance(value, np.ndarray):
            if self.opens(Tag.INSTANCE, value):
                (self.storage if isinstance(value, Storage) else self.tensor)(value)
        else:
            raise TypeError(f"a Torch7 file cannot hold a {type(value).__name__}")

    def pairs(self, table: Any, count_code: str, keyed: bool = True) -> Step:
        pairs = pairs_of(table)
        self.pack(count_code, [len(pairs)])
        for key, value in pairs:
            if key is None:
                raise TypeError("a Torch7 table cannot have None as a key")
            if keyed:
                yield from self.object(key)
            yield from self.object(value)

    def record(self, record: Record) -> Step:
        self.text(f"V {record.version}")
        self.text(record.name)
        if record.has_header:
            yield from self.object(record.header)
        if record.name in (HASH, VECTOR):
            yield self.pairs(record.fields, "q", record.name == HASH)
        else:
            yield from self.object(record.fields)

    def array_class(self, array: NDArray[Any], kind: str) -> None:
        name = ELEMENT_NAMES.get(array.dtype.newbyteorder("<"))
        if name is None:
            raise TypeError(f"a Torch7 file cannot hold an array of {array.dtype}")
        self.text("V 1")
        self.text(f"torch.{name}{kind}")

    def storage(self, array: NDArray[Any]) -> None:
        self.array_class(array, "Storage")
        self.pack("q", [array.size])
        flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
        self.file.write(flat.view(np.uint8).data)

    def tensor(self, array: NDArray[Any]) -> None:
        self.array_class(array, "Tensor")
        if array.size == 0:
            self.ints(0)
            self.pack("q", [1])
            self.ints(Tag.NIL)
            return
        storage, strides, offset = self.places[id(array)]
        self.ints(array.ndim)
        self.pack("q", [*array.shape, *strides, offset + 1])
        if self.opens(Tag.INSTANCE, storage):
            self.storage(array if storage is None else storage)
