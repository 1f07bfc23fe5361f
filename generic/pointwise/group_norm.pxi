"""Instance and group normalisation, with an epilogue.

Each sample goes through the two passes of a batch normalisation of its own. Between them, the
channels of a group pool their statistics, and any scales and biases join the coefficients.
"""

from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport sqrt, sqrtl

from .channelwise cimport ChannelView, ChannelwisePlan, Modulation
from .common cimport (
    THNN_VALUE_ERROR, Layout, State, Workspace, fail, for_each, idx, real, reserve, scratch,
    threads_for,
)
from .gemm cimport (
    Epilogue, GemmKernels, epilogue_from, gemm_kernels, has_late_activation, late_steps_of,
)

include "batch_norm.pxi"
include "batch_norm_passes.pxi"
include "channel_view.pxi"


cdef enum:
    LATE_STRIP = 2048  # The late steps act on so many results at a time, which are still in L1.


cdef struct GroupNormJob:
    BatchNormJob norm  # comes first, so that a pointer to it points to this job too
    const GemmKernels* gemm
    idx group  # the channels in a group
    # The map applies all of `early`, unless it has a late activation: `late` then goes on from
    # there. Where rows are merged, their arrays are repeated to match.
    Epilogue early, late
    NormRows added  # the residual, as x
    Modulation modulation  # of this sample


cdef struct GroupNormPlan:
    BatchNormPlan sample  # Its workspace is the whole plan's.
    GroupNormJob job
    idx samples, residual_sample
    int threads  # that take whole samples
    idx share  # the bytes of the workspace that each of them has


cdef struct GroupNormRun:
    const GroupNormPlan* plan
    const real* x
    const real* residual
    real* y
    Modulation modulation
    char* workspace


cdef void guess_centres(const BatchNormJob* p) noexcept nogil:
    """Averages four scattered values, which is nearly always so close that one pass is enough."""
    cdef double[4] places = [0.146, 0.382, 0.618, 0.854]
    cdef const real* x[4]
    cdef idx c, at
    for c in range(4):
        x[c] = p.measured.x + <idx>(places[c] * p.view.positions) * p.view.input.position
    for c in range(p.view.channels):
        at = c * p.view.input.channel
        p.table[c] = (<double>x[0][at] + x[1][at] + (<double>x[2][at] + x[3][at])) / 4


cdef inline void set_coefficients(
    const GroupNormJob* job, idx c, double inverse, double offset
) noexcept nogil:
    """The offset is the channel's centre less the mean of its group."""
    cdef const BatchNormJob* p = &job.norm
    cdef double slope = inverse * (job.modulation.scale[c] if job.modulation.scale else 1)
    cdef double shift = offset * slope
    if job.modulation.scale:
        shift += job.modulation.bias[c]
    if p.layer.weight:
        slope, shift = slope * p.layer.weight[c], shift * p.layer.weight[c]
    p.table[SLOPE * p.pitch + c] = slope
    p.table[SHIFT * p.pitch + c] = shift + (p.layer.bias[c] if p.layer.bias else 0)


