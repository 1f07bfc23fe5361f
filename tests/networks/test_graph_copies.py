"""The native copy of any view to any other."""

import numpy as np
import pytest
from support.checks import guarded
from support.graphs import check
from support.kept_plans import engine
from support.strided import GAP, random_shape, random_view

import thnn_cy
from thnn_cy.graph.operators.rearranging import Concatenate, Reshape, Slice, Transpose


def test_random_views(dtype, isa, rng):
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}")
    for _ in range(250):
        thnn_cy.set_num_threads(int(rng.integers(1, 4)))
        shape = random_shape(rng)
        source, _ = random_view(rng, shape, bits, broadcasts=True)
        target, whole = random_view(rng, shape, bits)
        # Random bits include signalling NaNs, which arithmetic would change.
        source[...] = rng.integers(np.iinfo(bits).max, size=source.shape, dtype=bits)
        source = np.broadcast_to(source, shape)
        engine("reorder", dtype).KeptCopy(source, target).run(source, target)
        assert np.array_equal(target, source)
        target[...] = GAP
        assert (whole == GAP).all()


@pytest.mark.parametrize("channels", [2, 3, 4, 5, 21])
def test_few_channels_change_layout(channels, dtype, isa, rng):
    for pixels in (1, 7, 16, 37, 3001):
        planar = guarded(rng.standard_normal((2, channels, pixels)), dtype)
        last = guarded(np.zeros((2, pixels, channels)), dtype).transpose(0, 2, 1)
        again = guarded(np.zeros(planar.shape), dtype)
        for source, target in ((planar, last), (last, again)):
            engine("reorder", dtype).KeptCopy(source, target).run(source, target)
            assert np.array_equal(target, planar)


def test_space_to_depth_by_slices(rng):
    def build(x):
        halves = [range(start, 36, 2) for start in (0, 1)]
        return Concatenate(1)(*[Slice(3, c)(Slice(2, r)(x)) for c in halves for r in halves])

    check(build, rng.standard_normal((2, 3, 36, 36), np.float32))


def test_many_axes(rng):
    def build(x):
        return Transpose(tuple(range(13, -1, -1)))(Reshape((2,) * 14)(x))

    check(build, rng.integers(1 << 62, size=1 << 14))


def test_other_sizes_are_left_to_numpy(rng):
    check(Transpose((1, 0)), rng.random((5, 7)) < 0.5, native=False)


def test_misfits_are_refused():
    x, copy = np.zeros((2, 3), np.float32), engine("reorder", np.float32).KeptCopy
    with pytest.raises(ValueError, match="shapes"):
        copy(x, x.T)
    with pytest.raises(ValueError, match="not empty"):
        copy(x[:0], x[:0])
    with pytest.raises(TypeError, match="4 bytes"):
        copy(x.astype(float), x.astype(float))
