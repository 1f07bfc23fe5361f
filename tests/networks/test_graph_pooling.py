"""The native steps of pooling and unpooling, against their definitions."""

import numpy as np
import pytest
from support.graphs import check, compiled
from support.placements import algorithms, check_placed, draw_images, draw_order, spoiled

from thnn_cy.graph.operators.pooling import Pool, Unpool
from thnn_cy.graph.operators.rearranging import Reshape
from thnn_cy.graph.operators.window import Window
from thnn_cy.graph.views import channels_last, planar

KINDS = ["max", "argmax", "sum", "mean", "padded mean"]
each_order = pytest.mark.parametrize("order", [planar, channels_last])


def draw_pool(rng, kind, shape):
    """The padding and the output's size may leave windows that hold no input."""
    windows, size = [], []
    for length in shape[2:]:
        kernel = rng.choice([1, 2, 3, 4] + [13] * (len(shape) < 5))
        pads = rng.integers(rng.choice([1, kernel, kernel, 12]), size=2)
        window = Window(*map(int, (kernel, rng.integers(1, 4), *pads, rng.choice([1, 1, 1, 2, 3]))))
        fitting = (length + window.pad + window.pad_end - window.reach) // window.stride + 1
        windows.append(window)
        size.append(max(1, int(fitting + rng.choice([-1, 0, 0, 0, 1]))))
    return Pool(kind, tuple(windows), tuple(size))


@pytest.mark.parametrize("kind", KINDS)
def test_any_windows_in_any_layout(kind, dtype, isa, rng):
    for _ in range(20):
        x = spoiled(rng, draw_images(rng, dtype))
        pool = draw_pool(rng, kind, x.shape)
        native = "mean" not in kind or pool.always_meets(x.shape)
        check_placed(pool, x, order=draw_order(rng, x.ndim), gaps=rng.integers(2), native=native)


@each_order
@pytest.mark.parametrize("kind", ["max", "mean"])
@pytest.mark.parametrize(
    ("window", "size"), [(Window(3, 2, 1, 1), 7), (Window(9, 1, 4, 4), 13), (Window(13), 1)]
)
def test_a_pooling_works_in_place_between_concatenations(window, size, kind, order, rng):
    x = rng.standard_normal((2, 21, 13, 13), np.float32)
    timings = check_placed(Pool(kind, (window,) * 2, (size,) * 2), x, order=order(4), gaps=True)
    assert [timing.operator for timing in timings] == [f"Pool {kind}"] * 2


def test_a_channels_last_argmax_uses_vectors(dtype, isa, rng):
    x = rng.integers(3, size=(2, 19, 40, 50)).astype(dtype)
    pool = Pool("argmax", (Window(2, 2),) * 2, (20, 25))
    assert algorithms(check_placed(pool, x, order=channels_last(4))) == ["direct"]


@each_order
def test_unpooling_trusts_the_indices_of_a_pooling(order, dtype, rng):
    def round_trip(x):
        windows, flat = (Window(3, 2, 1, 1),) * 2, Reshape((2, 37, 35 * 40))
        values, indices = (flat(Pool(kind, windows, (35, 40))(x)) for kind in ("max", "argmax"))
        return Reshape(x.shape)(Unpool(70 * 80)(values, indices))

    x = rng.standard_normal((2, 37, 70, 80), dtype)
    assert algorithms(check_placed(round_trip, x, order=order(4)))[2:] == ["scatter"]


def test_the_last_of_equal_indices_wins(dtype, rng):
    for _ in range(12):
        x, length = draw_images(rng, dtype), int(rng.choice([1, 7, 5000]))
        x = x.reshape(*x.shape[:2], -1)[(0,) * rng.integers(3)]
        indices = rng.integers(length, size=x.shape)
        check_placed(Unpool(length), x, indices, order=draw_order(rng, x.ndim))


@pytest.mark.parametrize("index", [-1, 5, 1 << 62])
def test_an_index_out_of_range_is_refused(index):
    x = np.ones((2, 2), np.float32)
    check(Unpool(5), x, np.array([[0, 4], [4, 0]]))
    with pytest.raises(IndexError, match="outside 0 to 4"):
        compiled(Unpool(5), x, np.array([[0, 4], [index, 0]]))
