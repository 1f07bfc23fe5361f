#include "conv/depthwise_3x3.h"

#include "simd/vec.h"

enum {
    TILE = 4,          /* rows of the target */
    LONGEST_SUM = 128, /* A longer one in `real` drifts. */
};

#define EACH(i, count) UNROLLED for (int i = 0; i < (count); i++)

/* The array's first and last rows have no neighbour on one side, so copies stand in for them. */
NOINLINE const real *copy_of_row(const DepthwiseBand *b, const real *row)
{
    real *spare = b->spare + (row - b->lowest >= DEPTHWISE_OVERHANG) * b->spare_step;
    return memcpy(spare, row, b->source_width * sizeof(real));
}

/* Finds `count` rows of a source plane, from row y on. */
INLINE void find_rows(const real **rows, const int count, const DepthwiseBand *b, idx number, idx y)
{
    const real *plane = b->source + number * b->source_step;
    const idx width = b->source_width, room = b->highest - b->lowest - 2 * DEPTHWISE_OVERHANG;
    const idx start = plane - b->lowest - DEPTHWISE_OVERHANG + y * width;
    EACH(i, count)
        rows[i] = (size_t)(y + i) < (size_t)b->source_height ? plane + (y + i) * width : b->zeros;
    if (__builtin_expect(start < 0 || start + count * width > room, 0))
        EACH(i, count)
            if (rows[i] != b->zeros && (start + i * width < 0 || start + (i + 1) * width > room))
                rows[i] = copy_of_row(b, rows[i]);
}

/* Shuffles within quads are the cheap ones, so at a stride of 2 the lanes hold the columns in a
 * mixed order. Lane i holds column PICK_MIXED(i), and column i is in lane PICK_UNMIXED(i). */
#define HALF (QUAD / 2)
#define PICK_MIXED(i) ((i) % QUAD / HALF * (LANES / 2) + (i) / QUAD * HALF + (i) % HALF)
#define PICK_UNMIXED(i) ((i) % (LANES / 2) / HALF * QUAD + (i) / (LANES / 2) * HALF + (i) % HALF)

/* What tap j of a row reads for a vector of windows, the first of which starts at p. */
INLINE vec load_tap(const int stride, const real *p, const int j)
{
    if (stride == 1) return vec_load(p + j);
    const vec a = vec_load(p + j / 2), b = vec_load(p + j / 2 + LANES);
    return j ? SHUFFLE(a, b, PICK_QUAD_ODD) : SHUFFLE(a, b, PICK_QUAD_EVEN);
}

INLINE vec masked(vec v, vec mask) { return (vec)((ivec)v & (ivec)mask); }

/* Stores a tile whose row 0 starts at `to`, except for any rows outside [first, stop). */
INLINE void store_rows(real *to, idx width, const vec value[TILE], idx first, idx stop)
{
    if (__builtin_expect(first <= 0 && stop >= TILE, 1))
        EACH(i, TILE) vec_store(to + i * width, value[i]);
    else
        EACH(i, TILE) if (first <= i && i < stop) vec_store(to + i * width, value[i]);
}

/* Adds column j of the kernel to a tile, whose windows start `at` elements into the rows. */
INLINE void filter_column(const int stride, const int j, vec sum[TILE], const real *const *rows,
                          const real *inside, idx at, const real *taps)
{
    const vec mask = load_tap(stride, inside + at, j);
    vec v[2 * TILE + 1];
    __asm__ volatile("" : "+r"(taps) : : "memory"); /* Holding all nine would spill the rows. */
    EACH(k, 3) EACH(i, TILE) {
        const int r = i * stride + k;
        if (k < stride || i == TILE - 1) v[r] = masked(load_tap(stride, rows[r] + at, j), mask);
        sum[i] = vec_fma_in_place(vec_splat(taps[3 * k + j]), v[r], sum[i]);
    }
}

