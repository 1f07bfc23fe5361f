/* Sums over rows of `width` features, each with its own weights. `width` is at least a vector. */
#include "kernels.h"

/* Row i is at data + i * step. */
typedef struct {
    const real *data;
    idx step;
} FeatureRows;

typedef struct {
    /* to = start + the sum of a[i] * b[i] over i < count, feature by feature. `start` may be NULL,
     * and is not `to`. */
    void (*sum_products)(real *to, const real *start, FeatureRows a, FeatureRows b, idx count, idx width);

    /* total += x, feature by feature. */
    void (*add)(double *total, const real *x, idx width);
} DepthwiseRowKernels;

KERNEL_TABLE(DepthwiseRowKernels, depthwise_row_kernels)
