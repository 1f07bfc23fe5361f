"""Valid calls of every function in the signature table, for the tests that cover them all."""

import inspect
import json
import keyword
import re
import tracemalloc
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

import thnn_cy
from support import DATA
from thnn_cy._functions import FUNCTIONS

PARITY = DATA / "parity"
SIGNATURES = json.loads((PARITY / "signatures.json").read_text())

RETURNED = ("out", "out_index", "result")
WRITTEN = (*RETURNED, "inout")
REALS = ("in", "out", "inout", "result")
ARRAYS = (*REALS, "index", "out_index")

# The entry points that THNN lacks, which have no recorded cases: their arguments in order, with
# a shape in place of each array.
CONV2D = {"srow": 2, "scol": 1, "vf": "F", "xc": "C"}
CROSS_MAP = {"size": 3, "alpha": 0.5, "beta": 0.75, "k": 2.0}


def local_calls(operator, input, output, weight, **scalars):
    """The three passes of a locally connected layer, whose bias is like a sample of its output."""
    return {
        f"{operator}_updateOutput": {
            "input": input,
            "output": None,
            "weight": weight,
            "bias": output[1:],
            **scalars,
        },
        f"{operator}_updateGradInput": {
            "input": input,
            "gradOutput": output,
            "gradInput": None,
            "weight": weight,
            **scalars,
        },
        f"{operator}_accGradParameters": {
            "input": input,
            "gradOutput": output,
            "gradWeight": weight,
            "gradBias": output[1:],
            **scalars,
            "scale": 0.5,
        },
    }


UNRECORDED = {
    **local_calls(
        "TemporalConvolutionLocal",
        (2, 7, 3),
        (2, 4, 5),
        (4, 5, 3, 2),
        kW=2,
        dW=2,
        padW=1,
        featFirst=False,
        nInputFrame=7,
    ),
    **local_calls(
        "VolumetricConvolutionLocal",
        (2, 3, 4, 5, 6),
        (2, 4, 3, 2, 6),
        (3, 2, 6, 4, 3, 2, 3, 3),
        kT=2,
        kW=3,
        kH=3,
        dT=1,
        dW=1,
        dH=2,
        padT=0,
        padW=1,
        padH=0,
        inputDepth=4,
        inputWidth=6,
        inputHeight=5,
    ),
    "SpatialCrossMapLRN_updateOutput": {"input": (2, 5, 3, 4), "output": None, **CROSS_MAP},
    "SpatialCrossMapLRN_updateGradInput": {
        "input": (2, 5, 3, 4),
        "gradOutput": (2, 5, 3, 4),
        "gradInput": None,
        **CROSS_MAP,
    },
    "SpatialConvolution_updateOutput": {
        "input": (2, 3, 5, 6),
        "output": None,
        "weight": (4, 3, 2, 3),
        "bias": (4,),
        "dW": 1,
        "dH": 1,
    },
    "VolumetricGridSamplerBilinear_updateOutput": {
        "input": (2, 3, 4, 5, 6),
        "grid": (2, 3, 2, 7, 3),
        "output": None,
    },
    "VolumetricGridSamplerBilinear_updateGradInput": {
        "input": (2, 3, 4, 5, 6),
        "gradInput": None,
        "grid": (2, 3, 2, 7, 3),
        "gradGrid": None,
        "gradOutput": (2, 3, 3, 2, 7),
    },
    "conv2Dmm": {
        "r": (2, 4, 10, 8),
        "beta": 0.5,
        "alpha": -2.0,
        "input": (2, 3, 5, 6),
        "kernel": (4, 3, 2, 3),
        **CONV2D,
    },
    "conv2Dmv": {
        "r": (4, 10, 8),
        "beta": 0.5,
        "alpha": -2.0,
        "input": (3, 5, 6),
        "kernel": (4, 3, 2, 3),
        **CONV2D,
    },
}


class Case(NamedTuple):
    values: dict
    expected: dict


@cache
def archive(operator):
    with np.load(PARITY / f"{operator}.npz") as file:
        return dict(file)


