"""Launches sampler.cu and sampler_gradient.cu."""

import math
from itertools import product

import numpy as np

from . import kernels
from .arrays import Array, Call
from .kernels import ADD, BOUND, CLEAR, GROUP, SLOTS, SUM_WORDS, Kernels, ceil_div, sum_bits

PADDINGS = ("zeros", "border", "reflection")
# The kernels lack these options, which must therefore keep their defaults.
CPU_OPTIONS = {"mode": "bilinear", "coordinates": "normalized", "fill": 0}


def refuse_cpu_options(call: Call) -> None:
    for name, default in CPU_OPTIONS.items():
        if call.values[name] != default:
            raise NotImplementedError(
                f"{call.about(name)} is {call.values[name]!r}, expected {default!r} with arrays on "
                "a GPU. Move them to the CPU to use this option"
            )


class Sampling:
    """The sizes of a call that has been checked, and whose grid is not empty."""

    def __init__(self, call: Call) -> None:
        self.grid = call.read("grid")
        self.batch, self.planes, self.height, self.width = call.arrays["input"].shape
        self.points = math.prod(self.grid.shape[1:3])
        self.groups = ceil_div(self.planes, GROUP)
        cells = (self.height + 1) * (self.width + 1)
        self.kernels = Kernels(call, self.batch * max(self.planes, 2) * max(cells, self.points))
        divisor = self.kernels.divisor
        fields = [*divisor(self.width), *divisor(self.points), *divisor(self.groups)]
        fields += [self.height, self.height * self.width, self.batch, self.planes]
        fields += [bool(call.values["align_corners"]), PADDINGS.index(call.values["padding_mode"])]
        self.struct = self.kernels.struct(fields)

    def launch(self, name: str, items: int, *arguments: object) -> None:
        self.kernels.launch(name, items, self.struct, *arguments)


def forward(call: Call, output: Array) -> None:
    refuse_cpu_options(call)
    if output.size:
        job = Sampling(call)
        job.launch(
            "sample", job.batch * job.groups * job.points, call.read("input"), job.grid, output
        )


def backward(call: Call, grad_input: Array | None, grad_grid: Array | None) -> None:
    refuse_cpu_options(call)
    if not call.arrays["grid"].size:
        if grad_input is not None:
            grad_input.fill(0)
        return
    job, grad_output = Sampling(call), call.read("gradOutput")
    # Any copy is made now, since nothing may be written before memory runs out.
    image = None if grad_grid is None else call.read("input")
    if grad_input is not None:
        input_gradient(call, job, grad_output, grad_input)
    if grad_grid is not None:
        job.launch("sample_slopes", job.batch * job.points, image, job.grid, grad_output, grad_grid)


def band_size(job: Sampling) -> tuple[int, int]:
    """The samples and rows whose cells and sums fit in the scratch memory: one row at least."""
    cell_bytes, sum_bytes = 4 + SLOTS * job.kernels.index_bytes, 8 * SUM_WORDS * job.planes
    rows = kernels.SCRATCH_BYTES // ((job.width + 1) * (cell_bytes + sum_bytes))
    samples = rows // (job.height + 1)
    return min(max(samples, 1), job.batch), min(max(rows - 1, 1), job.height)


def input_gradient(call: Call, job: Sampling, grad_output: Array, grad_input: Array) -> None:
    most_samples, most_rows = band_size(job)
    most_cells = most_samples * (most_rows + 1) * (job.width + 1)
    counts = call.cupy.empty(most_cells + 1, np.uint32)
    slots = call.cupy.empty(SLOTS * most_cells, job.kernels.word)
    # Only the sums around crowded cells are ever touched.
    sums = call.cupy.empty((most_samples, job.planes, most_rows, job.width, SUM_WORDS), np.uint64)
    for first, top in product(range(0, job.batch, most_samples), range(0, job.height, most_rows)):
        samples, rows = min(most_samples, job.batch - first), min(most_rows, job.height - top)
        cells, points = samples * (rows + 1) * (job.width + 1), samples * job.points
        fields = [*job.kernels.divisor(rows), first, samples, top, cells, sum_bits(job.points)]
        band = job.kernels.struct(fields), job.grid
        counts.fill(0)
        job.launch("sample_file", points, *band, counts, slots)
        for phase in (CLEAR, BOUND, ADD):
            job.launch(
                "sample_scatter", job.groups * points, *band, phase, grad_output, counts, sums
            )
        pixels = samples * job.groups * rows * job.width
        job.launch("sample_gather", pixels, *band, grad_output, counts, slots, sums, grad_input)
