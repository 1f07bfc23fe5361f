import zlib

import numpy as np
import pytest

import thnn_cy
from thnn_cy._core import isa as isa_module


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


@pytest.fixture(autouse=True)
def _restore_threads():
    before = thnn_cy.get_num_threads()
    yield
    thnn_cy.set_num_threads(before)
