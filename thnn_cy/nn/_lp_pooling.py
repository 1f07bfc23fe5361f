"""LP pooling, which Torch7 builds from other layers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ._activations import Sqrt, Square
from ._arithmetic import MulConstant, Power
from ._connected import SpatialSubSampling
from ._containers import Sequential
from ._norms import Norms, is_plain, plain_range, power_or_zero
from ._poolings import SpatialAveragePooling
from ._tape import Tape
from ._values import Array, Value

# A gradOutput whose peak is outside this range is scaled first, lest its product with
# norm ** (1 - p) overflow or underflow.
LEAST_GRADIENT, GREATEST_GRADIENT = 1e-3, 1e3


def _has_small(powers: Array, input: Array, least: float) -> bool:
    """Whether any element other than 0 has a power below `least`."""
    return bool(np.count_nonzero(powers < least) > np.count_nonzero(input == 0))


class Windows(NamedTuple):
    """One plane's windows as rows."""

    plane: tuple[int, ...]
    taps: Array  # Positions in the flat plane, where one past its end stands for the padding.
    weights: Array  # Each row's factor, already applied.
    rows: Array
    norms: Norms


class SpatialLPPooling(Sequential, fields="kW kH dW dH"):
    """The `pnorm`-norm of each window. Strides default to the window's size.

    As in Torch7, no absolute value is taken, and the `modules` are a power, a sum over each window
    and a root, none of which learns. A plane whose powers leave the dtype's range is done again
    with each window scaled. A norm of 0 takes no gradient, unless `pnorm` is 1.
    """

    kW = kH = dW = dH = 0
    _reads_output = True

    def __init__(
        self, nInputPlane: int, pnorm: float, kW: int, kH: int, dW: int = 0, dH: int = 0
    ) -> None:
        self.kW, self.kH, self.dW, self.dH = kW, kH, dW or kW, dH or kH
        super().__init__(
            Square() if pnorm == 2 else Power(pnorm),
            SpatialAveragePooling(kW, kH, self.dW, self.dH),
            MulConstant(kW * kH),
            Sqrt() if pnorm == 2 else Power(1 / pnorm),
        )

    def _power(self) -> float | None:
        """None if the stages have been changed into something other than a norm."""
        stages: list[Any] = self.modules
        kinds = [None if stage._is_custom() else type(stage) for stage in stages]
        if kinds[1:-1] not in (
            [SpatialAveragePooling, MulConstant],
            [SpatialAveragePooling],
            [SpatialSubSampling],
        ):
            return None
        if (kinds[0], kinds[-1]) == (Square, Sqrt):
            return 2
        if kinds[0] is kinds[-1] is Power and (p := float(stages[0].pow)) > 0:
            return p if p == np.inf or abs(stages[-1].pow * p - 1) < 1e-6 else None
        return None

    def _sums(self, array: Array) -> Array:
        for stage in self.modules[1:-1]:
            array = stage.updateOutput(array)
        return array

    def _doubtful_planes(self, input: Array, powers: Array, output: Array, p: float) -> Array:
        """Whether the stages may have overflowed or underflowed, for each plane."""
        if not is_plain(p):
            return np.ones(input.shape[:-2], bool)
        least_sum, greatest_sum = plain_range(output)
        low, high = least_sum ** (1 / p), greatest_sum ** (1 / p)
        sizes = abs(output) if p == 1 else output
        doubtful: Array = ~(sizes.max((-2, -1), initial=0) <= high)
        # A window of zeros is right as it is. After a rectifier, zeros are the only small powers.
        if sizes.min(initial=low) < low and _has_small(powers, input, least_sum):
            is_filled = self._sums((input != 0).astype(input.dtype)) != 0
            doubtful |= ((sizes < low) & is_filled).any((-2, -1))
        return doubtful

    def _taps(self, height: int, width: int, out_h: int, out_w: int) -> Array:
        pool: Any = self.modules[1]
        top, left = getattr(pool, "padH", 0), getattr(pool, "padW", 0)
        margins = (top, top + pool.kH + pool.dH), (left, left + pool.kW + pool.dW)
        positions = np.arange(height * width).reshape(height, width)
        padded = np.pad(positions, margins, constant_values=positions.size)
        windows = sliding_window_view(padded, (pool.kH, pool.kW))[:: pool.dH, :: pool.dW]
        return windows[:out_h, :out_w].reshape(out_h * out_w, -1)

    def _windows(self, input: Array, planes: Array, p: float) -> Iterator[Windows]:
        """The windows of each plane that the mask `planes` chooses."""
        if not planes.any():
            return
        # Whatever their settings, the middle stages weight a window's sum and add an offset.
        blank = np.zeros(input.shape[-3:], input.dtype)
        offsets, filled = self._sums(blank), self._sums(blank + 1)
        taps = self._taps(*blank.shape[1:], *offsets.shape[1:])
        counts = (taps < blank[0].size).sum(1, keepdims=True).clip(1)
        for plane in map(tuple, np.argwhere(planes)):
            offset, full = (each[plane[-1]].reshape(-1, 1) for each in (offsets, filled))
            weights = ((full - offset) / counts) ** (1 / p)
            rows = np.append(input[plane], 0)[taps] * weights
            eps = offset + getattr(self.modules[-1], "eps", 0)
            yield Windows(plane, taps, weights, rows, Norms(rows, p, eps, signed=True))

    def _route(self, input: Array, tape: Tape) -> tuple[Value, Any]:
        if (p := self._power()) is None:
            return super()._route(input, tape)
        with np.errstate(all="ignore"):
            output, calls = super()._route(input, tape)
        doubtful = self._doubtful_planes(input, calls[0].output, output, p)
        for windows in self._windows(input, doubtful, p):
            output[windows.plane].flat = windows.norms.values()
        return output, (output, doubtful)

    def _route_back(
        self,
        input: Array,
        gradOutput: Array,
        scale: float | None,
        wanted: bool,
        tape: Tape,
        trace: Any,
    ) -> Value:
        if (p := self._power()) is None:
            return super()._route_back(input, gradOutput, scale, wanted, tape, trace)
        output, doubtful = trace
        if not wanted:
            return None
        peak = abs(gradOutput).max(initial=0)
        is_scaled = 0 < peak < LEAST_GRADIENT or GREATEST_GRADIENT < peak < np.inf
        # The stages' own gradients would multiply the root's pole at 0 by the power's zero.
        with np.errstate(all="ignore"):
            factors = power_or_zero(output, 1 - p)
            gradInput = factors * (gradOutput / peak if is_scaled else gradOutput)
            for stage in reversed(self.modules[1:-1]):
                gradInput = stage.updateGradInput(input, gradInput)
            gradInput *= power_or_zero(input, p - 1)
            if is_scaled:
                gradInput *= peak
        for plane, taps, weights, rows, norms in self._windows(input, doubtful, p):
            terms = norms.slopes(rows) * weights * gradOutput[plane].reshape(-1, 1)
            size = gradInput[plane].size
            gradInput[plane].flat = np.bincount(taps.ravel(), terms.ravel(), size)[:size]
        return gradInput
