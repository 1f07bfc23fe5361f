"""Networks that are saved as ONNX models give their answers in ONNX Runtime, at every size."""

import os
import sys

import numpy as np
import pytest
from support.exports import EXPORTED, RESIZABLE, assert_agrees, other_sizes, poolings
from support.layer_cases import draw, each, leaves, name_of
from support.t7_answers import NAMES, input_of, load, recorded

import thnn_cy
from thnn_cy import nn

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


class Saved:
    def __init__(self, path):
        self.model = onnx.load(path)
        onnx.checker.check_model(self.model, full_check=True)
        assert [opset.domain for opset in self.model.opset_import] == [""]
        self.operators = [node.op_type for node in self.model.graph.node]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(str(path), options)
        self.shapes = [info.shape for info in self.session.get_inputs()]

    def __call__(self, x):
        names = [info.name for info in self.session.get_inputs()]
        return self.session.run(None, dict(zip(names, leaves(x), strict=True)))


@pytest.fixture
def saved(tmp_path):
    def save(net, example):
        thnn_cy.save(net, tmp_path / "net.onnx", example=example)
        return Saved(tmp_path / "net.onnx")

    return save


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("name", NAMES)
def test_the_output_is_torch7s(name, saved, rng):
    net, x = load(name), input_of(name)
    model = saved(net, x)
    assert_agrees(model(x), recorded(name, "output"), 1e-5)
    for other, expected in other_sizes(net, x, model.shapes, rng):
        assert_agrees(model(other), expected)
    is_batch = name not in ("lenet_classic", "style_autoencoder", "temporal_subsampling")
    assert all((shape[0] == "batch") == is_batch for shape in model.shapes)


@pytest.mark.slow
@pytest.mark.parametrize("case", EXPORTED, ids=name_of)
def test_every_layer(case, saved, rng):
    net, x = case[0]().double().evaluate(), draw(case[1], rng)
    model = saved(net, x)
    for other, expected in [(x, net.forward(x)), *other_sizes(net, x, model.shapes, rng)]:
        assert_agrees(model(other), expected)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_a_samplers_large_fill_leaves_the_pixels_intact(mode, saved, rng):
    net = nn.SpatialGridSamplerBilinear(align_corners=False, mode=mode, fill=-1e9)
    grid = rng.uniform(-0.7, 0.7, (2, 9, 8, 2)).astype(np.float32)
    grid[:, 0] = 3
    x = [rng.standard_normal((2, 3, 15, 16), np.float32), grid]
    model = saved(net, x)
    np.testing.assert_allclose(model(x)[0], net.forward(x), rtol=1e-6, atol=1e-4)
    assert model.shapes[0] == ["batch", "channels", "height", "width"]


def test_the_even_pixel_is_the_nearest_at_a_tie(saved, rng):
    net = nn.SpatialGridSamplerBilinear(mode="nearest", coordinates="pixels")
    halves = np.moveaxis(np.indices((40, 40), np.float32) / 2, 0, -1)[None]
    x = [rng.standard_normal((1, 2, 19, 21), np.float32), halves]
    np.testing.assert_array_equal(saved(net, x)(x)[0], net.forward(x))


@pytest.mark.parametrize("make", RESIZABLE)
def test_height_and_width_stay_free(make, saved, rng):
    net = make().evaluate()
    model = saved(net, ones(1, 2, 8, 8))
    assert model.shapes[0][::2] + model.shapes[0][3:] == ["batch", "height", "width"]
    for shape in (1, 2, 8, 8), (3, 2, 10, 12), (2, 2, 9, 13), (1, 2, 11, 8):
        x = rng.standard_normal(shape, np.float32)
        try:
            expected = net.forward(x)
        except ValueError:
            with pytest.raises(Exception, match="broadcast"):
                model(x)
        else:
            assert_agrees(model(x), expected)


def test_a_language_model_takes_any_batch_and_length(saved, rng):
    net = nn.LanguageModel(
        idx_to_token="abc", wordvec_size=3, rnn_size=4, batchnorm=True
    ).evaluate()
    model, text = saved(net, np.zeros((1, 2), int)), rng.integers(3, size=(3, 9))
    assert model.operators.count("LSTM") == 2
    assert_agrees(model(text), net.forward(text))
    square = net[3]
    with pytest.raises(
        ValueError, match=r"layer 1, LSTM.* remembers the states of its earlier use"
    ):
        saved(nn.Sequential(square, square), ones(1, 2, 4))


def test_ceil_mode_at_every_remainder(saved, rng):
    net = nn.ConcatTable(*poolings())
    model = saved(net, ones(1, 1, 8, 8))
    for width in range(7, 14):
        x = rng.standard_normal((2, 1, width - 2, width), np.float32)
        assert_agrees(model(x), net.forward(x))


