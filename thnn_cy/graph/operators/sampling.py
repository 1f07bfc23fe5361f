"""Operators that interpolate."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..merging import AxisMerge, order_of
from ..native import engine, is_real
from ..schedule import Scheduler
from ..values import Operator, Type, Value, replaced
from ..views import Array, View, planar
from .checks import check_axes


class Taps(NamedTuple):
    """Along `axis`, output o is the sum over t of weights[o, t] * input[indices[o, t]].

    Without weights there is one tap, which is copied. A tap of weight 0 is left out, so a NaN or
    an infinity does not spread through it.
    """

    axis: int
    indices: Array
    weights: Array | None = None


@dataclass(frozen=True, eq=False)
class Resample(Operator):
    """Resizing of any kind, and adaptive averages: a sparse matrix for each of some axes."""

    taps: tuple[Taps, ...]
    planar: bool = False  # Whether it works in C order, and not in its input's. A pass sets this.

    # The arrays can be neither compared nor hashed.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def infer(self, x: Value) -> Type:
        check_axes(x, [taps.axis for taps in self.taps])
        shape = x.shape
        for axis, indices, _ in self.taps:
            if indices.size and not 0 <= indices.min() <= indices.max() < shape[axis]:
                raise ValueError(f"axis {axis} of {x.shape} lacks elements to resample")
            shape = replaced(shape, axis, len(indices))
        return Type(shape, x.dtype)

    def evaluate(self, x: Array) -> Array:
        for axis, indices, weights in self.taps:
            x = np.moveaxis(x, axis, -1)
            if weights is None:
                x = x[..., indices[:, 0]]
            else:
                x = (x[..., indices] * weights).sum(-1, where=weights != 0)
            x = np.moveaxis(x, -1, axis)
        return x

    def merge(self, x: View) -> AxisMerge:
        """What lies further in than the resampled axes becomes channels-last channels."""
        order, axes = order_of(x), {taps.axis for taps in self.taps}
        places = [place for place, axis in enumerate(order) if axis in axes]
        first, stop = places[0], places[-1] + 1
        if all(x.shape[axis] == 1 for axis in order[stop:]):
            spatial = [(axis,) for axis in order[first:stop]]
            outer = order[:first] + order[stop:]
            return AxisMerge((outer[:1], outer[1:], *spatial), last=False)
        stop = max(stop, min(len(order) - 1, first + 3))
        spatial = [(axis,) for axis in order[first:stop]]
        return AxisMerge((order[:first], order[stop:], *spatial), last=True)

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        (x,) = node.inputs
        if not is_real(x.dtype) or not self.taps or not all(t.indices.size for t in self.taps):
            return False
        merge = self.merge(scheduler.read(x, planar(x.ndim)) if self.planar else scheduler.view(x))
        if len(merge.axes) > 5:
            return False
        given = {
            axis: (
                np.require(indices[:, :1] if weights is None else indices, np.int64, ("C", "A")),
                None if weights is None else np.require(weights, x.dtype, ("C", "A")),
            )
            for axis, indices, weights in self.taps
        }
        tables = [given.get(axis, (None, None)) for (axis,) in merge.axes[2:]]
        views = merge.read(scheduler, x), merge.write(scheduler, node)
        plan = engine("resample", x.dtype).KeptResampler(*(v.stand_in() for v in views), tables)
        scheduler.run(plan, *views)
        return True
