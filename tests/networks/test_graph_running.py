"""The runner and the executor, through a toy front end."""

import gc
import re
import signal
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.graphs import assert_close, defined

import thnn_cy
from thnn_cy.graph import native, runner, values
from thnn_cy.graph.operators.convolution import Convolution
from thnn_cy.graph.operators.elementwise import apply
from thnn_cy.graph.operators.rearranging import Broadcast, Concatenate, Reshape
from thnn_cy.graph.operators.window import Window
from thnn_cy.graph.program import Arenas
from thnn_cy.graph.runner import Runner
from thnn_cy.graph.source import IF, LOWERINGS, Call, Lowering, Source
from thnn_cy.graph.values import constant


class Reverse:
    def __call__(self, x):
        return x[::-1].copy()

    def clear(self):
        pass


def convolve(x, weight):
    reach = weight.shape[-1] // 2
    return apply("tanh", Convolution((Window(2 * reach + 1, 1, reach, reach),) * 2)(x, weight))


TOY = {
    "convolve": Lowering(convolve),
    "apply": Lowering(lambda *inputs, function: apply(function, *inputs)),
    "join": Lowering(lambda *inputs: Concatenate(1)(*inputs)),
    "shape": Lowering(lambda x: constant(x.shape), reads_shapes=True),
    "reshape": Lowering(lambda x, shape: Reshape(tuple(shape.tolist()))(x), static=(1,)),
    "expand": Lowering(lambda x, shape: Broadcast(tuple(shape.tolist()))(x), static=(1,)),
    "reverse": Lowering(Reverse, opaque=True),
}


@pytest.fixture(autouse=True)
def _toy(monkeypatch):
    for name, lowering in TOY.items():
        monkeypatch.setitem(LOWERINGS, name, lowering)


@pytest.fixture
def compilations(monkeypatch):
    """Grows by an item each time that a program is made."""
    made, program = [], runner.Program

    def counted(graph):
        made.append(weakref.ref(result := program(graph)))
        return result

    monkeypatch.setattr(runner, "Program", counted)
    return made


def call(operator, inputs, output, **attributes):
    return Call(operator, tuple(inputs), (output,), attributes, f"{operator} {output}")


def chain(length, rng, planes=16, kernel=3):
    weight = rng.standard_normal((planes, planes, kernel, kernel)) / (kernel * planes**0.5)
    calls = tuple(call("convolve", [i, -1], i + 1) for i in range(length))
    return Source((0,), (length,), {-1: weight.astype(np.float32)}, calls)


def image(rng, side, planes=16):
    return rng.standard_normal((1, planes, side, side), np.float32)


def test_a_few_shapes_are_compiled_once_each_and_share_their_weights(rng, compilations):
    net, operators = Runner(chain(3, rng, kernel=1)), len(native.OPERATORS)
    for side in [5, 6, 7] * 3:
        net.run([image(rng, side)])
    assert len(compilations) == 3
    assert len(native.OPERATORS) <= operators + 1


def test_endless_shapes_keep_few_programs_and_clearing_frees_them(rng, compilations):
    net = Runner(chain(2, rng))
    gc.disable()  # Counting references alone must free them.
    try:
        for side in range(1, 3 * runner.MOST_PROGRAMS):
            net.run([image(rng, side)])
        assert sum(bool(program()) for program in compilations) == runner.MOST_PROGRAMS
        assert len(net.arenas.idle) == 1
        net.clear()
        assert not any(program() for program in compilations)
    finally:
        gc.enable()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_system_can_take_a_large_arena_back(rng, monkeypatch):
    def lazily_freed():
        return int(re.findall(r"LazyFree:\s*(\d+)", Path("/proc/self/smaps_rollup").read_text())[0])

    net, x, before = Runner(chain(4, rng, kernel=3)), image(rng, 512), lazily_freed()
    monkeypatch.setattr(net.arenas, "MOST_KEPT", 1 << 20)
    first = net.run([x])
    np.testing.assert_array_equal(net.run([x]), first)
    assert lazily_freed() - before >= sum(map(len, net.arenas.idle)) // 2 >> 10


def test_only_one_large_arena_is_kept(monkeypatch):
    monkeypatch.setattr(Arenas, "MOST_KEPT", 1 << 20)
    arenas = Arenas()
    for arena in [arenas.take(8 << 20) for _ in range(3)]:
        arenas.give_back(arena, len(arena))
    assert len(arenas.idle) <= 1


def test_the_bits_depend_on_neither_the_thread_count_nor_other_callers(rng):
    source, images = chain(6, rng), [image(rng, side) for side in (9, 40, 41)]
    net = Runner(source)
    thnn_cy.set_num_threads(1)
    expected = [net.run([x])[0] for x in images]
    weight = constant(source.constants[-1])

    def build(x):
        for _ in range(6):
            x = convolve(x, weight)
        return x

    assert_close(expected[1], *defined(build, images[1]), tolerance=1e-4)
    for threads in (2, 3, 7):
        thnn_cy.set_num_threads(threads)
        net.clear()
        with ThreadPoolExecutor(4) as pool:
            outputs = list(pool.map(lambda x: net.run([x])[0], images * 6))
        for got, wanted in zip(outputs, expected * 6, strict=True):
            np.testing.assert_array_equal(got, wanted)


def test_a_signal_is_handled_between_steps(rng):
    net, x = Runner(chain(2000, rng, 64)), image(rng, 128, 64)
    steps = []

    def interrupt(_signal, frame):
        if frame.f_code.co_name == "run" and "stretch" in frame.f_locals:
            steps.append(frame.f_locals["stretch"])
            if len(steps) == 2:  # A run that never looked would be interrupted only at its end.
                raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        with pytest.raises(KeyboardInterrupt):
            net.run([x])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert steps[0] is steps[1]
    assert type(steps[0]).__name__ == "Executor"


