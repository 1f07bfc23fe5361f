"""Registers a function on NumPy arrays as a PyTorch operator."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch
from torch import DispatchKey, DispatchKeySet, Tensor
from torch.utils.dlpack import to_dlpack

from .._core.threads import swap_openmp_threads

Function = Callable[..., Any]

LIBRARY = torch.library.Library("thnn_cy", "FRAGMENT")


class Exported:
    """Hands a tensor to NumPy, as a read-only array, in a third of `Tensor.__dlpack__`'s time."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __dlpack__(self, **_: object) -> Any:
        return to_dlpack(self.tensor)


def as_array(tensor: Tensor | None) -> object:
    """`Tensor.numpy` would leave the tensor's storage unable to grow, for good."""
    return None if tensor is None else np.from_dlpack(Exported(tensor))


def as_tensor(array: object, like: Tensor) -> Tensor:
    """An operator cannot return None, so an empty tensor stands for a result that is turned off."""
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else like.new_empty(0)


def refuse_second_derivative(*_: object) -> NoReturn:
    raise NotImplementedError("thnn_cy.torch has no second derivatives")


@functools.cache
def is_last_stop(keys: int) -> bool:
    """Whether only the CPU's kernel comes after autograd: no mode, subclass or transform does."""
    later = DispatchKeySet.from_raw_repr(keys).remove(DispatchKey.AutogradCPU)
    return bool(later.highestPriorityTypeId() == DispatchKey.CPU)


def add_shortcut(name: str, run: Function, save: Function, differentiate: Function) -> None:
    """Lets an ordinary call skip `torch.library`'s autograd, which takes 20 to 60 microseconds."""
    general = torch.library.get_kernel(f"thnn_cy::{name}", "AutogradCPU").call_boxed

    def forward(ctx: Any, *arguments: Any) -> Any:
        output = run(*arguments)
        save(ctx, arguments, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(differentiate)}
    tracked: Any = type(name, (torch.autograd.Function,), methods)

    def call(keys: DispatchKeySet, *arguments: Any) -> Any:
        if not is_last_stop(keys.raw_repr()):
            return general(keys, *arguments)
        if torch.is_grad_enabled():
            for each in arguments:
                if getattr(each, "requires_grad", False):
                    return tracked.apply(*arguments)
        return run(*arguments)

    LIBRARY.impl(name, call, "AutogradCPU", with_keyset=True)


def operator(
    schema: str, fake: Function, backward: Function = refuse_second_derivative
) -> Callable[[Function], Function]:
    """Turns a kernel into torch.ops.thnn_cy.NAME. Tensors and arrays share their memory.

    The tensors come first in `schema`. `fake` makes empty results for tracing.
    `backward(grad, needed, *arguments, *later_results)` is given the first result's gradient and
    which tensors need theirs, and returns one gradient or None for each tensor.
    """
    tensors = schema.partition("->")[0].count("Tensor")

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[:tensors], *(output[1:] if isinstance(output, tuple) else ()))
        ctx.scalars = inputs[tensors:]
        ctx.set_materialize_grads(False)  # Autograd would make an array of zeros for the indices.

    def differentiate(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        found = (None,) * tensors
        if any(grad is not None for grad in grads):
            saved, needed = ctx.saved_tensors, ctx.needs_input_grad[:tensors]
            found = backward(grads[0], needed, *saved[:tensors], *ctx.scalars, *saved[tensors:])
        return (*found, *(None for _ in ctx.scalars))

    def register(kernel: Function) -> Function:
        def run(*arguments: Any) -> Any:
            # PyTorch's thread count does not reach an OpenMP runtime other than its own.
            before = swap_openmp_threads(torch.get_num_threads())
            try:
                results = kernel(*map(as_array, arguments[:tensors]), *arguments[tensors:])
            finally:
                swap_openmp_threads(before)
            if isinstance(results, tuple):
                return tuple(as_tensor(result, arguments[0]) for result in results)
            return torch.from_numpy(results)

        name = f"thnn_cy::{kernel.__name__}"
        torch.library.define(name, schema)
        torch.library.impl(name, "cpu", run)
        torch.library.register_fake(name, fake)
        torch.library.register_autograd(name, differentiate, setup_context=save)
        add_shortcut(kernel.__name__, run, save, differentiate)
        registered: Function = getattr(torch.ops.thnn_cy, kernel.__name__).default
        return registered

    return register
