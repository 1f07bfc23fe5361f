"""Picks the algorithm with the fewest estimated cycles, which only the shape sets.

The weights are a least-squares fit to the times of 500 random shapes on Zen 3. Those for
strides, folding and float64 are then adjusted to single profiles and `benchmarks algorithms`.
"""

from libc.math cimport INFINITY

from .common cimport (
    THNN_CONVOLUTION_AUTO, THNN_CONVOLUTION_DIRECT, THNN_CONVOLUTION_MM,
    THNN_CONVOLUTION_VIRTUAL_MM, THNN_CONVOLUTION_WINOGRAD, Axis, ceil_div, idx,
)

include "col2im.pxi"
include "geometry.pxi"
include "job.pxi"
include "source_packing.pxi"
include "winograd_tiles.pxi"


cdef struct Choice:
    int exact  # also what Winograd's algorithm falls back on
    bint winograd
    idx reach[3]  # Winograd's


cdef inline double gemm_cycles(double vector_products) noexcept nogil:
    return 0.59 * vector_products


cdef double source_phases(const AxisSweep* sweep, idx reach) noexcept nogil:
    cdef idx phases = 1 if sweep.backward else stride_phases(sweep)
    return min(sweep.axis.kernel, phases * ceil_div(full_reach(sweep), reach))


cdef double target_phases(const ConvJob* job) noexcept nogil:
    if not job.sweeps[0].backward:
        return 1
    return <double>stride_phases(&job.sweeps[0]) * stride_phases(&job.sweeps[1]) * stride_phases(&job.sweeps[2])


cdef inline bint is_strided(const ConvJob* job) noexcept nogil:
    return job.sweeps[2].axis.stride > 1


cdef inline double stride_cost(const ConvJob* job) noexcept nogil:
    """What a stride adds to copying a row. A stride of 2 adds less if the row fills a vector."""
    if job.sweeps[2].axis.stride == 2 and job.sweeps[2].axis.size >= 2 * job.gemm.lanes:
        return 0.55
    return is_strided(job)


