"""The C API's statuses, messages and versioning. test_parity.py checks its answers."""

import ctypes
import re
import shutil
import subprocess

import numpy as np
import pytest
from support.calls import (
    ARRAYS,
    FUNCTIONS,
    RETURNED,
    assert_same,
    copied,
    has_any_rank,
    having,
    named,
    optional,
    options,
    parameters,
    run,
    sample,
    without_outputs,
)
from support.extensions import (
    IMPORT_ERROR,
    INCLUDES,
    INDEX_ERROR,
    MEMORY_ERROR,
    NEEDS_OUTPUT,
    OK,
    STRICT,
    VALUE_ERROR,
    c_function,
    call_in_c,
    compile_cython,
    load,
    new_caller,
)

import thnn_cy
from thnn_cy._algorithm import ALGORITHMS
from thnn_cy._core import capsule

CONVOLUTION = "SpatialConvolutionMM_updateOutput"


def assert_stops(name, values, changes, status, words, **settings):
    """With some arguments changed, the call writes nothing and says why."""
    before = copied(values)
    reply = call_in_c(name, values | changes, np.float32, **settings)
    assert reply.status == status, reply.message
    assert words in reply.message
    assert_same(values, before)
    return reply


@pytest.mark.parametrize("state", [(0, 0), (3, 0), (2**31 - 1, 0), None])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_c_gives_the_bits_that_python_does(name, state, dtype):
    values = sample(name, dtype)
    assert_same(run(name, copied(values), c_function(name, dtype, state)), run(name, values))


WITH_OPTIONS = [name for name in FUNCTIONS if options(name)]
TRIALS = {
    "int": [None, 0, 1, 2, 3],
    "bool": [False, True],
    "real": [0.0, -1.5],
    "str": ["border", "grid", "nearest", "pixels", "unheard of"],
}


def outcome(name, values, function=None):
    """The arrays that a call wrote, or else its message."""
    try:
        return run(name, copied(values), function)
    except (ValueError, IndexError, AssertionError) as error:  # A call in C asserts its status.
        return re.search(rf"{name}: [^\n]*", str(error))[0]


@pytest.mark.parametrize("name", WITH_OPTIONS)
def test_an_option_does_in_c_what_it_does_in_python(name, dtype):
    values = without_outputs(name, sample(name, dtype))
    kinds = {key: kind for key, kind, _ in FUNCTIONS[name].parameters}
    for key, default in options(name).items():
        for value in {default, *TRIALS[kinds[key]]} - ({None} if default is not None else set()):
            want = outcome(name, values | {key: value})
            got = outcome(name, values | {key: value}, c_function(name, dtype))
            if isinstance(want, str):
                assert got == want
            else:
                assert_same(got, want)


def test_c_convolves_in_groups():
    values = dict.fromkeys(sample(CONVOLUTION)) | {"dW": 1, "dH": 1, "padW": 0, "padH": 0}
    values |= {"input": np.arange(2.0).reshape(2, 1, 1), "weight": np.full((2, 1, 1, 1), 3.0)}
    assert c_function(CONVOLUTION, np.float64)(**values, groups=2).ravel().tolist() == [0, 3]


class Api(ctypes.Structure):
    """THNN_Api, for calls as the header of another release makes them."""

    _fields_ = (
        ("version", ctypes.c_int),
        ("find", ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)),
        (
            "call",
            ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 2, ctypes.c_int, ctypes.c_void_p),
        ),
    )


def library():
    open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int)
    return Api.from_address(
        open_capsule(("PyCapsule_Import", ctypes.pythonapi))(b"thnn_cy._core.capsule.api", 0)
    )


@pytest.mark.parametrize("known", [{}, {"align_corners": False}])
def test_a_header_passes_only_the_options_that_it_knows(known, rng):
    name = "SpatialGridSamplerBilinear_updateOutput"
    arrays = rng.random((1, 2, 4, 5)), rng.uniform(-2, 2, (1, 3, 3, 2)), np.zeros((1, 2, 3, 3))
    tensors = [np.array([array.ctypes.data, array.ndim, *array.shape]) for array in arrays]
    stray = [-1] * 20
    args = np.array([*(tensor.ctypes.data for tensor in tensors), *known.values(), *stray])
    handle = library().find(" ".join([name, *known]).encode())
    assert library().call(None, handle, 1, args.ctypes.data) == OK
    np.testing.assert_array_equal(arrays[2], getattr(thnn_cy, name)(*arrays[:2], **known))


def test_a_header_with_an_option_that_the_library_lacks_is_refused():
    with pytest.raises(ImportError, match=f"has no option tiles of {CONVOLUTION}: upgrade"):
        library().find(f"{CONVOLUTION} groups tiles".encode())


@pytest.mark.parametrize("name", having(*RETURNED))
def test_an_output_without_data_learns_its_shape(name):
    values = sample(name)
    if "beta" in values:
        values["beta"] = 0
    for key in named(name, *RETURNED):
        reply = assert_stops(name, values, {key: (0, (9, 9))}, NEEDS_OUTPUT, "data is NULL")
        assert reply.shapes[key] == values[key].shape


