"""The locally connected layer: a convolution with separate filters at each output position."""

from dataclasses import dataclass

import numpy as np

from ..native import engine, is_real
from ..schedule import Scheduler
from ..values import Operator, Type, Value
from ..views import Array, Fit, channels_last, planar
from .checks import check_images, float_dtype
from .window import Window


@dataclass(frozen=True)
class LocallyConnected(Operator):
    """The weight is (*positions, outputs, inputs, *kernel) and the bias (outputs, *positions).

    There is a window for each of one to three spatial axes. A weight that lies over padding is
    skipped, whatever it holds.
    """

    windows: tuple[Window, ...]

    def infer(self, x: Value, weight: Value, bias: Value) -> Type:
        check_images(x, len(self.windows))
        if any(window.dilation != 1 for window in self.windows):
            raise ValueError(f"the windows are {self.windows}, expected no dilation")
        size = tuple(w.outputs(n) for w, n in zip(self.windows, x.shape[2:], strict=True))
        expected = (*size, *bias.shape[:1], x.shape[1], *(w.kernel for w in self.windows))
        if weight.shape != expected or bias.shape[1:] != size or not weight.size:
            raise ValueError(
                f"weight and bias have shapes {weight.shape} and {bias.shape}, which misfit an "
                f"input of shape {x.shape}"
            )
        return Type((x.shape[0], *bias.shape), float_dtype(x, weight, bias))

    def evaluate(self, x: Array, weight: Array, bias: Array) -> Array:
        margins = [(window.pad, window.pad_end) for window in self.windows]
        inside, x = np.pad(np.ones(x.shape[2:], bool), margins), np.pad(x, [(0, 0)] * 2 + margins)
        y = np.repeat(bias[None].astype(np.float64), len(x), axis=0)
        for tap in np.ndindex(*(window.kernel for window in self.windows)):
            pixels = tuple(map(Window.tap, self.windows, tap, bias.shape[1:]))
            filters = np.where(inside[pixels][..., None, None], weight[..., *tap], 0)
            under: Array = x[:, :, *pixels]
            y += np.einsum("ni...,...oi->no...", under, filters, dtype=np.float64)
        return y

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        if not is_real(node.dtype):
            return False
        x, weight, bias = node.inputs
        order = channels_last(x.ndim)
        if scheduler.view(x).order != order:
            order = planar(x.ndim)
        views = (
            scheduler.read(x, order, Fit.IMAGES),
            scheduler.write(node, order, Fit.IMAGES),
            scheduler.read(weight, planar(weight.ndim)),
            scheduler.read(bias, tuple(axis - 1 for axis in order[1:])),
        )
        axes = [(window.stride, window.pad, window.pad_end) for window in self.windows]
        plan = engine("local", node.dtype).KeptLocal(*(view.stand_in() for view in views), axes)
        scheduler.run(plan, *views)
        return True
