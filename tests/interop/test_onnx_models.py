"""A loaded ONNX model: its inputs, its outputs, its pickle and ONNX Runtime's interface to it."""

import copy
import os
import pickle
import pickletools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from support import ROOT
from support.docs import samples
from support.graphs import assert_close
from support.onnx_cases import BRANCHES, classifier, floats, weights
from support.onnx_models import assert_agrees, onnxruntime_session, parse
from support.processes import in_new_process

import thnn_cy
from thnn_cy import nn
from thnn_cy.onnx import InferenceSession, load
from thnn_cy.onnx.operators import OPERATORS

PAIR = """
model (float[n, 2] a, int64[] b) => (float[n, 2] sum, float[n, 2] same) {
    real = Cast<to = 1>(b)
    sum = Add(a, real)
    same = Identity(a)
}
"""


@pytest.fixture
def path(tmp_path, rng):
    model = classifier(rng)
    model.doc_string, model.model_version, model.producer_name = "about", 3, "maker"
    onnx.helper.set_model_props(model, {"classes": "a\nb\nc\nd"})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_free_axes_follow_the_input(path, rng):
    model = thnn_cy.load(path)
    assert model.inputs == [("image", np.float32, ("n", 3, "h", "w"))]
    assert [str(info) for info in model.outputs] == ["scores: float32[n, 4]"]
    shapes = (1, 3, 4, 4), (3, 3, 7, 2), (1, 3, 4, 4)
    assert_agrees(path, *({"image": floats(rng, *shape)} for shape in shapes))


def test_inputs_come_as_a_list_or_a_dict_and_outputs_own_their_memory():
    model, a = load(parse(PAIR)), np.ones((1, 2), np.float32)
    for input in [a, np.array([1, 2])], (a.astype(">f4"), [1, 2]), {"b": [1, 2], "a": a}:
        total, same = model.forward(input)
        assert_array_equal(total, [[2, 3]])
        assert_array_equal(same, a)
        assert not np.shares_memory(same, a)


@pytest.mark.parametrize(
    ("input", "error", "message"),
    [
        (np.ones((1, 2), "f"), ValueError, "got 1 inputs, but the model takes 2: a: float32"),
        ({"a": 1, "c": 1}, ValueError, r"named \['a', 'c'\], but the model takes \['a', 'b'\]"),
        ([np.ones(2, "f"), 1], ValueError, r"shape \(2,\), but the model takes a: float32\[n, 2\]"),
        ([np.ones((1, 3), "f"), 1], ValueError, r"shape \(1, 3\), but the model takes a"),
        ([np.ones((1, 2)), 1], TypeError, "dtype float64, but the model takes a: float32"),
        ([np.ones((1, 2), "f"), 1.5], TypeError, "dtype float64, but the model takes b: int64"),
        ([np.ones((1, 2), "f"), [1, 2, 3]], ValueError, r"sum \(Add\): .*\(3,\)"),
    ],
)
def test_an_input_that_does_not_fit_is_named(input, error, message):
    with pytest.raises(error, match=message):
        load(parse(PAIR)).forward(input)


def test_outputs_picks_inner_values_and_drops_what_follows(path, rng):
    proto, x = onnx.load(path), floats(rng, 1, 3, 4, 4)
    proto.graph.node[-1].op_type = "Hardmax"
    onnx.save(proto, path)

    model = thnn_cy.load(path, outputs=["features", "normal"])
    features, normal = model.forward(x)

    assert model.outputs[0] == ("features", None, None)
    assert normal.min() < 0
    assert_close(features, np.maximum(normal, 0))
    with pytest.raises(ValueError, match=r"no values named \['feature'\]"):
        thnn_cy.load(path, outputs=["feature"])


def test_outputs_picks_layers_of_a_torch7_network(tmp_path):
    thnn_cy.save(nn.Sequential(nn.MulConstant(2), nn.ReLU(True)), tmp_path / "net.t7")
    outputs = thnn_cy.load(tmp_path / "net.t7", outputs=[0, 1]).forward(np.float32([-1, 1]))
    assert_array_equal(outputs, [[-2, 2], [0, 2]])


def test_a_model_is_a_layer_of_a_network_that_freezes(path, rng):
    model, x = thnn_cy.load(path), floats(rng, 1, 3, 4, 4)
    net = nn.Sequential(nn.Abs(), model, nn.MulConstant(2))
    for each in net, net.freeze():
        assert_close(each.forward(x), 2 * model.forward(abs(x)))


def test_load_tells_the_formats_apart_by_their_contents(path):
    assert isinstance(thnn_cy.load(path.rename(path.with_suffix(".bin"))), thnn_cy.onnx.Model)
    thnn_cy.save(nn.Abs(), path.with_suffix(".bin"))
    assert isinstance(thnn_cy.load(path.with_suffix(".bin")), nn.Abs)
    with pytest.raises(ValueError, match="an ONNX model, so it has no key"):
        thnn_cy.load(path, "netG")


def test_weights_that_are_listed_as_inputs_and_nodes_out_of_order_are_taken(path, rng):
    proto, x = onnx.load(path), floats(rng, 1, 3, 4, 4)
    proto.graph.input.append(onnx.helper.make_tensor_value_info("bias", 1, [4]))
    proto.graph.node.reverse()
    assert_close(load(proto).forward(x), thnn_cy.load(path).forward(x))


def test_a_batch_norm_from_a_pickle_that_lacks_its_number_of_outputs(rng):
    model, x = load(classifier(rng)), floats(rng, 1, 3, 5, 5)
    state = copy.deepcopy(model.__getstate__())
    (attributes,) = (c[3] for c in state["_source"]["calls"] if c[0] == "onnx.BatchNormalization")
    del attributes["outputs"]
    older = object.__new__(type(model))
    older.__setstate__(state)
    assert_array_equal(older.forward(x), model.forward(x))


