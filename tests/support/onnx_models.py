"""Makes small ONNX models, and runs them here and in ONNX Runtime."""

import os

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

import thnn_cy.onnx
from support.graphs import assert_close

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def parse(text, opset=17, **weights):
    """A model in ONNX's text syntax, whose local functions are in the domain "local"."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    return model


def one_node(operator, opset, *inputs, fed=1, outputs=1, **attributes):
    """A model and its feed. The first `fed` inputs are the model's, and the others are weights."""
    arrays = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    feed = {name: array for name, array in arrays.items() if int(name[1:]) < fed}
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    node = helper.make_node(operator, names, [f"y{i}" for i in range(outputs)], **attributes)
    graph = helper.make_graph(
        [node],
        operator,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output],
        [numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in feed],
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def readable(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)


def onnxruntime_session(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(readable(model), options)


def assert_agrees(model, *feeds, tolerance=1e-5):
    """The model, or the path to one, gives ONNX Runtime's answers."""
    ours, theirs = thnn_cy.onnx.InferenceSession(readable(model)), onnxruntime_session(model)
    for feed in feeds:
        for got, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            assert_close(got, expected, tolerance)
