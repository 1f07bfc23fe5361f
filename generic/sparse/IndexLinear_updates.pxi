"""IndexLinear's steps of gradient descent. One thread takes a row through its entries, in order.

A rare key's row is rounded after each entry. That would make a frequent key's drift, so those
entries are grouped by key, which costs more than a short row's step, and taken in one go.
"""

from libc.string cimport memset

from .common cimport (
    State, Tensor, ceil_div, dims, expect_shape, for_each, idx, real, reals, scratch, threads_for,
)

include "IndexLinear.pxi"
include "block.pxi"
include "terms.pxi"


cdef enum:
    LISTED_STEPS = 32


cdef struct Step:
    real* row
    idx at  # in the gradient
    real factor


cdef struct Descent:
    const IndexJob* layer
    # Each row of the gradient serves a run of entries: a sample's, or one where `sizes` is NULL.
    const real* for_shift
    const real* for_weights
    idx rows, row_step
    const idx* sizes
    double rate, decay
    const idx* counts  # of the entries in each bucket of keys, or NULL if all keys are rare
    idx buckets
    Block frequent
    idx pieces


cdef inline idx most_roundings() noexcept nogil:
    """So many steps keep the promised accuracy even if they all round the same way."""
    return 64 if sizeof(real) == 4 else 2048


cdef inline idx bucket_of(idx key, idx buckets) noexcept nogil:
    return (<size_t>key * 0x9E3779B97F4A7C15ULL >> 32) * buckets >> 32


