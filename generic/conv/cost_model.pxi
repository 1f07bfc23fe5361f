"""Picks the algorithm with the least estimated time, for a shape and a vector length.

An estimate is linear: it counts how often an algorithm does each thing in `Features`, and
multiplies each count by its cost. The thread count plays no part, so that it cannot change a
result's bits. The depthwise algorithms have no estimate: they are taken if they suit.
"""

from libc.math cimport INFINITY, ceil
from libc.string cimport memcmp, memset

from .common cimport (
    THNN_CONVOLUTION_AUTO, THNN_CONVOLUTION_DIRECT, THNN_CONVOLUTION_MM,
    THNN_CONVOLUTION_VIRTUAL_MM, THNN_CONVOLUTION_WINOGRAD, Axis, Layout, ceil_div, idx,
    is_channels_last, is_planar, real,
)
from .convolution cimport BACKWARD, PARAMETERS

include "col2im.pxi"
include "costs.pxi"
include "depthwise.pxi"
include "depthwise_3x3.pxi"
include "depthwise_rows.pxi"
include "geometry.pxi"
include "gradient.pxi"
include "job.pxi"
include "lowering.pxi"
include "pointwise.pxi"
include "pointwise_gradient.pxi"
include "row_pairs.pxi"
include "source_packing.pxi"
include "winograd_plan.pxi"
include "winograd_tiles.pxi"


cdef enum:
    TINY_CYCLES = 200  # A smaller job would not repay the estimates.
    FEWEST_TALL_TARGETS = 8  # The results of fewer are often small by chance, which trips a guard.
    LONGEST_FLAT = 5  # the longest reach that flat tiles have kernels for
    DEEPEST_WINOGRAD = 8192  # Sums over more channels drift beyond the promised accuracy.


cdef double source_phases(const AxisSweep* sweep, idx reach) noexcept nogil:
    cdef idx phases = 1 if sweep.backward else stride_phases(sweep)
    return min(sweep.axis.kernel, phases * ceil_div(full_reach(sweep), reach))


cdef double target_phases(const ConvJob* job) noexcept nogil:
    if job.direction != BACKWARD:
        return 1
    return (<double>stride_phases(&job.sweeps[0]) * stride_phases(&job.sweeps[1])
            * stride_phases(&job.sweeps[2]))


cdef double array_vectors(const ConvJob* job) noexcept nogil:
    """How many vectors one group's source and target fill."""
    cdef double inputs = job.batch, outputs = job.batch
    cdef int i
    for i in range(3):
        inputs *= job.sweeps[i].axis.size
        outputs *= job.sweeps[i].axis.out
    if job.direction == BACKWARD:
        inputs, outputs = outputs, inputs
    return (inputs * job.sources + outputs * job.targets) / job.gemm.lanes


cdef inline bint has_strided_rows(const ConvJob* job) noexcept nogil:
    """Whether rows are copied an element at a time. Shuffles serve long ones at a stride of 2."""
    cdef const Axis* axis = &job.sweeps[2].axis
    return axis.stride > 2 or axis.stride == 2 and axis.size < 2 * job.gemm.lanes


