"""Registers a function on NumPy arrays as a PyTorch operator."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from .._core.threads import swap_openmp_threads

Function = Callable[..., Any]


def as_array(value: object) -> object:
    """`Tensor.numpy` would leave the tensor's storage unable to grow, for good."""
    return np.from_dlpack(value.detach().resolve_neg()) if isinstance(value, Tensor) else value


def as_tensor(array: object, like: Tensor) -> Tensor:
    """An operator cannot return None, so an empty tensor stands for a result that is turned off."""
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else like.new_empty(0)


def refuse_second_derivative(*_: object) -> NoReturn:
    raise NotImplementedError("thnn_cy.torch has no second derivatives")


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
                results = kernel(*map(as_array, arguments))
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
        registered: Function = getattr(torch.ops.thnn_cy, kernel.__name__).default
        return registered

    return register
