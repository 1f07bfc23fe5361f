"""FeatureLPPooling."""

import itertools

import numpy as np
import pytest
from support.checks import assert_close, assert_gradient, guarded, normal, on_any_threads, unwritten
from support.pooling_cases import INF, NAN

import thnn_cy


def norms(x, gradient=None, **scalars):
    """FeatureLPPooling's output, or its gradient."""
    output = thnn_cy.FeatureLPPooling_updateOutput(x, **scalars)
    if gradient is None:
        return output
    result = unwritten(x.shape, x.dtype)
    return thnn_cy.FeatureLPPooling_updateGradInput(gradient, x, output, result, **scalars)


def check_norms(rng, shape, dtype, power, width, stride, batchMode):
    scalars = {"power": power, "width": width, "stride": stride, "batchMode": batchMode}
    signs = rng.choice([-1, 1], shape) if power in (2, 4) else 1
    x, axis = guarded(rng.uniform(0.5, 2, shape) * signs, dtype), int(batchMode)
    count = (shape[axis] - width) // stride + 1
    taps = [
        (slice(None),) * axis + (slice(j, j + (count - 1) * stride + 1, stride),)
        for j in range(width)
    ]
    want = sum(x[tap].astype(float) ** power for tap in taps) ** (1 / power)
    gradient, want_gradient = normal(rng, want.shape, dtype), np.zeros(shape)
    for tap in taps:
        want_gradient[tap] += gradient * (x[tap] / want) ** (power - 1)
    got = on_any_threads(lambda: (norms(x, **scalars), norms(x, gradient, **scalars)))
    assert_close(got[0], want)
    assert_close(got[1], want_gradient)


@pytest.mark.parametrize("power", [1, 2, 3, 4, 1.5, 0.5, -2])
def test_norms_match_the_definition(power, dtype, isa, rng):
    for _ in range(15):
        width, stride, batched = int(rng.integers(2, 17)), int(rng.integers(1, 5)), rng.integers(2)
        shape = (3,) * batched + (width + rng.integers(50), *rng.integers(1, 7, rng.integers(3)))
        check_norms(rng, shape, dtype, power, width, stride, bool(batched))
    for shape, stride in itertools.product(
        [(1, 21, 41, 43), (2, 20_001), (901, 5, 3), (3, 4, 1100)], (1, 2)
    ):
        check_norms(rng, shape, dtype, power, 3, stride, True)


@pytest.mark.parametrize("power", [2, 3, 2.5, 8])
def test_norms_hold_over_the_whole_range(power, dtype, isa):
    scalars, info = {"power": power, "width": 2, "stride": 2}, np.finfo(dtype)
    norm = (3**power + 4**power) ** (1 / power)
    for scale in (info.tiny, info.max / 8):
        x = np.array([3, 4], dtype) * scale
        assert_close(norms(x, **scalars), [norm * float(scale)])
        got = norms(x, np.ones(1, dtype), **scalars)
        assert_close(got, (np.array([3, 4]) / norm) ** (power - 1))
    x = np.array([0, 0, NAN, 1, 1, NAN, INF, 1, 0, 2], dtype)
    assert_close(norms(x, **scalars), [0, NAN, NAN, INF, 2])
    assert_close(norms(x, np.ones(5, dtype), **scalars), [0, 0, *[NAN] * 5, 0, 0, 1])


def test_norms_gradient_and_empty_batch(rng):
    x, gradient = rng.uniform(0.5, 2, (2, 9, 3)), rng.standard_normal((2, 3, 3))
    scalars = {"power": 2.5, "width": 4, "stride": 2, "batchMode": True}
    assert_gradient(lambda: norms(x, **scalars), x, gradient, norms(x, gradient, **scalars))
    assert norms(x[:0], gradient[:0], **scalars).shape == (0, 9, 3)


@pytest.mark.parametrize(
    ("key", "value"),
    [("power", 0), ("power", NAN), ("power", INF), ("width", 1), ("width", 17), ("stride", 5)],
)
def test_norms_refuse_scalars_out_of_range(key, value):
    with pytest.raises(ValueError, match=f"{key} is"):
        norms(np.ones(20), **{"power": 2, "width": 2, "stride": 1, key: value})
