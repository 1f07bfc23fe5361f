"""Every step takes whatever view the steps before it leave, with every pass and with none."""

import functools

import numpy as np
import pytest
from support.graphs import check, compiled, defined
from support.odd_graphs import odd_input, odd_outputs

from thnn_cy.graph.operators.checks import broadcast_shape
from thnn_cy.graph.operators.elementwise import apply
from thnn_cy.graph.passes import PASSES


@pytest.mark.parametrize("first", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
@pytest.mark.parametrize("passes", [PASSES, ()], ids=["optimised", "plain"])
def test_odd_graphs(first, passes, isa):
    for seed in range(first, 600, 3):
        rng = np.random.default_rng(seed)
        x, build = odd_input(rng), functools.partial(odd_outputs, seed)
        if seed % 4 == 0:
            x.flat[rng.integers(x.size)] = np.nan
        outputs, _ = compiled(build, x, passes=passes)
        for got, expected in zip(outputs, defined(build, x), strict=True):
            # A result may be what is left of terms of about 1, after a dozen layers.
            size = abs(expected[np.isfinite(expected)]).max(initial=1)
            tolerance = 1000 * np.finfo(x.dtype).eps * size
            np.testing.assert_allclose(got, expected, 0, tolerance, err_msg=str(seed), strict=True)


def test_shapes_broadcast_as_in_numpy(rng):
    for _ in range(300):
        shapes = [tuple(rng.choice([0, 1, 1, 2], rng.integers(4)).tolist()) for _ in range(3)]
        try:
            expected = np.broadcast_shapes(*shapes)
        except ValueError:
            with pytest.raises(ValueError, match="cannot broadcast"):
                broadcast_shape(*shapes)
        else:
            assert broadcast_shape(*shapes) == expected


def test_arrays_of_many_axes_broadcast(rng):
    check(functools.partial(apply, "add"), rng.random((2,) + (1,) * 40), rng.random(3))
