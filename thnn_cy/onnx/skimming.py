"""Reads a model's file without its large weights, which are then read once, like external data.

Parsing them with the rest would copy each of them twice, and hold two copies at a time.
https://protobuf.dev/programming-guides/encoding/ describes the format.
"""

import mmap
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import onnx

from .files import OWN_FILE

# The numbers of fields in a ModelProto, a GraphProto and a TensorProto.
GRAPH, INITIALIZER, RAW_DATA, EXTERNAL_DATA = 7, 5, 9, 13
VARINT, SIZED, FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # The types of field.
SMALLEST_SKIPPED = 1 << 16


def read_varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for count in range(10):
        number |= (data[at + count] & 127) << 7 * count
        if data[at + count] < 128:
            return number, at + count + 1
    raise ValueError


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def fields(data: mmap.mmap, message: slice) -> Iterator[tuple[int, slice, slice]]:
    """Each field's number, its place, and that of its contents, which is empty for a number."""
    stop = message.start
    while (start := stop) < message.stop:
        key, at = read_varint(data, start)
        if key & 7 in (VARINT, SIZED):
            size, at = read_varint(data, at)
            stop = at + size * (key & 7 == SIZED)
        else:
            stop = at = at + FIXED_SIZES[key & 7]
        if stop > message.stop:
            raise ValueError
        yield key >> 3, slice(start, stop), slice(at, stop)


def skimmed_tensor(data: mmap.mmap, tensor: slice) -> bytes:
    found = list(fields(data, tensor))
    raw = [contents for number, _, contents in found if number in (RAW_DATA, EXTERNAL_DATA)]
    if len(raw) != 1 or all(number != RAW_DATA for number, *_ in found):
        return data[tensor]
    place = {"location": OWN_FILE, "offset": raw[0].start, "length": raw[0].stop - raw[0].start}
    pointer = onnx.TensorProto(
        data_location=onnx.TensorProto.EXTERNAL,
        external_data=[{"key": key, "value": str(value)} for key, value in place.items()],
    )
    kept = [data[whole] for number, whole, _ in found if number != RAW_DATA]
    return b"".join([*kept, pointer.SerializeToString()])


def skimmed(data: mmap.mmap, message: slice, route: tuple[int, ...]) -> bytes:
    """`route` has the numbers of the nested fields that lead from this message to a tensor."""
    if not route:
        return skimmed_tensor(data, message)
    parts = []
    for number, whole, contents in fields(data, message):
        if number == route[0] and contents.stop - contents.start >= SMALLEST_SKIPPED:
            inner = skimmed(data, contents, route[1:])
            parts += [varint(number << 3 | SIZED), varint(len(inner)), inner]
        else:
            parts.append(data[whole])
    return b"".join(parts)


def skim(file: BinaryIO) -> bytes:
    """A ModelProto's bytes. A pipe or a corrupt file is read whole, for the parser to judge."""
    with (
        suppress(OSError, ValueError, LookupError),
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return skimmed(data, slice(0, len(data)), (GRAPH, INITIALIZER))
    return file.read()
