/* Convolutions whose vector lanes each hold a group of their own, with its own weights. */
#include "kernels.h"

/* Tap k of position i is the vector at source + places[i] + steps[k]. */
typedef struct {
    idx positions, taps;
    const real *source;
    const idx *places, *steps;
} Windows;

typedef struct {
    /* The vector at target + targets[i] = bias + the sum over k of tap k of position i times the
     * vector at weight + slots[k]. */
    void (*filter)(real *target, const idx *targets, const Windows *windows, const real *weight,
                   const idx *slots, const real *bias);

    /* Lane by lane, sums[k] += the sum over i of tap k of position i times vector i of `gradient`,
     * and sums[taps] += the sum of those vectors. */
    void (*correlate)(double *sums, const Windows *windows, const real *gradient);
} DepthwiseKernels;

KERNEL_TABLE(DepthwiseKernels, depthwise_kernels)
