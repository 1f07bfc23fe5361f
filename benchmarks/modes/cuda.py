"""The GPU operators against PyTorch's CUDA kernels. Left out of all."""

import inspect
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

import thnn_cy
from thnn_cy._workloads.case import Case
from thnn_cy._workloads.pooling import max_pooling
from thnn_cy._workloads.sampler import flow, rotated, sampler, scattered
from thnn_cy._workloads.table import Column, Record, duration, figure, percent
from thnn_cy.cuda import load_cupy

from . import Mode

Pass = Callable[[], Any]

# Each moves several times the 50 MB that an H100's cache holds.
CASES = [
    max_pooling((16, 64, 16, 56, 56), 2, stride=2),
    max_pooling((16, 64, 16, 56, 56), 3, stride=2, pad=1),
    max_pooling((32, 192, 8, 28, 28), 3, stride=1, pad=1),
    max_pooling((1, 1, 384, 384, 384), 3, stride=1, pad=1, dilation=2),
    sampler((256, 3, 224, 224), rotated),
    sampler((8, 3, 1080, 1920), flow),
    sampler((64, 64, 96, 128), flow),
    sampler((256, 32, 64, 64), scattered),
]
TOLERANCE = {"float16": 2e-3, "float32": 1e-3, "float64": 1e-9}
COPY_BYTES = 1 << 30


def seconds(cupy: ModuleType, run: Pass, calls: int = 10) -> float:
    """Wall time, so what the host spends on a launch or a wait counts too."""
    times = []
    for _ in range(4):
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        cupy.cuda.Device().synchronize()
        times.append((time.perf_counter() - start) / calls)
    return min(times)


def our_pass(case: Case, pass_: str, values: Mapping[str, Any]) -> Pass:
    function = getattr(thnn_cy, case.function(pass_))
    names = inspect.signature(function).parameters.keys() & values.keys()
    return partial(function, **{name: values[name] for name in names})


def their_passes(torch: ModuleType, values: Mapping[str, Any], widen: bool) -> dict[str, Pass]:
    """PyTorch's kernels on the same arrays, or on copies in float64."""

    def tensor(name: str) -> Any:
        shared = torch.from_dlpack(values[name])
        return shared.double() if widen else shared

    aten, x, gradient = torch.ops.aten, tensor("input"), tensor("gradOutput")
    if "grid" in values:
        given = x, tensor("grid"), 0, 0, True
        return {
            "forward": partial(aten.grid_sampler_2d, *given),
            "input": partial(aten.grid_sampler_2d_backward, gradient, *given, [True, True]),
        }
    window = [[values[name + axis] for axis in "THW"] for name in ("k", "d", "p", "dilation")]
    forward = partial(aten.max_pool3d_with_indices, x, *window, False)
    backward = aten.max_pool3d_with_indices_backward
    return {
        "forward": forward,
        "input": partial(backward, gradient, x, *window, False, forward()[1]),
    }


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def measure_case(cupy: ModuleType, torch: ModuleType, case: Case, copy: float) -> Iterator[Record]:
    drawn = case.draw()
    for dtype, tolerance in TOLERANCE.items():
        values = {
            name: cupy.asarray(value.astype(dtype)) if isinstance(value, np.ndarray) else value
            for name, value in drawn.items()
            if name != "indices"
        }
        # PyTorch's own float16 places points and adds gradients too coarsely to be the reference.
        theirs, exact = their_passes(torch, values, False), their_passes(torch, values, True)
        for pass_ in case.passes:
            ours = our_pass(case, pass_, values)
            results = as_tuple(ours())
            error = max(
                float((torch.from_dlpack(got) - want).abs().max() / want.abs().max())
                for got, want in zip(results, as_tuple(exact[pass_]()), strict=True)
            )
            read = [name for name in case.kinds(pass_) if hasattr(values.get(name), "shape")]
            read = [name for name in read if pass_ == "forward" or name not in case.unread]
            moved = sum(a.size * a.itemsize for a in (*results, *(values[name] for name in read)))
            if pass_ == "forward" and "indices" in case.kinds(pass_):
                values = values | {"indices": results[1]}
            mine, peer = seconds(cupy, ours), seconds(cupy, theirs[pass_])
            yield {
                "case": case.label,
                "dtype": dtype,
                "pass": pass_,
                "thnn_cy": mine,
                "PyTorch": peer,
                "ratio": peer / mine,
                "of copy": moved / mine / copy,
                "error": error,
                "correct": error <= tolerance,
                "gpu": torch.cuda.get_device_name(),
            }


def measure(options: Namespace) -> Iterator[Record]:
    try:
        cupy, torch = load_cupy("the mode cuda"), import_module("torch")
    except (ImportError, RuntimeError) as error:
        raise ValueError(error) from error
    if not torch.cuda.is_available():
        raise ValueError("the mode cuda needs a CUDA build of PyTorch")
    source, target = cupy.zeros(COPY_BYTES, np.uint8), cupy.zeros(COPY_BYTES, np.uint8)
    copy = 2 * COPY_BYTES / seconds(cupy, partial(cupy.copyto, target, source))
    for case in CASES:
        yield from measure_case(cupy, torch, case, copy)


def summary(rows: Sequence[Record]) -> str:
    mean = statistics.geometric_mean(row["ratio"] for row in rows)
    met = sum(row["ratio"] >= 2 or row["of copy"] >= 0.8 for row in rows)
    return (
        f"On the {rows[0]['gpu']}, the geometric mean of the ratios is {mean:.2f}. {met} of "
        f"{len(rows)} reach 2 times PyTorch's speed or 80% of the copy bandwidth."
    )


COLUMNS = [Column("case", 30), Column("dtype"), Column("pass")]
COLUMNS += [Column(name, 10, duration) for name in ("thnn_cy", "PyTorch")]
COLUMNS += [Column("ratio", 7, figure), Column("of copy", 8, percent)]
MODE = Mode(COLUMNS, measure, summary)