def flat(*layers):
    return nn.Sequential(nn.SpatialMaxPooling(4, 4), *layers)


@pytest.mark.parametrize(
    ("make", "declared"),
    [
        (lambda: flat(nn.View(2), nn.Linear(2, 3)), ["batch", 2, 4, 4]),
        (lambda: flat(nn.View(-1, 2)), ["batch", 2, 4, 4]),
        (lambda: flat(nn.Reshape(2)), ["batch", 2, 4, 4]),
        (lambda: flat(nn.Squeeze()), ["batch", 2, 4, 4]),
        (lambda: flat(nn.Squeeze(3)), ["batch", "channels", "height", 4]),
        (lambda: nn.SplitTable(2), ["batch", "channels", 4, "width"]),
        (lambda: nn.CMul(4), ["batch", "channels", "height", 4]),
        (lambda: nn.SpatialConvolutionLocal(2, 1, 4, 4, 2, 2), ["batch", 2, 4, 4]),
        (lambda: nn.DepthConcat(1, flat(), nn.Identity()), ["batch", "channels", 4, 4]),
        # With a batch of one, these work along another axis than with a larger one.
        (lambda: flat(nn.View(2), nn.Sum(0)), [1, 2, 4, 4]),
        (lambda: nn.Sequential(nn.Squeeze(), nn.Reshape(2, -1)), [1, 2, 4, 4]),
        (lambda: nn.Sequential(nn.View(2, 4, 4), nn.Transpose((1, 2))), [1, 2, 4, 4]),
        (lambda: nn.Sequential(nn.View(8, 4), nn.SoftMax()), [1, 2, 4, 4]),
    ],
)
def test_an_axis_is_fixed_where_the_network_depends_on_it(make, declared, saved, rng):
    net, x = make(), rng.standard_normal((1, 2, 4, 4), np.float32)
    model = saved(net, x)
    assert model.shapes == [declared]
    assert_agrees(model(x), net.forward(x))


def test_a_layer_is_one_node(saved):
    block = nn.SpatialConvolution(3, 4, 3, 3), nn.SpatialBatchNormalization(4), nn.ReLU6(True)
    enlarging = nn.PixelShuffle(2), nn.SpatialUpSamplingNearest(2), nn.ShaveImage(1)
    head = nn.SpatialAdaptiveAveragePooling(1, 1), nn.View(1), nn.Dropout(), nn.Linear(1, 2)
    model = saved(nn.Sequential(*block, *enlarging, *head), ones(1, 3, 8, 8))
    expected = "Conv Clip DepthToSpace Resize Slice GlobalAveragePool Reshape Gemm"
    assert model.operators == expected.split()
    assert {"0.weight", "0.bias", "9.bias"} < {t.name for t in model.model.graph.initializer}


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.SpatialConvolutionMM(4, 6, 3, 2).noBias(),
        lambda: nn.SpatialConvolution(4, 6, 1, 1, groups=2),
        lambda: nn.SpatialFullConvolution(4, 6, 3, 2, 2, 2, groups=2),
    ],
)
@pytest.mark.parametrize("affine", [False, True])
def test_a_batch_norm_folds_into_the_layer_before_it(make, affine, saved, rng):
    net = nn.Sequential(make(), nn.SpatialBatchNormalization(6, momentum=1, affine=affine))
    net.forward(x := rng.standard_normal((2, 4, 5, 5), np.float32))
    model = saved(net, x)
    assert len(model.operators) == 1
    assert_agrees(model(x), net.evaluate().forward(x))


def test_zero_padding_counts_in_a_maximum(saved):
    net, x = nn.Sequential(nn.SpatialZeroPadding(1), nn.SpatialMaxPooling(3, 3)), -ones(1, 1, 7, 7)
    assert_agrees(saved(net, x)(x), net.forward(x))


def test_an_image_without_a_batch_gains_the_axis_once(saved):
    operators = saved(load("style_autoencoder"), input_of("style_autoencoder")).operators
    assert [name for name in operators if "queeze" in name] == ["Unsqueeze", "Squeeze"]


@pytest.mark.parametrize("name", ["shared_siamese", "shared_module", "shared_transposed"])
def test_a_shared_weight_is_stored_once(name, saved):
    net = load(name)
    tensors = saved(net, input_of(name)).model.graph.initializer
    stored = sum(np.prod(t.dims) for t in tensors if t.name.endswith(("weight", "bias")))
    assert stored == net.getParameters()[0].size


def test_float64_is_kept_where_the_runtime_has_it(saved):
    net, x = load("graph_lstm"), input_of("graph_lstm")
    assert_agrees(saved(net, x)(x), recorded("graph_lstm", "output"), 1e-12)


