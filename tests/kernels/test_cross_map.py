"""SpatialCrossMapLRN against its definition."""

import numpy as np
import pytest
from support.checks import TOLERANCE, assert_close
from support.lrn_cases import definition

import thnn_cy


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 7, 3, 5), (6, 16, 16), (3, 20, 23, 25)])
@pytest.mark.parametrize(
    "scalars", [(5, 0.5, 0.75, 1), (4, 2, 0.6, 2), (1, 1, 0, 1), (99, 9, 2, 1)]
)
def test_both_passes_match_the_definition(shape, scalars, dtype, isa, rng):
    x, g = rng.standard_normal((2, *shape)).astype(dtype)
    x.flat[0] = 1e5  # A running sum of squares would not recover from this.
    y = thnn_cy.SpatialCrossMapLRN_updateOutput(x, np.full_like(x, np.nan), *scalars)
    gx = thnn_cy.SpatialCrossMapLRN_updateGradInput(x, g, np.full_like(x, np.nan), *scalars)
    limit = TOLERANCE[x.dtype]
    for got, want in zip((y, gx), definition(x.astype(float), g, *scalars), strict=True):
        assert_close(got, want)
        # The outlier may be the largest result, so each element is also held to its own size.
        np.testing.assert_allclose(got, want, rtol=limit, atol=limit)


@pytest.mark.parametrize("beta", [0.5, 0.75])
@pytest.mark.parametrize(("reach", "k"), [(0.45, 1), (0.6, 1), (-0.6, 0), (0, 0)])
def test_squares_and_their_powers_may_leave_the_range(reach, k, beta, dtype, isa, rng):
    if np.finfo(np.longdouble).maxexp <= np.finfo(dtype).maxexp:
        pytest.skip("needs a type with a wider range")
    x, g = rng.standard_normal((2, 2, 6, 3, 7)).astype(dtype)
    x *= np.finfo(dtype).max ** reach
    y = thnn_cy.SpatialCrossMapLRN_updateOutput(x, None, 4, 2, beta, k)
    gx = thnn_cy.SpatialCrossMapLRN_updateGradInput(x, g, None, 4, 2, beta, k)
    for got, want in zip((y, gx), definition(np.longdouble(x), g, 4, 2, beta, k), strict=True):
        assert_close(got, want)


def test_an_empty_window_is_refused():
    with pytest.raises(ValueError, match="size is 0"):
        thnn_cy.SpatialCrossMapLRN_updateOutput(np.ones((2, 2, 2)), size=0)
