/* The formulas of the criteria, and of their derivatives. */
#ifndef THNN_LOSSES_H
#define THNN_LOSSES_H

#include "kernels.h"

typedef enum {
    ABS_LOSS, BCE_LOSS, KL_LOSS, L1_LOSS, MARGIN_LOSS, MSE_LOSS, SMOOTH_L1_LOSS, SOFT_MARGIN_LOSS,
    POINTWISE_LOSSES
} PointwiseLoss;

/* Only BCE_LOSS reads `weights`, which may be NULL. */
typedef struct {
    const real *x, *target, *weights;
    real *gradient;
    real margin, scale;
} LossOperands;

/* The terms max(0, x[j] - label + margin) for j < length, or their squares. The labels' own terms
 * are left out: term `skipped`, or if `listed` is not NULL, those where listed[j] is not 0. */
typedef struct {
    const real *x, *listed;
    idx length, skipped;
    real label, margin;
    int squared;
} Hinges;

typedef struct {
    /* The sum of the terms in [first, stop). For BCE_LOSS, an x outside [0, 1] makes it NaN. */
    double (*sum[POINTWISE_LOSSES])(const LossOperands *operands, idx first, idx stop);

    /* Sets the gradient in [first, stop) to `scale` times the terms' derivatives. */
    void (*differentiate[POINTWISE_LOSSES])(const LossOperands *operands, idx first, idx stop);

    double (*sum_hinges)(const Hinges *hinges);

    /* Sets gradient[j] to scale * (the derivative of term j, plus gradient[j] if `add` is set).
     * Returns the sum of the derivatives. */
    double (*differentiate_hinges)(const Hinges *hinges, real *gradient, int add, real scale);
} LossKernels;

KERNEL_TABLE(LossKernels, loss_kernels)

#endif
