/* The grid sampler's kernels that read the image: the output and the grid's gradient.
 *
 * A sum goes along one axis after another, and every kernel keeps that order, so all give the same
 * bits. A slope starts with its own axis, since a smooth image's pixels are much larger than their
 * differences. No pixel is masked: a kernel tells whether its results are finite, and if they are
 * not, the caller looks again at the windows that were moved. */
#ifndef THNN_SAMPLER_GATHER_H
#define THNN_SAMPLER_GATHER_H

#include "sample/sampling.h"

/* A sum over each window of a table. */
typedef struct {
    WindowShape shape;
    idx pixel[WINDOW_PIXELS]; /* the offsets within a window, with the sum's first axis innermost */
    int weights[3], fill;     /* the numbers of each axis's first factor, and of the sum's start */
} WindowSum;

/* Some planes of one sample, read at the points of a table. */
typedef struct {
    const void *table;
    idx count;
    const void *image;
    idx planes;
    idx area; /* from one plane to the next, if they are planar */
    idx lead; /* from a pixel that is being read to one that is worth prefetching */
} Gather;

/* The sums for the grid's gradient: sums[a * pitch + i] is point i's along axis a. The pitch is a
 * multiple of TABLE_STEP. */
typedef struct {
    real *sums;
    idx pitch;
} Slopes;

enum { GATHER_QUAD = 16 / sizeof(real), PASS_PLANES = 4 };

typedef struct {
    idx lanes;

    /* Reads up to PASS_PLANES planar planes, a whole row of a window at a time, with points in the
     * lanes. `values` is the output, whose planes lie `points` apart. If there are slopes to add
     * to, it is the output's gradient. */
    int (*planar)(real *values, idx points, const Slopes *, const Gather *, const WindowSum *);

    /* These two read a channels-last image, with planes in the lanes, and write points `depth`
     * apart. `wide` needs `lanes` planes or more. `narrow` reads and writes exactly GATHER_QUAD
     * planes, and needs room for a multiple of TABLE_STEP points. */
    int (*wide)(real *output, idx depth, const Gather *, const WindowSum *);
    int (*narrow)(real *output, idx depth, const Gather *, const WindowSum *);

    /* Adds up the products of two channels-last blocks over their planes. Both have room for a
     * multiple of TABLE_STEP points, and `depth` is a multiple of GATHER_QUAD. */
    void (*add_products)(real *sums, const real *a, const real *b, idx depth, idx planes,
                         idx count);

    /* Moves n sums into totals by compensated summation. n is a multiple of TABLE_STEP. */
    void (*carry)(real *totals, real *sums, idx n);

    /* Converts the sums from pixels to the grid's units, and returns whether they are finite. */
    int (*store_slopes)(real *grad_grid, const Slopes *, const void *table, idx count, int axes);
} GatherKernels;

KERNEL_TABLE(GatherKernels, gather_kernels)

#endif
