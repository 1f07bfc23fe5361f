"""The locally connected layer: a 2-D convolution with separate filters at each output position."""

from dataclasses import dataclass

import numpy as np

from ..native import engine, is_real
from ..schedule import Scheduler
from ..values import Operator, Type, Value
from ..views import Array, Fit, planar
from .checks import Window, check_images, float_dtype


@dataclass(frozen=True)
class LocallyConnected(Operator):
    """The weight is (oH, oW, outputs, inputs, kH, kW) and the bias (outputs, oH, oW).

    A weight that lies over padding is skipped, whatever it holds.
    """

    windows: tuple[Window, ...]

    def infer(self, x: Value, weight: Value, bias: Value) -> Type:
        check_images(x, 2)
        if len(self.windows) != 2 or any(window.dilation != 1 for window in self.windows):
            raise ValueError(f"the windows are {self.windows}, expected two without dilation")
        size = tuple(w.outputs(n) for w, n in zip(self.windows, x.shape[2:], strict=True))
        expected = (*size, *bias.shape[:1], x.shape[1], *(w.kernel for w in self.windows))
        if weight.shape != expected or bias.shape[1:] != size or not weight.size:
            raise ValueError(
                f"weight and bias have shapes {weight.shape} and {bias.shape}, which misfit an "
                f"input of shape {x.shape}"
            )
        return Type((x.shape[0], *bias.shape), float_dtype(x, weight, bias))

    def evaluate(self, x: Array, weight: Array, bias: Array) -> Array:
        (down, across), (height, width) = self.windows, bias.shape[1:]
        margins = [(window.pad, window.pad_end) for window in self.windows]
        inside, x = np.pad(np.ones(x.shape[2:], bool), margins), np.pad(x, [(0, 0)] * 2 + margins)
        y = np.tile(bias.astype(np.float64), (len(x), 1, 1, 1))
        for i, j in np.ndindex(weight.shape[4:]):
            tap = down.tap(i, height), across.tap(j, width)
            filters = np.where(inside[tap][..., None, None], weight[..., i, j], 0)
            y += np.einsum("nihw,hwoi->nohw", x[..., *tap], filters, dtype=np.float64)
        return y

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        if not is_real(node.dtype):
            return False
        x, *parameters = node.inputs
        views = (
            scheduler.read(x, planar(4), Fit.IMAGES),
            scheduler.write(node, planar(4), Fit.IMAGES),
            *(scheduler.read(value, planar(value.ndim)) for value in parameters),
        )
        axes = [(window.stride, window.pad, window.pad_end) for window in self.windows]
        plan = engine("local", node.dtype).KeptLocal(*(view.stand_in() for view in views), *axes)
        scheduler.run(plan, *views)
        return True
