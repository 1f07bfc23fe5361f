"""Random arguments, eight Python threads, long runs and too little memory, for every function."""

import contextlib
import gc
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.calls import ARRAYS, FUNCTIONS, copied, named, run, sample, without_outputs
from support.checks import memory_in_use
from support.fuzz import OPERATORS, arguments_for
from support.fuzz_layers import Draw, TooLargeError, draw_layer
from support.processes import SANITIZED, in_new_process, linux, run_python

import thnn_cy

pytestmark = [pytest.mark.slow, linux]
plain_malloc = pytest.mark.skipif(SANITIZED, reason="AddressSanitizer holds on to freed memory")


def bits(name, values):
    written = run(name, copied(values))
    return {key: array.tobytes() for key, array in written.items() if array is not None}


def large_calls(operator):
    """Valid calls of each function, on a layer large enough to release the GIL and use scratch."""
    for seed in range(1000):
        draw, calls = Draw(random.Random(seed), np.float32), []
        with contextlib.suppress(TooLargeError, ValueError):
            layer = draw_layer(draw, operator) | {"train": operator != "RReLU"}
            far_apart = any(layer.get("d" + letter, 0) > 100 for letter in "THW")
            if far_apart or not draw.batch or layer.get("input", layer.get("weight")).size < 3000:
                continue
            for name in OPERATORS[operator]:
                values = arguments_for(name, layer, draw)
                written = run(name, copied(values))
                layer |= {key: array for key, array in written.items() if array is not None}
                calls.append((name, values))
            return calls
    raise AssertionError(f"no large layer for {operator}")


def test_a_slice_of_the_fuzzer():
    assert "calls, seeds 0 to" in run_python("-P", "-m", "support.fuzz", "--calls", "5000")


def test_eight_python_threads_get_the_same_bits_as_one():
    thnn_cy.set_num_threads(2)
    with ThreadPoolExecutor(8) as pool:
        for operator in OPERATORS:
            calls = large_calls(operator)
            want = [bits(*call) for call in calls]
            same = list(pool.map(lambda call: bits(*call), calls * 8)) == want * 8
            assert same, operator


@plain_malloc
def test_memory_is_flat_over_100_000_calls():
    calls = []
    for name in FUNCTIONS:
        values, last = without_outputs(name, sample(name)), named(name, "in", "index")[-1]
        calls += [(name, values), (name, values | {last: "text"})]
        calls.append((name, values | {last: np.zeros((1,) * 7, values[last].dtype)}))
        strided = {key: np.asfortranarray(values[key]) for key in named(name, "in", "index")}
        calls.append((name, values | strided))
    arrays = [values[key] for name, values in calls for key in named(name, *ARRAYS)]
    arrays = [array for array in arrays if isinstance(array, np.ndarray)]

    def use_after(count):
        for _ in range(count // len(calls) + 1):
            for name, values in calls:
                with contextlib.suppress(TypeError, ValueError):
                    getattr(thnn_cy, name)(**values)
        # Python's bounded cache of attribute lookups holds on to names that NumPy makes.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()  # This also empties the free lists.
        return memory_in_use()[1], sys.getallocatedblocks(), list(map(sys.getrefcount, arrays))

    resident, objects, references = use_after(5000)
    halfway, later = use_after(50_000), use_after(50_000)
    # A leak shows in both halves. In one, the system may merge some of the heap into huge pages.
    assert min(halfway[0] - resident, later[0] - halfway[0]) < 1 << 19
    assert later[1] - objects < 100  # One function that leaked would leave more.
    assert later[2] == references


@plain_malloc
@pytest.mark.parametrize("threads", ["1", "2"])
def test_a_memory_cap_gives_a_memory_error_and_the_next_call_works(threads):
    """Raises the cap until the call works, and prints what it could not allocate until then."""
    code = """
        import thnn_cy
        from support.checks import memory_cap
        x, weight = np.ones((1, 512, 42, 42), "f"), np.ones((512, 512, 3, 3), "f")
        grad_weight, grad_output = np.zeros_like(weight), np.ones((1, 512, 40, 40), "f")
        thnn_cy.SpatialConvolutionMM_updateOutput(x[:, :1], weight=weight[:1, :1])  # loads it
        for headroom in range(0, 256 << 20, 256 << 10):
            try:
                with memory_cap(headroom):
                    thnn_cy.SpatialConvolutionMM_accGradParameters(x, grad_output, grad_weight)
                break
            except MemoryError as error:
                print(error)
                assert not grad_weight.any()
        assert np.allclose(grad_weight, 1600)
    """
    assert "bytes of scratch memory" in in_new_process(code, OMP_NUM_THREADS=threads)
