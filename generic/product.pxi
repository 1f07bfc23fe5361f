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
        real* partial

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


cdef inline idx list_spots(Spot* spots, idx lanes, idx length, idx b, idx c) noexcept nogil:
    """Covers a run that is at least a vector long, and returns how many vectors that takes."""
    cdef idx x = 0, count = 0
    while x + lanes < length:
        spots[count] = Spot(b=b + x, c=c + x, overlap=0)
        x += lanes
        count += 1
    spots[count] = Spot(b=b + length - lanes, c=c + length - lanes, overlap=x + lanes - length)
    return count + 1
