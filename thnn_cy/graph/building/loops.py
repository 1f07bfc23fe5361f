"""Loops that carry states along a sequence."""

from collections.abc import Callable, Sequence

from ..operators.scan import Scan
from ..values import Graph, Value, placeholder
from .shapes import joined, reshaped, sliced


def row(x: Value, index: int) -> Value:
    return reshaped(sliced(x, 0, index, index + 1), *x.shape[1:])


def stacked(parts: Sequence[Value], axis: int) -> Value:
    return joined([reshaped(x, *x.shape[:axis], 1, *x.shape[axis:]) for x in parts], axis)


def scanned(
    step: Callable[..., Sequence[Value]],
    sequences: Sequence[Value],
    states: Sequence[Value],
    reverse: bool,
) -> list[Value]:
    """Each state after each time. `step` takes and gives what the body of a `Scan` does.

    If it also reads variables of the graph around it, or runs only once, it is unrolled.
    """
    length = sequences[0].shape[0]
    if length > 1:
        elements = [placeholder(x.shape[1:], x.dtype) for x in sequences]
        inputs = (*elements, *(placeholder(x.shape, x.dtype) for x in states))
        body = Graph(inputs, tuple(step(*inputs)))
        if all(x.operator or x.is_constant or x in inputs for x in body.readers):
            history = Scan(body, reverse)(*sequences, *states)
            return [row(history, i) for i in range(len(states))]
    order, results = -1 if reverse else 1, []
    for time in range(length)[::order]:
        results.append(states := step(*(row(x, time) for x in sequences), *states))
    return [stacked(each, 0) for each in zip(*results[::order], strict=True)]
