/* The elementwise formulas of the activations and recurrent cells. */
#ifndef THNN_FORMULAS_H
#define THNN_FORMULAS_H

#include "kernels.h"

/* Matrices whose rows hold one or more blocks of `width` elements. formulas.c tells which arrays
 * and scalars each formula takes. An output may be exactly an input of the same shape. */
typedef struct {
    const real *read[5];
    real *written[3];
    real a, b;
    idx width;
    idx planes;
    uint64_t seed[2];
} Operands;

/* Does columns [left, right) of each block, in rows [top, bottom). */
typedef void (*Formula)(const Operands *operands, idx top, idx bottom, idx left, idx right);

#define EACH_FORMULA(F)                                                                           \
    F(absolute) F(absolute_gradient) F(square) F(square_gradient) F(root) F(root_gradient)        \
    F(sigmoid) F(sigmoid_gradient) F(tangent) F(tangent_gradient) F(log_sigmoid)                  \
    F(log_sigmoid_gradient) F(softplus) F(softplus_gradient) F(elu) F(elu_gradient) F(leaky)      \
    F(threshold) F(threshold_gradient) F(clip) F(clip_gradient) F(shrink) F(soft_shrink)          \
    F(product) F(random_leaky) F(leaky_by_row) F(leaky_by_column) F(gated) F(gated_gradient)      \
    F(gru) F(gru_gradient) F(lstm) F(lstm_gradient)

#define FORMULA_MEMBER(name) Formula name;
typedef struct {
    EACH_FORMULA(FORMULA_MEMBER)
} Formulas;

KERNEL_TABLE(Formulas, formulas)

#endif
