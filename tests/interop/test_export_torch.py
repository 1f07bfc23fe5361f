"""A network's PyTorch module gives its answers and its gradients, and acts as modules do."""

import copy
import io
import subprocess
import sys

import numpy as np
import pytest
from support.docs import samples
from support.exports import EXPORTED, RESIZABLE, assert_agrees, other_sizes, poolings
from support.layer_cases import draw, each, leaves, name_of
from support.t7_answers import NAMES, TRAINED, input_of, load, recorded

from thnn_cy import nn
from thnn_cy.nn._exporting import export

torch = pytest.importorskip("torch")
to_module = pytest.importorskip("thnn_cy.torch").to_module


def run(module, x):
    return each(lambda y: y.detach().numpy(), module(each(torch.tensor, x)))


def declared(net, x):
    shapes = [value.shape for value in export(net, x).graph.inputs]
    return [[n if isinstance(n, int) else repr(n) for n in shape] for shape in shapes]


def assert_learns_alike(net, x, rng):
    """Compares the input's gradient, and the output after a step of gradient descent."""
    module = to_module(net, x)
    inputs = each(lambda a: torch.tensor(a, requires_grad=a.dtype.kind == "f"), x)
    net.zeroGradParameters()
    output, actual = net.forward(x), module(inputs)
    assert_agrees(each(lambda y: y.detach().numpy(), actual), output, 1e-12)
    gradOutput = each(lambda y: rng.normal(size=y.shape), output)
    torch.autograd.backward(leaves(actual), leaves(each(torch.tensor, gradOutput)))
    for ours, theirs in zip(leaves(inputs), leaves(net.backward(x, gradOutput)), strict=True):
        assert_agrees(
            np.zeros_like(theirs) if ours.grad is None else ours.grad.numpy(), theirs, 1e-10
        )
    net.updateParameters(0.01)
    for parameter in module.parameters():
        parameter.data -= 0.01 * parameter.grad
    assert_agrees(run(module.eval(), x), net.evaluate().forward(x), 1e-10)


@pytest.mark.parametrize("name", NAMES)
def test_the_output_is_torch7s(name, rng):
    net, x, expected = load(name), input_of(name), recorded(name, "output")
    module = to_module(net, x)
    assert not module.training
    assert_agrees(run(module, x), expected, 1e-5 if net._dtype() == np.float32 else 1e-12)
    assert sum(p.numel() for p in module.parameters()) == net.getParameters()[0].size
    for other, expected in other_sizes(net, x, declared(net, x), rng):
        assert_agrees(run(module, other), expected)


@pytest.mark.parametrize("name", TRAINED)
def test_the_gradients_are_torch7s(name):
    module = to_module(load(name), input_of(name)).train()
    output = module(each(torch.tensor, input_of(name)))
    assert_agrees(output.detach().numpy(), recorded(name, "trainOutput"))
    output.backward(torch.tensor(recorded(name, "gradOutput")))
    gradients = torch.cat([parameter.grad.flatten() for parameter in module.parameters()])
    assert_agrees(gradients.numpy(), recorded(name, "gradParameters"))


@pytest.mark.slow
@pytest.mark.parametrize("case", EXPORTED, ids=name_of)
def test_every_layer(case, rng):
    net, x = case[0]().double().evaluate(), draw(case[1], rng)
    module = to_module(net, x)
    for other, expected in other_sizes(net, x, declared(net, x), rng):
        assert_agrees(run(module, other), expected, 1e-12)
    for layer in net.listModules():
        layer.train = isinstance(layer, nn.BatchNormalization)
    assert_learns_alike(net, x, rng)


@pytest.mark.parametrize("make", [*RESIZABLE, lambda: nn.ConcatTable(*poolings())])
def test_height_and_width_stay_free(make, rng):
    net = make().double().evaluate()
    module = to_module(net, torch.ones(1, 2, 8, 8, dtype=torch.float64))
    for shape in (1, 2, 8, 8), (3, 2, 10, 12), (2, 2, 9, 13), (1, 2, 11, 8):
        x = rng.normal(size=shape)
        try:
            expected = net.forward(x)
        except ValueError:
            with pytest.raises(RuntimeError, match="must match"):
                run(module, x)
        else:
            assert_agrees(run(module, x), expected, 1e-12)


