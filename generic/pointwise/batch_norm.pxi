"""Batch normalisation: each channel's statistics, and the coefficients that follow from them.

The kernels sum d = x - centre and d * d in one pass, so variance = mean(d * d) - mean(d) ** 2. The
centre starts at 0, and moves to the mean where that difference would cancel. A channel whose sums
or results leave the range of `real` is computed again in long double.
"""

from libc.math cimport INFINITY, fabs, isfinite, sqrt, sqrtl
from libc.string cimport memcpy, memset

from .channelwise cimport BatchNorm, ChannelView, ChannelwisePlan
from .common cimport Layout, State, Workspace, idx, real, reserve, scratch, threads_for
from .overflow cimport overflowed, start_watch

include "batch_norm_passes.pxi"
include "channel_view.pxi"


cdef struct BatchNormPlan:
    ChannelwisePlan base
    BatchNormJob job
    bint backward, measures
    idx table, totals, offsets, finished, buffers  # where the job's arrays lie in the workspace


cdef struct ChannelStatistics:
    double offset  # the mean less the centre
    double variance
    double inverse  # 1 / sqrt(variance + eps)


# The kernels' sums for one channel, in a type whose range holds the square of any `real`.
cdef struct WideSums:
    long double sum, product


cdef inline idx values_of(const BatchNormJob* p) noexcept nogil:
    """How many values a channel has."""
    return p.view.samples * p.view.positions


cdef inline idx offset_in(Layout layout, idx n, idx c, idx i) noexcept nogil:
    return n * layout.sample + c * layout.channel + i * layout.position


cdef WideSums wide_sums(
    const BatchNormJob* p, const real* g, idx c, long double centre
) noexcept nogil:
    cdef WideSums total = WideSums(sum=0, product=0)
    cdef long double d, u
    cdef idx n, i
    for n in range(p.view.samples):
        for i in range(p.view.positions):
            d = p.measured.x[offset_in(p.view.input, n, c, i)] - centre
            u = g[offset_in(p.view.input, n, c, i)] if g else d
            total.sum += u
            total.product += u * d
    return total


cdef inline double saved_inverse(const BatchNorm* layer, idx c) noexcept nogil:
    """1 / sqrt(variance + eps), where the forward pass has stored it or does not measure."""
    if layer.train:
        return layer.save_std[c]
    return 1 / sqrt(layer.running_var[c] + layer.eps) if layer.running_var[c] or layer.eps else 0


cdef bint recentre(const BatchNormJob* p, idx first, idx stop) noexcept nogil:
    """Moves each centre to the mean if the variance would lose over 3 bits to cancellation."""
    cdef double share = 1.0 / values_of(p), offset
    cdef bint unmoved = True
    cdef real centre
    cdef idx c
    for c in range(first, stop):
        offset = p.totals[c] * share
        if offset * offset > 0.875 * p.totals[p.pitch + c] * share:
            centre = p.table[c] + offset
            unmoved = unmoved and centre == p.table[c]
            p.table[c] = centre
    return unmoved


cdef inline ChannelStatistics statistics_of(
    const BatchNormJob* p, idx c, double share
) noexcept nogil:
    cdef ChannelStatistics found
    found.offset = p.totals[c] * share
    found.variance = p.totals[p.pitch + c] * share - found.offset * found.offset
    if 0 <= found.variance < INFINITY and not is_tiny(found.variance + p.layer.eps):
        found.inverse = 1 / sqrt(found.variance + p.layer.eps)
        return found

    # The squares have overflowed or underflowed.
    cdef long double start = p.measured.x[c * p.view.input.channel]
    cdef long double mean = start + wide_sums(p, NULL, c, start).sum / values_of(p)
    cdef long double variance = wide_sums(p, NULL, c, mean).product / values_of(p)
    p.table[c] = <real>mean
    found.offset, found.variance = mean - p.table[c], variance
    found.inverse = 1 / sqrtl(variance + p.layer.eps) if variance or p.layer.eps else 0
    return found


