"""Norms and their gradients, which are right even where the powers overflow or underflow."""

import numpy as np
from numpy.typing import ArrayLike

from ._sums import total
from ._values import Array


def is_plain(p: float) -> bool:
    """Whether float32 is enough for a `p`-norm and its gradient.

    A power multiplies rounding errors by p. With p near or below 1, an element has a gradient
    that matters even if its ratio to the norm underflows.
    """
    return p == 1 or 1.25 <= p <= 32


def plain_range(array: Array) -> tuple[float, float]:
    """The sums of powers in this dtype that lose nothing to underflow, and leave room to spare."""
    limits = np.finfo(array.dtype)
    return float(limits.tiny) ** 0.75, float(limits.max) ** 0.75


def power_or_zero(base: Array, exponent: float) -> Array:
    """base ** exponent, with 0 in place of the pole at 0."""
    if exponent >= 0:
        return base if exponent == 1 else base**exponent
    is_zero = base == 0
    powers: Array = (base + is_zero) ** exponent
    powers *= ~is_zero
    return powers


class Norms:
    """(sum(abs(x) ** p) + eps) ** (1 / p) along the last axis, or with p = inf max(abs(x)) + eps.

    `signed` leaves out the abs. Where the plain formula would fail, each row is first divided by
    its peak, in float64. A norm is then kept as two factors, since it may be out of range itself
    while the row divided by it is not.
    """

    def __init__(self, rows: Array, p: float, eps: ArrayLike = 0, signed: bool = False) -> None:
        if not p > 0:
            raise ValueError(f"p is {p}, expected a positive number")
        self.p, self.signed = float(p), signed
        self.dtype = np.result_type(rows, 1.0)
        self.peaks: Array | None = None
        rows = rows.astype(self.dtype, copy=False)
        if p == np.inf:
            self.roots: Array = _peaks(rows) + np.asarray(eps, self.dtype)
        elif not (is_plain(p) and self._find_plainly(rows, eps)):
            self._find_by_scaling(rows, eps)

    def _sums(self, rows: Array) -> Array:
        powers = (rows if self.signed or self.p == 2 else abs(rows)) ** self.p
        return total(powers, -1, keepdims=True)

    def _find_plainly(self, rows: Array, eps: ArrayLike) -> bool:
        with np.errstate(all="ignore"):
            sums = self._sums(rows) + np.asarray(eps, self.dtype)
        low, high = plain_range(sums)
        if not sums.max(initial=0) <= high:
            return False
        if sums.min(initial=low) < low and rows[sums[..., 0] < low].any():
            return False
        self.roots = sums ** (1 / self.p)
        return True

    def _find_by_scaling(self, rows: Array, eps: ArrayLike) -> None:
        with np.errstate(under="ignore"):
            floor = np.abs(np.asarray(eps, np.float64)) ** (1 / self.p)
            peaks = np.maximum(_peaks(rows), floor, dtype=np.float64)
            self.peaks = peaks = np.where((peaks > 0) & (peaks < np.inf), peaks, 1)
            sums = self._sums(rows / peaks) + np.sign(eps) * (floor / peaks) ** self.p
        self.roots = sums ** (1 / self.p)

    def values(self) -> Array:
        """A new array with each row's norm."""
        norms = self.roots if self.peaks is None else self.roots * self.peaks
        return norms[..., 0].astype(self.dtype)

    def _quotients(self, rows: Array, roots: Array) -> Array:
        quotients: Array = rows / roots if self.peaks is None else rows / roots / self.peaks
        return quotients

    def divide(self, rows: Array) -> Array:
        """Each of any rows over the norm in its place."""
        return self._quotients(rows, self.roots).astype(self.dtype, copy=False)

    def slopes(self, rows: Array) -> Array:
        """Each norm's gradient, given the rows that it came from. At a corner it is 0."""
        if self.p == np.inf:
            slopes = np.sign(rows) * (np.arange(rows.shape[-1]) == abs(rows).argmax(-1)[..., None])
        elif self.p == 1:
            slopes = np.ones_like(rows) if self.signed else np.sign(rows)
        else:
            units = self._quotients(rows, np.where(self.roots == 0, np.inf, self.roots))
            if self.signed or self.p == 2:
                slopes = power_or_zero(units, self.p - 1)
            else:
                slopes = np.copysign(power_or_zero(abs(units), self.p - 1), units)
        gradient: Array = slopes.astype(self.dtype, copy=False)
        return gradient


def _peaks(rows: Array) -> Array:
    peaks: Array = abs(rows).max(-1, keepdims=True, initial=0)
    return peaks
