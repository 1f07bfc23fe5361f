"""Kept plans of softmax and the normalisations, in each layout and with gaps."""

import importlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.checks import assert_close, on_any_threads, unwritten

from thnn_cy._core.invoke import latest_report

# Which axes of (N, C, P) are cut from longer ones.
GAPS = [(), (1,), (2,), (1, 2)]
SHAPES = [(3, 5, 7), (2, 37, 70), (70, 3, 1), (3, 1, 40), (2, 3, 300), (2, 2, 2)]
WEIGHT, BIAS, GRAD_WEIGHT, GRAD_BIAS, MEAN, VARIANCE, SAVED_MEAN, SAVED_INVERSE = range(8)
each_order = pytest.mark.parametrize("last", [False, True], ids=["planar", "channels-last"])


@pytest.fixture
def engine(dtype):
    return importlib.import_module(
        f"thnn_cy._{'float' if dtype == np.float32 else 'double'}.channelwise"
    )


def laid_out(values, last, gaps=()):
    """A copy of an (N, C, P) array that is a view of a larger one, whose rest holds NaN."""
    n, c, p = (size + (axis + 1) * (axis in gaps) for axis, size in enumerate(values.shape))
    whole = unwritten((n, p, c) if last else (n, c, p), values.dtype)
    whole = whole.swapaxes(1, 2) if last else whole
    view = whole[:, c - values.shape[1] :, p - values.shape[2] :]
    view[...] = values
    return view, whole


def run(plan_class, x, g, layouts, *arguments):
    """Runs forward if g is None, and checks that the output's gaps are left alone."""
    x, _ = laid_out(x, *layouts[0])
    y, whole = laid_out(np.full_like(x, np.nan), *layouts[1])
    plan = plan_class(x, y, g is not None, *arguments)
    plan.run(x, y, *([] if g is None else [laid_out(g, *layouts[0])[0]]))
    assert np.isnan(whole).sum() == whole.size - y.size
    return y


def cases(rng, dtype, last, output_last=None):
    output_last = last if output_last is None else output_last
    for shape, gaps, output_gaps in itertools.product(SHAPES, GAPS, GAPS):
        x, g = rng.standard_normal((2, *shape), dtype)
        yield x, g, ((last, gaps), (output_last, output_gaps))


def softmax(x):
    exponentials = np.exp(x.astype(float))
    return exponentials / exponentials.sum(1, keepdims=True)


@each_order
def test_softmax(last, engine, dtype, isa, rng):
    for x, g, layouts in cases(rng, dtype, last):
        p, plan = softmax(x), engine.KeptSoftmax
        assert_close(run(plan, x, None, layouts, False), p)
        assert_close(run(plan, x, None, layouts, True), np.log(p))
        if x.shape[1] > 1:
            y, logs = p.astype(dtype), np.log(p).astype(dtype)
            assert_close(run(plan, y, g, layouts, False), p * (g - (g * p).sum(1, keepdims=True)))
            assert_close(run(plan, logs, g, layouts, True), g - p * g.sum(1, float, keepdims=True))


@each_order
def test_a_long_softmax_is_cut_into_parts(last, engine, dtype, rng):
    x = rng.standard_normal((2, 50_000, 3), dtype)
    layouts = (last, (2,)), (last, (1, 2))
    y = on_any_threads(lambda: run(engine.KeptSoftmax, x, None, layouts, False))
    assert latest_report() == ("rows" if last else "columns", False)
    assert_close(y, softmax(x))


def assert_batch_norm(engine, x, g, layouts, train, rng):
    arrays = rng.uniform(0.5, 2, (8, x.shape[1])).astype(x.dtype)
    arrays[[GRAD_WEIGHT, GRAD_BIAS]] = 0
    weight, bias, mean, variance = np.longdouble(arrays[[WEIGHT, BIAS, MEAN, VARIANCE], :, None])
    wide, wide_g = np.longdouble(x), np.longdouble(g)
    if train:
        mean, variance = wide.mean((0, 2))[:, None], wide.var((0, 2))[:, None]
    inverse = 1 / np.sqrt(variance + 1e-5)
    z = (wide - mean) * inverse
    y = run(engine.KeptBatchNorm, x, None, layouts, arrays, train, 0.1, 1e-5)
    assert_close(y, z * weight + bias)

    grad_x = run(engine.KeptBatchNorm, x, g, layouts, arrays, train, 0.1, 1e-5)
    through = wide_g.mean((0, 2))[:, None] + z * (wide_g * z).mean((0, 2))[:, None]
    assert_close(grad_x, (wide_g - train * through) * inverse * weight)
    assert_close(arrays[GRAD_WEIGHT], (wide_g * z).sum((0, 2)))
    assert_close(arrays[GRAD_BIAS], wide_g.sum((0, 2)))
    return y, grad_x


