"""The graph's grid sampler. The ONNX tests compare its definition with ONNX Runtime."""

import numpy as np
import pytest
from support.graphs import check, defined

from thnn_cy.graph.operators.grid_sampling import GridSample
from thnn_cy.graph.operators.rearranging import Transpose


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("size", [(5, 7), (1, 4)])
def test_the_native_step_gives_the_definition_in_both_layouts(
    size, padding, align_corners, dtype, rng
):
    x = rng.standard_normal((2, 9, *size)).astype(dtype)
    grid = rng.uniform(-2.5, 2.5, (2, 6, 4, 2)).astype(dtype)
    grid[0, 0, :3, 0] = np.nan, np.inf, -np.inf
    sample = GridSample("linear", padding, align_corners)

    check(sample, x, grid)
    timings = check(
        lambda x, grid: sample(Transpose((0, 3, 1, 2))(x), grid), x.transpose(0, 2, 3, 1), grid
    )

    assert timings[0].algorithm == "gather"


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("size", [(5,), (4, 5), (3, 4, 5)])
def test_the_identity_grid_gives_the_image(mode, size, rng):
    x = rng.standard_normal((1, 2, *size))
    axes = np.meshgrid(*(np.linspace(-1, 1, n) for n in size), indexing="ij")

    (y,) = defined(GridSample(mode, "zeros", True), x, np.stack(axes[::-1], -1)[None])

    np.testing.assert_allclose(y, x, atol=1e-12)
