/* Local response normalisation across channels, on a strip of one image's pixels. */
#include "kernels.h"

/* y = x * base^-beta, where base = k + factor * (the sum of x^2 over a window of channels). */
typedef struct {
    idx channels;
    idx pitch, y_pitch; /* from one channel to the next, in what is read and what is written */
    idx behind, ahead;  /* The window reaches so many channels to either side. */
    real k, factor, beta;
    real least, most; /* The powers of bases in this range neither overflow nor underflow. */
} LRN;

enum { LRN_STRIP = 256 }; /* the most pixels in a call */

/* Each kernel returns whether every base was in range. If not, its results may be wrong. */
typedef struct {
    int (*forward)(real *y, const real *x, idx pixels, const LRN *layer);

    /* For channels-last pixels, which lie x_step and y_step apart. In x, each has zeros on both
     * sides as far as a window reaches. */
    int (*forward_pixels)(real *y, idx y_step, const real *x, idx x_step, idx count,
                          const LRN *layer);

    /* `terms` is scratch memory for LRN_STRIP elements of each channel. */
    int (*backward)(real *result, real *terms, const real *x, const real *g, idx pixels,
                    const LRN *layer);
} LRNKernels;

KERNEL_TABLE(LRNKernels, lrn_kernels)
