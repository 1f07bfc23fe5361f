"""Describes a network as a source, whose calls `_lowering` later spells in the graph's operators.

Containers are opened, and each use of a built-in layer becomes a call. Anything else is an opaque
call, and so is the smallest container round a write whose effect `_aliasing` cannot settle.
"""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..graph.packable import packable
from ..graph.source import Call, Source
from . import _containers as containers
from . import _shapes as shapes
from . import _tables as tables
from ._activations import InPlace, RReLU
from ._aliasing import Cell, Held, Unsettled, are_faithful, cells, joined, restore
from ._arithmetic import AddConstant, GradientReversal, L1Penalty, MulConstant
from ._dropout import Dropping
from ._graph import gModule
from ._language import LanguageModel
from ._layer import Kernel, Layer
from ._lowering.images import UNPOOLING, letters
from ._lowering.routing import FOLD, ITEM, MAP, TABLE, UNFOLD
from ._lowering.rules import LAYER, Fields, fields_of
from ._lp_pooling import SpatialLPPooling
from ._models import AuxiliaryLossTable, Inception, InplaceClip01, Maxout, TotalVariation
from ._module import GRADIENTS, Module, Output, Path
from ._opaque import OPAQUE
from ._outputs import dotted, paths_of
from ._poolings import Maxima, SpatialMaxUnpooling, VolumetricMaxUnpooling
from ._recurrent import TemporalAdapter
from ._storage import address
from ._values import Array, each, leaves

INPUT = 0
# The layers that heed `inplace`. A file may set it on others too.
OVERWRITING = InPlace, RReLU, Dropping, MulConstant, AddConstant, InplaceClip01, tables.Combining
PASSING = shapes.Identity, GradientReversal, L1Penalty, TotalVariation
REARRANGING = tables.SelectTable, tables.NarrowTable, tables.FlattenTable, tables.ZipTable


class Finished(Exception):
    """Every chosen output has been found."""


def kind_of(layer: Module) -> type[Module] | None:
    """The built-in class that computes what the layer does, if there is one."""
    kind, *others = (base for base in type(layer).__mro__ if base.__module__.startswith("thnn_cy."))
    return None if layer._is_custom() or not all(issubclass(kind, c) for c in others) else kind


def label_of(layer: Module, path: Path) -> str:
    return f"layer {dotted(path)}, {layer.describe()}" if path else layer.describe()