def overlapping_weights():
    first, second = nn.Linear(4, 4).double(), nn.Linear(4, 4).double()
    rows = np.concatenate([first.weight, second.weight[:2]])
    first.weight, second.weight = rows[:4], rows[2:]
    return nn.Sequential(first, nn.Tanh(), second)


def both(combining):
    return nn.Sequential(nn.ConcatTable(nn.ReLU(), nn.Identity()), combining)


@pytest.mark.parametrize(
    "make",
    [
        nn.ReLU,
        nn.HardTanh,
        nn.InplaceClip01,
        nn.PReLU,
        nn.LeakyReLU,
        lambda: nn.Threshold(1, 1),
        lambda: nn.GradientReversal(0.5),
        lambda: nn.Max(1),
        lambda: nn.Normalize(np.inf),
        lambda: nn.Sequential(nn.Square(), nn.Sqrt()),
        lambda: nn.Sequential(nn.View(1, 3, 4), nn.ReLU(), nn.SpatialLPPooling(1, 3, 1, 2)),
        lambda: both(nn.CMaxTable()),
        lambda: both(nn.CMinTable()),
        lambda: both(nn.PairwiseDistance()),
        overlapping_weights,
    ],
)
def test_gradients_at_ties_and_zeros(make, rng):
    x = np.array([[0, 1, 1, -1], [0, 0, 0, 0], [2, -2, 0.5, -0.5]])
    assert_learns_alike(make().double(), x, rng)


def test_a_lookup_table_keeps_its_settings(rng):
    net = nn.LookupTable(5, 3, 1, 0.5, 1).scaleGradByFreq().double()
    assert_learns_alike(net, np.array([[0, 1, 1], [4, 4, 4]]), rng)


@pytest.mark.parametrize(
    ("layer", "kept"),
    [(nn.Dropout(0.75), 4), (nn.Dropout(0.75, True), 1), (nn.SpatialDropout(0.75), 1)],
)
def test_dropout_follows_the_mode(layer, kept):
    torch.manual_seed(0)
    x = np.ones((20, 20, 2, 2), np.float32)
    module = to_module(layer, x)
    dropped = run(module, x)
    assert set(np.unique(dropped)) == {0, kept}
    assert 0.65 < (dropped == 0).mean() < 0.85
    assert (dropped == dropped[..., :1, :1]).all() == isinstance(layer, nn.SpatialDropout)
    assert_agrees(run(module.eval(), x), layer.clone().evaluate().forward(x))


def test_names_and_submodules():
    inner = nn.Sequential(nn.SpatialBatchNormalization(4), nn.PReLU(4))
    net = nn.Sequential(nn.SpatialConvolutionMM(3, 4, 3, 3), inner, nn.View(4), nn.Linear(4, 2))
    state = torch.get_rng_state()
    module = to_module(net, torch.ones(1, 3, 3, 3))
    assert torch.equal(state, torch.get_rng_state())
    twin = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 3),
        torch.nn.Sequential(torch.nn.BatchNorm2d(4), torch.nn.PReLU(4)),
        torch.nn.Flatten(),
        torch.nn.Linear(4, 2),
    )
    twin.load_state_dict(module.state_dict())
    x = torch.randn(5, 3, 3, 3)
    torch.testing.assert_close(module(x), twin(x))
    assert type(module.get_submodule("1.0")) is torch.nn.BatchNorm2d
    module.get_parameter("0.weight").data.zero_()
    assert net[0].weight.all()
    with pytest.raises(AssertionError, match=r"expected an input of shape \(batch, 3, 3, 3\)"):
        module(torch.ones(2, 3, 4, 4))


