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


def run(plan_class, x, layouts, *arguments):
    """Checks that the output's gaps are left alone."""
    x, _ = laid_out(x, *layouts[0])
    y, whole = laid_out(np.full_like(x, np.nan), *layouts[1])
    plan_class(x, y, *arguments).run(x, y)
    assert np.isnan(whole).sum() == whole.size - y.size
    return y


def cases(rng, dtype, last):
    for shape, gaps, output_gaps in itertools.product(SHAPES, GAPS, GAPS):
        yield rng.standard_normal(shape, dtype), ((last, gaps), (last, output_gaps))


def softmax(x):
    exponentials = np.exp(x.astype(float))
    return exponentials / exponentials.sum(1, keepdims=True)


@each_order
def test_softmax(last, engine, dtype, isa, rng):
    for x, layouts in cases(rng, dtype, last):
        assert_close(run(engine.KeptSoftmax, x, layouts, False), softmax(x))
        assert_close(run(engine.KeptSoftmax, x, layouts, True), np.log(softmax(x)))


@each_order
def test_a_long_softmax_is_cut_into_parts(last, engine, dtype, rng):
    x = rng.standard_normal((2, 50_000, 3), dtype)
    layouts = (last, (2,)), (last, (1, 2))
    y = on_any_threads(lambda: run(engine.KeptSoftmax, x, layouts, False))
    assert latest_report() == ("rows" if last else "columns", False)
    assert_close(y, softmax(x))


@each_order
def test_lrn(last, engine, dtype, isa, rng):
    for x, layouts in cases(rng, dtype, last):
        window = abs(np.arange(x.shape[1]) - np.arange(x.shape[1])[:, None]) <= 1
        base = 2 + 0.5 * window @ x.astype(float) ** 2
        assert_close(run(engine.KeptLRN, x, layouts, 3, 1.5, 0.75, 2), x * base**-0.75)


def test_threads_share_a_plan(engine, dtype, rng):
    inputs = [laid_out(x, True)[0] for x in rng.standard_normal((8, 2, 16, 900), dtype)]
    plan = engine.KeptLRN(inputs[0], np.empty_like(inputs[0]), 5, 1, 0.75, 1)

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
    with pytest.raises(ValueError, match="only some of the arrays are channels-last"):
        engine.KeptSoftmax(x, laid_out(x, True)[0], False)
    with pytest.raises(ValueError, match=r"output has shape \(1, 3, 4\), expected"):
        engine.KeptSoftmax(x, x[:1], False)
    with pytest.raises(ValueError, match="lacks the planned dtype, shape and strides"):
        engine.KeptSoftmax(x, x, False).run(x[:1], x[:1])
    with pytest.raises(ValueError, match="cannot divide 3 channels into 2 groups"):
        engine.KeptNormalization(x, x.copy(), groups=2, epsilon=0)
    with pytest.raises(ValueError, match="output is not a contiguous int64 array"):
        engine.KeptReduction(x, x[:, :1], "argmax")
