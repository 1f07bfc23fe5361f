"""What holds for every layer and criterion."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.checks import Foreign
from support.layer_cases import CASES, IMAGES, PAIR, ROWS, draw, each, leaves, name_of

from thnn_cy import nn

every_layer = pytest.mark.parametrize("case", CASES, ids=name_of)
both_modes = pytest.mark.parametrize("mode", ["training", "evaluate"])
STEP = 1e-6


def prepare(case, mode="training"):
    nn.manualSeed(1)
    rng = np.random.default_rng(2)
    return getattr(case[0]().double(), mode)(), draw(case[1], rng), rng


def forward(layer, x):
    nn.manualSeed(3)
    return layer.forward(x)


def assert_is_gradient(gradient, array, loss, rng):
    """Compares with central differences along a few random directions."""
    assert gradient.shape == array.shape
    start = array.copy()
    for direction in rng.normal(size=(3, *array.shape)):
        array[...] = start + STEP * direction
        above = loss()
        array[...] = start - STEP * direction
        slope = (above - loss()) / (2 * STEP)
        assert_allclose(np.vdot(gradient, direction), slope, rtol=1e-6, atol=1e-7)
    array[...] = start


def test_the_cases_cover_every_class():
    covered = {type(layer) for make, _ in CASES for layer in make().listModules()}
    covered |= {type(make()) for make, *_ in CRITERIA} | {nn.Module, nn.Container, nn.Criterion}
    covered.add(type(nn.Identity().freeze()))
    classes = [value for value in vars(nn).values() if isinstance(value, type)]
    assert {c for c in classes if issubclass(c, nn.Module | nn.Criterion)} == covered


@every_layer
@both_modes
def test_backward_matches_finite_differences(case, mode):
    layer, x, rng = prepare(case, mode)
    weights, gradients = layer.getParameters()
    g = each(lambda y: rng.normal(size=y.shape), forward(layer, x))
    gradInput = layer.backward(x, g)

    def loss():
        return sum(map(np.vdot, leaves(forward(layer, x)), leaves(g)))

    assert_is_gradient(gradients, weights, loss, rng)
    for gradient, array in zip(leaves(gradInput), leaves(x), strict=True):
        if array.dtype.kind == "f" and not isinstance(layer, nn.SparseLinear | nn.IndexLinear):
            assert_is_gradient(gradient, array, loss, rng)


@every_layer
def test_the_separate_verbs_and_the_shortcut_agree_with_backward(case):
    layer, x, rng = prepare(case)
    g = each(lambda y: rng.normal(size=y.shape), layer.forward(x))
    gradInput, gradients = layer.backward(x, g), layer.getParameters()[1]
    once = gradients.copy()
    assert_array_equal(
        *(np.concatenate(leaves(v), None) for v in (gradInput, layer.updateGradInput(x, g)))
    )
    layer.accGradParameters(x, g, 0.5)
    assert layer.backward(x, g, 2, gradInput=False) is None
    assert_allclose(gradients, 3.5 * once, atol=1e-12)


@every_layer
@both_modes
def test_float32_stays_float32_and_no_array_of_the_caller_changes(case, mode):
    layer, x, rng = prepare(case, mode)
    layer.float()
    x = as_float32(x)
    held = [(a, a.copy()) for a in leaves(x)]
    for _ in range(2):
        y = layer.forward(x)
        g = each(lambda a: rng.standard_normal(a.shape, np.float32), y)
        held += [(a, a.copy()) for a in leaves([y, g])]
        held += [(a, a.copy()) for a in leaves(layer.backward(x, g))]
        layer.updateParameters(0.1)
    for array, before in held:
        assert array.dtype in (np.float32, np.int64)
        assert_array_equal(array, before)


def as_float32(x):
    return each(lambda a: a.astype(np.float32) if a.dtype.kind == "f" else a, x)


def with_numpy_settings(part):
    for name, value in vars(part).items():
        if type(value) in (int, float):
            setattr(part, name, np.array(value)[()])
    return part


@every_layer
def test_settings_that_are_numpy_scalars_leave_float32_alone(case):
    net, x, _ = prepare(case)
    for layer in net.float().listModules():
        with_numpy_settings(layer)
    y = net.forward(x := as_float32(x))
    assert not any(a.dtype == np.float64 for a in leaves([y, net.backward(x, y)]))


def read_only(net):
    """A copy as Ray or joblib's memory maps make one."""
    buffers = []
    data = pickle.dumps(net, 5, buffer_callback=buffers.append)
    return pickle.loads(data, buffers=[bytes(buffer.raw()) for buffer in buffers])


