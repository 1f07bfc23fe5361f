"""The geometry that convolutions, poolings and locally connected layers share."""

from typing import NamedTuple


class Window(NamedTuple):
    """A sliding window along one axis."""

    kernel: int
    stride: int = 1
    pad: int = 0
    pad_end: int = 0
    dilation: int = 1

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def check(self) -> None:
        if min(self.kernel, self.stride, self.dilation) < 1 or min(self.pad, self.pad_end) < 0:
            raise ValueError(f"{self} has a size below 1 or a negative padding")

    def outputs(self, length: int) -> int:
        """How many whole windows fit."""
        self.check()
        if length + self.pad + self.pad_end < self.reach or not length:
            raise ValueError(f"an axis of length {length} is too short for {self}")
        return (length + self.pad + self.pad_end - self.reach) // self.stride + 1

    def ceiled(self) -> "Window":
        """With the padding that makes room for ceil mode's last window, if that meets the input."""
        return self._replace(pad_end=min(self.pad_end + self.stride, self.reach) - 1)

    def tap(self, number: int, outputs: int) -> slice:
        """Where a tap of each window lies in the padded axis."""
        start = number * self.dilation
        return slice(start, start + (outputs - 1) * self.stride + 1, self.stride)