def reloaded(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("name", ["enet", "deepface", "shared_transposed", "graph_lstm", "vgg"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, reloaded])
def test_copies(name, duplicate):
    x = each(np.float64, input_of(name))
    module = to_module(load(name), input_of(name))
    twin = duplicate(module).double()
    assert not twin.training
    assert list(twin.state_dict()) == list(module.state_dict())
    assert len([*twin.parameters()]) == len([*module.parameters()])
    assert_agrees(run(twin, x), load(name).double().forward(x), 1e-12)
    assert np.array_equal(leaves(run(twin.train(), x))[0], leaves(run(twin.eval(), x))[0]) == (
        name not in ("enet", "vgg")
    )


def test_shared_statistics_stay_shared(rng):
    norm, x = nn.BatchNormalization(3), rng.normal(size=(5, 3))
    net = nn.Sequential(norm, nn.Exp(), norm)
    module = to_module(net, np.float32(x)).double()
    assert_agrees(run(module, x), net.double().forward(x), 1e-12)
    assert_agrees(run(module.eval(), x), net.evaluate().forward(x), 1e-12)


def test_a_layer_that_cannot_be_exported_is_named():
    net = nn.Sequential(nn.Tanh(), nn.SparseLinear(5, 3))
    with pytest.raises(ValueError, match=r"layer 1, SparseLinear\(\): cannot be exported"):
        to_module(net, torch.ones(2, 2))


def test_the_samples_of_the_docs_run(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(samples("exporting.md", "python")), {})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["deepface", "superres", "graph_lstm", "temporal"])
def test_torch_export(name, rng):
    net, x = load(name), input_of(name)
    free = each(lambda a: [torch.export.Dim.AUTO] * a.ndim, x)
    free = [tuple(axes) for axes in free] if isinstance(x, list) else tuple(free)
    program = torch.export.export(
        to_module(net, x), (each(torch.tensor, x),), dynamic_shapes=[free]
    )
    larger = each(lambda a: np.concatenate([a, a]), x)
    assert_agrees(run(program.module(), larger), net.forward(larger))


@pytest.mark.slow
def test_a_saved_module_runs_without_thnn_cy(tmp_path):
    x, expected = (torch.tensor(recorded("enet", key)) for key in ("input", "output"))
    torch.save((to_module(load("enet"), x), x, expected), tmp_path / "saved.pt")
    script = """import sys, torch
sys.modules["thnn_cy"] = None
module, x, expected = torch.load("saved.pt", weights_only=False)
torch.testing.assert_close(module(x), expected)"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("size", [(1, 9), (3, 13), (10, 4), (7, 2, 9), (1, 11, 3)])
def test_linear_upsampling_is_pytorchs(size, aligned, rng):
    kind = nn.SpatialUpSamplingBilinear if len(size) == 2 else nn.VolumetricUpSamplingTrilinear
    layer = kind(dict(zip(kind._sizes, size, strict=True)), align_corners=aligned)
    x, mode = rng.normal(size=(2, 3, 4, 5, 6)[: len(size) + 2]), kind.__name__.split("ing")[1]
    expected = torch.nn.functional.interpolate(torch.tensor(x), size, None, mode.lower(), aligned)
    assert_every_form_gives(expected, layer, x)


def test_instance_norm_of_volumes_is_pytorchs(rng):
    layer, x = nn.InstanceNormalization(3).double(), rng.normal(size=(2, 3, 4, 1, 1))
    layer.bias += [1, 2, 3]
    x_, weight, bias = map(torch.tensor, (x, layer.weight, layer.bias))
    assert_every_form_gives(
        torch.nn.functional.instance_norm(x_, None, None, weight, bias), layer, x
    )


def assert_every_form_gives(expected, layer, x):
    exported = to_module(layer, x)(torch.tensor(x)).detach()
    for actual in layer.forward(x), layer.freeze().forward(x), exported:
        np.testing.assert_allclose(actual, expected, atol=1e-12)
