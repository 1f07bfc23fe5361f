"""The items of a binary or an ASCII file. Every count is checked before it is allocated."""

import io
import re
import struct
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .values import ELEMENTS, FormatError

INT, DOUBLE = struct.Struct("<i"), struct.Struct("<d")
LONG = ELEMENTS["Long"]
ZEROS = bytes(2**16)


class Stream(ABC):
    size: int
    position = 0

    @abstractmethod
    def integer(self) -> int: ...

    @abstractmethod
    def number(self) -> float: ...

    @abstractmethod
    def raw(self, count: int) -> bytes: ...

    @abstractmethod
    def array(self, dtype: np.dtype[Any], count: int) -> NDArray[Any]: ...

    def elements(self, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        """The contents of a storage."""
        return self.array(dtype, count)

    def longs(self, count: int) -> list[int]:
        return list(self.array(LONG, count).tolist())

    def text(self) -> str:
        return self.raw(self.integer()).decode(errors="surrogateescape")

    def finish(self) -> None:
        if self.position < self.size:
            raise self.error(f"corrupt: {self.size - self.position:,} bytes follow the contents")

    def expect(self, count: int) -> None:
        """Fails unless `count` more bytes could be read."""
        left = self.size - self.position
        if count < 0:
            raise self.error("corrupt: a length is negative")
        if count > left:
            raise self.error(f"cut off or corrupt: {count:,} bytes are needed and {left:,} remain")

    def error(self, message: str) -> FormatError:
        return FormatError(f"{message}, at byte {self.position:,}")


class Binary(Stream):
    def __init__(self, file: io.BufferedIOBase, long_bytes: int) -> None:
        self.file = file
        self.long = np.dtype(f"<i{long_bytes}")
        self.size = file.seek(0, io.SEEK_END)
        file.seek(0)

    def integer(self) -> int:
        return int(INT.unpack(self.raw(4))[0])

    def number(self) -> float:
        return float(DOUBLE.unpack(self.raw(8))[0])

    def raw(self, count: int) -> bytes:
        self.expect(count)
        data = self.file.read(count)
        self.advance(len(data), count)
        return data

    def elements(self, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        """A storage of zeros, such as an unused gradient, takes no memory until it is written."""
        if dtype.kind == "f" and self.skip_zeros(count * dtype.itemsize):
            return np.zeros(count, dtype)
        return self.array(dtype, count)

    def skip_zeros(self, count: int) -> bool:
        """Moves past the next `count` bytes if all of them are zero, and says whether it did."""
        self.expect(count)
        start, stop = self.position, self.position + count
        while self.position < stop:
            if not ZEROS.startswith(self.raw(min(len(ZEROS), stop - self.position))):
                self.position = self.file.seek(start)
                return False
        return True

    def array(self, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        stored = self.long if dtype == LONG else dtype
        self.expect(count * stored.itemsize)
        values = np.empty(count, stored)
        self.advance(self.file.readinto(values.view(np.uint8).data), values.nbytes)
        return values.astype(dtype, copy=False)

    def advance(self, got: int, wanted: int) -> None:
        self.position += got
        if got < wanted:
            raise self.error("cut off while it was being read")


class Ascii(Stream):
    def __init__(self, data: bytes) -> None:
        # Git and editors on Windows turn each newline into two bytes, in the strings too.
        self.data = data.replace(b"\r\n", b"\n") if data[1:2] == b"\r" else data
        if not self.data.endswith(b"\n"):
            self.position = len(data)
            raise self.error("cut off: the last line has no end")
        self.size = len(self.data)

    def line(self) -> bytes:
        self.expect(1)
        start, self.position = self.position, self.data.index(b"\n", self.position) + 1
        return self.data[start : self.position - 1]

    def integer(self) -> int:
        line = self.line()
        if not re.fullmatch(rb"-?\d{1,10}", line):
            raise self.error(f"corrupt: expected an integer but found {line[:20]!r}")
        return int(line)

    def number(self) -> float:
        line = self.line()
        try:
            return float(line)
        except ValueError:
            raise self.error(f"corrupt: expected a number but found {line[:20]!r}") from None

    def raw(self, count: int) -> bytes:
        if count == 0:
            return b""
        self.expect(count)
        start, self.position = self.position, self.position + count
        if self.line():
            raise self.error("corrupt: a string is longer than its stated length")
        return self.data[start : start + count]

    def array(self, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        if dtype.itemsize == 1 or count == 0:
            return np.frombuffer(self.raw(count), dtype).copy()
        line = self.line()
        try:
            values = np.fromstring(line, float if dtype.kind == "f" else LONG, sep=" ")
        except (ValueError, DeprecationWarning):  # Which one depends on NumPy's version.
            raise self.error(f"corrupt: a line of {count:,} numbers holds other text") from None
        if values.size != count:
            raise self.error(f"corrupt: expected {count:,} numbers but found {values.size:,}")
        with np.errstate(over="ignore"):
            return values.astype(dtype, copy=False)

    def finish(self) -> None:
        if self.data[self.position :].strip():
            super().finish()
