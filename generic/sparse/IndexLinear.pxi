"""IndexLinear: a sparse linear layer that has a row of weights for each feature."""

from libc.math cimport copysign, fabs

from .checks cimport expect_range
from .common cimport (
    THNN_INDEX_ERROR, THNN_VALUE_ERROR, State, Tensor, dims, expect_matrix, expect_shape, fail,
    for_each, idx, is_kept, real, reals, refuse_shape, shape_output, threads_for,
)

include "terms.pxi"


# What the normalising mode keeps at the start of each row.
cdef enum:
    LARGEST, INVERSE, UPDATE_FACTOR, VALUE_SHIFT, NORMALISING_COLUMNS


cdef enum:
    MOST_RUNS = 64


cdef struct IndexJob:
    const SparseKernels* kernels
    const idx* keys
    const real* values
    const idx* sizes
    idx entries, samples
    real* weight
    idx offset  # from a key to its row
    idx lead, outputs, step  # a row is `lead` numbers of its own and then `outputs` weights
    const real* bias
    const real* gradient
    real* result
    double scale
    idx pieces
    idx first_entry[MOST_RUNS]  # of each piece's run of samples


cdef inline real* row_of(const IndexJob* job, idx k) noexcept nogil:
    return job.weight + (job.keys[k] + job.offset) * job.step


cdef inline idx first_sample(const IndexJob* job, idx piece) noexcept nogil:
    return job.samples * piece // job.pieces


cdef bint read_layer(
    State* state, IndexJob* job, const Tensor* keys, idx keysOffset, const Tensor* weight,
    const Tensor* bias,
) noexcept nogil:
    """Checks the shapes, and returns whether they are good."""
    if keys.ndim != 1:
        refuse_shape(state, keys, "(K,)")
    if bias.ndim != 1 or not bias.count:
        refuse_shape(state, bias, "(O,), not empty")
    if not -(1LL << 61) < keysOffset < 1LL << 61:
        fail(state, THNN_VALUE_ERROR, "keysOffset is %lld, expected less than 2**61 in magnitude",
             keysOffset)
    if not expect_matrix(state, weight, "(V, O) or (V, 4 + O), not empty"):
        return False
    job.kernels = sparse_kernels(state.isa)
    job.keys, job.entries, job.offset = <const idx*>keys.data, keys.count, keysOffset
    job.weight, job.bias = reals(weight), reals(bias)
    job.outputs, job.step, job.lead = bias.count, weight.size[1], weight.size[1] - bias.count
    if job.lead != 0 and job.lead != NORMALISING_COLUMNS:
        refuse_shape(state, weight, "(V, O) or (V, 4 + O), where O is the size of bias")
    return not state.status


cdef inline void check_keys(
    State* state, const IndexJob* job, const Tensor* keys, const Tensor* weight
) noexcept nogil:
    expect_range(state, keys, -job.offset, weight.size[0] - 1 - job.offset, -job.offset)


