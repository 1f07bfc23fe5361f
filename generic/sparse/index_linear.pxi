"""IndexLinear's output and gradients. A piece of work is a run of samples."""

from libc.math cimport copysign, fabs

from .common cimport State, Task, for_each, idx, real, threads_for
from .sparse cimport (
    INVERSE_LARGEST, LARGEST_VALUE, UPDATE_FACTOR, VALUE_SHIFT, IndexBatch, gradient_width,
)

include "terms.pxi"


cdef enum:
    MOST_SAMPLE_RUNS = 64


cdef struct IndexJob:
    IndexBatch x
    const SparseKernels* kernels
    const real* source  # the bias, or the output's gradient
    real* result
    double scale
    idx pieces
    idx first_entry[MOST_SAMPLE_RUNS]  # of each piece


cdef inline real* row_of(const IndexBatch* x, idx k) noexcept nogil:
    """The row of the weight that entry k uses."""
    return x.weight + (x.keys[k] + x.offset) * (x.lead + x.outputs)


cdef inline int threads_for_entries(const State* state, const IndexBatch* x) noexcept nogil:
    return threads_for(state, x.entries * (8 + 0.5 * x.outputs))


cdef inline idx first_sample(const IndexJob* job, idx piece) noexcept nogil:
    return job.x.samples * piece // job.pieces


cdef void for_each_run(State* state, Task task, IndexJob* job) noexcept nogil:
    cdef idx piece, n, entries = 0
    cdef int threads = threads_for_entries(state, &job.x)
    job.kernels = sparse_kernels(state.isa)
    job.pieces = min(job.x.samples, 1 if threads == 1 else <idx>MOST_SAMPLE_RUNS)
    for piece in range(job.pieces):
        job.first_entry[piece] = entries
        for n in range(first_sample(job, piece), first_sample(job, piece + 1)):
            entries += job.x.sizes[n]
    for_each(task, job, job.pieces, threads)


cdef void normalise_values(const IndexBatch* x, real* normalised, bint train) noexcept nogil:
    """Divides each value by the largest magnitude that its feature has had, and shifts it."""
    cdef real* row
    cdef real value
    cdef idx k
    for k in range(x.entries):
        row, value = row_of(x, k), x.values[k]
        if train:
            if fabs(value) > row[<int>LARGEST_VALUE]:
                row[<int>LARGEST_VALUE], row[<int>INVERSE_LARGEST] = fabs(value), 1 / fabs(value)
            row[<int>UPDATE_FACTOR] = 1
        if fabs(value) > row[<int>LARGEST_VALUE]:
            value = copysign(1, value)
        else:
            value *= row[<int>INVERSE_LARGEST]
        normalised[k] = value + row[<int>VALUE_SHIFT]


cdef void index_output_piece(const void* context, idx piece, int _worker) noexcept nogil:
    cdef const IndexJob* job = <const IndexJob*>context
    cdef const IndexBatch* x = &job.x
    cdef idx k = job.first_entry[piece], step = x.lead + x.outputs, n
    # The row of key 0 may lie outside the array, so its address is computed as an unsigned number.
    cdef size_t origin = <size_t>x.weight + (<size_t>x.offset * step + x.lead) * sizeof(real)
    cdef SparseTerms terms = row_terms(<const real*>origin, step, x.outputs, 0)
    for n in range(first_sample(job, piece), first_sample(job, piece + 1)):
        terms.rows, terms.factors, terms.count = x.keys + k, x.values + k, x.sizes[n]
        terms.known = x.entries - k
        add_all_terms(job.kernels, job.result + n * x.outputs, job.source, 1, terms)
        k += x.sizes[n]


cdef void index_linear_forward(
    State* state, IndexBatch x, real* y, const real* bias, real* normalised, bint train
) noexcept nogil:
    cdef IndexJob job
    if state.status:
        return
    if x.lead:
        normalise_values(&x, normalised, train)
        x.values = normalised
    job.x, job.source, job.result = x, bias, y
    for_each_run(state, index_output_piece, &job)


cdef void index_gradient_piece(const void* context, idx piece, int _worker) noexcept nogil:
    cdef const IndexJob* job = <const IndexJob*>context
    cdef idx first = job.first_entry[piece], outputs = job.x.outputs, n, k
    cdef real* row = job.result + first * gradient_width(&job.x)
    cdef const real* g
    for n in range(first_sample(job, piece), first_sample(job, piece + 1)):
        g = job.source + n * outputs
        for k in range(first, first + job.x.sizes[n]):
            if job.x.lead:
                job.kernels.multiply(row, job.scale, g, outputs)
                row += outputs
            job.kernels.multiply(row, job.scale * job.x.values[k], g, outputs)
            row += outputs
        first += job.x.sizes[n]


cdef void index_linear_gradients(
    State* state, IndexBatch x, const real* g, real* grad_weight, real* grad_bias, double scale
) noexcept nogil:
    cdef IndexJob job
    if not state.status:
        job.x, job.source, job.result, job.scale = x, g, grad_weight, scale
        for_each_run(state, index_gradient_piece, &job)
        add_row_sums(state, grad_bias, scale, g, x.samples, x.outputs)
