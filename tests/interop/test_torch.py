"""thnn_cy.torch agrees with PyTorch, and works with its autograd, compiler and data loader."""

import itertools
import pickle
import tracemalloc
from functools import partial

import numpy as np
import pytest
from support.docs import samples
from support.processes import in_new_process, linux, openmp

import thnn_cy
from thnn_cy._quota import cpu_quota

torch = pytest.importorskip("torch")
flop_counter = pytest.importorskip("torch.utils.flop_counter")
ours = pytest.importorskip("thnn_cy.torch")
F = torch.nn.functional
assert_close = torch.testing.assert_close

IMAGES, FILTERS, VOLUMES, GRID = (2, 4, 6, 7), (6, 4, 3, 2), (2, 2, 5, 6, 7), (2, 3, 5, 2)
# A function, its tensors' shapes and its other arguments.
CASES = [
    ("conv2d", [IMAGES, FILTERS, (6,)], {"stride": (2, 1), "padding": (0, 2)}),
    ("conv2d", [IMAGES[1:], FILTERS], {"dilation": (1, 2), "padding": "valid"}),
    ("conv2d", [IMAGES, (6, 2, 3, 2), (6,)], {"groups": 2, "padding": "same", "dilation": [1]}),
    ("max_pool3d", [VOLUMES], {"kernel_size": (2, 3, 1), "stride": (1, 2, 3)}),
    ("max_pool3d", [VOLUMES], {"kernel_size": 2, "padding": 1, "ceil_mode": True}),
    ("max_pool3d", [VOLUMES[1:]], {"kernel_size": 2, "padding": (1, 0, 0), "dilation": (1, 2, 3)}),
    ("max_pool3d", [VOLUMES], {"kernel_size": 3, "ceil_mode": True, "return_indices": True}),
    ("grid_sample", [IMAGES, GRID], {"align_corners": True}),
    ("grid_sample", [IMAGES, GRID], {"padding_mode": "border"}),
    ("grid_sample", [IMAGES, GRID], {"padding_mode": "reflection", "align_corners": False}),
    ("grid_sample", [IMAGES, GRID], {"mode": "nearest"}),
    ("grid_sample", [IMAGES, GRID], {"mode": "bicubic", "padding_mode": "border"}),
    ("grid_sample", [VOLUMES, (2, 3, 2, 4, 3)], {}),
]
cases = pytest.mark.parametrize(("name", "shapes", "options"), CASES)
pytestmark = pytest.mark.filterwarnings("ignore:Default grid_sample", "ignore:Using padding='same'")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def draw(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_grid_sample_computes_half_precision_in_float32(dtype):
    x, grid = draw(IMAGES, GRID, dtype=dtype)
    want = F.grid_sample(x.float(), grid.float())
    assert_close(ours.grid_sample(x, grid), want.to(dtype))
    with torch.autocast("cpu", dtype):
        assert_close(ours.grid_sample(x, grid.float()), want)


def test_grid_sample_takes_no_planes_and_channels_last():
    x, grid = draw(IMAGES, GRID)
    for images in (x[:, :0], x.contiguous(memory_format=torch.channels_last)):
        assert_agree("grid_sample", [images, grid], {})
        assert ours.grid_sample(images, grid).is_contiguous()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(2, 2, 61, 50), (1, 2, 13, 30, 22)])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_points_on_and_between_pixels_fall_to_pytorchs_side(shape, mode, dtype):
    axes = len(shape) - 2
    size = shape if mode == "bilinear" else (*shape[:-1], shape[-1] // 2)
    identity = torch.eye(axes, axes + 1, dtype=dtype).expand(shape[0], -1, -1)
    for padding, corners in itertools.product(["zeros", "border", "reflection"], [False, True]):
        tensors = [*draw(shape, dtype=dtype), F.affine_grid(identity, size, corners)]
        tensors[1].requires_grad_()
        got, want = (
            results_and_gradients(
                partial(module.grid_sample, mode=mode, padding_mode=padding, align_corners=corners),
                tensors,
            )
            for module in (ours, F)
        )
        assert_close(got, want, rtol=0, atol=1e-2)  # The other side's slope differs by about 20.


def test_an_infinite_point_finds_the_only_pixel_of_an_axis():
    column, grid = torch.arange(3.0).view(1, 1, 3, 1), torch.tensor([[[[torch.inf, 0]]]])
    assert ours.grid_sample(column, grid, "nearest", "border", align_corners=True) == 1


def test_grid_sample_has_pytorchs_second_derivatives():
    def penalty_gradient(module, x, grid):
        output = module.grid_sample(x, grid, "bicubic", "border").sin().sum()
        (slope,) = torch.autograd.grad(output, grid, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), (x, grid))

    tensors = draw(IMAGES, GRID)
    try:
        want = penalty_gradient(F, *tensors)
    except RuntimeError:
        pytest.skip("this PyTorch has none")
    assert_close(penalty_gradient(ours, *tensors), want)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_points_that_are_not_finite_have_the_same_gradients_in_a_graph(mode, padding):
    x, grid = draw(IMAGES, GRID)
    grid.detach()[0, 0, :3, 0] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    total = ours.grid_sample(x, grid, mode, padding).sum()
    got = torch.autograd.grad(total, (x, grid), create_graph=True)
    want = torch.autograd.grad(total, (x, grid))
    assert_close(got[0], want[0])
    assert_close(got[1].sum(-1), want[1].sum(-1), equal_nan=True)  # One NaN spoils a point.


