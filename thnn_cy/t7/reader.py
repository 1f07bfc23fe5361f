"""Reads a Torch7 file into dicts, lists, arrays and records."""

import io
import math
import os
import re
from dataclasses import dataclass, field
from types import GeneratorType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import foreign
from .nesting import Step, run
from .streams import Ascii, Binary, Stream
from .values import (
    ELEMENTS,
    HASH,
    MAX_RANK,
    VECTOR,
    FormatError,
    Function,
    Key,
    Path,
    Record,
    Storage,
    Tag,
)

ARRAY_CLASS = re.compile(rf"torch\.(?:Cuda|Cl)?({'|'.join(ELEMENTS)}|)(Tensor|Storage)")


def load(path: Path) -> Any:
    """Returns a Torch7 file's plain contents. Nothing in the file is run or imported.

    A table with the keys 1 to n is a list and any other is a dict. Tensors are arrays that share
    memory as they did when saved, whole numbers are ints, and class instances are `Record`s.
    """
    with open(path, "rb") as file:
        try:
            return read(file)
        except FormatError as error:
            raise FormatError(f"{os.fspath(path)}: {error}") from None


def read(file: io.BufferedIOBase) -> Any:
    start = file.read(512)
    if re.match(rb"[0-8]\r?\n", start):
        file.seek(0)
        return Reader(Ascii(file.read())).contents()
    if not re.match(rb"[\0-\x08](\0\0\0|\0*\Z)", start):
        raise FormatError(f"not a Torch7 file: {foreign.describe(start)}")
    # Nothing says how wide the writer's longs were, but the wrong width soon fails.
    failures = []
    for long_bytes in (8, 4):
        stream = Binary(file, long_bytes)
        try:
            return Reader(stream).contents()
        except FormatError as error:
            failures.append((stream.position, long_bytes, str(error)))
    raise FormatError(max(failures)[-1])


@dataclass(eq=False, slots=True)
class Table:
    """A table as read. Cycles refer to it before its keys show whether it is a list or a dict."""

    pairs: list[tuple[Any, Any]] = field(default_factory=list)
    plain: Any = None

    def is_list(self) -> bool:
        positions = {key for key, _ in self.pairs if type(key) is int}
        return positions == set(range(1, len(self.pairs) + 1))

    def fill(self) -> None:
        for key, value in self.pairs:
            if isinstance(self.plain, list):
                self.plain[key - 1] = plain(value)
            elif isinstance(key, Table | np.ndarray | bool):
                self.plain[Key(plain(key))] = plain(value)
            else:
                self.plain[key] = plain(value)


def plain(value: Any) -> Any:
    return value.plain if isinstance(value, Table) else value


class Reader:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.objects: dict[int, Any] = {}
        self.tables: list[Table] = []
        self.records: list[Record] = []

    def contents(self) -> Any:
        value = run(self.object(), self.stream.error)
        self.stream.finish()
        for table in self.tables:
            if table.plain is None:
                table.plain = [None] * len(table.pairs) if table.is_list() else {}
        for table in self.tables:
            table.fill()
        for record in self.records:
            record.header = plain(record.header)
        return plain(value)

    def object(self) -> Step:
        value = self.begin()
        return (yield value) if type(value) is GeneratorType else value

    def begin(self) -> Any:
        """The next object or, if it holds others, the step that reads it."""
        stream = self.stream
        tag = stream.integer()
        if tag == Tag.STRING:
            return stream.text()
        if tag == Tag.NUMBER:
            number = stream.number()
            whole = number.is_integer() and abs(number) <= 2**53 and repr(number) != "-0.0"
            return int(number) if whole else number
        if tag == Tag.BOOLEAN:
            return stream.integer() != 0
        if tag == Tag.NIL:
            return None
        if tag == Tag.OLDEST_FUNCTION:
            return self.function(Function())
        if not 0 <= tag <= Tag.FUNCTION:
            raise stream.error(f"corrupt: {tag} is not a kind of object")
        index = stream.integer()
        if index in self.objects:
            return self.objects[index]
        if tag == Tag.INSTANCE:
            return self.instance(index)
        if tag == Tag.TABLE:
            table = self.objects[index] = self.new_table()
            return self.pairs(table, stream.integer())
        function = self.objects[index] = Function()
        return self.function(function)

    def new_table(self) -> Table:
        self.tables.append(Table())
        return self.tables[-1]

    def pairs(self, table: Table, count: int, keyed: bool = True) -> Step:
        self.stream.expect(count)
        for position in range(1, count + 1):
            key = (yield from self.object()) if keyed else position
            if key is None:
                raise self.stream.error("corrupt: a table has nil as a key")
            table.pairs.append((key, (yield from self.object())))
        return table

    def function(self, function: Function) -> Step:
        self.stream.raw(self.stream.integer())
        yield from self.object()  # The upvalues may hold the only copy of a later reference.
        return function

    def instance(self, index: int) -> Step:
        name, version = self.stream.text(), 0  # The oldest files have no version.
        if numbered := re.fullmatch(r"V ([0-9]{1,9})", name):
            name, version = self.stream.text(), int(numbered[1])
        if not (0 < len(name) <= 200 and name.isprintable()):
            raise self.stream.error(f"corrupt: {name[:40]!r} is not a class name")
        if kind := ARRAY_CLASS.fullmatch(name):
            dtype = ELEMENTS[kind[1] or "Float"]
            self.objects[index] = None
            if kind[2] == "Storage":
                array = self.stream.elements(dtype, *self.stream.longs(1)).view(Storage)
            else:
                array = yield from self.tensor(dtype)
            self.objects[index] = array
            return array
        record = self.objects[index] = Record(name, version=version)
        self.records.append(record)
        if record.has_header:
            record.header = yield from self.object()
        if name in (HASH, VECTOR):
            body = yield self.pairs(self.new_table(), self.stream.longs(1)[0], name == HASH)
        else:
            body = yield from self.object()
        if not isinstance(body, Table):
            raise self.stream.error(f"{name} is corrupt, or has an unknown layout of its own")
        if body.plain is None:
            body.plain = record.fields
        record.fields = body.plain
        return record

    def tensor(self, dtype: np.dtype[Any]) -> Step:
        rank = self.stream.integer()
        if not 0 <= rank <= MAX_RANK:
            raise self.stream.error(f"corrupt: a tensor has {rank} dimensions")
        shape, strides = self.stream.longs(rank), self.stream.longs(rank)
        offset = self.stream.longs(1)[0] - 1
        storage = yield from self.object()
        try:
            return view(storage, dtype, shape, strides, offset)
        except (ValueError, OverflowError) as error:
            raise self.stream.error(
                f"corrupt: a tensor of size {shape}, strides {strides} and offset {offset}: {error}"
            ) from None


def view(
    storage: Any, dtype: np.dtype[Any], shape: list[int], strides: list[int], offset: int
) -> NDArray[Any]:
    if storage is not None and not (isinstance(storage, Storage) and storage.dtype == dtype):
        raise ValueError("its storage is of another type")
    if min([*shape, offset]) < 0:
        raise ValueError("a size or the offset is negative")
    if not shape or math.prod(shape) == 0:
        return np.empty(shape or 0, dtype)
    if min(strides) < 0:
        raise ValueError("a stride is negative")
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if storage is None or last >= storage.size:
        raise ValueError(f"its storage has only {0 if storage is None else storage.size} elements")
    steps = [stride * dtype.itemsize for stride in strides]
    return np.ndarray(shape, dtype, storage.base, offset * dtype.itemsize, steps)