@every_layer
def test_inference_needs_no_writable_state(case):
    layer, x, _ = prepare(case, "evaluate")
    for net in (layer, layer.freeze()):
        for pair in zip(leaves(forward(read_only(net), x)), leaves(forward(net, x)), strict=True):
            assert_array_equal(*pair)


@pytest.mark.parametrize("case", [case for case in CASES if case[1] == IMAGES], ids=name_of)
def test_a_batch_of_images_may_be_empty(case):
    layer, x, _ = prepare(case, "evaluate")
    y = layer.forward(x[:0])
    assert layer.backward(x[:0], y).shape == x[:0].shape
    assert y.shape == layer.forward(x)[:0].shape


def from_fields(layer):
    twin = object.__new__(type(layer))
    for name in layer.fields:
        setattr(twin, name, getattr(layer, name))
    if isinstance(layer, nn.gModule):
        twin.steps = layer.steps
    return twin


@every_layer
@pytest.mark.parametrize(
    "copy", [nn.Module.clone, lambda m: pickle.loads(pickle.dumps(m)), from_fields]
)
def test_a_copy_works_without_the_buffers(case, copy):
    layer, x, _ = prepare(case, "evaluate")
    want = forward(layer, x)
    twin = copy(layer)
    assert (twin.output, twin._saved) == (None, None)
    assert twin.getParameters()[0].size == layer.getParameters()[0].size
    for got, array in zip(leaves(forward(twin, x)), leaves(want), strict=True):
        assert_allclose(got, array, rtol=1e-12)
    assert repr(twin).startswith(type(layer).__name__)


def probabilities(rng):
    return rng.uniform(0.1, 0.9, ROWS)


CLASSES, SIGNS = np.array([3, 0, 2]), np.array([1, -1, -1])
REALS = np.linspace(0.1, 0.9, 12).reshape(ROWS)
WEIGHTS = [0.5, 1, 2, 3]
POINTWISE = "Abs MSE SmoothL1 DistKLDiv SoftMargin Margin MultiLabelSoftMargin"
CRITERIA = [
    *[(getattr(nn, f"{name}Criterion"), ROWS, REALS) for name in POINTWISE.split()],
    (nn.L1Cost, ROWS, None),
    (lambda: nn.BCECriterion(WEIGHTS, False), probabilities, REALS),
    (lambda: nn.ClassNLLCriterion(WEIGHTS, True, 2), ROWS, CLASSES),
    (nn.ClassNLLCriterion, (4,), 1),
    (nn.SpatialClassNLLCriterion, (1, 4, 1, 3), CLASSES[None, None]),
    (lambda: nn.CrossEntropyCriterion(WEIGHTS), ROWS, CLASSES),
    (lambda: nn.MultiMarginCriterion(2, WEIGHTS, 0.5), ROWS, CLASSES),
    (nn.MultiLabelMarginCriterion, (4,), [2, 0, -1, -1]),
    (nn.HingeEmbeddingCriterion, (3,), SIGNS),
    (nn.MarginRankingCriterion, [(3,), (3,)], SIGNS),
    (lambda: nn.CosineEmbeddingCriterion(-0.9), PAIR, SIGNS),
    (lambda: nn.MultiCriterion().add(nn.MSECriterion(), 2).add(nn.L1Cost()), ROWS, REALS),
    (
        lambda: nn.ParallelCriterion().add(nn.MSECriterion()).add(nn.ClassNLLCriterion(), 3),
        PAIR,
        [REALS, CLASSES],
    ),
]


@pytest.mark.parametrize("case", CRITERIA, ids=name_of)
def test_a_criterion_matches_finite_differences(case):
    rng = np.random.default_rng(0)
    criterion, x, target = case[0](), draw(case[1], rng), case[2]
    for gradient, array in zip(leaves(criterion.backward(x, target)), leaves(x), strict=True):
        assert_is_gradient(gradient, array, lambda: criterion.forward(x, target), rng)
    single = as_float32(x)
    with_numpy_settings(criterion)
    assert criterion.forward(single, target) == pytest.approx(criterion.forward(x, target), 1e-5)
    assert {g.dtype.name for g in leaves(criterion.backward(single, target))} == {"float32"}


@pytest.mark.parametrize("case", CRITERIA, ids=name_of)
def test_a_criterion_takes_any_librarys_arrays(case):
    criterion, pair = case[0](), [draw(case[1], np.random.default_rng(0)), case[2]]
    foreign = each(lambda a: Foreign(a) if isinstance(a, np.ndarray) else a, pair)
    assert criterion.forward(*foreign) == criterion.forward(*pair)
    assert_array_equal(criterion.backward(*foreign), criterion.backward(*pair))


def test_a_depthwise_convolution_refuses_groups():
    with pytest.raises(ValueError, match="groups is 2"):
        nn.SpatialDepthWiseConvolution(4, 2, 3, 3, groups=2)
