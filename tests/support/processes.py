"""Runs code in a new Python process, and marks the tests that depend on the kind of process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import thnn_cy
from support import SUPPORT

SANITIZED = "ASAN_OPTIONS" in os.environ
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
openmp = pytest.mark.usefixtures("_openmp")

# Cython finds thnn_cy's .pxd files only on sys.path, which an editable install is not on.
PYTHONPATH = os.pathsep.join([str(SUPPORT.parent), str(Path(thnn_cy.__file__).parents[1])])

PRELUDE = """
import os, signal, sys, traceback
import numpy as np

def convolve(size=64):
    import thnn_cy
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((1, size, size, size)), rng.standard_normal((size, size, 3, 3))
    return thnn_cy.SpatialConvolutionMM_updateOutput(x, weight=weight).tobytes()

def threads():
    return set(os.listdir("/proc/self/task"))

def in_child(work):
    # Whether work() returns a true value in a forked child. The alarm ends a child that hangs.
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    signal.alarm(50)
    try:
        os._exit(not work())
    finally:
        traceback.print_exc()
        os._exit(1)
"""


def run_python(*arguments, cwd=None, **variables):
    """What Python prints. It can import `support` and this thnn_cy, with the default settings."""
    settings = ("OMP_", "GOMP_", "THNN_CY_")
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(settings)}
    process = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=inherited | {"PYTHONPATH": PYTHONPATH} | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )
    if process.returncode:
        raise RuntimeError(f"Exit status {process.returncode}\n{process.stderr}")
    return process.stdout.strip()


def in_new_process(code, **variables):
    """What the code prints. It can use the names that PRELUDE defines."""
    return run_python("-P", "-c", PRELUDE + textwrap.dedent(code), **variables)