def results_and_gradients(function, tensors):
    results = function(*tensors)
    output = results[0] if isinstance(results, tuple) else results
    wanted = [tensor for tensor in tensors if tensor.requires_grad]
    return results, torch.autograd.grad(output.sin().sum(), wanted)


def assert_agree(name, tensors, options):
    got, want = (
        results_and_gradients(partial(getattr(module, name), **options), tensors)
        for module in (ours, F)
    )
    assert_close(got, want, **({"rtol": 0, "atol": 2e-4} if tensors[0].itemsize == 4 else {}))


@cases
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_results_and_gradients_are_pytorchs(name, shapes, options, dtype):
    tensors = draw(*shapes, dtype=dtype)
    assert_agree(name, tensors, options)
    with torch.inference_mode():
        got, want = (getattr(module, name)(*tensors, **options) for module in (ours, F))
    assert_close(got, want, rtol=0, atol=2e-5)


@cases
def test_any_one_tensor_may_need_a_gradient(name, shapes, options):
    for wanted in range(len(shapes)):
        tensors = [each.requires_grad_(i == wanted) for i, each in enumerate(draw(*shapes))]
        assert_agree(name, tensors, options)


@cases
def test_tensors_may_have_any_strides(name, shapes, options):
    tensors = draw(*(shape[::-1] for shape in shapes))
    assert_agree(name, [each.permute(*range(each.ndim)[::-1]) for each in tensors], options)


@pytest.mark.parametrize(("name", "shapes", "options"), [CASES[0], CASES[3]])
def test_the_batch_may_be_empty(name, shapes, options):
    assert_agree(name, draw((0, *shapes[0][1:]), *shapes[1:]), options)


@cases
def test_gradcheck(name, shapes, options):
    function = partial(getattr(ours, name), **options)
    assert torch.autograd.gradcheck(function, draw(*shapes), fast_mode=True)


@pytest.mark.parametrize(("bias", "batch"), [(True, (3,)), (False, ())])
@pytest.mark.parametrize("padding", [(1, 0, 2), "valid", "same"])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_a_local_layer_filters_each_patch_with_its_own_weights(axes, padding, bias, batch):
    size, kernel, stride = (6, 7, 3)[:axes], (4, 3, 2)[:axes], (2, 1, 3)[:axes]
    margins = {"valid": [0] * 6, "same": [0, 1, 1, 1, 1, 2]}.get(padding, [2, 2, 0, 0, 1, 1])
    padding = padding if isinstance(padding, str) else padding[:axes]
    kind = getattr(ours, f"LocallyConnected{axes}d")
    layer = kind(4, 5, size, kernel, stride, padding, bias).double()
    names = [name for name, _ in layer.named_parameters()]

    def run(x, *parameters):
        return torch.func.functional_call(layer, dict(zip(names, parameters, strict=True)), x)

    def definition(x, weight, bias=0):
        ends = margins[-2 * axes :]  # From the last axis to the first, each after and then before.
        patches = F.pad(x, [ends[i ^ 1] for i in range(2 * axes)])
        for k, d in zip(kernel, stride, strict=True):
            patches = patches.unfold(-axes, k, d)
        at, taps = "thw"[:axes], "zyx"[:axes]
        return torch.einsum(f"...i{at}{taps},{at}oi{taps}->...o{at}", patches, weight) + bias

    tensors = [*draw((*batch, 4, *size)), *layer.parameters()]
    assert_close(results_and_gradients(run, tensors), results_and_gradients(definition, tensors))
    assert torch.autograd.gradcheck(run, tensors, fast_mode=True)
    assert_close(pickle.loads(pickle.dumps(layer))(tensors[0]), layer(tensors[0]))


