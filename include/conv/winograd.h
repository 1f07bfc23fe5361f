/* Winograd's minimal filtering (Lavin and Gray, 2015), with channels in the vector lanes.
 * A channel block is as many channels as a vector has lanes.
 *
 * With n points, F(m, r) gives m = n + 1 - r outputs of an r-tap filter. Every F(m, r) shares the
 * points, so three transforms serve all kernel sizes and all three passes:
 *
 *     output      = transform_output(transform_input(input) * transform_filter(filter))
 *     filter grad = transform_output(transform_input(input) * transform_filter(output grad))
 *
 * Each * stands for one GEMM at every point, which sums over the channels or over the tiles.
 * A third axis is transformed on its own, before the transform of each frame. Only in the filter
 * gradient does transform_filter come first.
 * All steps count elements of `real`. */
#ifndef THNN_WINOGRAD_H
#define THNN_WINOGRAD_H

#include "gemm/gemm.h"
#include "reorder/reorder.h"

/* A tile has WINOGRAD_POINTS columns of points. A square one has as many rows, and a tall one has
 * WINOGRAD_MOST_POINTS. Eight points along both axes would leave float32 with an error above 1e-5.
 * A flat tile has one row of WINOGRAD_MOST_POINTS, and a filter of 2 to 5 taps that leaves it at
 * most WINOGRAD_LONGEST outputs. Its pixels are channels-last, and it always has a bias.
 * A filter and an output tile have at most WINOGRAD_LONGEST rows. */
#ifdef THNN_DOUBLE
#define WINOGRAD_POINTS 8
#else
#define WINOGRAD_POINTS 6
#endif
enum { WINOGRAD_MOST_POINTS = WINOGRAD_POINTS + 2, WINOGRAD_LONGEST = 8 };

/* `count` patches of height x width vectors. Vector (y, x) of patch i is at
 * data + i * step + y * pitch + x * lanes. */
typedef struct {
    real *data;
    idx count, step, pitch;
    int height, width;
} Patches;

/* Filters to prefetch: that of item i and lane l starts at data + i * step + l * lane_step. */
typedef struct {
    const real *data; /* or NULL */
    idx step, lane_step;
} UpcomingFilters;

/* Transformed patches, in whole vectors. An item is a tile of an image, or the filter from one
 * source channel. Vector (point, channel block, item) is at
 * data + point * point_step + block * block_step + item * item_step. */
typedef struct {
    real *data;
    idx point_step, block_step, item_step;
    idx rows; /* of points in a frame */
} Transformed;

/* A row of `count` input tiles, which have a pixel for each point and start `width` apart. The
 * channels of pixel (y, x) start at rows[y] + columns[x]. A NULL row or a negative column holds
 * zeros. */
typedef struct {
    const real *rows[WINOGRAD_MOST_POINTS];
    const idx *columns;
    idx count, channels;
    int width;
} InputTiles;

/* The same row of `count` pixels in each of `points` frames, which are 4 or 6. Its pixels lie as
 * those of InputTiles do. */
typedef struct {
    const real *rows[6];
    const idx *columns;
    idx count, channels;
    int points;
} InputFrames;

/* A row of `count` output tiles of height x width pixels. Channel block b of pixel (y, x) is at
 * data + y * pitch + x * pixel + b * block_step. Only rows [y_begin, y_end) and columns
 * [x_begin, x_end) are stored. */
typedef struct {
    real *data;
    idx pitch, pixel, block_step;
    idx count, channels;
    int height, width;
    idx y_begin, y_end, x_begin, x_end;
    const real *bias; /* NULL, or added to the sums. It is in whole vectors. */
    idx bias_step;    /* from one tile's bias to the next one's */
    Epilogue epilogue; /* by column. Its residual's pixels are `residual_pixel` apart. */
    idx residual_pixel;
} OutputTiles;

/* The products of at most WINOGRAD_FEW_TILES tiles and the untransformed 3x3 filters of
 * WINOGRAD_FEW_BLOCKS channel blocks. The tiles are square, and their channels lie side by side at
 * each point. */
enum { WINOGRAD_FEW_TILES = 6, WINOGRAD_FEW_BLOCKS = 2 };
typedef struct {
    Transformed outputs, inputs;
    const real *filters; /* by channel block, source channel and tap */
    idx filter_block_step, tiles, sources;
    int add; /* whether the products are added to the outputs, or replace them */
} FewTiles;

/* The products at some points, for one channel block of targets and whole ones of sources. */
typedef struct {
    Transformed outputs, inputs, filters;
    idx points, tiles, source_blocks;
    int add;
} NarrowProducts;

