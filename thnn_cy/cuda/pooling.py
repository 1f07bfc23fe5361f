"""Launches pooling.cu."""

import math
from collections.abc import Sequence
from operator import index
from typing import NamedTuple

import numpy as np

from . import kernels
from .arrays import Array, Call
from .kernels import ADD, BOUND, GROUP, SUM_WORDS, Kernels, ceil_div, sum_bits

# With more windows over an element, gathering is slow, and a float32 sum could drift by 1e-5.
MOST_GATHERED = 512


class Axis(NamedTuple):
    size: int
    out: int
    stride: int
    dilation: int
    pad: int
    span: int


def axis_of(call: Call, letter: str, size: int, out: int) -> Axis:
    kernel, stride = index(call.values[f"k{letter}"]), call.values[f"d{letter}"]
    pad, dilation = index(call.values[f"p{letter}"]), index(call.values.get(f"dilation{letter}", 1))
    stride = kernel if stride is None else index(stride)
    return Axis(size, out, stride, dilation, pad, (kernel - 1) * dilation + 1)


class Pooling:
    """The sizes of a call that has been checked, and is not empty."""

    def __init__(self, call: Call, pooled: Sequence[int]) -> None:
        shape = call.arrays["input"].shape
        self.axes = [
            axis_of(call, *each) for each in zip("THW", shape[-3:], pooled[-3:], strict=True)
        ]
        self.volume, self.out_volume = math.prod(shape[-3:]), math.prod(pooled[-3:])
        self.planes = math.prod(shape[:-3])
        self.groups = ceil_div(self.planes, GROUP)
        reach = max(a.size + 2 * a.pad + a.stride + a.dilation for a in self.axes)
        self.kernels = Kernels(call, max(math.prod(shape), math.prod(pooled), reach))
        divisor, fields = self.kernels.divisor, []
        for a in self.axes:
            fields += [*divisor(a.size), *divisor(a.out), *divisor(a.stride), *divisor(a.dilation)]
            fields += [a.pad, a.span]
        fields += [*divisor(self.out_volume), self.volume, self.planes, self.groups]
        self.struct = self.kernels.struct(fields)

    def launch(self, name: str, items: int, *arguments: object) -> None:
        self.kernels.launch(name, items, self.struct, *arguments)


def forward(call: Call, output: Array, indices: Array | None) -> None:
    if output.size:
        job = Pooling(call, output.shape)
        job.launch("pool", job.groups * job.out_volume, call.read("input"), output, indices)


def backward(call: Call, grad_input: Array) -> None:
    if not grad_input.size:
        return
    grad_output, indices = call.read("gradOutput"), call.read("indices")
    job = Pooling(call, indices.shape)
    findings = call.cupy.zeros(2, np.uint64)
    job.launch("pool_check", job.groups * job.out_volume, indices, findings)
    gathers = math.prod(min(a.out, ceil_div(a.span, a.stride)) for a in job.axes) <= MOST_GATHERED
    if gathers:  # Queued before the host waits. It writes nothing if the check has found anything.
        arrays = grad_output, indices, findings, grad_input
        job.launch("pool_gather", job.groups * job.volume, *arrays)
    from_end, stray = findings.get().tolist()
    if from_end:
        at = indices.size - from_end
        raise IndexError(
            f"{call.about('indices')} holds {int(indices.ravel()[at])} at flat position {at}, "
            f"expected 0 to {job.volume - 1}"
        )
    if stray or not gathers:
        scatter(call, job, grad_output, indices, grad_input)


def scatter(
    call: Call, job: Pooling, grad_output: Array, indices: Array, grad_input: Array
) -> None:
    """Follows indices that point anywhere in their planes, a stretch of gradInput at a time."""
    most = min(kernels.SCRATCH_BYTES // (8 * SUM_WORDS), grad_input.size)
    sums = call.cupy.empty(most * SUM_WORDS, np.uint64)
    for first in range(0, grad_input.size, most):
        length = min(most, grad_input.size - first)
        first_output = first // job.volume * job.out_volume
        outputs = ceil_div(first + length, job.volume) * job.out_volume - first_output
        stretch = job.kernels.struct(
            [first, length, first_output, outputs, sum_bits(job.out_volume)]
        )
        sums.fill(0)
        for phase in (BOUND, ADD):
            job.launch("pool_scatter", outputs, stretch, phase, grad_output, indices, sums)
        job.kernels.launch("pool_collect", length, stretch, sums, grad_input)
