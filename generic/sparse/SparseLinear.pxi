"""SparseLinear: Linear on a batch that is given as a list of its non-zero entries."""

from libc.string cimport memcpy, memset

from .common cimport (
    THNN_INDEX_ERROR, State, Tensor, dims, expect_matrix, expect_shape, fail, for_each, idx, real,
    reals, refuse_shape, scratch, shape_output, threads_for,
)
from .reorder cimport reorder_kernels

include "distinct.pxi"
include "product.pxi"
include "terms.pxi"


# Rows of (sample, feature, value), or in the legacy form N runs of (feature, value).
cdef struct SparseBatch:
    const real* pairs  # the first entry's feature and value
    idx count, step
    idx run  # entries per sample in the legacy form, or else 0
    idx outputs, features


cdef inline idx sample_of(const SparseBatch* x, idx k) noexcept nogil:
    return k // x.run if x.run else <idx>x.pairs[k * x.step - 1]


cdef inline idx feature_of(const SparseBatch* x, idx k) noexcept nogil:
    return <idx>x.pairs[k * x.step]


cdef inline real value_of(const SparseBatch* x, idx k) noexcept nogil:
    return x.pairs[k * x.step + 1]


cdef SparseBatch read_batch(
    State* state, const Tensor* input, bint legacy, const Tensor* weight, const Tensor* bias
) noexcept nogil:
    """Checks the shapes. `weight` and `bias` may be their gradients."""
    cdef SparseBatch x = SparseBatch(pairs=reals(input), count=0, step=3 - legacy, run=0, outputs=1,
                                     features=1)
    if input.ndim != 2 + legacy or input.size[1 + legacy] != x.step:
        refuse_shape(state, input, b"(N, K, 2)" if legacy else b"(K, 3)")
    if expect_matrix(state, weight, "(O, I), not empty"):
        x.outputs, x.features = weight.size[0], weight.size[1]
        x.count, x.run = input.count // x.step, input.size[1] if legacy else 0
        x.pairs += not legacy
        expect_shape(state, bias, dims(x.outputs))
    return x


cdef inline bint is_index(real number, idx limit) noexcept nogil:
    return 0 <= number < 4e18 and <idx>number < limit and <real><idx>number == number


cdef void check_entries(
    State* state, const Tensor* input, const SparseBatch* x, idx samples
) noexcept nogil:
    """With `samples` below 0, the entries' samples are not looked at."""
    cdef const real* pair
    cdef idx k
    for k in range(0 if state.status else x.count):
        pair = x.pairs + k * x.step
        if pair[1] == 0:
            continue
        if not is_index(pair[0], x.features):
            fail(state, THNN_INDEX_ERROR,
                 "%s has feature %.17g in entry %lld, expected a whole number below %lld",
                 input.name, <double>pair[0], k, x.features)
        elif not x.run and samples >= 0 and not is_index((pair - 1)[0], samples):
            fail(state, THNN_INDEX_ERROR,
                 "%s has sample %.17g in entry %lld, expected a whole number below %lld",
                 input.name, <double>(pair - 1)[0], k, samples)


cdef idx samples_in(State* state, const Tensor* output, idx outputs) noexcept nogil:
    if output.ndim != 2:
        refuse_shape(state, output, "(N, O)")
        return 0
    expect_shape(state, output, dims(output.size[0], outputs))
    return output.size[0]


cdef void sparse_output(
    State* state, const Tensor* input, bint legacy, Tensor* output, const Tensor* weight,
    const Tensor* bias,
) noexcept nogil:
    cdef SparseBatch x = read_batch(state, input, legacy, weight, bias)
    if state.status:
        return
    cdef idx samples = input.size[0] if legacy else samples_in(state, output, x.outputs), k
    if legacy:
        shape_output(state, output, dims(samples, x.outputs))
    check_entries(state, input, &x, samples)
    cdef Matrix source = Matrix(reals(weight), 1, x.features)
    # Transposing a column costs about as much as reading it in place once.
    cdef bint transposed = x.outputs > 1 and x.count > x.features
    if transposed:
        source = Matrix(<real*>scratch(state, weight.count, sizeof(real)), x.outputs, 1)
    elif x.outputs == 1:
        source.column_step = 1
    cdef Product product
    begin_product(state, &product, Matrix(reals(output), x.outputs, 1), source, samples, x.outputs,
                  x.count, 1)
    if state.status:
        return
    if transposed:
        reorder_kernels(state.isa).transpose(source.data, x.outputs, reals(weight), x.features,
                                         x.outputs, x.features, NULL)
    for k in range(samples):
        memcpy(reals(output) + k * x.outputs, bias.data, x.outputs * sizeof(real))
    for k in range(x.count):
        if value_of(&x, k) != 0:
            add_entry(state, &product, sample_of(&x, k), feature_of(&x, k), value_of(&x, k))
    add_block(state, &product)


# y += rate * x, or y = 0 without x, on some columns of every row.
cdef struct ColumnUpdate:
    const SparseKernels* kernels
    real* y
    const real* x
    real rate
    idx features
    Distinct columns  # all of them, if `numbers` is NULL


cdef void update_row(const void* job, idx row, int _worker) noexcept nogil:
    cdef const ColumnUpdate* update = <const ColumnUpdate*>job
    cdef const idx* columns = update.columns.numbers
    cdef idx first = row * update.features, k
    if not columns:
        update.kernels.blend(update.y + first, 1, update.rate, update.x + first, update.features)
    elif update.x:
        for k in range(update.columns.count):
            update.y[first + columns[k]] += update.rate * update.x[first + columns[k]]
    else:
        for k in range(update.columns.count):
            update.y[first + columns[k]] = 0


