"""RNN, LSTM and GRU. The input's product is done once for all the steps."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from ...graph.building.loops import row, scanned, stacked
from ...graph.building.shapes import broadcast, check_shape, reshaped, sliced, transposed
from ...graph.operators.checks import float_dtype
from ...graph.operators.elementwise import apply, clip
from ...graph.operators.matmul import Matmul
from ...graph.values import Value, constant
from .common import sized
from .registry import Flag, Floats, operator

Direction = Literal["forward", "reverse", "bidirectional"]
Activations = tuple[Literal["Relu", "Sigmoid", "Tanh"], ...]
State = tuple[Value, ...]  # The hidden state, and then an LSTM's cell state.
Step = Callable[[Value, State], State]  # It takes the input's product for one step.

MOST_STEPS = 1 << 16


def columns(x: Value, count: int) -> Iterator[Value]:
    """The last axis, cut into equal parts."""
    width = x.shape[-1] // count
    return (sliced(x, x.ndim - 1, i * width, (i + 1) * width) for i in range(count))


def linear(x: Value, matrix: Value, bias: Value | None) -> Value:
    y = Matmul()(x, matrix)
    return y if bias is None else apply("add", y, bias)


def activated(name: str, x: Value, bound: float | None = None) -> Value:
    x = x if bound is None else clip(x, -bound, bound)
    return apply("maximum", x, 0) if name == "Relu" else apply(name.lower(), x)


class Layer(NamedTuple):
    """What the operators have in common. A weight's first axis is the direction."""

    x: Value
    w: Value
    r: Value
    b: Value | None
    lengths: Value | None
    direction: Direction
    layout: Flag

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def check(self, gates: int, hidden_size: int | None) -> None:
        float_dtype(self.x, self.w, self.r)
        if self.x.ndim != 3 or self.r.ndim != 3 or not self.r.size:
            raise ValueError(
                f"X and R have shapes {self.x.shape} and {self.r.shape}, expected 3 axes"
            )
        hidden = hidden_size or self.r.shape[2]
        check_shape("W", self.w, (self.directions, gates * hidden, self.x.shape[2]))
        check_shape("R", self.r, (self.directions, gates * hidden, hidden))
        if self.b is not None:
            check_shape("B", self.b, (self.directions, 2 * gates * hidden))
        if self.lengths is not None:
            check_shape("sequence_lens", self.lengths, (self.x.shape[1 - self.layout],))
        if not 1 <= (steps := self.x.shape[self.layout]) <= MOST_STEPS:
            raise ValueError(f"the sequence has {steps} steps, expected 1 to {MOST_STEPS}")

    def recurrence(self, direction: int) -> tuple[Value, Value | None]:
        """The matrix and the bias that apply to the hidden state."""
        bias = None if self.b is None else [*columns(row(self.b, direction), 2)][1]
        return transposed(row(self.r, direction), 1, 0), bias

    def time_first(self, x: Value) -> Value:
        return transposed(x, 1, 0, 2) if self.layout else x

    def products(self, direction: int) -> Value:
        x = self.time_first(self.x)
        steps, batch, features = x.shape
        bias = None if self.b is None else next(columns(row(self.b, direction), 2))
        matrix = transposed(row(self.w, direction), 1, 0)
        y = linear(reshaped(x, steps * batch, features), matrix, bias)
        return reshaped(y, steps, batch, y.shape[1])

    def start(self, initial: Value | None, direction: int) -> Value:
        shape = self.x.shape[1 - self.layout], self.r.shape[2]
        if initial is None:
            return broadcast(constant(0, self.x.dtype), shape)
        check_shape("an initial state", self.time_first(initial), (self.directions, *shape))
        return row(self.time_first(initial), direction)

    def sweep(self, direction: int, step: Step, state: State) -> tuple[Value, ...]:
        """Every step's output and the last state. Past its length, a sample's output is zero."""
        products, lengths = self.products(direction), self.lengths
        steps, reverse = products.shape[0], direction == 1 or self.direction == "reverse"

        def step_if_alive(product: Value, alive: Value, *before: Value) -> State:
            pairs = zip(step(product, before), before, strict=True)
            return tuple(apply("where", alive, *pair) for pair in pairs)

        if lengths is None or (lengths.is_constant and (lengths.array == steps).all()):
            history = scanned(lambda x, *before: step(x, before), [products], state, reverse)
            y = history[0]
        else:
            times = constant(np.arange(steps).reshape(steps, 1, 1), lengths.dtype)
            alive = apply("less", times, reshaped(lengths, lengths.size, 1))
            history = scanned(step_if_alive, [products, alive], state, reverse)
            y = apply("where", alive, history[0], 0)
        return self.time_first(y), *(row(each, 0 if reverse else steps - 1) for each in history)

    def run(self, cell: Callable[[int], Step], *initial: Value | None) -> tuple[Value, ...]:
        sweeps = [
            self.sweep(direction, cell(direction), tuple(self.start(x, direction) for x in initial))
            for direction in range(self.directions)
        ]
        y, *states = map(list, zip(*sweeps, strict=True))
        return stacked(y, 1 + self.layout), *(stacked(parts, self.layout) for parts in states)


