"""Several elementwise nodes as one operator, which takes one pass over memory."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..functions import OPCODES
from ..native import engine
from ..schedule import Scheduler
from ..values import Operator, Type, Value, constant
from ..views import Array, Fit, Order, Shape, View, planar

DType = np.dtype[Any]
MOST_ARRAYS = 11  # A plan has at most 12 operands, of which one is the output.
# Two functions that one opcode computes. The outer one is commutative.
PAIRS = {("multiply", "add"): "multiply_add", ("maximum", "minimum"): "clip"}


class Instruction(NamedTuple):
    """Operand i >= 0 is input i, and operand ~i is the result of instruction i."""

    opcode: str
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Expression(Operator):
    """Converts its inputs to `dtype` and runs the instructions. A truth value is 0 or 1."""

    instructions: tuple[Instruction, ...]
    dtype: DType
    result: Type

    def infer(self, *inputs: Value) -> Type:
        return self.result

    def evaluate(self, *inputs: Array) -> Array:
        values = {i: x.astype(self.dtype, copy=False) for i, x in enumerate(inputs)}
        for i, (opcode, operands) in enumerate(self.instructions):
            result = values[~i] = np.asarray(
                OPCODES[opcode](*[values[operand] for operand in operands]), self.dtype
            )
        return np.broadcast_to(result, self.result.shape)

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        self.add_step(scheduler, node, node.inputs)
        return True

    def add_step(self, scheduler: Scheduler, node: Value, inputs: Sequence[Value]) -> None:
        """The output takes the order of the largest variable."""
        shape = node.shape
        views = {x: spread(scheduler.view(x), shape) for x in inputs if not x.is_constant}
        order = max(views.values(), key=distinct_elements).order if views else planar(len(shape))
        output = scheduler.write(node, order, Fit.ANY)
        for x in inputs:
            if x.is_constant and x.number is None:
                views[x] = spread(laid_out(scheduler, x, output.order), shape)
        operands = [views[x].stand_in() if x in views else x.number for x in inputs]
        plan = engine("expression", self.dtype).KeptExpression(
            self.instructions, output.stand_in(), *operands
        )
        scheduler.run(plan, output, *[views[x] for x in inputs if x in views], algorithm="fused")

    @property
    def name(self) -> str:
        return ", ".join(opcode for opcode, _ in self.instructions)


def spread(view: View, shape: Shape) -> View:
    return view if view.shape == shape else view.broadcast(shape)


def distinct_elements(view: View) -> int:
    return math.prod(itertools.compress(view.shape, view.strides))


def laid_out(scheduler: Scheduler, x: Value, order: Order) -> View:
    """A constant in the order of the output that it is broadcast to."""
    missing = len(order) - x.ndim
    return scheduler.read(x, tuple([axis - missing for axis in order if axis >= missing]))


class Recorder:
    """Collects the instructions of some nodes, each after those of its inputs."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.inputs: list[Value] = []
        self.instructions: list[Instruction] = []
        self.operands: dict[Value, int] = {}

    def operand(self, x: Value) -> int:
        """A value that has not been recorded becomes an input."""
        if x not in self.operands:
            self.operands[x] = len(self.inputs)
            self.inputs.append(self.compact(x, x.array) if x.is_constant else x)
        return self.operands[x]

    def compact(self, x: Value, array: Array) -> Value:
        """The constant in the working dtype, without the axes along which it repeats."""
        if array.size == 1 or (array.dtype == self.dtype and all(array.strides)):
            return x
        once = tuple(slice(None if stride else 1) for stride in array.strides)
        return constant(array[once], self.dtype)

    def emit(self, opcode: str, *operands: int) -> int:
        self.instructions.append(Instruction(opcode, operands))
        return -len(self.instructions)

    def expression(self, nodes: Sequence[Value]) -> Expression:
        """The last of the nodes is the result. It takes `inputs`."""
        for node in nodes:
            assert isinstance(node.operator, Fusable)
            result = self.operands[node] = node.operator.record(self, *node.inputs)
        if result >= 0 or result != -len(self.instructions):
            self.emit("identity", result)
        return Expression(paired(self.instructions), self.dtype, Type(node.shape, node.dtype))


def paired(instructions: list[Instruction]) -> tuple[Instruction, ...]:
    """Merges the PAIRS whose inner result has no other reader."""
    if len(instructions) == 1:
        return (instructions[0],)
    readers = Counter(operand for _, operands in instructions for operand in operands)
    kept = {~i: instruction for i, instruction in enumerate(instructions)}
    for result, (opcode, operands) in list(kept.items()):
        for inner, other in (operands, operands[::-1]) if len(operands) == 2 else ():
            if inner < 0 and readers[inner] == 1 and (kept[inner].opcode, opcode) in PAIRS:
                first = kept.pop(inner)
                kept[result] = Instruction(PAIRS[first.opcode, opcode], (*first.operands, other))
                break
    renamed = {result: ~i for i, result in enumerate(kept)}
    return tuple(
        Instruction(opcode, tuple([renamed.get(operand, operand) for operand in operands]))
        for opcode, operands in kept.values()
    )


@dataclass(frozen=True)
class Fusable(Operator):
    """An operator that can be part of an Expression. Alone, it is one of a single node."""

    def working_dtypes(self, node: Value) -> list[DType]:
        """The dtypes in which an Expression gives this node's result, the narrowest first."""
        raise NotImplementedError

    def record(self, recorder: Recorder, *inputs: Any) -> int:
        """Emits the instructions, and returns the operand that holds the result."""
        raise NotImplementedError

    def schedule(self, scheduler: Scheduler, node: Value) -> bool:
        if dtypes := self.working_dtypes(node):
            recorder = Recorder(dtypes[0])
            recorder.expression([node]).add_step(scheduler, node, recorder.inputs)
        return bool(dtypes)
