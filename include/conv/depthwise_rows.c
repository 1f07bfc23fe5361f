#include "conv/depthwise_rows.h"

#include "simd/summation.h"

INLINE void sum_block(const int vectors, real *to, const real *start, FeatureRows a, FeatureRows b, idx count,
                      idx at)
{
    vec sum[8];
    UNROLLED for (int j = 0; j < vectors; j++)
        sum[j] = start ? vec_load(start + at + j * LANES) : (vec){0};
    for (const real *x = a.data + at, *y = b.data + at; count--; x += a.step, y += b.step)
        UNROLLED for (int j = 0; j < vectors; j++)
            sum[j] = vec_fma(vec_load(x + j * LANES), vec_load(y + j * LANES), sum[j]);
    UNROLLED for (int j = 0; j < vectors; j++) vec_store(to + at + j * LANES, sum[j]);
}

/* The last block overlaps the one before it. */
INLINE void sum_blocks(const int vectors, real *to, const real *start, FeatureRows a, FeatureRows b,
                       idx count, idx width)
{
    for (idx at = 0; at < width; at += vectors * LANES)
        sum_block(vectors, to, start, a, b, count, MIN(at, width - vectors * LANES));
}

static void sum_products(real *to, const real *start, FeatureRows a, FeatureRows b, idx count, idx width)
{
    if (width >= 16 * LANES || width == 8 * LANES)
        sum_blocks(8, to, start, a, b, count, width);
    else if (width >= 2 * LANES)
        sum_blocks(2, to, start, a, b, count, width);
    else
        sum_blocks(1, to, start, a, b, count, width);
}

static void add(double *total, const real *x, idx width)
{
    idx i = 0;
    for (; i + LANES <= width; i += LANES) vec_add_to_totals(total + i, vec_load(x + i));
    for (; i < width; i++) total[i] += x[i];
}

KERNELS(DepthwiseRowKernels, depthwise_row_kernels) = {sum_products, add};
