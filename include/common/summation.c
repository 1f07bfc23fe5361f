#include "common/summation.h"

#include "simd/summation.h"

INLINE vec element(const real *x, idx i, const idx n) { return vec_load_some(x + i, n); }

static void sum_rows(double *total, const real *x, idx x_row, idx rows, idx length)
{
    for (idx i = 0; i < rows; i++, x += x_row) {
        double row;
        SUM_VECTORS(row, length, 4, element, x);
        total[i] += row;
    }
}

INLINE void combine_vector(real *y, real beta, real alpha, const real *x, idx part_step, idx parts,
                           const idx n)
{
    vec sum = vec_load_some(x, n);
    for (idx part = 1; part < parts; part++) sum += vec_load_some(x + part * part_step, n);
    sum = beta == 0 ? sum * alpha : vec_fma(sum, vec_splat(alpha), vec_load_some(y, n) * beta);
    vec_store_some(y, sum, n);
}

static void combine(real *y, real beta, real alpha, const real *x, idx part_step, idx parts,
                    idx length)
{
    idx j = 0;
    for (; j + LANES <= length; j += LANES)
        combine_vector(y + j, beta, alpha, x + j, part_step, parts, LANES);
    if (j < length) combine_vector(y + j, beta, alpha, x + j, part_step, parts, length - j);
}

KERNELS(SumKernels, sum_kernels) = {sum_rows, combine};
