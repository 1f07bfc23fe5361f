"""Views, the memory plan, and what the scheduler copies."""

import itertools

import numpy as np
import pytest
from support.graphs import check, graph_of

from thnn_cy.graph.memory import place, worker_memory
from thnn_cy.graph.operators.elementwise import apply
from thnn_cy.graph.operators.rearranging import Broadcast, Concatenate, Reshape, Slice, Transpose
from thnn_cy.graph.program import Arenas, Program
from thnn_cy.graph.values import constant
from thnn_cy.graph.views import Buffer, Fit, channels_last, new_view, planar

INT = np.dtype(np.int64)


def random_shape(rng, size):
    shape = []
    while size > 1 or rng.random() < 0.3:
        shape.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    return tuple(shape)


def test_a_reshape_is_a_view_exactly_when_numpys_is(rng):
    for _ in range(500):
        shape = tuple(rng.integers(1, 5, 4).tolist())
        memory = np.arange(np.prod(shape))
        axes, axis = rng.permutation(4), rng.integers(4)
        part = slice(None, None, rng.choice([1, 1, 2, -1]))
        array = memory.reshape(shape).transpose(axes)[(slice(None),) * axis + (part,)]
        view = new_view(shape, INT, planar(4)).transposed(axes)
        view = view.sliced(axis, range(view.shape[axis])[part])
        expected = array.reshape(random_shape(rng, array.size))
        view = view.reshaped(expected.shape)
        assert (view is not None) == np.shares_memory(expected, memory)
        if view:
            strides = [8 * stride for stride in view.strides]
            got = np.ndarray(view.shape, INT, memory, 8 * view.offset, strides)
            np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("order", [planar(4), channels_last(4)])
@pytest.mark.parametrize("axis", range(4))
def test_images_may_be_some_channels_or_samples_of_an_array(order, axis):
    view = new_view((4, 4, 4, 4), INT, order).sliced(axis, range(1, 3))
    # Whole rows of each plane or sample leave gaps only between those.
    assert view.fits(order, Fit.IMAGES) == (axis < 3)
    assert view.fits(order) == (axis == 0)
    assert view.order == order


def test_buffers_that_are_alive_together_never_overlap(rng):
    for _ in range(100):
        spans = np.sort(rng.integers(0, 12, (15, 2))).tolist()
        buffers = [Buffer(int(rng.integers(1 << 20)), None, *span) for span in spans]
        output = Buffer(1 << 20, None, int(rng.integers(12)), 12)
        size, offsets, hosts = place(buffers, [output])
        assert all(offset % 64 == 0 and offset + b.size <= size for b, offset in offsets.items())
        assert all(guest.last < output.first and guest.size <= output.size for guest in hosts)
        assert offsets.keys() | hosts.keys() == set(buffers)
        for a, b in itertools.combinations(buffers, 2):
            if a.first <= b.last and b.first <= a.last:
                assert not (a in hosts and b in hosts)
                if a in offsets and b in offsets:
                    assert offsets[a] + a.size <= offsets[b] or offsets[b] + b.size <= offsets[a]


def test_a_chain_needs_two_activations_with_its_output():
    x = np.zeros(1 << 20, np.float32)

    def build(x):
        for _ in range(20):
            x = apply("tanh", x)
        return x

    assert x.nbytes <= Program(graph_of(build, x)).arena_size < 1.1 * x.nbytes


def test_a_skip_connection_leaves_no_gaps():
    spans = [(1, 0, 1), (1, 1, 2), (2, 2, 6), (1, 6, 7), (1, 7, 8)]
    buffers = [Buffer(size << 20, None, *span) for size, *span in spans]
    assert place(buffers, []).size == 3 << 20


@pytest.mark.parametrize(("last", "overwritten"), [(3, True), (4, False)])
def test_a_step_overwrites_only_what_is_not_read_again(last, overwritten):
    source, target = Buffer(640, None, 0, last), Buffer(640, None, 3, 7)
    size, offsets, hosts = place(
        [source, target, later := Buffer(640, None, 6, 9)], [], [(source, target)]
    )
    assert hosts == ({target: source} if overwritten else {})
    assert size == 1280
    assert offsets[later] != offsets[hosts.get(target, target)]


def copies(timings):
    return sum(timing.algorithm.endswith("copy") for timing in timings)


def test_nested_concatenations_and_slices_copy_nothing(rng):
    def build(x):
        a, b = apply("tanh", Slice(1, range(2))(x)), apply("exp", Slice(1, range(2, 5))(x))
        inner = Concatenate(1)(a, b)
        return Concatenate(1)(apply("negative", inner), inner)

    assert copies(check(build, rng.standard_normal((2, 5, 3, 4)), passes=(), native=False)) == 0


def test_a_value_that_is_joined_twice_is_copied_once(rng):
    def build(x):
        y = apply("tanh", x)
        return Concatenate(0)(y, y)

    assert copies(check(build, rng.standard_normal((2, 5)), native=False)) == 1


def test_each_output_owns_its_memory(rng):
    def build(x):
        y = apply("tanh", x)
        views = [
            Reshape((6,))(y),
            Transpose((1, 0))(y),
            Slice(0, range(1))(y),
            Slice(0, range(0))(y),
        ]
        return [x, y, y, *views, Broadcast((2, 2, 3))(y), constant([1.0, 2.0])]

    check(build, rng.standard_normal((2, 3)), native=False)
    x = rng.standard_normal((2, 3))
    outputs = Program(graph_of(build, x)).run([x], Arenas())
    assert all(output.base is None and output is not x for output in outputs)
    assert len(set(map(id, outputs))) == len(outputs)


def test_steps_share_the_workers_memory_unless_that_raises_the_peak():
    megabyte = 1 << 20
    blocks = [(2, megabyte), (0, 0), (2, 2 * megabyte), (2, 8 * megabyte), (1, megabyte)]
    places = worker_memory(blocks, [Buffer(30 * megabyte, first=0, last=2)])
    assert places == [places[0]] * 3 + [places[3]] * 2
    assert [(p.buffer.first, p.buffer.last, p.buffer.size, p.distance) for p in places[2:4]] == [
        (0, 2, 4 * megabyte, 2 * megabyte),
        (3, 4, 16 * megabyte, 8 * megabyte),
    ]
