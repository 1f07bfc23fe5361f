"""The declarations of include/sparse/sparse.h, and sums of any number of its terms."""

from .common cimport State, idx, real


cdef extern from "sparse/sparse.h" nogil:
    ctypedef struct SparseTerms:
        const real* x
        idx row_step, column_step, width
        const idx* rows
        const real* factors
        idx count, known

    ctypedef struct SparseKernels:
        void add_terms(real* y, const real* start, real scale, const SparseTerms* terms) nogil
        double descend(real* y, real decay, real rate, const SparseTerms*, const real* probes) nogil
        double dot(const real* a, const real* b, idx length) nogil
        double magnitude(const real* a, idx length) nogil
        void blend(real* y, real keep, real rate, const real* x, idx length) nogil
        void multiply(real* y, real factor, const real* x, idx length) nogil

    const SparseKernels* sparse_kernels(int isa)


cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address)


cdef enum:
    SPARSE_PIECE_CYCLES = 16384  # the work in one piece of a parallel loop


cdef inline void prefetch_row(const real* row, idx width) noexcept nogil:
    """Prefetches a row's first kilobyte. The hardware follows on from there."""
    cdef idx line
    for line in range(min(17, width * <idx>sizeof(real) // 64 + 1)):
        prefetch(<const char*>row + 64 * line)


cdef inline SparseTerms row_terms(const real* x, idx row_step, idx width, idx count) noexcept nogil:
    """The first `count` rows of a matrix, until the caller lists others."""
    return SparseTerms(x=x, row_step=row_step, column_step=1, width=width, rows=NULL, factors=NULL,
                       count=count, known=0)


cdef inline void add_all_terms(
    const SparseKernels* kernels, real* y, const real* start, real scale, SparseTerms terms
) noexcept nogil:
    """A double total would drift on a long float64 sum, so that is cut into stretches."""
    cdef idx left = terms.count, stretch = 1 << 16
    while sizeof(real) == 8 and left > stretch:
        terms.count = stretch
        kernels.add_terms(y, start, scale, &terms)
        start, left, terms.known = y, left - stretch, terms.known - stretch
        terms.factors += stretch if terms.factors else 0
        if terms.rows:
            terms.rows += stretch
        else:
            terms.x += stretch * terms.row_step
    terms.count = left
    kernels.add_terms(y, start, scale, &terms)


cdef void add_row_sums(
    State* state, real* y, double scale, const real* x, idx rows, idx width
) noexcept nogil:
    """y += scale * (the sum of x's rows)."""
    if rows:
        add_all_terms(sparse_kernels(state.isa), y, y, scale, row_terms(x, width, width, rows))
