"""LookupTable, SparseLinear and IndexLinear against their definitions."""

import numpy as np
import pytest
from support.checks import (
    TOLERANCE,
    assert_close,
    assert_gradient,
    guarded,
    normal,
    on_any_threads,
    unwritten,
)

import thnn_cy

# Entries, rows of the table and its width. The first has its keys hashed, and the last has more
# entries than one block.
SIZES = [
    (40, 5000, 9),
    (0, 3, 2),
    (1, 1, 1),
    (50, 7, 1),
    (9, 300, 21),
    (200, 40, 77),
    (60, 5, 1100),
    (70_000, 9, 3),
]
every_size = pytest.mark.parametrize(("entries", "rows", "width"), SIZES)


def lookup_gradient(keys, g, before, **options):
    result = guarded(before)
    thnn_cy.LookupTable_accGradParameters(keys, g, result, **options)
    return result


@pytest.mark.parametrize("by_frequency", [False, True])
@every_size
def test_lookup_gradient(entries, rows, width, by_frequency, dtype, isa, rng):
    keys, padding = guarded(rng.integers(rows, size=entries)), int(rng.integers(-1, rows))
    g, before = normal(rng, (entries, width), dtype), normal(rng, (rows, width), dtype)
    factors = 0.5 * (keys != padding) / (np.bincount(keys)[keys] if by_frequency else 1)
    want = before.astype(float)
    np.add.at(want, keys, factors[:, None] * g)
    options = {"scaleGradByFreq": by_frequency, "paddingValue": padding, "scale": 0.5}
    assert_close(lookup_gradient(keys, g, before, **options), want)


def test_lookup_gradient_is_that_of_indexing(rng):
    keys, weight, g = rng.integers(5, size=(3, 4)), rng.random((5, 2)), rng.random((3, 4, 2))
    assert_gradient(lambda: weight[keys], weight, g, lookup_gradient(keys, g, 0 * weight))


@pytest.mark.parametrize("power", [1, 2, 0.5, 3, np.inf])
@every_size
def test_renorm(entries, rows, width, power, dtype, isa, rng):
    keys, weight = guarded(rng.integers(rows, size=entries)), normal(rng, (rows, width), dtype)
    norms = np.linalg.norm(weight.astype(float), power, axis=1)
    limit = 0.99 * np.median(norms)
    shrunk = np.isin(np.arange(rows), keys) & (norms > limit)
    want = weight * np.where(shrunk, limit / (norms + 1e-7), 1)[:, None]
    thnn_cy.LookupTable_renorm(keys, weight, limit, power)
    assert_close(weight, want)


def test_renorm_survives_huge_rows_and_leaves_nan_alone(isa):
    weight = np.float32([[3e30, 4e30], [np.nan, 9], [0, 0]])
    thnn_cy.LookupTable_renorm([0, 1, 2], weight, 1)
    assert_close(weight, [[0.6, 0.8], [np.nan, 9], [0, 0]])


