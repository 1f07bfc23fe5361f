"""BatchNormalization: each channel's statistics, and the coefficients that follow from them."""

from libc.math cimport INFINITY, fabs, isfinite, sqrt, sqrtl
from libc.string cimport memcpy, memset

from .common cimport (
    THNN_VALUE_ERROR, Shape, State, Tensor, count_of, dims, expect_like, expect_shape, fail, idx,
    is_kept, real, reals, refuse_shape, scratch, shape_output, shape_output_as,
)
from .overflow cimport all_finite, overflowed, start_watch

include "normalization_passes.pxi"


cdef struct Job:
    Passes passes  # first, so that the passes lead to their job
    bint train
    double momentum, eps, scale
    const real* weight
    const real* bias
    real* running_mean
    real* running_var
    real* save_mean
    real* save_std
    real* grad_weight
    real* grad_bias
    double* offsets  # NULL, or what rounding took from each saved mean


cdef struct Statistics:
    double offset  # the mean less the centre
    double variance
    double inverse  # 1 / sqrt(variance + eps)


# The kernels' sums for one channel, in a type whose range holds the square of any `real`.
cdef struct WideSums:
    long double sum
    long double product


cdef WideSums measure_slowly(const Passes* p, idx c, long double centre) noexcept nogil:
    cdef WideSums total = WideSums(sum=0, product=0)
    cdef long double d, u
    cdef idx n, i, first
    for n in range(p.batch):
        first = (n * p.channels + c) * p.plane
        for i in range(first, first + p.plane):
            d = p.measured.x[i] - centre
            u = p.measured.g[i] if p.measured.g else d
            total.sum += u
            total.product += u * d
    return total


cdef inline bint is_tiny(double value) noexcept nogil:
    """Whether the products that a value was summed from may have lost digits to underflow."""
    return not fabs(value) > (1e-30 if sizeof(real) == 4 else 1e-290)


cdef inline double inverse_deviation(double variance, double eps) noexcept nogil:
    return 1 / sqrt(variance + eps) if variance or eps else 0


cdef bint recentre(const Passes* p, idx first, idx stop) noexcept nogil:
    """A variance taken about a centre that is far from the mean loses digits to cancellation."""
    cdef double share = 1.0 / (p.batch * p.plane), offset
    cdef bint good = True
    cdef real centre
    cdef idx c
    for c in range(first, stop):
        offset = p.totals[c] * share
        if offset * offset > 0.875 * p.totals[p.pitch + c] * share:
            centre = p.table[c] + offset
            good = good and centre == p.table[c]
            p.table[c] = centre
    return good


cdef inline Statistics statistics_of(const Job* job, idx c, double share) noexcept nogil:
    cdef const Passes* p = &job.passes
    cdef Statistics found
    found.offset = p.totals[c] * share
    found.variance = p.totals[p.pitch + c] * share - found.offset * found.offset
    if 0 <= found.variance < INFINITY and not is_tiny(found.variance + job.eps):
        found.inverse = 1 / sqrt(found.variance + job.eps)
        return found

    # The squares have overflowed or underflowed.
    cdef idx count = p.batch * p.plane
    cdef long double start = p.measured.x[c * p.plane]
    cdef long double mean = start + measure_slowly(p, c, start).sum / count
    cdef long double variance = measure_slowly(p, c, mean).product / count
    p.table[c] = <real>mean
    found.offset, found.variance = mean - p.table[c], variance
    found.inverse = 1 / sqrtl(variance + job.eps) if variance or job.eps else 0
    return found


cdef void conclude_output(const Passes* p, idx first, idx stop) noexcept nogil:
    cdef const Job* job = <const Job*>p
    cdef double count = p.batch * p.plane, share = 1 / count, mean, slope
    cdef double kept = 1 - job.momentum, unbiased = job.momentum * count / max(count - 1, 1.0)
    cdef Statistics found
    cdef idx c
    for c in range(first, stop):
        if job.train:
            found = statistics_of(job, c, share)
            mean = p.table[c] + found.offset
            job.save_mean[c], job.save_std[c] = mean, found.inverse
            job.running_mean[c] = kept * job.running_mean[c] + job.momentum * mean
            job.running_var[c] = kept * job.running_var[c] + unbiased * found.variance
        else:
            p.table[c] = job.running_mean[c]
            found.offset, found.inverse = 0, inverse_deviation(job.running_var[c], job.eps)
        slope = found.inverse * (job.weight[c] if job.weight else 1)
        p.table[SLOPE * p.pitch + c] = slope
        p.table[SHIFT * p.pitch + c] = (job.bias[c] if job.bias else 0) - found.offset * slope