class Translator:
    """One pass over a network. Its methods take a layer's input as cells, and give its output."""

    fields_of = staticmethod(fields_of)

    def __init__(self, net: Module, wanted: Sequence[Path], linked: set[int]) -> None:
        """`linked` has the ids of the layers that must be opaque, as opaque ones refer to them."""
        self.wanted, self.linked, self.has_inplace = set(wanted), linked, net._holds_inplace()
        self.numbers = itertools.count(INPUT + 1)
        self.calls: list[Call] = []
        self.constants: dict[Any, tuple[int, Array]] = {}
        self.found: dict[Path, int] = {}  # The values of the wanted layers.
        self.poolings: dict[int, tuple[type[Module], Fields, int]] = {}  # Their latest inputs.
        self.kept: list[Cell] = []  # The outputs that linked layers keep, for others to read.
        with contextlib.suppress(Finished):
            self.visit(net, (), self.input())

    def input(self) -> Held:
        return Cell(INPUT, is_dense=True, is_original=True)

    def call(self, operator: str, inputs: Iterable[int], label: str, /, **attributes: Any) -> int:
        self.calls.append(Call(operator, tuple(inputs), (next(self.numbers),), attributes, label))
        number = self.calls[-1].outputs[0]
        assert number
        return number

    def read(self, held: Held, label: str) -> int:
        if isinstance(held, Cell):
            return held.read()
        return self.call(TABLE, [self.read(item, label) for item in held], label)

    def constant(self, array: Array, label: str) -> int:
        """Layers that share an array share its constant, even if one has it transposed."""
        if array.ndim == 2 and array.flags.f_contiguous and not array.flags.c_contiguous:
            swap = {"permutations": [[0, 1]]}
            return self.layer_call(shapes.Transpose, swap, self.constant(array.T, label), label)
        key = address(array), array.shape, array.strides, array.dtype
        if key not in self.constants:
            self.constants[key] = next(self.numbers), array
        return self.constants[key][0]

    def layer_call(self, kind: type[Module], fields: Fields, input: int, label: str) -> int:
        arrays = [name for name, value in fields.items() if isinstance(value, np.ndarray)]
        inputs = [input, *(self.constant(fields[name], label) for name in arrays)]
        fields = {name: value for name, value in fields.items() if name not in arrays}
        return self.call(LAYER, inputs, label, kind=kind, fields=fields, arrays=arrays)

    def visit(self, layer: Module, path: Path, input: Held) -> Held:
        before = {cell: cell.read() for cell in cells(input)}
        faithful = are_faithful(before)
        calls, found, kept = len(self.calls), len(self.found), len(self.kept)
        try:
            output = self.lower(layer, path, input)
            for cell in cells(output):
                cell.read()
        except Unsettled:
            del self.calls[calls:], self.kept[kept:]
            while len(self.found) > found:
                self.found.popitem()
            restore(before)
            output = self.opaque(layer, path, input, faithful)
        if path in self.wanted:
            self.found[path] = self.read(output, label_of(layer, path))
        if len(self.found) == len(self.wanted):
            raise Finished
        return output

    def child(self, layer: Module, path: Path, position: int, input: Held) -> Held:
        return self.visit(layer.modules[position], (*path, position), input)

    def wanted_inside(self, path: Path) -> list[Path]:
        depth = len(path)
        return sorted(each[depth:] for each in self.wanted - {path} if each[:depth] == path)

    def opaque(self, layer: Module, path: Path, input: Held, faithful: bool) -> Cell:
        given = cells(input)
        if layer._holds_inplace() and not faithful:
            raise Unsettled
        if references(layer) and any(cell.is_stale for cell in self.kept):
            raise Unsettled
        linked = [part for part in layer.listModules() if id(part) in self.linked]
        positions = {cell: position for position, cell in enumerate(given)}
        inputs = tuple(cell.read() for cell in given)
        inner = self.wanted_inside(path) if layer.modules else []
        outputs = tuple(next(self.numbers) for _ in range(1 + len(inner)))
        attributes = {
            "layer": layer,
            "path": path,
            "nesting": each(positions.get, input),
            "inner": inner,
            "first": self.has_inplace and INPUT in inputs,
            "linked": bool(linked),
        }
        self.calls.append(Call(OPAQUE, inputs, outputs, attributes, label_of(layer, path)))
        self.found |= {path + each: n for each, n in zip(inner, outputs[1:], strict=True)}
        fresh = layer._fresh and not layer.inplace and not layer._is_custom()
        aliases = [] if fresh else joined(given)
        if layer._overwrites_input():
            for cell in given:
                cell.spoil()
        if not all(map(is_unpooled, linked)):
            self.kept.append(Cell(outputs[0], aliases=aliases))
        dense = fresh and (isinstance(layer, Kernel) or all(cell.is_dense for cell in given))
        return Cell(outputs[0], False, dense, faithful or dense, aliases=aliases)

    def lower(self, layer: Module, path: Path, input: Held) -> Held:
        kind = kind_of(layer)
        if kind is None or id(layer) in self.linked:
            raise Unsettled
        if kind in PASSING:
            if kind is not shapes.Identity:
                self.leaf(layer, path, input)  # The call only checks that the input is an array.
            return input
        if kind in REARRANGING and (output := rearranged(layer, input)) is not None:
            return output
        return ROUTES.get(kind, Translator.leaf)(self, layer, path, input)

    def leaf(self, layer: Module, path: Path, input: Held) -> Held:
        kind, label, given = kind_of(layer), label_of(layer, path), cells(input)
        assert kind
        if (fields := self.fields_of(layer, kind)) is None:
            raise Unsettled
        if layer.inplace and isinstance(layer, OVERWRITING):
            return self.overwrite(layer, kind, fields, input, label)
        number = self.read(input, label)
        if is_unpooled(layer):
            self.poolings[id(layer)] = kind, fields, number
        number = self.layer_call(kind, fields, number, label)
        dense = all(cell.is_dense for cell in given)
        if layer._fresh or not isinstance(layer, Layer):
            return Cell(number, kind is not AuxiliaryLossTable, dense or isinstance(layer, Kernel))
        is_array = not issubclass(kind, (tables.SplitTable, *REARRANGING))
        dense = dense and kind not in (tables.SplitTable, shapes.Replicate)
        return Cell(number, is_array, dense, aliases=joined(given))

    def overwrite(
        self, layer: Module, kind: type[Module], fields: Fields, input: Held, label: str
    ) -> Cell:
        """An in-place layer. One on a list overwrites the first item, which must be known."""
        if isinstance(layer, tables.Combining) and not (
            isinstance(input, list) and isinstance(layer, tables.CAddTable)
        ):
            raise Unsettled
        target = input[0] if isinstance(input, list) and input else input
        # After a user's layer, running as it is keeps the layout for the opaque calls that follow.
        if not isinstance(target, Cell) or (target.is_original and not target.is_dense):
            raise Unsettled
        # In a sum, an item is read only after the earlier ones have been added to the first.
        later = input[2:] if kind is tables.CAddTable else []
        number = self.read(input[:2] if later else input, label)
        target = target.overwritten(self.layer_call(kind, fields, number, label))
        for item in later:
            number = self.read([target, item], label)
            target = target.overwritten(self.layer_call(kind, fields, number, label))
        return target

    def unpooling(self, layer: Any, path: Path, input: Held) -> Cell:
        """A pooling that has been opaque, or has not run, leaves this one opaque too."""
        if id(layer.pooling) not in self.poolings:
            raise Unsettled
        (kind, fields, pooled), label = self.poolings[id(layer.pooling)], label_of(layer, path)
        indices = self.layer_call(kind, fields | {"indices": True}, pooled, label)
        inputs = self.read(input, label), indices, pooled
        return Cell(self.call(UNPOOLING, inputs, label, axes=len(letters(layer))), True, True)

    def item(self, table: Held, index: int, count: int | None, label: str) -> Held:
        """Only a run refuses a table of the wrong length, as in the plain network."""
        if isinstance(table, list) and index < len(table) and count in (None, len(table)):
            return table[index]
        number = self.call(ITEM, [self.read(table, label)], label, index=index, count=count)
        given = cells(table)
        return Cell(number, is_dense=all(cell.is_dense for cell in given), aliases=joined(given))

    def items(self, table: Held, count: int, label: str) -> list[Held]:
        return [self.item(table, index, count, label) for index in range(count)]

    def join(self, kind: type[Module], dimension: int, outputs: list[Held], label: str) -> Cell:
        number = self.layer_call(
            kind, {"dimension": int(dimension)}, self.read(outputs, label), label
        )
        return Cell(number, True, all(cell.is_dense for cell in cells(outputs)))

    def sequence(self, layer: Module, path: Path, input: Held) -> Held:
        for position in range(len(layer.modules)):
            input = self.child(layer, path, position, input)
        return input

    def branches(self, layer: Module, path: Path, inputs: list[Held]) -> list[Held]:
        return [self.child(layer, path, position, item) for position, item in enumerate(inputs)]

    def concat_table(self, layer: Module, path: Path, input: Held) -> list[Held]:
        return self.branches(layer, path, [input] * len(layer.modules))

    def concat(self, layer: Any, path: Path, input: Held) -> Cell:
        centres = isinstance(layer, containers.DepthConcat)
        kind = containers.DepthConcat if centres else tables.JoinTable
        outputs = self.concat_table(layer, path, input)
        return self.join(kind, layer.dimension, outputs, label_of(layer, path))

    def parallel_table(self, layer: Module, path: Path, input: Held) -> list[Held]:
        label = label_of(layer, path)
        return self.branches(layer, path, self.items(input, len(layer.modules), label))

    def parallel(self, layer: Any, path: Path, input: Held) -> Cell:
        label, fields = label_of(layer, path), {"dimension": int(layer.inputDimension)}
        number = self.layer_call(tables.SplitTable, fields, self.read(input, label), label)
        outputs = self.parallel_table(layer, path, Cell(number, aliases=joined(cells(input))))
        return self.join(tables.JoinTable, layer.outputDimension, outputs, label)

    def map_table(self, layer: Module, path: Path, input: Held) -> Held:
        if self.wanted_inside(path) or not layer.modules:
            raise Unsettled
        if isinstance(input, list):
            return [self.child(layer, path, 0, item) for item in input]
        # The calls for one item go into the attributes of a call that makes them for each.
        label, start = label_of(layer, path), len(self.calls)
        if layer.modules[0]._overwrites_input():
            raise Unsettled
        if any(map(is_unpooled, layer.listModules())):
            raise Unsettled
        item = Cell(first := next(self.numbers), is_dense=input.is_dense, aliases=input.aliases)
        results = self.child(layer, path, 0, item)
        output, body = self.read(results, label), self.calls[start:]
        if any(call.operator == OPAQUE for call in body):
            raise Unsettled
        del self.calls[start:]
        made = {first, *(number for call in body for number in call.outputs)}
        captured = sorted({n for call in body for n in call.inputs if n is not None} - made)
        attributes = {"inputs": (first, *captured), "output": output}
        number = self.call(
            MAP, [input.read(), *captured], label, calls=list(map(tuple, body)), **attributes
        )
        dense = all(cell.is_dense for cell in cells(results))
        return Cell(number, is_dense=dense, aliases=joined(cells(results)))

    def folded(self, layer: Any, path: Path, input: Held) -> Held:
        """Bottle and Inception, which reshape their input and their output."""
        adds_batch = isinstance(layer, Inception)
        label, rank = label_of(layer, path), 4 if adds_batch else int(layer.nInputDim)
        whole = self.read(input, label)

        def view(operator: str, held: Held, *more: int) -> Cell:
            inputs, given = [self.read(held, label), *more], cells(held)
            number = self.call(operator, inputs, label, rank=rank, adds_batch=adds_batch)
            is_array = isinstance(held, Cell) and (held.is_array or operator == FOLD)
            return Cell(number, is_array, all(c.is_dense for c in given), aliases=joined(given))

        return view(UNFOLD, self.sequence(layer, path, view(FOLD, input)), whole)

    def lp_pooling(self, layer: Any, path: Path, input: Held) -> Held:
        if layer._power() is None:
            return self.sequence(layer, path, input)
        if self.wanted_inside(path) or layer._overwrites_input():
            raise Unsettled
        return self.leaf(layer, path, input)

    def graph(self, layer: Any, path: Path, input: Held) -> Held:
        label, values = label_of(layer, path), list[Held]()
        if layer.nInputs > 1:
            input = self.items(input, layer.nInputs, label)
        for position, parents, select in layer.steps:
            held = [values[parent] for parent in parents] or [input]
            value = held[0] if len(held) == 1 else held
            if select is not None:
                value = self.item(value, select, None, label)
            values.append(value if position is None else self.child(layer, path, position, value))
        return values[-1]