def sparse_batch(rng, legacy, samples, entries, features, dtype):
    """The entries, some of them padding, and the dense batch that they stand for."""
    run = -(-entries // samples)
    sample = np.repeat(np.arange(samples), run) if legacy else rng.integers(samples, size=entries)
    feature = rng.integers(features, size=sample.size)
    value = rng.standard_normal(sample.size).astype(dtype) * (rng.random(sample.size) < 0.9)
    dense = np.zeros((samples, features))
    np.add.at(dense, (sample, feature), value)
    table = np.stack([sample, np.where(value == 0, -5, feature), value], axis=1)
    return guarded(table[:, 1:].reshape(samples, run, 2) if legacy else table, dtype), dense


def sparse_linear(verb, legacy):
    verb = f"legacy{verb[0].upper()}{verb[1:]}" if legacy else verb
    return getattr(thnn_cy, f"SparseLinear_{verb}")


def sparse_step(x, g, weight, bias, decay=0.0):
    """Returns output, gradWeight and gradBias."""
    legacy, y = x.ndim == 3, unwritten(g.shape, g.dtype)
    sparse_linear("updateOutput", legacy)(x, y, weight, bias)
    gradients = guarded(np.zeros_like(weight)), guarded(np.zeros_like(bias))
    sparse_linear("accGradParameters", legacy)(x, g, *gradients, weight, None, decay)
    return y, *gradients


@pytest.mark.parametrize("legacy", [False, True])
@every_size
def test_sparse_linear_is_linear_on_the_dense_batch(entries, rows, width, legacy, dtype, isa, rng):
    x, dense = sparse_batch(rng, legacy, 6, entries, rows, dtype)
    g, weight, bias = (normal(rng, size, dtype) for size in ((6, width), (width, rows), width))

    y, grad_weight, grad_bias = sparse_step(x, g, weight, bias, 0.25)

    assert_close(y, dense @ weight.T + bias)
    assert_close(grad_weight, g.T @ dense + 0.25 * weight)
    assert_close(grad_bias, g.sum(0, float))
    touched = dense.any(0)
    wanted = weight - 0.5 * touched * grad_weight, bias - 0.5 * grad_bias, ~touched * grad_weight
    sparse_linear("updateParameters", legacy)(weight, bias, grad_weight, grad_bias, x, 0.5)
    sparse_linear("zeroGradParameters", legacy)(grad_weight, grad_bias, x)
    for got, want in zip((weight, bias, grad_weight), wanted, strict=True):
        assert_close(got, want)
    assert not grad_bias.any()


def test_sparse_linear_gradients(rng):
    x, _ = sparse_batch(rng, False, 3, 12, 5, np.float64)
    g, weight, bias = (rng.standard_normal(size) for size in ((3, 2), (2, 5), 2))
    for variable, gradient in zip((weight, bias), sparse_step(x, g, weight, bias)[1:], strict=True):
        assert_gradient(lambda: sparse_step(x, g, weight, bias)[0], variable, g, gradient)


@pytest.mark.parametrize("wrong", [-1, 4, 0.5, np.nan, np.inf, 1e30])
@pytest.mark.parametrize("column", ["sample", "feature"])
def test_sparse_linear_refuses_a_bad_entry(column, wrong, dtype):
    x = np.ones((3, 3), dtype)
    x[2, int(column == "feature")] = wrong
    a, b, c, d = np.ones((4, 4), dtype), np.ones((4, 4), dtype), *np.ones((2, 4), dtype)
    calls = {"updateOutput": (x, a, b, c), "accGradParameters": (x, b, a, c, b)}
    if column == "feature":
        calls |= {"zeroGradParameters": (a, c, x), "updateParameters": (a, c, b, d, x, 1)}
    for legacy in (False, True)[: 1 + (column == "feature")]:
        for verb, values in calls.items():
            pairs = np.broadcast_to(x[:, 1:], (4, 3, 2))
            with pytest.raises(IndexError, match=f"has {column} .* in entry 2"):
                sparse_linear(verb, legacy)(*(pairs if legacy and v is x else v for v in values))
    assert (a == 1).all()
    assert (c == 1).all()


def index_batch(rng, samples, entries, rows, dtype):
    ends = np.sort(np.append(rng.integers(entries + 1, size=samples - 1), entries))
    return {
        "keys": guarded(rng.integers(rows, size=entries) - 3),
        "keysOffset": 3,
        "values": normal(rng, entries, dtype),
        "sizes": guarded(np.diff(ends, prepend=0)),
        "cumSumSizes": guarded(ends),
    }


def index_step(batch, g, weight, bias, at_once, rate=0.125, decay=0.0625):
    """Returns the output, and weight and bias after an update."""
    layer = {"weight": guarded(weight), "bias": guarded(bias)}
    y, used = thnn_cy.IndexLinear_updateOutput(**batch, **layer, output=unwritten(g.shape, g.dtype))
    given = batch | layer | {"gradOutput": g, "values": batch["values"] if used is None else used}
    if at_once:
        thnn_cy.IndexLinear_accUpdateGradParameters(**given, weightDecay=decay, scale=rate)
    else:
        grad_bias = np.zeros_like(bias)
        rows = thnn_cy.IndexLinear_accGradParameters(**given, gradBias=grad_bias)
        thnn_cy.IndexLinear_updateParameters(
            rows, grad_bias, *layer.values(), batch["keys"], None, batch["keysOffset"], decay, rate
        )
    return y, *layer.values()


def index_definition(batch, g, weight, bias, rate=0.125, decay=0.0625):
    weight, values, g = weight.astype(float), batch["values"].astype(float), g.astype(float)
    lead, y = weight.shape[1] - bias.size, np.zeros(g.shape) + bias
    entries = list(zip(batch["keys"] + 3, np.repeat(range(len(g)), batch["sizes"]), strict=True))
    for k, (key, n) in enumerate(entries):
        row = weight[key]
        if lead:
            if abs(values[k]) > row[0]:
                row[:2] = abs(values[k]), 1 / abs(values[k])
            row[2], values[k] = 1, values[k] * row[1] + row[3]
        y[n] += values[k] * row[lead:]
    for value, (key, n) in zip(values, entries, strict=True):
        row = weight[key]
        if lead:
            row[3] -= rate * g[n] @ row[lead:]
        row[lead:] = row[lead:] * (1 - decay) - rate * value * g[n]
    return y, weight, bias - rate * g.sum(0)


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("lead", [0, 4])
@pytest.mark.parametrize(("entries", "rows", "width"), SIZES[:-1])
def test_index_linear(entries, rows, width, lead, at_once, dtype, isa, rng):
    batch = index_batch(rng, 7, entries, rows, dtype)
    g, weight, bias = (normal(rng, s, dtype) for s in ((7, width), (rows, lead + width), width))
    weight[:, : min(lead, 3)] = 0
    got = index_step(batch, g, weight, bias, at_once)
    for array, want in zip(got, index_definition(batch, g, weight, bias), strict=True):
        assert_close(array, want)


@pytest.mark.parametrize("decay", [0, 1e-5, 0.01])
@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize(("entries", "width"), [(140_000, 3), (1000, 555)])
def test_a_key_may_take_many_small_steps(entries, width, at_once, decay, dtype, isa):
    batch = {"keys": np.zeros(entries, int), "keysOffset": 1, "values": np.ones(entries, dtype)}
    batch |= {"sizes": [entries], "cumSumSizes": [entries]}
    g, weight = np.full((1, width), 0.1, dtype), np.ones((2, 4 + width), dtype)
    weight[:, 3], rate = 0, 1e-6
    weight = index_step(batch, g, weight, g[0], at_once, rate, decay)[1]

    taken = np.arange(entries + 1)
    kept = np.exp(taken * np.log1p(-decay))
    steps = -np.expm1(taken * np.log1p(-decay)) / decay if decay else taken
    path = kept - rate * g.item(0) * steps
    assert (weight[0, 4:] == 1).all()
    assert_close(weight[1, 4:], [path[-1]] * width)
    assert_close(weight[1, 3:4], [-rate * g.item(0) * width * path[:-1].sum()])


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize(("lead", "width"), [(0, 1), (4, 1), (4, 45)])
def test_frequent_and_rare_keys_share_a_batch(lead, width, at_once, dtype, rng):
    batch = index_batch(rng, 50, 8000, 900, dtype)
    batch["keys"][rng.random(8000) < 0.4] = 5
    g, weight, bias = (normal(rng, s, dtype) for s in ((50, width), (900, lead + width), width))
    weight[:, : min(lead, 3)] = 0
    got = on_any_threads(lambda: index_step(batch, g, weight, bias, at_once))
    for array, want in zip(got, index_definition(batch, g, weight, bias), strict=True):
        assert_close(array, want)


def test_index_linear_gradients(rng):
    batch = index_batch(rng, 3, 12, 5, np.float64)
    g, weight, bias = (rng.standard_normal(size) for size in ((3, 2), (5, 2), 2))

    def step():
        return index_step(batch, g, weight, bias, True, rate=1, decay=0)

    for variable, after in zip((weight, bias), step()[1:], strict=True):
        assert_gradient(lambda: step()[0], variable, g, variable - after)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"keys": [0, 1, 4]}, IndexError, "keys holds 4 at position 2, expected 0 to 3"),
        ({"keysOffset": -1}, IndexError, "keys holds 0 at position 0, expected 1 to 4"),
        ({"sizes": [-1, 4]}, IndexError, "sizes holds -1"),
        ({"sizes": [1, 1]}, ValueError, "sizes adds up to 2, expected 3"),
        ({"cumSumSizes": [2, 3]}, IndexError, "cumSumSizes holds 2 at position 0, expected 1"),
        ({"weight": np.zeros((4, 3))}, ValueError, r"weight has shape \(4, 3\)"),
    ],
)
def test_index_linear_checks_its_batch(changes, error, words):
    given = {"keys": [0, 1, 2], "values": np.ones(3), "sizes": [1, 2], "cumSumSizes": [1, 3]}
    given |= {"weight": np.zeros((4, 6)), "bias": np.zeros(2)} | changes
    with pytest.raises(error, match=words):
        thnn_cy.IndexLinear_updateOutput(**given)
    assert not given["weight"].any()


