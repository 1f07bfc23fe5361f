from typing import Any

def updateOutput(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Runs an operator forward: calls NAME_updateOutput with the other arguments."""

def updateGradInput(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Returns the gradient of an operator's input: calls NAME_updateGradInput."""

def accGradParameters(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Adds to the gradients of an operator's parameters: calls NAME_accGradParameters."""
