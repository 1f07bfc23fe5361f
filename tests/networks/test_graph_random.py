"""Random graphs give the same answers with every pass, with none, and in ONNX Runtime."""

import os

import numpy as np
import pytest
from support.graphs import assert_close
from support.random_graphs import random_model

import thnn_cy
from thnn_cy.graph.runner import Runner
from thnn_cy.onnx import load

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = pytest.importorskip("onnxruntime")

TOLERANCE = 1e-4  # A graph has up to fifty layers, whose errors compound.
QUICK, ALL = 60, int(os.environ.get("THNN_CY_RANDOM_GRAPHS", 600))


def reference(model, x):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})


def run(runner, x):
    """The second run finds its arena full of NaN."""
    runner.run([x])
    for arena in runner.arenas.idle:
        arena[:] = 255
    return runner.run([x])


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.slow] * (n >= QUICK)) for n in range(ALL)]
)
def test_random_graphs(seed):
    rng = np.random.default_rng(seed)
    model, x = random_model(rng)
    if seed % 4 == 0:
        x.flat[rng.integers(x.size)] = np.nan
    source = load(model)._runner.source
    thnn_cy.set_num_threads(1)
    fused, plain = run(Runner(source), x), run(Runner(source, passes=()), x)
    thnn_cy.set_num_threads(2 + seed % 4)
    threaded = run(Runner(source), x)
    for got, *others, theirs in zip(fused, plain, threaded, reference(model, x), strict=True):
        assert_close(got, others[0], TOLERANCE)
        np.testing.assert_array_equal(got, others[1])
        if seed % 4 == 0:  # ONNX leaves open whether a maximum or a weight of 0 passes a NaN on.
            theirs = np.where(np.isnan(got + theirs), got, theirs)
        assert_close(got, theirs, TOLERANCE)
