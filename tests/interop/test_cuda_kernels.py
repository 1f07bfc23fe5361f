"""The CUDA kernels' results: on a GPU (marker cuda), and compiled for the host (cuda_host)."""

import mmap

import numpy as np
import pytest
from support.calls import arguments, named, recorded
from support.cuda_cases import assert_agrees, bits, check, host_cupy, on_cpu, on_gpu, real_cupy
from support.pooling_cases import INF, NAN, ROWS, awkward, by_axis, leading_axes
from support.sampler_cases import GRIDS, identity, scattered

import thnn_cy
from thnn_cy import SpatialGridSamplerBilinear_updateGradInput as sample_back
from thnn_cy import SpatialGridSamplerBilinear_updateOutput as sample
from thnn_cy import VolumetricDilatedMaxPooling_updateGradInput as pool_back
from thnn_cy import VolumetricDilatedMaxPooling_updateOutput as pool
from thnn_cy.cuda import OPERATORS, kernels

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in cast")  # to float16

OPTIONS = [
    {"align_corners": align_corners, "padding_mode": padding_mode}
    for align_corners in (True, False)
    for padding_mode in ("zeros", "border", "reflection")
]
each_option = pytest.mark.parametrize(
    "options", OPTIONS, ids=lambda o: "-".join(map(str, o.values()))
)


@pytest.fixture(params=[np.float16, np.float32, np.float64])
def dtype(request):
    return request.param


def check_pooling(cupy, rng, x, **scalars):
    output, indices = check(cupy, pool, input=x, **scalars)
    np.testing.assert_array_equal(output, on_cpu(pool, input=x, **scalars)[0])
    gradient = rng.standard_normal(output.shape).astype(x.dtype)
    check(cupy, pool_back, input=x, gradOutput=gradient, indices=indices, **scalars)
    return output, indices


def check_sampler(cupy, rng, shape, grid, dtype, gradient=None, **options):
    given = {"input": rng.standard_normal(shape).astype(dtype), "grid": grid.astype(dtype)}
    (output,) = check(cupy, sample, **given, **options)
    gradient = rng.standard_normal(output.shape) if gradient is None else gradient
    return check(cupy, sample_back, **given, gradOutput=gradient.astype(dtype), **options)