cdef void finish_forward(const BatchNormJob* p, idx first, idx stop) noexcept nogil:
    cdef BatchNorm layer = p.layer
    cdef double count = values_of(p), share = 1 / count, kept = 1 - layer.momentum, mean, slope
    cdef double unbiased = layer.momentum * count / max(count - 1, 1.0)
    cdef ChannelStatistics found
    cdef idx c
    for c in range(first, stop):
        if layer.train:
            found = statistics_of(p, c, share)
            mean = p.table[c] + found.offset
            layer.save_mean[c], layer.save_std[c] = mean, found.inverse
            if layer.running_mean:
                layer.running_mean[c] = kept * layer.running_mean[c] + layer.momentum * mean
                layer.running_var[c] = kept * layer.running_var[c] + unbiased * found.variance
        else:
            p.table[c] = layer.running_mean[c]
            found.offset, found.inverse = 0, saved_inverse(&layer, c)
        slope = found.inverse * (layer.weight[c] if layer.weight else 1)
        p.table[SLOPE * p.pitch + c] = slope
        p.table[SHIFT * p.pitch + c] = (layer.bias[c] if layer.bias else 0) - found.offset * slope


cdef void finish_offsets(const BatchNormJob* p, idx first, idx stop) noexcept nogil:
    """A saved mean that is further off than rounding explains is taken as it was given."""
    cdef double offset, rounding = 2.0 ** (-23 if sizeof(real) == 4 else -52)
    cdef idx c
    for c in range(first, stop):
        offset = p.totals[c] / values_of(p)
        p.offsets[c] = offset if fabs(offset) <= rounding * fabs(p.table[c]) else 0


cdef void recover_means(BatchNormJob* p, double* offsets) noexcept nogil:
    """Measures the means again if one is so many deviations from 0 that its rounding would show."""
    cdef BatchNormJob means
    cdef idx c, far = 0
    for c in range(p.view.channels):
        far += fabs(p.table[c] * p.layer.save_std[c]) > (16 if sizeof(real) == 4 else 1024)
    if far:
        p.offsets = offsets
        means = p[0]
        means.measured.g, means.mapped.x, means.finish = NULL, NULL, finish_offsets
        measure_and_map(&means)


cdef void finish_backward(const BatchNormJob* p, idx first, idx stop) noexcept nogil:
    """With z = (x - mean) * inverse, the weight's gradient is sum(g * z) and the bias's sum(g).

    The input's is (g - mean(g) - z * mean(g * z)) * slope in training, and otherwise g * slope.
    """
    cdef BatchNorm layer = p.layer
    cdef double share = 1.0 / values_of(p), total = 0, product = 0
    cdef double inverse, slope, offset, projection
    cdef real g_centre
    cdef WideSums wide
    cdef idx c
    for c in range(first, stop):
        inverse = saved_inverse(&layer, c)
        if p.measured.x:
            total, product = p.totals[c], p.totals[p.pitch + c] * inverse
            # Products that underflowed matter only if a tiny deviation scales them up again.
            if not isfinite(total + product) or inverse > 1e4 and is_tiny(p.totals[p.pitch + c]):
                wide = wide_sums(p, p.measured.g, c, p.table[c])
                total, product = wide.sum, wide.product * inverse
        offset = p.offsets[c] if p.offsets else 0
        if offset:
            product -= offset * inverse * total
        if layer.grad_weight:
            layer.grad_weight[c] += layer.scale * product
        if layer.grad_bias:
            layer.grad_bias[c] += layer.scale * total
        slope = inverse * (layer.weight[c] if layer.weight else 1)
        p.table[SLOPE * p.pitch + c] = slope
        if layer.train:
            g_centre, projection = total * share, product * share * inverse
            p.table[G_CENTRE * p.pitch + c] = g_centre
            p.table[PROJECTION * p.pitch + c] = projection
            p.table[SHIFT * p.pitch + c] = (g_centre - total * share + offset * projection) * slope
        else:
            p.table[c] = p.table[SHIFT * p.pitch + c] = 0


cdef void repair_channel(const BatchNormJob* p, idx c) noexcept nogil:
    """Computes again, in long double, the channel's results that are not finite."""
    cdef const real* g = p.mapped.g
    cdef long double centre = p.table[c], inverse = saved_inverse(&p.layer, c)
    cdef long double g_centre = 0, projection = 0, u
    cdef long double slope = inverse * (p.layer.weight[c] if p.layer.weight else 1)
    cdef idx count = values_of(p), n, i, at
    cdef WideSums sums
    if p.layer.train:
        centre += wide_sums(p, NULL, c, centre).sum / count
    if g:
        sums = wide_sums(p, g, c, centre)
        g_centre, projection = sums.sum / count, sums.product / count * inverse * inverse
    for n in range(p.view.samples):
        for i in range(p.view.positions):
            at = offset_in(p.view.input, n, c, i)
            u = p.mapped.x[at] - centre
            if g:
                u = g[at] - g_centre - u * projection
            at = offset_in(p.view.output, n, c, i)
            if not isfinite(p.mapped.y[at]):
                p.mapped.y[at] = u * slope + (p.layer.bias[c] if p.layer.bias else 0)


