"""The GEMM: one thread's matrix product, with an epilogue. include/gemm/gemm.h explains each field.

It allocates nothing and starts no threads. An engine cuts its result into pieces, packs whichever
operand needs it, and describes each piece's product to `multiply`, starting from `plain_gemm`.
"""

from .common cimport IDX_MAX, ceil_div, idx, real


cdef extern from "gemm/gemm.h" nogil:
    enum:
        GEMM_KC

    ctypedef enum Activation:
        ACTIVATION_NONE, ACTIVATION_HARD_SWISH, ACTIVATION_SIGMOID, ACTIVATION_SILU
        ACTIVATION_GELU, ACTIVATION_GELU_TANH, ACTIVATION_TANH, ACTIVATION_MISH

    ctypedef struct Epilogue:
        bint by_column
        const real* scale
        const real* bias
        const real* residual
        idx residual_row
        const real* slopes
        bint clips
        real low, high
        Activation activation
        const real* output_scale
        const real* output_bias
        bint residual_after

    const Epilogue NO_EPILOGUE "(Epilogue){0}"

    bint has_early_steps(const Epilogue* epilogue)
    bint has_late_activation(const Epilogue* epilogue)
    bint has_late_steps(const Epilogue* epilogue)
    bint has_steps(const Epilogue* epilogue)
    Epilogue late_steps_of(Epilogue epilogue)

    ctypedef struct Indirection:
        idx b, c, overlap

    ctypedef struct PrefetchWalk:
        const char* start
        idx per_step, per_tile

    ctypedef struct Upcoming:
        const real* start
        idx rows, columns, row_step

    ctypedef struct Gemm:
        idx rows, vectors, missing, depth
        const real* a
        const real* b
        real* c
        const idx* a_rows
        const idx* a_steps
        const idx* b_steps
        const idx* c_rows
        idx a_row, a_step, b_step, c_row
        const Indirection* indirection
        idx b_vector, b_panel, c_vector
        idx batch, a_batch, b_batch, c_batch
        bint accumulate
        real scale
        Epilogue epilogue
        const real* initial
        idx kc, nc, c_lead
        PrefetchWalk prefetch
        bint a_in_pairs
        bint b_is_distant
        const real* next_b
        Upcoming upcoming[2]
        real* b_copy
        real* partial

    ctypedef struct Dots:
        idx rows, columns, lines, length
        const real* a
        const real* b
        idx a_row, a_line, b_line
        const idx* b_rows
        real* c
        idx c_row

    ctypedef struct GemmKernels:
        idx lanes, mr, nr
        bint has_pairs
        void multiply(const Gemm* gemm) nogil
        void dots(const Dots* dots) nogil
        void activate(real* y, idx y_row, idx rows, idx columns, const Epilogue* epilogue) nogil

    Gemm plain_gemm(const GemmKernels* kernels, idx rows, idx vectors, idx depth)


cdef const GemmKernels* gemm_kernels(int isa) noexcept nogil

# Reads None, or an object with the attributes of thnn_cy.graph.epilogue.Epilogue. The result points
# into that object's arrays, so the caller keeps it alive. The caller also sets `by_column`, and
# `residual` and `residual_row` if the object asks for a residual.
cdef Epilogue read_epilogue(object given, idx channels) except *


cdef inline void read_panels(const GemmKernels* kernels, Gemm* gemm, const real* b) noexcept nogil:
    """Points a GEMM at a packed b, whose axes are (panel, depth, NR columns)."""
    gemm.b, gemm.b_step, gemm.b_panel = b, kernels.nr, gemm.depth * kernels.nr


cdef inline Epilogue epilogue_from(Epilogue epilogue, idx channel, idx offset) noexcept nogil:
    """Moves an epilogue's arrays on, for a piece that starts at this channel and offset in c."""
    if epilogue.scale:
        epilogue.scale += channel
    if epilogue.bias:
        epilogue.bias += channel
    if epilogue.slopes:
        epilogue.slopes += channel
    if epilogue.output_scale:
        epilogue.output_scale += channel
    if epilogue.output_bias:
        epilogue.output_bias += channel
    if epilogue.residual:
        epilogue.residual += offset
    return epilogue


cdef inline const real* take_bias(Epilogue* epilogue) noexcept nogil:
    """Removes and returns a bias that the sums can start from, or else returns NULL."""
    cdef const real* bias = NULL
    if not epilogue.scale:
        bias, epilogue.bias = epilogue.bias, NULL
    return bias


cdef inline idx fill_indirection(
    Indirection* table, idx lanes, idx length, idx b, idx c
) noexcept nogil:
    """Covers a run of at least `lanes` columns with whole vectors, and returns how many.

    The run starts at the offsets `b` and `c`. The last vector may overlap the one before it.
    """
    cdef idx x = 0, count = 0
    while x + lanes < length:
        table[count] = Indirection(b=b + x, c=c + x, overlap=0)
        x += lanes
        count += 1
    table[count] = Indirection(b=b + length - lanes, c=c + length - lanes,
                               overlap=x + lanes - length)
    return count + 1


cdef enum:
    LINE = 64 // sizeof(real)  # the elements of a cache line


cdef inline idx odd_lines(idx count) noexcept nogil:
    """Rounds up to an odd number of cache lines. Rows this far apart avoid conflict misses."""
    return (ceil_div(min(count, IDX_MAX // 2), LINE) | 1) * LINE


cdef inline idx even_share(idx total, idx most) noexcept nogil:
    """The size of the fewest equal shares that are no larger than `most`."""
    return total if total <= most else ceil_div(total, ceil_div(total, max(most, 1)))
