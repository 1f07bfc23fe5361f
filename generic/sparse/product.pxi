"""A sparse matrix times a dense one: result[key] += scale * factor * source[row] for each entry.

The entries are taken a block at a time and grouped by key. So a row of the result is written by one
thread, once a block, with a sum that does not drift however often its key occurs.
"""

from libc.string cimport memset

from .common cimport State, ceil_div, for_each, idx, real, threads_for

include "entry_block.pxi"
include "terms.pxi"


cdef enum:
    STRIDED_STRIP = 32  # few enough of a transposed matrix's rows to stay in cache


cdef struct StridedMatrix:
    real* data
    idx row_step, column_step


cdef struct SparseProduct:
    const SparseKernels* kernels
    StridedMatrix source, result
    idx width
    double scale
    const idx* divisors  # of the scale, by key; may be NULL
    EntryBlock block  # the entries so far
    idx strip, runs  # A piece of work is `strip` columns of one of `runs` ranges of groups.


cdef void begin_product(
    State* state, SparseProduct* p, StridedMatrix result, StridedMatrix source, idx keys, idx width,
    idx entries, double scale,
) noexcept nogil:
    p.kernels, p.divisors = sparse_kernels(state.isa), NULL
    p.result, p.source, p.width, p.scale = result, source, width, scale
    begin_block(state, &p.block, keys, entries)


cdef inline void add_entry(
    State* state, SparseProduct* p, idx key, idx row, real factor
) noexcept nogil:
    if p.block.count == p.block.capacity:
        add_block(state, p)
        clear_block(&p.block)
    put_entry(&p.block, key, row, factor)


cdef void product_piece(const void* job, idx piece, int _worker) noexcept nogil:
    cdef const SparseProduct* p = <const SparseProduct*>job
    cdef const EntryBlock* b = &p.block
    cdef idx left = piece // p.runs * p.strip, run = piece % p.runs, group, i
    cdef idx step = p.result.column_step, stop = b.groups * (run + 1) // p.runs
    cdef real* result = p.result.data + left * step
    cdef real* y
    cdef real sums[STRIDED_STRIP]
    cdef real zeros[STRIDED_STRIP]
    cdef double scale
    memset(zeros, 0, sizeof(zeros))
    cdef SparseTerms terms = row_terms(p.source.data + left * p.source.column_step,
                                       p.source.row_step, min(p.strip, p.width - left), 0)
    terms.column_step = p.source.column_step
    for group in range(b.groups * run // p.runs, stop):
        select_group(&terms, b, group)
        y = result + b.keys[group] * p.result.row_step
        scale = p.scale / p.divisors[b.keys[group]] if p.divisors else p.scale
        if step == 1:
            if group + 4 < stop:
                prefetch_row(result + b.keys[group + 4] * p.result.row_step, terms.width)
            p.kernels.add_terms(y, y, scale, &terms)
            continue
        p.kernels.add_terms(sums, zeros, scale, &terms)
        for i in range(terms.width):
            y[i * step] += sums[i]


cdef void add_block(State* state, SparseProduct* p) noexcept nogil:
    """Adds the entries so far to the result. The caller does this after the last entry."""
    cdef EntryBlock* b = &p.block
    if not b.count:
        return
    sort_block(b)
    cdef bint strided = p.source.column_step != 1 or p.result.column_step != 1
    p.strip = min(p.width, <idx>STRIDED_STRIP if strided else 64 if b.groups < 16 else 1024)
    cdef idx strips = ceil_div(p.width, p.strip)
    cdef idx cycles = b.count * (16 + p.strip * (8 if strided else 1) // 2)
    p.runs = min(b.groups, ceil_div(cycles, SPARSE_PIECE_CYCLES))
    for_each(product_piece, p, strips * p.runs, threads_for(state, <double>strips * cycles))