@each_order
@pytest.mark.parametrize("train", [False, True])
def test_batch_norm(train, last, engine, dtype, isa, rng):
    for x, g, layouts in cases(rng, dtype, last):
        assert_batch_norm(engine, x + 30 * train, x + g + 1, layouts, train, rng)


@each_order
@pytest.mark.parametrize("gaps", GAPS)
def test_a_large_batch_norm_is_cut_into_parts(gaps, last, engine, dtype, rng):
    x, g = rng.standard_normal((2, 3, 5, 9001), dtype)
    layouts = (last, gaps), (last, gaps)
    on_any_threads(
        lambda: assert_batch_norm(engine, x, x + g + 1, layouts, True, np.random.default_rng(0))
    )
    assert latest_report() == ("columns" if last else "planes", False)


@each_order
def test_a_kept_batch_norm_repairs_a_coefficient_that_overflows(last, rng):
    engine = importlib.import_module("thnn_cy._float.channelwise")
    x = rng.standard_normal((2, 3, 40), np.float32) * np.float32(1e-20)
    arrays = np.zeros((8, 3), np.float32)
    arrays[WEIGHT], arrays[VARIANCE] = 1e30, 1e-20
    y = run(engine.KeptBatchNorm, x, None, ((last, (1,)), (last, (2,))), arrays, False, 0.1, 0)
    assert latest_report()[1]
    assert_close(y, x.astype(float) * 1e40)


@each_order
@pytest.mark.parametrize("output_last", [False, True])
def test_lrn(output_last, last, engine, dtype, isa, rng):
    for x, g, layouts in cases(rng, dtype, last, output_last):
        window = abs(np.arange(x.shape[1]) - np.arange(x.shape[1])[:, None]) <= 1
        base = 2 + 0.5 * window @ x.astype(float) ** 2
        through = 0.75 * x * (window @ (base**-1.75 * g * x))
        assert_close(run(engine.KeptLRN, x, None, layouts, 3, 1.5, 0.75, 2), x * base**-0.75)
        assert_close(run(engine.KeptLRN, x, g, layouts, 3, 1.5, 0.75, 2), g * base**-0.75 - through)


def test_threads_share_a_plan(engine, dtype, rng):
    inputs = [laid_out(x, True)[0] for x in rng.standard_normal((8, 2, 16, 900), dtype)]
    plan = engine.KeptLRN(inputs[0], np.empty_like(inputs[0]), False, 5, 1, 0.75, 1)

    def normalised(x):
        y = np.empty_like(x)
        plan.run(x, y)
        return y

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            list(pool.map(normalised, inputs)), list(map(normalised, inputs))
        )


def test_arrays_that_a_plan_cannot_take_are_refused(engine, dtype):
    x = np.ones((2, 3, 4), dtype)
    with pytest.raises(ValueError, match="only one of input and output is channels-last"):
        engine.KeptSoftmax(x, laid_out(x, True)[0], False, False)
    with pytest.raises(ValueError, match=r"output has shape \(1, 3, 4\), expected"):
        engine.KeptSoftmax(x, x[:1], False, False)
    with pytest.raises(ValueError, match="lacks the planned dtype, shape and strides"):
        engine.KeptSoftmax(x, x, False, False).run(x[:1], x[:1])
    with pytest.raises(ValueError, match=r"contiguous array of shape \(8, 3\)"):
        engine.KeptBatchNorm(x, x.copy(), False, np.ones((8, 2), dtype), False, 0.1, 1e-5)
