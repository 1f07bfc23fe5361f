/* Pooling along one axis of a tile. A pooling over several axes is one such pass for each.
 *
 * A pass sees matrices whose rows lie along the pooled axis, and pools each column on its own, with
 * neighbouring columns in the lanes of a vector. That is a channels-last pooling of height 1.
 * A "row" is thus one position along the pooled axis, and need not be a row of the image.
 *
 * A *cell* is the unit in which an axis is tiled. In a forward pass it is one output. In the
 * gradient of a sliding window it is one stride of inputs, which lie in nearly the same windows. */
#include "kernels.h"

/* Windows of equal length at equal distances. The window of cell `cell + i` takes `taps` rows from
 * row first + i * stride on. Its result, times `factor`, goes to `copies` consecutive rows from
 * row + i * period on. Only the gradient of a strided pooling has more than one copy. */
typedef struct {
    idx cell, cells, first, taps, row, copies;
    real factor;
} WindowRun;

/* The windows along one axis, which takes `size` source rows to `out` target rows. Cell q reads
 * within [q * stride - pad, + span) and writes [q * period - skip, + period), as far as those rows
 * exist. An adaptive axis has stride 0, and run q describes cell q. */
typedef struct {
    idx size, out, cells, stride, pad, span, dilation, period, skip;
    /* If this is above 1, so many windows at a time share partial results by van Herk's method,
     * and the runs count their taps in the padding too. */
    idx scanned_windows;
    idx run_count;
    WindowRun *runs;
} PoolAxis;

/* A loop over a tile, with its steps in the source, in the target, and in `z`: the channel's number
 * where there are weights or totals, and the position of the plane where there are indices. */
typedef struct {
    idx count, x, y, z;
} TileLoop;

/* An argmax is carried between passes as two arrays that lie `gap` apart: keys and scores. A key
 * is the maximum, or +inf if the window holds a NaN or nothing. A score is an integer of the same
 * width: the largest one, less twice the maximum's position, and less 1 if its sign bit is clear.
 * The first of equal keys thus has the highest score, in whatever order the axes are pooled. */
typedef enum {
    PASS_SUM,
    PASS_WEIGHTED_SUM, /* The kernel turns PASS_SUM into this where each column has a weight, */
    PASS_COPIED_SUM,   /* and into this for a run with copies. */
    PASS_MAX,          /* NaN if any tap is. */
    PASS_ARGMAX,       /* From keys and scores to the same. */
    PASS_FIRST_ARGMAX, /* From values to keys and scores. */
    PASS_SPACED_ARGMAX, /* The kernel turns the first pass into this where columns lie 2 apart. */
} PassOperation;

enum { LONGEST_DIRECT = 32 }; /* A sum of more taps is compensated. */

/* Positions count elements from the first plane of a tile, and must be below this. */
enum { SCORED_POSITIONS = (1 << 30) - 64 };

typedef struct {
    PassOperation operation;
    const real *x; /* Row 0 of the axis, which need not lie in the tile. */
    real *y;
    TileLoop matrices, columns; /* Columns are contiguous, except in x of PASS_SPACED_ARGMAX. */
    idx x_row, y_row;
    const PoolAxis *axis;
    idx begin, end; /* The cells to pool. */

    /* A sum becomes sum * weight[z] + bias[z], in place of its factor, unless both are NULL. If
     * `repeated` is not 0, the columns are all channels, and weights and totals cycle through
     * the channels for that many elements, so that narrow rows can be taken several at a time. */
    const real *weight, *bias;
    idx repeated;

    idx gap;            /* From the keys to the scores. */
    const real *origin; /* The element at position 0, or NULL to count from each window's start. */
    idx position;       /* Where the plane of the first matrix starts. */
    idx spacing;        /* The elements from one pixel to the next, which divide a position. */
    idx *indices;       /* Laid out like y. */
    int needs_redo;     /* See STORE_ARGMAX. */
    double *products, *sums;

    idx wanted; /* If not 0, a sum prefetches what lies this far from each element it stores. */
    int streams; /* The arrays are too large for the cache. */
} PoolPass;

/* All kernels but the first take a matrix to be one row of columns. */
typedef enum {
    POOL_AXIS,

    /* Global pooling, by PASS_SUM or PASS_MAX, of rows of axis->size elements to one element each.
     * Sums are divided by the length. */
    REDUCE_PLANES,

    FILL_PLANES, /* The gradient of that mean, for rows of axis->out elements. */

    /* Splits keys and scores into maxima and indices. If any key is +inf, it sets `needs_redo`, and
     * the caller must work out again the outputs that are infinite. */
    STORE_ARGMAX,

    CORRELATE, /* products[z] += x * y and sums[z] += y. Both have room for a vector more. */
    TRANSPOSE, /* This one belongs to the reorder module. */
} PassKind;

typedef void (*PassKernel)(PoolPass *pass);

typedef struct {
    idx lanes;
    PassKernel run[TRANSPOSE];
} SeparableKernels;

KERNEL_TABLE(SeparableKernels, separable_kernels)