def test_saving_leaves_the_network_alone(saved, rng):
    net = nn.Sequential(nn.BatchNormalization(3), nn.Dropout())
    x = rng.standard_normal((4, 3), np.float32)
    model = saved(net, x)
    assert net.train
    assert not net[0].running_mean.any()
    assert_agrees(model(x), net.evaluate().forward(x))


class Own(nn.Module):
    def updateOutput(self, input):
        return input


def through_a_view():
    overwriting = nn.Sequential(nn.View(-1), nn.ReLU(True))
    return nn.ConcatTable(overwriting, nn.Identity())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Own, r"layer 1, Own\(\): cannot be exported: it runs code"),
        (lambda: nn.SpatialFractionalMaxPooling(2, 2, 2, 2), "layer 1, SpatialFractional"),
        (lambda: nn.Dropout(stochasticInference=True), "layer 1, Dropout.* random"),
        (lambda: nn.Tanh().freeze(), "layer 1, Frozen.* frozen"),
        (through_a_view, "layer 1, ConcatTable.* `inplace`"),
        (lambda: nn.Linear(3, 3), r"layer 1, Linear\(3 -> 3\): "),
    ],
)
def test_a_layer_that_cannot_be_exported_is_named(make, message, tmp_path):
    (tmp_path / "old.onnx").write_bytes(b"old")
    for name in "old.onnx", "new.onnx":
        with pytest.raises(ValueError, match=message):
            thnn_cy.save(
                nn.Sequential(nn.Tanh(), make()), tmp_path / name, example=ones(1, 2, 4, 4)
            )
    assert os.listdir(tmp_path) == ["old.onnx"]
    assert (tmp_path / "old.onnx").read_bytes() == b"old"


def test_bad_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = nn.Linear(2, 2)
    with pytest.raises(ValueError, match="needs an example"):
        thnn_cy.save(net, "net.ONNX")
    with pytest.raises(ValueError, match="only for an ONNX model"):
        thnn_cy.save(net, "net.t7", example=ones(2))
    with pytest.raises(TypeError, match="input is float64 but the layer is float32"):
        thnn_cy.save(net, "net.onnx", example=np.ones(2))
    for example in [], ones(0, 2), ones(), (1, 2):
        with pytest.raises(ValueError, match="the example must be an array"):
            thnn_cy.save(net, "net.onnx", example=example)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"writing ONNX models needs.*thnn_cy\[onnx\]"):
        thnn_cy.save(net, "net.onnx", example=ones(2))
    assert not os.listdir()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("thnets_model", "--input 1x3x32x32"),
        ("temporal.t7", "--input 1x21"),
        ("temporal.t7", "--input 1x21:int64"),
        ("checkpoint.t7", "--key model --input 1x3x11x11"),
        ("graph_lstm.t7", "--input 1x7 --input 1x5 --input 1x5"),
    ],
)
def test_the_command(name, options, command):
    command(f"convert FILES/{name} net.onnx {options}")
    name = name.removesuffix(".t7")
    assert_agrees(Saved("net.onnx")(input_of(name)), recorded(name, "output"))
    assert_agrees(thnn_cy.load("net.onnx").forward(input_of(name)), recorded(name, "output"))


def test_the_command_narrows_and_writes_torch7_files(command):
    x, expected = each(np.float32, [input_of("resnet"), recorded("resnet", "output")])
    command("convert FILES/resnet.t7 net.onnx --input 1x3x24x24 --float")
    assert_agrees(Saved("net.onnx")(x), expected)
    assert command("convert same.t7 net.net").err == "wrote net.net as a Torch7 file\n"
    assert not command("convert FILES/resnet.t7 net.t7 --float").err
    assert_agrees(thnn_cy.load("net.t7").forward(x), expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("same.t7 net.onnx", "needs the shape of an input"),
        ("same.t7 net.t7 --input 3", "only for an ONNX model"),
        ("same.t7 same.t7", "would replace the file"),
        ("FILES/lenet.t7 net.onnx --input 1x3x28x28", "layer 0, SpatialConvolutionMM"),
        ("FILES/lenet.t7 net.onnx --input 1x1x28x28:uint8", "input is uint8"),
        ("same.t7 nowhere/net.onnx --input 3", "thnn-cy: nowhere/net.onnx: No such file"),
        ("same.t7 net.PT --input 3", "cannot write a .pt file, only .onnx and .t7; thnn_cy.torch"),
        ("same.t7 net.npz", "cannot write a .npz file, only .onnx and .t7\n"),
    ],
)
def test_the_command_refuses(line, message, command):
    assert message in command(f"convert {line}", 1).err
    assert os.listdir() == ["same.t7"]