def random_pooling(rng):
    kernel, dilation = rng.integers(1, 5, 3), rng.integers(1, 4, 3)
    pad = rng.integers(0, kernel // 2 + 1)
    size = np.maximum(dilation * (kernel - 1) + 1 - 2 * pad, 1) + rng.integers(0, 7, 3)
    scalars = by_axis("THW", k=kernel, d=rng.integers(1, 4, 3), p=pad, dilation=dilation)
    return (*leading_axes(rng), *size), scalars | {"ceilMode": rng.random() < 0.5}


@pytest.mark.parametrize("name", OPERATORS)
def test_recorded_answers(name, cupy, dtype):
    for case in recorded(name):
        results = check(cupy, getattr(thnn_cy, name), **arguments(name, case.values, dtype))
        if dtype != np.float16:
            for key, got in zip(named(name, "out", "out_index"), results, strict=True):
                want = case.expected[key]
                assert_agrees(got, want.astype(np.int64) if key == "indices" else want)


@pytest.mark.parametrize("row", ROWS)
def test_pooling_edge_cases_along_each_axis(row, cupy, dtype, rng):
    values, (kernel, stride, pad, dilation, ceil), want, want_indices = ROWS[row]
    for letter, along in zip("THW", np.eye(3, dtype=bool), strict=True):
        x = np.array([values] * 3, dtype).reshape(3, *np.where(along, -1, 1))
        scalars = by_axis("THW", k=1) | by_axis(
            letter, k=kernel, d=stride, p=pad, dilation=dilation
        )
        output, indices = check_pooling(cupy, rng, x, **scalars, ceilMode=ceil)
        np.testing.assert_array_equal(output.reshape(3, -1), [want] * 3)
        assert indices.reshape(3, -1).tolist() == [want_indices] * 3


def test_random_poolings_with_ties_infinities_and_nans(cupy, dtype, rng):
    for _ in range(25):
        shape, scalars = random_pooling(rng)
        x = awkward(rng, shape, dtype)
        check_pooling(cupy, rng, x, **scalars)
        check(cupy, pool, input=x, **scalars, with_indices=False)


def test_pooling_tells_denormal_numbers_apart(cupy, dtype, rng):
    x = (rng.permutation(60) * np.finfo(dtype).smallest_subnormal).astype(dtype).reshape(1, 3, 4, 5)
    check_pooling(cupy, rng, x, **by_axis("THW", k=2, d=1))


def test_strides_and_dilations_that_overflow_32_bits(cupy, rng):
    x = rng.standard_normal((2, 3, 4, 5), np.float32)
    for size in (2**29, 2**30 - 8, 2**31 - 1):
        check_pooling(cupy, rng, x, **by_axis("THW", k=2, d=size, p=1), ceilMode=True)
        check_pooling(cupy, rng, x, **by_axis("THW", k=1, d=1, dilation=size))
        check_pooling(cupy, rng, x, **by_axis("THW", k=size, p=size // 2))


def test_an_index_outside_its_window_takes_its_gradient(cupy, dtype, rng):
    for _ in range(12):
        shape, scalars = random_pooling(rng)
        x = np.zeros(shape, dtype)
        output, indices = on_cpu(pool, input=x, **scalars)
        moved = rng.random(indices.shape) < rng.choice([0.01, 1])
        indices[moved] = rng.integers(np.prod(shape[-3:]), size=moved.sum())
        gradient = rng.standard_normal(output.shape)
        gradient.flat[rng.integers(gradient.size, size=3)] = INF, -INF, NAN
        check(
            cupy, pool_back, input=x, gradOutput=gradient.astype(dtype), indices=indices, **scalars
        )


def test_an_element_that_thousands_of_windows_choose(cupy):
    x, scalars = np.zeros((1, 1, 1, 6001), np.float32), {"kT": 1, "kH": 1, "kW": 3001, "dW": 1}
    given = {"gradOutput": np.full((1, 1, 1, 3001), 0.1, np.float32)}
    (got,) = check(
        cupy, pool_back, input=x, **given, indices=np.full((1, 1, 1, 3001), 3000), **scalars
    )
    assert got[0, 0, 0, 3000] == pytest.approx(300.1, rel=1e-6)


@pytest.mark.parametrize("wrong", [-1, -2, 24, 2**32, 2**32 + 5, 2**63 - 1, -(2**63)])
def test_a_wrong_index_raises_before_anything_is_written(wrong, cupy):
    x, scalars = np.zeros((11, 2, 3, 4), np.float32), by_axis("THW", k=2, d=1)
    output, indices = pool(x, **scalars)
    indices.flat[[57, 65]] = wrong
    with pytest.raises(IndexError) as on_the_cpu:
        pool_back(x, output, None, indices, **scalars)
    given = [cupy.asarray(array) for array in (x, output, x + 7, indices)]
    with pytest.raises(IndexError) as caught:
        pool_back(*given, **scalars)
    assert str(caught.value) == str(on_the_cpu.value)
    assert (given[2].get() == 7).all()


@each_option
def test_random_samplings(options, cupy, dtype, rng):
    for planes in (1, 3, 8, 19):
        batch, (height, width, rows, columns) = rng.integers(1, 4), rng.integers(1, 24, 4)
        grid = rng.choice([0.3, 1, 2, 9]) * rng.choice(GRIDS)(rng, batch, rows, columns)
        check_sampler(cupy, rng, (batch, planes, height, width), grid, dtype, **options)


@each_option
def test_points_on_pixel_lines_and_thin_images(options, cupy, dtype, rng):
    grid = (48 * identity(1, 13, 97)).round() / 8
    for size in [(1, 1), (1, 2), (2, 1), (4, 8), (5, 9), (3, 1920)]:
        check_sampler(cupy, rng, (1, 2, *size), grid, dtype, **options)
        check_sampler(cupy, rng, (1, 1, *size), identity(1, *size), dtype, **options)


@each_option
def test_far_and_nan_points(options, cupy, dtype, rng):
    powers = 2.0 ** np.arange(2, 72)
    far = np.concatenate([powers + 1.5, -powers, [3e38, INF, -INF, NAN]])
    for axis in (0, 1):
        grid = 0.8 * scattered(rng, 1, len(far), 3)
        grid[:, :, 1, axis] = far
        check_sampler(cupy, rng, (1, 2, 9, 17), grid, dtype, **options)


def test_the_slope_on_a_pixel_line_is_that_of_the_cell_starting_there(cupy, dtype):
    given = {"input": np.array([[[[1, 2], [3, 4]]]], dtype)}
    given["grid"] = np.array([[[[1, 1], [2, -1]]]], dtype)
    assert check(cupy, sample, **given)[0].ravel().tolist() == [4, 1]
    _, slopes = check(cupy, sample_back, **given, gradOutput=np.ones((1, 1, 1, 2), dtype))
    assert slopes[0, 0].tolist() == [[-2, -2], [-1, 0.5]]


def test_infinite_and_nan_pixels_reach_only_their_cells(cupy, dtype, rng):
    x = rng.standard_normal((1, 3, 9, 9)).astype(dtype)
    x[0, 0, 0, 0], x[0, 1, 4, 4], x[0, 2, 8, 3] = NAN, INF, -INF
    check(cupy, sample, input=x, grid=scattered(rng, 1, 30, 30).astype(dtype))


@pytest.mark.parametrize("side", [8, 70], ids=["few points a cell", "crowded cells"])
@pytest.mark.parametrize("outlier", [1e8, -1e30, INF, -INF, NAN])
def test_an_outlier_in_grad_output_changes_only_its_own_pixels(outlier, side, cupy, rng):
    x, grid = np.ones((1, 2, 9, 9), np.float32), scattered(rng, 1, side, side).astype(np.float32)
    grid[0, 0, :2] = (0.1, 0.1), (7, 7)
    gradient = rng.standard_normal((1, 2, side, side), np.float32)
    given = {"input": x, "grid": grid, "gradOutput": gradient, "gradients": "input"}
    before, _ = check(cupy, sample_back, **given)
    gradient[0, 0, 0, :2] = outlier
    after, _ = check(cupy, sample_back, **given)
    assert np.argwhere(before != after).tolist() == [[0, 0, r, c] for r in (4, 5) for c in (4, 5)]


@pytest.mark.parametrize(
    ("real", "scale"), [("f4", 1e-25), ("f4", 1), ("f4", 1e30), ("f8", 1e-300), ("f8", 1e300)]
)
def test_many_points_in_one_cell_keep_their_accuracy(real, scale, cupy):
    grid, gradient = np.zeros((1, 300, 300, 2), real), np.full((1, 1, 300, 300), 0.1 * scale, real)
    x = np.ones((1, 1, 2, 2), real)
    got, _ = on_gpu(cupy, sample_back, input=x, grid=grid, gradOutput=gradient, gradients="input")
    np.testing.assert_allclose(got, float(gradient.flat[0]) * 22500, rtol=2 * np.finfo(real).eps)


def test_opposite_infinities_in_a_crowded_cell_make_nan(cupy, dtype, rng):
    gradient = np.ones((1, 3, 1, 20))
    gradient[0, :, 0, :2] = (INF, -INF), (INF, INF), (-INF, 1)
    got, _ = check_sampler(cupy, rng, (1, 3, 2, 2), np.zeros((1, 1, 20, 2)), dtype, gradient)
    np.testing.assert_array_equal(got[0, :, 0, 0], [NAN, INF, -INF])


@pytest.mark.parametrize(("batch", "rows"), [(2, 5), (0, 5), (2, 0)])
def test_one_gradient_alone_and_empty_arrays(batch, rows, cupy, rng):
    for wanted in ("both", "input", "grid"):
        given = {"input": rng.random((batch, 3, 4, 5)), "grid": scattered(rng, batch, rows, 6)}
        (output,) = check(cupy, sample, **given)
        check(cupy, sample_back, **given, gradOutput=output, gradients=wanted)
    check_pooling(cupy, rng, rng.random((batch, 2, 3, 4, 5)), **by_axis("THW", k=2))


def test_more_than_65535_planes(cupy, rng):
    check_pooling(cupy, rng, rng.random((70001, 1, 2, 2), np.float32), kT=1, kH=2, kW=2)
    for shape in [(70001, 1, 2, 2), (1, 70001, 2, 2)]:
        check_sampler(cupy, rng, shape, 0.8 * scattered(rng, shape[0], 1, 1), np.float32)


@pytest.mark.parametrize(
    ("limit", "value"), [("NARROW_LIMIT", 0), *(("SCRATCH_BYTES", n) for n in (2400, 20000, 80000))]
)
def test_wide_indices_and_little_scratch_change_no_bit(limit, value, cupy, dtype, rng, monkeypatch):
    x, scalars = rng.standard_normal((5, 9, 11, 10)).astype(dtype), by_axis("THW", k=3, d=2, p=1)
    grid = (scattered(rng, 5, 13, 14) ** 3).astype(dtype)
    output, indices = on_gpu(cupy, pool, input=x, **scalars)
    gradient = rng.standard_normal((5, 9, 13, 14)).astype(dtype)
    calls = [
        (pool, scalars),
        (pool_back, scalars | {"gradOutput": output, "indices": indices}),
        (pool_back, scalars | {"gradOutput": output, "indices": indices[..., ::-1].copy()}),
        (sample, {"grid": grid}),
        (sample_back, {"grid": grid, "gradOutput": gradient, "padding_mode": "border"}),
    ]
    usual = [bits(check(cupy, function, input=x, **given)) for function, given in calls]
    monkeypatch.setattr(kernels, limit, value)
    assert [bits(on_gpu(cupy, function, input=x, **given)) for function, given in calls] == usual


SIDE = 46342


def check_huge_plane(cupy, x):
    """x is a plane of SIDE x SIDE zeros but for a 7 at its end."""
    grid = cupy.asarray(np.ones((1, 1, 1, 2), np.float16))
    assert sample(x, grid).get().item() == 7
    output, indices = pool(x, **by_axis("THW", k=1, d=SIDE - 1))
    assert output.get().ravel().tolist() == [0, 0, 0, 7]
    assert indices.get().ravel()[-1] == 2147580963
    return grid, output, indices


@pytest.mark.cuda_host
def test_reading_more_than_2_to_the_31_elements_on_the_host(monkeypatch):
    cupy = host_cupy(monkeypatch)
    try:
        memory = mmap.mmap(-1, 2 * SIDE * SIDE, flags=mmap.MAP_PRIVATE)
    except OSError:
        pytest.skip("cannot map 4 GiB of untouched pages")
    x = np.frombuffer(memory, np.float16).reshape(1, 1, SIDE, SIDE)
    x[..., -1, -1] = 7
    check_huge_plane(cupy, cupy.ndarray(x))


@pytest.mark.cuda
def test_more_than_2_to_the_31_elements():
    cupy = real_cupy()
    if cupy.cuda.Device().mem_info[0] < 12 << 30:
        pytest.skip("needs 12 GiB of free GPU memory")
    x = cupy.zeros((1, 1, SIDE, SIDE), np.float16)
    x[..., -1, -1] = 7
    grid, output, indices = check_huge_plane(cupy, x)
    gradient = pool_back(x, output, None, indices, **by_axis("THW", k=1, d=SIDE - 1))
    assert float(gradient[0, 0, -1, -1]) == 7
    gradient.fill(1)
    sample_back(x, gradient, grid, None, sample(x, grid))
    assert gradient[0, 0, -2:, -2:].get().tolist() == [[0, 0], [0, 7]]
