"""torch-rnn's recurrent layers, which run over whole sequences."""

from typing import Any, ClassVar, Self

import numpy as np

from .. import _functions as kernels
from ._containers import Bottle
from ._layer import Layer, expect_dtype
from ._module import Module, OnePass
from ._random import generator
from ._sums import matmul, total
from ._values import Array, Value

States = tuple[Array, ...]  # The hidden state, and then an LSTM's cell state.


class Recurrent(
    Layer,
    OnePass,
    fields="input_dim hidden_dim remember_states weight bias gradWeight gradBias",
    buffers="h0 grad_h0 grad_x buffer1 buffer2",
):
    """The loop over time. The weight's first rows apply to the input, and the rest to the state."""

    _gates: ClassVar[int]
    _state_names: ClassVar[tuple[str, ...]]
    remember_states = False
    _remembered: States | None = None

    def __init__(self, input_dim: int, hidden_dim: int) -> None:
        if min(input_dim, hidden_dim) < 1:
            raise ValueError(f"the sizes are {input_dim} and {hidden_dim}, expected at least 1")
        self.input_dim, self.hidden_dim = input_dim, hidden_dim
        self.weight = np.empty((input_dim + hidden_dim, self._gates * hidden_dim), np.float32)
        self.bias = np.empty(self._gates * hidden_dim, np.float32)
        self.reset()

    def reset(self, std: float | None = None) -> Self:
        """Draws normal weights, with the standard deviation `std` or else 1 / sqrt(fan-in)."""
        std = len(self.weight) ** -0.5 if std is None else std
        self.weight[...], self.bias[...] = generator.normal(0, std, self.weight.shape), 0
        return self

    def resetStates(self) -> Self:
        """Makes the next pass start from zeros."""
        self._drop_states()
        return self

    def _drop_states(self) -> None:
        self._remembered = None

    def _step(self, by_input: Array, by_state: Array, states: States) -> tuple[States, Any]:
        """The next states, from the two products, and what `_step_back` needs."""
        raise NotImplementedError

    def _step_back(self, saved: Any, gradients: States) -> States:
        """The gradients of the products' sum and of any earlier cell state, from the states'."""
        raise NotImplementedError

    def _check(self, input: Value, kind: type) -> None:
        for item in input if kind is list else [input]:
            if isinstance(item, list):
                raise TypeError("input is nested, expected an array or a list of arrays")
            expect_dtype(item, self.weight)

    def _unpack(self, input: Value) -> tuple[Any, list[Any]]:
        """The sequences, and the first states that the input gives, in the order of `States`."""
        items, most = input if isinstance(input, list) else [input], len(self._state_names) + 1
        if isinstance(input, list) and not 2 <= len(input) <= most:
            names = ", ".join(self._state_names[::-1])
            raise ValueError(f"input is a list of {len(input)}, expected x or [{names}, x]")
        x, *states = items[::-1]
        if x.ndim != 3 or x.shape[2] != self.input_dim or x.shape[1] < 1:
            raise ValueError(f"input has shape {x.shape}, expected (N, T, {self.input_dim})")
        for name, state in zip(self._state_names, states, strict=False):
            if state.shape != (shape := (x.shape[0], self.hidden_dim)):
                raise ValueError(f"{name} has shape {state.shape}, expected {shape}")
        return x, states

    def _first_states(self, x: Array, given: list[Array]) -> States:
        count = len(self._state_names)
        if not self.remember_states or self._remembered is None or len(given) == count:
            return *given, *np.zeros((count - len(given), len(x), self.hidden_dim), x.dtype)
        if (batch := len(self._remembered[0])) != len(x):
            raise ValueError(
                f"input is a batch of {len(x)}, but the remembered states are for {batch}: "
                "call resetStates() first"
            )
        return *given, *self._remembered[len(given) :]

    def updateOutput(self, input: Value) -> Value:
        x, given = self._unpack(input)
        (batch, steps, width), states = x.shape, self._first_states(x, given)
        products = matmul(x.swapaxes(0, 1).reshape(steps * batch, width), self.weight[:width])
        products += self.bias
        recurrence, trace = self.weight[width:], []
        output = np.empty((batch, steps, self.hidden_dim), self.weight.dtype)
        for time, product in enumerate(products.reshape(steps, batch, len(self.bias))):
            hidden = states[0]
            states, saved = self._step(product, matmul(hidden, recurrence), states)
            output[:, time] = states[0]
            trace.append((hidden, saved))
        self._saved, self._remembered = trace, states
        return output

    def _backward(self, input: Value, gradOutput: Array, scale: float | None, wanted: bool) -> Any:
        (x, given), trace = self._unpack(input), self._recall()
        (batch, steps, width), dtype = x.shape, self.weight.dtype
        expect_dtype(gradOutput, self.weight)
        by_sums = np.empty((batch, steps, len(self.bias)), dtype)
        by_hidden, *by_cell = np.zeros((len(self._state_names), batch, self.hidden_dim), dtype)
        for time in reversed(range(steps)):
            gradients = by_hidden + gradOutput[:, time], *by_cell
            by_sums[:, time], *by_cell = self._step_back(trace[time][1], gradients)
            by_hidden = matmul(by_sums[:, time], self.weight[width:].T)
        rows = by_sums.reshape(-1, len(self.bias))
        if scale is not None:
            factors = np.concatenate([x, np.stack([hidden for hidden, _ in trace], 1)], 2)
            self.gradWeight += scale * matmul(factors.reshape(-1, len(self.weight)).T, rows)
            self.gradBias += scale * total(rows, 0)
        if not wanted:
            return None
        by_x = matmul(rows, self.weight[:width].T).reshape(x.shape)
        return [by_x, by_hidden, *by_cell][len(given) :: -1] if given else by_x

    def _settings(self) -> list[str]:
        inputs, outputs = self.input_dim, self.hidden_dim
        shapes = (inputs + outputs, self._gates * outputs), (self._gates * outputs,)
        if (self.weight.shape, self.bias.shape) != shapes or min(inputs, outputs) < 1:
            raise ValueError(f"the weight and the bias should have the shapes {shapes}")
        return [f"{inputs} -> {outputs}"]


