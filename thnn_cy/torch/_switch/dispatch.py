"""Turns the switch on and off, and sends each call to its kernel or back to PyTorch's.

A declined call costs about 10 microseconds more than it would without the switch, which shows in a
small model. So an operator that only ever declines *rests*: it leaves the dispatcher until another
one meets a new signature. Convolutions never rest, so that they can wake the others.
"""

import atexit
import functools
import math
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor

from ..._core.threads import get_num_threads, swap_openmp_threads
from ..._quota import cpu_quota
from .. import _internals
from . import activations, convolution, normalization, pooling, registry, resampling, sampling
from .forms import INVALID, Declined, Kernel, Planner, require
from .reporting import Subject, count, subject_of

P = ParamSpec("P")
T = TypeVar("T")

PLANNERS = {
    name: planner
    for family in (activations, convolution, normalization, pooling, resampling, sampling)
    for name, planner in family.PLANNERS.items()
}
NEEDED = *_internals.SWITCH, *(f"torch:ops.aten.{name}.default" for name in PLANNERS)
MOST_DECISIONS = 4096  # Most hold 10 to 50 KB.
QUOTA = cpu_quota() or math.inf
PATIENCE = 100  # An operator rests after declining this many calls.


class Decision(NamedTuple):
    kernel: Kernel | None
    subject: Subject


decisions: dict[Hashable, Decision] = {}
holders: set[object] = set()  # The switch is on while it has any, so blocks may nest or overlap.
declines: dict[str, int] = {}  # of the operators that have served nothing since it came on
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def decide(name: str, planner: Planner, arguments: tuple[Any, ...]) -> Decision:
    # A plan keeps its thread count, and PyTorch's does not reach another OpenMP runtime.
    before = swap_openmp_threads(torch.get_num_threads())
    kernel = reason = None
    try:
        # This holds back a build without OpenMP, or one that `set_num_threads` has limited.
        theirs = min(torch.get_num_threads(), QUOTA)
        require(2 * get_num_threads() >= theirs, "thnn_cy has under half of PyTorch's threads")
        kernel = planner(*arguments)
    except Declined as declined:
        reason = str(declined)
    except (ValueError, OverflowError, MemoryError):  # An engine refuses the shapes.
        reason = INVALID
    finally:
        swap_openmp_threads(before)
    return Decision(kernel, subject_of(name, arguments, reason))


def intercept(name: str, planner: Planner) -> Kernel:
    """The function that the dispatcher calls in place of PyTorch's kernel."""
    original = registry.current_kernel(name).call_boxed
    unobserved, uses_onednn = torch._C.DisableTorchFunction, torch._C._get_mkldnn_enabled

    def call(keys: Any, *given: Any, **named: Any) -> Any:
        registry.callers.add(threading.get_ident())
        if not holders:
            return original(keys, *given, **named)
        arguments = (*given, *named.values()) if named else given  # At most one is named.
        # Subclasses and modes have seen the call already, and must not see what is done for it.
        with unobserved():
            parts = [name, torch.get_num_threads(), get_num_threads(), uses_onednn()]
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
                wake()
            kernel, subject = decision
            if kernel:
                declines.pop(name, None)
                try:
                    result = kernel(*arguments)
                except Declined as declined:
                    subject = subject_of(name, arguments, str(declined))
                else:
                    count(subject)
                    return result
            count(note_decline(name, subject) if name in declines else subject)
            return original(keys, *given, **named)

    # Dynamo would compile this function and its callees where a compiled one runs an operator.
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(call.__code__, frames._FrameExecStrategy(skip, skip))
    return call


@functools.cache
def kernels() -> dict[str, Kernel]:
    return {name: intercept(name, planner) for name, planner in PLANNERS.items()}


def wake() -> None:
    with lock:
        if holders:
            registry.insert(kernels())


def note_decline(name: str, subject: Subject) -> Subject:
    """Lets the operator rest if that is due, and returns what the report is to say of the call."""
    with lock:
        if name in declines:
            declines[name] = (declines[name] + 1) % PATIENCE
            if not declines[name] and registry.remove([name], running=True):
                return subject[0], subject[1], f"{subject[2]}, so later calls skip the switch"
    return subject


def hold(holder: object) -> None:
    with lock:
        if not holders:
            declines.update(dict.fromkeys(PLANNERS.keys() - convolution.PLANNERS.keys(), 0))
        holders.add(holder)
        wake()


def release(*released: object) -> None:
    """Kernels that cannot leave the dispatcher yet pass every call on to PyTorch."""
    with lock:
        holders.difference_update(released)
        if not holders:
            registry.remove(PLANNERS)


class Enabled:
    """What `enable` returns. The end of its `with` block undoes that call."""

    def __enter__(self) -> None:
        hold(self)

    def __exit__(self, *_: object) -> None:
        release(self)


def enable() -> Enabled:
    """Serves PyTorch's CPU operators from thnn_cy wherever that is faster, in every thread.

    It lasts until `disable()`, or after `with enable():` until the end of the block.
    """
    _internals.check("thnn_cy.torch.enable()", NEEDED)
    holder = Enabled()
    hold(holder)
    return holder


def disable() -> None:
    """Gives every operator back to PyTorch."""
    release(*holders)


atexit.register(disable)  # Finalisers run later, when PyTorch cannot take a call from Python.


def served(function: Callable[P, T]) -> Callable[P, T]:
    """Has the switch on during each call of `function`, such as a forward or backward graph.

    The result keeps the function's attributes, such as AOTAutograd's `_boxed_call`.
    """

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        with enable():
            return function(*arguments, **options)

    return call
