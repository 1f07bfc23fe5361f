/* The grid sampler's kernels that turn points into windows. All that depends on the mode, the
 * padding and the meaning of a coordinate is here, so a table's readers only weigh pixels. */
#ifndef THNN_SAMPLER_INDEX_H
#define THNN_SAMPLER_INDEX_H

#include "sample/sampling.h"

/* A coordinate c lies at pixel (c + origin) * scale - shift. */
typedef struct {
    idx size;
    double origin, scale, shift;
    double reach;              /* Beyond +-reach, a coordinate is too far out to touch a pixel. */
    double low, high;          /* the coordinates of the mirrors */
    idx first, last;           /* the pixels at which a window may start */
    idx step;                  /* A window's offset is the sum of (start - first) * step. */
} GridAxis;

/* A window that starts out of bounds is moved within them. Its weights stay with their pixels,
 * and the pixels that it gains have none. */
typedef struct {
    GridAxis axis[3];
    int axes, taps;
    SamplerPadding padding;
    int align_corners;
    int overhangs; /* whether windows may stick out of the image, into a border around it */
    int slopes;    /* whether the factors for the grid's gradient are wanted */
    int all_slopes; /* whether a bundle with no moved window needs them too, and not just paces */
    int huge;      /* whether an axis is longer than LONGEST_AXIS, or an offset needs 32 bits */
    idx limit;     /* A point with a larger offset is deferred. */
    double fill;
} Indexing;

enum { LONGEST_AXIS = 1 << 20, RUN_BUNDLES = 64 };
enum { SOME_MOVED = 1, SOME_UNMOVED = 2, SOME_DEFERRED = 4 };

/* One point of a table. */
typedef struct {
    idx at;
    int deferred;
    real factor[FACTORS];
} PointWindow;

/* Some points lie between these pixels along the last axis, before any is stopped at a border. */
typedef struct {
    double low, high;
} PixelRange;

typedef struct {
    /* Fills a table from `count` points, and returns which of the SOME_ flags apply. */
    int (*index)(void *table, const real *grid, idx count, const Indexing *);

    /* Copies the first point from i on that is moved or deferred, and returns its number. Returns
     * `count` if there is none. */
    idx (*next_moved)(PointWindow *, const void *table, idx i, idx count, const Indexing *);

    /* NaN coordinates are left out. */
    PixelRange (*pixel_range)(const real *grid, idx count, const Indexing *);
} IndexKernels;

KERNEL_TABLE(IndexKernels, index_kernels)

#endif
