"""Plans upsampling and its gradient, from a table of taps for each axis.

Positions are computed in the tensor's dtype, as PyTorch computes them, so they round the same way.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from . import costs
from .forms import (
    DTYPES,
    Form,
    Kernel,
    Planner,
    Sizes,
    engine,
    looks_channels_last,
    mapping,
    require,
    require_finite,
    require_real,
)

Table = tuple[Any, Any]  # Each output's indices and weights. Without weights, one index is copied.
# From so many outputs in all and in a plane, a call gains more than the switch costs.
FEWEST, SHORTEST_PLANE = 1 << 15, 64
# A plan keeps about 50 bytes for each position along an axis, and takes as long to make them as
# PyTorch takes for a dozen rows. So a longer axis is served only if as many rows share it.
LONG_AXIS = 2048


def step_of(real: Any, size: int, out: int, scale: float | None) -> Any:
    """The distance between two outputs, in inputs."""
    return real(1 / scale) if scale and scale > 0 else real(size) / real(out)


def nearest(real: Any, size: int, out: int, _: bool, scale: float | None, offset: float) -> Table:
    """PyTorch's kernels round in several ways, so this declines where those would disagree."""
    centres = np.arange(out) + offset
    ways = [centres * step_of(each, size, out, scale) for each in (real, np.float32)]
    ways.append(ways[0].astype(real) - real(offset) + np.float64(offset))
    if not offset and out in (size, 2 * size):
        ways.append(centres * size / out)
    indices = np.minimum(np.array(ways, np.float32).astype(np.int64), size - 1)
    require((indices == indices[0]).all(), "a point lies between two pixels")
    return indices[0, :, None], None


def positions(real: Any, size: int, out: int, corners: bool, scale: float | None) -> Any:
    if corners:
        return np.arange(out, dtype=real) * (real(size - 1) / real(max(out - 1, 1)))
    require(out != size or not scale or scale == 1, "a scale that leaves the size as it is")
    # The product is not rounded, as in a fused multiply-add.
    return ((np.arange(out) + 0.5) * step_of(real, size, out, scale) - 0.5).astype(real)


def linear(real: Any, size: int, *rest: Any) -> Table:
    at = np.maximum(positions(real, size, *rest), 0)
    first = np.minimum(at.astype(np.int64), size - 1)
    share = np.minimum(at - first.astype(real), 1)
    return np.minimum(first[:, None] + [0, 1], size - 1), np.stack([1 - share, share], 1)


def cubic(real: Any, size: int, *rest: Any) -> Table:
    """Keys's kernel, with a = -0.75."""
    at, a = positions(real, size, *rest).astype(np.float64), -0.75
    require(at[-1] < size, "a scale that does not match the size")
    indices = np.floor(at).astype(np.int64)[:, None] + [-1, 0, 1, 2]
    d = abs(at[:, None] - indices)
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2)
    return indices.clip(0, size - 1), weights.astype(real)


def plan_tables(source: Tensor, x: Form, y: Form, tables: list[Table], gradient: bool) -> Kernel:
    kept = engine("resample", source).KeptResampler
    plan = kept(x.stand_in(), y.stand_in(), tables, gradient=gradient)
    apply = mapping(plan, x, y, source, gradient)
    if all(weights is None or weights.all() for _, weights in tables):
        return apply

    def apply_if_finite(source: Tensor, *_: object) -> Tensor:
        """The engine leaves out taps of weight 0. The smaller tensor shows if that could matter."""
        result = apply(source)
        require_finite(result if gradient else source)
        return result

    return apply_if_finite


def plan_resizing(
    rule: Callable[..., Table], axes: int, gradient: bool, source: Tensor, out: Sizes, *rest: Any
) -> Kernel:
    require_real(source)
    shape, rest = (rest[0], rest[1:]) if gradient else (source.shape, rest)
    corners, scales = (rest[0], rest[1:]) if rule in (linear, cubic) else (False, rest)
    require(source.ndim == len(shape) == axes + 2 and len(out) == axes and min(*shape, *out) > 0)
    last, real = looks_channels_last(source), DTYPES[source.dtype].type
    if gradient and (rule is cubic or (axes == 3 and rule is not linear)):
        last = False  # PyTorch gives these gradients in one layout only.
    x, y = Form(source.dtype, shape, last), Form(source.dtype, (*shape[:2], *out), last)
    longest = max(*shape[2:], *out)
    require(longest <= max(LONG_AXIS, y.size // longest), "no kernel for a few long rows")
    copies = rule not in (linear, cubic)
    costs.require_gain(y.size >= FEWEST and math.prod(out) >= SHORTEST_PLANE)
    costs.require_gain(y.size >= x.size or not gradient)
    costs.require_gain(not (copies and last and shape[1] >= costs.MANY))
    scales += (None,) * (axes - len(scales))
    tables = [
        rule(real, size, length, corners, scale)
        for size, length, scale in zip(shape[2:], out, scales, strict=True)
    ]
    return plan_tables(source, x, y, tables, gradient)


RULES: dict[str, Callable[..., Table]] = {
    **{f"upsample_nearest{axes}d": partial(nearest, offset=0) for axes in (1, 2, 3)},
    **{f"_upsample_nearest_exact{axes}d": partial(nearest, offset=0.5) for axes in (1, 2, 3)},
    **dict.fromkeys(["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"], linear),
    "upsample_bicubic2d": cubic,
}
PLANNERS: dict[str, Planner] = {}
for name, rule in RULES.items():
    PLANNERS[name] = partial(plan_resizing, rule, int(name[-2]), False)
    PLANNERS[f"{name}_backward"] = partial(plan_resizing, rule, int(name[-2]), True)
