"""What loading says about ONNX files that it cannot take, and where it looks for weights."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper
from support.onnx_cases import classifier, floats
from support.onnx_models import one_node, parse

import thnn_cy
from thnn_cy.onnx import FormatError, UnsupportedError, files, load
from thnn_cy.onnx.skimming import skim

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n"
X = np.ones(2, np.float32)


def test_one_error_lists_all_that_is_unsupported():
    model = parse("""
        model (float[2] x, bool flag) => (float[2] y) {
            a = Det(x)
            unused = Tan(a)
            b = local.Special(a)
            c = Resize<mode = "area", colour = 1>(b)
            d = BatchNormalization<spatial = 0>(c, x, x, x, x)
            e = Concat(d, x)
            y = If(flag) <
                then_branch = yes () => (f) { f = Det(e) },
                else_branch = no () => (g) {
                    g = Loop(x) <body = body (i) => (h) { h = Sinh(i) }>
                }
            >
        }
    """)
    with pytest.raises(UnsupportedError) as caught:
        load(model)
    assert str(caught.value).removeprefix("thnn_cy does not support: ").split(", ") == [
        "BatchNormalization with spatial=0",
        "Concat without axis",
        "Det",
        "Loop",
        "Resize with mode='area'",
        "Resize with the attribute colour",
        "Sinh",
        "local.Special",
    ]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (one_node("QuantizeLinear", 13, X, X[0]), "is quantised, .* QuantizeLinear"),
        (one_node("MatMulInteger", 13, np.int8([[1]]), np.int8([[1]])), "is quantised"),
        (one_node("Relu", 14, X.astype(np.float16)), "in half precision, .* float16 tensors"),
        (one_node("Cast", 13, X.astype(np.float16), to=1, fed=0), "in half precision"),
        (one_node("Cast", 13, X, to=onnx.TensorProto.BFLOAT16), "in half precision"),
        (one_node("Cast", 13, X, to=onnx.TensorProto.STRING), "support: string tensors"),
        (one_node("Dropout", 13, X, X[0], True), "Dropout in training mode"),
        (one_node("Conv", 13, X, X.reshape(2, 1, 1, 1, 1, 1)), "Conv over 4 axes"),
        (one_node("Conv", 13, X, X, strides=[2**40]), "Conv with a size past the limit"),
        (one_node("MaxPool", 13, X, kernel_shape=[1] * 4), "MaxPool over 4 axes"),
        (one_node("LpPool", 13, X, kernel_shape=[2], pads=[0, 2]), "LpPool with padding as large"),
        (one_node("Einsum", 13, X, equation="i...i"), "Einsum with an index twice"),
        (one_node("Einsum", 13, X, equation="i->i->i"), "Einsum with equation="),
        (one_node("Celu", 13, X, alpha=-1.0), "Celu with alpha=-1.0"),
        (one_node("PRelu", 6, X, X), "PRelu of opset 6"),
        (one_node("Relu", 1000, X), "Relu of opset 1000"),
    ],
)
def test_the_error_says_what_kind_of_model_it_is(model, message):
    with pytest.raises(UnsupportedError, match=message):
        load(model[0])


def test_an_operator_that_has_not_changed_runs_in_an_older_opset():
    assert_array_equal(load(one_node("Neg", 6, X)[0]).forward(X), -X)


def test_a_file_that_is_cut_off_anywhere_says_so(rng):
    model = classifier(rng)
    del model.opset_import[1:]
    contents = model.SerializeToString()
    for length in range(len(contents)):
        with pytest.raises(FormatError, match="cut off"):
            load(contents[:length])


@pytest.mark.parametrize(
    ("contents", "message"),
    [(POINTER, "is a Git LFS pointer"), (b"<!DOCTYPE html>", "corrupt, or is not an ONNX model")],
)
def test_a_file_that_is_no_model_is_named(contents, message, tmp_path):
    (tmp_path / "a.onnx").write_bytes(contents)
    with pytest.raises(FormatError, match=rf"a\.onnx: it .*{message}"):
        thnn_cy.load(tmp_path / "a.onnx")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg(z)", r"y \(Neg\) needs 'z', which nothing gives"),
        ("y = Neg(z) z = Neg(y)", "depends on its own result"),
        ("y = Neg(x) y = Abs(x)", "values of the same name"),
        ("y = If(x)", "two branches"),
        ("y = Constant()", "does not hold one tensor"),
    ],
)
def test_a_graph_that_makes_no_sense_is_refused(body, message):
    with pytest.raises(FormatError, match=message):
        load(parse(f"model (float[2] x) => (float[2] y) {{ {body} }}"))


def test_a_tensor_with_too_few_bytes_is_corrupt():
    model, _ = one_node("Add", 14, X, X)
    model.graph.initializer[0].dims[0] = 2**40
    with pytest.raises(FormatError, match=r"tensor 'x1' of shape .* is corrupt"):
        load(model)


def test_sparse_weights_are_filled_in():
    model = parse("model (float[2, 2] x) => (float[2, 2] y) { a = Add(x, flat) y = Add(a, pairs) }")
    for name, indices in ("flat", [0, 3]), ("pairs", [[0, 1], [1, 1]]):
        parts = numpy_helper.from_array(X, name), numpy_helper.from_array(np.array(indices))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 2]))
    assert_array_equal(load(model).forward(np.zeros((2, 2), "f")), [[1, 1], [0, 2]])


@pytest.fixture
def split(tmp_path, rng):
    """The path of a model whose weights are in `weights.bin`, and the same model in one piece."""
    path, model = tmp_path / "folder" / "model.onnx", classifier(rng)
    whole = load(model)
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path, whole


def test_external_weights_are_read_from_beside_the_model(split, rng, monkeypatch):
    (path, whole), x = split, floats(rng, 1, 3, 4, 4)
    assert_array_equal(thnn_cy.load(path).forward(x), whole.forward(x))
    monkeypatch.chdir(path.parent)
    assert_array_equal(thnn_cy.load(path.name).forward(x), whole.forward(x))
    with pytest.raises(FormatError, match="only be found if the model is loaded by its path"):
        load(path.read_bytes())


@pytest.mark.parametrize("location", ["../weights.bin", "ABSOLUTE", "link.bin", "up/weights.bin"])
def test_external_weights_outside_the_folder_are_refused(location, split, tmp_path):
    path, outside = split[0], tmp_path / "weights.bin"
    path.with_name("weights.bin").rename(outside)
    path.with_name("link.bin").symlink_to(outside)
    path.with_name("up").symlink_to(tmp_path)
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.replace("ABSOLUTE", str(outside))
    path.write_bytes(model.SerializeToString())
    with pytest.raises(FormatError, match="lies outside the model's folder"):
        thnn_cy.load(path)


def test_a_cache_may_link_a_model_and_its_weights_into_one_folder(split, tmp_path, rng):
    (path, whole), x = split, floats(rng, 1, 3, 4, 4)
    links, blob = tmp_path / "links", path.with_name("weights.bin").rename(path.with_name("0a"))
    links.mkdir()
    (links / "model.onnx").symlink_to(path)
    (links / "weights.bin").symlink_to(blob)
    assert_array_equal(thnn_cy.load(links / "model.onnx").forward(x), whole.forward(x))


@pytest.mark.parametrize(
    ("contents", "message"), [(None, "is missing"), (b"1234", "is cut off"), (POINTER, "Git LFS")]
)
def test_external_weights_that_are_not_whole_are_named(contents, message, split):
    weights = split[0].with_name("weights.bin")
    weights.unlink()
    if contents:
        weights.write_bytes(contents)
    with pytest.raises(FormatError, match=rf"'weights\.bin', which holds .* {message}"):
        thnn_cy.load(split[0])


def functions(levels, calls):
    """Each function calls the next one several times."""
    text = "model (float[2] x) => (float[2] y) { y = local.F0(x) }"
    for level in range(levels):
        callee = f"local.F{level + 1}" if level + 1 < levels else "Neg"
        body = " ".join(f"v{i + 1} = {callee}(v{i})" for i in range(calls))
        text += (
            f'<domain: "local", opset_import: ["": 17]> F{level} (v0) => (v{calls}) {{ {body} }}'
        )
    return parse(text)


def branches(levels):
    model = parse("model (float[2] x, bool flag) => (float[2] y0) { y0 = Neg(x) }")
    graph = model.graph
    for level in range(1, levels + 1):
        graph.node[0].op_type, graph.node[0].input[0] = "If", "flag"
        for name in "else_branch", "then_branch":
            inner = graph.node[0].attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            inner.node.add(op_type="Neg", input=["x"], output=[f"y{level}"])
            inner.output.add(name=f"y{level}")
        graph = inner
    return model.SerializeToString()


def test_nesting_is_limited():
    assert_array_equal(load(functions(24, 1)).forward(X), -X)
    assert_array_equal(load(branches(24)).forward([X, True]), -X)
    recursive = functions(2, 1)
    recursive.functions[1].node[0].CopyFrom(recursive.functions[0].node[0])
    for model in functions(25, 1), recursive, branches(25), branches(200):
        with pytest.raises(FormatError, match="past the limit of 24 levels"):
            load(model)


def test_functions_that_would_inline_to_too_many_nodes_are_refused():
    with pytest.raises(FormatError, match="more nodes than the limit of 1,000,000"):
        load(functions(20, 10))


@pytest.mark.parametrize(
    "model",
    [
        one_node("ConstantOfShape", 9, [2**15, 2**15], fed=0),
        one_node("Range", 11, 0, 2**40, 1, fed=0),
        one_node("Tile", 13, X, [2**30], fed=0),
        one_node("Resize", 13, X, None, None, [2**35]),
    ],
)
def test_computed_constants_are_limited(model):
    with pytest.raises(ValueError, match="past the limit on computed constants"):
        load(model[0]).forward(model[1])


@pytest.fixture
def heavy(tmp_path, rng):
    """The path of a model that adds a large weight, and that weight."""
    weight = floats(rng, 1 << 18)
    model, _ = one_node("Add", 17, weight, weight)
    onnx.save(model, tmp_path / "heavy.onnx")
    return tmp_path / "heavy.onnx", weight


def test_large_weights_are_read_once_even_through_a_link(heavy, tmp_path):
    path, weight = heavy
    with open(path, "rb") as file:
        assert len(skim(file)) < 1000
    (tmp_path / "links").mkdir()
    (link := tmp_path / "links" / "other.onnx").symlink_to(path)
    models = load(path), load(link)
    path.write_bytes(b"")
    for model in models:
        assert_array_equal(model.forward(weight), 2 * weight)


def test_a_model_that_is_replaced_while_it_loads_keeps_its_own_weights(heavy, monkeypatch):
    path, weight = heavy
    onnx.save(one_node("Add", 17, weight, -weight)[0], newer := path.with_name("newer.onnx"))
    parsed = files.parsed

    def parsed_and_replaced(contents):
        newer.replace(path)
        return parsed(contents)

    monkeypatch.setattr(files, "parsed", parsed_and_replaced)
    assert_array_equal(load(path).forward(weight), 2 * weight)


def test_a_large_file_that_is_cut_off_says_so(heavy):
    path, _ = heavy
    contents = path.read_bytes()
    for length in [*range(0, 200, 7), len(contents) // 2, len(contents) - 1]:
        path.write_bytes(contents[:length])
        with pytest.raises(FormatError, match="cut off"):
            load(path)
