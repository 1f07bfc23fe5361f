"""The native step that copies one view to another."""

from typing import Any

from .views import View


def plan_copy(source: View, target: View) -> Any:
    """A Runnable for views of one shape and dtype, or None to leave the copy to NumPy."""
    return None