POOL = [2, 3, 2], [2, 2, 1], [1, 0, 0], [1, 1, 2], True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shapes", "scalars"),
    [
        ("conv2d", [IMAGES, (6, 2, 3, 2), (6,)], ([2, 1], [1, 0], [1, 2], 2)),
        ("local", [IMAGES, (3, 6, *FILTERS), (6, 3, 6)], ([2, 1], [1, 0], [1, 0])),
        ("max_pool3d", [VOLUMES], POOL),
        ("max_pool3d_with_indices", [VOLUMES], POOL),
        ("grid_sampler", [IMAGES, GRID], ("bilinear", "zeros", False)),
    ],
)
def test_opcheck(name, shapes, scalars):
    torch.library.opcheck(getattr(torch.ops.thnn_cy, name), (*draw(*shapes), *scalars))


@pytest.mark.slow
def test_a_network_compiles_into_one_graph():
    layer = ours.LocallyConnected2d(6, 2, (3, 5), 2, bias=False).double()

    def network(x, weight, grid):
        x = ours.grid_sample(ours.conv2d(x, weight, padding="same"), grid)
        return ours.max_pool3d(layer(x)[:, None], 2, ceil_mode=True)

    compiled = torch.compile(network, backend="aot_eager", fullgraph=True)
    for batch in (2, 3):  # A second size makes the batch symbolic.
        tensors = draw((batch, *IMAGES[1:]), FILTERS, (batch, *GRID[1:]))
        want = results_and_gradients(network, tensors)
        assert_close(results_and_gradients(compiled, tensors), want)


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_data_loader_workers_can_call_it(start):
    images, weight = torch.randn(2, 32, 64, 64), torch.randn(32, 32, 3, 3)
    convolve = partial(ours.conv2d, weight=weight)
    want = [convolve(image) for image in images]  # This starts threads, which a fork loses.
    loader = torch.utils.data.DataLoader(
        images, None, collate_fn=convolve, num_workers=1, multiprocessing_context=start, timeout=60
    )
    assert_close(list(loader), want, rtol=0, atol=0)


@pytest.mark.slow
@linux
@openmp
@pytest.mark.parametrize(
    ("parent", "child"),
    [
        ("convolve()", "theirs(); convolve()"),
        ("import thnn_cy; theirs()", "convolve(); theirs()"),
        ("theirs(); convolve()", "theirs(); convolve()"),
        ("convolve(); theirs(); import thnn_cy.torch", "convolve(); theirs()"),
    ],
)
def test_both_libraries_use_threads_after_a_fork(parent, child):
    code = f"""
        def theirs():
            import torch
            assert torch.ones(10**6).add(1).sum() == 2e6 and torch.get_num_threads() == 2
        def work():
            {child}
            return len(threads()) > 1
        {parent}
        print(in_child(work), work())
    """
    assert in_new_process(code, OMP_NUM_THREADS="2").split() == ["True", "True"]