cdef bint is_channel_finite(const BatchNormJob* p, idx c) noexcept nogil:
    cdef idx n, i
    for n in range(p.view.samples):
        for i in range(p.view.positions):
            if not isfinite(p.mapped.y[offset_in(p.view.output, n, c, i)]):
                return False
    return True


cdef inline BatchNormJob job_in(const BatchNormPlan* plan, char* workspace) noexcept nogil:
    cdef BatchNormJob p = plan.job
    p.totals, p.buffers = <double*>(workspace + plan.totals), <double*>(workspace + plan.buffers)
    p.finished, p.table = workspace + plan.finished, <real*>(workspace + plan.table)
    p.measured = p.mapped
    return p


cdef bint run_batch_norm(
    const ChannelwisePlan* base, const real* x, const real* g, real* y, char* workspace
) noexcept nogil:
    cdef const BatchNormPlan* plan = <const BatchNormPlan*>base
    cdef BatchNormJob p = job_in(plan, workspace)
    cdef bint train = p.layer.train
    cdef idx c
    p.measured.x, p.measured.g = x if plan.measures else NULL, g if plan.backward else NULL
    p.mapped.x, p.mapped.y = g if plan.backward and not train else x, y
    p.mapped.g = p.measured.g if train else NULL
    if plan.backward:
        memcpy(p.table, p.layer.save_mean if train else p.layer.running_mean,
               p.view.channels * sizeof(real))
        if train:
            recover_means(&p, <double*>(workspace + plan.offsets))
    elif train:
        memset(p.table, 0, p.view.channels * sizeof(real))
    # A difference or a coefficient may overflow where the result does not.
    cdef bint watch = start_watch()
    measure_and_map(&p)
    cdef bint fell_back = overflowed(watch)
    for c in range(p.view.channels if fell_back else 0):
        if not is_channel_finite(&p, c):
            repair_channel(&p, c)
    return fell_back


cdef void reserve_arrays(BatchNormPlan* plan) noexcept nogil:
    cdef const BatchNormJob* p = &plan.job
    cdef Workspace* workspace = &plan.base.workspace
    plan.base.algorithm, workspace.bytes = b"columns" if p.by_columns else b"planes", 0
    plan.table = reserve(workspace, COEFFICIENTS * p.pitch, sizeof(real))
    plan.totals = reserve(workspace, 2 * p.parts * p.pitch, sizeof(double))
    plan.offsets = reserve(workspace, plan.backward * p.view.channels, sizeof(double))
    plan.finished = reserve(workspace, p.blocks, 1)
    plan.buffers = reserve(workspace, p.threads * (2 + COEFFICIENTS) * p.buffer_pitch,
                           sizeof(double))


cdef ChannelwisePlan* reshape_batch_norm(
    State* state, ChannelView view, bint backward, const BatchNorm* layer
) noexcept nogil:
    cdef bint matrix = is_matrix(state, &view)
    cdef BatchNormPlan* plan = <BatchNormPlan*>scratch(state, 1, sizeof(BatchNormPlan))
    if not plan:
        return NULL
    cdef BatchNormJob* p = &plan.job
    p.kernels, p.layer, p.view = batch_norm_kernels(state.isa), layer[0], view
    p.offsets, p.accept, p.finish, p.map = NULL, recentre, finish_forward, map_piece
    if backward:
        p.layer.bias, p.accept, p.finish = NULL, NULL, finish_backward
    plan.backward = backward
    plan.measures = layer.train or backward and (layer.grad_weight or layer.grad_bias) != NULL
    divide_batch(p, matrix, plan.measures, 1, True)
    # A pass takes a cycle for 16 bytes, and a channel's coefficients cost as much as 32 values.
    cdef double cycles = view.channels * (values_of(p) + 32.0) * sizeof(real) / 16
    p.threads = threads_for(state, cycles * (1 + plan.measures))
    plan.base.run = run_batch_norm
    reserve_arrays(plan)
    return &plan.base
