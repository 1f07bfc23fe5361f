"""Turns a ModelProto into a Source whose calls are ONNX's own operators.

Values are numbered through the whole model, its branches included. What is unsupported is noted
against the value that it would give, so that it counts only if an output needs it.
"""

import graphlib
import itertools
import re
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import onnx

from ..graph.packable import Elements, packable
from ..graph.source import IF, Call, Source
from ..graph.views import Array
from .errors import FormatError, UnsupportedError
from .files import MOST_NESTING, TOO_DEEP, array_of, dtype_of, sparse_array_of
from .model import Model, TensorInfo
from .operators import OPERATORS
from .operators.registry import PREFIX

OLDEST_OPSET, NEWEST_OPSET = 7, 29  # The opsets that the lowerings are written for.
MOST_NODES = 1_000_000  # After local functions are inlined.

Attribute = onnx.AttributeProto
CONSTANT_DTYPES = {
    "value": None,
    "sparse_value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}
# What to tell the user if any of the things that are unsupported matches.
DIAGNOSES = {
    r"Quant|QLinear|Integer|\bQ[A-Z][a-z]|NBits|int[24] |float[468]e": "the model is quantised",
    r"float16 ": "the model is in half precision",
}


class Scope(NamedTuple):
    """Where a node stands: in a graph, or in one call of a local function."""

    numbers: MutableMapping[str, int | None]
    opset: int
    arguments: Mapping[str, Any]  # The AttributeProtos that the function was called with.
    prefix: str  # Of the labels.


def opset_of(proto: Any, default: int = 0) -> int:
    return next((o.version for o in proto.opset_import if o.domain in ("", "ai.onnx")), default)


def is_known_form(name: str, opset: int) -> bool:
    """Outside the known opsets, an operator must be the same as in the nearest of them."""
    nearest = min(max(opset, OLDEST_OPSET), NEWEST_OPSET)
    if opset == nearest:
        return True
    if not 1 <= opset <= onnx.defs.onnx_opset_version():
        return False
    try:
        ours, theirs = (onnx.defs.get_schema(name, n).since_version for n in (nearest, opset))
    except onnx.defs.SchemaError:
        return False
    return ours == theirs


def info_of(value: Any) -> TensorInfo:
    kind, tensor = value.type.WhichOneof("value"), value.type.tensor_type
    if kind not in (None, "tensor_type"):
        raise UnsupportedError(f"values of {kind.replace('_', ' ')}")
    shape = tuple(
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else axis.dim_param or None
        for axis in tensor.shape.dim
    )
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    return TensorInfo(value.name, dtype, shape if tensor.HasField("shape") else None)


def trimmed(numbers: list[int | None]) -> tuple[int | None, ...]:
    while numbers and numbers[-1] is None:
        numbers.pop()
    return tuple(numbers)


def in_order(calls: list[Call]) -> list[Call]:
    """The format asks for each node to follow its inputs, but not every exporter sees to that."""
    makers = {n: i for i, call in enumerate(calls) for n in call.outputs if n is not None}
    needs = {i: [makers[n] for n in call.inputs if n in makers] for i, call in enumerate(calls)}
    if all(maker < i for i, its_makers in needs.items() for maker in its_makers):
        return calls
    try:
        return [calls[i] for i in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        raise FormatError(f"{calls[error.args[1][0]].label} depends on its own result") from None


class Importer:
    def __init__(self, model: Any, origin: BinaryIO | None) -> None:
        self.origin, self.counter = origin, itertools.count()
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self.constants: dict[int, Array] = {}
        self.held: dict[int, Elements] = {}  # Branches that read one constant hold it together.
        self.lacking: dict[int | None, list[str]] = {}
        self.sizes: dict[tuple[Any, int], int] = {}

    def size(self, nodes: Sequence[Any], depth: int = 0) -> int:
        """How many nodes these come to once they are inlined. It refuses what is past a limit."""
        if depth > MOST_NESTING:
            raise FormatError(TOO_DEEP)
        total = len(nodes)
        for node in nodes:
            if (key := (node.domain, node.op_type, node.overload)) in self.functions:
                if (key, depth) not in self.sizes:
                    function = self.functions[key]
                    own = len(function.input) + len(function.output)
                    self.sizes[key, depth] = own + self.size(function.node, depth + 1)
                total += self.sizes[key, depth]
            for attribute in node.attribute:
                if attribute.type == Attribute.GRAPH:
                    total += self.size(attribute.g.node, depth + 1)
        if total > MOST_NODES:
            raise FormatError(f"it has more nodes than the limit of {MOST_NODES:,}")
        return total

    def define(self, name: str, scope: Scope) -> int:
        scope.numbers[name] = number = next(self.counter)
        return number

    def number(self, name: str, scope: Scope, reader: str) -> int | None:
        try:
            return scope.numbers[name] if name else None
        except KeyError:
            raise FormatError(f"{reader} needs {name!r}, which nothing gives") from None

    def add_graph(self, graph: Any, scope: Scope) -> list[Call]:
        tensors = [(tensor.name, array_of, tensor) for tensor in graph.initializer]
        tensors += [(t.values.name, sparse_array_of, t) for t in graph.sparse_initializer]
        for name, read, tensor in tensors:
            number = self.define(name, scope)
            try:
                self.constants[number] = read(tensor, self.origin)
            except UnsupportedError as error:
                self.lacking[number] = [str(error)]
        return in_order(self.add_nodes(graph.node, scope))

    def add_nodes(self, nodes: Sequence[Any], scope: Scope) -> list[Call]:
        names = [name for node in nodes for name in node.output if name]
        if len(set(names)) < len(names):
            raise FormatError("two of its nodes give values of the same name")
        outputs = [[self.define(n, scope) if n else None for n in node.output] for node in nodes]
        pairs = zip(nodes, outputs, strict=True)
        return [
            call for node, made in pairs if node.output for call in self.add_node(node, made, scope)
        ]

    def add_node(self, node: Any, outputs: list[int | None], scope: Scope) -> list[Call]:
        name, domain = node.op_type, node.domain
        label = f"{scope.prefix}{node.name or node.output[0]} ({name})"
        inputs = trimmed([self.number(each, scope, label) for each in node.input])
        given = {}
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                given[attribute.name] = attribute
            elif attribute.ref_attr_name in scope.arguments:
                given[attribute.name] = scope.arguments[attribute.ref_attr_name]
        call = Call(f"{PREFIX}{name}", inputs, tuple(outputs), {}, label)
        if self.functions and (function := self.functions.get((domain, name, node.overload))):
            return self.inline(function, call, given, scope)
        lacking: list[str] = []
        graphs = {key: a.g for key, a in given.items() if a.type == Attribute.GRAPH}
        if graphs:
            call = self.with_branches(call, graphs, scope, lacking)
        for key, attribute in given.items():
            try:
                if key not in graphs:
                    call.attributes[key] = self.setting(attribute)
            except UnsupportedError as error:
                lacking.append(str(error))
        if domain not in ("", "ai.onnx"):
            lacking.append(f"{domain}.{name}")
        elif name not in OPERATORS and name not in ("Constant", "If"):
            lacking.append(f"{name}")
        elif not is_known_form(name, scope.opset):
            lacking.append(f"{name} of opset {scope.opset}")
        elif name == "If":
            call = self.branching(call, len(inputs))
        elif name == "Constant":
            if not lacking:
                self.add_constant(call)
                return []
        else:
            call = self.checked(name, call, scope.opset, lacking)
        if lacking:
            self.lacking.update(dict.fromkeys(filter(lambda n: n is not None, outputs), lacking))
        return [call]

    def setting(self, attribute: Any) -> Any:
        match attribute.type:
            case Attribute.INT:
                return attribute.i
            case Attribute.INTS:
                return tuple(attribute.ints)
            case Attribute.FLOAT:
                return attribute.f
            case Attribute.FLOATS:
                return tuple(attribute.floats)
            case Attribute.STRING if attribute.name != "value_string":
                return attribute.s.decode(errors="replace")
            case Attribute.STRINGS if attribute.name != "value_strings":
                return tuple(text.decode(errors="replace") for text in attribute.strings)
            case Attribute.TENSOR:
                return array_of(attribute.t, self.origin)
            case Attribute.SPARSE_TENSOR:
                return sparse_array_of(attribute.sparse_tensor, self.origin)
        kind = Attribute.AttributeType.Name(attribute.type).lower()
        raise UnsupportedError(f"the {kind} attribute {attribute.name}")

    def checked(self, name: str, call: Call, opset: int, lacking: list[str]) -> Call:
        operator = OPERATORS[name]
        if name != "Split":  # Its outputs count even if they have no name.
            call = call._replace(outputs=trimmed(list(call.outputs)))
        lacking += [f"{name} {each}" for each in operator.objections(call, self.constants)]
        if name == "Cast" and not lacking:
            try:
                dtype_of(call.attributes["to"])
            except UnsupportedError as error:
                lacking.append(str(error))
        context = {"opset": opset, "outputs": len(call.outputs)}
        call.attributes.update({key: context[key] for key in operator.context})
        return call

    def add_constant(self, call: Call) -> None:
        try:
            ((key, elements),), (number,) = call.attributes.items(), call.outputs
            array = np.asarray(elements, CONSTANT_DTYPES[key])
            if array.dtype.kind not in "fiub":
                raise TypeError
        except (ValueError, TypeError, KeyError, OverflowError):
            raise FormatError(f"{call.label} does not hold one tensor") from None
        if number is not None:
            self.constants[number] = array

    def inline(self, function: Any, call: Call, given: dict[str, Any], outer: Scope) -> list[Call]:
        arguments = {attribute.name: attribute for attribute in function.attribute_proto} | given
        if any(attribute.type == Attribute.GRAPH for attribute in arguments.values()):
            self.lacking.update(
                {n: ["graphs passed to functions"] for n in call.outputs if n is not None}
            )
            return [call]
        if len(call.inputs) > len(function.input) or len(call.outputs) > len(function.output):
            raise FormatError(f"{call.label} has more inputs or outputs than its function")
        numbers = dict(itertools.zip_longest(function.input, call.inputs))
        scope = Scope(numbers, opset_of(function, outer.opset), arguments, f"{call.label:.200}/")
        calls = self.add_nodes(function.node, scope)
        for name, number in zip(function.output, call.outputs, strict=False):
            if number is not None:
                result = self.result(name, scope, call.label)
                calls.append(Call(f"{PREFIX}Identity", (result,), (number,), {}, call.label))
        return calls

    def result(self, name: str, scope: Scope, reader: str) -> int:
        number = self.number(name, scope, reader)
        if number is None:
            raise FormatError(f"{reader} leaves out one of its results")
        return number

    def source(self, calls: list[Call], outputs: list[int], lacking: list[str]) -> Source:
        """Its inputs are what it needs from outside. What it lacks is added to `lacking`."""
        calls = list(Source((), (), {}, tuple(calls)).for_outputs(outputs).calls)
        made = {number for call in calls for number in call.outputs}
        read = dict.fromkeys(
            [*(n for call in calls for n in call.inputs if n is not None), *outputs]
        )
        lacking += [each for number in read for each in self.lacking.get(number, ())]
        constants = {
            n: self.held.setdefault(n, packable(self.constants[n]))
            for n in read
            if n in self.constants
        }
        inputs = tuple(number for number in read if number not in made and number not in constants)
        return Source(inputs, tuple(outputs), constants, tuple(calls))

    def with_branches(
        self, call: Call, graphs: dict[str, Any], outer: Scope, lacking: list[str]
    ) -> Call:
        """The call with its graphs as attributes, and what they capture as further inputs."""
        sources = {}
        for key, graph in graphs.items():
            scope = outer._replace(numbers=ChainMap({}, outer.numbers))
            own = {self.define(value.name, scope) for value in graph.input}
            calls = self.add_graph(graph, scope)
            outputs = [self.result(value.name, scope, call.label) for value in graph.output]
            sources[key] = self.source(calls, outputs, lacking)
            if call.operator == f"{PREFIX}If" and own.intersection(sources[key].inputs):
                raise FormatError(f"a branch of {call.label} has inputs")
        captured = tuple(dict.fromkeys(n for source in sources.values() for n in source.inputs))
        branches = {
            key: Source(captured, s.outputs, s.constants, s.calls) for key, s in sources.items()
        }
        return call._replace(inputs=call.inputs + captured, attributes=branches)

    def branching(self, call: Call, own_inputs: int) -> Call:
        branches = {key: call.attributes.get(f"{key}_branch") for key in ("then", "else")}
        if own_inputs != 1 or not all(
            isinstance(branch, Source) and len(branch.outputs) == len(call.outputs)
            for branch in branches.values()
        ):
            raise FormatError(f"{call.label} needs a condition, and two branches for its outputs")
        return call._replace(operator=IF, attributes=branches)


def refusal(lacking: list[str]) -> UnsupportedError:
    listed = ", ".join(sorted(set(lacking)))
    reasons = [text for pattern, text in DIAGNOSES.items() if re.search(pattern, listed)]
    advice = f"{reasons[0]}, so use its float32 version. " if reasons else ""
    return UnsupportedError(f"{advice}thnn_cy does not support: {listed}")


def imported(model: Any, origin: BinaryIO | None, wanted: Iterable[str] | None) -> Model:
    graph, importer = model.graph, Importer(model, origin)
    lacking: list[str] = []
    importer.size(graph.node)
    scope = Scope({}, opset_of(model), {}, "")
    # Old files list their weights among the inputs.
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {tensor.values.name for tensor in graph.sparse_initializer}
    inputs = {value.name: value for value in graph.input if value.name not in weights}
    numbers = tuple(importer.define(name, scope) for name in inputs)
    calls = importer.add_graph(graph, scope)
    names = [value.name for value in graph.output] if wanted is None else chosen(wanted, scope)
    if not names:
        raise FormatError("it has no outputs")
    source = importer.source(
        calls, [importer.result(n, scope, "the model") for n in names], lacking
    )
    values = itertools.chain(() if wanted is None else graph.value_info, graph.input, graph.output)
    described = {value.name: value for value in values}
    infos = {}
    for name in (*inputs, *names):
        try:
            value = inputs.get(name) or described.get(name)
            infos[name] = info_of(value) if value else TensorInfo(name, None, None)
        except UnsupportedError as error:
            lacking.append(str(error))
    if lacking:
        raise refusal(lacking)
    switches = tuple(n for n, name in zip(numbers, inputs, strict=True) if is_switch(infos[name]))
    return Model(
        Source(numbers, source.outputs, source.constants, source.calls, switches),
        [infos[name] for name in inputs],
        [infos[name] for name in names],
        metadata_of(model),
    )


def is_switch(info: TensorInfo) -> bool:
    return info.shape in ((), (1,)) and info.dtype is not None and info.dtype.kind in "iub"


def chosen(wanted: Iterable[str], scope: Scope) -> list[str]:
    names = [wanted] if isinstance(wanted, str) else list(wanted)
    if not names:
        raise ValueError("outputs is empty, expected the names of values")
    if unknown := [name for name in names if name not in scope.numbers]:
        raise ValueError(f"the model has no values named {unknown}")
    return names


def metadata_of(model: Any) -> dict[str, Any]:
    """The keys are the names of ONNX Runtime's ModelMetadata."""
    return {
        "custom_metadata_map": {entry.key: entry.value for entry in model.metadata_props},
        "description": model.doc_string,
        "domain": model.domain,
        "graph_description": model.graph.doc_string,
        "graph_name": model.graph.name,
        "producer_name": model.producer_name,
        "version": model.model_version,
    }