cdef void update_columns(
    State* state, const SparseBatch* batch, Distinct columns, real* y, double rate, const real* x
) noexcept nogil:
    cdef ColumnUpdate update = ColumnUpdate(kernels=sparse_kernels(state.isa), y=y, x=x, rate=rate,
                                            features=batch.features, columns=columns)
    cdef double cycles = 4.0 * columns.count if columns.numbers else 0.5 * batch.features
    for_each(update_row, &update, batch.outputs, threads_for(state, cycles * batch.outputs))


cdef Distinct touched_columns(
    State* state, const Tensor* input, const SparseBatch* x
) noexcept nogil:
    check_entries(state, input, x, -1)
    cdef Distinct columns = new_distinct(state, x.count, x.features)
    cdef idx k
    if not state.status:
        for k in range(x.count):
            if value_of(x, k) != 0:
                forget(&columns, feature_of(x, k))
        for k in range(x.count):
            if value_of(x, k) != 0:
                note(&columns, feature_of(x, k))
    return columns


cdef void sparse_gradients(
    State* state, const Tensor* input, bint legacy, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* weight, double decay, double scale,
) noexcept nogil:
    cdef SparseBatch x = read_batch(state, input, legacy, weight, gradBias)
    expect_shape(state, gradWeight, dims(x.outputs, x.features))
    cdef idx samples = samples_in(state, gradOutput, x.outputs), k
    if legacy and not state.status:
        expect_shape(state, gradOutput, dims(input.size[0], x.outputs))
    check_entries(state, input, &x, samples)
    cdef Product product
    begin_product(state, &product, Matrix(reals(gradWeight), 1, x.features),
                  Matrix(reals(gradOutput), x.outputs, 1), x.features, x.outputs, x.count, scale)
    if state.status:
        return
    for k in range(x.count):
        if value_of(&x, k) != 0:
            add_entry(state, &product, feature_of(&x, k), sample_of(&x, k), value_of(&x, k))
    add_block(state, &product)
    add_row_sums(state, reals(gradBias), scale, reals(gradOutput), samples, x.outputs)
    if decay:
        update_columns(state, &x, Distinct(NULL, NULL, 0), reals(gradWeight), decay, reals(weight))


cdef void sparse_zero(
    State* state, Tensor* gradWeight, Tensor* gradBias, const Tensor* input, bint legacy
) noexcept nogil:
    cdef SparseBatch x = read_batch(state, input, legacy, gradWeight, gradBias)
    cdef Distinct columns = touched_columns(state, input, &x)
    if not state.status:
        update_columns(state, &x, columns, reals(gradWeight), 0, NULL)
        memset(gradBias.data, 0, x.outputs * sizeof(real))


cdef void sparse_update(
    State* state, Tensor* weight, Tensor* bias, const Tensor* gradWeight, const Tensor* gradBias,
    const Tensor* input, bint legacy, double rate,
) noexcept nogil:
    cdef SparseBatch x = read_batch(state, input, legacy, weight, bias)
    expect_shape(state, gradWeight, dims(x.outputs, x.features))
    expect_shape(state, gradBias, dims(x.outputs))
    cdef Distinct columns = touched_columns(state, input, &x)
    if not state.status:
        update_columns(state, &x, columns, reals(weight), -rate, reals(gradWeight))
        sparse_kernels(state.isa).blend(reals(bias), 1, -rate, reals(gradBias), x.outputs)


cdef void SparseLinear_updateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias
) noexcept nogil:
    sparse_output(state, input, False, output, weight, bias)


cdef void SparseLinear_legacyUpdateOutput(
    State* state, const Tensor* input, Tensor* output, const Tensor* weight, const Tensor* bias
) noexcept nogil:
    sparse_output(state, input, True, output, weight, bias)


cdef void SparseLinear_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* weight, const Tensor* _bias, double decay, double scale,
) noexcept nogil:
    sparse_gradients(state, input, False, gradOutput, gradWeight, gradBias, weight, decay, scale)


cdef void SparseLinear_legacyAccGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    Tensor* gradBias, const Tensor* weight, const Tensor* _bias, double decay, double scale,
) noexcept nogil:
    sparse_gradients(state, input, True, gradOutput, gradWeight, gradBias, weight, decay, scale)


cdef void SparseLinear_zeroGradParameters(
    State* state, Tensor* gradWeight, Tensor* gradBias, const Tensor* lastInput
) noexcept nogil:
    sparse_zero(state, gradWeight, gradBias, lastInput, False)


cdef void SparseLinear_legacyZeroGradParameters(
    State* state, Tensor* gradWeight, Tensor* gradBias, const Tensor* lastInput
) noexcept nogil:
    sparse_zero(state, gradWeight, gradBias, lastInput, True)


cdef void SparseLinear_updateParameters(
    State* state, Tensor* weight, Tensor* bias, const Tensor* gradWeight, const Tensor* gradBias,
    const Tensor* lastInput, double learningRate,
) noexcept nogil:
    sparse_update(state, weight, bias, gradWeight, gradBias, lastInput, False, learningRate)


cdef void SparseLinear_legacyUpdateParameters(
    State* state, Tensor* weight, Tensor* bias, const Tensor* gradWeight, const Tensor* gradBias,
    const Tensor* lastInput, double learningRate,
) noexcept nogil:
    sparse_update(state, weight, bias, gradWeight, gradBias, lastInput, True, learningRate)