cdef void count_col2im(Features* f, const ConvJob* job) noexcept nogil:
    cdef idx lanes = job.gemm.lanes, columns = job.sweeps[2].axis.out
    cdef idx volume = job.sweeps[0].axis.out * job.sweeps[1].axis.out * columns
    cdef idx box = volume * min(job.batch, max(1, SMALL_BOX // volume))
    cdef double positions = <double>job.batch * volume, added = positions * job.taps * job.targets
    cdef double pieces = min(pieces_wanted(job), <idx>FEW_PIECES)
    cdef double blocks = min(<double>job.targets, max(1.0, pieces * box / positions))
    f.col2im_multiply_adds = added * job.sources / box * ceil_div(box, lanes)
    f.col2im_scatters, f.copied_rows = blocks * job.batch * job.taps, added / columns
    f.strided_elements = added * (job.sweeps[2].axis.stride > 1)
    f.moved_vectors = (positions * job.sources + added - f.strided_elements) / lanes


cdef void count_pointwise(Features* f, const ConvJob* job) noexcept nogil:
    cdef idx planes = job.sources, others = job.targets, lanes = job.gemm.lanes
    cdef double vectors = <double>job.batch * ceil_div(job.sweeps[2].axis.size, lanes)
    cdef double weights = <double>job.sources * job.targets
    if job.direction != PARAMETERS:
        f.multiply_adds, f.source_loads = vectors * weights, vectors * job.sources
        f.moved_vectors = vectors * job.targets + weights / lanes
        f.transposed_vectors = weights / lanes * (job.direction == BACKWARD)
        return
    if has_targets_in_panels(job):
        planes, others, f.transposed_vectors = others, planes, weights / lanes
    f.multiply_adds = job.positions * ceil_div(planes, lanes) * others
    f.narrow_multiply_adds = f.multiply_adds * (planes <= lanes)
    f.transposed_vectors += job.positions * ceil_div(planes, lanes)


cdef void count_lowering(Features* f, const ConvJob* job, Algorithm algorithm) noexcept nogil:
    cdef bint backward = job.direction == BACKWARD, gradient = job.direction == PARAMETERS
    cdef idx lanes = job.gemm.lanes
    cdef idx rows = grid_length(&job.sweeps[1]), columns = grid_length(&job.sweeps[2])
    cdef double frames = job.positions / rows / columns, phases = target_phases(job)
    cdef double depth = <double>job.sources * job.taps, weights = depth * job.targets
    cdef double outputs = job.positions * job.targets * phases
    cdef idx reach[3]
    cdef int i
    lowering_reach(job, algorithm, reach)
    cdef double pitch = columns + reach[2] - 1, height = rows + reach[1] - 1
    f.copied_rows = frames * job.sources * height
    for i in range(3):
        f.copied_rows *= source_phases(&job.sweeps[i], reach[i])
    if gradient:  # Each block of target planes reads the source again.
        f.copied_rows *= ceil_div(job.targets, TARGET_BLOCK)
    f.moved_vectors = f.copied_rows * pitch / lanes
    f.strided_elements = has_strided_rows(job) * (outputs if backward else f.copied_rows * pitch)
    if packs_whole_axis(job, algorithm, 2, reach):
        f.copied_rows, f.strided_elements = f.copied_rows / job.sweeps[2].step, 0
    f.reordered_weights = weights * (backward and job.taps > 1 and algorithm != IMPLICIT_GEMM)
    f.transposed_vectors = weights / lanes * (backward and job.taps == 1)
    if algorithm == IMPLICIT_GEMM:
        f.multiply_adds = job.positions * depth * ceil_div(job.targets, lanes)
        f.narrow_multiply_adds = f.multiply_adds * (job.targets <= lanes)
        f.transposed_vectors = job.positions * phases * ceil_div(job.targets, lanes)
        if backward or gradient:
            f.transposed_vectors += weights / lanes
        else:  # A forward pass transposes its filters in cache.
            f.moved_vectors += weights / lanes
        f.copied_rows += job.positions * phases * (not gradient)
        return

    cdef idx line = columns if reach[2] > 1 else rows * columns
    cdef double vectors = job.positions / line * ceil_div(line, lanes)
    # Like multiply_direct, this asks whether a box is better taken as one run with its halo.
    cdef double run = (frames * height - reach[1] + 1) * pitch / lanes
    if not gradient and (backward and job.sweeps[2].axis.stride > 1 or line < lanes
                         or vectors * depth > run * (depth + SCATTER_DEPTH * phases)):
        vectors = max(run, 1.0)
        f.copied_rows += outputs / columns
    f.multiply_adds = vectors * weights
    f.distant_multiply_adds = f.multiply_adds * (has_large_filters(job) and not gradient)
    f.dot_multiply_adds = f.multiply_adds * gradient
    f.narrow_multiply_adds = f.multiply_adds * (job.targets == 1 and not gradient)
    f.moved_vectors += vectors * job.targets * phases + weights / lanes * (not gradient)
    f.source_loads, f.dot_products = vectors * depth * (not gradient), frames * weights * gradient


cdef bint count_winograd(
    Features* f, const ConvJob* job, TileShape* shape, idx limit
) noexcept nogil:
    """Given the points, picks the reaches up to `limit` that need the fewest multiplications.

    Returns False if none will do.
    """
    cdef bint backward = job.direction == BACKWARD, gradient = job.direction == PARAMETERS
    cdef bint flat = shape.rows == 1
    cdef double tiles = job.batch, frames = job.batch
    cdef double phases, count, best_phases = 0, best_count = 0
    cdef double sources = job.sources, targets = job.targets * target_phases(job), busy = 1
    cdef double repairs = 0
    cdef idx* reach = &shape.reach[0]
    cdef AxisSweep sweep
    cdef const Axis* axis = &sweep.axis
    cdef idx length, points, shortest, longest
    cdef int i
    for i in range(3):
        sweep = winograd_sweep(job, shape, i)
        points = points_across(shape) if i == 2 else shape.rows if i else shape.depth_points
        if (i and axis.dilation > sweep.dilation_phases and axis.kernel > 1
                or sweep.dilation_phases > min(axis.size, axis.out)):
            return False
        shortest = 1 if i or points == 1 else 3
        longest = min(full_reach(&sweep), points - 1, limit) if i and points > 1 else shortest
        if i == 2 and flat:
            shortest, longest = max(2, points + 1 - LONGEST), min(longest, <idx>LONGEST_FLAT)
        if longest < shortest:
            return False
        for length in range(shortest, longest + 1):
            phases = source_phases(&sweep, length)
            count = ceil_div(grid_length(&sweep), points + 1 - length)
            if length == shortest or phases * count <= best_phases * best_count:
                reach[i], best_phases, best_count = length, phases, count
        tiles *= best_count * sweep.dilation_phases
        frames *= sweep.dilation_phases * (1 if i else best_count * points)
        sources *= best_phases
        if i and points > 1 and best_phases == 2 and axis.kernel % 2 and not gradient:
            busy *= 1 - 0.5 / points  # Half of the channels skip the last point.
        # The last positions need repair if a stride leaves them out of every window.
        if i and backward and (axis.out - 1) * axis.stride + axis.kernel - axis.pad < axis.size:
            repairs += job.positions / grid_length(&job.sweeps[i])
    if reach[1] == 1 and reach[2] == 1 or sources > DEEPEST_WINOGRAD and not gradient:
        return False

    # Under fewer than 3 taps, a tall tile saves little and has the largest rounding error.
    if shape.rows > POINTS and (reach[1] < 3 or targets < FEWEST_TALL_TARGETS and not gradient):
        return False

    cdef double lanes = job.gemm.lanes, slots = reach[0] * reach[1] * reach[2]
    cdef double source_blocks = ceil(sources / lanes), target_blocks = ceil(targets / lanes)
    cdef bint planar_source = is_planar(job.source_layout)
    cdef bint planar_target = is_planar(job.target_layout)
    if not planar_source:
        source_blocks = sources / job.sources * ceil(job.sources / lanes)
    if not planar_target:
        target_blocks = target_phases(job) * ceil(job.targets / lanes)
    cdef double filters = sources * target_blocks, blocks = source_blocks + target_blocks
    cdef double planar_blocks = planar_source * source_blocks + planar_target * target_blocks
    points = shape.depth_points * shape.rows * points_across(shape)
    f.multiply_adds = (tiles * busy * points + repairs * slots) * filters
    f.narrow_multiply_adds = f.multiply_adds * (target_blocks == 1)
    f.tile_points = tiles * points * blocks
    cdef bint phased = sources > job.sources and (planar_source or job.sweeps[2].axis.stride > 1)
    f.phased_points = tiles * points * (source_blocks * phased
                                        + planar_target * target_blocks * (targets > job.targets))
    f.long_points = f.tile_points * (POINTS - 6 + (shape.rows > POINTS) * (1 + gradient))
    f.depth_points = f.tile_points * (shape.depth_points > 1)
    f.winograd_frames, f.winograd_calls = frames * planar_blocks, 1
    cdef double bytes_ = points * filters * lanes * sizeof(real)
    cdef bint share = shares_filters(job, shape.depth_points, tiles, bytes_)
    if gradient:
        f.filter_points, f.guarded_taps = filters * points, filters * slots
    elif not keeps_transformed(job, tiles, bytes_):
        f.filter_points = filters * points * (1 if share else ceil(tiles / LARGE_TILE_BOX))
        if busy == 1 and can_fuse(job, shape.rows, reach, tiles, sources):
            f.filter_points /= 2  # They never leave L1.
    if not (gradient or job.constant_weight):
        f.reordered_weights = sources * targets * slots * (sources * slots > job.sources * job.taps
                                                           or backward)
    f.strided_elements = job.positions * (
        has_strided_rows(job) * (targets * planar_target if backward else sources * planar_source)
        + (sweep.dilation_phases > 1) * (sources * planar_source + targets * planar_target)
    )
    return True


cdef void count_row_pairs(Features* f, const ConvJob* job) noexcept nogil:
    cdef PairedAxis deep = paired_axis(job, 0), down = paired_axis(job, 1)
    cdef Axis across = paired_axis(job, 2).axis
    cdef double points = deep.points * down.points
    cdef double rows = points * job.batch * deep.tiles * down.tiles
    cdef double channels = job.sources * deep.parts * down.parts, depth = channels * across.kernel
    cdef double vectors = ceil_div(across.out, job.gemm.lanes)
    cdef double halo = ceil_div((across.kernel - 1) * across.dilation, job.gemm.lanes)
    f.multiply_adds = rows * vectors * depth * job.targets
    f.source_loads = rows * vectors * depth
    f.row_points = rows * ((vectors + halo) * channels + vectors * job.targets)
    f.copied_rows = rows * (channels + job.targets)
    f.reordered_weights = points * depth * job.targets * (not job.constant_weight)
    f.winograd_calls = 1


cdef double price(const Features* f, const ConvJob* job) noexcept nogil:
    cdef const double* counts = <const double*>f
    cdef const double* costs = <const double*>costs_of(job.gemm)
    cdef double time = 0
    cdef size_t i
    for i in range(sizeof(Features) // sizeof(double)):
        time += counts[i] * costs[i]
    return time


cdef inline bint can_transform_depth(const ConvJob* job) noexcept nogil:
    cdef const Axis* axis = &job.sweeps[0].axis
    return axis.kernel == 3 and axis.stride == 1


cdef inline bint suits_flat_tiles(const ConvJob* job) noexcept nogil:
    return job.direction != PARAMETERS and has_no_planar_side(job)


cdef double estimate(
    Features* f, const ConvJob* job, Algorithm algorithm, TileShape* shape
) noexcept nogil:
    """Fills in the features and returns the time, or infinity if the algorithm does not apply.

    Winograd's also fills in the shape.
    """
    memset(f, 0, sizeof(Features))
    if algorithm == COL2IM:
        count_col2im(f, job)
    elif algorithm == ROW_PAIRS:
        count_row_pairs(f, job)
    elif algorithm == POINTWISE:
        count_pointwise(f, job)
    elif algorithm != WINOGRAD:
        count_lowering(f, job, algorithm)
    if algorithm != WINOGRAD:
        return price(f, job)
    cdef double time, least = INFINITY
    cdef Features counts
    cdef TileShape tried
    cdef int[5] depth_points = [1, 1, 1, 4, 6], rows = [1, POINTS, MOST_POINTS, POINTS, POINTS]
    cdef idx limit
    cdef int i
    for i in range(not suits_flat_tiles(job), 5 if can_transform_depth(job) else 3):
        tried.depth_points, tried.rows = depth_points[i], rows[i]
        # Shorter reaches take more multiplications, but their larger tiles take fewer transforms.
        # They must win by a fifth, as the price of a point includes copies that they do not spare.
        limit = LONGEST
        while limit >= 3:
            memset(&counts, 0, sizeof(Features))
            if not count_winograd(&counts, job, &tried, limit):
                break
            time = price(&counts, job) * (1 if limit == LONGEST else 1.25)
            if time < least:
                f[0], shape[0], least = counts, tried, time
            limit = max(tried.reach[1], tried.reach[2]) - 1
    return price(f, job) if least < INFINITY else INFINITY


cdef Algorithm algorithm_for(const ConvJob* job, int asked) noexcept nogil:
    """What a THNN_CONVOLUTION_ value means for a job that is not depthwise. AUTO means DIRECT."""
    cdef Features features
    cdef TileShape shape
    if asked == THNN_CONVOLUTION_WINOGRAD:
        if suits_row_pairs(job) and (estimate(&features, job, ROW_PAIRS, NULL)
                                     < estimate(&features, job, WINOGRAD, &shape)):
            return ROW_PAIRS
        return WINOGRAD
    if asked == THNN_CONVOLUTION_VIRTUAL_MM:
        return IMPLICIT_GEMM
    if asked == THNN_CONVOLUTION_MM and suits_col2im(job):
        return COL2IM
    if suits_pointwise(job) and (job.direction != PARAMETERS or asked == THNN_CONVOLUTION_MM):
        return POINTWISE
    return IM2COL if asked == THNN_CONVOLUTION_MM else DIRECT


cdef bint suits_winograd_in_place(const ConvJob* job, const Request* request) noexcept nogil:
    """Whether Winograd's algorithm can do without planar copies of the arrays."""
    if gathers_source(request.convolution) and is_planar(request.source):
        return False
    if is_all_planar(request):
        return True
    if job.direction == PARAMETERS or is_sequence(&request.window) and not suits_flat_tiles(job):
        return False
    if is_planar(request.target):
        return not memcmp(&request.residual, &request.target, sizeof(Layout))
    return is_channels_last(request.residual) and not leaves_gaps(job)


cdef inline double copying_time(const ConvJob* job) noexcept nogil:
    """Of one group's planar copies."""
    return costs_of(job.gemm).transposed_vectors * array_vectors(job)


cdef double repeated_time(const Features* f, const ConvJob* job) noexcept nogil:
    """What a second thread adds to Winograd's work. The choice counts it on any number of threads.

    Either both transform all the filters, or both transform tiles of the same box.
    """
    cdef const Features* costs = costs_of(job.gemm)
    if job.direction == PARAMETERS:
        return 0
    return min(f.filter_points * costs.filter_points, f.tile_points * costs.tile_points)


cdef struct Choice:
    Algorithm algorithm
    Algorithm fallback  # the cheapest one that is not Winograd's
    bint in_place  # whether the algorithm works on the arrays, and not on planar copies
    TileShape shape


cdef Choice choose(const ConvJob* job, const Request* request, int asked) noexcept nogil:
    cdef Choice choice
    cdef bint automatic = asked == THNN_CONVOLUTION_AUTO
    cdef bint gathers = gathers_source(request.convolution)
    cdef bint winograd = asked == THNN_CONVOLUTION_WINOGRAD or automatic and gathers
    cdef double time, least = INFINITY, fixed = costs_of(job.gemm).winograd_calls
    cdef Features features
    cdef int candidate
    choice.algorithm = choice.fallback = DIRECT
    choice.shape.rows = 0
    choice.in_place = is_all_planar(request) and not gathers
    if suits_depthwise_rows(request) and not gathers:
        choice.algorithm, choice.in_place = DEPTHWISE_ROWS, True
    elif automatic and not gathers and suits_depthwise_3x3(job):
        choice.algorithm = DEPTHWISE_3X3
    elif (automatic or asked == THNN_CONVOLUTION_DIRECT) and suits_depthwise(job):
        choice.algorithm = DEPTHWISE
    elif not winograd and (not automatic or job.cycles < TINY_CYCLES):
        choice.algorithm = algorithm_for(job, asked)
    else:
        for candidate in range(THNN_CONVOLUTION_DIRECT, THNN_CONVOLUTION_WINOGRAD):
            time = estimate(&features, job, algorithm_for(job, candidate), NULL)
            if time < least:
                choice.algorithm, least = algorithm_for(job, candidate), time
        choice.fallback, least = choice.algorithm, INFINITY if winograd else least
        if not choice.in_place and suits_winograd_in_place(job, request):
            least += copying_time(job)
        time = INFINITY
        if least > fixed:
            time = estimate(&features, job, WINOGRAD, &choice.shape)
            time += repeated_time(&features, job)
        if (least > fixed and choice.in_place and suits_row_pairs(job)
                and estimate(&features, job, ROW_PAIRS, NULL) < min(time, least)):
            choice.algorithm = ROW_PAIRS
        elif time < least:
            choice.algorithm, choice.in_place = WINOGRAD, suits_winograd_in_place(job, request)
            # Planar copies of sequences are the rows of an image, which fill other tiles too.
            if is_sequence(&request.window) and choice.shape.rows > 1:
                choice.in_place = is_all_planar(request) and not gathers
    return choice


cdef double time_of(const ConvJob* job, Choice choice) noexcept nogil:
    """One thread's nanoseconds for all the groups, with any planar copies of the arrays."""
    cdef Features features
    cdef const Features* costs = costs_of(job.gemm)
    cdef double time = 2 * costs.multiply_adds * job.positions * job.taps / job.gemm.lanes
    if choice.algorithm in (DEPTHWISE_3X3, DEPTHWISE_ROWS):
        time += costs.moved_vectors * array_vectors(job)
    elif choice.algorithm == DEPTHWISE:
        time = time * job.sources * job.targets + copying_time(job)
    else:
        time = estimate(&features, job, choice.algorithm, &choice.shape)
    return job.groups * (time + copying_time(job) * (not choice.in_place))