cdef void conclude_offsets(const Passes* p, idx first, idx stop) noexcept nogil:
    """A saved mean that is further off than rounding explains is taken as it was given."""
    cdef double offset, rounding = 2.0 ** (-23 if sizeof(real) == 4 else -52)
    cdef idx c
    for c in range(first, stop):
        offset = p.totals[c] / (p.batch * p.plane)
        (<const Job*>p).offsets[c] = offset if fabs(offset) <= rounding * fabs(p.table[c]) else 0


cdef void recover_means(State* state, Job* job, int threads) noexcept nogil:
    """Measures the means again if one is so many deviations from 0 that its rounding would show."""
    cdef Job means = job[0]
    cdef Passes* p = &means.passes
    cdef idx c, far = 0
    for c in range(p.channels):
        far += fabs(p.table[c] * job.save_std[c]) > (16 if sizeof(real) == 4 else 1024)
    if not far:
        return
    means.offsets = job.offsets = <double*>scratch(state, p.channels, sizeof(double))
    p.measured.g, p.mapped.x, p.conclude = NULL, NULL, conclude_offsets
    if not state.status:
        run_passes(p, threads)


cdef void conclude_gradients(const Passes* p, idx first, idx stop) noexcept nogil:
    cdef const Job* job = <const Job*>p
    cdef double share = 1.0 / (p.batch * p.plane), inverse, slope, total = 0, product = 0
    cdef double offset, lean
    cdef real g_centre
    cdef WideSums wide
    cdef idx c
    for c in range(first, stop):
        inverse = job.save_std[c] if job.train else inverse_deviation(job.running_var[c], job.eps)
        if p.measured.x:
            total, product = p.totals[c], p.totals[p.pitch + c] * inverse
            # Products that underflowed matter only if a tiny deviation scales them up again.
            if not isfinite(total + product) or inverse > 1e4 and is_tiny(p.totals[p.pitch + c]):
                wide = measure_slowly(p, c, p.table[c])
                total, product = wide.sum, wide.product * inverse
        offset = job.offsets[c] if job.offsets else 0
        if offset:
            product -= offset * inverse * total
        if job.grad_weight:
            job.grad_weight[c] += job.scale * product
        if job.grad_bias:
            job.grad_bias[c] += job.scale * total
        slope = inverse * (job.weight[c] if job.weight else 1)
        p.table[SLOPE * p.pitch + c] = slope
        if job.train:
            g_centre, lean = total * share, product * share * inverse
            p.table[G_CENTRE * p.pitch + c] = g_centre
            p.table[LEAN * p.pitch + c] = lean
            p.table[SHIFT * p.pitch + c] = (g_centre - total * share + offset * lean) * slope
        else:
            p.table[c] = p.table[SHIFT * p.pitch + c] = 0


cdef void map_slowly(const Job* job, idx c) noexcept nogil:
    """Maps a channel in a wider type, and replaces the results that are not finite."""
    cdef const Passes* p = &job.passes
    cdef const real* g = p.mapped.g
    cdef long double centre = p.table[c], g_centre = 0, lean = 0, inverse, u
    cdef idx count = p.batch * p.plane, n, i, first
    cdef Passes without_g = p[0]
    cdef WideSums sums
    if job.train:
        without_g.measured.g = NULL
        centre += measure_slowly(&without_g, c, centre).sum / count
    inverse = job.save_std[c] if job.train else inverse_deviation(job.running_var[c], job.eps)
    if g:
        sums = measure_slowly(p, c, centre)
        g_centre, lean = sums.sum / count, sums.product / count * inverse * inverse
    cdef long double slope = inverse * (job.weight[c] if job.weight else 1)
    for n in range(p.batch):
        first = (n * p.channels + c) * p.plane
        for i in range(first, first + p.plane):
            if not isfinite(p.mapped.y[i]):
                u = p.mapped.x[i] - centre
                if g:
                    u = g[i] - g_centre - u * lean
                p.mapped.y[i] = u * slope + (job.bias[c] if job.bias else 0)


