"""Whole networks: memory, sharing, errors, and the layers' rules for shapes."""

import copy
import pickle
import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import ROOT

import thnn_cy
from thnn_cy import nn
from thnn_cy._algorithm import ALGORITHMS, CONVOLUTION


def row(*values):
    return np.array(values, np.float32)


def test_a_skip_connection_sees_what_an_in_place_layer_did_but_the_caller_does_not():
    x = row(-2, 3)
    node = nn.Identity()()
    graph = nn.gModule([node], [nn.LeakyReLU(0.5, True)(node), node])
    for net in (
        graph,
        nn.ConcatTable(nn.Sequential(nn.View(2), nn.LeakyReLU(0.5, True)), nn.Copy()),
    ):
        assert_array_equal(net.forward(x), [[-1, 3], [-1, 3]])
        assert_array_equal(x, [-2, 3])


def test_a_layer_that_copies_in_torch7_shields_its_input():
    for copying in (nn.Narrow(0, 0, 2), nn.Dropout(), nn.Transpose(), nn.SpatialZeroPadding(0)):
        net = nn.ConcatTable(nn.Sequential(copying, nn.ReLU(True)), nn.Identity()).evaluate()
        assert net.forward(-np.ones((2, 1, 1)))[1].max() == -1


def test_in_place_layers_work_on_read_only_arrays_and_leave_gradOutput_alone():
    x, g = row(-1, 2), np.ones((3, 2), np.float32)
    x.flags.writeable = g.flags.writeable = False
    net = nn.Sequential(nn.ReLU(True), nn.Replicate(3), nn.ReLU(True), nn.View(3, 2))
    assert_array_equal(net.forward(x), [[0, 2]] * 3)
    assert_array_equal(net.backward(x, g), [0, 3])


def test_unpooling_keeps_the_maxima_of_an_input_that_is_altered_afterwards():
    pooling = nn.SpatialMaxPooling(2, 1)
    branches = nn.ConcatTable(pooling, nn.MulConstant(-1, True))
    net = nn.Sequential(branches, nn.SelectTable(0), nn.SpatialMaxUnpooling(pooling)).evaluate()
    for twin in (net, net.clone(), pickle.loads(pickle.dumps(net))):
        assert_array_equal(twin.forward(row([[1, 2]])), [[[0, 2]]])


def tied_network():
    first, second, last = nn.Linear(3, 2), nn.Linear(2, 3), nn.Linear(3, 1, False)
    second.weight = first.weight.T
    last.weight = np.arange(6, dtype=np.float32)[None, ::2]
    return nn.Sequential(first, nn.Sequential(second, first), second, last)


def test_getParameters_goes_depth_first_and_takes_what_is_shared_once():
    net = tied_network()
    first, second, last = net[0], net[2], net[3]
    want = np.concatenate([first.weight, first.bias, second.bias, last.weight], None)
    weights, gradients = net.getParameters()
    assert_array_equal(weights, want)
    weights[:], gradients[:] = np.arange(14), -np.arange(14)
    assert_array_equal(second.weight, [[0, 3], [1, 4], [2, 5]])
    assert_array_equal(last.gradWeight, [[-11, -12, -13]])
    assert net.getParameters()[0] is weights


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net,
        lambda net: net.double().float(),
        copy.deepcopy,
        lambda net: pickle.loads(pickle.dumps(net)),
    ],
)
@pytest.mark.parametrize("flat", [False, True])
def test_a_shared_parameter_stays_shared_and_moves_once(change, flat):
    net, x = tied_network(), row(1, 2, 3)
    if flat:
        net.getParameters()
    net = change(net)
    net.backward(x, np.ones_like(net.forward(x)))
    assert np.shares_memory(net[0].gradWeight, net[2].gradWeight)
    want = net[0].weight - 0.5 * net[0].gradWeight
    net.updateParameters(0.5)
    assert_allclose(net[2].weight.T, want, atol=1e-6)
    net.zeroGradParameters()
    assert not net.getParameters()[1].any()