@cache
def recorded(name):
    """The recorded calls of a function, in float64."""
    arrays = archive(name.partition("_")[0])
    return [
        Case(
            {key + "_" * keyword.iskeyword(key): value for key, value in case["scalars"].items()}
            | {key: arrays[stored] for key, stored in case["arrays"].items()},
            {key: arrays[stored] for key, stored in case["expected"].items()},
        )
        for case in json.loads(arrays["index"].tobytes())
        if case["function"] == name
    ]


def named(name, *kinds):
    """A function's parameters of some kinds."""
    return [key for key, kind, _ in parameters(name) if kind in kinds]


def options(name):
    """The arguments that THNN lacks, with their defaults."""
    declared = inspect.signature(getattr(thnn_cy, name)).parameters.values()
    return {each.name: each.default for each in declared if each.kind == each.KEYWORD_ONLY}


@cache
def parameters(name):
    """The (name, kind, may be None) of each argument that Python and C have in common."""
    python_only = options(name)
    return [each for each in FUNCTIONS[name].parameters if each[0] not in python_only]


def having(*kinds):
    """The functions that have a parameter of one of these kinds."""
    return [name for name in FUNCTIONS if named(name, *kinds)]


def has_any_rank(name, key):
    """Whether it is another array that a call blames when this one's rank is odd."""
    shape = re.search(rf" {key}: (.*);", getattr(thnn_cy, name).__doc__)[1]
    return "..." in shape and key not in named(name, *RETURNED)


def optional(name):
    return {key for key, _, may_be_none in parameters(name) if may_be_none}


def arguments(name, values, dtype):
    """One value per parameter, in order. The arrays are new, and the missing values None."""
    given = {key: values.get(key) for key, _, _ in parameters(name)}
    for key in named(name, *ARRAYS):
        if given[key] is not None:
            given[key] = given[key].astype(dtype if key in named(name, *REALS) else np.int64)
    return given


def copied(values):
    return {
        key: np.array(value, order="C") if isinstance(value, np.ndarray) else value
        for key, value in values.items()
    }


def run(name, values, function=None):
    """Calls a function by keyword, and returns the arrays that it wrote, by name."""
    results = (function or getattr(thnn_cy, name))(**values)
    returned = named(name, *RETURNED)
    if len(returned) < 2:
        results = () if results is None else (results,)
    written = {key: values[key] for key in named(name, "inout") if values[key] is not None}
    return written | dict(zip(returned, results, strict=True))


def sample(name, dtype=np.float32):
    """The arguments of a valid call that gives every array. Outputs hold wrong values."""
    if name in UNRECORDED:
        rng = np.random.default_rng(0)
        values = {
            key: rng.standard_normal(value) if isinstance(value, tuple) else value
            for key, value in UNRECORDED[name].items()
        }
    else:
        values = max(recorded(name), key=lambda case: len(case.values) + len(case.expected)).values
    outputs = run(name, arguments(name, values, dtype))
    blanks = {key: np.full_like(outputs[key], -77) for key in named(name, "out", "out_index")}
    return arguments(name, values | blanks, dtype)


def without_outputs(name, values):
    return values | dict.fromkeys(named(name, "out", "out_index"))


def assert_same(got, want):
    """Two dictionaries of arrays hold exactly the same numbers."""
    assert got.keys() == want.keys()
    for key in want:
        if np.array_equal(got[key], want[key]):
            continue  # NumPy's slower assertion pairs up NaN, and explains a failure.
        np.testing.assert_array_equal(got[key], want[key], err_msg=key)
        assert np.shape(got[key]) == np.shape(want[key]), key


def assert_refused(name, values, error, *words):
    before = copied(values)
    with pytest.raises(error, match=f"^{name}: ") as raised:
        run(name, values)
    for word in words:
        assert re.search(rf"(?<!\w){re.escape(word)}(?!\w)", str(raised.value)), raised.value
    assert_same(values, before)


def peak_bytes(name, values):
    tracemalloc.start()
    try:
        run(name, values)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
