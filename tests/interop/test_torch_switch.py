"""With thnn_cy.torch.enable(), PyTorch's programs behave as they do without it."""

import copy
import io
import itertools
import math
import threading
import warnings
from functools import partial

import numpy as np
import pytest
from support.processes import in_new_process

torch = pytest.importorskip("torch")
ours = pytest.importorskip("thnn_cy.torch")
switch = pytest.importorskip("support.switch")
dispatch = pytest.importorskip("thnn_cy.torch._switch.dispatch")
nn, F = torch.nn, torch.nn.functional
assert_close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    ours.report(reset=True)
    yield
    ours.disable()


@pytest.fixture
def _eager():
    with switch.serving_everything():
        yield


def network():
    return nn.Sequential(
        nn.Conv2d(16, 32, 3, padding=1),
        nn.BatchNorm2d(32),
        nn.Tanh(),
        nn.MaxPool2d(2),
        nn.ConvTranspose2d(32, 16, 3, padding=1, bias=False),
        nn.GroupNorm(4, 16),
        nn.Upsample(scale_factor=2, mode="bilinear"),
    )


def images():
    return torch.randn(2, 16, 32, 32)


def agrees(function):
    """Runs the function without the switch and with it, which must serve a convolution."""
    torch.manual_seed(1)
    expected = function()
    torch.manual_seed(1)
    with ours.enable():
        assert_close(function(), expected)
    assert "convolution" in switch.served()


def test_nothing_is_served_while_it_is_off():
    net, x = network(), images()
    net(x)
    with ours.enable():
        pass
    net(x)
    ours.enable()
    ours.enable()
    ours.disable()
    ours.disable()
    net(x)
    assert not ours.report()


def test_a_block_puts_back_what_it_found_even_after_an_error():
    conv, x = network()[0], images()
    with pytest.raises(ZeroDivisionError), ours.enable():
        _ = 1 / 0
    conv(x)
    assert not ours.report()
    with ours.enable():
        with ours.enable():
            pass
        conv(x)
    assert switch.served() == {"convolution"}


@pytest.mark.slow
def test_turning_it_on_is_silent():
    code = """
        import torch, warnings, thnn_cy.torch
        os.dup2(1, 2)
        warnings.simplefilter("error")
        thnn_cy.torch.enable()
    """
    assert in_new_process(code) == ""


@pytest.mark.usefixtures("_eager")
def test_a_training_step_is_served_and_leaves_the_same_state():
    start, x = network(), images()

    def train():
        net = copy.deepcopy(start)
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(2):
            optimizer.zero_grad()
            (net(x) - x).square().mean().backward()
            optimizer.step()
        return net.state_dict()

    agrees(train)
    assert switch.served() >= {
        "convolution_backward",
        "native_batch_norm_backward",
        "native_group_norm",
    }


def test_the_report_counts_calls_and_gives_reasons():
    x, weight = images(), torch.randn(32, 16, 3, 3)
    with ours.enable():
        for _ in range(3):
            F.conv2d(x, weight)
        F.conv2d(x.bfloat16(), weight.bfloat16())
        F.conv2d(x[:0], weight)
        F.conv2d(torch.randn(1, 512, 1, 1), torch.randn(512, 512, 3, 3), padding=1)
    assert str(ours.report()).endswith("thnn_cy served 3 of 6 calls.")
    assert {row[1:] for row in ours.report(reset=True)} == {
        ("2x16x32x32, 32x16x3x3", 3, None),
        ("2x16x32x32, 32x16x3x3", 1, "no kernel for torch.bfloat16"),
        ("0x16x32x32, 32x16x3x3", 1, "an empty tensor"),
        ("1x512x1x1, 512x512x3x3", 1, "PyTorch is as fast"),
    }
    assert not ours.report()