cdef inline void save_statistics(
    const GroupNormJob* job, idx first, double mean, double inverse
) noexcept nogil:
    if job.norm.layer.save_mean:
        job.norm.layer.save_mean[first // job.group] = mean
        job.norm.layer.save_std[first // job.group] = inverse


cdef void repair_group(const GroupNormJob* job, idx first) noexcept nogil:
    """Measures a group in long double. Its centre is 0 if a deviation could overflow."""
    cdef const BatchNormJob* p = &job.norm
    cdef long double start = p.measured.x[first * p.view.input.channel], total = 0, squares = 0
    cdef long double largest = FLT_MAX if sizeof(real) == 4 else DBL_MAX
    cdef idx count = job.group * p.view.positions, c
    for c in range(first, first + job.group):
        total += wide_sums(p, NULL, c, start).sum
    cdef long double mean = start + total / count
    for c in range(first, first + job.group):
        squares += wide_sums(p, NULL, c, mean).product
    save_statistics(job, first, mean, 1 / sqrtl(squares / count + p.layer.eps))
    for c in range(first, first + job.group):
        p.table[c] = mean if sqrtl(squares) < largest / 2 else 0
        set_coefficients(job, c, 1 / sqrtl(squares / count + p.layer.eps), p.table[c] - mean)


cdef void finish_groups(const BatchNormJob* p, idx first, idx stop) noexcept nogil:
    """Means count from the centre of the group's first channel, so an offset costs no digits."""
    cdef const GroupNormJob* job = <const GroupNormJob*>p
    cdef idx size = job.group, c
    cdef double share = 1.0 / p.view.positions, mean, variance, inverse
    cdef bint out_of_range
    cdef ChannelStatistics found
    while first < stop:
        mean = variance = 0
        for c in range(first, first + size):
            found = statistics_of(p, c, share)
            p.totals[c] = (<double>p.table[c] - p.table[first]) + found.offset
            mean, variance = mean + p.totals[c], variance + found.variance
        inverse = found.inverse
        out_of_range = inverse > 0 and is_tiny(inverse)
        if size > 1:
            mean /= size
            for c in range(first, first + size):
                variance += (p.totals[c] - mean) * (p.totals[c] - mean)
            variance = variance / size + p.layer.eps
            inverse = 1 / sqrt(variance)
            out_of_range = is_tiny(variance) or is_tiny(inverse)
        if out_of_range:
            repair_group(job, first)
        else:
            save_statistics(job, first, p.table[first] + mean, inverse)
            for c in range(first, first + size):
                set_coefficients(job, c, inverse, (<double>p.table[c] - p.table[first]) - mean)
        first += size


cdef void map_matrix(
    const GroupNormJob* job, NormRows rows, NormRows added, idx first, const real* table, idx pitch
) noexcept nogil:
    """The channels, from `first` on, are the matrix's columns or its rows."""
    cdef bint late = has_late_activation(&job.late)
    cdef idx width = min(rows.length, <idx>LATE_STRIP) if late else rows.length
    cdef idx height = LATE_STRIP // width if late else rows.rows, top = 0, left, channel
    cdef NormRows strip
    cdef Epilogue steps
    while top < rows.rows:
        left = 0
        while left < rows.length:
            strip = moved_rows(rows, top * rows.step + left, top * rows.y_step + left)
            strip.rows, strip.length = min(height, rows.rows - top), min(width, rows.length - left)
            channel = left if job.norm.by_columns else top
            steps = steps_from(job.early, first + channel, added, top, left)
            job.norm.kernels.map_fused(&strip, table + channel, pitch, &steps)
            if late:
                steps = steps_from(job.late, first + channel, added, top, left)
                job.gemm.activate(strip.y, strip.y_step, strip.rows, strip.length, &steps)
            left += width
        top += height


cdef inline Epilogue steps_from(
    Epilogue steps, idx channel, NormRows added, idx top, idx left
) noexcept nogil:
    if steps.residual:
        steps.residual, steps.residual_row = added.x, added.step
    return epilogue_from(steps, channel, top * added.step + left)


cdef inline NormRows planes_as_rows(NormRows rows) noexcept nogil:
    rows.rows, rows.step, rows.y_step = rows.count, rows.plane, rows.y_plane
    return rows


cdef void map_group_piece(const void* context, idx number, int worker) noexcept nogil:
    cdef const GroupNormJob* job = <const GroupNormJob*>context
    cdef const BatchNormJob* p = &job.norm
    cdef BatchNormPiece piece = piece_of(p, &p.mapped, number)
    cdef NormRows rows = piece.rows, added = piece_of(p, &job.added, number).rows
    cdef double* buffer = buffer_of(p, worker)
    cdef const real* table = table_of(p, &piece, G_CENTRE, buffer)
    cdef idx pitch = p.buffer_pitch if buffer else p.pitch
    if not p.by_columns:
        rows, added = planes_as_rows(rows), planes_as_rows(added)
    map_matrix(job, rows, added, piece.first, table, pitch)
    if piece.rest:
        map_matrix(job, rest_of(rows, piece.rest), rest_of(added, piece.rest), piece.first, table,
                   pitch)


cdef void normalize_sample(const void* context, idx sample, int worker) noexcept nogil:
    cdef const GroupNormRun* run = <const GroupNormRun*>context
    cdef const GroupNormPlan* plan = run.plan
    cdef GroupNormJob job = plan.job
    cdef BatchNormJob* p = &job.norm
    p[0] = job_in(&plan.sample, run.workspace + worker * plan.share)
    p.measured.x = p.mapped.x = job.added.x = run.x + sample * p.view.input.sample
    p.mapped.y = run.y + sample * p.view.output.sample
    if run.residual:
        job.added.x = run.residual + sample * plan.residual_sample
        job.early.residual = run.residual
        if job.late.residual_after:
            job.late.residual = run.residual
    if p.layer.save_mean:
        p.layer.save_mean += sample * (p.view.channels // job.group)
        p.layer.save_std += sample * (p.view.channels // job.group)
    job.modulation = run.modulation
    if job.modulation.scale:
        job.modulation.scale += sample * job.modulation.scale_sample
        job.modulation.bias += sample * job.modulation.bias_sample
    guess_centres(p)
    measure_and_map(p)


cdef void run_modulated(
    const ChannelwisePlan* plan, const real* x, const real* residual, real* y,
    Modulation modulation, char* workspace,
) noexcept nogil:
    cdef GroupNormRun run = GroupNormRun(<const GroupNormPlan*>plan, x, residual, y, modulation,
                                         workspace)
    for_each(normalize_sample, &run, run.plan.samples, run.plan.threads)


cdef bint run_group_norm(
    const ChannelwisePlan* plan, const real* x, const real* g, real* y, char* workspace
) noexcept nogil:
    run_modulated(plan, x, g, y, Modulation(NULL, NULL, 0, 0), workspace)
    return False


cdef void split_epilogue(
    State* state, GroupNormJob* job, const BatchNormJob* p, Epilogue given
) noexcept nogil:
    given.by_column, given.scale, given.bias = p.by_columns, NULL, NULL
    given.slopes = repeated(state, given.slopes, p.view.channels, p.merged)
    given.output_scale = repeated(state, given.output_scale, p.view.channels, p.merged)
    given.output_bias = repeated(state, given.output_bias, p.view.channels, p.merged)
    job.early, job.late = given, late_steps_of(given)


cdef ChannelwisePlan* reshape_group_norm(
    State* state, ChannelView view, idx groups, double epsilon, Epilogue epilogue,
    const Layout* residual,
) noexcept nogil:
    cdef Layout added = residual[0] if residual else view.output
    cdef idx samples = view.samples, channels = view.channels
    if groups < 1 or channels % groups:
        fail(state, THNN_VALUE_ERROR, "cannot divide %lld channels into %lld groups", channels,
             groups)
    view.samples = 1
    cdef bint matrix = is_matrix(state, &view, &added)
    cdef GroupNormPlan* plan = <GroupNormPlan*>scratch(state, 1, sizeof(GroupNormPlan))
    if not plan:
        return NULL
    cdef BatchNormJob* p = &plan.sample.job
    cdef GroupNormJob* job = &plan.job
    p.kernels, p.view, p.offsets = batch_norm_kernels(state.isa), view, NULL
    p.layer.weight, p.layer.bias, p.layer.eps = epilogue.scale, epilogue.bias, epsilon
    p.layer.save_mean = NULL
    p.accept, p.finish, p.map = recentre, finish_groups, map_group_piece
    job.gemm, job.group = gemm_kernels(state.isa), channels // groups
    divide_batch(p, matrix, True, job.group, added.position == channels and channels % 32)
    job.added = p.mapped
    job.added.step, job.added.plane = added.position if matrix else 0, added.channel
    split_epilogue(state, job, p, epilogue)

    # Threads take whole samples if that leaves fewer of them idle.
    cdef double cycles = channels * (view.positions + 64.0) * sizeof(real) / 8
    p.threads = min(threads_for(state, cycles), p.blocks * p.parts)
    plan.threads = min(threads_for(state, cycles * samples), samples)
    if plan.threads > p.threads or samples >= 4 * p.threads:
        p.threads = 1
    else:
        plan.threads = 1
    plan.samples, plan.residual_sample = samples, added.sample
    plan.sample.backward, plan.sample.base.run = False, run_group_norm
    reserve_arrays(&plan.sample)
    cdef Workspace* workspace = &plan.sample.base.workspace
    plan.share = workspace.bytes
    reserve(workspace, plan.threads - 1, plan.share)
    return NULL if state.status else &plan.sample.base
