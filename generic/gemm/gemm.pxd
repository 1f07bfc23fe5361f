"""The declarations of include/gemm/gemm.h."""

from .common cimport idx, real


cdef extern from "gemm/gemm.h" nogil:
    ctypedef struct Indirection:
        idx b, c, overlap

    ctypedef struct Gemm:
        idx rows, vectors, depth
        const real* a
        const real* b
        idx a_row
        const idx* a_rows
        const idx* a_steps
        const idx* b_steps
        const Indirection* indirection
        real* c
        idx c_row
        bint accumulate
        const real* row_bias
        real* partial

    ctypedef struct Dots:
        idx rows, columns, lines, length
        const real* a
        const real* b
        idx a_row, a_line, b_line
        const idx* b_rows
        real* c
        idx c_row

    ctypedef struct Activation:
        real low, high
        const real* slopes

    ctypedef struct GemmKernels:
        idx lanes, panel
        void multiply(const Gemm* product) nogil
        void dots(const Dots* dots) nogil
        void activate(real* y, const real* x, idx step, idx rows, idx length,
                      const Activation* activation) nogil


cdef const GemmKernels* gemm_kernels(int isa) noexcept nogil


cdef inline idx fill_indirection(Indirection* indirection, idx lanes, idx length, idx b, idx c) noexcept nogil:
    """Covers a run that is at least a vector long, and returns how many vectors that takes."""
    cdef idx x = 0, count = 0
    while x + lanes < length:
        indirection[count] = Indirection(b=b + x, c=c + x, overlap=0)
        x += lanes
        count += 1
    indirection[count] = Indirection(b=b + length - lanes, c=c + length - lanes, overlap=x + lanes - length)
    return count + 1