/* What the guard against cancellation knows of a tile. */
typedef struct {
    real term;   /* the largest magnitude in a sample of what the output transform read */
    real result; /* the largest stored sum with its bias, or inf if any is not finite */
} TileSizes;

typedef enum { INPUT_TRANSFORM, FILTER_TRANSFORM, OUTPUT_TRANSFORM } TransformKind;

/* A filter or output transform along the depth, with 4 or 6 points. The filter transform
 * reads `length` frames of the output's gradient, and the output transform writes `length`. */
typedef struct {
    TransformKind kind;
    int points, length;
    idx channel_blocks, items;
} DepthTransform;

typedef struct {
    /* Transposes the view of at most `lanes` planes into vectors, which are `pixel` apart in rows
     * that are `pitch` apart. Spare lanes get zeros. It raises max_abs[y * columns + x], unless
     * that is NULL, to the largest magnitude at each place. The view has an x_step of 1. */
    void (*load)(real *vectors, idx pitch, idx pixel, const real *image, idx plane_step, idx planes,
                 const View *view, real *max_abs);

    /* The inverse of load, for vectors that lie side by side. */
    void (*store)(const real *vectors, idx pitch, real *image, idx plane_step, idx planes,
                  const View *view);

    /* Raises max_abs[x] to the largest magnitude among the channels that start at row + columns[x].
     * It may rewrite the 16 bytes after the last, and like load it never stores a NaN. */
    void (*raise_max_abs)(real *max_abs, const real *row, const idx *columns, idx count,
                          idx channels);

    /* Subtracts `centre` from each of `count` neighbouring pixels of `channels` channels, which are
     * whole vectors. */
    void (*subtract)(real *pixels, const real *centre, idx count, idx channels);

    void (*transform_input)(Transformed to, const InputTiles *from);

    /* These two take one channel block. `work` holds to.rows * (count * width + WINOGRAD_POINTS)
     * vectors. The first takes a row of output tiles, and reads the input tile that starts at each.
     * The second prefetches one upcoming filter for each 3x3 one that it transforms. */
    void (*transform_input_block)(Transformed to, const Patches *from, real *work);
    void (*transform_filter)(Transformed to, const Patches *from, const UpcomingFilters *upcoming,
                             real *work);

    void (*multiply_few)(const FewTiles *few);
    void (*multiply_narrow)(const NarrowProducts *products); /* NULL where the GEMM does as well */

    /* Raises each tile's sizes. Returns whether it has applied the epilogue's early steps, which it
     * does for whole rows and channel blocks under a filter of 2 to 5 rows, and for flat tiles. */
    int (*transform_output)(const OutputTiles *to, const Transformed *from, TileSizes *sizes);

    /* The input transform along the depth. The result's rows are `frame_step` apart, and their
     * pixels are whole vectors that lie side by side. It may overwrite a source that lies so. */
    void (*transform_frames)(real *to, idx frame_step, const InputFrames *from);

    /* Frame t of the filter transform along the depth, with 4 or 6 points. Each of `count` filters
     * has three neighbouring slices of `length` elements in whole vectors, and gives one. */
    void (*transform_slices)(real *to, const real *from, idx count, idx length, int points, idx t);

    /* The frames are square, so frame f starts at point f * WINOGRAD_POINTS^2. An output transform
     * raises the `term` of each item's sizes, unless they are NULL. */
    void (*transform_depth)(Transformed data, const DepthTransform *how, TileSizes *sizes);

    /* The largest and the least of `columns` values in each of `rows` rows. */
    real (*max_of_rectangle)(const real *max_abs, idx pitch, idx rows, idx columns);
    real (*min_of_rectangle)(const real *max_abs, idx pitch, idx rows, idx columns);

    /* max_abs[j] = the largest |x[i * step + j]| over i < count, or NaN if any is not finite.
     * `length` is a multiple of `lanes`. */
    void (*max_abs_of_columns)(real *max_abs, const real *x, idx step, idx count, idx length);

    /* `taps` has a row of `length` magnitudes for each tap of a kernel with these three sizes. A
     * slice is the taps that share an index on one axis. least[j] = the least, over the slices, of
     * a slice's largest magnitude in column j. `length` is a multiple of `lanes`. */
    void (*least_slices)(real *least, const real *taps, const idx *kernel, idx length);
} WinogradKernels;

KERNEL_TABLE(WinogradKernels, winograd_kernels)

#endif
