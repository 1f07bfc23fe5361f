/* The p-norms of short windows, without the absolute value, and their gradients. */
#include "kernels.h"

/* Window i of line l has its first tap at l * x_line + i * x_step in the input and its gradient,
 * and its norm at l * y_line + i * y_step in the output and its gradient. */
typedef struct {
    idx lines, length;
    idx x_line, x_step, y_line, y_step;
    idx taps, tap_step;
    double power; /* finite, and not 0 */
} Norms;

enum { MOST_NORM_TAPS = 16 };

typedef struct {
    idx lanes;

    /* y = (the sum of x^power)^(1 / power) */
    void (*norms)(real *y, const real *x, const Norms *norms);

    /* sums += g * (x / y)^(power - 1) where y is not 0, for the first tap alone. */
    void (*add_gradient)(real *sums, const real *x, const real *g, const real *y,
                         const Norms *norms);
} NormKernels;

KERNEL_TABLE(NormKernels, norm_kernels)
