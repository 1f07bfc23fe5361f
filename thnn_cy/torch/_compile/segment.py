"""Compiles a list of ATen calls for the weights that it is given, and runs it on tensors.

A program holds packed copies of its weights. No version counter sees every way to change a tensor,
so each run takes a checksum of them, and compiles again if it differs.
"""

import ctypes
import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._core.isa import get_isa
from ..._core.scratch import advise_huge_pages
from ..._core.threads import get_num_threads, swap_openmp_threads
from ...graph.building.shapes import transposed
from ...graph.native import engine
from ...graph.passes import optimise
from ...graph.program import Arenas, Program
from ...graph.tokens import interned
from ...graph.values import Graph, Value, placeholder
from ...graph.views import Array, Shape
from .._switch.forms import HUGE, empty_strided
from .allowance import Allowance, Exhausted
from .lowerings import lower
from .slots import Call, Slot, found


def checksums(addresses: Sequence[int], sizes: Sequence[int]) -> bytes:
    return engine("checksum", np.dtype(np.float32)).checksums(addresses, sizes)


def memory_of(x: Tensor) -> Array:
    """The bytes of a dense tensor, which must outlive them."""
    return np.frombuffer((ctypes.c_uint8 * x.nbytes).from_address(x.data_ptr()), np.uint8)


def stored_shape(slot: Slot) -> Shape:
    return tuple(slot.shape[axis] for axis in slot.order)


def from_stored(x: Value, slot: Slot) -> Value:
    """A value whose axes are in memory order, with the axes of its slot."""
    return transposed(x, *map(slot.order.index, range(x.ndim)))


def snapshot(memory: Array, slot: Slot, checksum: bytes) -> Value:
    """A weight is known by its checksum, so programs for other shapes share it and its packing."""
    shape, dtype = stored_shape(slot), slot.dtype
    elements, token = interned(memory.view(dtype).reshape(shape), (checksum, shape, dtype.str))
    return from_stored(Value(None, (), shape, dtype, "", elements, token), slot)


def calls_for(outputs: list[Slot], calls: list[Call]) -> tuple[list[Call], set[Slot]]:
    """The calls that the outputs need, and the slots that those read."""
    needed, kept = set(outputs), []
    for call in reversed(calls):
        if not needed.isdisjoint(found(Slot, call.result)):
            kept.append(call)
            needed.update(call.inputs)
    return kept[::-1], needed


class Compilation(NamedTuple):
    checksums: bytes
    program: Program | None  # None if it is past a limit, or PyTorch has an error to raise.
    watchers: list[Any]  # They drop it when a weight's memory is freed.


class Segment:
    """Modules of one class share Dynamo's graph, so it keeps a program for each set of weights."""

    def __init__(
        self,
        calls: list[Call],
        inputs: list[Slot],
        kept: list[bool],
        outputs: list[Slot],
        make_fallback: Callable[[], Callable[..., Any]],
        arenas: Arenas,
    ) -> None:
        """`kept` tells which inputs are constants. The fallback does the same work in PyTorch."""
        self.calls, read = calls_for(outputs, calls)
        positions = {slot: i for i, slot in enumerate(inputs) if slot in read}
        self.weights = {slot: i for slot, i in positions.items() if kept[i]}
        self.variables = {slot: i for slot, i in positions.items() if not kept[i]}
        self.sizes = [slot.nbytes for slot in self.weights]
        self.outputs, self.arenas, self.allowance = outputs, arenas, Allowance()
        self.fallback = functools.cache(make_fallback)
        self.compilations: dict[Hashable, Compilation] = {}

    def run(self, *inputs: Tensor) -> Sequence[Tensor]:
        # PyTorch's thread count does not reach an OpenMP runtime other than its own.
        before = swap_openmp_threads(torch.get_num_threads())
        try:
            variables = [laid_out(inputs[i], slot) for slot, i in self.variables.items()]
            weights = [inputs[i] for i in self.weights.values()]
            if all(x is not None for x in variables) and (program := self.program_for(weights)):
                # PyTorch allocates them, so they can be resized and shared like any others.
                outputs = list(map(allocated, self.outputs))
                program.run_on([memory_of(x) for x in (*variables, *outputs)], self.arenas)
                return outputs
        finally:
            swap_openmp_threads(before)
        return self.fallback()(*inputs)

    def program_for(self, weights: list[Tensor]) -> Program | None:
        addresses = tuple(map(Tensor.data_ptr, weights))
        if not all(addresses):  # A storage has been emptied.
            return None
        key = addresses, get_num_threads(), get_isa()
        self.allowance.earn()
        known = self.compilations.get(key)
        if known and known.checksums == checksums(addresses, self.sizes):
            return known.program
        self.compilations.pop(key, None)
        try:
            self.allowance.spend()
        except Exhausted:
            return None
        copies = [memory_of(x).copy() for x in weights]
        sums = checksums([copy.ctypes.data for copy in copies], self.sizes)
        forget = functools.partial(self.compilations.pop, key)
        watchers = [weakref.ref(x.untyped_storage(), forget) for x in weights]
        program = self.compile(copies, sums)
        self.compilations[key] = Compilation(sums, program, watchers)
        return program

    def compile(self, weights: list[Array], sums: bytes) -> Program | None:
        stored = [placeholder(stored_shape(slot), slot.dtype) for slot in self.variables]
        values = dict(zip(self.variables, map(from_stored, stored, self.variables), strict=True))
        for i, (slot, memory) in enumerate(zip(self.weights, weights, strict=True)):
            values[slot] = snapshot(memory, slot, sums[16 * i : 16 * i + 16])
        try:
            for call in self.calls:
                values |= lower(call, values)
            outputs = [transposed(values[slot], *slot.order) for slot in self.outputs]
            return Program(optimise(Graph(tuple(stored), tuple(outputs))))
        except (RuntimeError, IndexError, ValueError):
            return None


def allocated(slot: Slot) -> Tensor:
    x = empty_strided(slot.shape, slot.strides, slot.torch_dtype)
    if x.nbytes >= HUGE:
        advise_huge_pages(x.data_ptr(), x.nbytes)
    return x


def laid_out(x: Tensor, slot: Slot) -> Tensor | None:
    """The tensor, dense and in its slot's order. None if a fake kernel foretold another."""
    if x.shape != slot.shape or x.dtype != slot.torch_dtype or not (address := x.data_ptr()):
        return None
    if x.stride() != slot.strides and any(
        n > 1 and a != b for n, a, b in zip(x.shape, x.stride(), slot.strides, strict=True)
    ):
        return None
    if slot.is_dense and not address % x.itemsize:
        return x
    return x.detach().permute(slot.order).clone(memory_format=torch.contiguous_format)
