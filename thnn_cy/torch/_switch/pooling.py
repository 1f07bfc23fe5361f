"""Plans max pooling, and average pooling with its gradient."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._operators import positions, positions_rounded_up
from . import costs
from .forms import (
    Form,
    Kernel,
    Planner,
    Sizes,
    engine,
    looks_channels_last,
    mapping,
    per_axis,
    require,
    require_real,
)

FEWEST = 1 << 13  # From so many inputs on, a call gains more than the switch costs.


def describe(
    axes: int,
    input: Tensor,
    last: bool,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> tuple[Form, Form, list[Any]]:
    """The forms of the input and the output, and the engine's window for each axis."""
    require_real(input)
    require(input.ndim == axes + 2, "no kernel for an input without a batch axis")
    options = [per_axis(sizes, axes) for sizes in (kernel, stride or kernel, padding, dilation)]
    windows, sizes = [], []
    for size, taps, step, pad, gap in zip(input.shape[2:], *options, strict=True):
        require(min(taps, step, gap) > 0 and 0 <= pad <= taps // 2)
        require(size >= gap * (taps - 1) + 1, "no kernel for a window larger than the input")
        sizes.append((positions_rounded_up if ceil_mode else positions)(size, taps, step, pad, gap))
        windows.append((taps, step, pad, pad, gap))
    x, y = (Form(input.dtype, (*input.shape[:2], *each), last) for each in (input.shape[2:], sizes))
    # With many channels last PyTorch is vectorised too, and loses only by rereading shared taps.
    overlaps = any(step < taps for taps, step, *_ in windows)
    costs.require_gain(x.size >= FEWEST and (not last or overlaps or x.shape[1] < costs.MANY))
    return x, y, windows


def plan_maxima(
    axes: int,
    input: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> Kernel:
    last = looks_channels_last(input)
    x, y, windows = describe(axes, input, last, kernel, stride, padding, dilation, ceil_mode)
    costs.require_gain(x.shape[-2] > 1 or y.shape[-1] > 1)  # not one long row
    places, read = Form(torch.int64, y.shape, last), x.reader(input)
    kept = engine("pooling", input).KeptPooling
    plan = kept("argmax", windows, x.stand_in(), y.stand_in(), places.stand_in())

    def pool(input: Tensor, *_: object) -> tuple[Tensor, Tensor]:
        input, output, indices = read(input), y.new(), places.new()
        plan.run_at(input.const_data_ptr(), output.data_ptr(), indices.data_ptr())
        return output, indices

    return pool


def plan_means(
    axes: int,
    grad: Tensor | None,
    input: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Kernel:
    """With `grad`, the kernel gives the input's gradient."""
    require(divisor is None, "no kernel for divisor_override")
    require_real(input, grad)
    last = axes == 2 and looks_channels_last(input)
    x, y, windows = describe(axes, input, last, kernel, stride, padding, (1,), ceil_mode)
    costs.require_gain(grad is None or max(y.shape[2:]) > 1)  # A global one's gradient is a fill.
    kind, kept = "padded mean" if count_padding else "mean", engine("pooling", input).KeptPooling
    plan = kept(kind, windows, x.stand_in(), y.stand_in(), gradient=grad is not None)
    return mapping(plan, x, y, input if grad is None else grad, grad is not None)


PLANNERS: dict[str, Planner] = {}
for axes in 2, 3:
    PLANNERS[f"max_pool{axes}d_with_indices"] = partial(plan_maxima, axes)
    PLANNERS[f"avg_pool{axes}d"] = partial(plan_means, axes, None)
    PLANNERS[f"avg_pool{axes}d_backward"] = partial(plan_means, axes)
