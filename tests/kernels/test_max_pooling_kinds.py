"""The temporal, 2-D, adaptive and fractional max poolings."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from support.calls import named
from support.checks import assert_close, assert_gradient, guarded, normal, on_any_threads, unwritten
from support.pooling_cases import (
    INF,
    ROWS,
    adaptive,
    awkward,
    by_axis,
    huge_plane,
    leading_axes,
    lengths,
    sliding,
)

import thnn_cy


class Pooling(NamedTuple):
    name: str
    shape: tuple
    arguments: dict
    windows: list  # for each axis, ([planes,] outputs, 2) starts and stops
    encode: Callable  # from each axis's positions and window starts to the indices

    def forward(self, x, *outputs, **options):
        arguments = self.arguments | dict(zip(["output", "indices"], outputs, strict=False))
        if "randomSamples" in arguments:
            arguments["randomSamples"] = guarded(arguments["randomSamples"][: len(x)], x.dtype)
        return thnn_cy.updateOutput(self.name, x, **arguments, **options)

    def backward(self, x, gradient, indices, result=None):
        known = named(f"{self.name}_updateGradInput", "int", "bool")
        scalars = {key: value for key, value in self.arguments.items() if key in known}
        result = unwritten(x.shape, x.dtype) if result is None else result
        return thnn_cy.updateGradInput(self.name, x, gradient, result, indices=indices, **scalars)

    def define(self, x):
        """The output, the indices, and each maximum's flat position in x."""
        axes = len(self.windows)
        sizes = x.shape[-axes:]
        starts, stops = (
            [
                np.clip(each, 0, size)[..., end].reshape(
                    -1, *(np.shape(each)[-2] if other == axis else 1 for other in range(axes))
                )
                for axis, (size, each) in enumerate(zip(sizes, self.windows, strict=True))
            ]
            for end in (0, 1)
        )
        planes = np.arange(0, x.size, np.prod(sizes)).reshape(-1, *[1] * axes)
        best = None
        counts = [range((stop - start).max()) for start, stop in zip(starts, stops, strict=True)]
        for tap in itertools.product(*counts):
            each = [np.minimum(a + j, b - 1) for a, b, j in zip(starts, stops, tap, strict=True)]
            at = planes + np.ravel_multi_index(each, sizes)
            best = at if best is None else best
            value, held = x.flat[at], x.flat[best]
            later = np.isnan(value) & ((at > best) | ~np.isnan(held))
            best = np.where((value > held) | later, at, best)
        shape = x.shape[:-axes] + best.shape[1:]
        indices = self.encode(np.unravel_index(best - planes, sizes), starts, sizes)
        indices = indices.reshape(indices.shape[: -axes - 1] + shape)
        return x.flat[best].reshape(shape), indices, best.reshape(shape)


def flat(positions, starts, sizes):
    return np.ravel_multi_index(positions, sizes)


def spatial(shape, kernel, stride, pad=0, ceil=False):
    windows = [sliding(*each, ceil) for each in np.broadcast(shape[-2:], kernel, stride, pad)]
    scalars = by_axis("HW", k=kernel, d=stride, pad=pad) | {"ceil_mode": ceil}
    return Pooling("SpatialMaxPooling", shape, scalars, windows, flat)


def temporal(shape, kernel, stride):
    def encode(positions, starts, sizes):
        return positions[0] - starts[0]

    windows = [sliding(shape[-2], kernel, stride), sliding(shape[-1], 1, 1)]
    return Pooling("TemporalMaxPooling", shape, by_axis("W", k=kernel, d=stride), windows, encode)


def adaptive_max(shape, height, width):
    def encode(positions, starts, sizes):
        return np.stack([positions[0] - starts[0], positions[1] - starts[1]])

    windows = [adaptive(shape[-2], height), adaptive(shape[-1], width)]
    scalars = {"oheight": height, "owidth": width}
    return Pooling("SpatialAdaptiveMaxPooling", shape, scalars, windows, encode)


def fractional(shape, out, kernel):
    axes = len(out)
    samples = np.random.default_rng(shape).random((*shape[:-axes], axes), np.float32)
    samples = samples.reshape(-1, shape[-axes - 1], axes)
    windows = []
    for axis, (n, m, k) in enumerate(np.broadcast(shape[-axes:], out, kernel)):
        u, ratio = samples[..., -1 - axis].reshape(-1, 1).astype(float), (n - k) / max(m - 1, 1)
        starts = (np.floor((np.arange(m) + u) * ratio) - np.floor(u * ratio)).astype(int)
        starts[:, -1] = n - k
        windows.append(np.stack([starts, starts + k], -1))
    name = {2: "SpatialFractionalMaxPooling", 3: "VolumetricFractionalMaxPooling"}[axes]
    scalars = by_axis("HWT"[:axes], output=out, poolSize=kernel)
    return Pooling(name, shape, scalars | {"randomSamples": samples}, windows, flat)


