/* The passes of softmax, layer norm and the reductions. Each goes along the lines of a matrix,
 * which are its rows or its columns, and either reduces a line to one number or uses such numbers
 * on the whole line. */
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
    real *maximum, *factor, *shift; /* These and `total` have an element for each line. */
    double *total;
    idx first;                /* the position in a whole line at which these ones start */
    const real *scale, *bias; /* They have an element for each position of a whole line. */
} LineSet;

/* The maxima come first, and then the sums. d stands for x - maximum - shift. */
typedef enum {
    FIND_MAX,             /* maximum = max(maximum, x), ignoring NaN */
    FIND_HIGHEST,         /* maximum = max(maximum, x), which is NaN if either is */
    FIND_LOWEST,          /* the same for -x */
    FIND_POSITION,        /* maximum = max(maximum, -position), where x is `factor` or NaN */
    SUM_DEVIATIONS,       /* total += x - maximum */
    SUM_SQUARES,          /* total += d d */
    SUM_EXP,              /* total += exp(x - maximum) */
    STORE_EXP,            /* total += y = exp(x - maximum) */
    SUM_GRADIENT,         /* total += g */
    SUM_PRODUCT,          /* total += x g */
    SUM_NEGATIVE_PRODUCT, /* total += x g, where x <= 0 */
    SOFTMAX_OUTPUT,       /* y *= factor */
    LOG_SOFTMAX_OUTPUT,   /* y = x - maximum - factor */
    SOFTMAX_GRADIENT,     /* y = x (g - factor) */
    LOG_SOFTMAX_GRADIENT, /* y = g - exp(x) (factor + maximum) */
    NORMALIZED_OUTPUT,    /* y = d factor scale + bias */
    LINE_PASSES
} LinePass;

typedef void (*LineKernel)(const LineSet *lines);

typedef struct {
    /* Each pass has a kernel for rows and one for columns. */
    LineKernel of[LINE_PASSES][2];

    /* Turns each total into the factor that the last pass needs: its inverse for SOFTMAX_OUTPUT,
     * its logarithm for LOG_SOFTMAX_OUTPUT, and otherwise the total rounded to `real`.
     * For LOG_SOFTMAX_GRADIENT, `maximum` receives the error of that rounding. For
     * NORMALIZED_OUTPUT it is the inverse of the square root. */
    void (*set_factors)(const LineSet *lines, LinePass last);
} LineKernels;

KERNEL_TABLE(LineKernels, line_kernels)

#endif