cdef void read_samples(
    State* state, IndexJob* job, const Tensor* values, const Tensor* sizes
) noexcept nogil:
    """Checks that the samples share out the entries, and divides them into runs."""
    cdef idx piece, n, used = 0
    expect_shape(state, values, dims(job.entries))
    if sizes.ndim != 1:
        refuse_shape(state, sizes, "(N,)")
    job.values, job.sizes, job.samples = reals(values), <const idx*>sizes.data, sizes.count
    job.pieces = min(job.samples, <idx>MOST_RUNS, 1 + job.entries // 64)
    for piece in range(0 if state.status else job.pieces):
        job.first_entry[piece] = used
        for n in range(first_sample(job, piece), first_sample(job, piece + 1)):
            if not 0 <= job.sizes[n] <= job.entries - used:
                fail(state, THNN_INDEX_ERROR,
                     "sizes holds %lld at position %lld, expected 0 to %lld, the keys still left",
                     job.sizes[n], n, job.entries - used)
                return
            used += job.sizes[n]
    if used != job.entries:
        fail(state, THNN_VALUE_ERROR, "sizes adds up to %lld, expected %lld, the number of keys",
             used, job.entries)


cdef void check_running_sum(State* state, const IndexJob* job, const Tensor* sums) noexcept nogil:
    cdef idx n, total = 0
    expect_shape(state, sums, dims(job.samples))
    for n in range(0 if state.status else job.samples):
        total += job.sizes[n]
        if (<const idx*>sums.data)[n] != total:
            fail(state, THNN_INDEX_ERROR,
                 "cumSumSizes holds %lld at position %lld, expected %lld, the running sum of sizes",
                 (<const idx*>sums.data)[n], n, total)


cdef inline int threads_for_entries(const State* state, const IndexJob* job) noexcept nogil:
    return threads_for(state, job.entries * (8 + 0.5 * job.outputs))


cdef void normalise_values(const IndexJob* job, real* normalised, bint train) noexcept nogil:
    cdef real* row
    cdef real value
    cdef idx k
    for k in range(job.entries):
        row, value = row_of(job, k), job.values[k]
        if train:
            if fabs(value) > row[<int>LARGEST]:
                row[<int>LARGEST], row[<int>INVERSE] = fabs(value), 1 / fabs(value)
            row[<int>UPDATE_FACTOR] = 1
        if fabs(value) > row[<int>LARGEST]:
            value = copysign(1, value)
        else:
            value *= row[<int>INVERSE]
        normalised[k] = value + row[<int>VALUE_SHIFT]


cdef void index_output_piece(const void* index_job, idx piece, int _worker) noexcept nogil:
    cdef const IndexJob* job = <const IndexJob*>index_job
    cdef idx k = job.first_entry[piece], n
    # Unsigned, because only its sum with a key's own offset has to lie in the array.
    cdef size_t origin = (<size_t>job.offset * job.step + job.lead) * sizeof(real)
    cdef Terms terms = Terms(x=<const real*>(<size_t>job.weight + origin), row_step=job.step,
                             column_step=1, width=job.outputs, rows=NULL, factors=NULL, count=0,
                             known=0)
    for n in range(first_sample(job, piece), first_sample(job, piece + 1)):
        terms.rows, terms.factors, terms.count = job.keys + k, job.values + k, job.sizes[n]
        terms.known = job.entries - k
        add_all_terms(job.kernels, job.result + n * job.outputs, job.bias, 1, terms)
        k += job.sizes[n]


cdef void IndexLinear_updateOutput(
    State* state, const Tensor* keys, idx keysOffset, const Tensor* values, const Tensor* sizes,
    const Tensor* cumSumSizes, Tensor* output, Tensor* weight, const Tensor* bias,
    Tensor* normalizedValues, idx train,
) noexcept nogil:
    cdef IndexJob job
    if not read_layer(state, &job, keys, keysOffset, weight, bias):
        return
    if train < 0:
        fail(state, THNN_VALUE_ERROR, "train is %lld, expected 0, or more to train", train)
    read_samples(state, &job, values, sizes)
    check_running_sum(state, &job, cumSumSizes)
    shape_output(state, output, dims(job.samples, job.outputs))
    if is_kept(state, normalizedValues, job.lead != 0, "a weight of shape (V, O)"):
        shape_output(state, normalizedValues, dims(job.entries))
    check_keys(state, &job, keys, weight)
    if state.status:
        return
    if job.lead:
        normalise_values(&job, reals(normalizedValues), train != 0)
        job.values = reals(normalizedValues)
    job.result = reals(output)
    for_each(index_output_piece, &job, job.pieces, threads_for_entries(state, &job))


cdef inline idx gradient_width(const IndexJob* job) noexcept nogil:
    return 2 * job.outputs if job.lead else job.outputs


cdef void index_gradient_piece(const void* index_job, idx piece, int _worker) noexcept nogil:
    cdef const IndexJob* job = <const IndexJob*>index_job
    cdef idx first = job.first_entry[piece], n, k
    cdef real* row = job.result + first * gradient_width(job)
    cdef const real* g
    for n in range(first_sample(job, piece), first_sample(job, piece + 1)):
        g = job.gradient + n * job.outputs
        for k in range(first, first + job.sizes[n]):
            if job.lead:
                job.kernels.multiply(row, job.scale, g, job.outputs)
                row += job.outputs
            job.kernels.multiply(row, job.scale * job.values[k], g, job.outputs)
            row += job.outputs
        first += job.sizes[n]


cdef void IndexLinear_accGradParameters(
    State* state, const Tensor* keys, idx keysOffset, const Tensor* values, const Tensor* sizes,
    const Tensor* _cumSumSizes, const Tensor* gradOutput, Tensor* gradWeight, Tensor* gradBias,
    const Tensor* weight, const Tensor* bias, const Tensor* _valuesBuffer, double _weightDecay,
    double scale,
) noexcept nogil:
    cdef IndexJob job
    if not read_layer(state, &job, keys, keysOffset, weight, bias):
        return
    read_samples(state, &job, values, sizes)
    expect_shape(state, gradOutput, dims(job.samples, job.outputs))
    expect_shape(state, gradBias, dims(job.outputs))
    shape_output(state, gradWeight, dims(job.entries, gradient_width(&job)))
    check_keys(state, &job, keys, weight)
    if state.status:
        return
    job.gradient, job.result, job.scale = reals(gradOutput), reals(gradWeight), scale
    for_each(index_gradient_piece, &job, job.pieces, threads_for_entries(state, &job))
    add_row_sums(state, reals(gradBias), scale, job.gradient, job.samples, job.outputs)
