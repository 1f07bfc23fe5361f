/* Max pooling of whole windows, or one axis at a time: W, then H, then T.
 *
 * In that order the first of equal maxima wins, and so does the last NaN. Between the axes the
 * maxima lie in scratch memory as "peaks": an array of values and, `gap` elements further on, their
 * positions in the plane as integers of the same width. A kernel may read and write up to a vector
 * past the end of either. */
#include "pool/taps.h"

/* How many windows in a row, at most `limit`, have as many taps as the first one's. */
static inline idx windows_alike(const Axis *axis, Taps taps, idx limit)
{
    if (taps.count < axis->kernel) return 1;
    const idx room = axis->size - 1 - (axis->kernel - 1) * axis->dilation - taps.first;
    return (limit - 1) * axis->stride <= room ? limit : room / axis->stride + 1;
}

/* Rows of one slice of the input. Each is pooled together with taps - 1 more below it. */
typedef struct {
    const real *x;
    idx rows, row_step, taps, tap_step;
    idx position;      /* of x in its plane */
    idx before, after; /* the array is x[-before, after) */
    idx ahead;         /* the offset of the band that comes next, to prefetch */
} Band;

/* The slices of peaks that one output slice is the maximum of. */
typedef struct {
    const real *const *slice;
    idx count, gap;
} Stack;

/* Windows that lie wholly inside the input. */
typedef struct {
    const idx *starts;        /* of each, from the first one's */
    const int32_t *positions; /* the same, but each counts within its own plane */
    const int32_t *offsets;   /* of a window's rows, from its start */
    idx rows, taps, dilation; /* the last two along W */
    idx ahead;                /* the offset of later windows, to prefetch */
} Windows;

typedef void (*AlongRows)(real *peaks, idx gap, const Band *band, const Axis *w, idx begin,
                          idx end);

typedef struct {
    idx lanes;

    /* Pools each row to outputs [begin, end) of axis w. The lanes of a vector hold
     *   0  neighbouring outputs; beyond stride 2 the dilation must be 1
     *   1  any outputs, of several rows if those are short
     *   2  planes: each element of the band and of the peaks is a whole vector */
    AlongRows along_rows[3];

    /* turned[i * lanes + p] = x[p * plane_step + i], for each i in `rows` rows of `width`. */
    void (*turn_planes)(real *turned, const real *x, idx plane_step, idx rows, idx row_step,
                        idx width);

    /* Pools rows of `width` peaks, the first of which is row `top`, to outputs [begin, end). */
    void (*across_rows)(real *peaks, const real *rows, idx gap, idx width, idx top, const Axis *h,
                        idx begin, idx end);

    /* Pools the stack's slices of rows x width peaks to output rows that lie y_row apart. */
    void (*across_slices)(real *y, idx *indices, idx y_row, const Stack *stack, idx rows,
                          idx width);

    /* The same for slices of `length` vectors, whose lanes go to planes that lie y_plane apart. */
    void (*across_slices_of_planes)(real *y, idx *indices, idx y_plane, const Stack *stack,
                                    idx length);

    /* Pools count >= lanes windows along all axes at once. The first starts at x, which is
     * `position` in its plane. It may read three elements past a window. */
    void (*whole_windows)(real *y, idx *indices, const real *x, idx position,
                          const Windows *windows, idx count);
} PoolingKernels;

KERNEL_TABLE(PoolingKernels, pooling_kernels)
