"""Calls an operator's function by the operator's name."""

from collections.abc import Callable, Iterable
from typing import Any

from . import _functions


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    import difflib  # Only errors need it, and it is slow to import.

    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.4)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


class Verb(dict[str, Callable[..., Any]]):
    """The functions OPERATOR_verb, by operator."""

    def __init__(self, verb: str) -> None:
        self.verb = verb
        for function in _functions.__all__:
            operator, _, suffix = function.rpartition("_")
            if suffix == verb:
                self[operator] = getattr(_functions, function)

    def __missing__(self, name: str) -> Callable[..., Any]:
        if not isinstance(name, str):
            raise TypeError(f"{self.verb}: name is {name!r}, expected an operator's name")
        if any(function.startswith(f"{name}_") for function in _functions.__all__):
            raise ValueError(f"{self.verb}: the operator {name!r} has no {self.verb}")
        raise ValueError(f"{self.verb}: no operator is called {name!r}{suggest(name, self)}")


UPDATE_OUTPUT = Verb("updateOutput")
UPDATE_GRAD_INPUT = Verb("updateGradInput")
ACC_GRAD_PARAMETERS = Verb("accGradParameters")


def updateOutput(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Runs an operator forward: calls NAME_updateOutput with the other arguments."""
    return UPDATE_OUTPUT[name](*args, **kwargs)


def updateGradInput(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Returns the gradient of an operator's input: calls NAME_updateGradInput."""
    return UPDATE_GRAD_INPUT[name](*args, **kwargs)


def accGradParameters(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Adds to the gradients of an operator's parameters: calls NAME_accGradParameters."""
    return ACC_GRAD_PARAMETERS[name](*args, **kwargs)