def test_same_bits_on_any_threads(dtype, rng):
    entries, rows, width = 9000, 500, 70
    g, weight, bias = (normal(rng, s, dtype) for s in ((100, width), (rows, width), width))
    keys, by_entry = rng.integers(rows, size=entries), normal(rng, (entries, width), dtype)
    x, _ = sparse_batch(rng, False, 100, entries, rows, dtype)
    batch = index_batch(rng, 100, entries, rows, dtype)

    def renorm():
        result = weight.copy()
        thnn_cy.LookupTable_renorm(keys, result, 4, 3)
        return result

    on_any_threads(renorm)
    on_any_threads(lambda: lookup_gradient(keys, by_entry, weight))
    on_any_threads(lambda: sparse_step(x, g, weight.T, bias, 0.5))
    on_any_threads(lambda: index_step(batch, g, weight, bias, False))
    on_any_threads(lambda: index_step(batch, g, weight, bias, True))


def test_long_sums_do_not_drift(dtype, isa):
    count = 2**20
    tenths, zeros = np.full((count, 1), 0.1, dtype), np.zeros(count, int)
    one, zero = np.ones((1, 1), dtype), np.zeros(1, dtype)
    x = np.pad(tenths, ((0, 0), (2, 0)))
    sums = [
        lookup_gradient(zeros, tenths, zero[None]),
        *sparse_step(x, one, one, zero)[:2],
        sparse_step(x[:0], tenths, one, zero)[2],
        thnn_cy.IndexLinear_updateOutput(zeros, 0, tenths[:, 0], [count], [count], None, one, zero)[
            0
        ],
    ]
    limit = TOLERANCE[one.dtype] / 10
    np.testing.assert_allclose([total.item() for total in sums], 104857.6, rtol=limit)


