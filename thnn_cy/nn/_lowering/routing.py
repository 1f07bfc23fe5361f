"""The operators that containers add to a source, round the calls of their children."""

from math import prod
from typing import Any

from ...graph.source import LOWERINGS, Call, Lowering, Source, trace
from ...graph.values import Value
from .rules import reshape

TABLE, ITEM, MAP = "nn.Table", "nn.Item", "nn.Map"
FOLD, UNFOLD = "nn.Fold", "nn.Unfold"


def item(table: Any, index: int, count: int | None) -> Any:
    """`count` is the length that the table must have, if any."""
    if count is None:
        if not isinstance(table, list) or index >= len(table):
            raise ValueError(f"a split wants item {index} of an output that has none")
    elif not isinstance(table, list):
        raise TypeError(f"input is an array, expected a list of {count}")
    elif len(table) != count:
        raise ValueError(f"input is a list of {len(table)}, expected a list of {count}")
    return table[index]


def mapped(
    table: Any, *captured: Any, inputs: tuple[int, ...], output: int, calls: list[tuple[Any, ...]]
) -> list[Any]:
    """Makes the calls for each item, which is the first of their `inputs`."""
    if not isinstance(table, list):
        raise TypeError("input is an array, expected a list")
    body = Source(inputs, (output,), {}, tuple(Call(*fields) for fields in calls))
    return [trace(body, [each, *captured])[0] for each in table]


def fold(x: Value, rank: int, adds_batch: bool) -> Value:
    """An array of `rank` axes, with its leading ones as one or with a batch axis added."""
    if isinstance(x, list):
        raise TypeError("input is a list, expected an array")
    leading = x.ndim - rank + 1
    if adds_batch and leading not in (0, 1):
        raise ValueError(f"input has shape {x.shape}, expected {rank - 1} or {rank} axes")
    if leading > 1 or adds_batch:
        return reshape(x, prod(x.shape[:leading]), *x.shape[leading:])
    return x


def unfold(y: Any, x: Value, rank: int, adds_batch: bool) -> Any:
    """Gives `y` the leading axes that `x` had before it was folded."""
    leading = x.ndim - rank + 1
    if leading == 1 or (leading < 1 and not adds_batch):
        return y
    return reshape(y, *x.shape[:leading], *y.shape[1:])


LOWERINGS[TABLE] = Lowering(lambda *items: list(items))
LOWERINGS[ITEM] = Lowering(item)
LOWERINGS[MAP] = Lowering(mapped)
LOWERINGS[FOLD] = Lowering(fold)
LOWERINGS[UNFOLD] = Lowering(unfold)
