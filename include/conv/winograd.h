/* Winograd's minimal filtering (Lavin and Gray, 2015), with planes in the vector lanes.
 *
 * With n points, F(m, r) gives m = n + 1 - r outputs of an r-tap filter. Every F(m, r) shares the
 * points, so three transforms serve all kernel sizes and all three passes:
 *
 *     output      = transform_output(transform_input(input) * transform_filter(filter))
 *     filter grad = transform_output(transform_input(input) * transform_filter(output grad))
 *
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

/* Transformed patches. Vector (point, group, item) is at
 * data + point * point_step + group * group_step + item * lanes. */
typedef struct {
    real *data;
    idx point_step, group_step;
} Transformed;

/* The last point is infinity, where a filter's value is its last tap. These have a bit for each
 * lane whose filters all lack their last row or column, and so are zero there. */
typedef struct {
    unsigned last_row, last_column;
} Idle;

typedef struct {
    /* Transposes the view of `lanes` planes into rows of vectors, `pitch` apart, and raises
     * loudness[y * columns + x], unless it is NULL, to the largest magnitude at each place.
     * The view has an x_step of 1, and has 16 bytes of a row inside the image, or nothing. */
    void (*load)(real *vectors, idx pitch, const real *image, idx plane_step, const View *view,
                 real *loudness);

    /* The inverse of load. Returns the largest magnitude stored, or inf if any is not finite. */
    real (*store)(const real *vectors, idx pitch, real *image, idx plane_step, const View *view);

    /* Each transforms patches to or from the items of one group. `work` holds
     * WINOGRAD_POINTS * (count * width + WINOGRAD_POINTS) vectors.
     * transform_input reads WINOGRAD_POINTS squared vectors, starting at each patch of a row of them.
     * transform_output adds the vector `bias`, and returns the largest magnitude that it read. */
    void (*transform_input)(Transformed to, const Patches *from, real *work);
    void (*transform_filter)(Transformed to, const Patches *from, real *work);
    real (*transform_output)(const Patches *to, Transformed from, const real *bias, real *work);

    /* At every point, c(group, i) = [c(group, i) +] the sum over k of a(i, k) * b(group, k).
     * a(i, k) is lane k of item i for multiply, and lane i of item k for multiply_transposed,
     * with the lanes running on through the groups. */
    void (*multiply)(Transformed c, Transformed a, Transformed b, idx rows, idx groups, idx depth, Idle idle,
                     int add);
    void (*multiply_transposed)(Transformed c, Transformed a, Transformed b, idx rows, idx groups, idx depth,
                                int add);

    /* The largest and the least of `columns` values in each of `rows` rows. */
    real (*loudest)(const real *loudness, idx pitch, idx rows, idx columns);
    real (*quietest)(const real *loudness, idx pitch, idx rows, idx columns);

    /* peak[j] = the largest |x[i * step + j]| over i < count, or NaN if any is not finite.
     * `length` is a multiple of `lanes`. */
    void (*peaks)(real *peak, const real *x, idx step, idx count, idx length);
} WinogradKernels;

KERNEL_TABLE(WinogradKernels, winograd_kernels)
