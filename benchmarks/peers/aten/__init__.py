"""PyTorch on the same arrays, for the mode `operators`: one module for each group of cases.

A module's `OPERATORS` maps an operator's name to a function that takes the case's arguments, as
tensors under THNN's names, and returns a contender for each pass. Backward passes call aten's
kernels without autograd, and no array is given another layout beforehand.
"""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from .. import Contender, Results, Values
from ..pytorch import Passes, as_is, aten, axes, plain, start

__all__ = ["Passes", "Values", "aten", "axes", "plain", "seen_as"]


def seen_as(view: Callable[[Any], Any], function: Callable[..., Any], *arguments: Any) -> Contender:
    """Like `plain`, for results that differ from ours in number, order or layout.

    `view` is not timed. It turns what `function` returns into a tensor, the first few of our
    results, or a dict of any of them by name.
    """

    def results(returned: Any) -> Results:
        seen = view(returned)
        if isinstance(seen, Mapping):
            return dict(zip(seen, as_is(seen.values()), strict=True))
        return as_is(seen)

    return Contender(partial(function, *arguments), results)


@cache
def operators() -> dict[str, Callable[[Values], Passes]]:
    groups = (
        importlib.import_module(f".{m.name}", __name__) for m in pkgutil.iter_modules(__path__)
    )
    return {name: function for group in groups for name, function in group.OPERATORS.items()}


def contenders(operator: str, pass_: str, values: Values, threads: int) -> dict[str, Contender]:
    return {"PyTorch": operators()[operator](start(values, threads))[pass_]}