def test_shape_arithmetic_folds_away():
    calls = call("shape", [1], 2), call("reshape", [0, 2], 3)
    net = Runner(Source((0, 1), (3,), {}, calls))
    assert len(net.stages) == 1
    assert net.run([np.arange(6), np.zeros((3, 2))])[0].tolist() == [[0, 1], [2, 3], [4, 5]]


def test_a_shape_that_depends_on_the_input_follows_it():
    calls = call("apply", [1], 2, function="absolute"), call("reshape", [0, 2], 3)
    net = Runner(Source((0, 1), (3,), {}, calls))
    for shape in (2, -3), (-6, 1), (2, -3):
        assert net.run([np.arange(6), np.array(shape)])[0].shape == tuple(map(abs, shape))


def test_the_calls_round_an_opaque_one_are_compiled():
    calls = [call("apply", [0], 1, function="negative"), call("reverse", [1], 2)]
    calls.append(call("apply", [2, 1], 3, function="multiply"))
    net, timings = Runner(Source((0,), (3, 1, 1, 0), {}, tuple(calls))), []
    x = np.array([1.0, 2, 3])
    outputs = net.run([x], timings)
    assert [y.tolist() for y in outputs] == [[3, 4, 3], [-1, -2, -3], [-1, -2, -3], [1, 2, 3]]
    assert len({*map(id, outputs), id(x)}) == 5
    assert [timing.algorithm == "Python" for timing in timings] == [False, True, False]


@pytest.mark.parametrize("condition", [False, True])
@pytest.mark.parametrize("is_constant", [False, True])
def test_a_branch_is_inlined_if_its_condition_is_constant(condition, is_constant):
    branches = {
        name: Source((0,), (1,), {}, (call("apply", [0], 1, function=function),))
        for name, function in {"then": "negative", "else": "sqrt"}.items()
    }
    constants = {2: np.array(condition)} if is_constant else {}
    source = Source((0, 1), (3,), constants, (call(IF, [1 + is_constant, 0], 3, **branches),))
    net = Runner(Source.from_description(source.describe()))
    assert net.run([np.array([4.0]), np.array(condition)])[0] == (-4 if condition else 2)
    assert isinstance(net.stages[0].run, runner.Compiled) == is_constant


def test_only_a_switch_that_picks_a_branch_is_taken_as_constant(compilations):
    branch = Source((0,), (1,), {}, (call("apply", [0], 1, function="negative"),))
    calls = call(IF, [0, 1], 2, **{"then": branch, "else": Source((0,), (0,), {}, ())})
    net = Runner(Source((0, 1), (2,), {}, (calls,), switches=(0, 1)))
    results = [net.run([np.array(flag), np.array(n)])[0] for flag in (0, 1) for n in (3, 4, 5)]
    assert results == [3, 4, 5, -3, -4, -5]
    assert (len(net.stages), len(compilations)) == (1, 2)


def test_an_error_names_the_call(rng):
    with pytest.raises(ValueError, match="convolve 1: input has 3 planes, but weight expects 16"):
        Runner(chain(2, rng)).run([image(rng, 5, planes=3)])


def test_a_huge_constant_is_refused_before_it_is_made():
    constants = {0: np.zeros(()), 1: np.array([1 << 20, 1 << 20])}
    with pytest.raises(ValueError, match="past the limit on computed constants"):
        Runner(Source((), (2,), constants, (call("expand", [0, 1], 2),))).run([])


def test_many_constants_are_refused_together(monkeypatch):
    monkeypatch.setattr(values, "MOST_FOLDED", 10_000)
    calls = tuple(call("apply", [i], i + 1, function="negative") for i in range(20))
    with pytest.raises(ValueError, match=r"apply 13: .* past the limit"):
        Runner(Source((), (20,), {0: np.zeros(100)}, calls)).run([])


def wide(count, rng):
    weights = {-i: rng.standard_normal((4, 4, 1, 1), np.float32) for i in range(1, count)}
    calls = [call("convolve", [0, -i], i) for i in range(1, count)]
    return Source((0,), (count,), weights, (*calls, call("join", range(1, count), count)))


def arithmetic(count, rng):
    calls = [call("apply", [i, i // 2], i + 1, function="maximum") for i in range(count)]
    return Source((0,), (count,), {}, tuple(calls))


def interrupted(count, rng):
    calls = [
        call("reverse", [i], i + 1) if i % 2 else call("apply", [i], i + 1, function="tanh")
        for i in range(count)
    ]
    return Source((0,), (count,), {}, tuple(calls))


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [lambda count, rng: chain(count, rng, 4, 1), wide, arithmetic, interrupted]
)
def test_work_and_memory_grow_linearly_up_to_20000_nodes(make, rng):
    def cost(count):
        """The calls of functions, which stand in for the time, and the peak of memory."""
        source, calls = make(count, rng), iter(range(1 << 62))
        gc.collect()  # This empties the free lists, which would serve a small graph unseen.
        tracemalloc.start()
        sys.setprofile(lambda *_: next(calls))
        try:
            assert np.isfinite(Runner(source).run([image(rng, 3, 4)])[0]).all()
            return np.array([next(calls), tracemalloc.get_traced_memory()[1]])
        finally:
            sys.setprofile(None)
            tracemalloc.stop()

    cost(10)  # This imports the engines.
    assert (cost(2000) < 12 * cost(200)).all()
    assert np.isfinite(Runner(make(20_000, rng)).run([image(rng, 3, 4)])[0]).all()
