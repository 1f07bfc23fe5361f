#include "sample/sampler_scatter.h"
#include "sample/cells.h"
#include "sample/sampler_table.h"
#include "simd/squares.h"

/* A pixel's sum joins its total before it has more than this many terms. */
enum { CHAIN = 128 };

enum { AHEAD = 256 }; /* how many points on the grid is prefetched */

/* Moves the sums of a window of n pixels into the totals, which are cleared on first use. */
NOINLINE void carry_window(ScatterBand *band, idx at, int n)
{
    if (!band->carried) memset(band->totals, 0, band->pixels * band->depth * sizeof(double));
    band->carried = 1;
    for (int k = 0; k < n; k += band->by_window ? 4 : 1) {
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

/* A bit for each of a bundle's first n points that lies in the band. */
INLINE unsigned hits_of(const WindowBundle *bundle, idx n)
{
    return ~bundle->moved & ((1u << MIN(n, LANES)) - 1);
}

/* Up to 64 points of a table, with one bit of a word each. */
typedef struct {
    idx at[64];
    real weight[WINDOW_PIXELS][64];
} ScatterRun;

/* Returns a bit for each of the first `count` points that lies in the band. */
INLINE uint64_t weigh_with(ScatterRun *restrict run, const WindowBundle *bundle, idx count,
                           const int axes, const int taps)
{
    typedef idx offsets __attribute__((vector_size(sizeof(vec)), aligned(sizeof(idx))));
    uint64_t moved = 0;
    for (idx i = 0; i < count; i += LANES, bundle++) {
        moved |= (uint64_t)bundle->moved << i;
        UNROLLED for (size_t j = 0; j < LANES; j += sizeof(vec) / sizeof(idx))
            *(offsets *)(run->at + i + j) = *(const offsets *)(bundle->at + j);
        UNROLLED for (int k = 0; k < window_pitch(axes, taps); k++)
            vec_store(run->weight[k] + i, pixel_weight(bundle, k, axes, taps));
    }
    return ~moved & UINT64_MAX >> (64 - count);
}

NOINLINE uint64_t weigh_run(ScatterRun *restrict run, const WindowBundle *bundle, idx count,
                            WindowShape shape)
{
    return WITH_SHAPE(shape, weigh_with, run, bundle, count);
}

/* weigh_run for 2x2 windows with zeros around the image, straight from the grid. Those that matter
 * are all inner ones. */
NOINLINE uint64_t place_run(ScatterRun *restrict run, const real *grid, idx count,
                            const LaneAxis axis[2])
{
    real last[3 * LANES + 1];
    uint64_t outside = 0;
    for (idx i = 0; i < count; i += LANES, grid += 2 * LANES) {
        vec c[3];
        uvec column, row;
        ivec margin = {0};
        __builtin_prefetch(grid + 2 * AHEAD);
        if (__builtin_expect(count - i < LANES, 0)) grid = padded_points(last, grid, count - i, 2);
        load_points(c, grid, 2);
        const vec x = place_inner(&column, &margin, c[0], &axis[0]);
        const vec y = place_inner(&row, &margin, c[1], &axis[1]);
        store_indices(run->at + i, (ivec)(column + axis_offset(row, &axis[1])), LANES);
        UNROLLED for (int k = 0; k < 4; k++)
            vec_store(run->weight[k] + i, (k % 2 ? x : 1 - x) * (k / 2 ? y : 1 - y));
        outside |= (uint64_t)vec_bits(margin < 0) << i;
    }
    return ~outside & UINT64_MAX >> (64 - count);
}

/* Adds weight * value at `to`, for a value that is narrower than a vector. */
#define ADD_TO_PART(Part, to, weight, value)                                        \
    do {                                                                            \
        Part sum = *(Part *)(to);                                                   \
        UNROLLED for (size_t e = 0; e < sizeof sum / sizeof(real); e++)             \
            sum[e] = !VEC_FMA_IS_FUSED ? weight * value[e] + sum[e]                 \
                     : QUAD == 4       ? __builtin_fmaf(weight, value[e], sum[e])   \
                                       : __builtin_fma(weight, value[e], sum[e]);   \
        *(Part *)(to) = sum;                                                        \
    } while (0)

/* Adds `step` planes of point i's gradient, from plane c on, to its window at `at`. */
INLINE void add_planes(real *const *row, const ScatterRun *run, const real *gradient, idx i, idx at,
                       int c, const idx step, const idx depth, const int n, const int taps)
{
    const real *const from = gradient + i * depth + c;
    const real single = *from;
    const quad narrow = step == QUAD ? *(const unaligned_quad *)from : (quad){0};
    const unaligned_octet half =
        step == 2 * QUAD ? *(const unaligned_octet *)from : (unaligned_octet){0};
    const vec wide = step == LANES ? vec_load(from) : (vec){0};
    UNROLLED for (int k = 0; k < n; k++) {
        real *const to = row[k / taps] + at * depth + (k % taps * depth + c);
        const real weight = run->weight[k][i];
        if (step == LANES) vec_store(to, vec_fma(vec_splat(weight), wide, vec_load(to)));
        else if (step == 2 * QUAD) ADD_TO_PART(unaligned_octet, to, weight, half);
        else if (step == QUAD) ADD_TO_PART(unaligned_quad, to, weight, narrow);
        else *to += weight * single;
    }
}

/* Adds point i's gradient to its window. The rows are those of the band's first window. */
INLINE void add_point(ScatterBand *band, real *const *row, uint8_t *counts, const ScatterRun *run,
                      const real *gradient, idx i, const idx depth, const int n, const int taps)
{
    const idx at = run->at[i], step = MIN(depth, LANES);
    if (n < WINDOW_PIXELS)
        UNROLLED for (int c = 0; c < depth; c += step)
            add_planes(row, run, gradient, i, at, c, step, depth, n, taps);
    else
        _Pragma("GCC unroll 1") for (int c = 0; c < depth; c += step)
            add_planes(row, run, gradient, i, at, c, step, depth, n, taps);
    if (is_due(counts + at, n)) carry_window(band, at, n);
}

INLINE void add_run(ScatterBand *band, const ScatterRun *run, uint64_t hits, const real *gradient,
                    const idx depth, const int axes, const int taps)
{
    const int n = window_pitch(axes, taps);
    uint8_t *const counts = band->counts;
    real *row[4];
    UNROLLED for (int k = 0; k < n; k += taps) row[k / taps] = band->sums + band->pixel[k] * depth;
    if (n == 4 && depth > 1 && depth <= 2 * LANES && hits == UINT64_MAX)
        _Pragma("GCC unroll 2") for (idx i = 0; i < 64; i++)
            add_point(band, row, counts, run, gradient, i, depth, n, taps);
    else
        for (; hits; hits &= hits - 1)
            add_point(band, row, counts, run, gradient, __builtin_ctzll(hits), depth, n, taps);
}

/* Each depth has a function of its own, whose loops keep their pointers in registers. */
#define SCATTERER(name, depth)                                                                  \
    NOINLINE void name(ScatterBand *band, const ScatterRun *run, uint64_t hits,                \
                       const real *gradient)                                                    \
    {                                                                                           \
        WITH_SHAPE(band->shape, add_run, band, run, hits, gradient, depth);                     \
    }
SCATTERER(scatter_single, 1)
SCATTERER(scatter_quad, QUAD)
SCATTERER(scatter_double, 2 * QUAD)
SCATTERER(scatter_deepest, DEEPEST_BAND)

INLINE void scatter_run(ScatterBand *band, const ScatterRun *run, uint64_t hits,
                        const real *gradient)
{
    (band->depth == 1          ? scatter_single
     : band->depth == QUAD     ? scatter_quad
     : band->depth == 2 * QUAD ? scatter_double
                               : scatter_deepest)(band, run, hits, gradient);
}

INLINE void add_by_window(ScatterBand *band, real *const frame[2], uint8_t *counts, idx at,
                          const real *term, const int n)
{
    UNROLLED for (int k = 0; k < n; k += QUAD)
        *(unaligned_quad *)(frame[k / 4] + 4 * at + k % 4) += *(const unaligned_quad *)(term + k);
    if (is_due(counts + at, 4)) carry_window(band, at, n);
}

INLINE void scatter_by_window(ScatterBand *band, const WindowBundle *bundle, const real *gradient,
                              idx count, const int axes)
{
    const int n = window_pitch(axes, 2);
    real *const frame[2] = {band->sums, band->sums + 4 * band->pixel[n - 4]};
    uint8_t *const counts = band->counts;
    for (; count > 0; count -= LANES, bundle++, gradient += LANES) {
        const vec value = load_up_to(gradient, count);
        unsigned hits = hits_of(bundle, count);
        vec term[8];
        real terms[LANES][8];
        UNROLLED for (int k = 0; k < n; k++)
            term[k] = pixel_weight(bundle, k / 4 * 4 + k % 2 * 2 + k / 2 % 2, axes, 2) * value;
        UNROLLED for (int k = 0; k < n; k += QUAD) vec_store_columns(&terms[0][k], 8, term + k);
        if (hits == ALL_LANES)
            _Pragma("GCC unroll 4") for (int i = 0; i < LANES; i++)
                add_by_window(band, frame, counts, bundle->at[i], terms[i], n);
        else
            for (; hits; hits &= hits - 1)
                add_by_window(band, frame, counts, bundle->at[__builtin_ctz(hits)],
                              terms[__builtin_ctz(hits)], n);
    }
}

static void scatter(ScatterBand *band, const void *table, const real *gradient, idx count)
{
    if (band->by_window) {
        if (band->shape == WINDOW_2X2) scatter_by_window(band, table, gradient, count, 2);
        else scatter_by_window(band, table, gradient, count, 3);
        return;
    }
    const WindowBundle *bundle = table;
    ScatterRun run;
    for (; count > 0; count -= 64, bundle += 64 / LANES, gradient += 64 * band->depth)
        scatter_run(band, &run, weigh_run(&run, bundle, MIN(count, 64), band->shape), gradient);
}

static void scatter_quickly(ScatterBand *band, const real *grid, const real *gradient, idx planes,
                            idx points, idx count, const Indexing *how)
{
    const idx depth = band->depth;
    real block[64 * DEEPEST_BAND] __attribute__((aligned(64)));
    ScatterRun run;
    LaneAxis axis[2];
    for (int a = 0; a < 2; a++) set_lane_axis(&axis[a], how, a);
    for (; count > 0; count -= 64, grid += 2 * 64, gradient += 64) {
        const idx length = MIN(count, 64);
        const uint64_t hits = place_run(&run, grid, length, axis);
        if (!hits) continue;
        for (idx c = 0; c < depth; c += QUAD) {
            const real *from[QUAD];
            UNROLLED for (int q = 0; q < QUAD; q++)
                from[q] = gradient + MIN(c + q, planes - 1) * points;
            for (idx i = 0; i < length; i += LANES) {
                vec plane[QUAD];
                UNROLLED for (int q = 0; q < QUAD; q++)
                    plane[q] = load_up_to(from[q] + i, length - i);
                vec_store_columns(block + i * depth + c, depth, plane);
            }
        }
        scatter_run(band, &run, hits, block);
    }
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

KERNELS(ScatterKernels, scatter_kernels) = {scatter, scatter_quickly, join_windows};
