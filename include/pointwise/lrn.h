/* Local response normalisation across channels, on a planar strip of one image's pixels. */
#include "kernels.h"

/* y = x * base^-beta, where base = k + factor * (the sum of x^2 over a window of channels). */
typedef struct {
    idx channels, pitch; /* The pitch is the distance from one channel to the next. */
    idx behind, ahead;   /* The window reaches so many channels to either side. */
    real k, factor, beta;
    real least, most; /* The powers of bases in this range neither overflow nor underflow. */
} LRN;

enum { LRN_STRIP = 256 }; /* the most pixels in a call */

/* Each kernel returns whether every base was in range. If not, its results may be wrong. */
typedef struct {
    int (*forward)(real *y, const real *x, idx pixels, const LRN *layer);

    /* `terms` is scratch memory for LRN_STRIP elements of each channel. */
    int (*backward)(real *result, real *terms, const real *x, const real *g, idx pixels,
                    const LRN *layer);
} LRNKernels;

KERNEL_TABLE(LRNKernels, lrn_kernels)
