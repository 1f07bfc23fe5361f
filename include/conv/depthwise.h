/* Convolutions whose vector lanes each hold a group of their own, with its own weights. */
#include "kernels.h"

/* A row of positions is filtered this many at a time: enough sums to keep both multipliers busy. */
#define DEPTHWISE_TILE 8
#define DEPTHWISE_RUN 4

/* Tap k of position (y, x) is the vector at source + y * row_step + x * x_step + steps[k]. */
typedef struct {
    idx rows, columns, taps;
    const real *source;
    idx row_step, x_step;
    const idx *steps;
} DepthwiseWindows;

/* Tap k's weight is the vector at weight + slots[k]. A run of taps that starts at k has runs[k] of
 * them, up to DEPTHWISE_RUN, and each lies x_step after the last. */
typedef struct {
    const real *weight, *bias;
    const idx *slots, *runs;
} DepthwiseFilters;

typedef struct {
    /* Position (y, x) goes to target + y * row_step + x * x_step. Both sides need room for the
     * columns to be rounded up to whole tiles. */
    void (*filter)(real *target, idx row_step, idx x_step, const DepthwiseWindows *windows,
                   const DepthwiseFilters *filters);

    /* Lane by lane, sums[k] += the sum of tap k of each position times the position's vector of
     * `gradient`, whose rows lie `pitch` apart. sums[taps] += the sum of those vectors. */
    void (*correlate)(double *sums, const DepthwiseWindows *windows, const real *gradient, idx pitch);
} DepthwiseKernels;

KERNEL_TABLE(DepthwiseKernels, depthwise_kernels)
