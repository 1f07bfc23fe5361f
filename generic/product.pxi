"""The declarations of include/product.h."""

cdef extern from "product.h" nogil:
    ctypedef struct Spot:
        idx b, c, overlap

    ctypedef struct Product:
        idx rows, vectors, depth
        const real* a
        const real* b
        idx a_row
        const idx* a_rows
        const idx* a_steps
        const idx* b_steps
        const Spot* spots
        real* c
        idx c_row
        bint accumulate
        const real* row_bias

    ctypedef struct Dots:
        idx rows, columns, lines, length
        const real* a
        const real* b
        idx a_row, a_line, b_line
        const idx* b_rows
        real* c
        idx c_row

    ctypedef struct ProductKernels:
        idx lanes, panel
        void multiply(const Product* product) nogil
        void dots(const Dots* dots) nogil

    const ProductKernels* product_kernels(int isa)
