"""SparseLinear: Linear on a batch that is given as a list of its non-zero entries."""

from libc.string cimport memcpy, memset

from .common cimport State, for_each, idx, real, scratch, threads_for
from .reorder cimport reorder_kernels
from .sparse cimport SparseBatch

include "distinct.pxi"
include "product.pxi"
include "terms.pxi"


cdef inline idx sample_of(SparseBatch x, idx k) noexcept nogil:
    return k // x.run if x.run else <idx>x.pairs[k * x.step - 1]


cdef inline idx feature_of(SparseBatch x, idx k) noexcept nogil:
    return <idx>x.pairs[k * x.step]


cdef inline real value_of(SparseBatch x, idx k) noexcept nogil:
    return x.pairs[k * x.step + 1]


cdef void sparse_linear_forward(
    State* state, SparseBatch x, real* y, const real* weight, const real* bias
) noexcept nogil:
    cdef StridedMatrix source = StridedMatrix(<real*>weight, 1, x.features if x.outputs > 1 else 1)
    # Transposing a column costs about as much as reading it in place once.
    cdef bint transposed = x.outputs > 1 and x.count > x.features
    if transposed:
        source.data = <real*>scratch(state, x.features * x.outputs, sizeof(real))
        source.row_step, source.column_step = x.outputs, 1
    cdef SparseProduct product
    cdef idx k
    begin_product(state, &product, StridedMatrix(y, x.outputs, 1), source, x.samples, x.outputs,
                  x.count, 1)
    if state.status:
        return
    if transposed:
        reorder_kernels(state.isa).transpose(source.data, x.outputs, weight, x.features, x.outputs,
                                             x.features, NULL)
    for k in range(x.samples):
        memcpy(y + k * x.outputs, bias, x.outputs * sizeof(real))
    for k in range(x.count):
        if value_of(x, k) != 0:
            add_entry(state, &product, sample_of(x, k), feature_of(x, k), value_of(x, k))
    add_block(state, &product)


# y += rate * x, or y = 0 if x is NULL, on some columns of every row.
cdef struct ColumnUpdate:
    const SparseKernels* kernels
    real* y
    const real* x
    real rate
    idx features, count
    const idx* columns  # `count` of them, or NULL for all


cdef void update_row(const void* job, idx row, int _worker) noexcept nogil:
    cdef ColumnUpdate u = (<const ColumnUpdate*>job)[0]
    cdef idx first = row * u.features, k
    if not u.columns:
        u.kernels.blend(u.y + first, 1, u.rate, u.x + first, u.features)
    elif u.x:
        for k in range(u.count):
            u.y[first + u.columns[k]] += u.rate * u.x[first + u.columns[k]]
    else:
        for k in range(u.count):
            u.y[first + u.columns[k]] = 0


cdef void sparse_linear_gradients(
    State* state, SparseBatch x, const real* g, real* grad_weight, real* grad_bias,
    const real* weight, double decay, double scale,
) noexcept nogil:
    cdef SparseProduct product
    cdef idx k
    begin_product(state, &product, StridedMatrix(grad_weight, 1, x.features),
                  StridedMatrix(<real*>g, x.outputs, 1), x.features, x.outputs, x.count, scale)
    if state.status:
        return
    for k in range(x.count):
        if value_of(x, k) != 0:
            add_entry(state, &product, feature_of(x, k), sample_of(x, k), value_of(x, k))
    add_block(state, &product)
    add_row_sums(state, grad_bias, scale, g, x.samples, x.outputs)
    cdef ColumnUpdate job = ColumnUpdate(sparse_kernels(state.isa), grad_weight, weight, decay,
                                         x.features, 0, NULL)
    if decay:
        for_each(update_row, &job, x.outputs, threads_for(state, 0.5 * x.features * x.outputs))


cdef void sparse_linear_update(
    State* state, SparseBatch x, real* weight, real* bias, const real* weight_step,
    const real* bias_step, double rate,
) noexcept nogil:
    cdef DistinctSet used = new_distinct(state, x.count, x.features)
    cdef idx k
    if state.status:
        return
    for k in range(x.count):
        if value_of(x, k) != 0:
            clear_mark(&used, feature_of(x, k))
    for k in range(x.count):
        if value_of(x, k) != 0:
            mark_distinct(&used, feature_of(x, k))
    cdef ColumnUpdate job = ColumnUpdate(sparse_kernels(state.isa), weight, weight_step, rate,
                                         x.features, used.count, used.numbers)
    for_each(update_row, &job, x.outputs, threads_for(state, 4.0 * used.count * x.outputs))
    if bias_step:
        job.kernels.blend(bias, 1, rate, bias_step, x.outputs)
    else:
        memset(bias, 0, x.outputs * sizeof(real))
