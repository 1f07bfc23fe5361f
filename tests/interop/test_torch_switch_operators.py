"""Each operator that the switch serves gives PyTorch's results, on random calls."""

import itertools
import math
import random
from functools import partial

import pytest

torch = pytest.importorskip("torch")
ours = pytest.importorskip("thnn_cy.torch")
switch = pytest.importorskip("support.switch")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def _eager():
    torch.manual_seed(0)
    ours.report(reset=True)
    with switch.serving_everything():
        yield


@pytest.mark.parametrize("family", switch.FAMILIES)
@pytest.mark.parametrize(
    "seeds", [range(60), pytest.param(range(60, 250), marks=pytest.mark.slow)], ids=str
)
def test_random_calls_give_pytorchs_results_strides_and_errors(family, seeds):
    for seed in seeds:
        switch.compare(*switch.draw(family, random.Random(seed)))
    assert sum(row.calls for row in ours.report() if row.served) > len(seeds) / 3


@pytest.mark.parametrize("family", switch.FAMILIES)
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_values_that_are_not_finite_reach_the_same_results(family, value):
    for seed in range(12):
        rng = random.Random(seed)
        function, tensors = switch.draw(family, rng)
        poisoned = tensors[-1 if family is switch.sampling and seed % 2 else 0].data
        if poisoned.numel():
            poisoned[tuple(map(rng.randrange, poisoned.shape))] = value
        expected = switch.outcome(function, [each.detach() for each in tensors])
        with ours.enable():
            actual = switch.outcome(function, [each.detach() for each in tensors])
        if isinstance(expected, list):
            assert actual[0].isfinite().equal(expected[0].isfinite()), seed


@pytest.mark.parametrize("shape", [(1, 2, 61, 50), (1, 2, 13, 30, 11)])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_points_on_and_between_pixels_fall_to_pytorchs_side(shape, mode):
    axes = len(shape) - 2
    for padding, corners in itertools.product(["zeros", "border", "reflection"], [False, True]):
        size = shape if mode == "bilinear" else (*shape[:-1], shape[-1] // 2)
        grid = F.affine_grid(torch.eye(axes, axes + 1)[None], size, corners)
        sample = partial(F.grid_sample, mode=mode, padding_mode=padding, align_corners=corners)
        switch.compare(sample, [torch.randn(shape).requires_grad_(), grid.requires_grad_()])
    assert switch.served() == {f"grid_sampler_{axes}d", f"grid_sampler_{axes}d_backward"}