class VanillaRNN(Recurrent):
    """h = tanh([x, h] @ weight + bias) at each step of (N, T, D), which gives (N, T, H).

    The input is x or [h0, x]. Without h0 the state starts at zero, or with `remember_states` where
    the previous pass ended.
    """

    _gates, _state_names = 1, ("h0",)

    def _step(self, by_input: Array, by_state: Array, states: States) -> tuple[States, Any]:
        hidden = np.tanh(by_input + by_state)
        return (hidden,), hidden

    def _step_back(self, saved: Any, gradients: States) -> States:
        return (gradients[0] * (1 - saved * saved),)


def last_gates_swapped(gates: Array) -> Array:
    """Converts between torch-rnn's order of gates and the fused cell's, in either direction."""
    blocks = gates.reshape(len(gates), 4, gates.shape[1] // 4)
    return blocks.take((0, 1, 3, 2), 1).reshape(gates.shape)


class LSTM(Recurrent, buffers="c0 grad_c0 cell gates buffer3 grad_a_buffer"):
    """An LSTM's hidden state at each step of (N, T, D), which gives (N, T, H).

    The input is x, [h0, x] or [c0, h0, x]. A state that is not given starts at zero, or with
    `remember_states` where the previous pass ended. The weight's columns are the input, forget and
    output gates, and then the candidate.
    """

    _gates, _state_names = 4, ("h0", "c0")

    def reset(self, std: float | None = None) -> Self:
        """Draws normal weights, and opens the forget gate with a bias of 1."""
        super().reset(std)
        self.bias[self.hidden_dim : 2 * self.hidden_dim] = 1
        return self

    def _step(self, by_input: Array, by_state: Array, states: States) -> tuple[States, Any]:
        gates, by_state = last_gates_swapped(by_input), last_gates_swapped(by_state)
        hidden, cell = kernels.LSTMFused_updateOutput(gates, by_state, None, None, states[1])
        return (hidden, cell), (gates, states[1], cell)

    def _step_back(self, saved: Any, gradients: States) -> States:
        gates, before, after = saved
        by_gates, by_cell = kernels.LSTMFused_updateGradInput(
            gates, None, before, after, *gradients
        )
        return last_gates_swapped(by_gates), by_cell


class TemporalAdapter(Bottle):
    """Applies a module for (N, A) to every step of (N, T, A)."""

    nInputDim = nOutputDim = 2

    def __init__(self, module: Module) -> None:
        super().__init__(module)
