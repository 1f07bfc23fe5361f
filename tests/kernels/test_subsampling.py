import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.checks import assert_close, assert_gradient, guarded, normal, on_any_threads, unwritten

from thnn_cy import TemporalSubSampling_accGradParameters as accumulate
from thnn_cy import TemporalSubSampling_updateGradInput as backward
from thnn_cy import TemporalSubSampling_updateOutput as forward


def window_sums(x, kernel, stride):
    return sliding_window_view(x, kernel, -2)[..., ::stride, :, :].sum(-1, np.float64)


def define_backward(shape, gradient, weight, kernel, stride):
    result, scaled = np.zeros(shape), gradient.astype(np.float64) * weight
    count = gradient.shape[-2]
    if count < kernel:
        for t in range(count):
            result[..., t * stride : t * stride + kernel, :] += scaled[..., t : t + 1, :]
    else:
        for tap in range(kernel):
            result[..., tap : tap + count * stride : stride, :] += scaled
    return result


def parameter_gradients(x, gradient, kernel, stride, start=0.0, scale=1.0):
    results = tuple(guarded(np.full(x.shape[-1], start), x.dtype) for _ in range(2))
    accumulate(x, gradient, *results, kernel, stride, scale)
    return results


def check_all_passes(rng, shape, kernel, stride, dtype):
    # Mostly positive terms keep a lone result large beside its rounding error.
    def draw(size):
        return guarded(rng.uniform(-0.5, 2, size), dtype)

    x, weight, bias = draw(shape), draw(shape[-1]), draw(shape[-1])
    sums = window_sums(x, kernel, stride)
    gradient = draw(sums.shape)

    output = on_any_threads(
        lambda: forward(x, unwritten(sums.shape, dtype), weight, bias, kernel, stride)
    )
    assert_close(output, sums * weight + bias)
    got = on_any_threads(
        lambda: backward(x, gradient, unwritten(shape, dtype), weight, kernel, stride)
    )
    assert_close(got, define_backward(shape, gradient, weight, kernel, stride))
    grad_weight, grad_bias = on_any_threads(
        lambda: parameter_gradients(x, gradient, kernel, stride, start=3, scale=0.5)
    )
    frames = tuple(range(len(shape) - 1))
    assert_close(grad_weight, 3 + 0.5 * (gradient * sums).sum(frames))
    assert_close(grad_bias, 3 + 0.5 * gradient.sum(frames, np.float64))


def test_random_shapes_match_the_definition(dtype, isa, rng):
    for _ in range(120):
        kernel = rng.integers(1, rng.choice([6, 20, 200]))
        stride = rng.choice([1, 2, kernel, rng.integers(1, kernel + 5)])
        features = rng.integers(1, rng.choice([4, 20, 150]))
        length = kernel + rng.integers(rng.choice([4, 60, 400]))
        batch = [(), (1,), (3,)][rng.integers(3)]
        check_all_passes(rng, (*batch, length, features), kernel, stride, dtype)


@pytest.mark.parametrize(
    ("shape", "kernel", "stride"),
    [
        ((60_001, 1), 3, 1),
        ((60_001, 1), 5, 2),
        ((40_000, 3), 2, 7),
        ((20_000, 2), 183, 1),
        ((90_000, 1), 3000, 2900),
        ((9000, 16), 8, 8),
        ((4000, 37), 47, 3),
        ((2, 90, 1027), 4, 2),
        ((150, 1100), 18, 1),
        ((400, 300), 150, 140),
        ((3, 5000), 2, 1),
        ((30_000, 5), 30_000, 1),
        ((700, 11, 6), 3, 2),
        ((2, 5000, 1), 12, 1),
        ((3000, 3), 31, 1),
        ((1500, 6), 18, 1),
        ((2, 60, 512), 11, 1),
        ((75, 1536), 32, 1),
        ((130, 512), 33, 2),
    ],
)
def test_large_shapes_match_the_definition(shape, kernel, stride, dtype, isa, rng):
    check_all_passes(rng, shape, kernel, stride, dtype)


