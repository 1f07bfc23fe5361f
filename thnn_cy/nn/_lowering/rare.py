"""An export's rules for the layers that a frozen network runs as they are."""

from typing import Any

import numpy as np

from ...graph.operators import portable
from ...graph.operators.convolution import Convolution
from ...graph.operators.elementwise import apply
from ...graph.operators.indexing import Gather
from ...graph.operators.matmul import Matmul
from ...graph.operators.rearranging import Transpose
from ...graph.operators.reductions import Reduce
from ...graph.operators.window import Window
from ...graph.sizes import checking
from ...graph.values import Value, constant
from .. import _contrast as contrast
from .._pairs import MM, MV, GRUFused, LSTMFused
from .._poolings import FeatureLPPooling
from .._quadratic import Bilinear, Euclidean
from .._recurrent import LSTM, VanillaRNN
from .._tables import MixtureTable
from .._values import axis_of, expect_rank, expect_table
from .arithmetic import linear
from .norms import power
from .portable import as_batch, norms
from .rules import affine, exports, reshape, sliced, squeezed, summed
from .tables import expect_arrays


def arrays(table: list[Value], count: int) -> list[Value]:
    expect_table(table, count)
    expect_arrays(table)
    return table


def expect_shape(x: Value, *shape: int) -> None:
    with checking():
        if x.shape != shape:
            raise ValueError(f"an input has shape {x.shape}, expected {shape}")


def multiplied(a: Value, b: Value, turn_a: bool, turn_b: bool) -> Value:
    expect_shape(b, *a.shape[:-2], *b.shape[-2:])
    turn = Transpose((*range(a.ndim - 2), a.ndim - 1, a.ndim - 2))
    return Matmul()(turn(a) if turn_a else a, turn(b) if turn_b else b)


@exports(MM)
def matrix_product(layer: Any, table: list[Value]) -> Value:
    a, b = arrays(table, 2)
    return multiplied(a, b, layer.transA, layer.transB)


@exports(MV)
def matrix_by_vector(layer: Any, table: list[Value]) -> Value:
    a, b = arrays(table, 2)
    return squeezed(multiplied(a, reshape(b, *b.shape, 1), layer.trans, False), b.ndim)


@exports(Bilinear)
def bilinear(layer: Any, table: list[Value], weight: Value, bias: Value | None = None) -> Value:
    (a, b), (outputs, first, second) = arrays(table, 2), weight.shape
    expect_shape(a, b.shape[0], first)
    products = linear(layer, b, reshape(weight, outputs * first, second))
    y = Matmul()(reshape(products, b.shape[0], outputs, first), reshape(a, *a.shape, 1))
    return affine(squeezed(y, 2), None, bias)


@exports(Euclidean)
def euclidean(_: Any, x: Value, weight: Value) -> Value:
    expect_rank(x, 1, 2)
    expect_shape(x, *x.shape[:-1], weight.shape[0])
    differences = apply("subtract", reshape(x, *x.shape, 1), weight)
    return squeezed(norms(differences, x.ndim - 1, 2), x.ndim - 1)


@exports(MixtureTable)
def mixture(layer: Any, table: list[Any]) -> Value:
    expect_table(table, 2)
    gates, experts = table
    expect_rank(gates, 1, 2)
    last = gates.ndim - 1

    def weighted(x: Value, shares: Value) -> Value:
        expect_shape(shares, *x.shape[: shares.ndim])
        return apply("multiply", x, reshape(shares, *shares.shape, *[1] * (x.ndim - shares.ndim)))

    if isinstance(experts, list):
        expect_shape(gates, *gates.shape[:last], len(experts))
        columns = (sliced(gates, last, slice(i, i + 1)) for i in range(len(experts)))
        shares = (reshape(column, *gates.shape[:last]) for column in columns)
        return summed(list(map(weighted, experts, shares)))
    order = list(range(experts.ndim))
    order.insert(last, order.pop(last if layer.dim is None else axis_of(experts, layer.dim)))
    return squeezed(Reduce("sum", (last,))(weighted(Transpose(tuple(order))(experts), gates)), last)


def blocks(x: Value, count: int, state: Value) -> list[Value]:
    """A recurrent cell's gates, each in the shape of its state."""
    width = state.shape[-1]
    expect_shape(x, *state.shape[:-1], count * width)
    return [sliced(x, x.ndim - 1, slice(i * width, (i + 1) * width)) for i in range(count)]


@exports(GRUFused)
def gru(_: Any, table: list[Value]) -> Value:
    *projected, state = arrays(table, 3)
    a, h = (blocks(x, 3, state) for x in projected)
    reset, update = (apply("sigmoid", apply("add", a[i], h[i])) for i in (0, 1))
    new = apply("tanh", apply("add", a[2], apply("multiply", reset, h[2])))
    return apply("add", new, apply("multiply", update, apply("subtract", state, new)))


@exports(LSTMFused)
def lstm(_: Any, table: list[Value]) -> list[Value]:
    input, hidden, cell = arrays(table, 3)
    expect_shape(hidden, *input.shape)
    gates = blocks(apply("add", input, hidden), 4, cell)
    i, f, c, o = map(apply, ("sigmoid", "sigmoid", "tanh", "sigmoid"), gates)
    cell = apply("add", apply("multiply", f, cell), apply("multiply", i, c))
    return [apply("multiply", o, apply("tanh", cell)), cell]


@exports(LSTM, VanillaRNN)
def recurrence(layer: Any, input: Any, weight: Value, bias: Value) -> Value:
    with checking():
        x, states = layer._unpack(input)
    return portable.Recurrence("lstm" if type(layer) is LSTM else "tanh")(x, weight, bias, *states)


@exports(FeatureLPPooling)
def feature_pooling(layer: Any, x: Value) -> Value:
    axis = int(bool(layer.batch_mode))
    expect_rank(x, *range(axis + 1, axis + 4))
    starts = np.arange(Window(layer.width, layer.stride).outputs(x.shape[axis])) * layer.stride
    taps = Gather(axis)(power(x, layer.power), constant(starts[:, None] + np.arange(layer.width)))
    return power(squeezed(Reduce("sum", (axis + 1,))(taps), axis + 1), 1 / layer.power)


def filtered(layer: Any, plane: Value) -> Value:
    for factor in layer._filters():
        windows = tuple(Window(n, 1, n // 2, n // 2) for n in factor.shape)
        plane = Convolution(windows)(plane, constant(factor[None, None], plane.dtype))
    return plane


@exports(
    contrast.SpatialSubtractiveNormalization,
    contrast.SpatialDivisiveNormalization,
    contrast.SpatialContrastiveNormalization,
)
def local_contrast(layer: Any, x: Value, kernel: Value) -> Value:
    y = as_batch(x, 4)
    expect_shape(y, y.shape[0], layer.nInputPlane, *y.shape[2:])
    over_planes = Reduce("mean", (1,))
    # A power of 0 gives a plane of ones that has the input's size, whatever that is.
    coverage = filtered(layer, apply("power", sliced(y, 1, slice(1)), 0))
    if not isinstance(layer, contrast.SpatialDivisiveNormalization):
        y = apply("subtract", y, apply("divide", filtered(layer, over_planes(y)), coverage))
    if isinstance(layer, contrast.Dividing):
        root = apply("sqrt", filtered(layer, over_planes(apply("multiply", y, y))))
        divisor = apply("divide", root, coverage)
        is_low = apply("less_equal", divisor, layer.threshold)
        y = apply("divide", y, apply("where", is_low, layer.thresval, divisor))
    return reshape(y, *x.shape)
