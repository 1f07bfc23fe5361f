"""ONNX's operators give ONNX Runtime's answers, and those of ONNX's own tests."""

import warnings

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from support.graphs import assert_close
from support.onnx_cases import FAMILIES, floats
from support.onnx_models import assert_agrees, one_node
from support.processes import run_python

from thnn_cy.onnx import UnsupportedError, backend


@pytest.mark.parametrize("family", FAMILIES)
def test_models_agree_with_onnxruntime(family, rng):
    for model, feed in family(rng):
        try:
            assert_agrees(model, feed)
        except Exception as error:
            error.add_note("\n".join(map(onnx.printer.to_text, model.graph.node)))
            raise


@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
def test_a_recurrence_with_the_batch_first_is_the_transpose(direction, rng):
    """ONNX Runtime lacks this layout."""
    count = 1 + (direction == "bidirectional")
    x, w, r = floats(rng, 4, 3, 2), floats(rng, count, 20, 2), floats(rng, count, 20, 5)
    h, lengths = floats(rng, count, 3, 5), np.array([4, 1, 2], np.int32)
    options = {"outputs": 3, "direction": direction}

    usual = backend.run_model(*one_node("LSTM", 14, x, w, r, None, lengths, h, **options))
    x, h = x.swapaxes(0, 1), h.swapaxes(0, 1)
    got = backend.run_model(*one_node("LSTM", 14, x, w, r, None, lengths, h, layout=1, **options))

    assert_close(got[0], usual[0].transpose(2, 0, 1, 3))
    for state, expected in zip(got[1:], usual[1:], strict=True):
        assert_close(state, expected.swapaxes(0, 1))


@pytest.mark.parametrize("operator", ["AveragePool", "MaxPool"])
def test_one_window_may_be_far_larger_than_the_input(operator, rng):
    """The EfficientNet of `transformers` pools like this."""
    x, window = floats(rng, 1, 3, 7, 7), {"kernel_shape": [1280] * 2, "strides": [1280] * 2}
    node = onnx.helper.make_node(operator, ["x"], ["y"], ceil_mode=1, **window)
    reduce = np.max if operator == "MaxPool" else np.mean
    assert_close(backend.run_node(node, [x])[0], reduce(x, (2, 3), keepdims=True))


@pytest.mark.parametrize("name", ["Gather", "GatherElements", "GatherND"])
def test_an_index_out_of_range_names_the_node(name):
    with pytest.raises(IndexError, match=rf"^y0 \({name}\): index 3 "):
        backend.run_model(*one_node(name, 13, np.ones(3), [3], fed=2))


def test_the_backend_runs_one_node_on_the_cpu_only():
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    (y,) = backend.run_node(node, [np.array([1.0, 3.0]), np.float64(2)])
    assert_array_equal(y, [1, 2])
    relu, _ = one_node("Relu", 14, np.float32(1))
    assert backend.is_compatible(relu)
    assert not backend.is_compatible(relu, "CUDA")
    assert not backend.is_compatible(one_node("Det", 14, np.eye(2))[0])


def node_test_outcome(case):
    from onnx.backend.test.runner import Runner

    def arrays(items):
        return [
            onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in items
        ]

    try:
        prepared = backend.prepare(case.model)
        for inputs, expected in case.data_sets:
            got = prepared.run(arrays(inputs))
            Runner.assert_similar_outputs(arrays(expected), got, case.rtol, case.atol)
    except UnsupportedError:
        return "refused"
    except ValueError as error:  # Some limits depend on the inputs.
        return "refused" if "not supported" in str(error) else "wrong"
    except AssertionError:
        return "wrong"
    return "passed"


@pytest.mark.slow
def test_onnx_node_tests_pass_or_are_refused():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):  # Making the expected outputs overflows.
        cases = load_model_tests(kind="node")
    outcomes = {case.name: node_test_outcome(case) for case in cases}

    assert [name for name, outcome in outcomes.items() if outcome == "wrong"] == []
    assert list(outcomes.values()).count("passed") >= 780


@pytest.mark.parametrize("seeds", [(0, 1), pytest.param((1, 20), marks=pytest.mark.slow)])
def test_spoiled_models_give_an_answer_or_a_clear_error(seeds):
    counts = run_python("-m", "support.fuzz_onnx", *map(str, seeds))
    assert all(outcome in counts for outcome in ("answered", "refused at load", "refused at run"))
