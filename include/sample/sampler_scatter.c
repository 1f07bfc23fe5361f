#include "sample/sampler_scatter.h"
#include "sample/sampler_table.h"

/* A pixel's sum joins its total before it has more than this many terms. */
enum { CHAIN = 128 };

/* Moves the sums of a window's first n pixels into the totals, which are cleared on first use. */
NOINLINE void carry_window(ScatterBand *band, idx at, int n)
{
    if (!band->carried) memset(band->totals, 0, band->pixels * band->depth * sizeof(double));
    band->carried = 1;
    for (int k = 0; k < n; k++) {
        const idx start = (at + band->pixel[k]) * band->depth;
        for (idx i = start; i < start + band->depth; i++) {
            band->totals[i] += band->sums[i];
            band->sums[i] = 0;
        }
    }
}

/* Counts a point of a window with n pixels, each of which lies in n windows. The count wraps round
 * to zero when it is time to carry. */
INLINE int is_due(uint8_t *count, const int n)
{
    return __builtin_expect((*count += 256 / CHAIN * n) == 0, 0);
}

/* pixel[0..depth) += weight * value[0..depth) */
INLINE void add_scaled(real *restrict pixel, real weight, const real *restrict value,
                       const idx depth)
{
    if (depth == 1)
        *pixel += weight * *value;
    else if (depth < LANES)
        UNROLLED for (int c = 0; c < depth; c += QUAD)
            *(unaligned_quad *)(pixel + c) += weight * *(const unaligned_quad *)(value + c);
    else
        UNROLLED for (int c = 0; c < depth; c += LANES)
            vec_store(pixel + c,
                      vec_fma(vec_splat(weight), vec_load(value + c), vec_load(pixel + c)));
}

/* A bit for each of a bundle's first n points that lies in the band. */
INLINE unsigned hits_of(const WindowBundle *bundle, idx n)
{
    return ~bundle->moved & ((1u << MIN(n, LANES)) - 1);
}

/* The weight of pixel k of each window. */
INLINE vec pixel_weight(const WindowBundle *bundle, const int k, const int axes, const int taps)
{
    const vec *weight = bundle->factor + FACTOR_WEIGHT;
    vec product = weight[k % taps];
    UNROLLED for (int a = 1; a < axes; a++)
        product *= weight[a * taps + k / window_pitch(a, taps) % taps];
    return product;
}

INLINE void scatter_with(ScatterBand *band, const WindowBundle *bundle, const real *gradient,
                         idx count, const idx depth, const int axes, const int taps)
{
    const int n = window_pitch(axes, taps);
    uint8_t *const counts = band->counts;
    real *row[4];
    UNROLLED for (int k = 0; k < n; k += taps) row[k / taps] = band->sums + band->pixel[k] * depth;
    for (; count > 0; count -= LANES, bundle++, gradient += LANES * depth) {
        real weight[WINDOW_PIXELS][LANES];
        UNROLLED for (int k = 0; k < n; k++)
            vec_store(weight[k], pixel_weight(bundle, k, axes, taps));
        for (unsigned hits = hits_of(bundle, count); hits; hits &= hits - 1) {
            const idx i = __builtin_ctz(hits), at = bundle->at[i];
            UNROLLED for (int k = 0; k < n; k++)
                add_scaled(row[k / taps] + (at + k % taps) * depth, weight[k][i],
                           gradient + i * depth, depth);
            if (is_due(counts + at, n)) carry_window(band, at, n);
        }
    }
}

INLINE void add_by_window(ScatterBand *band, real *sums, uint8_t *counts, idx at, const real *term)
{
    UNROLLED for (int k = 0; k < 4; k += QUAD)
        *(unaligned_quad *)(sums + 4 * at + k) += *(const unaligned_quad *)(term + k);
    if (is_due(counts + at, 4)) carry_window(band, at, 1);
}

NOINLINE void scatter_by_window(ScatterBand *band, const WindowBundle *bundle, const real *gradient,
                                idx count)
{
    real *const sums = band->sums;
    uint8_t *const counts = band->counts;
    for (; count > 0; count -= LANES, bundle++, gradient += LANES) {
        const vec value = vec_load(gradient);
        unsigned hits = hits_of(bundle, count);
        vec term[4];
        real terms[LANES][4];
        UNROLLED for (int k = 0; k < 4; k++)
            term[k] = pixel_weight(bundle, k % 2 * 2 + k / 2, 2, 2) * value;
        UNROLLED for (int k = 0; k < 4; k += QUAD) vec_store_columns(&terms[0][k], 4, term + k);
        if (hits == (1u << LANES) - 1)
            UNROLLED for (int i = 0; i < LANES; i++)
                add_by_window(band, sums, counts, bundle->at[i], terms[i]);
        else
            for (; hits; hits &= hits - 1)
                add_by_window(band, sums, counts, bundle->at[__builtin_ctz(hits)],
                              terms[__builtin_ctz(hits)]);
    }
}

static void scatter(ScatterBand *band, const void *table, const real *gradient, idx count)
{
    if (band->by_window)
        scatter_by_window(band, table, gradient, count);
    else if (band->depth == 1)
        WITH_SHAPE(band->shape, scatter_with, band, table, gradient, count, 1);
    else if (band->depth == QUAD)
        WITH_SHAPE(band->shape, scatter_with, band, table, gradient, count, QUAD);
    else if (band->depth == 2 * QUAD)
        WITH_SHAPE(band->shape, scatter_with, band, table, gradient, count, 2 * QUAD);
    else
        WITH_SHAPE(band->shape, scatter_with, band, table, gradient, count, DEEPEST_BAND);
}

static void join_windows(real *to, const real *sums, idx pitch, idx width)
{
    /* From here on, each pixel has four sums side by side: of the window to its left and of its
     * own, each first for this row and then for the next. */
    const real *own = sums - 2, *above = own - 4 * pitch;
    if (width < LANES) {
        for (idx x = 0; x < width; x++, own += 4, above += 4)
            to[x] = (own[0] + own[2]) + (above[1] + above[3]);
        return;
    }
    for (idx next = 0; next < width; next += LANES) {
        const idx x = MIN(next, width - LANES);
        vec a[4], b[4];
        UNROLLED for (int k = 0; k < 4; k += QUAD) {
            vec_load_columns(a + k, own + 4 * x + k, 4);
            vec_load_columns(b + k, above + 4 * x + k, 4);
        }
        vec_store(to + x, (a[0] + a[2]) + (b[1] + b[3]));
    }
}

KERNELS(ScatterKernels, scatter_kernels) = {scatter, join_windows};