@pytest.mark.slow
@pytest.mark.parametrize(("features", "kernel", "stride"), [(37, 9, 9), (115, 23, 11)])
def test_arrays_larger_than_the_cache_match_the_definition(features, kernel, stride, isa, rng):
    check_all_passes(rng, (2**22 // features + 99, features), kernel, stride, np.float64)


@pytest.mark.parametrize(("kernel", "stride"), [(8, 1), (13, 1), (22, 1), (40, 1), (62, 3)])
@pytest.mark.parametrize("features", [67, 1021, 1030])
def test_wide_rows_at_the_ends_of_blocks(features, kernel, stride, dtype, isa, rng):
    block = kernel // stride // 4 * 4
    for windows in (3, 4, 5, block + 1, 2 * block + 6):
        check_all_passes(rng, (2, kernel + (windows - 1) * stride, features), kernel, stride, dtype)


@pytest.mark.parametrize("features", [1, 3, 70])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (2, 5), (23, 1), (50, 4), (70, 70)])
@pytest.mark.parametrize("intruder", [np.nan, np.inf, -1e30])
def test_an_intruder_touches_only_its_windows(intruder, kernel, stride, features, dtype, isa):
    def check(run, define, shape, at):
        values, marker = np.ones(shape, dtype), np.zeros(shape)
        values[at], marker[at] = intruder, 1
        want = np.where(define(marker) > 0, dtype(intruder), define(np.ones(shape)))
        np.testing.assert_allclose(run(values), want, rtol=1e-6)

    x, weight = np.ones((2, 300, features), dtype), np.ones(features, dtype)
    check(
        lambda values: forward(values, None, weight, 0 * weight, kernel, stride),
        lambda values: window_sums(values, kernel, stride),
        x.shape,
        (0, 141, -1),
    )
    check(
        lambda values: backward(x, values, None, weight, kernel, stride),
        lambda values: define_backward(x.shape, values, weight, kernel, stride),
        window_sums(x, kernel, stride).shape,
        (1, 2, 0),
    )


def test_frames_outside_every_window_are_ignored(dtype, isa):
    x = np.ones((14, 3), dtype)
    outside = np.arange(14) % 5 >= 2
    x[outside] = np.nan
    gradient = np.ones((3, 3), dtype)
    assert (parameter_gradients(x, gradient, 2, 5)[0] == 6).all()
    got = backward(x, gradient, None, np.full(3, np.inf, dtype), 2, 5)
    assert (got[outside] == 0).all()
    assert (got[~outside] == np.inf).all()


@pytest.mark.parametrize("features", [1, 24])
def test_long_sums_do_not_drift(features, isa):
    length = 2**20 // features
    half, tenth = length // 2, float(np.float32(0.1))
    x, weight = np.full((length, features), tenth, np.float32), np.ones(features, np.float32)
    for kernel in (length, half):
        output = forward(x, None, weight, 0 * weight, kernel, 1)
        np.testing.assert_allclose(output, kernel * tenth, rtol=1e-6)
    got = backward(x, x[: length - half + 1], None, weight, half, 1)
    np.testing.assert_allclose(got[half], half * tenth, rtol=1e-6)
    grad_weight, grad_bias = parameter_gradients(x, x, 1, 1)
    np.testing.assert_allclose(grad_weight, length * tenth**2, rtol=1e-6)
    np.testing.assert_allclose(grad_bias, length * tenth, rtol=1e-6)


def test_gradients_match_finite_differences(rng):
    x, weight, bias = (rng.standard_normal(shape) for shape in [(2, 12, 3), 3, 3])
    gradient = rng.standard_normal((2, 4, 3))
    gradients = backward(x, gradient, None, weight, 5, 2), *parameter_gradients(x, gradient, 5, 2)
    for array, got in zip((x, weight, bias), gradients, strict=True):
        assert_gradient(lambda: forward(x, None, weight, bias, 5, 2), array, gradient, got)


def test_a_huge_stride_gives_one_window(dtype, rng):
    x, weight = normal(rng, (9, 5), dtype), np.ones(5, dtype)
    output = forward(x, None, weight, 0 * weight, 4, 2**63 - 1)
    assert_close(output, x[None, :4].sum(1))
    got = backward(x, output, None, weight, 4, 2**63 - 1)
    assert (got == np.where(np.arange(9)[:, None] < 4, output, 0)).all()


def test_empty_batch(dtype):
    x, weight = np.zeros((0, 7, 3), dtype), np.ones(3, dtype)
    output = forward(x, None, weight, weight, 3, 2)
    assert output.shape == (0, 3, 3)
    assert backward(x, output, None, weight, 3, 2).shape == x.shape
    assert (np.array(parameter_gradients(x, output, 3, 2, start=5)) == 5).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": np.zeros(7)}, r"input has shape \(7,\), expected \(\[N,\] L, F\)"),
        ({"input": np.zeros((7, 0))}, r"expected \(\[N,\] L, F\), empty only in N"),
        ({"kW": 8}, r"kW is 8, expected 1 to 7, the L of input's shape \(\[N,\] L, F\)"),
        ({"kW": 0}, "kW is 0, expected 1 to 7"),
        ({"dW": 0}, "dW is 0, expected 1 or more"),
        ({"inputFrameSize": 7}, "inputFrameSize is 7, expected 3"),
        ({"bias": np.zeros(7)}, r"bias has shape \(7,\), expected \(3,\)"),
        ({"output": np.zeros((5, 3))}, r"output has shape \(5, 3\), expected \(6, 3\)"),
    ],
)
def test_messages_name_the_argument(change, message):
    good = {"input": np.zeros((7, 3)), "weight": np.zeros(3), "bias": np.zeros(3), "kW": 2}
    with pytest.raises(ValueError, match=message):
        forward(**good | change)
