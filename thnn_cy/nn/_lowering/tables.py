"""The rules for the layers that take lists apart, build them or combine their items."""

import functools
from typing import Any

import numpy as np

from ...graph.operators.checks import common_dtype
from ...graph.operators.elementwise import apply
from ...graph.operators.indexing import Gather
from ...graph.operators.product import Product
from ...graph.operators.rearranging import Concatenate
from ...graph.sizes import checking
from ...graph.values import Value
from .. import _tables as tables
from .._containers import DepthConcat
from .._models import AuxiliaryLossTable, ScaleTable
from .._values import axis_of, expect_rank, expect_table
from .rules import cast, lowers, reshape, sliced, squeezed, summed, when_evaluating
from .shapes import framed

PAIRWISE = {
    tables.CSubTable: "subtract",
    tables.CDivTable: "divide",
    tables.CMulTable: "multiply",
    tables.CMaxTable: "maximum",
    tables.CMinTable: "minimum",
}


def expect_arrays(table: list[Any]) -> None:
    if not table or any(isinstance(item, list) for item in table):
        raise TypeError("input is empty or nested, expected a list of arrays")


def alike(table: list[Value], real: bool = False) -> list[Value]:
    """The arrays in the first one's shape. With `real`, integers become float64, as in NumPy."""
    expect_arrays(table)
    dtype = np.result_type(common_dtype(table), 1.0) if real else common_dtype(table)
    with checking():  # An export takes the sizes that agree in its example to agree always.
        shape = table[0].shape
        return [cast(x if x.shape == shape else reshape(x, *shape), dtype) for x in table]


@lowers(tables.SelectTable, tables.NarrowTable, tables.FlattenTable, tables.ZipTable)
def rearranged(layer: Any, table: list[Any]) -> Any:
    """These never look inside an array, so the layer itself serves."""
    return layer.updateOutput(table)


@lowers(AuxiliaryLossTable, settings=when_evaluating)
def main_output(layer: Any, table: list[Any]) -> Any:
    return table[layer.i]


@lowers(tables.JoinTable)
def join(layer: Any, table: list[Value]) -> Value:
    expect_arrays(table)
    return Concatenate(axis_of(table[0], layer.dimension, layer.nInputDims))(*table)


@lowers(DepthConcat)
def join_centred(layer: Any, outputs: list[Value]) -> Value:
    expect_arrays(outputs)
    axis = axis_of(outputs[0], layer.dimension)
    lengths = zip(*(y.shape for y in outputs), strict=True)
    largest = [0 if i == axis else max(sizes) for i, sizes in enumerate(lengths)]

    def centred(y: Value) -> Value:
        spare = [0 if i == axis else n - y.shape[i] for i, n in enumerate(largest)]
        return framed(y, [(n // 2, n - n // 2) for n in spare])

    return Concatenate(axis)(*map(centred, outputs))


@lowers(tables.SplitTable)
def split(layer: Any, x: Value) -> list[Value]:
    axis = axis_of(x, layer.dimension, layer.nInputDims)
    return [squeezed(sliced(x, axis, slice(i, i + 1)), axis) for i in range(x.shape[axis])]


@lowers(tables.Index)
def index(layer: Any, table: list[Value]) -> Value:
    expect_table(table, 2)
    expect_arrays(table)
    expect_rank(table[1], 1)
    return Gather(axis_of(table[0], layer.dimension))(*table)


@lowers(tables.CAddTable)
def total(_: Any, table: list[Value]) -> Value:
    return summed(alike(table))


@lowers(tables.CAveTable)
def mean(_: Any, table: list[Value]) -> Value:
    """The sum itself may overflow."""
    return summed([apply("divide", item, len(table)) for item in alike(table, real=True)])


@lowers(*PAIRWISE)
def combined(layer: Any, table: list[Value]) -> Value:
    expect_table(table, layer._count or len(table))
    function = PAIRWISE[type(layer)]
    items = alike(table, real=function == "divide")
    if function == "multiply" and len(items) > 2:
        return Product()(*items)
    return functools.reduce(functools.partial(apply, function), items)


@lowers(ScaleTable)
def scale_planes(_: Any, table: list[Value]) -> Value:
    expect_table(table, 2)
    expect_arrays(table)
    images, factors = table
    expect_rank(images, 4)
    return apply("multiply", images, reshape(factors, *images.shape[:2], 1, 1))
