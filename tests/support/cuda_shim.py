"""Stands in for the part of CuPy that thnn_cy.cuda uses, and runs its kernels on the host.

New memory is full of garbage and ends at a page that cannot be touched. Threads run in a new random
order on every launch. A signed overflow or an impossible conversion traps.
"""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from support.checks import guarded

COMPILE = ["c++", "-xc++", "-O1", "-shared", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing"]
COMPILE += ["-fsanitize=signed-integer-overflow,float-cast-overflow,shift,alignment"]
COMPILE += ["-fsanitize-undefined-trap-on-error", "-include", Path(__file__).with_suffix(".h")]

devices = [0]  # The last is current.
events = []  # (a kernel's name, "import" or "synchronize"; the device)
order = np.random.default_rng(0)


class Device:
    def __init__(self, number):
        self.id = number

    def __enter__(self):
        devices.append(self.id)

    def __exit__(self, *error):
        devices.pop()


class ndarray:
    def __init__(self, host, device=None):
        self.host, self.device = host, device or Device(devices[-1])
        self.data = SimpleNamespace(ptr=host.ctypes.data if host.size else 0)
        for name in ("shape", "strides", "dtype", "itemsize", "ndim", "size", "flags"):
            setattr(self, name, getattr(host, name))

    def __dlpack__(self, **options):
        """The array itself takes the place of a capsule."""
        return self

    def __dlpack_device__(self):
        return 2, self.device.id

    def __array__(self, dtype=None, copy=None):
        raise TypeError("a GPU array is never converted implicitly")

    def __getitem__(self, key):
        return ndarray(np.asarray(self.host[key]), self.device)

    def __int__(self):
        return int(self.host)

    def astype(self, dtype, order):
        return asarray(self.host.astype(dtype, order))

    def fill(self, value):
        self.host.fill(value)

    def get(self):
        return self.host.copy()

    def max(self):
        return asarray(self.host.max())

    def ravel(self):
        return ndarray(self.host.ravel(), self.device)

    def transpose(self, *axes):
        return ndarray(self.host.transpose(*axes), self.device)


def asarray(values):
    return ndarray(guarded(values))


def broadcast_to(array, shape):
    return ndarray(np.broadcast_to(array.host, shape), array.device)


def zeros(shape, dtype):
    return asarray(np.zeros(shape, dtype))


def empty(shape, dtype):
    array = zeros(shape, dtype)
    array.host.reshape(-1).view(np.uint8).fill(0x7B)
    return array


def copyto(to, source):
    np.copyto(to.host, source.host)


def from_dlpack(producer):
    array = producer.__dlpack__(stream=1)
    events.append(("import", array.device.id))
    return ndarray(array.host, array.device)


stream = SimpleNamespace(synchronize=lambda: events.append(("synchronize", devices[-1])))
cuda = SimpleNamespace(
    Device=Device,
    get_current_stream=lambda: stream,
    runtime=SimpleNamespace(getDeviceCount=lambda: 2),
)


class Launch(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_long)
        for name in ("count", "arguments", "sizes", "blocks", "threads", "order")
    ]


@cache
def library(code, options):
    names = re.findall(r"^(?:KERNEL |BAND_KERNEL\()(\w+)", code, re.MULTILINE)
    code += "".join(f"\nRUNNER({name})" for name in names)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/kernels.so"
        subprocess.run([*COMPILE, *options, "-o", path, "-"], input=code.encode(), check=True)
        return ctypes.CDLL(path)


def by_value(argument):
    """An argument's bytes, by CuPy's rules."""
    if isinstance(argument, ndarray):
        assert argument.flags.c_contiguous
        assert argument.device.id == devices[-1]
        return np.array(argument.data.ptr, np.uint64)
    assert isinstance(argument, np.generic | np.ndarray)
    assert argument.size == 1
    return np.array(argument)


def RawKernel(code, name, options):
    def launch(grid, block, arguments):
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31
        assert 0 < threads <= 1024
        values = [by_value(argument) for argument in arguments]
        addresses = np.array([value.ctypes.data for value in values])
        sizes = np.array([value.nbytes for value in values])
        turns = order.permutation(blocks * threads)
        fields = addresses.ctypes.data, sizes.ctypes.data, blocks, threads, turns.ctypes.data
        run = getattr(library(code, options), f"run_{name}")
        run.restype = ctypes.c_bool
        assert run(ctypes.byref(Launch(len(values), *fields))), f"{name} takes other arguments"
        events.append((name, devices[-1]))

    return launch
