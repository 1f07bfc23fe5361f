"""Keeps a fork from interrupting the import of a module that loads on first use.

The child would inherit that module's import lock, held by a thread that the child does not have.
"""

import importlib
import os
import threading
from types import ModuleType

changed = threading.Condition()
importers: list[int] = []  # A thread appears once for each import that it has under way.


def import_module(name: str, package: str | None = None) -> ModuleType:
    """`importlib.import_module`, for which a fork in another thread waits."""
    with changed:
        importers.append(threading.get_ident())
    try:
        return importlib.import_module(name, package)
    finally:
        with changed:
            importers.remove(threading.get_ident())
            changed.notify_all()


def before_fork() -> None:
    changed.acquire()
    changed.wait_for(lambda: set(importers) <= {threading.get_ident()})
    # Loading the parallel loop installs the handlers that let the child use OpenMP.
    importlib.import_module("._core.parallel", __package__)


os.register_at_fork(
    before=before_fork, after_in_parent=changed.release, after_in_child=changed.release
)
