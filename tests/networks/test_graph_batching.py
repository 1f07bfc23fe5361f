"""A large batch goes through a graph a few samples at a time, unless its samples meet."""

import numpy as np
import pytest
from support.banded_cases import convolution, image
from support.checks import on_any_threads
from support.graphs import check, compiled, graph_of

from thnn_cy.graph import batching
from thnn_cy.graph.operators.convolution import Convolution
from thnn_cy.graph.operators.elementwise import apply
from thnn_cy.graph.operators.indexing import Pad
from thnn_cy.graph.operators.matmul import Matmul
from thnn_cy.graph.operators.norms import Normalize
from thnn_cy.graph.operators.rearranging import Broadcast, Concatenate, Reshape, Slice, Transpose
from thnn_cy.graph.operators.reductions import Reduce, Softmax
from thnn_cy.graph.operators.sampling import Resample, Taps
from thnn_cy.graph.operators.window import Window
from thnn_cy.graph.passes import optimise
from thnn_cy.graph.program import Program
from thnn_cy.graph.values import constant

SHAPE = 5, 5, 5, 5  # Equal lengths let any axis pass for the batch.
RAMP = np.linspace(0, 1, 625, dtype=np.float32).reshape(SHAPE)
POINTWISE = Convolution((Window(1),) * 2)


def rows(x):
    return Reshape((5, 125))(x)


APART = {
    "convolution": lambda x: apply("add", POINTWISE(x, constant(RAMP[..., :1, :1])), x),
    "constants": lambda x: apply(
        "add", apply("multiply", x, constant(RAMP[:1])), constant(RAMP[0])
    ),
    "attention": lambda x: Softmax(2)(
        Matmul()(y := Reshape((25, 5, 5))(x), Transpose((0, 2, 1))(y))
    ),
    "linear": lambda x: Matmul()(rows(x), constant(RAMP.reshape(125, 5))),
    "norm": lambda x: Normalize((2, 3), 1e-5)(apply("tanh", x)),
    "broadcast": lambda x: Concatenate(1)(x, Broadcast(SHAPE)(Reduce("mean", (2, 3))(x))),
    "slice": lambda x: Pad(((0, 0), (1, 0), (0, 0), (0, 2)))(Slice(2, range(1, 4))(x)),
    "outputs": lambda x: [x, y := apply("tanh", x), y, Reshape((625,))(y)],
}
TOGETHER = {
    "a weight from the input": lambda x: POINTWISE(x, Reduce("mean", (2, 3))(x)),
    "a constant for each sample": lambda x: apply("add", x, constant(RAMP)),
    "a constant residual": lambda x: apply(
        "add", POINTWISE(x, constant(RAMP[..., :1, :1])), constant(RAMP)
    ),
    "a batch broadcast along channels": lambda x: apply(
        "add", x, Reshape((5, 5, 5))(Reduce("sum", (1,))(x))
    ),
    "a product of samples": lambda x: Matmul()(y := Reshape((5, 5))(Reduce("mean", (2, 3))(x)), y),
    "batch norm": Normalize((0, 2, 3), 1e-5),
    "softmax": Softmax(0),
    "reversal": Slice(0, range(4, -1, -1)),
    "transpose": Transpose((1, 0, 2, 3)),
    "concatenation": lambda x: Concatenate(0)(x, x),
    "padding": Pad(((5, 0), (0, 0), (0, 0), (0, 0))),
    "resampling": Resample((Taps(0, np.arange(5)[::-1, None]),)),
    "a constant output": lambda x: [apply("tanh", x), constant(RAMP)],
}


@pytest.mark.parametrize("name", [*APART, *TOGETHER])
def test_samples_go_apart_only_if_they_never_meet(name, rng, monkeypatch):
    monkeypatch.setattr(batching, "LARGEST_CACHED", 2 * RAMP[0].nbytes)
    build, x = (APART | TOGETHER)[name], image(rng, *SHAPE)
    check(build, x, native=False)
    assert batching.batch_of(optimise(graph_of(build, x))) == (5 if name in APART else 1)


def test_memory_does_not_grow_with_the_batch_and_threads_change_no_bit(rng, monkeypatch):
    monkeypatch.setattr(batching, "LARGEST_CACHED", 100_000)
    options = [(8, 16, 3), (16, 48), (48, 48, 3, 1, 48), (48, 16), (16, 16, 3), (16, 3, 3)]
    layers = [convolution(rng, *each) for each in options]

    def build(x):
        for layer in layers:
            x = layer(x)
        return x

    x = image(rng, 21, 8, 24, 24)
    few, many = (Program(optimise(graph_of(build, part))) for part in (x[:2], x))
    assert many.arena_size == few.arena_size
    check(build, x)
    on_any_threads(lambda: compiled(build, x)[0][0])


def test_a_step_has_one_timing_for_all_its_shares(rng, monkeypatch):
    monkeypatch.setattr(batching, "LARGEST_CACHED", 1)
    layer, x = convolution(rng, 8, 8), image(rng, 6, 8, 24, 24)
    one, all_six = (compiled(layer, part)[1] for part in (x[:1], x))
    assert [(t.output, t.multiply_adds, t.bytes) for t in all_six] == [
        (t.output, 6 * t.multiply_adds, 6 * t.bytes) for t in one
    ]


def test_large_weights_are_shared_by_many_samples(rng, monkeypatch):
    monkeypatch.setattr(batching, "LARGEST_CACHED", 1)
    weight = constant(image(rng, 256, 256))
    assert Program(graph_of(lambda x: Matmul()(x, weight), image(rng, 64, 256))).share == 64
