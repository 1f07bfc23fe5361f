"""The one loop that takes a formula of include/pointwise/formulas.h over its arrays."""

from libc.stdint cimport uint64_t

from .common cimport (
    State, Tensor, ceil_div, expect_like, for_each, idx, real, reals, shape_output_as, threads_for,
)


cdef extern from "pointwise/formulas.h" nogil:
    ctypedef struct Operands:
        const real* read[5]
        real* written[3]
        real a, b
        idx width, planes
        uint64_t seed[2]

    ctypedef void (*Formula)(const Operands*, idx, idx, idx, idx) noexcept nogil

    ctypedef struct Formulas:
        Formula absolute, absolute_gradient, square, square_gradient, root, root_gradient
        Formula sigmoid, sigmoid_gradient, tangent, tangent_gradient, log_sigmoid
        Formula log_sigmoid_gradient, softplus, softplus_gradient, elu, elu_gradient, leaky
        Formula threshold, threshold_gradient, clip, clip_gradient, shrink, soft_shrink
        Formula product, random_leaky, leaky_by_row, leaky_by_column, gated, gated_gradient
        Formula gru, gru_gradient, lstm, lstm_gradient

    const Formulas* formulas(int isa)


cdef enum:
    # Cycles for 32 bytes of output, from a formula without an exponential and with one.
    PLAIN = 3
    EXPONENTIAL = 12
    # About how many elements of a block a thread takes at a time. A multiple of every vector.
    PIECE = 4096


cdef struct Tiling:
    Formula formula
    const Operands* operands
    idx rows
    idx height  # a tile's rows
    idx across  # the tiles side by side


cdef inline int threads_at(const State* state, idx elements, int cost) noexcept nogil:
    return threads_for(state, <double>elements * (cost * sizeof(real) / 32.0))


cdef void do_tile(const void* job, idx piece, int worker) noexcept nogil:
    cdef const Tiling* tiling = <const Tiling*>job
    cdef idx top = piece // tiling.across * tiling.height, left = piece % tiling.across * PIECE
    tiling.formula(tiling.operands, top, min(top + tiling.height, tiling.rows),
                   left, min(left + PIECE, tiling.operands.width))


cdef void apply(
    State* state, Formula formula, int cost, const Operands* operands, idx rows
) noexcept nogil:
    """Does nothing if a check has failed."""
    cdef idx width = operands.width
    if state.status or not rows or not width:
        return
    cdef int threads = threads_at(state, rows * width, cost)
    if threads == 1:
        formula(operands, 0, rows, 0, width)
        return
    cdef Tiling tiling = Tiling(formula=formula, operands=operands, rows=rows,
                                height=max(1, min(PIECE // width, rows // (4 * threads))),
                                across=ceil_div(width, PIECE))
    for_each(do_tile, &tiling, ceil_div(rows, tiling.height) * tiling.across, threads)


cdef void line_up(
    State* state, Operands* operands, const Tensor* x, const Tensor* g, Tensor* result
) noexcept nogil:
    """Checks and lists three arrays of one shape, as a single row. Going forward, g is x."""
    expect_like(state, g, x)
    shape_output_as(state, result, x)
    operands.read[0], operands.read[1], operands.written[0] = reals(x), reals(g), reals(result)
    operands.width = x.count


cdef void activate(
    State* state, Formula formula, int cost, const Tensor* x, const Tensor* g, Tensor* result,
    double a=0, double b=0,
) noexcept nogil:
    cdef Operands operands
    line_up(state, &operands, x, g, result)
    operands.a, operands.b = <real>a, <real>b
    apply(state, formula, cost, &operands, 1)
