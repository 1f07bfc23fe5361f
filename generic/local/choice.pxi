"""Picks the algorithm for a pass of a locally connected layer.

It counts what each algorithm does at one output position, multiplies by a table of nanoseconds, and
takes the least sum. `python -m benchmarks.fit_local_costs` fits the table.
"""

from .common cimport State, ceil_div, idx, real
from .local cimport (
    FASTEST_IN_LANES, POSITIONS_IN_LANES, SAMPLES_IN_LANES, TAPS_IN_LANES, LocalAlgorithm,
    LocalLayer, LocalLayouts, LocalPass,
)

include "local_kernels.pxi"


# The kinds of work. Most are counted in vectors, so that one table serves every vector width.
cdef enum:
    PRODUCTS  # multiply-adds
    WEIGHTS
    WINDOWS  # the reads of the ring
    RESULTS  # what is moved to or from y
    PIXELS  # what is moved to or from the input
    STRIPS  # the rows of either array that this takes
    FILTERS
    CALLS
    KINDS_OF_WORK


cdef enum:
    MOST_FOR_TAPS = 12  # The largest batch whose patches stay in L1 for long enough.


# By pass, algorithm and kind of work. They were fitted on Zen 3 with AVX2, in float32.
cdef double LOCAL_COSTS[3][3][KINDS_OF_WORK]
LOCAL_COSTS = [
    [  # forward
        [0.12, 0.178, 0.408, 1.96, 1.61, 2.08, 0, 14],
        [0.169, 0.568, 1.16, 0.514, 0.969, 2.81, 1.09, 2.51],
        [0.187, 1.45, 0.183, 1.68, 2.18, 7.24, 0, 2.66],
    ],  # loses 0.8%, and at worst 22%
    [  # backward
        [0.104, 0.212, 0.993, 1.23, 2.03, 2.23, 0, 20],
        [0.212, 0.471, 1.61, 0.0891, 0.504, 2.58, 1.1, 4.42],
        [0.202, 1.5, 1.32, 1.6, 3.28, 3.59, 0, 6.64],
    ],  # loses 1.3%, and at worst 48%
    [  # accumulate
        [0.151, 0.0801, 1.19, 2.18, 1.43, 1.79, 3.61, 51],
        [0.189, 0.67, 1.02, 0.3, 0.606, 1.64, 1.77, 2.27],
        [0.164, 2.73, 0.261, 2.05, 2.22, 6.82, 0, 1.66],
    ],  # loses 1.0%, and at worst 16%
]


cdef bint suits(LocalAlgorithm algorithm, const LocalLayer* layer, idx batch) noexcept nogil:
    if algorithm == POSITIONS_IN_LANES:
        return (max(layer.x.pad, layer.x.pad_end) < layer.x.kernel
                and max(layer.x.kernel, layer.x.stride) <= POSITIONS_WIDEST
                and layer.filter <= POSITIONS_LONGEST)
    return algorithm == SAMPLES_IN_LANES or algorithm == TAPS_IN_LANES and batch <= MOST_FOR_TAPS


cdef void count_work(
    double* work, LocalAlgorithm algorithm, const LocalLayer* layer, idx batch,
    const LocalLayouts* layouts, idx lanes,
) noexcept nogil:
    cdef double blocks = ceil_div(batch, LOCAL_SAMPLES), outputs = layer.outputs
    cdef double taps = layer.filter, samples = batch, width = layer.x.out
    cdef double rows = <double>layer.z.size * layer.y.size / layer.z.out / layer.y.out
    cdef double pixels = rows * layer.inputs * layer.x.size / width
    cdef bint planar = layouts.input.position == 1
    work[STRIPS] = (rows * layer.inputs + outputs) * batch / width if planar else 0
    work[FILTERS], work[CALLS] = outputs * blocks, blocks
    if algorithm == SAMPLES_IN_LANES:
        samples = ceil_div(batch, lanes)
        work[WINDOWS], work[PIXELS] = taps * samples, pixels * samples
    elif algorithm == TAPS_IN_LANES:
        taps = ceil_div(layer.filter, lanes)
        work[WINDOWS] = samples * (layer.filter // layer.x.kernel) * ceil_div(layer.x.kernel, lanes)
        work[PIXELS], work[CALLS] = pixels * samples / (lanes if planar else 1), samples
    else:
        blocks *= ceil_div(layer.x.out, lanes) / width
        samples *= ceil_div(layer.x.out, lanes) / width
        work[WINDOWS], work[PIXELS] = taps * samples, pixels * batch / lanes
        work[FILTERS], work[CALLS] = outputs * blocks, samples
    work[PRODUCTS], work[WEIGHTS] = outputs * taps * samples, outputs * taps * blocks
    if algorithm != POSITIONS_IN_LANES:  # The others pay by the byte, and this by the transpose.
        work[WEIGHTS] *= sizeof(real) * (lanes / 32.0 if algorithm == TAPS_IN_LANES else 0.25)
    work[RESULTS] = outputs * samples


cdef LocalAlgorithm fastest_algorithm(
    const State* state, const LocalLayer* layer, idx batch, const LocalLayouts* layouts,
    LocalPass kind,
) noexcept nogil:
    cdef idx lanes = local_lanes_kernels(state.isa).lanes
    cdef double work[KINDS_OF_WORK]
    cdef double cost, least = 0
    cdef int algorithm, best = 0, i
    for algorithm in range(<int>FASTEST_IN_LANES):
        if suits(<LocalAlgorithm>algorithm, layer, batch):
            count_work(work, <LocalAlgorithm>algorithm, layer, batch, layouts, lanes)
            cost = 0
            for i in range(KINDS_OF_WORK):
                cost += work[i] * LOCAL_COSTS[<int>kind][algorithm][i]
            if algorithm == 0 or cost < least:
                best, least = algorithm, cost
    return <LocalAlgorithm>best
