"""Pooling and resizing."""

import functools
import itertools
from typing import Any

import numpy as np

from ....graph.building.layers import trimmed
from ....graph.building.resizing import Filter, adaptive_taps, resampled
from ....graph.building.shapes import reshaped
from ....graph.operators.checks import float_dtype, with_rank
from ....graph.operators.elementwise import apply
from ....graph.operators.pooling import Pool
from ....graph.operators.reductions import Reduce
from ....graph.operators.sampling import Taps
from ....graph.operators.window import Window
from ....graph.values import Value
from ....graph.views import Array
from ..slots import Slot
from .layers import windows
from .registry import lowers, require
from .shapes import Ints


def pooled(kind: Any, out: Slot, x: Value, sliding: tuple[Window, ...]) -> Value:
    float_dtype(x)
    axes = len(sliding)
    batch = reshaped(x, *with_rank(x.shape, axes + 2))
    pool = Pool(kind, tuple(map(trimmed, sliding, batch.shape[2:])), out.shape[-axes:])
    require(pool.always_meets(batch.shape))
    if kind in ("mean", "padded mean") and pool.is_global(batch.shape):
        return reshaped(Reduce("mean", tuple(range(2, batch.ndim)))(batch), *out.shape)
    return reshaped(pool(batch), *out.shape)


def max_pool(
    axes: int,
    out: Slot | tuple[Slot, Slot],
    x: Value,
    kernel: Ints,
    stride: Ints = (),
    padding: Ints | int = 0,
    dilation: Ints | int = 1,
    _: bool = False,
) -> Any:
    sliding = windows(axes, kernel, stride or kernel, padding, dilation)
    if isinstance(out, Slot):
        return pooled("max", out, x, sliding)
    return pooled("max", out[0], x, sliding), pooled("argmax", out[1], x, sliding)


def average_pool(
    axes: int,
    out: Slot,
    x: Value,
    kernel: Ints,
    stride: Ints = (),
    padding: Ints | int = 0,
    _: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    sliding = windows(axes, kernel, stride or kernel, padding, 1)
    if divisor:
        return apply("divide", pooled("sum", out, x, sliding), divisor)
    return pooled("padded mean" if counts_padding else "mean", out, x, sliding)


def even_windows(x: Value, size: Ints) -> tuple[Window, ...] | None:
    """The windows of an adaptive pooling, if they are all alike."""
    parts = list(map(divmod, x.shape[-len(size) :], size))
    return None if any(rest for _, rest in parts) else tuple(Window(n, n) for n, _ in parts)


def adaptive_average(axes: int, out: Slot, x: Value, _: Ints) -> Value:
    if even := even_windows(x, out.shape[-axes:]):
        return pooled("mean", out, x, even)
    tables = [adaptive_taps(i, x.shape[i], out.shape[i]) for i in range(x.ndim - axes, x.ndim)]
    return resampled(x, [t._replace(weights=np.asarray(t.weights, float_dtype(x))) for t in tables])


def adaptive_max(axes: int, out: tuple[Slot, Slot], x: Value, _: Ints) -> Any:
    if not (even := even_windows(x, out[0].shape[-axes:])):
        raise NotImplementedError
    return pooled("max", out[0], x, even), pooled("argmax", out[1], x, even)


for rank in 1, 2, 3:
    lowers(f"max_pool{rank}d", f"max_pool{rank}d_with_indices")(functools.partial(max_pool, rank))
    lowers(f"avg_pool{rank}d")(functools.partial(average_pool, rank))
    lowers(f"adaptive_avg_pool{rank}d")(functools.partial(adaptive_average, rank))
    lowers(f"adaptive_max_pool{rank}d")(functools.partial(adaptive_max, rank))


def resized_axes(out: Slot, x: Value, scales: tuple[float | None, ...]) -> dict[int, float]:
    """How far apart the outputs lie in each axis of the input that changes."""
    steps = {
        axis: 1 / scale if scale else x.shape[axis] / out.shape[axis]
        for axis, scale in itertools.zip_longest(range(2, x.ndim), scales)
    }
    # PyTorch's kernels disagree on a scale that does not change the length.
    require(all(step == 1 for axis, step in steps.items() if x.shape[axis] == out.shape[axis]))
    return {axis: step for axis, step in steps.items() if x.shape[axis] != out.shape[axis]}


def nearest(offset: float, out: Slot, x: Value, _: Ints, *scales: float | None) -> Value:
    """Float32 decides which element is the nearest. PyTorch's kernels disagree in float64."""
    tables = []
    for axis, step in resized_axes(out, x, scales).items():
        length, outputs = x.shape[axis], np.arange(out.shape[axis]) + offset
        narrow, wide = (
            (outputs.astype(real) * real(step)).astype(np.int64).clip(0, length - 1)
            for real in (np.float32, float_dtype(x).type)
        )
        require(np.array_equal(narrow, wide) and (len(outputs) != 2 * length or step == 0.5))
        tables.append(Taps(axis, narrow[:, None]))
    return resampled(x, tables)


def interpolate(
    kernel: Filter, out: Slot, x: Value, _: Ints, align_corners: bool, *scales: float | None
) -> Value:
    require(not (kernel.antialias and align_corners))
    real, tables = float_dtype(x).type, []
    for axis, step in resized_axes(out, x, () if align_corners else scales).items():
        outputs = np.arange(out.shape[axis], dtype=real)
        at: Array = (outputs + 0.5) * real(step) - 0.5
        if align_corners:
            at = outputs * real((x.shape[axis] - 1) / max(len(outputs) - 1, 1))
        tables.append(kernel.taps(x, axis, at, 1 / step))
    return resampled(x, tables)


for rank, prefix in (1, ""), (2, "bi"), (3, "tri"):
    lowers(f"upsample_nearest{rank}d.default")(functools.partial(nearest, 0))
    lowers(f"_upsample_nearest_exact{rank}d.default")(functools.partial(nearest, 0.5))
    lowers(f"upsample_{prefix}linear{rank}d.default")(
        functools.partial(interpolate, Filter("linear", False, 0, False))
    )
for name, kernel in {
    "upsample_bicubic2d": Filter("cubic", False, -0.75, False),
    "_upsample_bilinear2d_aa": Filter("linear", True, 0, True),
    "_upsample_bicubic2d_aa": Filter("cubic", True, -0.5, True),
}.items():
    lowers(f"{name}.default")(functools.partial(interpolate, kernel))
