/* The grid sampler's kernels that write to the image: the input's gradient. */
#include "sample/sampling.h"

enum { SHALLOWEST_BAND = 16 / sizeof(real), DEEPEST_BAND = 8 };

/* Sums for rows [top, bottom) of up to `depth` planes of the input's gradient.
 *
 * They are kept as (bottom - top + 2, width + 2, depth): planes innermost, so that a point adds
 * whole vectors, and with a border that takes whatever falls outside. A lone plane may instead be
 * kept `by_cell`, with a depth of 4: each cell has sums for its four pixels, column by column. */
typedef struct {
    idx top, bottom;
    idx planes;
    idx depth;       /* 1, or a power of two from SHALLOWEST_BAND to DEEPEST_BAND */
    int by_cell;
    real *sums;      /* zero to begin with */
    uint8_t *counts; /* of each cell's points since its last carry; zero to begin with */
    double *totals;  /* as many as `sums`, holding anything until `carried` is set */
    int carried;
} ScatterBand;

/* The rows of some points' cells lie in [first, last]. */
typedef struct {
    idx first, last;
} BandRows;

typedef struct {
    /* Bounds the rows of `count` neighbouring points. NaN coordinates are left out. */
    BandRows (*row_range)(const real *grid, idx count, const Sampling *sampling);

    /* Adds the terms of `count` neighbouring points, in order. */
    void (*scatter)(ScatterBand *band, const real *grid, const real *grad_output, idx count,
                    const Sampling *sampling);

    /* Writes the band's rows. grad_input points at the start of its first plane. */
    void (*unpack)(real *grad_input, const ScatterBand *band, const Sampling *sampling);
} ScatterKernels;

KERNEL_TABLE(ScatterKernels, scatter_kernels)
