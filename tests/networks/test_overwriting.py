"""Networks with in-place layers: Torch7's forward results, and the true gradient of those."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.layer_cases import CASES, draw, each, leaves, name_of

from thnn_cy import nn
from thnn_cy.nn import _tape

S = nn.Sequential
SIDE = 4  # Every value between blocks is SIDE x SIDE, so that any two blocks fit together.


class Softplus(nn.Module):
    """A user's layer, which keeps a view of its output where no container can find it."""

    def updateOutput(self, input):
        output = np.logaddexp(input, 0)
        self.kept = output.T
        return output

    def updateGradInput(self, input, gradOutput):
        return gradOutput * -np.expm1(-self.kept.T)


class Flip(nn.ReLU):
    """A subclass that breaks what its parent promises, by returning views."""

    def updateOutput(self, input):
        return input[::-1]

    def updateGradInput(self, input, gradOutput):
        return gradOutput[::-1]


class Shifted(nn.Sequential):
    def updateOutput(self, input):
        return np.add(output := super().updateOutput(input), 1, out=output)


OVERWRITING = [
    lambda: nn.ReLU(True),
    lambda: nn.LeakyReLU(0.3, True),
    lambda: nn.ELU(0.7, True),
    lambda: nn.HardTanh(-0.9, 1.1, True),
    lambda: nn.Threshold(0.1, -0.2, True),
    lambda: nn.RReLU(0.1, 0.4, True),
    lambda: nn.Dropout(0.2, False, True),
    lambda: nn.MulConstant(-0.8, True),
    lambda: nn.AddConstant(0.3, True),
]
OTHERS = [
    lambda: nn.Linear(SIDE, SIDE),
    lambda: nn.CMul(SIDE),
    lambda: nn.Tanh(),
    lambda: nn.SoftMax(),
    lambda: S(nn.Sigmoid(), nn.Square()),
    lambda: nn.Identity(),
    lambda: nn.Contiguous(),
    lambda: S(nn.View(-1), nn.View(SIDE, SIDE)),
    lambda: S(nn.SplitTable(1), nn.SelectTable(1), nn.Replicate(SIDE)),
    Softplus,
    Flip,
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def merge(rng):
    kind = pick(rng, [nn.CAddTable, nn.CAveTable])
    return pick(rng, [kind(True), kind(True), kind(), nn.CMulTable(), nn.SelectTable(0)])


def graph(rng, block):
    nodes = [nn.Identity()()]
    for _ in range(rng.integers(2, 6)):
        parents = [pick(rng, nodes) for _ in range(rng.integers(1, 4))]
        if rng.random() < 0.2:
            nodes += nn.ConcatTable(block(), block())(parents[0]).split(2)
        else:
            nodes.append((merge(rng) if parents[1:] else block())(*parents))
    return nn.gModule(nodes[:1], [merge(rng)(nodes[-1], pick(rng, nodes), nodes[-2])])


def network(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return pick(rng, pick(rng, [OVERWRITING, OTHERS]))()

    def block():
        return network(rng, depth - 1)

    def blocks():
        return [block() for _ in range(rng.integers(2, 4))]

    def slice_layers():
        return [pick(rng, [*OVERWRITING, nn.Identity, nn.Tanh])() for _ in range(SIDE)]

    def twice():
        layer = S(pick(rng, OVERWRITING)(), nn.Linear(SIDE, SIDE), nn.Tanh())
        return S(nn.ConcatTable(*blocks()), nn.MapTable(layer), merge(rng), layer)

    square = nn.View(SIDE, SIDE)
    kinds = [
        lambda: S(*blocks()),
        lambda: S(*blocks()),
        lambda: S(nn.ConcatTable(*blocks()), merge(rng)),
        lambda: S(nn.ConcatTable(block(), block()), nn.ParallelTable(block(), block()), merge(rng)),
        lambda: S(
            nn.ConcatTable(nn.ConcatTable(*blocks()), block()), nn.FlattenTable(), merge(rng)
        ),
        lambda: S(nn.Concat(1, block(), block()), nn.Linear(2 * SIDE, SIDE)),
        lambda: S(nn.DepthConcat(1, block(), block()), nn.Linear(2 * SIDE, SIDE)),
        lambda: S(nn.Parallel(int(rng.integers(2)), 0, *slice_layers()), square),
        lambda: S(nn.SplitTable(1), nn.ParallelTable(*slice_layers()), nn.JoinTable(0), square),
        lambda: S(nn.View(2, 2, SIDE), nn.Bottle(block()), square),
        lambda: nn.Decorator(block()),
        lambda: Shifted(nn.Linear(SIDE, SIDE), block(), nn.MulConstant(1)),
        lambda: graph(rng, block),
        twice,
    ]
    return pick(rng, kinds)()


def forward(net, x):
    nn.manualSeed(0)
    return net.forward(x)


def assert_true_gradients(net, x, rng):
    weights, gradients = net.getParameters()
    output = forward(net, x)
    g, kept = rng.standard_normal(output.shape), (x.copy(), output.copy())
    gradInput = net.backward(x, g)
    once = gradients.copy()
    net.backward(x, g, gradInput=False)
    assert_allclose(gradients, 2 * once, rtol=1e-9, atol=1e-12)
    assert_array_equal(net.updateGradInput(x, g), gradInput)
    assert_array_equal((x, output), kept)
    for array, gradient in (x, gradInput), (weights, once):
        start, direction, losses = array.copy(), rng.standard_normal(array.shape), []
        for step in 1e-7, -1e-7, 0:
            array[...] = start + step * direction
            losses.append(np.vdot(forward(net, x), g))
        slope = (losses[0] - losses[1]) / 2e-7
        assert_allclose(np.vdot(gradient, direction), slope, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_random_nestings_match_finite_differences(seed):
    for trial in range(30):
        rng = np.random.default_rng([seed, trial])
        nn.manualSeed(trial)
        net = S(network(rng, 1), network(rng, 3)).double()
        x = rng.standard_normal((SIDE, SIDE))
        assert_true_gradients(net.evaluate() if trial % 4 == 0 else net, x, rng)
        assert_allclose(*(forward(n, x) for n in (net.evaluate(), net.freeze())), 1e-9, 1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_frozen_parts_of_random_nestings_give_the_same_outputs(seed):
    """Small networks leave most of their layers compiled, round a few that run as they are."""
    for trial in range(100):
        rng = np.random.default_rng([seed, trial, 1])
        net = S(network(rng, 0), nn.ConcatTable(network(rng, 1), network(rng, trial % 3)))
        net = S(net, nn.ParallelTable(network(rng, 0), network(rng, 1))).double().evaluate()
        x = rng.standard_normal((SIDE, SIDE))
        x, kept = (x.T, x.T.copy()) if trial % 5 == 0 else (x, x.copy())
        assert_allclose(net.freeze().forward(x), net.forward(x), 1e-9, 1e-12)
        assert_array_equal(x, kept)


def test_a_frozen_network_sees_that_two_inputs_are_one_array():
    x, y = np.array([-2.0, 3]), np.ones(2)
    for net in nn.CAddTable(True), nn.ParallelTable(nn.ReLU(True), nn.Tanh(), nn.Identity()):
        assert_array_equal(S(net).freeze().forward([x, y, x]), net.forward([x, y, x]))


def test_a_constant_added_in_place_leaves_the_rectifier_its_gradient():
    x, net = np.array([-2.0, 3]), S(nn.ReLU(True), nn.AddConstant(1, True))
    assert net.forward(x).tolist() == [1, 4]
    assert net.backward(x, np.ones(2)).tolist() == [0, 1]


def test_a_shortcut_sees_the_overwritten_array_and_its_gradient_follows():
    x = np.array([-2.0, 3])
    for branches in (nn.Identity(), nn.LeakyReLU(0.5, True)), (nn.LeakyReLU(0.5, True), nn.Copy()):
        net = S(nn.ConcatTable(*branches), nn.CAddTable())
        assert net.forward(x).tolist() == [-2, 6]
        assert net.backward(x, np.ones(2)).tolist() == [1, 2]


def test_a_sum_in_place_reads_its_first_item_as_it_is_by_then():
    x = np.array([1.0])
    net = S(nn.ConcatTable(nn.Identity(), nn.MulConstant(10), nn.Identity()), nn.CAddTable(True))
    assert (net.forward(x), net.backward(x, x)) == (22, 22)


def test_the_layout_of_the_input_changes_no_result():
    branches = nn.ConcatTable(S(nn.View(6), nn.ReLU(True)), nn.Identity())
    net, x = S(nn.MulConstant(1), branches), -np.ones((2, 3), order="F")
    assert not net.forward(x)[1].any()
    assert not net.freeze().forward(x)[1].any()


def test_the_gradients_of_many_branches_do_not_drift():
    count, x, node = 5000, np.ones(1, np.float32), nn.Identity()()
    graph = nn.gModule([node], [nn.Identity()(node) for _ in range(count)])
    for net in graph, nn.ConcatTable(nn.Abs(), *[nn.Identity()] * (count - 1)):
        assert_allclose(net.backward(x, [y / 10 for y in net.forward(x)]), count / 10, 1e-6)


def test_the_output_may_serve_as_its_own_gradient():
    x, net = np.array([0.5]), S(nn.Exp(), nn.ConcatTable(nn.Identity(), nn.MulConstant(2, True)))
    output = net.forward(x)
    assert_allclose(net.backward(x, output), 8 * np.e)
    assert_allclose(output, [2 * np.exp(x)] * 2)


def test_a_failed_backward_pass_leaves_the_output_as_it_was():
    class Forward(nn.Module):
        def updateOutput(self, input):
            return input + 1

    net = S(Forward(), nn.MulConstant(2, True))
    output = net.forward(np.ones(1))
    with pytest.raises(NotImplementedError, match="layer 0"):
        net.backward(np.ones(1), np.ones(1))
    assert output == 4


def test_a_users_container_that_hides_a_write_is_refused():
    class Hiding(nn.Container):
        def updateOutput(self, input):
            return self[0].updateOutput(input).copy()

        def updateGradInput(self, input, gradOutput):
            return self[0].updateGradInput(input, gradOutput)

    x, hiding = np.array([-2.0, 3]), Hiding(nn.ReLU(True))
    chain, skip = S(nn.Exp(), nn.Log(), hiding), nn.Concat(0, hiding, nn.Identity())
    assert_allclose(chain.backward(x, np.ones_like(chain.forward(x))), [0, 1])
    assert skip.forward(x).tolist() == [0, 3, 0, 3]
    with pytest.raises(RuntimeError, match=r"layer 0, Hiding.*overwrote its input"):
        skip.backward(x, np.ones(4))


@pytest.mark.parametrize("parent", [nn.Sequential, nn.ConcatTable])
def test_a_subclass_that_keeps_its_parents_gradient_may_overwrite_a_shortcut(parent, rng):
    class Counted(parent):
        calls = 0

        def updateOutput(self, input):
            self.calls += 1
            return super().updateOutput(input)

    branches = nn.ConcatTable(Counted(nn.ELU(1, True), nn.Linear(3, 3)), nn.Identity())
    net = S(nn.Linear(3, 3), branches, nn.FlattenTable(), nn.CMulTable()).double()
    assert_true_gradients(net, rng.standard_normal((5, 3)), rng)


@pytest.mark.parametrize("parent", [nn.Sequential, nn.BatchNormalization])
def test_backward_runs_a_subclass_s_own_gradient(parent, rng):
    class Doubled(parent):
        def updateOutput(self, input):
            return 2 * super().updateOutput(input)

        def updateGradInput(self, input, gradOutput):
            return super().updateGradInput(input, 2 * gradOutput)

        def accGradParameters(self, input, gradOutput, scale=1):
            super().accGradParameters(input, 2 * gradOutput, scale)

    layer = Doubled(nn.Linear(3, 3)) if parent is S else Doubled(3)
    for net in layer, S(layer, nn.ReLU(True)):
        net.double().zeroGradParameters()
        assert_true_gradients(net, rng.random((5, 3)), rng)


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_a_layer_keeps_the_promises_that_spare_copies(case, rng):
    layer, x = case[0]().double(), draw(case[1], rng)
    output = layer.forward(x)
    g = each(lambda y: rng.standard_normal(y.shape), output)
    want = layer.backward(x, g)
    if layer._makes_gradient():
        assert not any(np.shares_memory(want, array) for array in leaves([x, output, g]))
    if layer._fresh and not layer.inplace:
        assert not any(np.shares_memory(a, b) for a in leaves(x) for b in leaves(output))
    unread = leaves(output) if layer._fresh and not layer._reads_output else []
    for array in [*unread, *([] if layer._reads_input else leaves(x))]:
        array[...] = 7
    for got, wanted in zip(leaves(layer.backward(x, g)), leaves(want), strict=True):
        assert_array_equal(got, wanted)


def test_a_residual_network_copies_nothing():
    def unit():
        return S(nn.SpatialConvolution(2, 2, 1, 1), nn.SpatialBatchNormalization(2))

    def block():
        branches = nn.ConcatTable(S(unit(), nn.ReLU(True), unit()), nn.Identity())
        return S(branches, nn.CAddTable(True), nn.ReLU(True))

    net = S(unit(), nn.ReLU(True), block(), block())
    net.forward(np.ones((2, 2, 3, 3), np.float32))
    tape, _ = net._saved
    assert [write.other for write in tape.writes] == [None] * 7


@pytest.mark.parametrize("shape", ["chain", "slices"])
def test_the_bookkeeping_grows_as_the_network_does(shape, monkeypatch):
    def lookups(count):
        source = node = nn.Identity()()
        if shape == "chain":
            for _ in range(count):
                node = nn.MulConstant(1.1, True)(nn.Tanh()(node))
        else:
            slices = nn.SplitTable(0)(source).split(count)
            node = nn.JoinTable(0)([nn.ReLU(True)(each) for each in slices])
        net, x = nn.gModule([source], [node]), np.ones((count, 1))
        seen.clear()
        net.backward(x, net.forward(x))
        return len(seen)

    seen, owner = [], _tape.owner
    monkeypatch.setattr(_tape, "owner", lambda array: seen.append(0) or owner(array))
    assert lookups(200) < 11 * lookups(20)
