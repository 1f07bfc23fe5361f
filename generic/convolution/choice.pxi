"""Picks the algorithm from estimates of its cycles per grid position, which only the shape sets."""


cdef struct Choice:
    int exact  # also what Winograd's algorithm falls back on
    bint winograd
    idx reach[3]  # Winograd's


cdef double source_parts(const Sweep* sweep, idx reach) noexcept nogil:
    cdef idx phases = 1 if sweep.backward else phases_of(sweep)
    return min(sweep.axis.kernel, phases * ceil_div(full_reach(sweep), reach))


cdef double exact_cycles(const Job* job, int algorithm, bint for_weights) noexcept nogil:
    cdef double lanes = job.product.lanes
    cdef double rows = grid_length(&job.sweeps[1]), columns = grid_length(&job.sweeps[2])
    cdef double depth = job.sources * job.taps, staged = job.sources
    cdef idx reach[3]
    cdef int i
    exact_reach(job, algorithm, reach)
    for i in range(3):
        staged *= source_parts(&job.sweeps[i], reach[i])
    cdef double cycles = staged * (1.5 / lanes + 8 / columns)
    if algorithm == THNN_CONVOLUTION_VIRTUAL_MM:
        return cycles + (depth + 8) * max(round_up(job.targets, job.product.lanes), 1.4 * lanes) / (2 * lanes)
    cdef double product = depth * max(job.targets, 1.5) / (2 * lanes)
    if for_weights:
        return cycles + product * (1.2 + lanes / (columns if reach[2] > 1 else rows * columns))
    return cycles + product * (1 + (reach[2] - 1) / columns) * (1 + (reach[1] - 1) / rows * (rows * columns < 100))


cdef double winograd_cycles(const Job* job, idx* reach, bint for_weights) noexcept nogil:
    """Also picks the reach along each axis that needs the fewest products."""
    cdef double lanes = job.product.lanes, tiles = job.batch, parts, count
    cdef double sources = job.sources, targets = job.targets, best_parts = 0, best_count = 0
    cdef Sweep sweep
    cdef idx length
    cdef int i
    for i in range(3):
        sweep = winograd_sweep(job.sweeps[i])
        if sweep.axis.dilation > 1 and i:
            return INFINITY
        for length in range(1, (min(full_reach(&sweep), POINTS - 1) if i else 1) + 1):
            parts = source_parts(&sweep, length)
            count = ceil_div(grid_length(&sweep), POINTS + 1 - length if i else 1)
            if length == 1 or parts * count <= best_parts * best_count:
                reach[i], best_parts, best_count = length, parts, count
        tiles *= best_count
        sources *= best_parts
        targets *= phases_of(&sweep) if sweep.backward else 1
    # Sums over more channels than this can drift beyond the promised accuracy.
    if reach[1] == 1 and reach[2] == 1 or sources > 8192 and not for_weights:
        return INFINITY
    targets = round_up(<idx>targets, job.product.lanes)
    cdef double transforms = 4.5 * (round_up(<idx>sources, job.product.lanes) + targets) / lanes
    return (POINTS * POINTS * (tiles * (sources * targets / (2 * lanes) + transforms)
                               + 3 * sources * targets / lanes) + 5000) / job.positions


cdef Choice choose(const Job* job, int asked, bint for_weights) noexcept nogil:
    cdef Choice choice = Choice(exact=asked, winograd=False, reach=[1, 1, 1])
    cdef double cycles, least = INFINITY
    cdef int algorithm
    if asked != THNN_CONVOLUTION_AUTO and asked != THNN_CONVOLUTION_WINOGRAD:
        return choice
    if asked == THNN_CONVOLUTION_AUTO and job.cycles < 500:
        choice.exact = THNN_CONVOLUTION_DIRECT
        return choice
    for algorithm in range(THNN_CONVOLUTION_DIRECT, THNN_CONVOLUTION_VIRTUAL_MM + 1):
        cycles = exact_cycles(job, algorithm, for_weights)
        if cycles < least:
            choice.exact, least = algorithm, cycles
    cycles = winograd_cycles(job, choice.reach, for_weights)
    choice.winograd = cycles < (INFINITY if asked == THNN_CONVOLUTION_WINOGRAD else least)
    return choice
