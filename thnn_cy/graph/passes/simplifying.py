"""Passes that remove needless work, and leave each pattern in one spelling for the later ones."""

from collections.abc import Hashable

from ..operators.elementwise import Cast, Elementwise, apply
from ..operators.indexing import Pad
from ..operators.rearranging import Broadcast, Concatenate, Reshape, Slice, Transpose
from ..operators.reductions import Reduce
from ..values import Graph, Value
from .matching import either_way, function_of, is_filled_with
from .rewriting import Readers, rewrite


def unchanged_input(node: Value) -> Value | None:
    """The input that a node merely hands on, if there is one."""
    x, *others = node.inputs
    match node.operator:
        case Reshape() | Broadcast() | Cast() | Pad() | Concatenate() | Reduce(squares=False):
            pass
        case Transpose(axes) if list(axes) == sorted(axes):
            pass
        case Slice(_, indices) if indices.step == 1:
            pass
        case Elementwise("add" | "subtract") if is_filled_with(others[0], 0):
            pass
        case Elementwise("multiply" | "divide" | "power") if is_filled_with(others[0], 1):
            pass
        case _:
            return None
    return x if (x.shape, x.dtype) == (node.shape, node.dtype) else None


def merged_views(node: Value) -> Value | None:
    x = node.inputs[0]
    match node.operator, x.operator:
        case Reshape(shape), Reshape():
            return Reshape(shape)(*x.inputs)
        case Transpose(outer), Transpose(inner):
            return Transpose(tuple(inner[axis] for axis in outer))(*x.inputs)
    return None


def sum_of_a_pair(node: Value) -> Value | None:
    """A sum along an axis of length 2, as in split attention, can be part of an expression."""
    match node.operator, node.inputs[0]:
        case Reduce("sum", (axis,), False), x if x.shape[axis] == 2 and x.dtype.kind == "f":
            return apply("add", *(Slice(axis, range(i, i + 1))(x) for i in range(2)))
    return None


def simpler_arithmetic(node: Value, readers: Readers) -> Value | None:
    function = function_of(node)
    if function is None or node.dtype.kind != "f":
        return None
    x = node.inputs[0]
    if function == "power" and x.shape == node.shape and is_filled_with(node.inputs[1], 2):
        return apply("multiply", x, x)
    for i, operand in enumerate(node.inputs):  # The function broadcasts its operands itself.
        if isinstance(operand.operator, Broadcast):
            result = apply(function, *node.inputs[:i], *operand.inputs, *node.inputs[i + 1 :])
            if result.shape == node.shape:
                return result
    for x, product in either_way(node, "add"):  # This is a residual squeeze-and-excitation.
        for same, gate in either_way(product, "multiply"):
            if same is x and readers[product] == 1 and gate.size < x.size:
                return apply("multiply", x, apply("add", gate, 1))
    return None


def simplify(graph: Graph) -> Graph:
    def rule(node: Value, readers: Readers) -> Value:
        while node.operator and (
            simpler := merged_views(node)
            or sum_of_a_pair(node)
            or simpler_arithmetic(node, readers)
        ):
            node = simpler
        return (node.operator and unchanged_input(node)) or node

    return rewrite(graph, rule)


def merge_duplicates(graph: Graph) -> Graph:
    """Computes once what several nodes compute from the same inputs."""
    first: dict[Hashable, Value] = {}

    def rule(node: Value, _: Readers) -> Value:
        return first.setdefault((node.operator, *[x.token or x for x in node.inputs]), node)

    return rewrite(graph, rule)


def nest_concatenations(graph: Graph) -> Graph:
    """Spells (a, b, c) as ((a, b), c) if the graph joins a and b anyway, as a DenseNet does.

    The smaller concatenation can then lie inside the larger, and neither is copied.
    """
    latest: dict[tuple[Concatenate, Value], tuple[tuple[Value, ...], Value]] = {}

    def rule(node: Value, _: Readers) -> Value | None:
        if not isinstance(node.operator, Concatenate):
            return None
        key, inputs = (node.operator, node.inputs[0]), node.inputs
        prefix, joined = latest.get(key, ((), node))
        if 1 < len(prefix) < len(inputs) and inputs[: len(prefix)] == prefix:
            node = node.operator(joined, *inputs[len(prefix) :])
        latest[key] = inputs, node
        return node

    return rewrite(graph, rule)
