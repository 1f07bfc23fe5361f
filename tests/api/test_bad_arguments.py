"""Every function refuses bad arguments by name, before it writes anything."""

import contextlib
import inspect
import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support.calls import (
    ARRAYS,
    FUNCTIONS,
    REALS,
    RETURNED,
    WRITTEN,
    assert_refused,
    copied,
    has_any_rank,
    having,
    named,
    optional,
    run,
    sample,
)
from support.checks import guarded

import thnn_cy

EXTREMES = (-(2**63) + 1, -(2**31), -1, 0, 2**31 - 1, 2**31, 2**32 + 1, 2**62, 2**63 - 1)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_dtypes_are_never_cast(name, dtype):
    values = sample(name, dtype)
    others = {"float16", "float32", "float64", "int32", "complex64", "bool", "object"}
    for other in sorted(others - {np.dtype(dtype).name}):
        changed = {key: values[key].astype(other) for key in named(name, *REALS)}
        for key, array in changed.items():
            if len(changed) == 1 and other in ("float32", "float64"):
                continue
            assert_refused(name, values | {key: array}, TypeError, f"{key} is {other}")
        if other not in ("float32", "float64"):
            assert_refused(name, values | changed, TypeError, *changed, other)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_required_argument_cannot_be_left_out(name):
    values, function = sample(name), getattr(thnn_cy, name)
    for key, parameter in inspect.signature(function).parameters.items():
        if parameter.default is parameter.empty or repr(parameter.default) == "<required>":
            with pytest.raises(TypeError, match=rf"{name}.*\b{key}\b"):
                function(**{other: value for other, value in values.items() if other != key})
    for key in set(named(name, "in", "index", "inout", "int", "bool", "real", "str")):
        if key not in optional(name):
            assert_refused(name, values | {key: None}, TypeError, key)


def takes_any_shape(name, key):
    """A pointwise criterion pairs elements up, whatever the shapes."""
    is_criterion = "Criterion" in name or name.startswith("L1Cost")
    return is_criterion and has_any_rank(name, key)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_array_of_the_wrong_rank_is_refused(name):
    values = sample(name)
    for key in named(name, *ARRAYS):
        array = values[key]
        for shape in ((), (1,) * 6 + array.shape):
            changed = values | {key: np.zeros(shape, array.dtype)}
            if takes_any_shape(name, key) and (shape or name == "L1Cost_updateOutput"):
                continue
            blame = () if has_any_rank(name, key) else (f"{key} has shape {shape}",)
            assert_refused(name, changed, ValueError, *blame, "expected")


def sets_kernel(name):
    """Whether only the weight tells the kernel's size, so that another size may fit as well."""
    return "dW" in named(name, "int") and "kW" not in named(name, "int")