cdef idx count_frequent(State* state, Descent* job, idx table_rows) noexcept nogil:
    """Rare keys that fill a bucket between them pass for frequent ones, which costs only time."""
    cdef const idx* keys = job.layer.keys
    cdef idx entries = job.layer.entries, frequent = 0, k
    job.counts = NULL
    if entries <= most_roundings():
        return 0
    cdef idx buckets = min(4 * entries // most_roundings(), table_rows, 1LL << 31)
    cdef idx* counts = <idx*>scratch(state, buckets, sizeof(idx))
    if not counts:
        return 0
    memset(counts, 0, buckets * sizeof(idx))
    for k in range(entries):
        counts[bucket_of(keys[k], buckets)] += 1
    for k in range(buckets):
        frequent += counts[k] if counts[k] > most_roundings() else 0
    if frequent:
        job.counts, job.buckets = counts, buckets
        begin_block(state, &job.frequent, table_rows, frequent)
    return frequent


cdef inline bint is_frequent(const Descent* job, idx key) noexcept nogil:
    return job.counts != NULL and job.counts[bucket_of(key, job.buckets)] > most_roundings()


cdef inline idx entries_of(const Descent* job, idx row) noexcept nogil:
    return job.sizes[row] if job.sizes else 1


cdef inline real factor_of(const Descent* job, idx k) noexcept nogil:
    return job.layer.values[k] if job.sizes else 1


cdef void take_steps(const Descent* job, const Step* steps, idx count) noexcept nogil:
    cdef const SparseKernels* kernels = job.layer.kernels
    cdef idx lead = job.layer.lead, outputs = job.layer.outputs, i
    cdef real keep = 1 - job.decay, rate = -job.rate
    cdef real* row
    for i in range(count):
        prefetch(steps[i].row)
    for i in range(count):
        row = steps[i].row
        if lead:
            keep = 1 - job.decay * row[<int>UPDATE_FACTOR]
            rate = -job.rate * row[<int>UPDATE_FACTOR]
            row[<int>VALUE_SHIFT] += rate * kernels.dot(job.for_shift + steps[i].at, row + lead,
                                                        outputs)
        if outputs == 1:  # The usual width, at which a call costs more than the step.
            row[lead] = keep * row[lead] + rate * steps[i].factor * job.for_weights[steps[i].at]
        else:
            kernels.blend(row + lead, keep, rate * steps[i].factor, job.for_weights + steps[i].at,
                          outputs)


cdef void descend_rare(const void* descent, idx piece, int _worker) noexcept nogil:
    """Takes the keys of one of `pieces` buckets. Listing them needs no unpredictable branch."""
    cdef Descent job = (<const Descent*>descent)[0]
    cdef IndexJob layer = job.layer[0]  # Copies, which no store can change.
    cdef const idx* keys = layer.keys
    cdef Step steps[LISTED_STEPS]
    cdef idx stop = 0, count = 0, first, n, k
    for n in range(job.rows):
        first, stop = stop, stop + entries_of(&job, n)
        for k in range(first, stop):
            steps[count] = Step(row_of(&layer, k), n * job.row_step, factor_of(&job, k))
            count += ((job.pieces == 1 or bucket_of(keys[k], job.pieces) == piece)
                      & (not is_frequent(&job, keys[k])))
            if count == LISTED_STEPS:
                take_steps(<const Descent*>descent, &steps[0], count)
                count = 0
    take_steps(<const Descent*>descent, &steps[0], count)


cdef void descend_groups(const void* descent, idx piece, int _worker) noexcept nogil:
    cdef const Descent* job = <const Descent*>descent
    cdef const IndexJob* layer = job.layer
    cdef const Block* b = &job.frequent
    cdef Terms terms = Terms(x=job.for_weights, row_step=job.row_step, column_step=1,
                             width=layer.outputs, rows=NULL, factors=NULL, count=0, known=0)
    cdef real* row
    cdef double factor, slope
    cdef idx group
    for group in range(b.groups * piece // job.pieces, b.groups * (piece + 1) // job.pieces):
        select_group(&terms, b, group)
        row = layer.weight + b.keys[group] * layer.step
        factor = row[<int>UPDATE_FACTOR] if layer.lead else 1
        slope = layer.kernels.descend(row + layer.lead, job.decay * factor, job.rate * factor,
                                      &terms, job.for_shift if layer.lead else NULL)
        if layer.lead:
            row[<int>VALUE_SHIFT] -= job.rate * factor * slope


cdef void descend_block(const State* state, Descent* job) noexcept nogil:
    cdef idx cycles = job.frequent.count * (16 + job.layer.outputs // 2)
    sort_block(&job.frequent)
    job.pieces = min(job.frequent.groups, ceil_div(cycles, PIECE_CYCLES))
    for_each(descend_groups, job, job.pieces, threads_for(state, cycles))


cdef void descend_frequent(const State* state, Descent* job) noexcept nogil:
    cdef const IndexJob* layer = job.layer
    cdef idx stop = 0, first, n, k
    for n in range(job.rows):
        first, stop = stop, stop + entries_of(job, n)
        for k in range(first, stop):
            if not is_frequent(job, layer.keys[k]):
                continue
            if job.frequent.count == job.frequent.capacity:
                descend_block(state, job)
                clear_block(&job.frequent)
            put_entry(&job.frequent, layer.keys[k] + layer.offset, n, factor_of(job, k))
    descend_block(state, job)


cdef void descend(
    State* state, const IndexJob* layer, const Tensor* weight, const Tensor* gradient,
    const idx* sizes, double rate, double decay,
) noexcept nogil:
    """A row of `gradient` starts with the shift's gradient and ends with the weights'."""
    cdef Descent job
    job.layer, job.sizes, job.rate, job.decay = layer, sizes, rate, decay
    cdef idx frequent = count_frequent(state, &job, weight.size[0])
    if state.status:
        return
    job.rows, job.row_step = gradient.size[0], gradient.size[1]
    job.for_shift, job.for_weights = reals(gradient), reals(gradient) + job.row_step - layer.outputs
    # Every piece looks at every key, which only long rows repay.
    job.pieces = threads_for_entries(state, layer) if layer.outputs >= 32 else 1
    if frequent < layer.entries:
        for_each(descend_rare, &job, job.pieces, job.pieces)
    if frequent:
        descend_frequent(state, &job)


cdef void IndexLinear_updateParameters(
    State* state, const Tensor* gradWeight, const Tensor* gradBias, Tensor* weight, Tensor* bias,
    const Tensor* runningKeys, const Tensor* _cumSumSizes, idx keysOffset, double weightDecay,
    double learningRate,
) noexcept nogil:
    cdef IndexJob job
    if not read_layer(state, &job, runningKeys, keysOffset, weight, bias):
        return
    expect_shape(state, gradWeight, dims(job.entries, gradient_width(&job)))
    expect_shape(state, gradBias, dims(job.outputs))
    check_keys(state, &job, runningKeys, weight)
    descend(state, &job, weight, gradWeight, NULL, learningRate, weightDecay)
    if not state.status:
        job.kernels.blend(reals(bias), 1, -learningRate, reals(gradBias), job.outputs)


cdef void IndexLinear_accUpdateGradParameters(
    State* state, const Tensor* keys, idx keysOffset, const Tensor* values, const Tensor* sizes,
    const Tensor* _cumSumSizes, const Tensor* gradOutput, Tensor* weight, Tensor* bias,
    double weightDecay, double scale,
) noexcept nogil:
    cdef IndexJob job
    if not read_layer(state, &job, keys, keysOffset, weight, bias):
        return
    read_samples(state, &job, values, sizes)
    expect_shape(state, gradOutput, dims(job.samples, job.outputs))
    check_keys(state, &job, keys, weight)
    descend(state, &job, weight, gradOutput, job.sizes, scale, weightDecay)
    if not state.status:
        add_row_sums(state, reals(bias), -scale, reals(gradOutput), job.samples, job.outputs)
