"""The native steps of convolutions, and the choice between the two engines that have them.

The banded engine writes channels-last arrays, and runs chains. The general one has Winograd's
algorithm, and planar algorithms with pixels in the lanes, which suit very few output channels.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .epilogue import Epilogue
from .native import engine, is_real, shared
from .operators.window import Window
from .packable import Elements, rely_on
from .schedule import Scheduler
from .values import Value
from .views import Array, Fit, Order, View, channels_last, new_view, planar

# The banded engine's estimates count cycles, and the general one's the nanoseconds of this clock.
CYCLES_PER_NANOSECOND = 3.2
TRANSPOSED_BYTE = 0.08  # The nanoseconds that it takes to change an array's order.
COPIED_BYTE = 0.1  # Those that it takes to write a padded or upsampled copy, and to fetch it again.
# With fewer channels, the next layer is likely to want a planar input.
FEWEST_IN_LANES = 8


class Layer(NamedTuple):
    """One convolution or max pooling, with the options of the banded engine's `KeptLayer`."""

    weight: Value
    epilogue: Epilogue
    windows: tuple[Window, ...]
    groups: int
    extra: tuple[int, ...] | None = None  # Only a transposed layer has it.
    mode: str = "zeros"
    upsampling: tuple[int, ...] | int = 1
    pools: bool = False

    def options(self) -> dict[str, Any]:
        """What both engines take."""
        _, stride, pad, pad_end, dilation = zip(*self.windows, strict=True)
        window = {"stride": stride, "pad": pad, "pad_end": pad_end, "dilation": dilation}
        source = {"mode": self.mode, "upsampling": self.upsampling}
        return {**window, **source, "groups": self.groups, "adjustment": self.extra or 0}

    def banded_for(self, weight: Elements) -> Any:
        kept = engine("banded", weight.dtype).KeptLayer
        return kept(weight, transposed=self.extra is not None, pools=self.pools, **self.options())

    def banded(self) -> Any:
        assert self.weight.elements is not None
        key = "banded", self.weight.token, *self[2:]
        return shared(key, functools.partial(self.banded_for, self.weight.elements))

    def general(self) -> Any:
        def create() -> Any:
            direction = "forward" if self.extra is None else "backward"
            kept = engine("convolution", self.weight.dtype).KeptConvolution
            return kept(direction, self.weight.elements, **self.options())

        return shared(("convolution", self.weight.token, *self[2:]), create)


def stand_in(value: Value, order: Order) -> Array:
    return new_view(value.shape, value.dtype, order).stand_in()


def reordering_time(value: Value, order: Order, wanted: Order) -> float:
    """The nanoseconds that a dense array takes to get from one order to the other."""
    if order == wanted or value.shape[1] == 1 or value.size == value.shape[0] * value.shape[1]:
        return 0
    return value.size * value.dtype.itemsize * TRANSPOSED_BYTE


def usual_order(value: Value) -> Order:
    return planar(value.ndim) if value.shape[1] < FEWEST_IN_LANES else channels_last(value.ndim)


def banded_order(layer: Layer, y: Value) -> tuple[Order, Fit]:
    """How the banded engine takes the output and the residual of a chain that the layer ends."""
    if layer.weight.is_constant and layer.banded().has_few_outputs:
        return usual_order(y), Fit.ANY
    return channels_last(y.ndim), Fit.IMAGES


class Route(NamedTuple):
    """How a layer runs, and the nanoseconds that it takes on one thread."""

    time: float
    orders: tuple[Order, Order] | None = None  # Of the input and output, in the general engine.