def test_with_too_few_threads_it_leaves_the_work_to_pytorch(monkeypatch):
    monkeypatch.setattr(dispatch, "QUOTA", math.inf)
    monkeypatch.setattr(dispatch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    with ours.enable():
        network()[0](images())
    assert [row.reason for row in ours.report()] == ["thnn_cy has under half of PyTorch's threads"]


def test_endless_new_shapes_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_DECISIONS", 8)
    monkeypatch.setattr("thnn_cy.torch._switch.reporting.MOST_ROWS", 0)
    with ours.enable():
        for size in range(101, 131):
            F.max_pool2d(torch.ones(1, 1, 2, size), 2)
    assert len(dispatch.decisions) <= 8
    assert [row[:3] for row in ours.report()] == [("max_pool2d_with_indices", "others", 30)]


def test_no_table_is_kept_for_a_few_long_rows():
    with ours.enable():
        F.interpolate(torch.ones(1, 9, 500), scale_factor=480, mode="linear")
        F.interpolate(torch.ones(1, 1, 2, 100_000), size=(64, 1000), mode="bilinear")
        F.interpolate(torch.ones(1, 1, 64, 64), size=(2100, 2100), mode="bilinear")
    assert [row.served for row in ours.report()] == [False, False, True]


def test_a_decision_keeps_nothing_as_long_as_a_list_of_points():
    volume, points = torch.ones(1, 4, 8, 8, 8), torch.zeros(1, 1, 1, 10_001, 3, requires_grad=True)
    with ours.enable(), torch.profiler.profile(profile_memory=True) as profile:
        torch.autograd.grad(F.grid_sample(volume, points, align_corners=True).sum(), points)
    assert switch.served() == {"grid_sampler_3d", "grid_sampler_3d_backward"}
    assert sum(event.self_cpu_memory_usage for event in profile.events()) < points.nbytes / 10


def test_an_operator_that_only_declines_rests_until_the_program_changes():
    norm, small, large = nn.BatchNorm2d(16), torch.randn(2, 16, 1, 1), images()
    with ours.enable():
        for _ in range(3 * dispatch.PATIENCE):
            norm(small)
        assert [row.calls for row in ours.report()] == [dispatch.PATIENCE - 1, 1]
        assert ours.report(reset=True)[1].reason.endswith("later calls skip the switch")
        norm(F.conv2d(large, torch.randn(16, 16, 1, 5), padding="same"))
        assert "native_batch_norm" in switch.served()
        ours.report(reset=True)
        for _ in range(3 * dispatch.PATIENCE):
            norm(small)
        assert [row.calls for row in ours.report()] == [3 * dispatch.PATIENCE]


@pytest.mark.usefixtures("_eager")
def test_edits_that_bump_no_version_are_seen():
    net, x = network().eval(), images()
    views = [np.from_dlpack(tensor) for tensor in net.state_dict().values()]
    for edit in (lambda: net[0].weight.data.neg_()), (lambda: [v.fill(1) for v in views[1:6]]):
        with ours.enable():
            net(x)
        edit()
        agrees(lambda: net(x))


def test_results_own_storage_that_can_be_resized_and_inputs_keep_theirs():
    conv, x = network()[0].requires_grad_(False), images()
    with ours.enable():
        y = conv(x)
    assert switch.served()
    assert not y._is_view()
    assert y.untyped_storage().nbytes() == y.nbytes
    for tensor in x, y, conv.weight:
        tensor.resize_(2 * tensor.numel())


@pytest.mark.usefixtures("_eager")
def test_a_lazily_copied_input_stays_shared_and_lazily_copied_statistics_do_not():
    net, x = network()[:2], torch._lazy_clone(images())
    before = torch._lazy_clone(net[1].running_mean)
    with ours.enable():
        net(x)
    assert torch._C._is_cow_tensor(x)
    assert not before.any()
    assert net[1].running_mean.all()


@pytest.mark.usefixtures("_eager")
def test_second_derivatives():
    net, x = network().double(), images().double().requires_grad_()

    def penalty():
        (grad,) = torch.autograd.grad(net(x).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(grad.square().mean(), [x, net[0].weight, net[4].weight])

    agrees(penalty)


@pytest.mark.parametrize("transform", ["vmap", "jvp", "gradients by sample", "dual", "inference"])
@pytest.mark.usefixtures("_eager")
def test_transforms_and_modes(transform):
    net, x = network().double().eval(), images().double()

    def dual():
        with torch.autograd.forward_ad.dual_level():
            y = net(torch.autograd.forward_ad.make_dual(x, x.cos()))
            return tuple(torch.autograd.forward_ad.unpack_dual(y))

    loss = torch.func.grad(lambda sample: net(sample[None]).sin().sum())
    agrees(
        {
            "vmap": lambda: torch.vmap(net)(torch.stack([x, -x])),
            "jvp": lambda: torch.func.jvp(net, (x,), (x.cos(),)),
            "gradients by sample": lambda: torch.vmap(loss)(x),
            "dual": dual,
            "inference": torch.inference_mode()(lambda: net(x)),
        }[transform]
    )


def test_autocast_is_left_to_pytorch():
    net, x = network()[:4], images()
    with torch.autocast("cpu"):
        expected = net(x)
        with ours.enable():
            assert net(x).equal(expected)
    assert expected.dtype == torch.bfloat16
    assert not switch.served()


@pytest.mark.usefixtures("_eager")
def test_subclasses_and_modes_see_the_same_calls():
    from torch.testing._internal.logging_tensor import LoggingTensor, capture_logs
    from torch.utils.flop_counter import FlopCounterMode

    class Spy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, *rest):
            seen.append(function.__name__)
            return super().__torch_function__(function, *rest)

    net, x, logs = network().eval(), images(), []
    for _ in range(2):
        seen = []
        with capture_logs() as lines, torch.no_grad():
            net(LoggingTensor(x))
        with FlopCounterMode(display=False) as counter:
            net(x).sum().backward()
        with torch.device("meta"):
            y = net(x.as_subclass(Spy))
        logs.append((seen.copy(), len(lines), counter.get_total_flops(), type(y), y.is_cpu))
        ours.enable()
    assert logs[0] == logs[1]
    assert "convolution" in switch.served()


@pytest.mark.parametrize("way", ["script", "trace"])
def test_torchscript_is_served_and_records_only_pytorchs_operators(way):
    net, x = network().eval(), images()
    build = {"script": torch.jit.script, "trace": partial(torch.jit.trace, example_inputs=x)}[way]

    def reloaded():
        file = io.BytesIO()
        torch.jit.save(build(copy.deepcopy(net)), file)
        return torch.jit.load(io.BytesIO(file.getvalue()))

    def operators(module):
        return [node.kind() for node in module.inlined_graph.nodes()]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        plain = reloaded()
        with ours.enable():
            module = reloaded()
    assert operators(module) == operators(plain)
    ours.report(reset=True)
    agrees(lambda: module(-x))


@pytest.mark.slow
def test_export_and_compile():
    net, x = network().eval(), images()
    expected = str(torch.export.export(net, (x,)).graph)
    with ours.enable():
        assert str(torch.export.export(net, (x,)).graph) == expected
    compiled = torch.compile(net.train(), backend="aot_eager", fullgraph=True)
    agrees(lambda: torch.autograd.grad(compiled(x).sin().mean(), net[0].weight))


@pytest.mark.slow
def test_dynamo_does_not_compile_the_switch():
    graphs = []

    def backend(graph, _):
        graphs.append([node.name for node in graph.graph.nodes if node.op.startswith("call")])
        return graph

    # Dynamo leaves this frame to Python, and watches for the frames that it starts.
    inner = torch.compiler.disable(lambda x: F.conv2d(x, weight), recursive=False)
    x, weight = images(), torch.randn(32, 16, 3, 3)
    with ours.enable():
        torch.compile(lambda x: inner(x.sin()).cos(), backend=backend)(x)
    assert graphs == [["sin"], ["cos"]]
    assert "convolution" in switch.served()


def test_served_turns_it_on_for_one_call():
    conv, x = network()[0], images()
    dispatch.served(conv.forward)(x)
    conv(x)
    assert [(row.calls, row.served) for row in ours.report()] == [(1, True)]


@pytest.mark.usefixtures("_eager")
def test_threads_share_plans_while_others_turn_it_on_and_off():
    net = network().eval().requires_grad_(False)
    inputs = [images() for _ in range(3)]
    expected, results = [net(x) for x in inputs], {}

    def work(number):
        for turn in range(10):
            with ours.enable():
                results[number, turn] = net(inputs[number])
            net(inputs[number])

    threads = [threading.Thread(target=work, args=[number]) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for number, turn in itertools.product(range(3), range(10)):
        assert_close(results[number, turn], expected[number])
    ours.disable()
    assert not dispatch.registry.libraries


@pytest.mark.slow
def test_a_finaliser_may_compute_while_python_exits():
    printed = in_new_process("""
        import torch, thnn_cy.torch

        class Last:
            def __del__(self, torch=torch):
                x = torch.ones(16, 16, 3, 3)
                print(torch.conv2d(x, x).max().item())

        thnn_cy.torch.enable()
        last = Last()
    """)
    assert printed == "144.0"
