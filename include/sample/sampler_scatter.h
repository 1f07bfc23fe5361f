/* The grid sampler's kernels that write to the image: the input's gradient. */
#include "sample/sampler_index.h"

enum { SHALLOWEST_BAND = 16 / sizeof(real), DEEPEST_BAND = 4 * SHALLOWEST_BAND };

/* Sums for some rows or frames of up to `depth` planes of the input's gradient.
 *
 * They are channels-last, so that a point adds whole vectors, and have a border that takes whatever
 * falls outside. A lone plane with linear windows may instead be kept `by_window`, with a depth of
 * 4: in each frame, the first pixel of a window has sums for all four, column by column. */
typedef struct {
    WindowShape shape;
    idx pixel[WINDOW_PIXELS]; /* the offsets within a window, in pixels */
    idx pixels;
    idx depth; /* 1, or a power of two from SHALLOWEST_BAND to DEEPEST_BAND */
    int by_window;
    real *sums;      /* zero to begin with */
    uint8_t *counts; /* of each window's points since its last carry; zero to begin with */
    double *totals;  /* as many as `sums`, holding anything until `carried` is set */
    int carried;
} ScatterBand;

typedef struct {
    /* Adds the terms of a table's points in order, but for those whose windows were moved.
     * `gradient` is a block of the band's depth, or of depth 1 for a band by window. */
    void (*scatter)(ScatterBand *, const void *table, const real *gradient, idx count);

    /* `scatter` without a table, for 2x2 windows and zeros around an image that is not huge. The
     * gradient has two planes or more, which lie `points` apart. */
    void (*scatter_quickly)(ScatterBand *, const real *grid, const real *gradient, idx planes,
                            idx points, idx count, const Indexing *);

    /* Makes a row of the result from a band by window. `sums` is at the row's first pixel. */
    void (*join_windows)(real *to, const real *sums, idx pitch, idx width);
} ScatterKernels;

KERNEL_TABLE(ScatterKernels, scatter_kernels)