def random_spatial(rng):
    kernel, stride = rng.integers(1, 5, (2, 2))
    shape = (*leading_axes(rng), *(kernel + lengths(rng, 2) - 1))
    return spatial(shape, kernel, stride, rng.integers(kernel // 2 + 1), bool(rng.integers(2)))


def random_temporal(rng):
    kernel, stride = rng.integers(1, 7, 2)
    length, features = lengths(rng, 2)
    return temporal((*leading_axes(rng)[1:], kernel + length - 1, features), kernel, stride)


def random_fractional(rng, axes):
    out, kernel = lengths(rng, axes, 16), rng.integers(1, [3, 4, 7][-axes:])
    return fractional(
        (*leading_axes(rng), *(out + kernel + lengths(rng, axes, 9) - 1)), out, kernel
    )


RANDOM = {
    "spatial": random_spatial,
    "temporal": random_temporal,
    "adaptive": lambda rng: adaptive_max((*leading_axes(rng), *lengths(rng, 2)), *lengths(rng, 2)),
    "fractional 2-D": lambda rng: random_fractional(rng, 2),
    "fractional 3-D": lambda rng: random_fractional(rng, 3),
}
LARGE = {
    "one image": spatial((1, 300, 301), 3, 2, 1),
    "one sequence": temporal((3001, 37), 3, 2),
    "one sequence with gaps": temporal((3002, 37), 2, 3),
    "wide frames": temporal((2, 9, 9001), 2, 2),
    "narrow frames": temporal((20_001, 3), 5, 1),
    "many sequences": temporal((501, 12, 19), 3, 3),
    "one adaptive plane": adaptive_max((1, 300, 1500), 70, 401),
    "many adaptive planes": adaptive_max((7, 101, 13, 13), 6, 6),
    "long even rows": adaptive_max((3, 2, 6000), 1, 2000),
    "whole planes": adaptive_max((1003, 7, 7), 1, 1),
    "more outputs than inputs": adaptive_max((3, 3, 4), 100, 130),
    "long fractional rows": fractional((2, 30, 2000), (20, 1300), 2),
    "many fractional planes": fractional((5, 41, 14, 14), (9, 10), 3),
    "a fractional volume": fractional((1, 30, 40, 50), (20, 30, 31), 2),
}


def check_both_passes(rng, pooling, x, run=lambda call: call()):
    want, want_indices, positions = pooling.define(x)
    blank = np.full(want_indices.shape, -7)
    output, indices = run(
        lambda: pooling.forward(x, unwritten(want.shape, x.dtype), guarded(blank))
    )
    np.testing.assert_array_equal(indices, want_indices, strict=True)
    assert output.tobytes() == want.tobytes()
    alone, nothing = pooling.forward(x, unwritten(want.shape, x.dtype), with_indices=False)
    np.testing.assert_array_equal(alone, want)
    assert nothing is None
    gradient = normal(rng, want.shape, x.dtype)
    sums = np.bincount(positions.ravel(), gradient.ravel(), x.size).reshape(x.shape)
    assert_close(run(lambda: pooling.backward(x, gradient, indices)), sums)


@pytest.mark.parametrize("kind", RANDOM)
def test_random_shapes_match_the_definition(kind, dtype, isa, rng):
    for values in [normal, awkward] * 20:
        pooling = RANDOM[kind](rng)
        check_both_passes(rng, pooling, values(rng, pooling.shape, dtype))


@pytest.mark.parametrize("case", LARGE)
def test_large_shapes_match_the_definition_on_any_threads(case, dtype, isa, rng):
    check_both_passes(rng, LARGE[case], awkward(rng, LARGE[case].shape, dtype), on_any_threads)


SMALL = {
    "spatial": spatial((2, 2, 5, 6), 3, 2, 1),
    "temporal": temporal((2, 9, 5), 3, 2),
    "adaptive": adaptive_max((2, 2, 5, 7), 3, 5),
    "even adaptive": adaptive_max((2, 2, 6, 10), 3, 5),
    "fractional 2-D": fractional((2, 2, 6, 7), (3, 4), 2),
    "fractional 3-D": fractional((2, 1, 4, 5, 6), (2, 3, 3), 2),
}


@pytest.mark.parametrize("kind", SMALL)
def test_gradient_and_empty_batch(kind, rng):
    pooling = SMALL[kind]
    x = rng.standard_normal(pooling.shape)
    output, indices = pooling.forward(x)
    gradient = rng.standard_normal(output.shape)
    got = pooling.backward(x, gradient, indices)
    assert_gradient(lambda: pooling.forward(x)[0], x, gradient, got)
    with pytest.raises(ValueError, match="indices is given, expected None"):
        pooling.forward(x, output, indices, with_indices=False)
    assert pooling.forward(x[:0], with_indices=False)[0].shape == output[:0].shape
    assert pooling.backward(x[:0], *pooling.forward(x[:0])).shape == x[:0].shape


@pytest.mark.parametrize(
    "case", [*SMALL, "one sequence", "many sequences", "one adaptive plane", "many adaptive planes"]
)
def test_a_bad_index_is_refused_before_anything_is_written(case, isa, rng):
    pooling = (SMALL | LARGE)[case]
    x = np.arange(np.prod(pooling.shape), dtype=np.float32).reshape(pooling.shape)
    output, highest = pooling.forward(x)
    if pooling.encode is flat:
        highest[...] = highest.max()
    result = unwritten(x.shape, x.dtype)
    for at in (0, *rng.integers(highest.size, size=8), highest.size - 1):
        for bad in (-1, highest.flat[at] + 1, 2**32, 2**63 - 1, -(2**63)):
            indices = highest.copy()
            indices.flat[at] = bad
            if case != "spatial" or bad != highest.flat[at] + 1:
                with pytest.raises(IndexError, match=f"indices holds {bad} at flat position {at},"):
                    pooling.backward(x, output, indices, result)
    assert np.isnan(result).all()


@pytest.mark.parametrize("axis", range(2))
@pytest.mark.parametrize("row", ROWS)
def test_edge_cases_in_two_dimensions(row, axis, dtype):
    values, (kernel, stride, pad, dilation, ceil), want, want_at = ROWS[row]
    chosen = np.arange(2) == axis
    x = np.tile(np.asarray(values, dtype), (3, 1)).reshape(3, *np.where(chosen, len(values), 1))
    sizes = np.where(chosen, [[kernel], [stride], [pad], [dilation]], [[1], [1], [0], [1]])
    scalars = by_axis("HW", k=sizes[0], d=sizes[1], pad=sizes[2], dilation=sizes[3])
    name, scalars = "SpatialDilatedMaxPooling", scalars | {"ceil_mode": ceil}
    output, indices = thnn_cy.updateOutput(name, x, **scalars)
    np.testing.assert_array_equal(output.reshape(3, -1), [want] * 3)
    assert indices.reshape(3, -1).tolist() == [want_at] * 3
    got = thnn_cy.updateGradInput(name, x, np.ones_like(output), None, indices, **scalars)
    wins = np.bincount([at for at in want_at if at >= 0], minlength=len(values))
    assert (got.reshape(3, -1) == wins).all()


@pytest.mark.parametrize("row", [row for row in ROWS if ROWS[row][1][2:] == (0, 1, False)])
def test_edge_cases_of_the_unpadded_poolings(row, dtype, isa, rng):
    values, (kernel, stride, *_), want, _ = ROWS[row]
    line, count = np.asarray(values, dtype), len(want)
    for pooling, x in [
        (temporal((len(line), 20), kernel, stride), np.tile(line[:, None], 20)),
        (adaptive_max((20, len(line), 1), count, 1), np.tile(line[:, None], (20, 1, 1))),
        (adaptive_max((20, 1, len(line)), 1, count), np.tile(line, (20, 1, 1))),
    ]:
        check_both_passes(rng, pooling, guarded(x))
    x = guarded(np.tile(np.append(dtype(-INF), line), (20, 2, 1)))
    check_both_passes(rng, fractional(x.shape, (1, 1), (1, len(line))), x)


def test_fractional_positions_beyond_32_bits():
    x = huge_plane()[None]
    output, indices = fractional(x.shape, (5, 5), 1).forward(x)
    assert (output[0, -1, -1], indices[0, -1, -1]) == (7, 2147580963)
    assert (np.diff(indices.ravel()) > 0).all()
    back = thnn_cy.SpatialMaxUnpooling_updateGradInput(output, x, None, indices)
    assert (back == output).all()


@pytest.mark.parametrize(
    "pooling",
    [
        temporal((8191, 2), 4096, 1),
        adaptive_max((2, 1, 1), 300, 300),
        fractional((1, 128, 128), (64, 64), 64),
    ],
)
def test_a_maximum_of_many_windows_does_not_drift(pooling):
    x = np.zeros(pooling.shape, np.float32)
    x[..., x.shape[-2] // 2, x.shape[-1] // 2] = 1
    output, indices = pooling.forward(x)
    got = pooling.backward(x, np.full_like(output, 0.1), indices)
    np.testing.assert_allclose(got[x == 1].sum(), 0.1 * output.sum(), rtol=1e-6)


@pytest.mark.parametrize("sample", [-0.1, 1.5, np.nan, INF])
def test_a_random_sample_out_of_range_is_refused(sample):
    pooling = fractional((2, 6, 7), (3, 4), 2)
    pooling.arguments["randomSamples"][0, 1, 1] = sample
    with pytest.raises(ValueError, match=r"randomSamples holds .* at flat position 3"):
        pooling.forward(np.zeros(pooling.shape))
