"""The matrix product."""

import math
from dataclasses import dataclass

from ..epilogue import Fusing
from ..native import engine, is_real, shared
from ..packable import Packable, rely_on
from ..schedule import Scheduler
from ..values import Type, Value
from ..views import Array, Fit, View, planar
from .checks import broadcast_shape, common_dtype
from .rearranging import Reshape, Transpose

MOST_AXES = 10  # The engine takes no more.
LARGEST_CACHED = 16 << 20


def read_matrices(scheduler: Scheduler, value: Value, axes: tuple[int, ...]) -> View:
    """A view in which one of these axes is contiguous: where the value lies, or else a copy."""
    view = scheduler.view(value)
    if any(view.strides[axis] == 1 or view.shape[axis] == 1 for axis in axes):
        return view
    return scheduler.read(value, planar(value.ndim))


def is_streamed(a: Value, b: Value) -> bool:
    """One sample waits for a large weight's bytes, so a packed copy would gain it nothing."""
    if not b.is_constant or b.ndim > 2 or a.size > a.shape[-1]:
        return False
    if b.size * b.dtype.itemsize <= LARGEST_CACHED:
        return False
    if isinstance(b.elements, Packable):
        return b.elements.view.fits((1, 0))
    return b.array.flags.f_contiguous


@dataclass(frozen=True)
class Matmul(Fusing):
    """`numpy.matmul` of operands with two or more axes. The epilogue runs along the columns."""

    def infer_plain(self, a: Value, b: Value) -> Type:
        if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-2]:
            raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
        return Type((*batch, a.shape[-2], b.shape[-1]), common_dtype([a, b]))

    def multiply_adds(self, *inputs: Value) -> int:
        return math.prod(self.infer_plain(*inputs[:2]).shape) * inputs[0].shape[-1]

    def channel_axis(self, ndim: int) -> int:
        return ndim - 1

    def evaluate_plain(self, a: Array, b: Array) -> Array:
        return a @ b

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        (a, b), residual = self.split(node.inputs)
        if not is_real(node.dtype) or not a.size or node.ndim > MOST_AXES:
            return False
        products = engine("fully_connected", node.dtype)
        views = [read_matrices(scheduler, a, (-1, -2))]
        if is_streamed(a, b):
            views.append(scheduler.read(b, (1, 0)))
            factor = views[1].stand_in()
        elif b.is_constant and b.size == b.shape[-2] * b.shape[-1]:
            weight = Transpose((1, 0))(Reshape(b.shape[-2:])(b))
            factor = shared(("matmul", b.token), lambda: products.KeptFullyConnected(weight.array))
            rely_on(weight.elements, factor.panels)
        else:
            views.append(read_matrices(scheduler, b, (-1, -2)))
            factor = views[1].stand_in()
        output = scheduler.write(node, planar(node.ndim), Fit.IMAGES)
        added = residual and read_matrices(scheduler, residual, (-1,))
        plan = products.KeptMatmul(
            views[0].stand_in(),
            factor,
            output.stand_in(),
            self.epilogue,
            added and added.stand_in(),
        )
        scheduler.run(plan, *views, output, *([added] if added else []))
        return True
