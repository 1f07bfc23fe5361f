"""The back end of torch.compile gives what eager PyTorch gives, and compiles what it can."""

import copy
import gc
import operator
import os
import random
import threading
import tomllib
import weakref

import numpy as np
import pytest
from support import ROOT
from support.processes import PYTHONPATH, run_python

torch = pytest.importorskip("torch")

from support.compiling import agree, assert_same, compiled  # noqa: E402

import thnn_cy.torch  # noqa: E402
from thnn_cy.torch._compile import allowance, partition, segment  # noqa: E402
from thnn_cy.torch._compile.planning import CompiledGraph  # noqa: E402
from thnn_cy.torch._switch import dispatch  # noqa: E402

nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.usefixtures("programs")


def block(planes=3):
    net = nn.Sequential(nn.Conv2d(planes, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(True))
    net.extend([nn.Conv2d(16, 16, 3), nn.Flatten(), nn.Linear(16 * 6 * 7, 32)])
    net[1].running_mean.normal_()
    return net.eval()


def images(*shape):
    return torch.randn(shape or (2, 3, 8, 9))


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


def test_programs_for_other_shapes_share_one_copy_of_a_weight(programs):
    conv, copies = nn.Conv2d(16, 16, 3), []
    run = compiled(conv, dynamic=True)
    for width in 9, 10:
        agree(conv, images(2, 16, 8, width), run=run)
        copies += [
            x.array
            for node in programs.graph.nodes()
            for x in node.inputs
            if x.size == 2304 and x.array is not None
        ]
    assert len(copies) == 2
    assert copies[0] is copies[1]


def step(net):
    for parameter in net.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.SGD(net.parameters(), 0.1).step()


def swap_two(net):
    weight = net[3].weight.data.view(-1)
    weight[[0, 1]] = weight[[1, 0]]


def test_no_change_of_a_weight_goes_unseen(programs):
    net, x = block(), images()
    view, run = net[3].weight.detach().numpy(), compiled(net)
    changes = [
        lambda: None,
        lambda: step(net),
        lambda: net.load_state_dict(block().state_dict()),
        lambda: net[0].weight.data.copy_(torch.randn(16, 3, 3, 3)),
        lambda: np.put(view, view.size - 1, 3),
        lambda: swap_two(net),
        lambda: net[1].running_var.data.mul_(2),
        lambda: (net.train()(x), net.eval()),
        lambda: setattr(net[3].weight, "data", torch.randn(16, 16, 3, 3)),
        lambda: setattr(net[3].weight, "data", net[3].weight.data.mT),
        lambda: setattr(net[0], "weight", nn.Parameter(torch.randn(16, 3, 3, 3))),
        lambda: net.load_state_dict(block().state_dict(), assign=True),
    ]
    for count, change in enumerate(changes, 1):
        change()
        agree(net, x, run=run)
        agree(net, x, run=run)
        assert (programs.compiled, programs.run) == (count, 2 * count)
    net[5].weight.data.neg_()  # A large matrix is read where it lies.
    agree(net, x, run=run)
    assert programs.compiled == len(changes)


def test_inductors_freezing_neither_stops_compiling_nor_freezes(programs):
    net, x = block(), images()
    run = compiled(net)
    with torch._inductor.config.patch(freezing=True):
        for count in 1, 2:
            net[0].weight.data.add_(1)
            agree(net, x, run=run)
            assert (programs.compiled, programs.run) == (count, count)


def test_a_weight_that_changes_through_an_alias_during_the_call_is_seen():
    conv = nn.Conv2d(3, 3, 1).requires_grad_(False)

    def function(x, alias):
        y = conv(x)
        alias.mul_(2)
        return conv(y)

    x, run = images(), compiled(function)
    got = run(x, conv.weight.data)
    conv.weight.div_(2)
    assert_same(got, function(x, conv.weight.data))


def test_each_module_of_a_class_keeps_its_program_until_it_is_freed(programs):
    nets, x = [block(), block()], images()
    run = compiled(lambda net, x: net(x))
    for net in nets * 2:
        with torch.no_grad():
            assert_same(run(net, x), net(x))
    assert (programs.compiled, programs.run) == (2, 4)
    program = weakref.ref(programs.latest)
    del net, nets[1], programs.latest
    gc.collect()
    assert program() is None


def test_compiling_is_bounded_when_every_call_differs(programs, monkeypatch):
    monkeypatch.setattr(allowance, "MOST_SAVED", 2)
    monkeypatch.setattr(allowance, "PRICE", 8)
    conv, x = nn.Conv2d(3, 4, 3), images()
    run = compiled(conv, dynamic=True)
    for _ in range(6):
        conv.weight.data.add_(1)
        agree(conv, x, run=run)
    assert (programs.compiled, programs.run) == (2, 2)
    for _ in range(4):
        agree(conv, x, run=run)
    assert programs.compiled == 3
    for width in range(10, 16):
        agree(conv, images(2, 3, 8, width), run=run)
    assert programs.compiled <= 5


def test_a_state_that_each_call_replaces_is_no_constant(programs):
    class Recurrent(nn.Conv2d):
        def forward(self, x):
            self.state = nn.Tanh()(super().forward(x) + self.state)
            return self.state

    net, x = Recurrent(3, 3, 1), images()
    net.register_buffer("state", images())
    twin, run = copy.deepcopy(net), compiled(net)
    with torch.no_grad():
        for _ in range(3):
            assert_same(run(x), twin(x))
    assert (programs.compiled, programs.run) == (1, 3)


def test_little_work_stays_in_pytorch_and_much_gets_the_switch(programs, monkeypatch):
    monkeypatch.setattr(partition, "SEGMENT_OVERHEAD", 30_000)
    run = compiled(lambda x, weight: F.conv2d(x, weight).sum((2, 3)).cumsum(1).exp(), dynamic=False)
    for size, segments, served in (4, 0, False), (48, 1, True):
        thnn_cy.torch.report(reset=True)
        with torch.no_grad():
            run(images(1, 32, size, size), images(32, 32, 3, 3))
        assert (programs.run, bool(thnn_cy.torch.report())) == (segments, served)


def changes_its_input(x):
    y = x.exp()
    x.mul_(2)
    return y + x, x


def returns_views(x):
    y = x.sin() + 1
    return y, y[0], y.mT, y, x[1], x.contiguous(), x.clone(), *y.chunk(3, 1)


def writes_through_a_view(x):
    y = x * 2
    row = y[0]
    row.relu_()
    y += 1
    y[:, 1] = 5
    return y.tanh(), row


def writes_in_place(x):
    y = x * 2
    before, same = y + 1, F.dropout(y, training=False)
    same.relu_().sub_(before)
    return before, same, y, y.mT


def changes_a_shape_in_place(x):
    y = x.sin()
    y.unsqueeze_(0).transpose_(1, 2)
    return y, y.cos()


def has_no_lowering(x):
    values, indices = x.sin().sort(1)
    return values.cumsum(2).exp(), indices + 1


def breaks_the_graph(x):
    y = x.sin()
    return y.cos() if y.sum() > 0 else y.exp()


def draws_numbers(x):
    return F.dropout(x.sin(), 0.5).exp() + torch.rand(9)


def mixes_dtypes(x):
    y = (x * 50).to(torch.uint8) / 255 + x.double() * x.argmax(1, keepdim=True)
    return (
        y,
        torch.where(x > 0, x, 0.5).half().exp(),
        torch.view_as_real(torch.fft.fft(x).conj() * 2),
    )


def uses_autocast_inside(x):
    with torch.autocast("cpu"):
        y = x.sin() @ x.mT
    return y, (y.float() @ x).tanh()


def makes_constants(x):
    y = torch.zeros(2, 9)
    y[0] = x.sum((0, 1, 2))
    return y, torch.ones(3), x.new_zeros(2), x * torch.tensor([[2.0]]), x[:, :0].exp()


@pytest.mark.parametrize(
    "function",
    [
        changes_its_input,
        returns_views,
        writes_through_a_view,
        writes_in_place,
        changes_a_shape_in_place,
        has_no_lowering,
        breaks_the_graph,
        draws_numbers,
        mixes_dtypes,
        uses_autocast_inside,
        makes_constants,
    ],
)
def test_effects_and_aliases_are_eagers_and_the_rest_is_compiled(function, programs):
    run = compiled(function)
    for _ in range(2):
        for y in agree(function, images().abs(), run=run):
            y.zero_()  # The next call must not see this.
    assert programs.run >= 2


# Each takes two tensors of shape (4, 4), and gives one or None.
STATEMENTS = [
    *[operator.add, operator.mul, torch.maximum, torch.matmul],
    *[lambda a, _: a.tanh(), lambda a, _: a.clone(), lambda a, _: a.cumsum(0)],
    *[lambda a, _: a.mT, lambda a, _: a.contiguous(), lambda a, _: a.detach()],
    lambda a, _: a.reshape(2, 8).view(4, 4),
    lambda a, _: torch.cat([a, a]).tanh()[2:6],
    lambda a, _: a.unsqueeze(0).sin().squeeze_(0),
    lambda a, _: torch.ones(4, 4, dtype=a.dtype),
    *[lambda a, b: operator.iadd(a, b.sin()), lambda a, _: a.relu_(), lambda a, _: a.t_()],
    lambda a, _: a.mT.mul_(0.5),
    lambda a, _: a.cumsum_(1),
    lambda a, b: (a.neg_(), b + 1)[1],
    lambda a, b: operator.setitem(a, 1, b[2].cos()),
]


def test_random_mixtures_of_views_and_changes_in_place(rng, programs):
    """The graphs are made without Dynamo, which would be slow."""
    for _ in range(60):
        graph = torch.fx.Graph()
        nodes = [graph.placeholder("x"), graph.placeholder("y")]
        nodes[1].meta["example_value"] = nn.Parameter(torch.ones(4, 4), requires_grad=False)
        for statement in rng.choice(STATEMENTS, 10):
            recent = [nodes[-min(rng.geometric(0.5), len(nodes))] for _ in range(2)]
            node = graph.call_function(statement, tuple(recent))
            nodes += [node] * (statement is not STATEMENTS[-1])
        graph.output([node for node in nodes if rng.random() < 0.3 or node is nodes[-1]])
        module = torch.fx.GraphModule({}, graph)
        agree(module, *torch.randn(2, 4, 4).double().unbind(), run=CompiledGraph(module))
    assert programs.run > 60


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


def test_batch_norm_in_training_mode_updates_its_statistics(programs):
    net, x = block().train(), images()
    twin = copy.deepcopy(net)
    run = compiled(net)
    with torch.no_grad():
        for _ in range(2):
            assert_same(run(x), twin(x))
    torch.testing.assert_close(net.state_dict(), twin.state_dict())
    assert (programs.compiled, programs.run) == (2, 4)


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


@pytest.mark.parametrize("size", [1, 2047, 2048, 600_001])
def test_a_checksum_sees_any_bit_and_any_reordering(size, rng, isa):
    memory = rng.integers(0, 256, size + 1, np.uint8)[1:]

    def checksum():
        return segment.checksums([memory.ctypes.data], [size])

    before = checksum()
    for place in [0, size - 1, *rng.integers(0, size, 20)]:
        memory[place] ^= (bit := np.uint8(1 << rng.integers(8)))
        assert checksum() != before
        memory[place] ^= bit
    thnn_cy.set_num_threads(1)
    assert checksum() == before
    for length in 4, 512, 2048, 1 << 16, 1 << 18:
        if 2 * length <= size:
            memory[: 2 * length] = np.roll(memory[: 2 * length], length)
            assert before != (before := checksum())
