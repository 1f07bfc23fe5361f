/* Maps that treat each axis on its own: padding, upsampling, and their transposes.
 *
 * A row of the result is a weighted sum of rows of the source, which is then mapped along W. Rows
 * are numbered through all planes, so that narrow images fill the vectors too. */
#ifndef THNN_RESIZE_H
#define THNN_RESIZE_H

#include "kernels.h"

/* A sparse matrix. Position i < size takes weight[k] of source position at[k], for each k in
 * [start[i], start[i + 1]). */
typedef struct {
    idx size, source_size;
    idx *start, *at;
    real *weight;
} Taps;

/* `count` neighbours of a padded row, from `padded` on. The first is a copy of `plain`. */
typedef struct {
    idx padded, plain, count;
} Run;

/* Columns [left, right) of the result, which draw on columns [first, stop) of the source. */
typedef struct {
    idx left, right, first, stop;
} Strip;

typedef struct {
    const real *source;
    real *result;
    Taps t, h;
    idx width, source_width;
    int prefetches;

    /* For pad and unpad. A margin runs backward through the plain row if `mirrored`, and otherwise
     * repeats one element. */
    Run margins[2], middle;
    int mirrored;

    /* For mix. Column j has the taps [j * depth, (j + 1) * depth). `column` counts from 1 at the
     * strip's `first`, and 0 stands for no tap. */
    idx depth;
    idx *column;
    real *weight;

    /* For pick and unpick, in whole groups. Column j of the interpolated row takes shares[0][j] of
     * column[j] and shares[1][j] of the next one. */
    real *shares[2];
} Resize;

enum { RESIZE_GROUP = 16 }; /* the most lanes of any instruction set */

/* Each writes `rows` rows of the result, from `row` on. */
typedef struct {
    /* These two need one tap for each t and h. repeat writes each element width / source_width
     * times. */
    void (*pad)(const Resize *, idx row, idx rows);
    void (*repeat)(const Resize *, idx row, idx rows);

    /* For up to two taps along each axis. */
    void (*pick)(const Resize *, idx row, idx rows);

    /* The transposes of pad, and of pick where no two pairs overlap. `buffer` holds
     * source_width + RESIZE_GROUP elements. */
    void (*unpad)(const Resize *, idx row, idx rows, real *buffer);
    void (*unpick)(const Resize *, idx row, idx rows, real *buffer);

    /* `buffer` is aligned, and holds 2 * RESIZE_GROUP * (stop - first + RESIZE_GROUP) elements. */
    void (*mix)(const Resize *, idx row, idx rows, const Strip *, real *buffer);
} ResizeKernels;

KERNEL_TABLE(ResizeKernels, resize_kernels)

#endif
