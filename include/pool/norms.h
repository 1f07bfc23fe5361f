/* The p-norms of short windows, without the absolute value, and their gradients. */
#include "kernels.h"

/* A loop over windows, with its steps in the input and in the output, and so in their gradients. */
typedef struct {
    idx count, x_step, y_step;
} NormLoop;

typedef struct {
    NormLoop outer, middle, inner; /* the last runs through the lanes */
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
