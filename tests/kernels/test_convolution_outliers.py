"""A wild value touches only the results whose windows hold it, whatever the algorithm."""

import numpy as np
import pytest
from support.checks import TOLERANCE, assert_close, on_any_threads
from support.convolution_cases import Problem

import thnn_cy

SHAPES = {
    "3x3": ((2, 17, 18, 21), 19, (3, 3), (1, 1), (1, 1)),
    "5x5": ((1, 8, 17, 16), 16, (5, 5), (1, 1), (2, 2)),
    "7x7 stride 2": ((1, 3, 30, 33), 16, (7, 7), (2, 2), (3, 3)),
    "3x3 stride 2": ((1, 8, 22, 22), 8, (3, 3), (2, 2), (0, 0)),
    "9x9": ((1, 4, 24, 24), 8, (9, 9), (1, 1), (0, 0)),
}
PLACES = {
    "inside": (0, 1, 7, 6),
    "corner": (0, 2, 0, 0),
    "last": (-1, -1, -1, -1),
    "region": (0, slice(None), slice(0, 6), slice(3, None)),
}


@pytest.fixture(params=["winograd", "direct", "virtual_mm"], autouse=True)
def algorithm(request):
    with thnn_cy.use_convolution(request.param):
        yield request.param


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e4, -1e30, 3e38])
@pytest.mark.parametrize("array", ["x", "grad_output"])
@pytest.mark.parametrize("shape", SHAPES)
def test_other_windows_keep_their_accuracy(shape, array, value, dtype, rng):
    for place in PLACES.values():
        problem = Problem.draw(rng, dtype, *SHAPES[shape])
        getattr(problem, array)[place] = np.nan
        holds_it = [np.isnan(result) for result in problem.definition()]
        getattr(problem, array)[place] = value
        for got, want, held in zip(problem.passes(), problem.definition(), holds_it, strict=True):
            assert_close(got[~held], want[~held])
            if not np.isfinite(value):
                assert not np.isfinite(got[held]).any()
            elif abs(value) < 1e38:
                assert_close(got, want)


@pytest.mark.parametrize(("value", "nans"), [(np.nan, 9), (1e8, 0)])
def test_one_wild_pixel_among_ones(value, nans, isa):
    x = np.ones((16, 16, 12, 12), np.float32)
    x[0, 0, 5, 5] = value
    weight = np.ones((16, 16, 3, 3), np.float32)
    output = thnn_cy.SpatialConvolutionMM_updateOutput(x, None, weight, padW=1, padH=1)
    assert (np.isnan(output[0]).sum((1, 2)) == nans).all()
    assert np.isfinite(output[1:]).all()
    assert output[0, 0, 2, 2] == pytest.approx(144, rel=1e-5)


@pytest.mark.parametrize(
    ("array", "passes"),
    [("x", ["output", "grad_parameters"]), ("grad_output", ["grad_input", "grad_parameters"])],
)
def test_the_report_tells_which_passes_a_nan_sent_back(array, passes, algorithm, dtype, rng):
    problem = Problem.draw(rng, dtype, *SHAPES["3x3"])
    getattr(problem, array)[PLACES["inside"]] = np.nan
    problem.passes()
    problem.assert_took(algorithm)
    assert problem.fallbacks == (passes if algorithm == "winograd" else [])


@pytest.mark.parametrize("plane", [0, 40, 69])
def test_the_gradient_of_any_filter_is_guarded_on_any_threads(plane, algorithm, dtype, rng):
    problem = Problem.draw(rng, dtype, (1, 48, 24, 24), 70, (3, 3), (1, 1), (1, 1))
    clean = on_any_threads(problem.grad_parameters)[0]
    assert_close(clean, problem.definition()[2])
    assert not problem.fallbacks
    problem.grad_output[0, plane, 0, 5] = 1e9  # The top row of taps meets it only in the padding.
    got = on_any_threads(problem.grad_parameters)[0].reshape(70, 48, 3, 3)
    assert_close(got[:, :, 0], clean.reshape(got.shape)[:, :, 0])
    assert bool(problem.fallbacks) == (algorithm == "winograd")


@pytest.mark.parametrize("plane", [0, 100, 149])
def test_an_outlier_in_any_block_and_share_of_the_input_is_noticed(plane, rng):
    problem = Problem.draw(rng, np.float32, (3, 150, 60, 60), 20, (3, 3))
    with thnn_cy.use_convolution("winograd"):
        clean = on_any_threads(problem.grad_parameters)[0]
        assert not problem.fallbacks
        problem.x[plane % 3, plane, 0, 5] = 1e9  # Only the top row of taps meets it.
        got = on_any_threads(problem.grad_parameters)[0]
    assert problem.fallbacks
    assert_close(got[:, :, 1:], clean[:, :, 1:])


def test_no_data_region_that_the_gradient_masks(dtype, isa, rng):
    problem = Problem.draw(rng, dtype, *SHAPES["3x3"])
    problem.x[:, :, 5:10, 6:] = -1e30
    problem.grad_output[:, :, 4:11, 5:] = 0
    assert_close(problem.grad_parameters()[0], problem.definition()[2])


def test_windows_of_zeros_give_exactly_the_bias(dtype, isa, rng):
    problem = Problem.draw(rng, dtype, *SHAPES["3x3"])
    problem.x[:, :, 3:, 6:] = 0
    assert (problem.output()[:, :, 4:, 7:] == problem.bias[:, None, None]).all()


def test_repaired_outputs_are_the_same_on_any_threads(algorithm, rng):
    problem = Problem.draw(rng, np.float32, (3, 32, 40, 40), 48, (3, 3), (1, 1), (1, 1))
    problem.x *= np.exp(4 * rng.standard_normal((3, 1, 40, 40)))
    assert_close(on_any_threads(problem.output), problem.definition()[0])
    problem.assert_took(algorithm)
    assert not problem.fallbacks


@pytest.mark.parametrize("offset", [1, 3, 10, 30])
def test_filters_that_cancel_an_offset(offset, rng):
    problem = Problem.draw(rng, np.float32, (1, 16, 30, 30), 16, (3, 3))
    problem.x += offset
    problem.weight -= problem.weight.mean((2, 3), keepdims=True)
    want = problem.definition()[0]
    error = np.abs(problem.output() - want).max() / np.abs(want).max()
    assert error < TOLERANCE[problem.x.dtype]


@pytest.mark.parametrize("value", [np.inf, np.nan, 1e30])
@pytest.mark.parametrize("kernel", [3, 5])
def test_an_outlier_beyond_the_last_strided_window_changes_nothing(kernel, value, dtype, isa, rng):
    for size in range(6, 30, 2):
        problem = Problem.draw(rng, dtype, (1, 8, size, size), 8, (kernel, kernel), (2, 2))
        for place in ((-1, 2), (2, -1), (-1, -1)):
            problem.x[0, 3, *place] = value
            assert_close(problem.output(), problem.definition()[0])
            problem.x[0, 3, *place] = 0
