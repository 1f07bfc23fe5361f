"""Picks the algorithm with the fewest estimated cycles, which only the shape sets.

An estimate is linear: it counts how often an algorithm does each thing in `Features`, and COSTS
holds the cycles of each. The costs are a least-squares fit to the times of random shapes on Zen 3
with AVX2. `KeptConvolution.features` gives the counts to a script that fits them again.
"""

from libc.math cimport INFINITY
from libc.string cimport memset

from .common cimport (
    THNN_CONVOLUTION_AUTO, THNN_CONVOLUTION_DIRECT, THNN_CONVOLUTION_MM,
    THNN_CONVOLUTION_VIRTUAL_MM, THNN_CONVOLUTION_WINOGRAD, Axis, ceil_div, idx, real,
)
from .convolution cimport BACKWARD, PARAMETERS

include "col2im.pxi"
include "depthwise.pxi"
include "depthwise_rows.pxi"
include "geometry.pxi"
include "job.pxi"
include "lowering.pxi"
include "pointwise.pxi"
include "source_packing.pxi"
include "winograd_tiles.pxi"


# How often an algorithm does each thing for one group. A *vector* is a full register of elements.
cdef struct Features:
    # Several algorithms have these.
    double multiply_adds  # of vectors, in a GEMM with planes in the lanes or in dot products
    double packed_vectors, gradient_packed_vectors  # of the source
    double copied_rows  # each of which starts a loop
    double weight_vectors, reordered_weights  # that are read, and that are moved one by one
    double strided_stores  # of single elements of the target

    double direct_multiply_adds, direct_source_loads, direct_stores
    double direct_scattered_rows, direct_strided_rows  # that go to the target through a buffer
    double dot_products, dot_output_vectors, dot_calls

    double implicit_output_vectors, implicit_positions
    double implicit_gradient_vectors, implicit_gradient_weights

    double col2im_multiply_adds, col2im_source_vectors, col2im_added_vectors, col2im_weights
    double col2im_taps, col2im_block_taps, col2im_cleared_elements

    double tile_points_float, tile_points_double  # vectors through input and output transforms
    double filter_points, gradient_filter_points  # vectors through the filter transform
    double winograd_frames, winograd_calls, winograd_gradient_calls
    double winograd_strided_elements, repaired_taps, repaired_multiply_adds


cdef Features COSTS = Features(
    multiply_adds=0.59, packed_vectors=4.2, gradient_packed_vectors=3.0, copied_rows=10,
    weight_vectors=9, reordered_weights=3.75, strided_stores=1.4,

    direct_multiply_adds=0.566, direct_source_loads=0.4, direct_stores=3.9,
    direct_scattered_rows=14, direct_strided_rows=8,
    dot_products=4, dot_output_vectors=3, dot_calls=15000,

    implicit_output_vectors=5.4, implicit_positions=14,
    implicit_gradient_vectors=8, implicit_gradient_weights=2.6,

    col2im_multiply_adds=0.708, col2im_source_vectors=10, col2im_added_vectors=1.7,
    col2im_weights=1.5, col2im_taps=55, col2im_block_taps=85, col2im_cleared_elements=0.3,

    tile_points_float=7.3, tile_points_double=11, filter_points=5.7, gradient_filter_points=15,
    winograd_frames=650, winograd_calls=12000, winograd_gradient_calls=25000,
    winograd_strided_elements=2, repaired_taps=25, repaired_multiply_adds=0.7,
)

# These shape the counts, so a linear fit cannot find them. They come from single profiles.
cdef double STRIDE_TWO_SHARE = 0.55  # of a stride's cost, if shuffles of whole vectors can serve it
cdef double NARROWEST_TILE = 1.3  # A tile of one vector waits on its sums, and costs this many.
cdef double TINY_CYCLES = 200  # A smaller job would not repay the estimates.
cdef double DEEPEST_WINOGRAD = 8192  # Sums over more channels drift beyond the promised accuracy.


cdef double source_phases(const AxisSweep* sweep, idx reach) noexcept nogil:
    cdef idx phases = 1 if sweep.backward else stride_phases(sweep)
    return min(sweep.axis.kernel, phases * ceil_div(full_reach(sweep), reach))


cdef double target_phases(const ConvJob* job) noexcept nogil:
    if job.direction != BACKWARD:
        return 1
    return (<double>stride_phases(&job.sweeps[0]) * stride_phases(&job.sweeps[1])
            * stride_phases(&job.sweeps[2]))


cdef inline double stride_share(const ConvJob* job) noexcept nogil:
    """0 for rows that are copied whole, and 1 for those copied an element at a time."""
    cdef const Axis* axis = &job.sweeps[2].axis
    if axis.stride == 2 and axis.size >= 2 * job.gemm.lanes:
        return STRIDE_TWO_SHARE
    return axis.stride > 1


