"""The entry points of TH and thnets."""

import numpy as np
import pytest
from scipy import signal
from support.checks import assert_close, normal, unwritten
from support.convolution_cases import ALGORITHMS, Problem

import thnn_cy


def by_scipy(x, kernel, stride, vf, xc):
    apply = signal.correlate2d if xc == "X" else signal.convolve2d
    x, kernel = x.astype(float), kernel.astype(float)
    every = (..., slice(None, None, stride[0]), slice(None, None, stride[1]))
    if vf == "F":
        size = [(n - 1) * s + 1 for n, s in zip(x.shape[2:], stride, strict=True)]
        x, dense = np.zeros((*x.shape[:2], *size)), x
        x[every] = dense
    mode = "valid" if vf == "V" else "full"
    result = np.array(
        [
            [
                sum(apply(*pair, mode) for pair in zip(image, filters, strict=True))
                for filters in kernel
            ]
            for image in x
        ]
    )
    return result[every] if vf == "V" else result


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("stride", [(1, 1), (2, 1), (4, 3)])
@pytest.mark.parametrize("xc", "XC")
@pytest.mark.parametrize("vf", "VF")
def test_all_four_kinds_match_scipy(vf, xc, stride, algorithm, dtype, rng):
    x, kernel = normal(rng, (2, 3, 9, 11), dtype), normal(rng, (4, 3, 3, 4), dtype)
    want = by_scipy(x, kernel, stride, vf, xc)
    r = normal(rng, want.shape, dtype)
    old = r.astype(float)
    with thnn_cy.use_convolution(algorithm):
        assert_close(thnn_cy.conv2Dmm(None, 0, 1, x, kernel, *stride, vf, xc), want)
        assert thnn_cy.conv2Dmm(r, 0.5, -2, x, kernel, *stride, vf, xc) is r
        assert_close(r, 0.5 * old - 2 * want)
        stale = unwritten(want.shape[1:], dtype)
        assert_close(thnn_cy.conv2Dmv(stale, 0, 3, x[1], kernel, *stride, vf, xc), 3 * want[1])


def test_full_kernel_may_exceed_the_image(rng):
    x, kernel = normal(rng, (1, 2, 2, 1), float), normal(rng, (3, 2, 5, 4), float)
    got = thnn_cy.conv2Dmm(None, 0, 1, x, kernel, 1, 1, "F", "C")
    assert_close(got, by_scipy(x, kernel, (1, 1), "F", "C"))


def test_a_batch_of_several_chunks_is_added_once(rng):
    problem = Problem.draw(rng, np.float32, (7, 1, 202, 202), 8, (3, 3))
    problem.bias[:] = 0
    r = problem.grad_output.copy()
    thnn_cy.conv2Dmm(r, 1, 1, problem.x, problem.weight, 1, 1)
    assert_close(r, problem.grad_output + problem.definition()[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"beta": 1}, "r is required, since beta is 1"),
        ({"vf": "valid"}, 'vf is "valid", expected "V" or "F"'),
        ({"xc": ""}, 'xc is "", expected "X" or "C"'),
        ({"srow": 0}, "srow and scol are 0 and 1"),
        ({"input": np.ones((2, 4, 4))}, r"input has shape \(2, 4, 4\), expected \(N, I, H, W\)"),
        ({"kernel": np.ones((1, 3, 3, 3))}, "input has 2 planes, but kernel expects 3"),
    ],
)
def test_errors_name_the_cause(change, message):
    arguments = {"r": None, "beta": 0, "alpha": 1, "input": np.ones((1, 2, 4, 4))}
    with pytest.raises(ValueError, match=f"conv2Dmm: {message}"):
        thnn_cy.conv2Dmm(**arguments | {"kernel": np.ones((1, 2, 3, 3))} | change)


def test_thnets_entry_point_takes_a_batch_or_one_image(dtype, rng):
    problem = Problem.draw(rng, dtype, (2, 3, 9, 11), 4, (3, 2), (2, 3))
    want = problem.definition()[0]
    for x, expected in ((problem.x, want), (problem.x[1], want[1])):
        got = thnn_cy.SpatialConvolution_updateOutput(x, None, problem.weight, problem.bias, 3, 2)
        assert_close(got, expected)
