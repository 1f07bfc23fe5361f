"""An embedding's gradient, and a bound on the norms of its rows."""

from libc.math cimport fabs, isinf, pow, powl, sqrt

from .common cimport State, ceil_div, for_each, idx, real, scratch, threads_for
from .sparse cimport Embedding

include "distinct.pxi"
include "product.pxi"
include "terms.pxi"


cdef void add_embedding_gradient(
    State* state, Embedding e, const real* g, idx padding, bint by_frequency, double scale
) noexcept nogil:
    cdef SparseProduct product
    begin_product(state, &product, StridedMatrix(e.table, e.width, 1),
                  StridedMatrix(<real*>g, e.width, 1), e.rows, e.width, e.count, scale)
    cdef idx* counts = <idx*>scratch(state, e.rows, sizeof(idx)) if by_frequency else NULL
    cdef idx k
    if state.status:
        return
    for k in range(e.count if counts else 0):
        counts[e.keys[k]] = 0
    for k in range(e.count if counts else 0):
        counts[e.keys[k]] += 1
    product.divisors = counts
    for k in range(e.count):
        if e.keys[k] != padding:
            add_entry(state, &product, e.keys[k], k, 1)
    add_block(state, &product)


cdef struct RenormJob:
    const SparseKernels* kernels
    real* weight
    idx width, run
    DistinctSet rows
    double limit, power


cdef long double norm_of(const RenormJob* job, const real* row) noexcept nogil:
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
    cdef const RenormJob* job = <const RenormJob*>renorm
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


cdef void renorm_embedding(State* state, Embedding e, double limit, double p) noexcept nogil:
    cdef idx cycles = 40 + e.width * (1 if p == 1 or p == 2 else 50), k
    cdef RenormJob job = RenormJob(
        kernels=sparse_kernels(state.isa), weight=e.table, width=e.width, limit=limit, power=p,
        run=ceil_div(SPARSE_PIECE_CYCLES, cycles), rows=new_distinct(state, e.count, e.rows))
    if state.status:
        return
    for k in range(e.count):
        clear_mark(&job.rows, e.keys[k])
    for k in range(e.count):
        mark_distinct(&job.rows, e.keys[k])
    for_each(renorm_piece, &job, ceil_div(job.rows.count, job.run),
             threads_for(state, <double>job.rows.count * cycles))