/* With `turned`, the kernel is turned by half a circle, as a backward pass needs it. */
INLINE void filter_with(const int stride, const DepthwiseBand *b, const real *weight,
                        const real *bias, int turned)
{
    const idx top = turned ? 2 - b->top : b->top, left = turned ? 2 - b->left : b->left;
    const idx width = b->target_width, ahead = TILE * stride * b->source_width;
    const real *inside = b->inside, *rows[2 * TILE + 1];
    for (idx plane = 0; plane < b->planes; plane++, weight += 9) {
        const vec start = vec_splat(bias ? bias[plane] : 0);
        real taps[9];
        EACH(k, 9) taps[k] = weight[turned ? 8 - k : k];
        for (idx y = b->y; y < b->y_stop; y += TILE) {
            real *to = b->target + plane * b->target_step + y * width;
            const idx stop = b->y_stop - y;
            find_rows(rows, (TILE - 1) * stride + 3, b, plane, y * stride - top);
            for (idx next = 0; next < width; next += LANES) {
                const idx x = MIN(next, width - LANES), at = x * stride - left;
                vec sum[TILE];
                EACH(i, TILE) sum[i] = start;
                EACH(j, 3) filter_column(stride, j, sum, rows, inside, at, taps);
                if (stride == 2) {
                    EACH(r, 2 * TILE) __builtin_prefetch(rows[r + 1] + at + ahead);
                    EACH(i, TILE) sum[i] = SHUFFLE(sum[i], sum[i], PICK_UNMIXED);
                }
                store_rows(to + x, width, sum, 0, stop);
            }
        }
    }
}

NOINLINE void filter_unstrided(const DepthwiseBand *b, const real *weight, const real *bias,
                               int turned)
{
    filter_with(1, b, weight, bias, turned);
}

static void filter(const DepthwiseBand *b, const real *weight, const real *bias)
{
    if (b->stride == 1) filter_unstrided(b, weight, bias, 0);
    else filter_with(2, b, weight, bias, 0);
}

/* Adds one column of the kernel to a tile that starts at an even row of the padded target. Such a
 * row gains taps 0 and 2, and an odd one tap 1. `rows` starts a row above the tile's. */
INLINE void spread_column(vec sum[TILE], const real *const *rows, const real *inside, idx at,
                          const real *taps)
{
    vec v[TILE / 2 + 1];
    EACH(r, TILE / 2 + 1) v[r] = masked(vec_load(rows[r] + at), vec_load(inside + at));
    EACH(k, 3) EACH(r, TILE / 2) {
        const int i = 2 * r + k % 2;
        sum[i] = vec_fma_in_place(vec_splat(taps[3 * k]), v[r + (k < 2)], sum[i]);
    }
}

static void spread(const DepthwiseBand *b, const real *weight, const real *bias)
{
    if (b->stride == 1) {
        filter_unstrided(b, weight, bias, 1);
        return;
    }
    const idx width = b->target_width, left = b->left;
    const real *inside = b->inside, *rows[TILE / 2 + 1];
    for (idx plane = 0; plane < b->planes; plane++, weight += 9) {
        const vec start = vec_splat(bias ? bias[plane] : 0);
        for (idx y = b->y - (b->y + b->top) % 2; y < b->y_stop; y += TILE) {
            real *to = b->target + plane * b->target_step + y * width;
            const idx first = b->y - y, stop = b->y_stop - y;
            find_rows(rows, TILE / 2 + 1, b, plane, (y + b->top) / 2 - 1);
            for (idx next = 0; next < width; next += 2 * LANES) {
                /* The columns too are even or odd as they lie in the padded target. */
                const idx x = MIN(next, width - 2 * LANES), padded = x + left;
                vec even[TILE], odd[TILE], low[TILE], high[TILE];
                EACH(i, TILE) even[i] = odd[i] = start;
                spread_column(even, rows, inside, (padded + 1) >> 1, weight);
                spread_column(odd, rows, inside, padded >> 1, weight + 1);
                spread_column(even, rows, inside, ((padded + 1) >> 1) - 1, weight + 2);
                EACH(i, TILE) {
                    const vec one = padded & 1 ? odd[i] : even[i];
                    const vec two = padded & 1 ? even[i] : odd[i];
                    low[i] = vec_zip_low(one, two), high[i] = vec_zip_high(one, two);
                }
                store_rows(to + x, width, low, first, stop);
                store_rows(to + x + LANES, width, high, first, stop);
            }
        }
    }
}

