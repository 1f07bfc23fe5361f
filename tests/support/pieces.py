"""Prints, as JSON, how many of 64 threads get a piece of each of some large jobs.

It needs a process of its own: before any engine is imported, it replaces the `for_each` that they
import with one that notes each loop and does the pieces in turn.
"""

import ctypes
import json
from dataclasses import replace

import thnn_cy
from thnn_cy._core import parallel
from thnn_cy._workloads import FAMILIES
from thnn_cy._workloads.case import PASSES, jobs
from thnn_cy._workloads.convolution import convolution

THREADS = 64
CONVOLUTIONS = {
    "image": ("winograd", convolution((1, 64, 128, 128), 64, 3, pad=1)),
    "few outputs": ("winograd", convolution((1, 128, 96, 128), 32, 3, pad=1)),
    "small images": ("winograd", convolution((4, 512, 16, 16), 512, 3, pad=1)),
    "volume": ("winograd", convolution((2, 32, 32, 32, 32), 32, 3, pad=1)),
    "float64": ("winograd", convolution((1, 128, 64, 72), 128, 3, pad=1, dtype="float64")),
    "strided": ("virtual_mm", convolution((1, 128, 96, 96), 256, 3, 2, 1)),
    "direct": ("direct", convolution((1, 3, 512, 512), 16, 3, pad=1)),
    "one plane": ("mm", convolution((1, 1, 1024, 1024), 32, 4, 2, 1)),
    "1x1": ("mm", convolution((1, 256, 64, 64), 256, 1)),
}
OTHERS = {"local": 0, "local1d": 0, "local3d": 0, "pool": 0, "sampler": 1, "sampler3d": 1}

Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int)
loops = []


@ctypes.CFUNCTYPE(None, Task, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int)
def for_each(task, job, pieces, threads):
    loops.append(min(pieces, threads))
    for piece in range(pieces):
        task(job, piece, 0)


def busy_threads(name, case):
    """How many threads have a piece in each pass's main loop."""
    loops.clear()
    for job in jobs(case):
        # A convolution's outermost loop is over its groups. Its partial gradients are added last.
        sums_first = job.pass_ == "parameters" and name in CONVOLUTIONS
        yield f"{name}, {job.pass_}", loops[1 if sums_first else -1]
        loops.clear()


if __name__ == "__main__":
    capsule = ctypes.py_object(parallel.__pyx_capi__["for_each"])
    ctypes.pythonapi.PyCapsule_SetPointer(capsule, for_each)
    thnn_cy.set_num_threads(THREADS)
    counts = {}
    for name, (algorithm, case) in CONVOLUTIONS.items():
        with thnn_cy.use_convolution(algorithm):
            counts.update(busy_threads(name, replace(case, passes=PASSES)))
    for name, number in OTHERS.items():
        counts.update(busy_threads(name, FAMILIES[name].cases[number]))
    print(json.dumps(counts))
