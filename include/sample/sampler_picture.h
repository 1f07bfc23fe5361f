/* The grid sampler's kernels for pictures: maps in place of a grid, and bytes in place of reals. */
#include "sample/sampler_gather.h"

enum { PICTURE_WORD = 4 }; /* the bytes that are read at a pixel, at least */

/* Point i of a row is (x[i * step] + column + i * pace, y[i * step] + row). Either the step is 1,
 * or it is 2 and y is x + 1. */
typedef struct {
    const real *x, *y;
    idx step;
    real column, row, pace;
} MapRow;

typedef struct {
    /* Writes `count` points of one row. */
    void (*join_maps)(real *grid, const MapRow *, idx count);

    /* Samples a dense channels-last picture of bytes into another, and rounds and clips the
     * results. A NaN becomes 0. It exists for float32 only. */
    void (*bytes)(uint8_t *output, const Gather *, const WindowSum *);
} PictureKernels;

KERNEL_TABLE(PictureKernels, picture_kernels)
