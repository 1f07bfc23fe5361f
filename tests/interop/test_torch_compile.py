"""The back end of torch.compile gives what eager PyTorch gives, and compiles what it can."""

import gc
import os
import random
import threading
import tomllib

import numpy as np
import pytest
from support import ROOT
from support.processes import PYTHONPATH, run_python

torch = pytest.importorskip("torch")

from support.compiling import agree, assert_same, block, compiled, images  # noqa: E402

import thnn_cy.torch  # noqa: E402
from thnn_cy.torch._compile import partition  # noqa: E402
from thnn_cy.torch._switch import dispatch  # noqa: E402

nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.usefixtures("programs")


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(
            nn.Conv3d(2, 8, 3, padding=1),
            nn.InstanceNorm3d(8, affine=True),
            nn.LeakyReLU(0.1, True),
        )
        self.down = nn.Sequential(nn.MaxPool3d(2), nn.Conv3d(8, 8, 3, padding="same"), nn.PReLU(8))
        self.up, self.norm = nn.ConvTranspose3d(8, 8, 2, 2), nn.GroupNorm(4, 16)

    def forward(self, x):
        x = self.first(x)
        low = F.dropout3d(self.down(x), training=self.training)
        x += F.interpolate(low, size=x.shape[2:], mode="trilinear")
        return self.norm(torch.cat([x, self.up(low)], 1)).softmax(1)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 96, 2, 2))
        self.norm, self.qkv = nn.LayerNorm(96), nn.Linear(96, 288)

    def forward(self, x):
        x = self.patches(x).flatten(2).mT
        x = x + torch.arange(x.shape[1]).sin()[:, None]
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4).unbind()
        return x + F.gelu(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


@pytest.mark.parametrize(
    ("build", "shape", "dtype"),
    [
        (block, (2, 3, 8, 9), torch.float64),
        (UNet, (2, 2, 4, 6, 8), torch.float32),
        (Transformer, (2, 3, 6, 8), torch.float32),
    ],
)
def test_a_network_is_one_program_in_any_layout(build, shape, dtype, programs):
    net, x = build().eval().to(dtype), images(*shape).to(dtype)
    agree(net, x)
    agree(net, x.movedim(1, -1).contiguous().movedim(-1, 1), mode=torch.inference_mode)
    assert (programs.compiled, programs.run) == (2, 2)


def test_layers_are_fused(programs):
    agree(block(), images())
    names = [node.operator.name for node in programs.graph.nodes()]
    assert not {"multiply", "add", "maximum"} & set(names)
    assert any("clip" in name for name in names)


@pytest.mark.slow
def test_the_entry_point_is_found_with_no_import_and_no_compiler(tmp_path):
    """The metadata is written as pip writes it, so that a stale installation does not matter."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["thnn_cy"]
    (folder := tmp_path / "thnn_cy-0.dist-info").mkdir()
    (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: thnn_cy\nVersion: 0\n")
    (folder / "entry_points.txt").write_text(f"[torch_dynamo_backends]\nthnn_cy = {target}\n")
    code = """if True:
        import sys, torch
        net, x = torch.nn.Conv2d(3, 4, 3), torch.randn(1, 3, 128, 128)
        assert "thnn_cy" not in sys.modules
        with torch.no_grad():
            y = torch.compile(net, backend="thnn_cy", mode="max-autotune")(x)
        print(y.allclose(net(x), atol=1e-5), "thnn_cy._core.executor" in sys.modules)
    """
    path = os.pathsep.join([str(tmp_path), PYTHONPATH])
    assert run_python("-P", "-c", code, PYTHONPATH=path, PATH="", CXX="none") == "True True"


def test_shapes_and_numbers_may_change(programs):
    conv = nn.Conv2d(3, 8, 3)

    def function(x, scale, rows):
        y = conv(x)[:, :, :rows] * scale
        return y.reshape(len(x), -1) / y.shape[3], y.shape

    run = compiled(function, dynamic=True)
    for n, w, scale, rows in [(2, 9, 0.5, 2), (4, 7, 0.5, 2), (4, 7, 1.5, 3), (2, 9, 0.5, 2)]:
        agree(function, images(n, 3, 8, w), scale, rows, run=run)
    assert (programs.compiled, programs.run) == (3, 4)


@pytest.mark.parametrize("array", [np.arange(9.0), np.array(2.0), np.complex64(3j), np.int64(3)])
def test_an_input_may_be_numpys(array, programs):
    def function(x, factor):
        return x.sin() * torch.as_tensor(factor)

    run = compiled(function)
    for factor in array, array * 2:
        agree(function, images().double(), factor, run=run)
    assert (programs.compiled, programs.run) == (1, 2)


def test_a_number_that_is_drawn_inside_keeps_its_type():
    def function(x):
        count = random.randint(1, 1)
        return x.sin() * random.uniform(2, 2), (x > 0) * count

    agree(function, images())


def test_little_work_stays_in_pytorch_and_much_gets_the_switch(programs, monkeypatch):
    monkeypatch.setattr(partition, "SEGMENT_OVERHEAD", 30_000)
    run = compiled(lambda x, weight: F.conv2d(x, weight).sum((2, 3)).cumsum(1).exp(), dynamic=False)
    for size, segments, served in (4, 0, False), (48, 1, True):
        thnn_cy.torch.report(reset=True)
        with torch.no_grad():
            run(images(1, 32, size, size), images(32, 32, 3, 3))
        assert (programs.run, bool(thnn_cy.torch.report())) == (segments, served)


@pytest.mark.parametrize(
    ("kind", "graphs"), [(torch.Tensor, 1), ((int, float), 1), (list[torch.Tensor], 2)]
)
def test_torchscripts_check_of_a_plain_type_does_not_break_the_graph(kind, graphs, programs):
    def function(x):
        y = x.sin()
        return y.cos() if torch.jit.isinstance(y, kind) else y.exp()

    agree(function, images())
    assert programs.run == graphs


def test_what_lies_round_a_size_that_the_data_decide_is_compiled(programs):
    def function(x):
        return x.sin()[x > 0].exp().sum() * x.cos() + x.max().item()

    agree(function, images(), run=compiled(function, fullgraph=True))
    assert programs.run >= 2


class Subclass(torch.Tensor):
    pass


@pytest.mark.slow
def test_other_kinds_of_tensor_are_left_to_pytorch(programs):
    net, x = block()[:3], images()
    with torch.autocast("cpu"):
        assert agree(net, x)[0].dtype == torch.bfloat16
    assert type(agree(net, x.as_subclass(Subclass))[0]) is Subclass
    agree(torch.vmap(net), x[None])
    agree(net.bfloat16(), x.bfloat16())
    with torch.no_grad():
        assert compiled(net.to("meta"))(x.bfloat16().to("meta")).shape == (2, 16, 8, 9)
    assert not programs.run


def test_errors_are_raised_and_leave_it_usable():
    table = nn.Embedding(4, 3)

    def function(x, rows):
        return table(rows).exp() + x

    run = compiled(function)
    with torch.no_grad():
        with pytest.raises(IndexError):
            run(images(3), torch.tensor([4]))
        with pytest.raises(IndexError):
            compiled(lambda x: table(torch.arange(5)) + x)(images(3))
    agree(function, images(3), torch.tensor([3]), run=run)


def test_a_result_can_be_resized():
    (y,) = agree(torch.nn.Tanh(), images())
    assert y.resize_(1000).shape == (1000,)


def test_threads_may_share_it():
    net, inputs, results = block(), [images() for _ in range(4)], {}
    run = torch.no_grad()(compiled(net))
    wanted = [run(x) for x in inputs]
    threads = [
        threading.Thread(target=lambda i=i: results.update({i: run(inputs[i])})) for i in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(results[i].equal(y) for i, y in enumerate(wanted))


def is_switched_on():
    return bool(dispatch.holders)


def test_gradients_are_the_switchs(programs):
    net = nn.Sequential(nn.Conv2d(32, 32, 3), nn.BatchNorm2d(32), nn.Dropout(), nn.Tanh())
    x = images(4, 32, 24, 24).requires_grad_()

    def derivatives(function):
        torch.manual_seed(0)
        y = function(x)
        first = torch.autograd.grad(y.square().sum(), [x, net[0].weight], create_graph=True)
        return y, *first, *torch.autograd.grad(first[0].square().sum(), x)

    plain, got = derivatives(net), derivatives(compiled(net))
    assert not is_switched_on()
    with thnn_cy.torch.enable():
        wanted = derivatives(net)
    assert all(map(torch.equal, got[:3], wanted))
    assert not any(map(torch.equal, got[:3], plain))
    assert_same(got[3], wanted[3])
    assert not programs.run


def test_a_backward_pass_that_fails_turns_the_switch_off():
    x = images().requires_grad_()
    x.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        compiled(nn.Conv2d(3, 3, 1))(x).sum().backward()
    gc.collect()
    assert not is_switched_on()


def test_a_tangent_is_carried_through_a_graph_that_was_compiled_without_one(programs):
    dual, x, run = torch.autograd.forward_ad, images(), compiled(lambda x: x.sin() * 2)
    run(x)
    with dual.dual_level():
        y = run(dual.make_dual(x, torch.ones_like(x)))
        assert_same(dual.unpack_dual(y).tangent, x.cos() * 2)
    assert programs.run == 1


def test_weights_that_start_to_need_gradients_get_them(programs):
    net, x = block().requires_grad_(False), images()
    run = compiled(net)
    assert not run(x).requires_grad
    assert programs.run == 1
    net.requires_grad_(True)
    run(x).sum().backward()
    assert net[0].weight.grad.any()
