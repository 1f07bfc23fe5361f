/* Window sums along the rows of a (length, features) matrix. */
#include "kernels.h"

typedef struct {
    /* y[t] = weight * (x[t * stride] + ... + x[t * stride + kernel - 1]) + bias, for t < count. */
    void (*forward)(real *y, const real *x, const real *weight, const real *bias, idx count,
                    idx features, idx kernel, idx stride);
} SubsamplingKernels;

KERNEL_TABLE(SubsamplingKernels, subsampling_kernels)