cdef void count_col2im(Features* f, const ConvJob* job) noexcept nogil:
    cdef idx lanes = job.gemm.lanes, columns = job.sweeps[2].axis.out
    cdef idx volume = job.sweeps[0].axis.out * job.sweeps[1].axis.out * columns
    cdef idx box = volume * min(job.batch, max(1, SMALL_BOX // volume))
    cdef double positions = <double>job.batch * volume, added = positions * job.taps * job.targets
    f.col2im_weights = <double>job.sources * job.targets * job.taps
    f.col2im_multiply_adds = positions * f.col2im_weights / box * ceil_div(box, lanes)
    f.col2im_source_vectors, f.copied_rows = positions * job.sources / lanes, added / columns
    f.col2im_added_vectors = added if job.sweeps[2].axis.stride > 1 else added / lanes
    f.col2im_taps = <double>job.batch * job.taps
    f.col2im_block_taps = f.col2im_taps * min(<double>job.targets,
                                              max(1.0, pieces_wanted(job) * box / positions))
    f.col2im_cleared_elements = <double>job.batch * job.targets * job.target_volume


cdef void count_lowering(Features* f, const ConvJob* job, Algorithm algorithm) noexcept nogil:
    cdef bint backward = job.direction == BACKWARD, gradient = job.direction == PARAMETERS
    cdef idx lanes = job.gemm.lanes
    cdef idx rows = grid_length(&job.sweeps[1]), columns = grid_length(&job.sweeps[2])
    cdef double frames = job.positions / rows / columns, phases = target_phases(job)
    cdef double depth = <double>job.sources * job.taps, weights = depth * job.targets
    cdef idx reach[3]
    cdef int i
    lowering_reach(job, algorithm, reach)
    cdef double pitch = columns + reach[2] - 1, height = rows + reach[1] - 1
    f.copied_rows = frames * job.sources * height
    for i in range(3):
        f.copied_rows *= source_phases(&job.sweeps[i], reach[i])
    cdef double vectors = f.copied_rows * pitch / lanes * (1 + stride_share(job) * (not backward))
    if gradient:
        f.gradient_packed_vectors = vectors
    else:
        f.packed_vectors, f.weight_vectors = vectors, weights / lanes
        f.reordered_weights = weights * (backward and job.taps > 1)
        f.strided_stores = job.positions * job.targets * phases * stride_share(job) * backward

    if algorithm == IMPLICIT_GEMM:
        vectors = ceil_div(job.targets, lanes)
        f.multiply_adds = job.positions * depth * max(vectors, NARROWEST_TILE)
        if gradient:
            f.implicit_gradient_vectors = job.positions * vectors
            f.implicit_gradient_weights = weights
        else:
            f.implicit_positions = job.positions * phases
            f.implicit_output_vectors = f.implicit_positions * vectors
        return

    cdef idx line = columns if reach[2] > 1 else rows * columns
    vectors = job.positions / line * ceil_div(line, lanes)
    if gradient:
        f.multiply_adds, f.dot_products = vectors * weights, frames * weights
        f.dot_output_vectors, f.dot_calls = job.positions * job.targets / lanes, 1
        return
    # Like multiply_direct, this asks whether a box is better taken as one run with its halo.
    cdef double run = (frames * height - reach[1] + 1) * pitch / lanes
    if backward and job.sweeps[2].axis.stride > 1:
        vectors, f.direct_strided_rows = max(run, 1.0), frames * rows * job.targets * phases
    elif line < lanes or vectors * depth > run * (depth + SCATTER_DEPTH * phases):
        vectors, f.direct_scattered_rows = max(run, 1.0), frames * rows * job.targets * phases
    f.direct_multiply_adds, f.direct_source_loads = vectors * weights, vectors * depth
    f.direct_stores = vectors * job.targets * phases


cdef bint count_winograd(Features* f, const ConvJob* job, idx* reach) noexcept nogil:
    """Picks the reaches that need the fewest multiplications. Returns False if none will do."""
    cdef bint backward = job.direction == BACKWARD, gradient = job.direction == PARAMETERS
    cdef double tiles = job.batch, frames = job.batch
    cdef double phases, count, best_phases = 0, best_count = 0
    cdef double sources = job.sources, targets = job.targets * target_phases(job), busy = 1
    cdef const Axis* axis
    cdef AxisSweep sweep
    cdef idx length
    cdef int i
    for i in range(3):
        sweep = winograd_sweep(job, i)
        if i and (sweep.axis.dilation > sweep.dilation_phases and sweep.axis.kernel > 1
                  or sweep.dilation_phases > min(sweep.axis.size, sweep.axis.out)):
            return False
        for length in range(1, (min(full_reach(&sweep), POINTS - 1) if i else 1) + 1):
            phases = source_phases(&sweep, length)
            count = ceil_div(grid_length(&sweep), POINTS + 1 - length if i else 1)
            if length == 1 or phases * count <= best_phases * best_count:
                reach[i], best_phases, best_count = length, phases, count
        tiles *= best_count * sweep.dilation_phases
        frames *= sweep.dilation_phases if i else best_count
        sources *= best_phases
        if i and best_phases == 2 and sweep.axis.kernel % 2 and not gradient:
            busy *= 1 - 0.5 / POINTS  # Half of the channels skip the last point; see short_lanes.
    if reach[1] == 1 and reach[2] == 1 or sources > DEEPEST_WINOGRAD and not gradient:
        return False

    cdef double target_blocks = ceil_div(<idx>targets, job.gemm.lanes)
    cdef double blocks = ceil_div(<idx>sources, job.gemm.lanes) + target_blocks
    cdef double filter_points = POINTS * POINTS * sources * target_blocks
    f.multiply_adds, f.winograd_frames = tiles * busy * filter_points, blocks * frames
    if sizeof(real) == 4:
        f.tile_points_float = POINTS * POINTS * tiles * blocks
    else:
        f.tile_points_double = POINTS * POINTS * tiles * blocks
    if gradient:
        f.gradient_filter_points, f.winograd_gradient_calls = filter_points, 1
    else:
        f.filter_points, f.winograd_calls = filter_points, 1
        if backward or sources > job.sources:
            f.reordered_weights = sources * targets * reach[1] * reach[2]
    for i in range(1, 3):
        # The last positions need repair if a stride leaves them out of every window.
        axis = &job.sweeps[i].axis
        if backward and (axis.out - 1) * axis.stride + axis.kernel - axis.pad < axis.size:
            count = job.positions / grid_length(&job.sweeps[i])
            f.repaired_taps += count * sources * reach[1] * reach[2]
    f.repaired_multiply_adds = f.repaired_taps * target_blocks
    # Rows that do not fill a vector cost twice as much.
    count = (targets if backward else sources) * (1 + (grid_length(&sweep) <= job.gemm.lanes))
    count = stride_share(job) * count + (sweep.dilation_phases > 1) * (sources + targets)
    f.winograd_strided_elements = job.positions * count
    return True


cdef Algorithm algorithm_for(const ConvJob* job, int asked) noexcept nogil:
    """What a THNN_CONVOLUTION_ value other than AUTO means for a job that is not depthwise."""
    if asked == THNN_CONVOLUTION_WINOGRAD:
        return WINOGRAD
    if asked == THNN_CONVOLUTION_VIRTUAL_MM:
        return IMPLICIT_GEMM
    if asked == THNN_CONVOLUTION_MM and suits_col2im(job):
        return COL2IM
    if suits_pointwise(job):
        return POINTWISE
    return IM2COL if asked == THNN_CONVOLUTION_MM else DIRECT


cdef double estimate(
    Features* f, const ConvJob* job, Algorithm algorithm, idx* reach
) noexcept nogil:
    """Fills in the features and returns the cycles, or infinity if the algorithm does not apply."""
    cdef const double* counts = <const double*>f
    cdef const double* costs = <const double*>&COSTS
    cdef double cycles = 0
    cdef size_t i
    memset(f, 0, sizeof(Features))
    if algorithm == COL2IM:
        count_col2im(f, job)
    elif algorithm != WINOGRAD:
        count_lowering(f, job, algorithm)
    elif not count_winograd(f, job, reach):
        return INFINITY
    for i in range(sizeof(Features) // sizeof(double)):
        if counts[i]:  # Most are zero, and a chain of all the additions shows in a small call.
            cycles += counts[i] * costs[i]
    return cycles


cdef struct Choice:
    Algorithm algorithm
    Algorithm fallback  # the cheapest one that is not Winograd's
    idx reach[3]  # Winograd's


cdef Choice choose(const ConvJob* job, const Request* request, int asked) noexcept nogil:
    cdef Choice choice = Choice(algorithm=DIRECT, fallback=DIRECT, reach=[1, 1, 1])
    cdef bint automatic = asked == THNN_CONVOLUTION_AUTO
    cdef double cycles, least = INFINITY
    cdef Features features
    cdef int candidate
    if suits_depthwise_rows(request):
        choice.algorithm = DEPTHWISE_ROWS
    elif (automatic or asked == THNN_CONVOLUTION_DIRECT) and suits_depthwise(job):
        choice.algorithm = DEPTHWISE
    elif automatic and job.cycles < TINY_CYCLES:
        choice.algorithm = algorithm_for(job, THNN_CONVOLUTION_DIRECT)
    elif not automatic and asked != THNN_CONVOLUTION_WINOGRAD:
        choice.algorithm = algorithm_for(job, asked)
    else:
        for candidate in range(THNN_CONVOLUTION_DIRECT, THNN_CONVOLUTION_WINOGRAD):
            cycles = estimate(&features, job, algorithm_for(job, candidate), NULL)
            if cycles < least:
                choice.fallback, least = algorithm_for(job, candidate), cycles
        cycles = estimate(&features, job, WINOGRAD, choice.reach)
        least = least if automatic else INFINITY
        choice.algorithm = WINOGRAD if cycles < least else choice.fallback
    return choice
