"""How the benchmark of ONNX models reads a folder and judges an answer. Nothing is timed."""

import json
import math
from importlib import import_module

import numpy as np
import pytest
from support import ROOT

import thnn_cy

onnx = pytest.importorskip("onnx")


@pytest.fixture
def benchmarks(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setattr("benchmarks.cache.FOLDER", tmp_path / "cache")
    return lambda name: import_module(f"benchmarks.{name}")


def save_layer(folder, declared, weight, operator="Conv", **attributes):
    helper, float32 = onnx.helper, onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [helper.make_node(operator, ["x", "w"], ["y"], **attributes)],
        "layer",
        [helper.make_tensor_value_info("x", float32, declared)],
        [helper.make_tensor_value_info("y", float32, None)],
        [onnx.numpy_helper.from_array(np.ones(weight, np.float32), "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "layer.onnx")
    return folder / "layer.onnx"


@pytest.fixture
def describe(benchmarks, tmp_path):
    def described(batch=1, free=(9,)):
        (entry,) = benchmarks("suites.collect").collect([str(tmp_path)], lambda name: True)
        return benchmarks("suites.describe").describe(entry, batch, free)

    return described


@pytest.mark.parametrize(
    ("weight", "groups", "kind"),
    [
        ((8, 4, 1, 1), 1, "light"),
        ((4, 1, 3, 3), 4, "light"),
        ((8, 4, 3, 3), 1, "dense"),
        ((8, 4, 3, 3, 3), 1, "volume"),
        ((8, 4, 3), 1, "other"),
    ],
)
def test_the_kind_follows_the_multiplications(weight, groups, kind, describe, tmp_path):
    save_layer(tmp_path, ["n", 4, *"dhw"[: len(weight) - 2]], weight, group=groups)
    assert describe().kind == kind


def test_free_axes_take_the_batch_and_the_given_lengths(describe, tmp_path):
    save_layer(tmp_path, ["n", 4, "h", "w"], (8, 4, 3, 3))
    model = describe(batch=8, free=(5, 7))
    assert model.arrays()["x"].shape == (8, 4, 5, 7)
    declared = onnx.load(model.pinned).graph.input[0].type.tensor_type.shape
    assert [axis.dim_value for axis in declared.dim] == [8, 4, 5, 7]


def test_a_fixed_batch_size_is_not_changed(describe, tmp_path):
    save_layer(tmp_path, [1, 4, "h", "w"], (8, 4, 3, 3))
    assert describe(batch=8) is None


def test_a_manifest_gives_the_kind_and_the_inputs(describe, tmp_path):
    save_layer(tmp_path, ["n", 4, "h", "w"], (8, 4, 3, 3))
    inputs = [{"name": "x", "shape": [1, 4, 3, 6], "value": 2}]
    manifest = [{"name": "layer", "kind": "other", "inputs": inputs}]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    model = describe()
    assert model.kind == "other"
    np.testing.assert_array_equal(model.arrays()["x"], np.full((1, 4, 3, 6), 2, "f"), strict=True)


@pytest.mark.parametrize(
    ("outputs", "error"),
    [
        ([[1.0, 4.0], [True]], 0),
        ([[2.0, 4.0], [True]], 0.25),
        ([[np.nan, 4.0], [True]], math.inf),
        ([[1.0, 4.0], [False]], math.inf),
        ([[1.0], [True]], math.inf),
        ([[1.0, 4.0]], math.inf),
    ],
)
def test_every_output_is_checked(outputs, error, benchmarks):
    expected = [np.array([[1.0, 4.0]]), np.array(True)]
    error_of = benchmarks("contest").error_of
    assert error_of([*map(np.array, outputs)], expected, reshape=True) == error


@pytest.mark.parametrize(
    ("operator", "weight", "multiply_adds"),
    [
        ("Conv", (8, 4, 3, 3), 2 * 3 * 5 * 8 * 4 * 9),
        ("ConvTranspose", (4, 8, 3, 3), 2 * 5 * 7 * 8 * 4 * 9),
        ("MatMul", (7, 6), 2 * 4 * 5 * 7 * 6),
    ],
)
def test_the_steps_count_their_work_once(operator, weight, multiply_adds, tmp_path):
    net = thnn_cy.load(save_layer(tmp_path, [2, 4, 5, 7], weight, operator))
    x, timings = np.ones((2, 4, 5, 7), np.float32), []
    y = net._compute({"x": x}, timings)
    (step,) = (timing for timing in timings if timing.multiply_adds)
    assert step.multiply_adds == multiply_adds
    assert step.bytes == x.nbytes + y.nbytes + 4 * math.prod(weight)
