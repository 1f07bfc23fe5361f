/* A locally connected layer's work on a *run* of neighbouring output positions in one row.
 * lanes.c, patches.c and positions.c are three algorithms for it, and generic/local/local.pxd
 * describes the engine.
 *
 * They read each weight where it lies, and see the input (or its gradient) through a ring
 * buffer: a copy of the rows under the run, with the padding filled in. */
#ifndef THNN_LOCAL_H
#define THNN_LOCAL_H

#include "gemm/gemm.h"

enum {
    LOCAL_SAMPLES = 64, /* the most samples in a run */
    LOCAL_PLANES = 32,  /* going backward, each so many planes add to the ring at most once */
    LOCAL_SLACK = 32    /* elements past a ring, a table or a patch that a kernel may touch */
};

#define LINE (64 / (idx)sizeof(real))

/* How far a prefetch must lead to hide the memory's latency. */
#define LEAD (64 * LINE)

/* Part of one row of an array, over some samples and planes. Either its columns or its planes are
 * neighbours in memory. */
typedef struct {
    real *data;
    idx samples, planes, columns;
    idx sample_step, plane_step, column_step;
} Strip;

/* A row of the ring, and the column at which a strip lies in it. positions.c keeps column x in
 * phase x % phases, as that phase's column x / phases. The others have one phase. */
typedef struct {
    real *data;
    idx column, phases;
    idx plane_step, phase_step, step; /* `step` is as in Run */
} RingRow;

typedef struct {
    Strip y;    /* of output or gradOutput; its columns are the run's positions */
    real *bias; /* of plane o and position p: bias[o * bias_plane + p * bias_column] */
    idx bias_plane, bias_column;
    real scale;
    const GemmKernels *gemm;

    /* The filter of position p and plane o is `length` weights, from
     * weight + p * position_step + o * filter_step. */
    real *weight;
    idx length, filter_step, position_step;

    /* Entry e of the indirection tables pairs weight taps[e] with ring[offsets[e]], for a window
     * in column 0. Whole rows of the kernel are listed in order. Those over padding are left out,
     * except in `accumulate`, and in the `forward` of patches.c and positions.c. */
    real *ring;
    const idx *taps, *offsets;
    idx entries, kernel_width;
    idx left, right;   /* the ring's columns that hold pixels */
    idx *spare_tables; /* scratch for twice `entries` */
    idx step;          /* in the ring: between columns for lanes.c, and otherwise samples */
    idx width;         /* for lanes: the samples, rounded up to whole vectors */

    idx first, stride, lowest, highest; /* see window_column */
    real *buffer;                       /* scratch, whose size each algorithm states */
} Run;

/* Windows that lie wholly in the padding share the columns just outside the image. */
static inline idx window_column(const Run *run, idx position)
{
    const idx column = run->first + position * run->stride;
    return column < run->lowest ? run->lowest : column > run->highest ? run->highest : column;
}

typedef struct {
    idx lanes;

    /* Copy a strip into a row of the ring, and out of one. */
    void (*load)(const Strip *strip, const RingRow *row);
    void (*store)(const Strip *strip, const RingRow *row);

    void (*forward)(const Run *run);    /* y = weight * ring + bias */
    void (*backward)(const Run *run);   /* ring += y * weight */
    void (*accumulate)(const Run *run); /* weight += scale * y * ring; bias too, unless NULL */
} LocalKernels;

#endif
