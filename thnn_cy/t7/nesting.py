"""Recursion that does not use Python's stack, since graphs nest thousands deep."""

from collections.abc import Callable, Generator
from typing import Any

from .values import MAX_DEPTH

# A step yields each step that it would call, and is sent that step's result.
Step = Generator["Step", Any, Any]


def run(step: Step, error: Callable[[str], Exception], limit: int = MAX_DEPTH) -> Any:
    """Returns the step's result. Nesting past `limit` raises `error(message)`."""
    stack = [step]
    result = None
    try:
        while stack:
            try:
                stack.append(stack[-1].send(result))
                result = None
            except StopIteration as finished:
                stack.pop()
                result = finished.value
            if len(stack) > limit:
                raise error(f"nested more than {limit:,} deep")
    finally:
        # A waiting step may hold the one that it called. Freed from the outside in, each would
        # close the next by recursion in C, which overflows the stack and ends the process.
        while stack:
            stack.pop().close()
    return result
