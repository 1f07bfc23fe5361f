"""IndexLinear's steps of gradient descent. One thread takes a row through its entries, in order.

The row of a rare key is updated in place, and so rounded, after each entry. A frequent key's row
would drift that way, so its entries are sorted together and summed in one call. Sorting costs more
than a step on a short row, which is why the rare keys are spared it.
"""

from libc.string cimport memset

from .common cimport State, ceil_div, for_each, idx, real, scratch, threads_for
from .sparse cimport UPDATE_FACTOR, VALUE_SHIFT, IndexBatch, gradient_width

include "entry_block.pxi"
include "index_linear.pxi"
include "terms.pxi"


cdef enum:
    LISTED_STEPS = 32  # so many rare keys' rows are prefetched together


cdef struct RowStep:
    real* row
    idx at  # in the gradient
    real factor


cdef struct IndexDescent:
    IndexBatch x
    const SparseKernels* kernels
    const real* for_shift  # the gradient's columns for the shift, and for the weights
    const real* for_weights
    idx row_step
    double rate, decay
    const idx* counts  # of the entries in each bucket of keys, or NULL if all keys are rare
    idx buckets
    EntryBlock frequent
    idx pieces


cdef inline idx most_roundings() noexcept nogil:
    """So many steps keep the promised accuracy even if they all round the same way."""
    return 64 if sizeof(real) == 4 else 2048


cdef inline idx bucket_of(idx key, idx buckets) noexcept nogil:
    return (<size_t>key * 0x9E3779B97F4A7C15ULL >> 32) * buckets >> 32


cdef idx count_frequent(State* state, IndexDescent* job) noexcept nogil:
    """Counts the keys in hash buckets, and returns how many entries are in crowded ones.

    Rare keys that fill a bucket between them are taken for frequent, which costs only time.
    """
    cdef const idx* keys = job.x.keys
    cdef idx entries = job.x.entries, frequent = 0, k
    job.counts = NULL
    if entries <= most_roundings():
        return 0
    cdef idx buckets = min(4 * entries // most_roundings(), job.x.rows, 1LL << 31)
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
        begin_block(state, &job.frequent, job.x.rows, frequent)
    return frequent


cdef inline bint is_frequent(const IndexDescent* job, idx key) noexcept nogil:
    return job.counts != NULL and job.counts[bucket_of(key, job.buckets)] > most_roundings()


cdef inline idx entries_of(const IndexDescent* job, idx row) noexcept nogil:
    return job.x.sizes[row] if job.x.sizes else 1


cdef inline real factor_of(const IndexDescent* job, idx k) noexcept nogil:
    return job.x.values[k] if job.x.sizes else 1


cdef void take_steps(const IndexDescent* job, const RowStep* steps, idx count) noexcept nogil:
    cdef idx lead = job.x.lead, outputs = job.x.outputs, i
    cdef real keep = 1 - job.decay, rate = -job.rate
    cdef real* row
    for i in range(count):
        prefetch(steps[i].row)
    for i in range(count):
        row = steps[i].row
        if lead:
            keep = 1 - job.decay * row[<int>UPDATE_FACTOR]
            rate = -job.rate * row[<int>UPDATE_FACTOR]
            row[<int>VALUE_SHIFT] += rate * job.kernels.dot(job.for_shift + steps[i].at, row + lead,
                                                            outputs)
        if outputs == 1:  # The usual width, at which a call costs more than the step.
            row[lead] = keep * row[lead] + rate * steps[i].factor * job.for_weights[steps[i].at]
        else:
            job.kernels.blend(row + lead, keep, rate * steps[i].factor,
                              job.for_weights + steps[i].at, outputs)


cdef void descend_rare(const void* context, idx piece, int _worker) noexcept nogil:
    """Takes the keys of one of `pieces` buckets. Listing them needs no unpredictable branch."""
    cdef IndexDescent job = (<const IndexDescent*>context)[0]  # A copy stays in registers.
    cdef const idx* keys = job.x.keys
    cdef RowStep steps[LISTED_STEPS]
    cdef idx stop = 0, count = 0, first, n, k
    for n in range(job.x.samples):
        first, stop = stop, stop + entries_of(&job, n)
        for k in range(first, stop):
            steps[count] = RowStep(row_of(&job.x, k), n * job.row_step, factor_of(&job, k))
            count += ((job.pieces == 1 or bucket_of(keys[k], job.pieces) == piece)
                      & (not is_frequent(&job, keys[k])))
            if count == LISTED_STEPS:
                take_steps(<const IndexDescent*>context, &steps[0], count)
                count = 0
    take_steps(<const IndexDescent*>context, &steps[0], count)


cdef void descend_groups(const void* context, idx piece, int _worker) noexcept nogil:
    cdef const IndexDescent* job = <const IndexDescent*>context
    cdef const EntryBlock* b = &job.frequent
    cdef SparseTerms terms = row_terms(job.for_weights, job.row_step, job.x.outputs, 0)
    cdef real* row
    cdef double factor, slope
    cdef idx group
    for group in range(b.groups * piece // job.pieces, b.groups * (piece + 1) // job.pieces):
        select_group(&terms, b, group)
        row = job.x.weight + b.keys[group] * (job.x.lead + job.x.outputs)
        factor = row[<int>UPDATE_FACTOR] if job.x.lead else 1
        slope = job.kernels.descend(row + job.x.lead, job.decay * factor, job.rate * factor,
                                    &terms, job.for_shift if job.x.lead else NULL)
        if job.x.lead:
            row[<int>VALUE_SHIFT] -= job.rate * factor * slope


cdef void descend_block(const State* state, IndexDescent* job) noexcept nogil:
    cdef idx cycles = job.frequent.count * (16 + job.x.outputs // 2)
    sort_block(&job.frequent)
    job.pieces = min(job.frequent.groups, ceil_div(cycles, SPARSE_PIECE_CYCLES))
    for_each(descend_groups, job, job.pieces, threads_for(state, cycles))


cdef void descend_frequent(const State* state, IndexDescent* job) noexcept nogil:
    cdef idx stop = 0, first, n, k
    for n in range(job.x.samples):
        first, stop = stop, stop + entries_of(job, n)
        for k in range(first, stop):
            if not is_frequent(job, job.x.keys[k]):
                continue
            if job.frequent.count == job.frequent.capacity:
                descend_block(state, job)
                clear_block(&job.frequent)
            put_entry(&job.frequent, job.x.keys[k] + job.x.offset, n, factor_of(job, k))
    descend_block(state, job)


cdef void index_linear_descend(
    State* state, IndexBatch x, const real* g, real* bias, const real* grad_bias, double rate,
    double decay,
) noexcept nogil:
    cdef IndexDescent job
    job.x, job.kernels, job.rate, job.decay = x, sparse_kernels(state.isa), rate, decay
    cdef idx frequent = count_frequent(state, &job)
    if state.status:
        return
    job.row_step = gradient_width(&x) if grad_bias else x.outputs
    job.for_shift, job.for_weights = g, g + job.row_step - x.outputs
    # Every piece looks at every key, which only long rows repay.
    job.pieces = threads_for_entries(state, &x) if x.outputs >= 32 else 1
    if frequent < x.entries:
        for_each(descend_rare, &job, job.pieces, job.pieces)
    if frequent:
        descend_frequent(state, &job)
    if grad_bias:
        job.kernels.blend(bias, 1, -rate, grad_bias, x.outputs)
    else:
        add_row_sums(state, bias, -rate, g, x.samples, x.outputs)
