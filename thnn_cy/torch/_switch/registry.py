"""Puts kernels into PyTorch's dispatcher, and takes them out again."""

import sys
import threading
import warnings
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from .forms import Kernel

libraries: dict[str, Any] = {}  # by operator
callers: set[int] = set()  # The threads that have called since the dispatcher last had none.
# A kernel may be running when it is taken out, or a thread may be waiting for the GIL in its first
# call. A handle keeps the kernel alive for them.
removed: deque[object] = deque(maxlen=2048)


def current_kernel(name: str) -> Any:
    return torch.library.get_kernel(f"aten::{name}", "CPU")


def insert(kernels: Mapping[str, Kernel]) -> None:
    """A kernel takes the dispatcher's keys, and then the operator's arguments."""
    if missing := kernels.keys() - libraries.keys():
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered")
            for name in missing:
                # This is the core of a `torch.library.Library`, which takes far longer to make.
                libraries[name] = torch._C._dispatch_library("IMPL", "aten", "CPU")
                libraries[name].impl(name, "CPU", kernels[name], True)


def remove(names: Iterable[str], running: bool = False) -> bool:
    """Returns whether it could. `running` tells that this thread is inside one of the kernels.

    The dispatcher has no lock against a change during a call, so the kernels stay while another
    thread that uses them is alive.
    """
    others = sys._current_frames().keys() - {threading.get_ident()}
    if others & callers:
        return False
    for name in libraries.keys() & names:
        if others or running:
            removed.append(current_kernel(name))
        libraries.pop(name).reset()
    if not libraries:
        callers.clear()
    return True
