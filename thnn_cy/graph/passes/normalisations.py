"""Recognises the normalisations that exporters spell as several nodes."""

from collections.abc import Iterator

from ..operators.elementwise import apply
from ..operators.norms import Normalize
from ..operators.rearranging import Reshape
from ..operators.reductions import Reduce
from ..values import Graph, Value, changed
from .matching import either_way, function_of, with_scalar
from .rewriting import Readers, rewrite


def divisions_by_a_root(node: Value) -> Iterator[tuple[Value, Value]]:
    """Each (a, b) for which the node is a / sqrt(b)."""
    if function_of(node) == "divide" and function_of(root := node.inputs[1]) == "sqrt":
        yield node.inputs[0], root.inputs[0]
    for a, factor in either_way(node, "multiply"):
        if function_of(factor) == "power" and factor.inputs[1].number == -0.5:
            yield a, factor.inputs[0]
        elif function_of(factor) == "divide" and factor.inputs[0].number == 1:
            yield from ((a, b) for _, b in divisions_by_a_root(factor))


def standardised(node: Value) -> Value | None:
    for centred, radicand in divisions_by_a_root(node):
        if function_of(centred) != "subtract" or centred.shape != node.shape:
            continue
        x, mean = centred.inputs
        variance, epsilon = with_scalar(radicand, "add") or (radicand, 0)
        if (
            isinstance(mean.operator, Reduce)
            and mean.operator.kind == "mean"
            and mean.inputs == (x,)
            and variance.operator == mean.operator
            and (centred, centred) in either_way(variance.inputs[0], "multiply")
        ):
            return Normalize(tuple(sorted(mean.operator.axes)), epsilon)(x)
    return None


def grouped(node: Value) -> Value | None:
    """A group norm, spelt as a norm of each row of a reshaped image."""
    match node:
        case Value(
            Reshape(), (Value(Normalize(axes, epsilon, 1), (Value(Reshape(), (x,)) as rows,)),)
        ):
            if (
                x.shape == node.shape
                and min(x.ndim, rows.ndim) > 2
                and axes == tuple(range(2, rows.ndim))
                and rows.shape[0] == x.shape[0]
                and x.size
                and x.shape[1] % rows.shape[1] == 0
            ):
                return Normalize(tuple(range(1, x.ndim)), epsilon, rows.shape[1])(x)
    return None


def by_instance(node: Value, readers: Readers) -> Value | None:
    """The norm of a sequence looks like a layer norm, until a factor for each channel tells."""
    for y, factor in either_way(node, "multiply"):
        norm = y.operator
        if (
            isinstance(norm, Normalize)
            and norm == Normalize((2,), norm.epsilon)
            and y.ndim == 3
            and readers[y] == 1
            and y.shape[1] > 1
            and factor.shape[-2:] == (y.shape[1], 1)
        ):
            instances = Normalize((1, 2), norm.epsilon, y.shape[1])
            return apply("multiply", y.remade(instances, y.inputs), factor)
    return None


def recognise_normalisations(graph: Graph) -> Graph:
    """Runs before any epilogue is filled."""

    def rule(node: Value, readers: Readers) -> Value | None:
        if isinstance(node.operator, Reshape):
            return grouped(node)
        if function_of(node) not in ("divide", "multiply") or node.dtype.kind != "f":
            return None
        return standardised(node) or by_instance(node, readers)

    return rewrite(graph, rule)


def reduce_squares(graph: Graph) -> Graph:
    """Squares the terms of a sum on the way, for the norms that have no operator of their own."""

    def rule(node: Value, readers: Readers) -> Value | None:
        total, terms = node.operator, node.inputs[0]
        if not isinstance(total, Reduce) or total.kind not in ("sum", "mean") or total.squares:
            return None
        if function_of(terms) != "multiply" or terms.dtype.kind != "f" or readers[terms] > 1:
            return None
        a, b = terms.inputs
        return node.remade(changed(total, squares=True), (a,)) if a is b else None

    return rewrite(graph, rule)
