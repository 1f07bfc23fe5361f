#include "common/sums.h"

#include "simd/partial.h"

static void sum_rows(double *total, const real *x, idx x_row, idx rows, idx length)
{
    /* No `real` sum has more than eight terms before it joins the double one. */
    enum { CHAINS = 4, RUN = 8 * CHAINS * LANES };
    for (idx i = 0; i < rows; i++, x += x_row) {
        double row = 0;
        for (idx start = 0; start < length; start += RUN) {
            const idx stop = MIN(start + RUN, length);
            vec sum[CHAINS] = {{0}};
            idx j = start;
            for (; j + CHAINS * LANES <= stop; j += CHAINS * LANES)
                UNROLLED for (int c = 0; c < CHAINS; c++) sum[c] += vec_load(x + j + c * LANES);
            for (; j < stop; j += LANES) sum[0] += vec_load_first(x + j, MIN(LANES, stop - j));
            row += vec_sum((sum[0] + sum[1]) + (sum[2] + sum[3]));
        }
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
