"""Finds an operator's function by the operator's name."""

from collections.abc import Callable, Iterable
from typing import Any

from . import _functions


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    import difflib  # Only errors need it, and it is slow to import.

    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.4)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


class Verb(dict[str, Callable[..., Any]]):
    """The functions OPERATOR_name, by operator."""

    def __init__(self, name: str) -> None:
        self.name = name
        for function in _functions.__all__:
            operator, _, suffix = function.rpartition("_")
            if suffix == name:
                self[operator] = getattr(_functions, function)

    def __missing__(self, operator: str) -> Callable[..., Any]:
        others = [name for name in _functions.__all__ if name.startswith(f"{operator}_")]
        if others:
            raise ValueError(f"{self.name}: {operator!r} has only {', '.join(others)}")
        raise ValueError(
            f"{self.name}: no operator is called {operator!r}{suggest(operator, self)}"
        )