# None of the supported activations reads an alpha or a beta.
@operator("RNN", most_outputs=2)
def rnn(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    /,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Activations = ("Tanh", "Tanh"),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Flag = 0,
) -> tuple[Value, ...]:
    layer = Layer(x, w, r, b, sequence_lens, direction, layout)
    layer.check(1, hidden_size)
    names = sized("activations", activations[: layer.directions], layer.directions)

    def cell(direction: int) -> Step:
        matrix, bias = layer.recurrence(direction)

        def step(product: Value, state: State) -> State:
            total = apply("add", linear(state[0], matrix, bias), product)
            return (activated(names[direction], total, clip),)

        return step

    return layer.run(cell, initial_h)


@operator("LSTM", most_outputs=3)
def lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    p: Value | None = None,
    /,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Activations = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: Flag = 0,
    layout: Flag = 0,
) -> tuple[Value, ...]:
    layer = Layer(x, w, r, b, sequence_lens, direction, layout)
    layer.check(4, hidden_size)
    usual = ("Sigmoid", "Tanh", "Tanh") * layer.directions
    names = sized("activations", activations or usual, len(usual))
    if p is not None:
        check_shape("P", p, (layer.directions, 3 * r.shape[2]))

    def cell(direction: int) -> Step:
        of_gates, of_candidate, of_cell = names[3 * direction :][:3]
        matrix, bias = layer.recurrence(direction)
        peepholes = [] if p is None else list(columns(row(p, direction), 3))

        def gate(number: int, sums: list[Value], c: Value) -> Value:
            total = sums[number]
            if peepholes:
                total = apply("add", total, apply("multiply", peepholes[number], c))
            return activated(of_gates, total, clip)

        def step(product: Value, state: State) -> State:
            """The gates lie in the order input, output, forget, and the candidate comes last."""
            h, c = state
            sums = list(columns(apply("add", linear(h, matrix, bias), product), 4))
            admit = gate(0, sums, c)
            keep = apply("subtract", 1, admit) if input_forget else gate(2, sums, c)
            new = apply("multiply", admit, activated(of_candidate, sums[3], clip))
            c = apply("add", apply("multiply", keep, c), new)
            return apply("multiply", gate(1, sums, c), activated(of_cell, c)), c

        return step

    return layer.run(cell, initial_h, initial_c)


@operator("GRU", most_outputs=2)
def gru(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    /,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Activations = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Flag = 0,
    linear_before_reset: Flag = 0,
) -> tuple[Value, ...]:
    layer = Layer(x, w, r, b, sequence_lens, direction, layout)
    layer.check(3, hidden_size)
    usual = ("Sigmoid", "Tanh") * layer.directions
    names = sized("activations", activations or usual, len(usual))
    cut = 2 * r.shape[2]  # The update and reset gates lie before it, and the candidate after it.

    def halves(x: Value) -> tuple[Value, Value]:
        return sliced(x, x.ndim - 1, 0, cut), sliced(x, x.ndim - 1, cut, None)

    def cell(direction: int) -> Step:
        of_gates, of_candidate = names[2 * direction :][:2]
        matrix, bias = layer.recurrence(direction)
        matrices, biases = halves(matrix), (None, None) if bias is None else halves(bias)

        def step(product: Value, state: State) -> State:
            (h,), (for_gates, for_candidate) = state, halves(product)
            sums = apply("add", linear(h, matrices[0], biases[0]), for_gates)
            update, reset = columns(activated(of_gates, sums, clip), 2)
            if linear_before_reset:
                recalled = apply("multiply", reset, linear(h, matrices[1], biases[1]))
            else:
                recalled = linear(apply("multiply", reset, h), matrices[1], biases[1])
            candidate = activated(of_candidate, apply("add", recalled, for_candidate), clip)
            new = apply("multiply", apply("subtract", 1, update), candidate)
            return (apply("add", new, apply("multiply", update, h)),)

        return step

    return layer.run(cell, initial_h)
