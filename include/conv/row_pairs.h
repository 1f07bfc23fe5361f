/* Winograd's F(2, 3) across the rows of a planar image, and perhaps across its frames too, with
 * positions in the vector lanes. Four rows give four points, and four products give two rows:
 *
 *     points   d0 - d2,  d1 + d2,             d2 - d1,             d1 - d3
 *     filters  g0,       (g0 + g1 + g2) / 2,  (g0 - g1 + g2) / 2,  g2
 *     outputs  m0 + m1 + m2,  m1 - m2 - m3
 *
 * With `frames` set there are 16 rows and points, and 4 outputs, each ordered by frame and row. */
#include "kernels.h"

typedef struct {
    /* Writes `length` elements, and zeros up to a whole vector, at to + point * point_step. */
    void (*transform_input)(real *to, idx point_step, const real *const *rows, int frames,
                            idx length);

    /* Reads whole vectors, and stores `length` elements with the bias in each of the rows.
     * Returns whether all are finite. */
    int (*transform_output)(real *const *rows, const real *from, idx point_step, int frames,
                            idx length, real bias);
} RowPairKernels;

KERNEL_TABLE(RowPairKernels, row_pair_kernels)