cdef void run_in_range(const Job* job, int threads) noexcept nogil:
    """Runs the passes. A difference or a coefficient may overflow where the result does not."""
    cdef const Passes* p = &job.passes
    cdef bint watch = start_watch()
    cdef idx c, n
    run_passes(p, threads)
    if not overflowed(watch):
        return
    for c in range(p.channels):
        for n in range(p.batch):
            if not all_finite(p.mapped.y + (n * p.channels + c) * p.plane, p.plane):
                map_slowly(job, c)
                break


cdef Shape begin(
    State* state, Job* job, const Tensor* input, const Tensor* weight, const Tensor* running_mean,
    const Tensor* running_var, bint train, double eps,
) noexcept nogil:
    """Reads what both directions share, and returns the shape (C,)."""
    cdef Passes* p = &job.passes
    memset(job, 0, sizeof(Job))
    p.plane = count_of(input, 2, input.ndim)
    if input.ndim < 2 or not input.size[1] or not p.plane:
        refuse_shape(state, input, "(N, C, ...), empty only in N")
        return dims(1)
    p.batch, p.channels = input.size[0], input.size[1]
    if train and p.batch * p.plane == 1:
        refuse_shape(state, input, "more than one value per channel in training")
    expect_shape(state, weight, dims(p.channels))
    expect_shape(state, running_mean, dims(p.channels))
    expect_shape(state, running_var, dims(p.channels))
    job.running_mean, job.running_var = reals(running_mean), reals(running_var)
    job.weight, job.train, job.eps = reals(weight), train, eps
    return dims(p.channels)


cdef void BatchNormalization_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias,
    Tensor* running_mean, Tensor* running_var, Tensor* save_mean, Tensor* save_std, bint train,
    double momentum, double eps,
) noexcept nogil:
    cdef Job job
    cdef Shape channels = begin(state, &job, input, weight, running_mean, running_var, train, eps)
    expect_shape(state, bias, channels)
    shape_output_as(state, output, input)
    if is_kept(state, save_mean, train, "train=False"):
        shape_output(state, save_mean, channels)
    if is_kept(state, save_std, train, "train=False"):
        shape_output(state, save_std, channels)
    if state.status:
        return
    if not input.count:
        if train:
            memset(save_mean.data, 0, save_mean.count * sizeof(real))
            memset(save_std.data, 0, save_std.count * sizeof(real))
        return
    job.bias, job.momentum = reals(bias), momentum
    job.save_mean, job.save_std = reals(save_mean), reals(save_std)
    job.passes.measured.x = reals(input) if train else NULL
    job.passes.mapped.x, job.passes.mapped.y = reals(input), reals(output)
    job.passes.review, job.passes.conclude = recentre, conclude_output
    cdef int threads = prepare(state, &job.passes)
    if not state.status:
        run_in_range(&job, threads)


cdef void BatchNormalization_backward(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradInput,
    Tensor* gradWeight, Tensor* gradBias, const Tensor* weight, const Tensor* running_mean,
    const Tensor* running_var, const Tensor* save_mean, const Tensor* save_std, bint train,
    double scale, double eps,
) noexcept nogil:
    cdef Job job
    cdef Passes* p = &job.passes
    cdef Shape channels = begin(state, &job, input, weight, running_mean, running_var, train, eps)
    expect_like(state, gradOutput, input)
    expect_shape(state, gradWeight, channels)
    expect_shape(state, gradBias, channels)
    expect_shape(state, save_mean, channels)
    expect_shape(state, save_std, channels)
    if train and not (save_mean and save_std):
        fail(state, THNN_VALUE_ERROR, "%s is left out, but train needs it",
             b"save_std" if save_mean else b"save_mean")
    shape_output_as(state, gradInput, input)
    if state.status or not input.count:
        return
    job.grad_weight, job.grad_bias, job.scale = reals(gradWeight), reals(gradBias), scale
    job.save_std = reals(save_std)
    if train or gradWeight or gradBias:
        p.measured.x, p.measured.g = reals(input), reals(gradOutput)
    if train:
        p.mapped = p.measured
    else:
        p.mapped.x = reals(gradOutput)
    p.mapped.y, p.conclude = reals(gradInput), conclude_gradients
    cdef int threads = prepare(state, p)
    if state.status:
        return
    memcpy(p.table, reals(save_mean if train else running_mean), p.channels * sizeof(real))
    if train:
        recover_means(state, &job, threads)
    if not state.status:
        run_in_range(&job, threads)
