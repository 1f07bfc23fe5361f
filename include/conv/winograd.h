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
 * Arrays here are made of whole vectors, and their steps count elements of `real`. */
#include "reorder/reorder.h"

/* Eight points would leave float32 with an error above 1e-5. */
#ifdef THNN_DOUBLE
#define WINOGRAD_POINTS 8
#else
#define WINOGRAD_POINTS 6
#endif

/* `count` patches of height x width vectors. Vector (y, x) of patch i is at
 * data + i * step + y * pitch + x * lanes. */
typedef struct {
    real *data;
    idx count, step, pitch;
    int height, width;
} Patches;

/* Transformed patches. An item is a tile of an image, or the filter from one source channel.
 * Vector (point, channel block, item) is at data + point * point_step + block * block_step
 * + item * lanes. */
typedef struct {
    real *data;
    idx point_step, block_step;
} Transformed;

typedef struct {
    /* Transposes the view of `lanes` planes into rows of vectors, `pitch` apart, and raises
     * max_abs[y * columns + x], unless it is NULL, to the largest magnitude at each place.
     * The view has an x_step of 1, and has 16 bytes of a row inside the image, or nothing. */
    void (*load)(real *vectors, idx pitch, const real *image, idx plane_step, const View *view,
                 real *max_abs);

    /* The inverse of load. Returns the largest magnitude stored, or inf if any is not finite. */
    real (*store)(const real *vectors, idx pitch, real *image, idx plane_step, const View *view);

    /* Each transforms patches to or from the items of one channel block. `work` holds
     * WINOGRAD_POINTS * (count * width + WINOGRAD_POINTS) vectors.
     * transform_input takes a row of output tiles, and reads the square of WINOGRAD_POINTS vectors
     * a side that starts at each.
     * transform_output adds the vector `bias`, and returns the largest magnitude that it read. */
    void (*transform_input)(Transformed to, const Patches *from, real *work);
    void (*transform_filter)(Transformed to, const Patches *from, real *work);
    real (*transform_output)(const Patches *to, Transformed from, const real *bias, real *work);

    /* The largest and the least of `columns` values in each of `rows` rows. */
    real (*max_of_rectangle)(const real *max_abs, idx pitch, idx rows, idx columns);
    real (*min_of_rectangle)(const real *max_abs, idx pitch, idx rows, idx columns);

    /* max_abs[j] = the largest |x[i * step + j]| over i < count, or NaN if any is not finite.
     * `length` is a multiple of `lanes`. */
    void (*max_abs_of_columns)(real *max_abs, const real *x, idx step, idx count, idx length);
} WinogradKernels;

KERNEL_TABLE(WinogradKernels, winograd_kernels)
