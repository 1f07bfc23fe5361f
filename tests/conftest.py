import gc
import zlib

import numpy as np
import pytest
from support.cuda_cases import host_cupy, real_cupy

import thnn_cy
from thnn_cy._core import isa as isa_module


@pytest.hookimpl(tryfirst=True)  # The marks must be in place before -m reads them.
def pytest_collection_modifyitems(items):
    """On instruction sets other than the one in use, only the recorded answers count as quick."""
    in_use = isa_module.get_isa()
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("isa", in_use) != in_use and item.originalname != "test_recorded_answers":
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full garbage collection walks over all the collected tests.


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.fixture(params=isa_module.AVAILABLE)
def isa(request):
    """Runs the test on each instruction set that the CPU has."""
    before = isa_module.get_isa()
    isa_module.set_isa(request.param)
    yield request.param
    isa_module.set_isa(before)


@pytest.fixture
def rng(request):
    """A generator whose seed is fixed by the test's name and parameters."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(
    params=[
        pytest.param("gpu", marks=pytest.mark.cuda),
        pytest.param("host", marks=pytest.mark.cuda_host),
    ]
)
def cupy(request, monkeypatch):
    """Runs the test with CuPy on a GPU, and with the shim that stands in for both."""
    if request.param == "host":
        yield host_cupy(monkeypatch)
        return
    cupy = real_cupy()
    # Within the pool's large blocks, compute-sanitizer would not see an overrun.
    with cupy.cuda.using_allocator(lambda size: cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)):
        yield cupy


@pytest.fixture
def _openmp():
    thnn_cy.set_num_threads(2)
    if thnn_cy.get_num_threads() == 1:
        pytest.skip("built without OpenMP")


@pytest.fixture(autouse=True)
def _restore_threads():
    before = thnn_cy.get_num_threads()
    yield
    thnn_cy.set_num_threads(before)
