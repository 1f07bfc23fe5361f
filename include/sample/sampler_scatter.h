/* The grid sampler's pass that writes to the image: the input's gradient. */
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
    uint8_t *counts; /* one for each pixel of `sums`, zero to begin with */
    double *totals;  /* as many as `sums`, holding anything until `spilled` is set */
    int spilled;
} Band;

/* The rows of some points' cells lie in [first, last]. */
typedef struct {
    idx first, last;
} Reach;

typedef struct {
    Reach (*reach)(const real *grid, idx count, const Sampling *sampling);

    /* Adds the shares of `count` neighbouring points, in order. */
    void (*spread)(Band *band, const real *grid, const real *grad_output, idx count,
                   const Sampling *sampling);

    /* Writes the band's rows. grad_input points at the start of its first plane. */
    void (*collect)(real *grad_input, const Band *band, const Sampling *sampling);
} ScatterKernels;

KERNEL_TABLE(ScatterKernels, scatter_kernels)
