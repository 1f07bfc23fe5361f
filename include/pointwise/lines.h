/* The passes of a softmax. Each goes along the lines of a matrix, which are its rows or its
 * columns, and either reduces a line to one number or uses such a number on the whole line. */
#ifndef THNN_LINES_H
#define THNN_LINES_H

#include "kernels.h"

/* `count` lines of `length` elements. The rows of x and g lie `step` apart, and those of y lie
 * `y_step` apart. y may be exactly x or g. */
typedef struct {
    const real *x, *g;
    real *y;
    idx count, length, step, y_step;
    int columns;
    real *maximum, *factor; /* These and `total` have an element for each line. */
    double *total;
} LineSet;

/* The reductions come first. */
typedef enum {
    FIND_MAX,             /* maximum = max(maximum, x), ignoring NaN */
    SUM_EXP,              /* total += exp(x - maximum) */
    STORE_EXP,            /* total += y = exp(x - maximum) */
    SUM_GRADIENT,         /* total += g */
    SUM_PRODUCT,          /* total += x g */
    SUM_NEGATIVE_PRODUCT, /* total += x g, where x <= 0 */
    SOFTMAX_OUTPUT,       /* y *= factor */
    LOG_SOFTMAX_OUTPUT,   /* y = x - maximum - factor */
    SOFTMAX_GRADIENT,     /* y = x (g - factor) */
    LOG_SOFTMAX_GRADIENT, /* y = g - exp(x) (factor + maximum) */
    LINE_PASSES
} LinePass;

typedef void (*LineKernel)(const LineSet *lines);

typedef struct {
    /* Each pass has a kernel for rows and one for columns. */
    LineKernel of[LINE_PASSES][2];

    /* Turns each total into the factor that the last pass needs: its inverse for SOFTMAX_OUTPUT,
     * its logarithm for LOG_SOFTMAX_OUTPUT, and otherwise the total rounded to `real`.
     * For LOG_SOFTMAX_GRADIENT, `maximum` receives the error of that rounding. */
    void (*set_factors)(const LineSet *lines, LinePass last);
} LineKernels;

KERNEL_TABLE(LineKernels, line_kernels)

#endif
