"""The plans of the resampling engine and of the grid sampler: strategies, layouts and reuse."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial

import numpy as np
import pytest
from support import sampler_cases
from support.checks import assert_close, guarded, normal, on_any_threads, unwritten
from support.kept_plans import ARRANGEMENTS, Arranged, engine, latest_algorithm
from support.resample_cases import linear, nearest, padding
from support.sampler_cases import definition, flow, scattered

import thnn_cy
from thnn_cy._core.invoke import latest_report
from thnn_cy.graph.operators.grid_sampling import GridSample

LAYOUT_PAIRS = list(itertools.product(ARRANGEMENTS, repeat=2))
BILINEAR = "SpatialUpSamplingBilinear"

# A problem, and the algorithms of its two directions.
RESAMPLINGS = {
    "reflect": (
        padding("SpatialReflectionPadding", (5, 19), [(1, 4), (7, -2)]),
        ("pad", "pad backward"),
    ),
    "replicate": (
        padding("VolumetricReplicationPadding", (3, 4, 5), [(2, 0), (-1, 3), (0, 11)]),
        ("pad", "pad backward"),
    ),
    "nearest": (
        nearest("SpatialUpSamplingNearest", (4, 17), 3),
        ("repeat", "rows in lanes"),
    ),
    "enlarge": (linear(BILINEAR, (4, 9), (7, 22)), ("rows in lanes",) * 2),
    "shrink": (
        linear(BILINEAR, (9, 61), (4, 11), align_corners=False),
        ("gather pairs", "scatter pairs"),
    ),
}


@pytest.mark.parametrize("name", RESAMPLINGS)
def test_resampling_calls_report_their_algorithm(name, dtype, isa, rng):
    problem, algorithms = RESAMPLINGS[name]
    for backward, shape in enumerate(problem.shapes(2, 3)):
        source = normal(rng, shape, dtype)
        result = (problem.gradient if backward else problem.output)(source)
        assert latest_algorithm() == algorithms[backward]
        assert_close(result, problem.definition(source, transposed=backward))


@pytest.mark.parametrize("layout", ARRANGEMENTS)
@pytest.mark.parametrize("name", RESAMPLINGS)
def test_a_kept_resampler_takes_tables_in_every_layout(name, layout, dtype, isa, rng):
    problem, _ = RESAMPLINGS[name]
    tables = [
        (np.indices(matrix.shape)[1].copy(), matrix.astype(dtype)) for matrix in problem.matrices
    ]
    values = [normal(rng, shape, dtype) for shape in problem.shapes(2, 5)]
    x, y = (Arranged(each, layout) for each in values)
    engine("resample", dtype).KeptResampler(x.array, y.array, tables).run(x.array, y.array)
    assert_close(y.result(), problem.definition(values[0]))


@pytest.mark.parametrize(
    ("indices", "weights", "message"),
    [
        (None, None, "cannot take length 4 to 2"),
        (np.array([[0], [4]]), None, "indices holds 4, expected 0 to 3"),
        (np.array([[0]]), None, "not an int64 matrix of 2 rows"),
        (np.array([[0], [1]]), np.ones((2, 2)), "lacks the shape of the indices"),
        (np.array([[0, 1], [1, 2]]).T, np.ones((2, 2)), "not a contiguous"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(indices, weights, message):
    x, y = np.ones((1, 1, 4)), np.ones((1, 1, 2))
    with pytest.raises(ValueError, match=message):
        engine("resample", x.dtype).KeptResampler(x, y, [(indices, weights)])


def test_a_plan_refuses_other_arrays():
    x, y = np.ones((2, 3, 4)), np.ones((2, 3, 8))
    plan = engine("resample", x.dtype).KeptResampler(x, y, [(np.arange(8)[:, None] // 2, None)])
    for other in (y[:1], y.astype(np.float32), np.asfortranarray(y), y.tolist()):
        with pytest.raises(ValueError, match="output lacks the planned dtype, shape and strides"):
            plan.run(x, other)
    with pytest.raises(ValueError, match="output is not an aligned, writable array"):
        plan.run(x, np.broadcast_to(y, y.shape))
    with pytest.raises(TypeError, match="takes 2 arrays, not 1"):
        plan.run(x)


def test_an_overflow_is_reported():
    x = np.float32([3e38, 3e38, -3e38, -3e38]).reshape(1, 1, 2, 2)
    gradient = nearest("SpatialUpSamplingNearest", (1, 1), 2).gradient(x.swapaxes(2, 3))
    assert latest_report() == ("rows in lanes", True)
    assert gradient.item() == 0


# The input's shape, the grid's, and the algorithms of the output and of both gradients.
SAMPLINGS = {
    "few points": ((2, 1, 30, 31), (3, 7), "gather", "scatter"),
    "one plane": ((2, 1, 9, 11), (13, 17), "gather", "scatter by window"),
    "many planes": ((2, 7, 9, 11), (13, 17), "packed gather", "scatter"),
    "surveyed bands": ((1, 5, 210, 190), (37, 41), "gather", "scatter"),
}


@pytest.mark.parametrize("name", SAMPLINGS)
def test_sampler_calls_report_their_algorithm(name, dtype, isa, rng):
    shape, points, forward, backward = SAMPLINGS[name]
    x, grid = normal(rng, shape, dtype), guarded(flow(rng, shape[0], *points), dtype)
    output = sampler_cases.sample(x, grid)
    assert latest_algorithm() == forward
    for gradients, algorithm in {"both": backward, "input": backward, "grid": "gather"}.items():
        sampler_cases.gradients(x, grid, output, gradients=gradients)
        assert latest_algorithm() == algorithm


@pytest.mark.parametrize("planes", [3, 6])
def test_the_threads_share_a_large_pack(planes, rng):
    x = normal(rng, (1, planes, 640, 620), np.float32)
    grid = scattered(rng, 1, 330, 610).astype(np.float32)
    got = on_any_threads(lambda: sampler_cases.sample(x, grid))
    assert latest_algorithm() == "packed gather"
    assert_close(got[:, :, ::47], sampler_cases.sample(x, grid[:, ::47]))


def test_three_large_planes_are_packed_for_a_steep_grid_alone(rng):
    x = normal(rng, (1, 3, 640, 620), np.float32)
    flat = (1.01 * sampler_cases.identity(1, 330, 610)).astype(np.float32)
    for grid, algorithm in ((flat, "gather"), (flat[..., ::-1], "packed gather")):
        got = sampler_cases.sample(x, grid)
        assert latest_algorithm() == algorithm
        few = grid[:, ::47]
        assert_close(got[:, :, ::47], definition(x, few, np.zeros((1, 3, *few.shape[1:3])))[0])


def test_only_a_scattered_grid_repays_packing_one_block(rng):
    x = normal(rng, (1, 3, 60, 60), np.float32)
    for make_grid, algorithm in ((flow, "gather"), (scattered, "packed gather")):
        sampler_cases.sample(x, make_grid(rng, 1, 50, 50).astype(np.float32))
        assert latest_algorithm() == algorithm


@pytest.mark.parametrize("name", SAMPLINGS)
def test_a_kept_sampler_takes_every_layout_and_any_grid(name, dtype, isa, rng):
    shape, points, forward, backward = SAMPLINGS[name]
    kept = partial(engine("sampler", dtype).KeptSampler, **asdict(GridSample("linear", "border")))
    values = [normal(rng, shape, dtype), normal(rng, shape[:2] + points, dtype)]
    typical, grid = (guarded(make(rng, shape[0], *points), dtype) for make in (flow, scattered))
    wanted = definition(values[0], grid, values[1], align_corners=False, padding_mode="border")
    for layouts in LAYOUT_PAIRS:
        x, y = map(Arranged, values, layouts)
        grad_x, grad_grid = Arranged(values[0], layouts[0]), unwritten(grid.shape, dtype)
        plan = kept(x.array, y.array, typical, backward=True)
        plan.run(x.array, y.array, grid, grad_x.array, grad_grid)
        assert latest_algorithm() in (backward, "scatter")
        kept(x.array, y.array, typical).run(x.array, y.array, grid)
        assert latest_algorithm() in (forward, "channels-last gather")
        for got, want in zip((y.result(), grad_x.result(), grad_grid), wanted, strict=True):
            assert_close(got, want)


def test_threads_share_a_plan(dtype, rng):
    thnn_cy.set_num_threads(1)
    images = [normal(rng, (2, 9, 40, 50), dtype) for _ in range(8)]
    grid = guarded(scattered(rng, 2, 40, 50), dtype)
    options = asdict(GridSample(align_corners=True))
    plan = engine("sampler", dtype).KeptSampler(images[0], images[1], grid, **options)
    outputs = [unwritten(x.shape, dtype) for x in images]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda x, y: plan.run(x, y, grid), images, outputs))
    for x, y in zip(images, outputs, strict=True):
        np.testing.assert_array_equal(y, sampler_cases.sample(x, grid))