INLINE void add_to_totals(double *totals, vec sum[DEPTHWISE_SUMS])
{
    EACH(k, DEPTHWISE_SUMS) totals[k] += vec_sum(sum[k]), sum[k] = (vec){0};
}

/* Adds `height` rows of gradOutput, from row y on. `terms` counts what the sums hold. */
INLINE void correlate_rows(const int stride, const int height, const DepthwiseBand *b, idx plane,
                           idx y, vec sum[DEPTHWISE_SUMS], idx *terms, double *totals)
{
    const idx width = b->target_width;
    const real *gradient = b->target + plane * b->target_step + y * width, *rows[2 * TILE + 1];
    find_rows(rows, (height - 1) * stride + 3, b, plane, y * stride - b->top);
    for (idx next = 0; next < width; next += LANES) {
        /* The last vector of a row overlaps the one before it, and only its other lanes count.
         * The zeros before `inside` mask the repeated ones. */
        const idx x = MIN(next, width - LANES), at = x * stride - b->left;
        const real *fresh = b->inside + x - next;
        vec g[TILE];
        EACH(i, height) {
            g[i] = masked(vec_load(gradient + i * width + x), vec_load(fresh));
            if (stride == 2) g[i] = SHUFFLE(g[i], g[i], PICK_MIXED);
            sum[9] += g[i];
        }
        if (stride == 2)
            EACH(r, 2 * height) __builtin_prefetch(rows[r + 1] + at + 2 * TILE * b->source_width);
        EACH(j, 3) {
            __asm__ volatile("" : "+r"(fresh) : : "memory");
            const vec counts = stride == 1 ? vec_load(fresh)
                                           : SHUFFLE(vec_load(fresh), vec_load(fresh), PICK_MIXED);
            const vec inside = masked(load_tap(stride, b->inside + at, j), counts);
            EACH(r, (height - 1) * stride + 3) {
                const vec v = masked(load_tap(stride, rows[r] + at, j), inside);
                EACH(i, height) if (0 <= r - i * stride && r - i * stride < 3)
                    sum[(r - i * stride) * 3 + j] =
                        vec_fma_in_place(g[i], v, sum[(r - i * stride) * 3 + j]);
            }
        }
        if ((*terms += height) >= LONGEST_SUM) add_to_totals(totals, sum), *terms = 0;
    }
}

INLINE void correlate_with(const int stride, const DepthwiseBand *b, double *totals)
{
    for (idx plane = 0; plane < b->planes; plane++, totals += DEPTHWISE_SUMS) {
        vec sum[DEPTHWISE_SUMS];
        EACH(k, DEPTHWISE_SUMS) sum[k] = (vec){0};
        idx terms = 0, y = b->y;
        for (; y + TILE <= b->y_stop; y += TILE)
            correlate_rows(stride, TILE, b, plane, y, sum, &terms, totals);
        for (; y < b->y_stop; y++) correlate_rows(stride, 1, b, plane, y, sum, &terms, totals);
        add_to_totals(totals, sum);
    }
}

static void correlate(const DepthwiseBand *b, double *sums)
{
    if (b->stride == 1) correlate_with(1, b, sums);
    else correlate_with(2, b, sums);
}

KERNELS(Depthwise3x3Kernels, depthwise_3x3_kernels) = {filter, spread, correlate};
