"""Moves elementwise nodes into the epilogue of the operator before them."""

import math

import numpy as np

from ..epilogue import ACTIVATIONS, Epilogue, Fusing
from ..operators.checks import with_rank
from ..operators.rearranging import Reshape, Transpose
from ..values import Graph, Value, changed
from ..views import Array, Shape
from .matching import function_of
from .rewriting import Readers, rewrite

COMMUTATIVE = ("add", "multiply", "minimum", "maximum")
MOST_VIEWS = 3  # How many reshapes and transposes may lie between the two.


def by_channel(operand: Value, shape: Shape, axis: int) -> Array | None:
    """A constant's element for each channel, if it varies along no other axis."""
    own = with_rank(operand.shape, len(shape))
    if not operand.is_constant or operand.size != own[axis]:
        return None
    vector = np.empty(shape[axis], operand.dtype)
    vector[:] = operand.array.reshape(-1)
    return vector


def with_affine(e: Epilogue, function: str, vector: Array) -> Epilogue | None:
    if e.residual == "after":
        return None
    early = e.is_linear and not e.residual
    scale, bias = (e.scale, e.bias) if early else (e.output_scale, e.output_bias)
    try:
        with np.errstate(all="raise"):  # The merged constants must be in range.
            if function in ("add", "subtract"):
                term = vector if function == "add" else -vector
                bias = term if bias is None else bias + term
            else:
                combine = np.multiply if function == "multiply" else np.divide
                scale = combine(1 if scale is None else scale, vector)
                bias = None if bias is None else combine(bias, vector)
    except FloatingPointError:
        return None
    if early:
        return changed(e, scale=scale, bias=bias)
    return changed(e, output_scale=scale, output_bias=bias)


def extended(
    e: Epilogue, function: str, operand: Value | None, y: Value, axis: int
) -> Epilogue | None:
    """The epilogue that goes on to compute function(y, operand)."""
    if operand is None:
        return (
            changed(e, activation=function) if function in ACTIVATIONS and e.can_activate else None
        )
    vector = by_channel(operand, y.shape, axis) if function not in ("power", "elu") else None
    if vector is None:
        if function == "add" and operand.shape == y.shape and not e.residual:
            return changed(e, residual="before" if e.is_linear else "after")
    elif function in ("minimum", "maximum"):
        bound, pick = operand.number, min if function == "minimum" else max
        if bound is not None and not math.isnan(bound) and e.can_activate:
            return changed(e, low=pick(e.low, bound), high=pick(e.high, bound))
    elif np.isfinite(vector).all():
        if function == "leaky":
            return changed(e, slopes=vector) if e.is_linear else None
        return with_affine(e, function, vector)
    return None


def before_view(view: Value, operand: Value) -> Value | None:
    """The operand as it has to be if the function comes before a reshape or a transpose."""
    (x,) = view.inputs
    own = with_rank(operand.shape, view.ndim)
    if operand.size == 1:
        return Reshape(())(operand)
    if isinstance(view.operator, Transpose):
        operand = operand if operand.shape == own else Reshape(own)(operand)
        return Transpose(tuple(map(view.operator.axes.index, range(view.ndim))))(operand)
    if [n for n in x.shape if n != 1] != [n for n in view.shape if n != 1]:
        return None
    lengths = (length for length, whole in zip(own, view.shape, strict=True) if whole != 1)
    return Reshape(tuple(1 if n == 1 else next(lengths) for n in x.shape))(operand)


def absorbed(
    y: Value, function: str, operand: Value | None, readers: Readers, views: int = MOST_VIEWS
) -> Value | None:
    """function(y, operand), as the work of the node that computes y."""
    operator = y.operator
    if readers[y] > 1:
        return None
    if isinstance(operator, Reshape | Transpose) and views:
        moved = operand and before_view(y, operand)
        if operand and not moved:
            return None
        inner = absorbed(y.inputs[0], function, moved, readers, views - 1)
        return inner and operator(inner)
    if not isinstance(operator, Fusing) or not operator.takes_epilogue(y):
        return None
    epilogue = extended(operator.epilogue, function, operand, y, operator.channel_axis(y.ndim))
    if epilogue is None:
        return None
    residual = [operand] if operand and epilogue.residual != operator.epilogue.residual else []
    return y.remade(changed(operator, epilogue=epilogue), (*y.inputs, *residual))


def fuse(node: Value, readers: Readers) -> Value | None:
    function = function_of(node)
    if not function or node.dtype.kind != "f" or len(node.inputs) > 2 or not node.size:
        return None
    for y, *operand in (node.inputs, node.inputs[::-1])[: 1 + (function in COMMUTATIVE)]:
        if y.shape == node.shape and (
            result := absorbed(y, function, operand[0] if operand else None, readers)
        ):
            return result
    return None


def fuse_epilogues(graph: Graph) -> Graph:
    return rewrite(graph, fuse)
