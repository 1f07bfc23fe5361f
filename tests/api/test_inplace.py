"""`inplace`, and outputs that are exactly an input."""

import numpy as np
import pytest
from support.calls import (
    ARRAYS,
    FUNCTIONS,
    assert_refused,
    assert_same,
    copied,
    named,
    peak_bytes,
    run,
    sample,
)
from support.extensions import c_function
from support.layouts import WRITABLE, broadcast, read_only, sliced
from support.processes import in_new_process, linux

IN_PLACE = [name for name in FUNCTIONS if "inplace" in named(name, "bool")]
each_function = pytest.mark.parametrize("name", IN_PLACE)


def prepared(name, dtype=np.float32):
    """Arguments with inplace, the names of the overwritten array and the output, and the result."""
    values = sample(name, dtype)
    source, target = ("gradOutput", "gradInput") if "gradInput" in values else ("input", "output")
    want = run(name, copied(values) | {"inplace": False})[target]
    return values | {"inplace": True}, source, target, want


@pytest.mark.parametrize("layout", [np.copy, *WRITABLE])
@each_function
def test_the_callers_array_is_overwritten_and_returned(name, layout, dtype):
    values, source, target, want = prepared(name, dtype)
    for output in (lambda _: None, lambda array: array, lambda array: np.asarray(array)[...]):
        array = layout(values[source])
        if isinstance(array, memoryview):
            array = np.asarray(array)
        assert run(name, values | {source: array, target: output(array)})[target] is array
        np.testing.assert_array_equal(array, want)


@pytest.mark.parametrize("layout", [np.copy, sliced])
@each_function
def test_a_separate_output_is_filled_as_well(name, layout, dtype):
    values, source, target, want = prepared(name, dtype)
    values |= {source: layout(values[source]), target: layout(values[target])}
    assert run(name, values)[target] is values[target]
    assert_same({key: values[key] for key in (source, target)}, {source: want, target: want})


@each_function
def test_c_may_pass_one_tensor_twice(name, dtype):
    values, source, target, want = prepared(name, dtype)
    run(name, values | {target: values[source]}, c_function(name, dtype))
    np.testing.assert_array_equal(values[source], want)


@each_function
def test_an_array_that_cannot_be_overwritten_is_refused(name):
    values, source, target, _ = prepared(name)
    array = values[source]
    values[target] = None
    for frozen in (read_only(array), broadcast(array)):
        assert_refused(name, values | {source: frozen}, ValueError, source, "read-only")
    assert_refused(name, values | {source: array.tolist()}, TypeError, source, "writable")
    assert_refused(name, values | {target: array[::-1]}, ValueError, source, "share memory")
    memory = np.zeros(array.size + 1, array.dtype)
    shifted = {source: memory[1:].reshape(array.shape), target: memory[:-1].reshape(array.shape)}
    assert_refused(name, values | shifted, ValueError, source, target, "share memory")


@each_function
def test_a_plain_array_is_not_copied(name):
    values, _, target, _ = prepared(name)
    values |= {key: np.ones(100_000, np.float32) for key in named(name, *ARRAYS)}
    assert peak_bytes(name, values | {target: None}) < 10_000


@linux
def test_an_output_that_is_an_input_takes_no_scratch_memory():
    code = """
        import thnn_cy
        peak_kb = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        thnn_cy.Abs_updateOutput(np.ones(2**20, np.float32))
        x = np.full((2**12, 2**12), -1, np.float32)
        before = peak_kb()
        thnn_cy.Abs_updateOutput(x, x)
        thnn_cy.SoftMax_updateOutput(x, x)
        thnn_cy.Tanh_updateGradInput(None, x, x, x)
        thnn_cy.LeakyReLU_updateOutput(x, inplace=True)
        print(peak_kb() - before)
    """
    assert int(in_new_process(code)) < 10_000