cdef double col2im_cycles(const ConvJob* job) noexcept nogil:
    cdef double lanes = job.gemm.lanes, weights = <double>job.sources * job.targets * job.taps
    cdef idx columns = job.sweeps[2].axis.out
    cdef idx volume = job.sweeps[0].axis.out * job.sweeps[1].axis.out * columns
    cdef idx box = volume * min(job.batch, max(1, SMALL_BOX // volume))
    cdef double positions = <double>job.batch * volume
    cdef double blocks = min(<double>job.targets, max(1.0, pieces_wanted(job) * box / positions))
    cdef double added = (1.7 if is_strided(job) else 1.7 / lanes) + 10.0 / columns
    return (
        1.2 * gemm_cycles(positions * weights / box * ceil_div(box, job.gemm.lanes))
        + positions * (job.taps * job.targets * added + 10 * job.sources / lanes)
        + (55 + 85 * blocks) * job.batch * job.taps + 1.5 * weights
        + 0.3 * job.batch * job.targets * job.target_volume
    )


cdef double lowering_cycles(const ConvJob* job, int algorithm, bint for_weights) noexcept nogil:
    if algorithm == THNN_CONVOLUTION_MM and suits_col2im(job):
        return col2im_cycles(job)
    cdef bint backward = job.sweeps[0].backward
    cdef idx lanes = job.gemm.lanes
    cdef idx rows = grid_length(&job.sweeps[1]), columns = grid_length(&job.sweeps[2])
    cdef double frames = job.positions / rows / columns, phases = target_phases(job)
    cdef double depth = <double>job.sources * job.taps, weights = depth * job.targets
    cdef double packed = frames * job.sources
    cdef idx reach[3]
    cdef int i
    lowering_reach(job, algorithm, reach)
    for i in range(3):
        packed *= source_phases(&job.sweeps[i], reach[i])
    cdef double pitch = columns + reach[2] - 1, height = rows + reach[1] - 1
    cdef double copy = (3.0 if for_weights else 4.2) * (1 + stride_cost(job) * (not backward))
    cdef double cycles = packed * height * (copy * pitch / lanes + 10)
    if not for_weights:
        cycles += weights * (9.0 / lanes + 3.7 * (backward and job.taps > 1))
        cycles += 1.4 * job.positions * job.targets * phases * stride_cost(job) * backward

    cdef double vectors = ceil_div(job.targets, lanes)
    if algorithm == THNN_CONVOLUTION_VIRTUAL_MM:
        cycles += gemm_cycles(job.positions * depth * max(vectors, 1.3))
        if for_weights:
            return cycles + 8 * job.positions * vectors + 2.6 * weights
        return cycles + job.positions * phases * (5.4 * vectors + 14)

    cdef idx line = columns if reach[2] > 1 else rows * columns
    vectors = job.positions / line * ceil_div(line, lanes)
    if for_weights:
        return (cycles + gemm_cycles(vectors * weights) + 4 * frames * weights
                + 3 * job.positions * job.targets / lanes + 15000)
    cdef double run = (frames * height - reach[1] + 1) * pitch / lanes
    if is_strided(job) and backward or line < lanes or vectors * depth > run * (depth + 10 * phases):
        vectors = max(run, 1.0)
        cycles += (8 if is_strided(job) and backward else 14) * frames * rows * job.targets * phases
    return cycles + vectors * (0.96 * gemm_cycles(weights) + 0.4 * depth
                               + 3.9 * job.targets * phases)


cdef double winograd_cycles(const ConvJob* job, idx* reach, bint for_weights) noexcept nogil:
    """Also picks the reach along each axis that needs the fewest products."""
    cdef double tiles = job.batch, frames = job.batch, phases, count, best_phases = 0, best_count = 0
    cdef double sources = job.sources, targets = job.targets * target_phases(job), busy = 1
    cdef const Axis* axis
    cdef AxisSweep sweep
    cdef idx length
    cdef int i
    for i in range(3):
        sweep = winograd_sweep(job, i)
        if i and (sweep.axis.dilation > sweep.dilation_phases and sweep.axis.kernel > 1
                  or sweep.dilation_phases > min(sweep.axis.size, sweep.axis.out)):
            return INFINITY
        for length in range(1, (min(full_reach(&sweep), POINTS - 1) if i else 1) + 1):
            phases = source_phases(&sweep, length)
            count = ceil_div(grid_length(&sweep), POINTS + 1 - length if i else 1)
            if length == 1 or phases * count <= best_phases * best_count:
                reach[i], best_phases, best_count = length, phases, count
        tiles *= best_count * sweep.dilation_phases
        frames *= sweep.dilation_phases if i else best_count
        sources *= best_phases
        if i and best_phases == 2 and sweep.axis.kernel % 2 and not for_weights:
            busy *= 1 - 0.5 / POINTS  # see short_lanes
    # Sums over more channels than this can drift beyond the promised accuracy.
    if reach[1] == 1 and reach[2] == 1 or sources > 8192 and not for_weights:
        return INFINITY

    cdef double target_groups = ceil_div(<idx>targets, job.gemm.lanes)
    cdef double groups = ceil_div(<idx>sources, job.gemm.lanes) + target_groups
    cdef double filters = sources * target_groups
    cdef double cycles = POINTS * POINTS * (
        tiles * (gemm_cycles(busy * filters) + (7.3 if POINTS == 6 else 11) * groups)
        + (15 if for_weights else 5.7) * filters
    ) + 650 * groups * frames + (25000 if for_weights else 12000)
    for i in range(1, 3):
        # The last positions need repair if a stride leaves them out of every window.
        axis = &job.sweeps[i].axis
        length = (axis.out - 1) * axis.stride + axis.kernel - axis.pad
        if job.sweeps[i].backward and length < axis.size:
            cycles += (job.positions / grid_length(&job.sweeps[i]) * sources * reach[1] * reach[2]
                       * (25 + 0.7 * target_groups))
    if sweep.dilation_phases > 1:
        cycles += 2 * job.positions * (sources + targets)
    count = targets if job.sweeps[0].backward else sources
    if grid_length(&sweep) <= job.gemm.lanes:  # Such rows are copied one element at a time.
        count *= 2
    cycles += 2 * stride_cost(job) * job.positions * count
    if not for_weights and (job.sweeps[0].backward or sources > job.sources):
        cycles += 3.8 * sources * targets * reach[1] * reach[2]
    return cycles


cdef Choice choose(const ConvJob* job, int asked, bint for_weights) noexcept nogil:
    cdef Choice choice = Choice(exact=asked, winograd=False, reach=[1, 1, 1])
    cdef double cycles, least = INFINITY
    cdef int algorithm
    if asked != THNN_CONVOLUTION_AUTO and asked != THNN_CONVOLUTION_WINOGRAD:
        return choice
    choice.exact = THNN_CONVOLUTION_DIRECT
    if asked == THNN_CONVOLUTION_AUTO and job.cycles < 200:  # too small to repay the estimates
        return choice
    for algorithm in range(THNN_CONVOLUTION_DIRECT, THNN_CONVOLUTION_VIRTUAL_MM + 1):
        cycles = lowering_cycles(job, algorithm, for_weights)
        if cycles < least:
            choice.exact, least = algorithm, cycles
    cycles = winograd_cycles(job, choice.reach, for_weights)
    choice.winograd = cycles < (INFINITY if asked == THNN_CONVOLUTION_WINOGRAD else least)
    return choice