def test_a_view_in_the_other_byte_order_pickles():
    layer = nn.Linear(2, 1)
    layer.weight = np.array([[1, 2], [3, 4]], ">f4")[1:]
    assert pickle.loads(pickle.dumps(layer, 4)).weight.tolist() == [[3, 4]]


def test_separate_gradients_of_one_weight_add_up():
    first = nn.Linear(1, 1, False)
    net = nn.Sequential(first, first.clone("weight"))
    first.weight[:], first.gradWeight[:], net[1].gradWeight[:] = 10, 1, 2
    net.updateParameters(1)
    assert_array_equal(net.getParameters(), [[7], [3]])


@pytest.mark.parametrize("layer", [nn.Linear(2, 2), nn.Add(2), nn.BatchNormalization(2)])
def test_a_wrong_dtype_names_the_layer_and_the_cure(layer):
    net = nn.Sequential(nn.Tanh(), nn.ConcatTable(nn.Identity(), layer))
    with pytest.raises(TypeError, match=r"^layer 1\.1, .*float64 .*float\(\) or double\(\)"):
        net.forward(np.ones((2, 2)))


@pytest.mark.parametrize(
    ("layer", "x", "error", "message"),
    [
        (nn.Linear(3, 1), row(1, 2), ValueError, r"layer 0, Linear\(3 -> 1\): Linear_updateOutput"),
        (nn.Linear(1, 1), [row(1), row(2)], TypeError, "a list, expected an array"),
        (nn.CAddTable(), np.ones((2, 2)), TypeError, "an array, expected a list"),
        (nn.CAddTable(), [row(1), row(1, 2)], ValueError, r"shapes \(1,\) and \(2,\)"),
        (nn.CMulTable(), [row(1), np.ones(1)], TypeError, "mix float32 and float64"),
        (nn.ParallelTable(nn.Tanh()), [row(1), row(2)], ValueError, "expected a list of 1"),
        (nn.Mean(), np.arange(2), TypeError, "int64, expected float32 or float64"),
        (nn.View(2), row(1, 2, 3), ValueError, "no view"),
        (nn.Narrow(0, 1, 2), row(1, 2), ValueError, "do not fit"),
        (nn.LookupTable(2, 1), np.array([-1]), IndexError, "from 0 to 1"),
        (nn.LookupTable(2, 1), row(0.5), ValueError, "whole numbers"),
    ],
)
def test_bad_input_is_refused(layer, x, error, message):
    with pytest.raises(error, match=message):
        nn.Sequential(layer).forward(x)


def test_backward_needs_its_forward():
    net = nn.Sequential(nn.Tanh())
    with pytest.raises(RuntimeError, match="call forward"):
        net.backward(row(1), row(1))
    net.forward(row(1, 2))
    with pytest.raises(ValueError, match=r"gradOutput has shape \(1,\), expected \(2,\)"):
        net.backward(row(1, 2), row(1))


def test_a_graph_needs_all_its_inputs_and_no_others():
    a, b = nn.Identity()(), nn.Identity()()
    with pytest.raises(ValueError, match="is no input"):
        nn.gModule([a], [nn.CAddTable()(a, b)])
    with pytest.raises(ValueError, match=r"inputs\[1\]"):
        nn.gModule([a, b], [a])


