"""Which axis a layer works along, and whether it copies, as in Torch7."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.layer_cases import CASES, draw, leaves, name_of

import thnn_cy
from thnn_cy import nn, t7
from thnn_cy.t7.building import build
from thnn_cy.t7.values import Function


@pytest.mark.parametrize("kind", [nn.Sum, nn.Mean, nn.Max, nn.Min, nn.SplitTable, nn.JoinTable])
@pytest.mark.parametrize(("rank", "axis"), [(1, 0), (2, 0), (3, 1), (4, 0)])
def test_only_one_more_axis_than_a_samples_is_a_batch(kind, rank, axis, rng):
    x = rng.standard_normal((3,) * rank)
    x = [x, x + 1] if kind is nn.JoinTable else x
    assert_array_equal(kind(0, 2).forward(x), kind(axis).forward(x))


@pytest.mark.parametrize(
    ("layer", "before", "after"),
    [
        (nn.Squeeze(0, 1), (1, 2, 1), (2, 1)),
        (nn.Squeeze(None, 1), (1, 2, 1), (2,)),
        (nn.Padding(0, 1, 3), (2, 2), (2, 3)),
        (nn.Padding(0, 1, 2), (2, 2), (3, 2)),
        (nn.Padding(0, 1, 1), (2, 2, 2), (2, 3, 2)),
        (nn.Replicate(3, 0, 1), (2, 2, 2), (2, 3, 2, 2)),
    ],
)
def test_ranks_that_are_neither_a_samples_nor_a_batchs(layer, before, after):
    assert layer.forward(np.zeros(before)).shape == after


@pytest.mark.parametrize(("offset", "length", "kept"), [(-1, 2, 3), (-4, 0, 5), (-1, -5, 2)])
def test_narrow_with_a_negative_offset_drops_the_last_slices(offset, length, kept):
    layer, x = nn.Narrow(0, offset, length), np.arange(1.0, 6)
    assert_array_equal(layer.forward(x), x[:kept])
    assert_array_equal(layer.backward(x, x[:kept]), x * (x <= kept))


@pytest.mark.parametrize("length", [5, 6, -1])
def test_narrow_must_keep_something(length):
    with pytest.raises(ValueError, match="do not fit"):
        nn.Narrow(0, -1, length).forward(np.ones(5))


PASSING = """Identity Contiguous GradientReversal L1Penalty TotalVariation View Reshape Squeeze
    Unsqueeze Replicate SplitTable SelectTable NarrowTable FlattenTable ZipTable"""


@pytest.mark.parametrize("case", [case for case in CASES if not case[0]().modules], ids=name_of)
def test_a_layer_gives_views_or_else_new_arrays_in_c_order(case, rng):
    layer, x = case[0]().double().evaluate(), draw(case[1], rng)
    passes = layer.inplace or type(layer).__name__ in PASSING.split()
    for y in leaves(layer.updateOutput(x)):
        assert any(np.shares_memory(y, array) for array in leaves(x)) == passes
        assert passes or y.flags.c_contiguous


def test_reshape_copies_a_slice_with_gaps():
    column = np.ones((4, 2))[:, 0]
    assert not np.shares_memory(nn.Reshape(2, 2).forward(column), column)


def test_an_auxiliary_loss_table_copies_each_item_apart():
    x = np.ones(2)
    assert not np.shares_memory(*nn.AuxiliaryLossTable().forward([x, x]))


def test_copy_converts_forward_and_back():
    net = nn.Sequential(nn.Copy(np.float64, np.float32), nn.Linear(2, 1))
    x = np.array([0.1, 0.2])
    assert_array_equal(net.forward(x), net[1].forward(np.float32(x)), strict=True)
    assert_array_equal(
        net.backward(x, net.output * 0 + 1), np.float64(net[1].weight[0]), strict=True
    )
    with pytest.raises(ValueError, match="a type is complex64"):
        nn.Copy(None, np.complex64)


def test_a_files_copy_converts_between_the_types_of_its_buffers(tmp_path):
    buffers = {"gradInput": np.empty(0, np.float64), "output": np.empty(0, np.float32)}
    path = tmp_path / "net.t7"
    thnn_cy.save(build(t7.Record("nn.Copy", buffers), 0), path)
    assert all(t7.load(path)[name].dtype == array.dtype for name, array in buffers.items())
    layer = thnn_cy.load(path)
    assert layer.forward(np.ones(2)).dtype == np.float32
    assert layer.double().forward(np.ones(2)).dtype == np.float64


def test_a_files_copy_with_methods_of_its_own_passes_its_input_on():
    layer, x = build(t7.Record("nn.Copy", {"updateOutput": Function()}), 0), np.ones(2)
    assert np.shares_memory(layer.forward(x), x)
