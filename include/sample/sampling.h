/* What the grid sampler's kernels share. generic/sample/sampler.pxd describes the engine.
 *
 * A *point* is one (x, y) or (x, y, z) of the grid, and axes are numbered in that order. A point's
 * *window* is the box of pixels that it reads, and its value is a sum over them with one weight
 * for each axis. A *table* holds the windows of some neighbouring points. */
#ifndef THNN_SAMPLING_H
#define THNN_SAMPLING_H

#include "kernels.h"

/* What a point outside the image reads: the fill, the nearest pixel, or the mirror image. */
typedef enum { OUTSIDE_ZEROS, OUTSIDE_BORDER, OUTSIDE_REFLECTION } SamplerPadding;

/* A nearest pixel's weights are multiplied together, so its window counts as having one axis. */
typedef enum { WINDOW_2X2, WINDOW_2X2X2, WINDOW_4X4, WINDOW_1 } WindowShape;

enum {
    WINDOW_PIXELS = 16, /* at most */

    /* Where a table keeps each of a point's *factors*. Tap t of axis a has its weight at
     * FACTOR_WEIGHT + a * taps + t, and the weight's derivative likewise. A sum starts from the
     * fill's share, or from that share's derivative along an axis. An axis's *pace* is the
     * derivative of the position in pixels with respect to the coordinate. */
    FACTOR_FILL = 0,
    FACTOR_WEIGHT = 1,
    FACTOR_SLOPE = 9,
    FACTOR_FILL_SLOPE = 17,
    FACTOR_PACE = 20,
    FACTORS = 23,

    /* A table is aligned to 64 bytes, and has room for a multiple of TABLE_STEP points. */
    TABLE_STEP = 16,
    TABLE_POINT_BYTES = 2 * sizeof(idx) + (FACTORS + 1) * sizeof(real),
};

#endif
