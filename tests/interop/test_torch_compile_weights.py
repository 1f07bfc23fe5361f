"""The back end of torch.compile shares its copies of weights, and never runs on stale ones."""

import copy
import gc
import weakref

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from support.compiling import agree, assert_same, block, compiled, images  # noqa: E402

import thnn_cy.torch  # noqa: E402
from thnn_cy.torch._compile import allowance, segment  # noqa: E402

nn = torch.nn
pytestmark = pytest.mark.usefixtures("programs")


def test_programs_for_other_shapes_share_one_copy_of_a_weight(programs):
    conv, copies = nn.Conv2d(16, 16, 3), []
    run = compiled(conv, dynamic=True)
    for width in 9, 10:
        agree(conv, images(2, 16, 8, width), run=run)
        copies += [
            x.array
            for node in programs.graph.nodes()
            for x in node.inputs
            if x.size == 2304 and x.is_constant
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
