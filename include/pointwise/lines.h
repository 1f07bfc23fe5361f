/* Passes along the lines of a matrix, which find or use one number for each line. */
#ifndef THNN_LINES_H
#define THNN_LINES_H

#include "kernels.h"

/* Element j of line i is at i * step + j if the lines are rows, and at j * step + i if they are
 * columns. y may be exactly x or g. */
typedef struct {
    const real *x, *g;
    real *y;
    idx lines, length, step;
    real *peak, *factor; /* one for each line, as is total */
    double *total;
} Lines;

typedef enum {
    FIND_PEAK,            /* peak = max(peak, x), passing over NaN */
    SUM_EXP,              /* total += exp(x - peak) */
    STORE_EXP,            /* total += y = exp(x - peak) */
    SUM_GRADIENT,         /* total += g */
    SUM_PRODUCT,          /* total += x g */
    SUM_NEGATIVE_PRODUCT, /* total += x g, where x <= 0 */
    SCALE,                /* y *= factor */
    SUBTRACT,             /* y = x - peak - factor */
    SOFTMAX_GRADIENT,     /* y = x (g - factor) */
    LOG_SOFTMAX_GRADIENT, /* y = g - exp(x) (factor + peak) */
    PASSES
} Pass;

typedef void (*Sweep)(const Lines *lines);

typedef struct {
    /* As rows, and as columns. A sum loses no more than one in double would. */
    Sweep sweep[PASSES][2];

    /* Sets each factor to what a pass needs: the total, its inverse to SCALE, or its logarithm to
     * SUBTRACT. For LOG_SOFTMAX_GRADIENT, peak gets what rounding took from the total. */
    void (*prepare)(const Lines *lines, Pass pass);
} LineKernels;

KERNEL_TABLE(LineKernels, line_kernels)

#endif