@pytest.mark.parametrize(
    ("mm_type", "name"), [(0, "direct"), (1, "mm"), (2, "virtual_mm"), (None, "auto")]
)
def test_useSpatialConvolutionMM_reaches_every_pass(mm_type, name, monkeypatch):
    used = []
    for kernel in ("_forward_kernel", "_input_kernel", "_parameter_kernel"):
        real = getattr(nn.SpatialConvolution, kernel)

        def spy(*args, real=real, **options):
            used.append(ALGORITHMS[CONVOLUTION.get()])
            return real(*args, **options)

        monkeypatch.setattr(nn.SpatialConvolution, kernel, spy)
    net = nn.Sequential(nn.Sequential(nn.SpatialConvolution(1, 1, 3, 3, 1, 1, 1)))
    net = net.useSpatialConvolutionMM(0).useSpatialConvolutionMM(mm_type).clone()
    x = np.ones((1, 4, 4), np.float32)
    net.backward(x, net.forward(x))
    assert used == [name] * 3


@pytest.mark.parametrize(
    ("layer", "before", "after"),
    [
        (nn.View(6), (1, 2, 3), (6,)),
        (nn.View(6), (4, 2, 3), (4, 6)),
        (nn.View(-1).setNumInputDims(2), (1, 2, 3), (1, 6)),
        (nn.View(-1, 3), (4, 2, 3), (8, 3)),
        (nn.View(6), (0, 2, 3), (0, 6)),
        (nn.Reshape(6), (2, 3), (6,)),
        (nn.Reshape(6), (1, 2, 3), (1, 6)),
        (nn.Reshape(6, False), (1, 2, 3), (6,)),
        (nn.Squeeze(None, 2), (1, 1, 3), (1, 3)),
        (nn.Unsqueeze(0, 1), (2, 3), (2, 1, 3)),
        (nn.Narrow(-1, 1, -2), (2, 5), (2, 3)),
        (nn.Max(0, 1), (2, 3), (2,)),
        (nn.SpatialAveragePooling(2, 2), (1, 4, 4), (1, 3, 3)),
        (nn.SpatialMaxPooling(2, 2).ceil(), (1, 5, 4), (1, 3, 2)),
    ],
)
def test_shapes_follow_torch7(layer, before, after):
    assert layer.forward(np.zeros(before)).shape == after


def test_padding_counts_its_index_from_the_side_that_it_pads():
    assert_array_equal(nn.Padding(0, 1, None, 9, 1).forward(row(1, 2, 3)), [1, 2, 9, 3])
    assert_array_equal(nn.Padding(0, -2).forward(row(1, 2)), [0, 0, 1, 2])


@pytest.mark.parametrize(
    ("layer", "values", "evaluated"),
    [(nn.Dropout(0.75), {0, 4}, 1), (nn.Dropout(0.75, True), {0, 1}, 0.25)],
)
def test_dropout_keeps_the_mean(layer, values, evaluated):
    nn.manualSeed(0)
    x = np.ones(10_000)
    assert set(layer.training().forward(x)) == values
    assert layer.forward(x).mean() == pytest.approx(evaluated, 0.1)
    assert_array_equal(layer.evaluate().forward(x), evaluated)


def test_penalties_add_their_gradients():
    x = np.array([[[1.0, 3], [-4, 0]]])
    assert_array_equal(nn.L1Penalty(2).backward(x, x), [[[3, 5], [-6, 0]]])
    assert_array_equal(nn.TotalVariation(2).backward(x, 0 * x), [[[6, 4], [-10, 0]]])


def test_fixed_pooling_regions_stay_from_call_to_call(rng):
    x, layer = rng.random((4, 20, 20)), nn.SpatialFractionalMaxPooling(2, 2, 0.7, 0.7)
    assert not np.array_equal(layer.forward(x), layer.forward(x))
    assert_array_equal(layer.fixPoolingRegions().forward(x), layer.forward(x))


@pytest.mark.slow
def test_the_digits_example_learns(tmp_path, capsys):
    runpy.run_path(ROOT / "examples/train_digits.py")["main"](tmp_path)
    report = capsys.readouterr().out
    assert float(report.partition("%")[0]) >= 97
    scores = thnn_cy.load(tmp_path / "digits.t7").forward(np.load(tmp_path / "digit.npy"))
    assert f"class {scores.argmax()}:" in report