@pytest.mark.slow
@linux
@openmp
def test_a_child_can_be_the_first_to_import_it():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import torch
        torch.ones(10**6).add(1)
        def work():
            result = convolve()
            in_thread = ThreadPoolExecutor(1).submit(convolve).result()
            return result == in_thread and in_child(lambda: convolve() == result)
        print(in_child(work))
    """
    assert in_new_process(code, OMP_NUM_THREADS="2") == "True"


@cases
def test_the_inputs_can_still_be_resized(name, shapes, options):
    tensors = [torch.randn(shape) for shape in shapes]
    getattr(ours, name)(*tensors, **options)
    for tensor in tensors:
        assert tensor.resize_(10_000).shape == (10_000,)


def test_only_the_result_is_allocated():
    x, weight = torch.ones(1, 64, 128, 128), torch.ones(1, 64, 1, 1)
    ours.conv2d(x, weight)
    tracemalloc.start()
    try:
        y = ours.conv2d(x, weight)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert y.nbytes <= held <= peak < 2 * y.nbytes


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "mode is", lambda x: ours.grid_sample(x[None], x[None], "bicubic")),
        (ValueError, "padding_mode", lambda x: ours.grid_sample(x, x, padding_mode="wrap")),
        (NotImplementedError, "weight is on meta", lambda x: ours.conv2d(x, x.to("meta"))),
        (TypeError, "input is torch.bfloat16", lambda x: ours.conv2d(x.bfloat16(), x)),
        (TypeError, "weight is float32", lambda x: ours.conv2d(x, x.float())),
        (TypeError, "weight is a list", lambda x: ours.conv2d(x, [1.0])),
        (TypeError, "stride is 1.5", lambda x: ours.conv2d(x, x, stride=1.5)),
        (ValueError, "weight has shape", lambda x: ours.conv2d(x, x[0])),
        (ValueError, "stride of 1", lambda x: ours.conv2d(x, x, stride=2, padding="same")),
        (ValueError, "kernel_size is", lambda x: ours.max_pool3d(x, (1, 1))),
        (ValueError, "stride is 0", lambda x: ours.max_pool3d(x, 1, 0)),
        (ValueError, "to fit", lambda x: ours.LocallyConnected2d(2, 2, 2, 3)),
        (ValueError, "input_size is", lambda x: ours.LocallyConnected2d(4, 8, (20000,), 5)),
        (ValueError, "input_size is", lambda x: ours.LocallyConnected3d(1, 1, (4, 4), 1)),
        (ValueError, "input_size is", lambda x: ours.LocallyConnected1d(1, 1, (4, 4), 1)),
        (ValueError, "kernel_size is", lambda x: ours.LocallyConnected2d(1, 1, 4, [2])),
        (ValueError, "stride is", lambda x: ours.LocallyConnected3d(1, 1, 4, 2, (2,))),
        (ValueError, "padding is", lambda x: ours.LocallyConnected2d(1, 1, 4, 2, 1, (1,))),
        (ValueError, "padding is 'full'", lambda x: ours.LocallyConnected1d(1, 1, 4, 2, 1, "full")),
        (TypeError, "input_size is 4.0", lambda x: ours.LocallyConnected1d(1, 1, 4.0, 2)),
        (ValueError, "in_channels is 0", lambda x: ours.LocallyConnected2d(0, 2, 2, 1)),
        (ValueError, "to end with", lambda x: ours.LocallyConnected2d(2, 2, 1, 1, 2)(x.float())),
    ],
)
def test_what_is_not_supported_raises(error, message, call):
    with pytest.raises(error, match=message):
        call(*draw((2, 2, 2, 2)))


def test_other_derivatives_raise():
    x, weight = draw(IMAGES, FILTERS)
    (grad,) = torch.autograd.grad(ours.conv2d(x, weight).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        grad.sum().backward()
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(partial(ours.conv2d, weight=weight.detach()), (x,), (x,))


def test_modes_tracers_and_transforms_see_the_operator():
    x, weight = draw(IMAGES, FILTERS)
    want = F.conv2d(x, weight)
    with flop_counter.FlopCounterMode(
        display=False, custom_mapping={torch.ops.thnn_cy.conv2d: lambda *_, **__: 7}
    ) as counter:
        assert_close(ours.conv2d(x, weight), want)
    assert counter.get_total_flops() == 7
    assert_close(torch.vmap(ours.conv2d, (0, None))(x, weight), want)
    assert_close(torch.vmap(lambda k: k * ours.conv2d(x, weight))(torch.ones(1))[0], want)
    traced = torch.fx.experimental.proxy_tensor.make_fx(lambda *pair: ours.conv2d(*pair))(x, weight)
    assert_close(traced(-x, weight), -want)


def test_a_change_of_a_saved_tensor_is_refused():
    x, weight = draw(IMAGES, FILTERS)
    y = ours.conv2d(x, weight)
    weight.detach().zero_()
    with pytest.raises(RuntimeError, match="inplace operation"):
        y.sum().backward()


def test_the_plain_functions_read_and_write_tensors():
    x, output = torch.randn(3, 4), torch.empty(4, 3).T
    assert thnn_cy.Abs_updateOutput(x, output) is output
    assert_close(output, x.abs())
    with pytest.raises(TypeError, match="detach"):
        thnn_cy.Abs_updateOutput(x.requires_grad_())


def test_a_lazily_negated_tensor_keeps_its_sign():
    x = torch.tensor([1j]).conj().imag
    assert ours.max_pool3d(x.view(1, 1, 1, 1), 1).item() == -1
    with pytest.raises(TypeError, match="resolve_neg"):
        thnn_cy.Tanh_updateOutput(x)
    assert np.isclose(thnn_cy.Tanh_updateOutput(x.resolve_neg()), np.tanh(-1))


@pytest.mark.slow
@linux
@openmp
@pytest.mark.parametrize("imports", ["torch, thnn_cy", "thnn_cy, torch"])
def test_pytorchs_thread_count_applies(imports):
    code = f"""
        import {imports}
        import thnn_cy.torch
        x, weight = (torch.from_numpy(np.ones((64, 64, n, n))) for n in (16, 3))
        for count in (1, 6):
            torch.set_num_threads(count)
            before = len(os.listdir("/proc/self/task"))
            thnn_cy.torch.conv2d(x, weight)
            print(len(os.listdir("/proc/self/task")) - before, torch.get_num_threads())
    """
    started_for_1, one, started_for_6, six = map(int, in_new_process(code).split())
    assert (started_for_1, one, six) == (0, 1, 6)
    assert started_for_6 >= min(6, cpu_quota() or 6) - 1


def test_the_manuals_samples_run():
    exec("\n".join(samples("pytorch.md", "python")), {})
