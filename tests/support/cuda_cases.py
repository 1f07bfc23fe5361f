"""Runs a test on a GPU and on the host shim, and compares calls with the CPU's."""

import sys

import numpy as np
import pytest

from support import cuda_shim
from support.checks import assert_close
from thnn_cy.cuda import kernels, load_cupy


def real_cupy():
    try:
        return load_cupy("test")
    except (ImportError, RuntimeError) as error:
        pytest.skip(str(error))


def host_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cuda_shim)
    monkeypatch.setattr(kernels, "MOST_BLOCKS", 3)  # so that small cases make threads loop
    cuda_shim.events.clear()
    return cuda_shim


def fetched(results):
    results = results if isinstance(results, tuple) else (results,)
    return tuple(
        each if each is None or isinstance(each, np.ndarray) else each.get() for each in results
    )


def converted(values, convert):
    return {k: convert(v) if isinstance(v, np.ndarray) else v for k, v in values.items()}


def on_gpu(cupy, function, **values):
    """The results of a call with NumPy arrays, as a tuple of NumPy arrays."""
    return fetched(function(**converted(values, cupy.asarray)))


def on_cpu(function, **values):
    """float16 is computed in float32."""
    return fetched(
        function(**converted(values, lambda a: a.astype("f4") if a.dtype == "f2" else a))
    )


def assert_agrees(got, want):
    if want is None:
        assert got is None
    elif want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want, strict=True)
    elif got.dtype == np.float16:
        assert got.shape == want.shape
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=2**-11, atol=1e-5 * largest + 2**-25)
    else:
        assert_close(got, want)


def bits(results):
    return [None if each is None else each.tobytes() for each in results]


def check(cupy, function, **values):
    """Returns the GPU's results, which agree with the CPU's and have the same bits when rerun."""
    results = on_gpu(cupy, function, **values)
    assert bits(on_gpu(cupy, function, **values)) == bits(results)
    for got, want in zip(results, on_cpu(function, **values), strict=True):
        assert_agrees(got, want)
        assert got is None or got.dtype in (values["input"].dtype, np.int64)
    return results
