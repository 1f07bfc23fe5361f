"""Writes dicts, lists, arrays and records as a binary Torch7 file with 8-byte longs."""

import io
import struct
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .._atomic import replacing
from .nesting import Step, run
from .reader import Reader
from .storages import place
from .streams import Binary
from .values import ELEMENTS, HASH, VECTOR, FormatError, Key, Path, Record, Storage, Tag, walk

ELEMENT_NAMES = {dtype: name for name, dtype in ELEMENTS.items()} | {np.dtype(bool): "Byte"}


def save(contents: Any, path: Path) -> None:
    """Writes what `load` returns. If that fails, an old file at `path` is left whole.

    An object that is referred to twice is written once, and arrays that overlap share a storage.
    """
    draft = Draft(contents)
    try:
        draft.read()
    except FormatError as error:
        raise ValueError(f"cannot save contents that would not load: {error}") from None
    draft.save(path)


class Draft:
    """A file that is yet to be written. Its storages' elements stay in the caller's arrays."""

    def __init__(self, contents: Any) -> None:
        writer = Writer(contents)
        run(writer.object(contents), ValueError)
        self.outline, self.storages = writer.file.getvalue(), writer.storages
        self.size = len(self.outline) + sum(array.nbytes for _, array in self.storages)

    def read(self) -> Any:
        """What `load` will return for the file, with read-only arrays."""
        return Reader(Lending(self)).contents()

    def write(self, file: BinaryIO) -> None:
        start = 0
        for position, array in self.storages:
            file.write(self.outline[start:position])
            file.write(bytes_of(array))
            start = position
        file.write(self.outline[start:])

    def save(self, path: Path) -> None:
        with replacing(path) as file:
            self.write(file)


class Lending(Binary):
    """Reads a draft, and takes each storage's elements from its array."""

    def __init__(self, draft: Draft) -> None:
        super().__init__(io.BytesIO(draft.outline), 8)
        self.storages = dict(draft.storages)

    def elements(self, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        if self.position not in self.storages:
            raise self.error("a record has the name of a storage")
        return np.frombuffer(bytes_of(self.storages[self.position]).toreadonly(), dtype, count)


def bytes_of(array: NDArray[Any]) -> memoryview:
    flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
    return flat.view(np.uint8).data


def pairs_of(table: Any) -> list[tuple[Any, Any]]:
    pairs = table.items() if isinstance(table, dict) else enumerate(table, 1)
    return [(key, value) for key, value in pairs if value is not None]


class Writer:
    """Writes all but the storages' elements, and notes where those belong."""

    def __init__(self, contents: Any) -> None:
        self.file = io.BytesIO()
        self.storages: list[tuple[int, NDArray[Any]]] = []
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
            if isinstance(value, int) and (value.bit_length() > 1023 or float(value) != value):
                raise ValueError("a Torch7 file cannot hold an integer that a double would round")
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
        self.storages.append((self.file.tell(), array))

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
