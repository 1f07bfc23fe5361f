"""freeze(outputs=...): the values of chosen layers, before later ones overwrite them."""

import pickle

import numpy as np
import pytest
from support.checks import assert_close

import thnn_cy
from thnn_cy import nn

X = np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)


class Counting(nn.Sequential):
    def updateOutput(self, input):
        self.samples = len(input)
        return super().updateOutput(input)


class Failing(nn.Module):
    def updateOutput(self, input):
        raise AssertionError("no output needs it")


def named(layer, name):
    layer.name = name
    return layer


def network(outer=nn.Sequential, inner=nn.Sequential):
    nn.manualSeed(0)
    block = inner(named(nn.Linear(4, 5), "hidden"), nn.ReLU(True))
    return outer(nn.Tanh(), block, nn.MulConstant(3, True), named(nn.Linear(5, 2), "scores"))


def hidden(net):
    return net[1][0].forward(np.tanh(X))


@pytest.mark.parametrize("output", ["hidden", (1, 0), [1, 0], "1.0", (-3, np.int64(0))])
def test_a_layer_is_found_by_its_name_or_path(output):
    net = network()
    assert hidden(net).min() < 0
    assert_close(net.freeze(outputs=[output]).forward(X), hidden(net))


@pytest.mark.parametrize("outer", [nn.Sequential, Counting])
@pytest.mark.parametrize("inner", [nn.Sequential, Counting])
def test_several_come_in_order_and_share_no_memory(outer, inner):
    net = network(outer, inner)
    frozen = pickle.loads(pickle.dumps(net.freeze(outputs=[(), 1, "hidden", (1, 1), 1])))
    rectified = np.maximum(hidden(net), 0)
    for _ in range(2):
        outputs = frozen.forward(X)
        wanted = [net.forward(X), rectified, hidden(net), rectified, rectified]
        for got, want in zip(outputs, wanted, strict=True):
            assert_close(got, want)
            got[...] = np.nan


def test_the_work_that_they_do_not_need_is_dropped():
    net = nn.Sequential(nn.ConcatTable(Failing(), network()), Failing())
    frozen = net.freeze(outputs=["hidden"])
    assert_close(frozen.forward(X), hidden(net[0][1]))
    assert len(frozen._runner.source.constants) == 2


def test_a_graph_gives_a_table_as_it_was():
    start = nn.Identity()()
    pair = named(nn.ConcatTable(nn.Tanh(), nn.Abs()), "pair")(start)
    net = nn.gModule([start], [nn.CAddTable(True)(pair)])
    (first, second), total = net.freeze(outputs=["pair", ()]).forward(X)
    assert_close(first, np.tanh(X))
    assert_close(total, first + second)


def test_a_file_is_loaded_with_outputs(tmp_path):
    thnn_cy.save(net := network(), tmp_path / "net.t7")
    assert_close(thnn_cy.load(tmp_path / "net.t7", outputs=["hidden"]).forward(X), hidden(net))


@pytest.mark.parametrize(
    ("outputs", "kind", "message"),
    [
        ("hidden", TypeError, "expected a list"),
        ((1, 0), TypeError, "expected a list"),
        ([], ValueError, "outputs is empty"),
        ([1.5], TypeError, "expected a name or a path"),
        (["hiden"], ValueError, "the names are 'hidden', 'scores'"),
        ([4], ValueError, "no layer 4: the network holds 4"),
        (["1.0.0"], ValueError, "no layer 1.0.0: layer 1.0 holds 0"),
    ],
)
def test_a_bad_choice_is_named(outputs, kind, message):
    with pytest.raises(kind, match=message):
        network().freeze(outputs=outputs)


def test_a_layer_that_runs_twice_is_chosen_by_its_place():
    shared = named(nn.MulConstant(2), "twice")
    net = nn.Sequential(shared, shared)
    assert_close(net.freeze(outputs=[0]).forward(X), 2 * X)
    with pytest.raises(ValueError, match="pick one by its path: 0, 1"):
        net.freeze(outputs=["twice"])
    with pytest.raises(ValueError, match="layer 0 ran 2 times"):
        nn.MapTable(shared).freeze(outputs=[0]).forward([X, X])
    with pytest.raises(TypeError, match="choose outputs when you freeze"):
        net.freeze().freeze(outputs=[0])
