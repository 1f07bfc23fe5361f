/* Batch normalization's two passes, over long planes or over the columns of a matrix. */
#include "kernels.h"

/* `rows` runs of `length` elements that lie `step` apart in each array. g may be NULL. */
typedef struct {
    const real *x, *g;
    real *y;
    idx rows, step, length;
} Patch;

/* The rows of a table of coefficients, which has a column for each plane or column. */
enum { CENTRE, SLOPE, SHIFT, G_CENTRE, LEAN, COEFFICIENTS };

/* With d = x - CENTRE:
 *   measuring adds up u in `sums` and u * d in `products`, where u is g, or d without g;
 *   mapping sets y = u * SLOPE + SHIFT, where u is (g - G_CENTRE) - d * LEAN, or d without g.
 * For planes, the patch is the first of `count` that lie `plane` apart. For columns, `sums` and
 * `products` are padded to whole vectors. */
typedef struct {
    void (*measure_planes)(double *sums, double *products, const Patch *patch, const real *centre,
                           idx count, idx plane);
    void (*measure_columns)(double *sums, double *products, const Patch *patch, const real *centre);
    void (*map_planes)(const Patch *patch, const real *table, idx pitch, idx count, idx plane);
    void (*map_columns)(const Patch *patch, const real *table, idx pitch);
} NormalizationKernels;

KERNEL_TABLE(NormalizationKernels, normalization_kernels)
