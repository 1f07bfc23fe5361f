"""Registers lowerings, and checks a node against its lowering's signature.

The signature is all that describes an operator. Inputs come before the `/` and attributes after the
`*`. A parameter between them is an attribute in old opsets and an input in new ones. The defaults
are the specification's, and the annotations say what is accepted:

- `Value` is a tensor. An input of any other type is static: its elements are needed to compile.
- `Literal` lists the settings that are supported.

A lowering with the keyword `opset` gets the model's, and one with `outputs` gets their number.

A limit that the signature cannot express goes in a function, `objections`, so that it too is
reported at load. That takes the inputs, each an array if it is a constant and otherwise None, and
the attributes that the node has. It yields the words that follow the operator's name in the error.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from ...graph.source import LOWERINGS, Call, Lowering
from ...graph.values import Value
from ...graph.views import Array

Ints = tuple[int, ...]
Floats = tuple[float, ...]
Flag = Literal[0, 1]
Objections = Callable[..., Iterable[str]]
Function = TypeVar("Function", bound=Callable[..., Any])

PREFIX = "onnx."
CONTEXT = ("opset", "outputs")
# Far more than fits in memory, and far less than overflows the engines' arithmetic on sizes.
MOST_ELEMENTS = 1 << 40


def alternatives(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def accepts(annotation: Any, setting: Any) -> bool:
    origin = get_origin(annotation)
    if origin in (Union, UnionType):
        return any(accepts(alternative, setting) for alternative in get_args(annotation))
    if origin is Literal:
        return isinstance(setting, int | str) and setting in get_args(annotation)
    if origin is tuple:
        kind = get_args(annotation)[0]
        return isinstance(setting, tuple) and all(accepts(kind, item) for item in setting)
    return isinstance(setting, origin or annotation)


def static_argument(parameter: inspect.Parameter, array: Array) -> Any:
    if parameter.annotation not in (Ints, Floats):
        return array
    kinds, expected = ("iu", "integers") if parameter.annotation == Ints else ("f", "floats")
    if array.ndim > 1 or (array.size and array.dtype.kind not in kinds):
        raise TypeError(
            f"{parameter.name} is {array.dtype} of shape {array.shape}, "
            f"expected a list of {expected}"
        )
    return tuple(array.reshape(-1).tolist())


class Operator:
    def __init__(
        self, function: Callable[..., Any], most_outputs: float, own_objections: Objections | None
    ) -> None:
        self.function, self.most_outputs = function, most_outputs
        self.own_objections = own_objections
        parameters = inspect.signature(function).parameters.values()
        self.inputs = [p for p in parameters if p.kind < p.VAR_POSITIONAL]
        self.variadic = any(p.kind == p.VAR_POSITIONAL for p in parameters)
        named = {
            p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }
        self.attributes = {name: p for name, p in named.items() if name not in CONTEXT}
        self.context = [name for name in CONTEXT if name in named]
        self.required = [
            p.name for p in (*self.inputs, *self.attributes.values()) if p.default is p.empty
        ]
        self.static = tuple(
            i for i, p in enumerate(self.inputs) if Value not in alternatives(p.annotation)
        )

    def objections(self, call: Call, constants: Mapping[Any, Array]) -> list[str]:
        """What keeps a node from being lowered, each as the words after the operator's name."""
        misfits = list(self.misfits(call.inputs, len(call.outputs), call.attributes))
        if misfits or not self.own_objections:
            return misfits
        return list(self.own_objections(*map(constants.get, call.inputs), **call.attributes))

    def misfits(
        self, inputs: Sequence[int | None], outputs: int, attributes: dict[str, Any]
    ) -> Iterator[str]:
        if outputs > self.most_outputs:
            yield f"with {outputs} outputs"
        if len(inputs) > len(self.inputs) and not self.variadic:
            yield f"with {len(inputs)} inputs"
        elif None in inputs[len(self.inputs) :]:
            yield "with an input left out"
        given = [p.name for p in self.inputs[: len(inputs)]]
        for name, setting in attributes.items():
            if name not in self.attributes or name in given:
                yield f"with the attribute {name}"
            elif not accepts(self.attributes[name].annotation, setting):
                yield f"with {name}={setting!r:.60}"
        present = [name for name, n in zip(given, inputs, strict=False) if n is not None]
        yield from (
            f"without {n}" for n in self.required if n not in present and n not in attributes
        )

    def __call__(self, *inputs: Any, **attributes: Any) -> Any:
        arguments = list(inputs)
        for position in self.static:
            if position < len(inputs):
                parameter, array = self.inputs[position], inputs[position]
                absent = array is None
                arguments[position] = (
                    parameter.default if absent else static_argument(parameter, array)
                )
        results = self.function(*arguments, **attributes)
        for result in results if isinstance(results, tuple) else (results,):
            if math.prod(filter(None, result.shape)) > MOST_ELEMENTS:
                raise ValueError(f"the result would have shape {result.shape}, which is too large")
        return results


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str,
    most_outputs: float = 1,
    reads_shapes: bool = False,
    objections: Objections | None = None,
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        lowering = OPERATORS[name] = Operator(function, most_outputs, objections)
        LOWERINGS[PREFIX + name] = Lowering(lowering, lowering.static, reads_shapes)
        return function

    return register
