"""Turns the switch on and off, and sends each call to its kernel or back to PyTorch's."""

import functools
import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch._C import DisableTorchFunction, _get_mkldnn_enabled

from ..._core.threads import get_num_threads, swap_openmp_threads
from . import convolution, normalization, pooling, resampling
from .forms import INVALID, Declined, Kernel, Planner
from .reporting import Subject, count, subject_of

P = ParamSpec("P")
T = TypeVar("T")

PLANNERS = convolution.PLANNERS | normalization.PLANNERS | pooling.PLANNERS | resampling.PLANNERS
MOST_DECISIONS = 4096  # Each holds a few kilobytes.


class Decision(NamedTuple):
    kernel: Kernel | None
    subject: Subject


decisions: dict[Hashable, Decision] = {}
holders: set[object] = set()  # The switch is on while it has any, so blocks may nest or overlap.
callers: set[int] = set()  # The threads that have called since the kernels were registered.


def decide(name: str, planner: Planner, arguments: tuple[Any, ...]) -> Decision:
    # A plan keeps its thread count, and PyTorch's does not reach another OpenMP runtime.
    before = swap_openmp_threads(torch.get_num_threads())
    kernel = reason = None
    try:
        kernel = planner(*arguments)
    except Declined as declined:
        reason = str(declined)
    except (ValueError, OverflowError, MemoryError):  # An engine refuses the shapes.
        reason = INVALID
    finally:
        swap_openmp_threads(before)
    return Decision(kernel, subject_of(name, arguments, reason))


def current_kernel(name: str) -> Any:
    return torch.library.get_kernel(f"aten::{name}", "CPU")


@functools.cache
def intercept(name: str, planner: Planner) -> Kernel:
    """The function that the dispatcher calls in place of PyTorch's kernel."""
    original = current_kernel(name).call_boxed

    def call(keys: Any, *arguments: Any) -> Any:
        callers.add(threading.get_ident())
        if not holders:
            return original(keys, *arguments)
        # Subclasses and modes have seen the call already, and must not see what is done for it.
        with DisableTorchFunction():
            parts = [name, torch.get_num_threads(), get_num_threads(), _get_mkldnn_enabled()]
            for each in arguments:
                if type(each) is list:
                    each = tuple(each)
                elif isinstance(each, Tensor):
                    each = type(each), each.dtype, each.shape, each.stride()
                parts.append(each)
            signature = tuple(parts)
            decision = decisions.get(signature)
            if decision is None:
                if len(decisions) >= MOST_DECISIONS:
                    decisions.clear()
                decision = decisions[signature] = decide(name, planner, arguments)
            kernel, subject = decision
            if kernel:
                try:
                    result = kernel(*arguments)
                except Declined as declined:
                    subject = subject_of(name, arguments, str(declined))
                else:
                    count(subject)
                    return result
            count(subject)
            return original(keys, *arguments)

    # Dynamo would compile this function and its callees where a compiled one runs an operator.
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(call.__code__, frames._FrameExecStrategy(skip, skip))
    return call


class Registry:
    """Keeps the kernels in PyTorch's dispatcher while the switch is on.

    The dispatcher has no lock against a change during a call. So if another thread uses these
    operators, the kernels stay when the switch goes off, and pass every call on to PyTorch.
    """

    def __init__(self) -> None:
        self.library: Any = None
        # A thread may be waiting for the GIL in its first call of a kernel that is being removed.
        # A handle keeps the kernel alive for it.
        self.removed: deque[list[object]] = deque(maxlen=64)
        self.lock = threading.RLock()
        os.register_at_fork(
            before=self.lock.acquire,
            after_in_parent=self.lock.release,
            after_in_child=self.lock.release,
        )

    def hold(self, holder: object) -> None:
        with self.lock:
            if self.library is None:
                library = torch.library.Library("aten", "IMPL")
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered")
                    for name, planner in PLANNERS.items():
                        library.impl(name, intercept(name, planner), "CPU", with_keyset=True)
                self.library = library
            holders.add(holder)

    def release(self, *released: object) -> None:
        with self.lock:
            holders.difference_update(released)
            others = sys._current_frames().keys() - {threading.get_ident()}
            if self.library is None or holders or others & callers:
                return
            if others:
                self.removed.append([current_kernel(name) for name in PLANNERS])
            self.library._destroy()
            self.library = None
            callers.clear()


registry = Registry()


class Enabled:
    """What `enable` returns. The end of its `with` block undoes that call."""

    def __enter__(self) -> None:
        registry.hold(self)

    def __exit__(self, *_: object) -> None:
        registry.release(self)


def enable() -> Enabled:
    """Serves PyTorch's CPU operators from thnn_cy wherever that is faster, in every thread.

    It lasts until `disable()`, or after `with enable():` until the end of the block.
    """
    holder = Enabled()
    registry.hold(holder)
    return holder


def disable() -> None:
    """Gives every operator back to PyTorch."""
    registry.release(*holders)


def served(function: Callable[P, T]) -> Callable[P, T]:
    """Has the switch on during each call of `function`, such as a forward or backward graph.

    The result keeps the function's attributes, such as AOTAutograd's `_boxed_call`.
    """

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        with enable():
            return function(*arguments, **options)

    return call
