"""Calls an operator's function by the operator's name."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from . import _functions
from ._core.shortcut import CallByName

Wrapped = TypeVar("Wrapped", bound=Callable[..., Any])


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    import difflib  # Only errors need it, and it is slow to import.

    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.4)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def functions_for(verb: str) -> dict[str, Callable[..., Any]]:
    """The functions OPERATOR_verb, by operator."""
    return {
        name.removesuffix(f"_{verb}"): getattr(_functions, name)
        for name in _functions.__all__
        if name.endswith(f"_{verb}")
    }


def find(verb: str, name: object) -> Callable[..., Any]:
    functions = functions_for(verb)
    if not isinstance(name, str):
        raise TypeError(f"{verb}: name is {name!r:.60}, expected an operator's name")
    if name in functions:
        return functions[name]
    others = [function for function in _functions.__all__ if function.startswith(f"{name}_")]
    if others:
        raise ValueError(f"{verb}: {name!r} has only {', '.join(others)}")
    raise ValueError(f"{verb}: no operator is called {name!r}{suggest(name, functions)}")


def with_shortcut(verb: Wrapped) -> Wrapped:
    return CallByName(verb, functions_for(verb.__name__))


@with_shortcut
def updateOutput(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Runs an operator forward: calls NAME_updateOutput with the other arguments."""
    return find("updateOutput", name)(*args, **kwargs)


@with_shortcut
def updateGradInput(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Returns the gradient of an operator's input: calls NAME_updateGradInput."""
    return find("updateGradInput", name)(*args, **kwargs)


@with_shortcut
def accGradParameters(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Adds to the gradients of an operator's parameters: calls NAME_accGradParameters."""
    return find("accGradParameters", name)(*args, **kwargs)