def fastest_route(layer: Layer, x: Value, y: Value, given: Order) -> Route:
    """The engines round differently, so the choice is made for one thread, whatever the count."""
    flat, last = planar(x.ndim), channels_last(x.ndim)
    cycles, kept = engine("banded", x.dtype).chain_cycles, layer.banded()
    time = cycles([kept], x.shape, planar=given != last, threads=1)
    written = banded_order(layer, y)[0]
    best = Route(time / CYCLES_PER_NANOSECOND + reordering_time(y, written, usual_order(y)))
    depthwise = layer.groups == x.shape[1] == y.shape[1]
    pointwise = layer.groups == 1 and all(window.kernel == 1 for window in layer.windows)
    if (depthwise or (pointwise and layer.extra is None)) and given == usual_order(y) == last:
        return best
    if any(n >= window.stride for n, window in zip(layer.extra or (), layer.windows, strict=False)):
        return best  # The general engine lengthens an output by less than a stride.
    general = layer.general()
    source = last if given == last or layer.mode != "zeros" or layer.upsampling != 1 else flat
    for target in (flat, last):
        time = general.estimate(stand_in(x, source), stand_in(y, target))[1]
        time += reordering_time(y, target, usual_order(y))
        time += reordering_time(x, given, source)
        if time < best.time:
            best = Route(time, (source, target))
    return best


def result_views(
    scheduler: Scheduler, layer: Layer, node: Value, order: Order, fit: Fit = Fit.IMAGES
) -> list[View | None]:
    """The node's output, and its residual if it has one."""
    residual = scheduler.read(node.inputs[-1], order, fit) if layer.epilogue.residual else None
    return [scheduler.write(node, order, fit), residual]


def stand_ins(views: Sequence[View | None]) -> list[Array | None]:
    return [view and view.stand_in() for view in views]


def schedule_chain(
    scheduler: Scheduler, node: Value, layers: Sequence[Layer], gate: Value | None = None
) -> None:
    """The node's first input is the image, and its last any residual. The weights are constant."""
    kept, epilogues = [layer.banded() for layer in layers], [layer.epilogue for layer in layers]
    views = (
        scheduler.view(node.inputs[0]),
        *result_views(scheduler, layers[-1], node, *banded_order(layers[-1], node)),
        scheduler.read(gate, channels_last(node.ndim), Fit.IMAGES) if gate else None,
    )
    plan = engine("banded", node.dtype).KeptChain(kept, epilogues, *stand_ins(views))
    for layer, operator in zip(layers, kept, strict=True):
        rely_on(layer.weight.elements, operator.panels, repeated=operator.repeated_filters)
    scheduler.run(plan, *filter(None, views))


def convolve_once(layer: Layer, weight: Array, *arrays: Array) -> None:
    """Packs a weight that only this run knows. The arrays are those of a `KeptChain`."""
    chain = engine("banded", weight.dtype).KeptChain
    chain([layer.banded_for(weight)], [layer.epilogue], *arrays).run(*arrays)


def schedule_layer(scheduler: Scheduler, node: Value, layer: Layer) -> bool:
    x, last = node.inputs[0], channels_last(node.ndim)
    if not is_real(node.dtype) or not x.size:
        return False
    views: list[View | None]
    if not layer.weight.is_constant:
        views = [scheduler.view(layer.weight), scheduler.view(x)]
        views += result_views(scheduler, layer, node, last)
        function = functools.partial(convolve_once, layer)
        scheduler.call(function, *filter(None, views), algorithm="packed in each run")
        return True
    if layer.extra is not None and not np.isfinite(layer.weight.array).all():
        return False  # The banded engine pads a transposed layer's input, and 0 * inf is NaN.
    view = scheduler.view(x)
    given = last if view.strides[1] == 1 or x.shape[1] == 1 else planar(x.ndim)
    if orders := fastest_route(layer, x, node, given).orders:
        source, target = orders
        views = [scheduler.read(x, source, Fit.IMAGES)]
        views += result_views(scheduler, layer, node, target)
        plan = layer.general().reshape(*stand_ins(views), layer.epilogue)
        rely_on(layer.weight.elements, plan.panels, plan.panel_taps)
        scheduler.run(plan, *filter(None, views))
    else:
        schedule_chain(scheduler, node, [layer])
    return True
