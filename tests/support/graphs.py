"""Runs graphs, compiled and by their definitions."""

import numpy as np

from thnn_cy.graph.passes import PASSES, optimise
from thnn_cy.graph.program import Arenas, Program
from thnn_cy.graph.values import Graph, constant, placeholder


def graph_of(build, *arrays):
    """`build` takes a value for each array, and returns a value or a list of them."""
    inputs = tuple(placeholder(array.shape, array.dtype) for array in arrays)
    outputs = build(*inputs)
    return Graph(inputs, tuple(outputs) if isinstance(outputs, list) else (outputs,))


def defined(build, *arrays):
    """The outputs by the NumPy definitions alone, which is what folding constants uses."""
    outputs = build(*map(constant, arrays))
    return [value.array for value in (outputs if isinstance(outputs, list) else [outputs])]


def compiled(build, *arrays, passes=PASSES):
    """The outputs and the steps' timings. The arena starts full of NaN."""
    program, arenas, timings = Program(optimise(graph_of(build, *arrays), passes)), Arenas(), []
    arena = arenas.take(program.arena_size)
    arena[:] = 255
    arenas.idle.append(arena)
    return program.run([np.asarray(a, order="C") for a in arrays], arenas, timings), timings


def assert_close(got, expected, tolerance=None):
    """The error is measured against the largest finite value."""
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if got.dtype.kind != "f":
        np.testing.assert_array_equal(got, expected)
        return
    tolerance = tolerance or (1e-5 if got.dtype == np.float32 else 1e-12)
    size = abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * size)


def check(build, *arrays, passes=PASSES, native=True, tolerance=None):
    """Asserts that the compiled graph gives the definitions' results, and returns its timings."""
    outputs, timings = compiled(build, *arrays, passes=passes)
    for got, expected in zip(outputs, defined(build, *arrays), strict=True):
        assert_close(got, expected, tolerance)
    if native:
        assert [timing for timing in timings if timing.algorithm.startswith("NumPy")] == []
    return timings
