"""Finds and applies the lowering of a call.

A lowering takes the slot of the result, and then the operator's arguments, with values for tensors.
PyTorch has already checked them, and worked out the result's shape and dtype. It refuses a call by
raising one of REFUSALS, as a keyword that it lacks does. It also serves the in-place operator.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch

from ....graph.values import TRACE, Trace, Value, constant
from ..slots import Call, Slot, found, replaced

Function = TypeVar("Function", bound=Callable[..., Any])

REFUSALS = NotImplementedError, LookupError, TypeError, ValueError
LOWERINGS: dict[str, Callable[..., Any]] = {}
# Their results depend on the memory round their input, or on none, or they change their statistics
# and do not declare it.
NEVER_FOLDED = "as_strided", "empty", "batch_norm", "instance_norm"


def lowers(*names: str) -> Callable[[Function], Function]:
    """A name is that of one overload, such as "max.dim", or stands for them all."""

    def register(function: Function) -> Function:
        LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register


def require(condition: object) -> None:
    if not condition:
        raise NotImplementedError


@functools.cache
def lowering_of(operator: Any) -> Callable[..., Any] | None:
    name, _, overload = operator.__name__.partition(".")
    name = name.removesuffix("_")
    if operator.namespace != "aten":
        return None
    return LOWERINGS.get(f"{name}.{overload}") or LOWERINGS.get(name)


def can_fold(call: Call, inputs: list[Value]) -> bool:
    """Whether PyTorch may compute the result once, while compiling."""
    operator = call.operator
    return (
        operator.namespace == "aten"
        and all(x.is_constant for x in inputs)
        and bool(found(Slot, call.result))
        and not call.written
        and torch.Tag.nondeterministic_seeded not in operator.tags
        and not any(word in operator.__name__ for word in NEVER_FOLDED)
    )


def folded(call: Call, arguments: Any, keywords: Any) -> list[Value]:
    arguments, keywords = replaced(
        Value, lambda x: torch.from_numpy(x.array.copy()), (arguments, keywords)
    )
    results = found(torch.Tensor, call.operator(*arguments, **keywords))
    return [constant(x.numpy(force=True).copy()) for x in results]


def lower(
    call: Call, values: Mapping[Slot, Value], stand_in: Callable[[Slot], Value] | None = None
) -> dict[Slot, Value]:
    """The values of the results that a lowering gives. A trial has `stand_in` for folding."""
    arguments, keywords = replaced(Slot, values.__getitem__, (call.arguments, call.keywords))
    slots, lowering = found(Slot, call.result), lowering_of(call.operator)
    token = TRACE.set(Trace(call.operator.__name__))
    try:
        if not lowering:
            raise NotImplementedError
        with np.errstate(all="ignore"):
            return checked(slots, lowering(call.result, *arguments, **keywords))
    except REFUSALS:
        require(can_fold(call, found(Value, (arguments, keywords))))
        results = list(map(stand_in, slots)) if stand_in else folded(call, arguments, keywords)
        return checked(slots, results)
    finally:
        TRACE.reset(token)


def checked(slots: list[Slot], results: Any) -> dict[Slot, Value]:
    values = dict(zip(slots, found(Value, results), strict=False))
    require(all((x.shape, x.dtype) == (slot.shape, slot.dtype) for slot, x in values.items()))
    return values
