"""Formulas in which each element of the output depends on the same position of the inputs.

These are the activations, the recurrent cells and the updates of parameters. Each is a few lines of
include/pointwise/formulas.c. An activation sees its arrays as one long row, so it works in any
layout without gaps, and there is nothing to plan. Threads take tiles of a few thousand elements.
"""

from libc.stdint cimport uint64_t

from .common cimport State, idx, real


cdef extern from "pointwise/formulas.h" nogil:
    ctypedef struct FormulaOperands:
        const real* read[5]
        real* written[3]
        real a, b
        idx width, planes
        uint64_t seed[2]

    ctypedef enum Formula:
        ABS_FORWARD, ABS_BACKWARD, SQUARE_FORWARD, SQUARE_BACKWARD, SQRT_FORWARD, SQRT_BACKWARD
        SIGMOID_FORWARD, SIGMOID_BACKWARD, TANH_FORWARD, TANH_BACKWARD, ELU_FORWARD, ELU_BACKWARD
        LOG_SIGMOID_FORWARD, LOG_SIGMOID_BACKWARD, SOFTPLUS_FORWARD, SOFTPLUS_BACKWARD
        THRESHOLD_FORWARD, THRESHOLD_BACKWARD, CLIP_FORWARD, CLIP_BACKWARD, HARD_SHRINK, SOFT_SHRINK
        LEAKY_RELU, PRELU_BY_ROW, PRELU_BY_COLUMN, RRELU_FORWARD, MULTIPLY, AXPY, ZERO_FILL
        GLU_FORWARD, GLU_BACKWARD, GRU_FORWARD, GRU_BACKWARD, LSTM_FORWARD, LSTM_BACKWARD


# Computes `rows` rows, and allocates nothing. It does nothing if the state holds a failure.
cdef void run_formula(
    const State* state, Formula formula, const FormulaOperands* operands, idx rows
) noexcept nogil
