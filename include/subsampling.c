#include "subsampling.h"
#include "vec.h"

static void forward(real *y, const real *x, const real *weight, const real *bias, idx count,
                    idx features, idx kernel, idx stride)
{
    for (idx t = 0; t < count; t++, y += features, x += stride * features)
        for (idx f = 0; f < features; f += LANES) {
            idx n = MIN(LANES, features - f);
            vec sum = {0};
            for (idx k = 0; k < kernel; k++) sum += vec_load_first(x + k * features + f, n);
            sum = vec_fma(sum, vec_load_first(weight + f, n), vec_load_first(bias + f, n));
            vec_store_first(y + f, sum, n);
        }
}

KERNELS(SubsamplingKernels, subsampling_kernels) = {forward};
