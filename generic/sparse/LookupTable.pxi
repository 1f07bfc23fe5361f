"""LookupTable: the gradient of weight[input], and a bound on the norms of the rows in use."""

from libc.math cimport fabs, isinf, pow, powl, sqrt

from .checks cimport expect_range
from .common cimport (
    THNN_VALUE_ERROR, State, Tensor, ceil_div, dims, expect_matrix, expect_shape, fail, for_each,
    idx, real, reals, refuse_shape, scratch, threads_for,
)

include "distinct.pxi"
include "product.pxi"
include "terms.pxi"


cdef const idx* frequencies(State* state, const idx* indices, idx count, idx limit) noexcept nogil:
    """How often each of the indices occurs, by index."""
    cdef idx* counts = <idx*>scratch(state, limit, sizeof(idx))
    cdef idx k
    if counts:
        for k in range(count):
            counts[indices[k]] = 0
        for k in range(count):
            counts[indices[k]] += 1
    return counts


cdef void LookupTable_accGradParameters(
    State* state, const Tensor* input, const Tensor* gradOutput, Tensor* gradWeight,
    const Tensor* _count, const Tensor* _sorted, const Tensor* _indices, bint scaleGradByFreq,
    idx paddingValue, double scale,
) noexcept nogil:
    if not 1 <= input.ndim <= 2:
        refuse_shape(state, input, "([N,] K)")
    if not expect_matrix(state, gradWeight, "(V, D), not empty"):
        return
    cdef idx rows = gradWeight.size[0], width = gradWeight.size[1], k
    if input.ndim == 1:
        expect_shape(state, gradOutput, dims(input.size[0], width))
    else:
        expect_shape(state, gradOutput, dims(input.size[0], input.size[1], width))
    if not -1 <= paddingValue < rows:
        fail(state, THNN_VALUE_ERROR, "paddingValue is %lld, expected 0 to %lld, or -1 for none",
             paddingValue, rows - 1)
    expect_range(state, input, 0, rows - 1, 0)

    cdef const idx* keys = <const idx*>input.data
    cdef Product product
    begin_product(state, &product, Matrix(reals(gradWeight), width, 1),
                  Matrix(reals(gradOutput), width, 1), rows, width, input.count, scale)
    if scaleGradByFreq:
        product.divisors = frequencies(state, keys, input.count, rows)
    if state.status:
        return
    for k in range(input.count):
        if keys[k] != paddingValue:
            add_entry(state, &product, keys[k], k, 1)
    add_block(state, &product)


cdef struct Renorm:
    const SparseKernels* kernels
    real* weight
    idx width, run
    Distinct rows
    double limit, power


cdef long double norm_of(const Renorm* job, const real* row) noexcept nogil:
    cdef double total = 0, largest = 0
    cdef idx i
    if job.power == 1 or job.power == 2:
        total = (job.kernels.magnitude(row, job.width) if job.power == 1
                 else job.kernels.dot(row, row, job.width))
        if 1e-30 < total < 1e38:
            return total if job.power == 1 else sqrt(total)
    # Relative to the largest element, no power overflows.
    for i in range(job.width):
        if row[i] != row[i]:
            return row[i]
        largest = max(largest, fabs(row[i]))
    if largest == 0 or isinf(largest) or isinf(job.power):
        return largest
    total = 0
    for i in range(job.width):
        total += pow(fabs(row[i]) / largest, job.power)
    return largest * powl(total, 1 / job.power)


cdef void renorm_piece(const void* renorm, idx piece, int _worker) noexcept nogil:
    cdef const Renorm* job = <const Renorm*>renorm
    cdef idx stop = min((piece + 1) * job.run, job.rows.count), k, i
    cdef real* row
    cdef long double norm, factor
    for k in range(piece * job.run, stop):
        if k + 4 < stop:
            prefetch_row(job.weight + job.rows.numbers[k + 4] * job.width, job.width)
        row = job.weight + job.rows.numbers[k] * job.width
        norm = norm_of(job, row)
        if not norm > job.limit:
            continue
        factor = job.limit / (norm + 1e-7)
        if factor > 1e-30:
            job.kernels.multiply(row, factor, row, job.width)
        else:  # The factor may be too small for a `real`.
            for i in range(job.width):
                row[i] = row[i] * factor


cdef void LookupTable_renorm(
    State* state, const Tensor* indices, Tensor* weight, double maxNorm, double normType
) noexcept nogil:
    if indices.ndim != 1:
        refuse_shape(state, indices, "(K,)")
    if not normType > 0:
        fail(state, THNN_VALUE_ERROR, "normType is %g, expected more than 0", normType)
    if not expect_matrix(state, weight, "(V, D), not empty"):
        return
    expect_range(state, indices, 0, weight.size[0] - 1, 0)
    cdef const idx* keys = <const idx*>indices.data
    cdef idx width = weight.size[1], k
    cdef idx cycles = 40 + width * (1 if normType == 1 or normType == 2 else 50)
    cdef Renorm job = Renorm(
        kernels=sparse_kernels(state.isa), weight=reals(weight), width=width,
        run=ceil_div(PIECE_CYCLES, cycles), rows=new_distinct(state, indices.count, weight.size[0]),
        limit=maxNorm, power=normType)
    if state.status:
        return
    for k in range(indices.count):
        forget(&job.rows, keys[k])
    for k in range(indices.count):
        note(&job.rows, keys[k])
    for_each(renorm_piece, &job, ceil_div(job.rows.count, job.run),
             threads_for(state, <double>job.rows.count * cycles))