def has_free_size(name, key):
    """Whether the array lists any number of entries, or is a table that they index."""
    is_sparse = name.startswith(("LookupTable", "SparseLinear", "IndexLinear", "L1Cost"))
    return is_sparse and key in (
        "input",
        "lastInput",
        "idx",
        "weight",
        "gradWeight",
        "gradOutput",
        "output",
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_array_of_the_wrong_size_is_refused(name):
    values = sample(name)
    for key in named(name, *ARRAYS):
        array = values[key]
        for axis, length in enumerate(array.shape):
            for wrong in (0, length - 1, length + 1):
                shape = (*array.shape[:axis], wrong, *array.shape[axis + 1 :])
                changed = copied(values) | {key: guarded(np.zeros(shape), array.dtype)}
                if key in named(name, *RETURNED):
                    assert_refused(name, changed, ValueError, key, str(shape), str(array.shape))
                elif has_free_size(name, key):
                    with contextlib.suppress(ValueError, IndexError):
                        run(name, changed)
                elif wrong and key.lower().endswith("weight") and axis and sets_kernel(name):
                    continue
                elif wrong and axis > 1 and name == "SpatialAdaptiveAveragePooling_updateGradInput":
                    continue  # Any size of image may go with any size of output.
                elif key != "input" or wrong == 0:
                    assert_refused(name, changed, ValueError)
                else:  # Several sizes of image may give one size of output.
                    with contextlib.suppress(ValueError):
                        run(name, changed)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_value_that_is_no_array_is_refused(name):
    values = sample(name)
    for key in named(name, *ARRAYS):
        for value in ("text", object(), {}):
            assert_refused(name, values | {key: value}, TypeError, key)
        with pytest.raises(TypeError, match=f"{name}: {key} is of type list"):
            run(name, values | {key: [[1.0], [2.0, 3.0]]})
    for key in named(name, *WRITTEN):
        assert_refused(name, values | {key: values[key].tolist()}, TypeError, key, "writable")


@pytest.mark.parametrize("name", having("int", "bool", "real", "str"))
def test_a_scalar_of_the_wrong_type_or_range_is_refused(name):
    values = sample(name)
    wrong = {
        "int": {TypeError: [1.0, "1", np.ones(2, int)], ValueError: [2**63, -(2**63), 10**5000]},
        "bool": {TypeError: [0.5, "False", np.ones(2, bool)]},
        "real": {TypeError: ["1", 1j, np.ones(2)], ValueError: [10**400]},
        "str": {TypeError: [1, b"V"], ValueError: ["", "?", "V\0", "X\0", "\ud800", "é" * 999]},
    }
    for kind, errors in wrong.items():
        for key, (error, examples) in itertools.product(named(name, kind), errors.items()):
            for value in examples:
                assert_refused(name, values | {key: value}, error, key)


@pytest.mark.parametrize("name", having("int"))
def test_extreme_integers_stay_inside_the_arrays(name):
    keys = named(name, "int")
    values = sample(name)
    values |= {key: guarded(values[key]) for key in named(name, *ARRAYS)}
    for key in set(keys) - {"ignore_index"}:
        assert_refused(name, values | {key: -(2**62)}, ValueError, key)
    for changed in (*itertools.combinations(keys, 1), *itertools.combinations(keys, 2), keys):
        for value in EXTREMES:
            with contextlib.suppress(ValueError, IndexError):
                run(name, values | dict.fromkeys(changed, value))


@pytest.mark.parametrize("name", having("int"))
def test_a_size_that_the_arrays_tell_must_agree(name):
    values = sample(name)
    strides = {"dT", "dH", "dW"}
    for key in optional(name).intersection(named(name, "int")) - strides - {"dim"}:
        assert_refused(name, values | {key: values[key] + 1}, ValueError)


@pytest.mark.parametrize("name", having("index"))
def test_indices_are_integers_in_range(name):
    for key in named(name, "index"):
        for index, dtype in ((10**6, np.int32), (-(2**40), np.int64), (2**64 - 1, np.uint64)):
            values = sample(name)
            values[key] = values[key].astype(dtype)
            values[key].flat[-1] = index
            assert_refused(name, values, IndexError, key, str(index))
        for dtype in ("float32", "bool"):
            assert_refused(name, values | {key: values[key].astype(dtype)}, TypeError, key, dtype)


@pytest.mark.parametrize("name", having("out_index"))
def test_returned_indices_are_int64(name):
    values = sample(name)
    for key, dtype in itertools.product(named(name, "out_index"), ("int32", "uint64", "float64")):
        assert_refused(name, values | {key: values[key].astype(dtype)}, TypeError, key, dtype)


@pytest.mark.parametrize("name", having(*WRITTEN))
def test_an_array_that_cannot_hold_a_result_is_refused(name):
    values = sample(name)
    for key in named(name, *WRITTEN):
        array = values[key]
        frozen = as_strided(array, writeable=False)
        assert_refused(name, values | {key: frozen}, ValueError, key, "read-only")
        for stride in (0, array.itemsize // 2) if array.size > 1 else ():
            folded = as_strided(array, strides=(stride,) * array.ndim)
            assert_refused(name, values | {key: folded}, ValueError, key, "share memory")


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if len(named(name, *WRITTEN)) > 1])
def test_two_written_arrays_cannot_share_memory(name, step):
    values = sample(name)
    for pair in itertools.combinations(named(name, *WRITTEN), 2):
        memory = np.zeros(max(values[key].nbytes for key in pair), np.uint8)
        shared = {key: np.ndarray(values[key].shape, values[key].dtype, memory) for key in pair}
        shared[pair[0]] = shared[pair[0]][::step]
        assert_refused(name, values | shared, ValueError, *pair, "share memory")


@pytest.mark.parametrize("pad", [2**28, 2**31 - 1])
def test_an_output_too_large_to_allocate_is_a_memory_error(pad):
    name = "SpatialConvolutionMM_updateOutput"
    values = sample(name) | {"output": None, "padW": pad, "padH": pad}
    assert_refused(name, values, MemoryError, "output")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_input_too_large_to_copy_is_a_memory_error(name):
    key = (named(name, "in") or named(name, "index"))[0]
    values = sample(name)
    values[key] = np.broadcast_to(values[key].dtype.type(1), (2**29, 2**30))
    with pytest.raises(MemoryError, match=f"{name}: {key}"):
        run(name, values)
