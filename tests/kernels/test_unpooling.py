import numpy as np
import pytest
from support.checks import assert_gradient, guarded, normal, on_any_threads, unwritten
from support.pooling_cases import awkward, by_axis, leading_axes, lengths

import thnn_cy


def unpooling(size):
    if len(size) == 3:
        return "VolumetricMaxUnpooling", by_axis("THW", o=size)
    return "SpatialMaxUnpooling", {"oheight": size[0], "owidth": size[1]}


def check_unpooling(rng, shape, size, dtype, ordered):
    (name, scalars), volume, leading = unpooling(size), np.prod(size), shape[: -len(size)]
    x, gradient = awkward(rng, shape, dtype), normal(rng, leading + size, dtype)
    indices = rng.integers(volume, size=(np.prod(leading), np.prod(shape[-len(size) :])))
    indices = np.sort(indices) if ordered else indices
    positions = (indices + volume * np.arange(len(indices))[:, None]).ravel()
    last = np.full(gradient.size, -1)
    np.maximum.at(last, positions, np.arange(x.size))
    indices = guarded(indices.reshape(shape))
    output, back = on_any_threads(
        lambda: (
            thnn_cy.updateOutput(name, x, unwritten(gradient.shape, dtype), indices, **scalars),
            thnn_cy.updateGradInput(name, x, gradient, unwritten(shape, dtype), indices),
        )
    )
    assert output.tobytes() == np.where(last < 0, 0, x.flat[last]).tobytes()
    assert back.tobytes() == gradient.flat[positions].tobytes()


@pytest.mark.parametrize("ordered", [False, True])
def test_unpooling_matches_the_definition(ordered, dtype, isa, rng):
    for axes in [2, 3] * 10:
        shape = (*leading_axes(rng), *lengths(rng, axes, 14))
        check_unpooling(rng, shape, tuple(lengths(rng, axes, 20)), dtype, ordered)
    check_unpooling(rng, (1, 150, 151), (300, 302), dtype, ordered)
    check_unpooling(rng, (3, 67, 4, 7, 7), (8, 14, 14), dtype, ordered)


@pytest.mark.parametrize("size", [(2, 2), (1, 2, 2)])
def test_unpooling_checks_its_indices_and_has_the_right_gradient(size, rng):
    name, scalars = unpooling(size)
    x, gradient = np.ones((1, 1, *[1] * len(size))), rng.standard_normal((1, 1, *size))
    for bad in (4, -1):
        indices, result = np.full(x.shape, bad), unwritten(gradient.shape, x.dtype)
        with pytest.raises(IndexError, match=f"indices holds {bad}"):
            thnn_cy.updateOutput(name, x, result, indices, **scalars)
        assert np.isnan(result).all()
        with pytest.raises(IndexError, match=f"indices holds {bad}"):
            thnn_cy.updateGradInput(name, x, gradient, None, indices)
    indices = np.full(x.shape, 3)
    got = thnn_cy.updateGradInput(name, x, gradient, None, indices)
    assert_gradient(
        lambda: thnn_cy.updateOutput(name, x, None, indices, **scalars), x, gradient, got
    )
    assert thnn_cy.updateOutput(name, x[:0], None, indices[:0], **scalars).shape == (0, 1, *size)
