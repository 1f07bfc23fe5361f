"""A network as its front end describes it: plain calls, with no shapes.

Values are numbered, and each is assigned once. One may be a *table*, which is a list of tensors or
of tables. Pickles hold this description, so a front end must go on understanding the operators and
attributes that it has ever written.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .packable import Elements, packable
from .values import TRACE, Trace, Value, constant
from .views import Array

# The one operator that belongs to no front end. Its inputs are a condition and then the inputs of
# the sources in its attributes "then" and "else".
IF = "if"


class Call(NamedTuple):
    operator: str
    inputs: tuple[int | None, ...]  # None stands for an optional input or output that is left out.
    outputs: tuple[int | None, ...]
    attributes: dict[str, Any]
    label: str  # What messages and timings call it.


class Lowering(NamedTuple):
    """What a front end's operator means.

    `function` takes the inputs as values and the attributes as keywords. It returns a value or a
    table, or a tuple of them for several outputs.
    """

    function: Callable[..., Any]
    # The inputs whose elements it needs, such as a shape. It gets arrays for them.
    static: tuple[int, ...] = ()
    # Whether its outputs are constants whatever its inputs hold.
    reads_shapes: bool = False
    # If so, `function` takes the attributes alone, and is called once. It returns the callable that
    # runs the call on arrays, whose `clear()` frees what it keeps.
    opaque: bool = False


LOWERINGS: dict[str, Lowering] = {}


@dataclass(frozen=True, eq=False)
class Source:
    """Weights belong in `constants`, not in attributes, so that programs share their packing."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    constants: dict[int, Elements]
    calls: tuple[Call, ...]
    # The inputs that are one integer or boolean, which a program may therefore take as constant.
    switches: tuple[int, ...] = ()
    values: dict[int, Value] = field(default_factory=dict, init=False, repr=False)

    def constant_values(self) -> dict[int, Value]:
        """Made once. A cached property would take a lock, which a forked child could find held."""
        if not self.values:
            self.values.update({n: constant(held) for n, held in self.constants.items()})
        return self.values

    def for_outputs(self, outputs: Iterable[int]) -> "Source":
        """The source of these values, without the calls and constants that they do not need."""
        outputs = tuple(outputs)
        needed: set[int | None] = set(outputs)
        calls = []
        for call in reversed(self.calls):
            if any(number is not None and number in needed for number in call.outputs):
                calls.append(call)
                needed.update(call.inputs)
        constants = {number: held for number, held in self.constants.items() if number in needed}
        return Source(self.inputs, outputs, constants, tuple(reversed(calls)), self.switches)

    def describe(self) -> dict[str, Any]:
        """The source in built-in types and arrays alone."""
        calls = [(*call[:3], branches(call, Source.describe), call.label) for call in self.calls]
        return {
            "inputs": self.inputs,
            "outputs": self.outputs,
            "constants": {number: np.asarray(held) for number, held in self.constants.items()},
            "calls": calls,
            "switches": self.switches,
        }

    @staticmethod
    def from_description(description: dict[str, Any]) -> "Source":
        return described(description, {})


def described(description: dict[str, Any], held: dict[int, Elements]) -> Source:
    """`held` has the arrays so far by their identity, so that branches go on sharing them."""
    calls = [Call(*fields) for fields in description["calls"]]
    convert = functools.partial(described, held=held)
    return Source(
        description["inputs"],
        description["outputs"],
        {n: held.setdefault(id(a), packable(a)) for n, a in description["constants"].items()},
        tuple(call._replace(attributes=branches(call, convert)) for call in calls),
        description.get("switches", ()),
    )


def branches(call: Call, convert: Callable[[Any], Any]) -> dict[str, Any]:
    """The call's attributes, with any branches converted."""
    if call.operator != IF:
        return call.attributes
    return {name: convert(branch) for name, branch in call.attributes.items()}


def chosen_branch(condition: Array) -> str:
    if condition.size != 1:
        raise ValueError(f"the condition has shape {condition.shape}, expected one element")
    return "then" if condition.item() else "else"


def assign(values: dict[Any, Any], call: Call, results: Any) -> None:
    results = results if isinstance(results, tuple) else (results,)
    for position, number in enumerate(call.outputs):
        if number is not None:
            values[number] = results[position]


def lower(call: Call, inputs: list[Any]) -> Any:
    if call.operator == IF:
        return tuple(trace(call.attributes[chosen_branch(inputs[0].array)], inputs[1:]))
    lowering = LOWERINGS[call.operator]
    for position in lowering.static:
        if position < len(inputs) and inputs[position] is not None:
            inputs[position] = inputs[position].array
    return lowering.function(*inputs, **call.attributes)


def trace(source: Source, inputs: Sequence[Any]) -> list[Any]:
    """The outputs' values. No call may be opaque, or need elements that only a run gives."""
    values: dict[int | None, Any] = {None: None}
    values.update(source.constant_values().items())
    values.update(zip(source.inputs, inputs, strict=True))
    state = TRACE.get() or Trace()
    token = TRACE.set(state)
    try:
        for call in source.calls:
            state.label = call.label
            try:
                assign(values, call, lower(call, [values[number] for number in call.inputs]))
            except (ValueError, TypeError, IndexError) as error:
                kind = next(k for k in (ValueError, TypeError, IndexError) if isinstance(error, k))
                raise kind(f"{call.label}: {error}") from error
    finally:
        TRACE.reset(token)
    return [values[number] for number in source.outputs]