def test_a_long_sample_is_summed_in_stretches(rng):
    batch = index_batch(rng, 2, 300_000, 50, np.float64)
    weight, bias = rng.standard_normal((50, 3)), rng.standard_normal(3)
    terms = np.split(batch["values"][:, None] * weight[batch["keys"] + 3], batch["sizes"][:1])
    y, _ = thnn_cy.IndexLinear_updateOutput(**batch, weight=weight, bias=bias)
    assert_close(y, [bias + each.sum(0, np.longdouble) for each in terms])


def test_nan_reaches_only_its_own_row(dtype, isa):
    values = dtype([1, np.nan, 1])
    weight, bias = np.ones((3, 3), dtype), np.zeros(3, dtype)
    x = np.stack([[0, 1, 2], [0, 1, 2], values], axis=1, dtype=dtype)
    results = [
        lookup_gradient([0, 1, 2], values[:, None] * weight, 0 * weight),
        sparse_step(x, weight, weight, bias)[0],
        thnn_cy.IndexLinear_updateOutput(
            [0, 1, 2], 0, values, [1] * 3, [1, 2, 3], None, weight, bias
        )[0],
    ]
    for result in results:
        np.testing.assert_array_equal(result, values[:, None] * weight)


def test_an_empty_batch_adds_nothing(dtype):
    g, weight, bias = np.empty((0, 2), dtype), np.ones((2, 2), dtype), np.ones(2, dtype)
    for shape in ((0, 3), (0, 5, 2)):
        assert not any(map(np.any, sparse_step(np.empty(shape, dtype), g, weight, bias)))
    batch = dict.fromkeys(("keys", "sizes", "cumSumSizes"), np.empty(0, int))
    batch |= {"keysOffset": 0, "values": np.empty(0, dtype)}
    for at_once in (False, True):
        assert all((array == 1).all() for array in index_step(batch, g, weight, bias, at_once))
