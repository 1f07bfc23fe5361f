"""Operators that normalise an array by statistics of its own."""

import math
from dataclasses import dataclass

import numpy as np

from ..epilogue import Fusing
from ..merging import AxisMerge, merge_across, order_of
from ..native import is_real
from ..schedule import Scheduler
from ..values import Operator, Type, Value
from ..views import Array, Fit, View
from .channelwise import run_across, run_channelwise, widened
from .checks import check_axes, float_dtype, with_rank


@dataclass(frozen=True)
class Normalize(Fusing):
    """(x - mean) / sqrt(variance + epsilon) over some axes: instance, group and layer norm.

    With `groups`, axis 1 is among the axes, and each of that many runs of it is normalised alone.
    If it is `modulated`, two more inputs scale and shift the result, as in conditional instance
    norm and FiLM. They vary only by sample and channel, and every spatial axis is normalised.
    """

    axes: tuple[int, ...]
    epsilon: float
    groups: int = 1
    modulated: bool = False

    def can_modulate(self, x: Value, operand: Value) -> bool:
        """Whether the operand could be a scale or a bias, if broadcast to every channel."""
        spatial, own = range(2, x.ndim), with_rank(operand.shape, x.ndim)
        return (
            len(self.axes) > 1
            and set(self.axes) - {1} == set(spatial)
            and len(own) == x.ndim
            and all(n == 1 or (i < 2 and n == x.shape[i]) for i, n in enumerate(own))
            and math.prod(x.shape[2:]) > 1
        )

    def infer_plain(self, x: Value, *modulation: Value) -> Type:
        check_axes(x, self.axes)
        if len(modulation) != 2 * self.modulated or not all(
            self.can_modulate(x, each) and each.ndim == x.ndim and each.shape[1] == x.shape[1]
            for each in modulation
        ):
            raise ValueError(f"cannot modulate the norm of an array of shape {x.shape} that way")
        if self.groups != 1 and (self.groups < 1 or 1 not in self.axes or x.shape[1] % self.groups):
            raise ValueError(
                f"cannot normalise an array of shape {x.shape} in {self.groups} groups"
            )
        return Type(x.shape, float_dtype(x, *modulation))

    def channel_axis(self, ndim: int) -> int:
        """A layer norm has its weights along its one axis, and the others along the channels."""
        return self.axes[0] if len(self.axes) == 1 else min(1, ndim - 1)

    def takes_epilogue(self, node: Value) -> bool:
        return node.ndim > 0

    def evaluate_plain(self, x: Array, *modulation: Array) -> Array:
        y, axes = widened(x), self.axes
        if self.groups != 1:
            y = y.reshape(len(x), self.groups, -1, *x.shape[2:])
            axes = tuple(axis + (axis > 0) for axis in axes)
        y = y - y.mean(axes, keepdims=True)
        y /= np.sqrt(np.square(y).mean(axes, keepdims=True) + self.epsilon)
        y = y.reshape(x.shape)
        return y * modulation[0] + modulation[1] if modulation else y

    def merge(self, x: View) -> tuple[AxisMerge, int | None]:
        """How the engine sees the input, and its groups, which are None for a layer norm."""
        channel, order = self.channel_axis(len(x.shape)), order_of(x)
        batch = tuple(axis for axis in order if axis != channel and axis not in self.axes)
        positions = tuple(axis for axis in order if axis != channel and axis in self.axes)
        groups = self.groups if channel in self.axes else x.shape[channel]
        long = [axis for axis in order if axis not in batch and x.shape[axis] > 1]
        if groups == 1 and long == [channel]:
            return merge_across(x, (channel,)), None
        return AxisMerge((batch, (channel,), positions), last=long[-1:] == [channel]), groups

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        (x, *modulation), residual = self.split(node.inputs)
        if not is_real(x.dtype) or not x.ndim:
            return False
        merge, groups = self.merge(scheduler.view(x))
        source = merge.read(scheduler, x)
        others = [merge.read(scheduler, value, Fit.DENSE) for value in modulation]
        others += [merge.read(scheduler, residual)] if residual else []
        target = merge.write(scheduler, node)
        run_channelwise(
            scheduler,
            "KeptNormalization",
            [source, target, *others],
            groups=groups,
            epsilon=self.epsilon,
            epilogue=self.epilogue,
            modulated=self.modulated,
        )
        if groups:  # A layer norm may read a line again, to repair it.
            scheduler.may_overwrite(source, target)
        return True


@dataclass(frozen=True)
class LocalResponse(Operator):
    """x / (k + alpha / size * s) ** beta, where s sums the squares of `size` channels round x's.

    An even size reaches further forwards than backwards.
    """

    size: int
    alpha: float
    beta: float
    k: float

    def infer(self, x: Value) -> Type:
        if x.ndim < 2 or self.size < 1:
            raise ValueError(f"cannot sum {self.size} channels of an array of shape {x.shape}")
        return Type(x.shape, float_dtype(x))

    def evaluate(self, x: Array) -> Array:
        squares, before, after = np.square(widened(x)), (self.size - 1) // 2, self.size // 2
        sums = [squares[:, max(c - before, 0) : c + after + 1].sum(1) for c in range(x.shape[1])]
        return x / (self.k + self.alpha / self.size * np.stack(sums, 1)) ** self.beta

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        return run_across(
            scheduler, node, (1,), "KeptLRN", self.size, self.alpha, self.beta, self.k
        )
