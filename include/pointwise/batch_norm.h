/* The two passes of batch normalisation: one sums each channel, and one maps its elements. */
#include "gemm/gemm.h"

/* The rows of a piece of work, which lie `step` apart in x and g and `y_step` apart in y. For the
 * planar kernels, a row holds `length` elements of each of `count` channels, which lie `plane` and
 * `y_plane` apart. For the kernels of columns, a row holds `length` columns, and each column is a
 * channel of its own. g may be NULL. */
typedef struct {
    const real *x, *g;
    real *y;
    idx rows, length, count;
    idx step, y_step, plane, y_plane;
} NormRows;

/* The rows of a table of coefficients, which has a column for each channel. With d = x - CENTRE,
 *   without g:  y = d * SLOPE + SHIFT
 *   with g:     y = ((g - G_CENTRE) - d * PROJECTION) * SLOPE + SHIFT */
enum { CENTRE, SLOPE, SHIFT, G_CENTRE, PROJECTION, COEFFICIENTS };

/* Adds each channel's sums of u and of u * d to `sums` and `products`, where u is g, or d without
 * g. For columns, both arrays are padded to whole vectors. */
typedef void (*NormMeasure)(double *sums, double *products, const NormRows *p, const real *centres);

/* Writes y. The table's rows lie `pitch` apart. y must not overlap x or g. */
typedef void (*NormMap)(const NormRows *p, const real *table, idx pitch);

/* The first index tells whether the channels are columns, and the second whether there is a g. */
typedef struct {
    NormMeasure measure[2][2];
    NormMap map[2][2];

    /* Maps `rows` rows of `length` elements without g, and applies an epilogue, which says whether
     * the channels are the rows or the columns. It stops before an activation that is late. */
    void (*map_fused)(const NormRows *p, const real *table, idx pitch, const Epilogue *epilogue);
} BatchNormKernels;

KERNEL_TABLE(BatchNormKernels, batch_norm_kernels)