ROUTES: dict[type[Module], Callable[[Translator, Module, Path, Held], Held]] = {
    containers.Sequential: Translator.sequence,
    containers.Decorator: Translator.sequence,
    Maxout: Translator.sequence,
    LanguageModel: Translator.sequence,
    containers.ConcatTable: Translator.concat_table,
    containers.Concat: Translator.concat,
    containers.DepthConcat: Translator.concat,
    containers.ParallelTable: Translator.parallel_table,
    containers.Parallel: Translator.parallel,
    containers.MapTable: Translator.map_table,
    containers.Bottle: Translator.folded,
    TemporalAdapter: Translator.folded,
    Inception: Translator.folded,
    SpatialLPPooling: Translator.lp_pooling,
    gModule: Translator.graph,
    SpatialMaxUnpooling: Translator.unpooling,
    VolumetricMaxUnpooling: Translator.unpooling,
}


def rearranged(layer: Module, table: Held) -> Held:
    """The output of a layer that only moves items about, or None if only a run can tell it."""
    if not isinstance(table, list):
        return None
    if isinstance(layer, tables.FlattenTable) and not all(c.is_array for c in cells(table)):
        return None
    try:
        return layer.updateOutput(table)
    except (ValueError, TypeError, IndexError):
        return None


def is_unpooled(layer: Module) -> bool:
    return isinstance(layer, Maxima) and layer._unpooled