def test_a_weight_that_both_branches_read_is_held_and_pickled_once(rng):
    text = """
        model (float[9, 128] x, bool flag) => (float[9, 128] y) {
            y = If(flag) <
                then_branch = yes () => (a) { a = MatMul(x, weight) },
                else_branch = no () => (b) { negated = Neg(x) b = MatMul(negated, weight) }
            >
        }
    """
    x, weight = floats(rng, 9, 128), floats(rng, 128, 128)
    model = load(parse(text, weight=weight))
    for _ in range(2):  # The second model comes from the first one's pickle.
        for flag in (True, False):
            assert_close(model.forward([x, np.array(flag)]), (x if flag else -x) @ weight)
            saved = pickle.dumps(model)
            assert saved.count(weight.tobytes()) == 1
        model = pickle.loads(saved)


def test_a_pickle_is_plain_data_and_runs_without_the_onnx_package(tmp_path, rng):
    model, input = load(parse(BRANCHES, **weights(rng))), [floats(rng, 3, 4), 16]
    expected = model.forward(input)
    saved = pickle.dumps((model, input, expected))
    (tmp_path / "saved").write_bytes(saved)

    words = {word for _, word, _ in pickletools.genops(saved) if isinstance(word, str)}
    assert {word for word in words if "thnn_cy" in word} == {"thnn_cy.onnx"}
    assert copy.deepcopy(model).inputs == model.inputs
    printed = in_new_process(f"""
        sys.modules["onnx"] = sys.modules["google"] = None
        import pickle, thnn_cy
        model, input, expected = pickle.load(open({str(tmp_path / "saved")!r}, "rb"))
        print(np.array_equal(model.forward(input), expected))
        try:
            thnn_cy.load("model.onnx")
        except ImportError as error:
            print(error)
    """)
    assert printed == "True\nreading ONNX models needs: pip install 'thnn_cy[onnx]'"


def test_threads_share_a_model(path, rng):
    model, inputs = thnn_cy.load(path), [floats(rng, 1, 3, 4 + i % 3, 5) for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(model.forward, inputs))
    assert_array_equal(outputs, [model.forward(x) for x in inputs])


def test_a_session_describes_a_model_as_onnxruntime_does(path):
    options = thnn_cy.onnx.SessionOptions()
    options.graph_optimization_level = thnn_cy.onnx.GraphOptimizationLevel.ORT_ENABLE_ALL
    ours = InferenceSession(path, options, providers=thnn_cy.onnx.get_available_providers())
    ours.set_providers(["CUDAExecutionProvider"])
    assert ours.get_providers() == ["CPUExecutionProvider"]
    theirs = onnxruntime_session(path)
    for method in "get_inputs", "get_outputs":
        expected = [(each.name, each.type, each.shape) for each in getattr(theirs, method)()]
        assert getattr(ours, method)() == expected
    for name, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)


def test_a_session_returns_the_outputs_that_are_named():
    session, feed = InferenceSession(parse(PAIR).SerializeToString()), {"a": [[1, 2]], "b": 1}
    assert_array_equal(session.run(["same", "sum"], feed), [[[1, 2]], [[2, 3]]])
    assert_array_equal(session.run(["same"], feed, thnn_cy.onnx.RunOptions()), [[[1, 2]]])
    with pytest.raises(ValueError, match=r"no outputs named \['real'\]"):
        session.run(["real"], feed)


def test_a_chain_of_nodes_is_not_limited_by_the_stack():
    body = " ".join(f"v{i + 1} = {'Sub' if i % 2 else 'Add'}(v{i}, v0)" for i in range(3001))
    model = load(parse(f"model (int64[2] v0) => (int64[2] v3001) {{ {body} }}"))
    assert_array_equal(copy.deepcopy(model).forward(np.array([1, 2])), [2, 4])


def test_the_documentation_lists_the_operators():
    page = (ROOT / "docs/onnx.md").read_text(encoding="utf-8")
    rows = page.partition("| Group | Operators |\n|---|---|\n")[2].partition("\n\n")[0].splitlines()
    listed = {name for row in rows for name in row.split("|")[2].strip().split(", ")}
    assert listed == {*OPERATORS, "Constant", "If"}


def test_the_documentation_samples_run(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    exec("\n".join(samples("onnx.md", "python")), {})


def real_models():
    folder = os.environ.get("THNN_CY_TEST_MODELS")
    return sorted(Path(folder).glob("*.onnx")) if folder else []


def random_input(info, rng):
    """A free axis is 1 if it is the batch or a state's, and otherwise suits most networks."""
    length = {2: 576, 3: 1}.get(len(info.shape), 96)
    shape = [n if isinstance(n, int) else length if i else 1 for i, n in enumerate(info.shape)]
    if info.dtype.kind == "f":
        return rng.uniform(-1, 1, shape).astype(info.dtype)
    return rng.integers(0, 256, shape).astype(info.dtype) if shape else np.array(16000, info.dtype)


@pytest.mark.slow
@pytest.mark.parametrize("path", real_models(), ids=lambda path: path.stem)
def test_real_models_agree_with_onnxruntime(path, rng):
    ours = InferenceSession(path)
    feed = {info.name: random_input(info, rng) for info in ours.model.inputs}
    for got, expected in zip(
        ours.run(None, feed), onnxruntime_session(path).run(None, feed), strict=True
    ):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        # ONNX Runtime's sigmoid has an absolute error, which shows where all outputs are tiny.
        np.testing.assert_allclose(got, expected, rtol=0, atol=2e-4 * abs(expected).max() + 1e-6)
