"""Traces a network for the writers of ONNX files and of PyTorch modules."""

import itertools
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .._core.bridge import as_array
from ..graph.operators.indexing import Gather
from ..graph.operators.rearranging import Transpose
from ..graph.passes.exporting import prepare
from ..graph.portable import Portable, Weight, most_general, refusal
from ..graph.source import LOWERINGS, Lowering, Source, trace
from ..graph.values import Graph, Type, Value, constant, placeholder
from ._aliasing import Cell, Held
from ._arithmetic import GradientReversal
from ._frozen import Frozen
from ._lowering import portable, rare  # noqa: F401 (importing them registers their rules)
from ._lowering.rules import EXPORT_RULES, RULES, Fields, Rule, follow, reshape, with_settings
from ._lp_pooling import SpatialLPPooling
from ._module import Module, Path
from ._outputs import dotted
from ._storage import address, overlapping
from ._translation import ROUTES, Translator, kind_of, label_of
from ._values import Array, each, leaves

EXPORTED = "nn.Exported"
PARAMETERS, STATISTICS = ("weight", "bias"), ("running_mean", "running_var")


def name_of(path: Path) -> str:
    return dotted(path or (0,))


class Weights:
    """The network's parameters and running statistics. Those that share memory are one value."""

    def __init__(self, net: Module) -> None:
        self.owners: dict[Value, Weight] = {}
        self.views: dict[int, Value] = {}  # By the id of each layer's array.
        found = [
            Weight(f"{name_of(path)}.{field}", array, field in PARAMETERS)
            for path, layer in net.walk()
            for field in PARAMETERS + STATISTICS
            if isinstance(array := getattr(layer, field, None), np.ndarray)
        ]
        for group in overlapping([weight.array for weight in found]):
            self.add([found[position] for position in group])

    def add(self, group: list[Weight]) -> None:
        first = group[0].array
        if all(simple_view(placeholder(first.shape, first.dtype), first, w.array) for w in group):
            whole = first
        else:
            bounds = [byte_bounds(weight.array) for weight in group]
            low, high = min(pair[0] for pair in bounds), max(pair[1] for pair in bounds)
            whole = np.zeros((high - low) // first.itemsize, first.dtype)
        owner = placeholder(whole.shape, whole.dtype)
        self.owners[owner] = group[0]._replace(array=whole)
        for _, array, _ in group:
            if whole is first:
                self.views[id(array)] = simple_view(owner, first, array) or owner
            else:
                places = offsets(array, low)
                whole[places] = array
                self.views[id(array)] = Gather(0)(owner, constant(places))

    def value(self, array: Array) -> Value:
        return self.views.get(id(array)) or constant(array)


def simple_view(owner: Value, whole: Array, array: Array) -> Value | None:
    """The array as the whole of another, reshaped or transposed, if it is that."""
    if (address(array), array.size, array.dtype) != (address(whole), whole.size, whole.dtype):
        return None
    layout = array.shape, array.strides
    if layout == (whole.shape, whole.strides) or array.flags["C"] & whole.flags["C"]:
        return reshape(owner, *array.shape)
    if layout == (whole.T.shape, whole.T.strides):
        return Transpose(tuple(reversed(range(whole.ndim))))(owner)
    return None


def offsets(array: Array, start: int) -> Array:
    """How many elements past an address each of the array's lies."""
    distances = np.tensordot(array.strides, np.indices(array.shape), 1)
    return (address(array) - start + distances) // array.itemsize


def lower_exported(x: Any, layer: Module, rule: Rule, weights: dict[str, Value]) -> Any:
    return follow(rule, layer, x, weights)


LOWERINGS[EXPORTED] = Lowering(lower_exported)


def rule_for(kind: type[Module] | None) -> Rule | None:
    return EXPORT_RULES.get(kind) or RULES.get(kind) if kind else None


class Exporter(Translator):
    """Makes a source that has no opaque call and no constant, and that is never pickled."""

    def __init__(self, net: Module, example: Any) -> None:
        self.example, self.weights = example, Weights(net)
        self.inputs: list[int] = []
        self.remembering: set[int] = set()  # The ids of the recurrent layers that hold a state.
        super().__init__(net, [()], set())

    def input(self) -> Held:
        self.inputs = list(itertools.islice(self.numbers, len(leaves(self.example))))
        numbers = iter(self.inputs)
        return each(lambda _: Cell(next(numbers), True, True, True), self.example)

    @staticmethod
    def fields_of(layer: Module, kind: type[Module]) -> Fields | None:
        """A layer that freezing leaves alone for the sake of speed is exported all the same."""
        rule = rule_for(kind)
        return with_settings(layer, kind, rule.settings(layer) or {}) if rule else None

    def layer_call(self, kind: type[Module], fields: Fields, input: int, label: str) -> int:
        arrays = {name: array for name, array in fields.items() if isinstance(array, np.ndarray)}
        weights = {name: self.weights.value(array) for name, array in arrays.items()}
        layer = kind._of(fields | {"train": False})
        return self.call(
            EXPORTED, [input], label, layer=layer, rule=rule_for(kind), weights=weights
        )

    def lower(self, layer: Module, path: Path, input: Held) -> Held:
        if getattr(layer, "remember_states", False):
            if id(layer) in self.remembering:
                raise refusal(label_of(layer, path), "it remembers the states of its earlier use")
            self.remembering.add(id(layer))
        if kind_of(layer) is SpatialLPPooling:
            return self.sequence(layer, path, input)
        if kind_of(layer) is GradientReversal:
            return self.leaf(layer, path, input)
        return super().lower(layer, path, input)

    def opaque(self, layer: Module, path: Path, input: Held, faithful: bool) -> NoReturn:
        kind = kind_of(layer)
        if kind is None:
            reason = "it runs code of your own"
        elif isinstance(layer, Frozen):
            reason = "it is frozen, so use the network that it came from"
        elif hasattr(layer, "pooling"):
            reason = "its pooling does not run before it"
        elif kind in ROUTES or rule_for(kind):
            reason = "only a run can tell what an in-place layer overwrites, so turn `inplace` off"
        else:
            reason = "other frameworks have nothing like it"
        raise refusal(label_of(layer, path), reason)


def nested_like(nesting: Any, values: Iterator[Any]) -> Any:
    return each(lambda _: next(values), nesting)


def export(net: Module, example: Any) -> Portable:
    """Only the shapes and dtypes of the example matter."""
    if not isinstance(net, Module):
        raise TypeError(f"expected a network of thnn_cy.nn, not a {type(net).__name__}")
    example = each(as_array, example)
    types = [Type(array.shape, array.dtype.newbyteorder("=")) for array in leaves(example)]
    if not types or not all(shape and 0 not in shape for shape, _ in types):
        raise ValueError(
            "the example must be an array that has axes and elements, or a list of them"
        )
    exporter = Exporter(net, example)
    source = Source(tuple(exporter.inputs), (exporter.found[()],), {}, tuple(exporter.calls))
    nestings: dict[Graph, Any] = {}

    def tracer(inputs: list[Value]) -> Graph:
        (output,) = trace(source, inputs)
        values: list[Any] = leaves(output)
        nestings[graph := Graph(tuple(inputs), tuple(values))] = output
        return graph

    traced = most_general(tracer, types)
    graph = prepare(traced, set(exporter.weights.views.values()))
    return Portable(
        graph,
        nested_like(example, iter(graph.inputs)),
        nested_like(nestings[traced], itertools.count()),
        exporter.weights.owners,
        {label_of(layer, path): name_of(path) for path, layer in net.walk()},
    )