def test_an_empty_output_needs_no_data():
    values = sample(CONVOLUTION)
    empty = {"input": (0, (0, *values["input"].shape[1:])), "output": (0, ())}
    reply = assert_stops(CONVOLUTION, values, empty, OK, "")
    assert reply.shapes["output"] == (0, *values["output"].shape[1:])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_required_pointer_may_not_be_null(name):
    values = sample(name)
    for key in set(named(name, *ARRAYS, "str")) - optional(name):
        assert_stops(name, values, {key: None}, VALUE_ERROR, f"{name}: {key} is NULL")
        assert_stops(name, values, {key: None}, VALUE_ERROR, "", state=None)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_malformed_tensor_is_refused(name):
    values = sample(name)
    for key in named(name, *ARRAYS):
        address, shape = values[key].ctypes.data, values[key].shape
        tensors = [
            (address + 1, shape),
            (address, (1,) * 65),
            (address, (-1, *shape[1:])),
            (address, (2**32, 2**32)),
            (address, (0, 2**62, 2**62)),
        ]
        if not has_any_rank(name, key):
            tensors.append((address, (1,) * 7 + shape))
        if key not in named(name, *RETURNED):
            tensors.append((0, shape))
        for tensor in tensors:
            assert_stops(name, values, {key: tensor}, VALUE_ERROR, f"{name}: {key} has")


@pytest.mark.parametrize("name", having("index"))
def test_an_index_out_of_range_has_its_own_status(name):
    for key in named(name, "index"):
        values = sample(name)
        values[key].flat[-1] = 2**40
        assert_stops(name, values, {}, INDEX_ERROR, key)


def test_an_output_too_large_to_allocate_has_its_own_status():
    changes = {"output": (0, ()), "padW": 2**31 - 1, "padH": 2**31 - 1}
    assert_stops(CONVOLUTION, sample(CONVOLUTION), changes, MEMORY_ERROR, "output")


@pytest.mark.parametrize(
    ("state", "field"), [((-1, 0), "threads"), ((0, -1), "convolution"), ((0, 5), "convolution")]
)
def test_a_bad_state_is_refused(state, field):
    assert_stops(CONVOLUTION, sample(CONVOLUTION), {}, VALUE_ERROR, f"state.{field}", state=state)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_state_chooses_the_algorithm(algorithm, rng):
    values = dict.fromkeys(sample(CONVOLUTION)) | {"dW": 1, "dH": 1, "padW": 1, "padH": 1}
    values["input"] = rng.standard_normal((2, 32, 20, 20))
    values["weight"] = rng.standard_normal((32, 32, 3, 3))
    with thnn_cy.use_convolution(algorithm):
        want = run(CONVOLUTION, values)
    function = c_function(CONVOLUTION, np.float64, (0, ALGORITHMS.index(algorithm)))
    assert_same(run(CONVOLUTION, values, function), want)


@pytest.mark.slow
def test_nothing_runs_until_a_matching_library_is_imported(monkeypatch):
    caller, values = new_caller(), sample(CONVOLUTION)
    make_capsule = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    )(("PyCapsule_New", ctypes.pythonapi))
    version, capsule_name = ctypes.c_int(999), b"thnn_cy._core.capsule.api"

    with monkeypatch.context() as patch:
        patch.setattr(capsule, "api", make_capsule(ctypes.byref(version), capsule_name, None))
        with pytest.raises(ImportError, match="has version 999: recompile"):
            caller.import_api()
    with monkeypatch.context() as patch:
        patch.setattr(capsule, "FUNCTIONS", {})
        with pytest.raises(ImportError, match=r"has no \w+: upgrade"):
            caller.import_api()
    assert_stops(CONVOLUTION, values, {}, IMPORT_ERROR, "import_thnn_cy()", caller=caller)

    caller.import_api()
    assert call_in_c(CONVOLUTION, values, np.float32, caller=caller).status == OK


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_header_is_valid_cpp():
    command = ["c++", "-fsyntax-only", *STRICT, *INCLUDES, "-xc++", "-"]
    subprocess.run(command, input=b"#include <thnn_cy.h>\n", check=True)


@pytest.mark.slow
def test_cython_can_call_every_function_without_the_gil(tmp_path):
    blanks = {"int": "THNN_AUTO", "bool": "False", "real": "0.5"}
    lines = [
        "from thnn_cy.capi cimport *",
        "import_thnn_cy()",
        "cdef THNNState state",
        "messages = []",
    ]
    for name, function in FUNCTIONS.items():
        values = ", ".join(
            f"{k}={blanks.get(kind, 'NULL')}" for k, kind, _ in parameters(function.name)
        )
        for prefix in ("Float", "Double"):
            lines.append(f"with nogil: THNN_{prefix}{name}(&state, {values})")
            lines.append("messages.append(state.message.decode())")
            if options(name):
                lines.append(
                    f"with nogil: THNN_{prefix}{name}_with(&state, {values}, options=NULL)"
                )
                lines.append("assert messages[-1] == state.message.decode()")
    source = tmp_path / "cimporter.pyx"
    source.write_text("\n".join(lines) + "\n")

    messages = load(compile_cython(source)).messages

    assert messages == [
        f"{name}: {named(name, *ARRAYS)[0]} is NULL, but it is required"
        for name in FUNCTIONS
        for _ in ("Float", "Double")
    ]
