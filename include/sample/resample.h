/* The kernels of padding and resizing. generic/sample/resample.pxd describes the engine.
 *
 * A row of the result is a weighted sum of rows of the source, which is then resampled along W.
 * Rows are numbered through all planes, so that narrow images fill the vectors too. A
 * channels-last sample counts as one plane, whose rows hold whole pixels. */
#ifndef THNN_RESAMPLE_H
#define THNN_RESAMPLE_H

#include "kernels.h"

/* A sparse matrix in CSR form. Position i < size of the result takes weight[k] of source
 * position at[k], for each *tap* k in [start[i], start[i + 1]). */
typedef struct {
    idx size, source_size;
    idx *start, *at;
    real *weight;
} ResampleTaps;

/* `count` elements of a padded row, from `padded` on. The first is a copy of element `plain` of
 * the row without padding. */
typedef struct {
    idx padded, plain, count;
} PadSegment;

/* Columns [left, right) of the result, which draw on columns [first, stop) of the source. */
typedef struct {
    idx left, right, first, stop;
} ColumnStrip;

typedef struct {
    const real *source;
    real *result;
    ResampleTaps t, h;
    idx width, source_width;           /* the elements from one row to the next */
    idx channels, pixel, source_pixel; /* a pixel's channels, and the elements to the next one */
    int prefetches;

    /* For padding. A margin runs backward through the plain row if `mirrored`, and otherwise
     * repeats one element. */
    PadSegment margins[2], middle;
    int mirrored;

    /* For strips. Column j has the taps [j * depth, (j + 1) * depth). `column` counts from 1 at the
     * strip's `first`, times the kernel's pitch, and 0 stands for no tap. */
    idx depth;
    idx *column;
    real *weight;

    /* For pairs. Column j of the interpolated row takes pair_weights[0][j] of column[j] and
     * pair_weights[1][j] of the next one. The tables are rounded up to RESAMPLE_LANES. */
    real *pair_weights[2];
} Resampling;

enum { RESAMPLE_LANES = 16 }; /* the most lanes of any instruction set */

/* Writes `rows` rows of the result, from `row` on. `buffer` is aligned scratch memory. */
typedef void (*ResampleKernel)(const Resampling *, idx row, idx rows, const ColumnStrip *,
                               real *buffer);

typedef struct {
    /* These two need one tap for each t and h. repeat writes each element width / source_width
     * times. */
    ResampleKernel pad, repeat;

    /* Needs at most two taps along each axis, and reads no column that it does not use. */
    ResampleKernel gather_pairs;

    /* The transposes of pad, and of gather_pairs where no two pairs overlap. Their buffer holds
     * source_width + RESAMPLE_LANES elements. */
    ResampleKernel pad_backward, scatter_pairs;

    /* Takes any taps. It transposes a vector's worth of rows, so that a tap along W is one
     * multiply-add. It keeps to the strip, its pitch is `lanes`, and its buffer holds
     * 2 * RESAMPLE_LANES * (stop - first + RESAMPLE_LANES) elements. */
    ResampleKernel rows_in_lanes;

    /* For strips of channels-last arrays. The first needs one tap along each axis, and its pitch is
     * source_pixel. The second takes any taps. Its pitch is `channels`, and its buffer holds
     * (stop - first + 1) * channels + RESAMPLE_LANES elements. */
    ResampleKernel copy_pixels, weigh_pixels;

    idx lanes;
} ResampleKernels;

KERNEL_TABLE(ResampleKernels, resample_kernels)

#endif