def references(layer: Module) -> set[int]:
    """The ids of the layers outside this one that it or its children hold as attributes."""
    parts, found = layer.listModules(), set[int]()
    for value in (value for part in parts for value in vars(part).values()):
        items = list(value.values()) if isinstance(value, dict) else leaves(value)
        found.update(id(item) for item in items if isinstance(item, Module))
    return found - set(map(id, parts))


def links(calls: list[Call]) -> set[int]:
    """The ids of the layers whose latest pass an opaque call may read, or leave for another."""
    found: set[int] = set()
    for layer in (call.attributes["layer"] for call in calls if call.operator == OPAQUE):
        found.update(references(layer), map(id, filter(is_unpooled, layer.listModules())))
    return found


def translate(net: Module, outputs: Iterable[Output] | None = None) -> Source:
    """The source of a copy of the network, in evaluate mode."""
    paths = [()] if outputs is None else paths_of(net, outputs)
    gradients = (vars(layer).get(name) for layer in net.listModules() for name in GRADIENTS)
    net = copy.deepcopy(net, dict.fromkeys(map(id, gradients))).evaluate()
    linked: set[int] = set()
    while not (more := links((translator := Translator(net, paths, linked)).calls)) <= linked:
        linked |= more
    if missing := [path for path in paths if path not in translator.found]:
        raise ValueError(f"layer {dotted(missing[0])} never runs")
    calls, numbers = translator.calls, tuple(translator.found[path] for path in paths)
    read = {number for call in calls for number in call.inputs}
    constants = {n: packable(array) for n, array in translator.constants.values() if n in read}
    source = Source((INPUT,), numbers, constants, tuple(calls))
    return source if outputs is None else source.for_outputs(numbers)
