/* The elementwise formulas: activations, recurrent cells and updates of parameters. */
#ifndef THNN_FORMULAS_H
#define THNN_FORMULAS_H

#include "kernels.h"

/* A formula's arrays are matrices whose rows hold one or more blocks of `width` elements, such as
 * the four gates of an LSTM. formulas.c tells which arrays and scalars each formula takes. An
 * output may be exactly an input of the same shape. */
typedef struct {
    const real *read[5];
    real *written[3];
    real a, b;
    idx width, planes;
    uint64_t seed[2];
} FormulaOperands;

/* Each formula, with roughly the cycles that it takes for 32 bytes of a block: 3 for plain
 * arithmetic, and 12 for each exponential or logarithm. They decide the number of threads. */
#define EACH_FORMULA(F)                                                                           \
    F(ABS_FORWARD, 3) F(ABS_BACKWARD, 3) F(SQUARE_FORWARD, 3) F(SQUARE_BACKWARD, 3)               \
    F(SQRT_FORWARD, 3) F(SQRT_BACKWARD, 3) F(SIGMOID_FORWARD, 12) F(SIGMOID_BACKWARD, 3)          \
    F(TANH_FORWARD, 12) F(TANH_BACKWARD, 3) F(LOG_SIGMOID_FORWARD, 24) F(LOG_SIGMOID_BACKWARD, 12) \
    F(SOFTPLUS_FORWARD, 24) F(SOFTPLUS_BACKWARD, 12) F(ELU_FORWARD, 12) F(ELU_BACKWARD, 3)        \
    F(THRESHOLD_FORWARD, 3) F(THRESHOLD_BACKWARD, 3) F(CLIP_FORWARD, 3) F(CLIP_BACKWARD, 3)       \
    F(LEAKY_RELU, 3) F(PRELU_BY_ROW, 3) F(PRELU_BY_COLUMN, 3) F(RRELU_FORWARD, 12)                \
    F(HARD_SHRINK, 3) F(SOFT_SHRINK, 3) F(MULTIPLY, 3) F(AXPY, 3) F(ZERO_FILL, 3)                 \
    F(GLU_FORWARD, 12) F(GLU_BACKWARD, 15) F(GRU_FORWARD, 48) F(GRU_BACKWARD, 21)                 \
    F(LSTM_FORWARD, 72) F(LSTM_BACKWARD, 24)

#define FORMULA_CONSTANT(name, cycles) name,
typedef enum { EACH_FORMULA(FORMULA_CONSTANT) FORMULA_COUNT } Formula;

typedef struct {
    /* Computes columns [left, right) of each block, in rows [top, bottom). */
    void (*compute)(const FormulaOperands *operands, idx top, idx bottom, idx left, idx right);
    int cycles;
} FormulaKernel;

typedef struct {
    FormulaKernel of[FORMULA_COUNT];
} FormulaKernels;

KERNEL_TABLE(FormulaKernels, formula_kernels)

#endif
