/* Sums and maxima of boxes. A table for each axis gives the range of inputs that an output takes.
 *
 * A box is reduced along T and H first, with a row's columns in the lanes, and then along W. */
#ifndef THNN_RANGES_H
#define THNN_RANGES_H

#include "kernels.h"

/* Inputs first, first + dilation, ... */
typedef struct {
    idx first, count;
} Range;

typedef struct {
    idx size, out; /* the lengths of the input and the output */
    idx dilation;
    idx longest; /* the greatest count */
    const Range *range;
    const real *factor;      /* see Reduction; followed by a vector's worth of spare elements */
    idx kernel, stride, pad; /* of the window that the table comes from, or all 0 */
} RangeAxis;

typedef enum {
    AVERAGE, /* sums, each times its output's factors */
    SPREAD,  /* the transpose of AVERAGE: sums of inputs times their factors */
    MAXIMUM, /* NaN if any input is; there are no factors */
} Reduction;

typedef struct {
    const real *x;
    RangeAxis axis[3];
    const real *weight, *bias; /* of each channel, or NULL */
    idx channels;
} Boxes;

/* Columns [begin, end) of some output rows, which are counted through all slices and planes. */
typedef struct {
    idx row, rows, begin, end;
    idx left, width; /* the input columns under them */
    idx shift;       /* where the tables' input column 0 lies in a row */
    real *y;         /* the tables' output column 0 in the first row */
    real *room;      /* ROOM_VECTORS * width + ROOM_MARGINS aligned vectors */
} Strip;

enum { ROOM_VECTORS = 4, ROOM_MARGINS = 128 };

typedef void (*ReduceStrip)(const Boxes *boxes, const Strip *strip);

/* y[i] = the reduction of x[i * length, (i + 1) * length), for i < count. A sum is divided. */
typedef void (*ReduceRuns)(real *y, const real *x, idx count, idx length, real divisor);

typedef struct {
    idx lanes;
    ReduceStrip reduce_strip[3]; /* by Reduction */
    ReduceRuns sum_runs, max_runs;

    /* The transpose of sum_runs. */
    void (*fill_runs)(real *y, const real *x, idx count, idx length, real divisor);

    /* Adds the sum of g[i] * x[i] to totals[0], and that of g[i] to totals[1]. */
    void (*correlate)(double totals[2], const real *g, const real *x, idx count);
} RangeKernels;

KERNEL_TABLE(RangeKernels, range_kernels)

#endif
