/* What the quick gather's loops share: a run of placed points, their weights, and a pass over it.
 *
 * Placing and gathering have a loop each, since one loop would have chains of dependent operations
 * that are too long for the CPU to overlap. For that reason too, the gather finds the weights. */
#ifndef THNN_SAMPLER_QUICK_RUN_H
#define THNN_SAMPLER_QUICK_RUN_H

#include "sample/sampler_planar.h"
#include "sample/sampler_taps.h"

enum {
    QUICK_BUNDLES = 32, /* in a run, at most */
    QUICK_AHEAD = 256,  /* how many points on the grid and the output are prefetched */
};

/* A vector of points. A bilinear one lies `way` past its window's first pixel along each axis. A
 * nearest one has a mask in way[0] that is set if it reads a pixel, or else its value in way[1]. */
typedef struct {
    ivec at;
    vec way[2];
} QuickBundle;

/* What the grid's gradient needs besides: how far the cells lie beyond the windows' starts. */
typedef struct {
    vec beyond[2], pace[2];
} QuickSlopes;

typedef struct {
    QuickBundle bundle[QUICK_BUNDLES];
    QuickSlopes slopes[QUICK_BUNDLES];
    LaneAxis axis[2];
    idx bundles;
    idx ahead; /* how many points on the grid is prefetched */
} QuickRun;

/* The first step with a border or mirrors. It leaves the coordinates in the bundles' `way`. */
INLINE void bring_within_reach(QuickRun *restrict run, const real *grid, int reflects)
{
    for (idx b = 0; b < run->bundles; b++, grid += 2 * LANES) {
        vec c[3];
        __builtin_prefetch(grid + 2 * run->ahead);
        load_points(c, grid, 2);
        UNROLLED for (int a = 0; a < 2; a++) {
            const LaneAxis *const axis = &run->axis[a];
            ivec flipped = {0};
            run->bundle[b].way[a] = within_reach(c[a], &flipped, axis, reflects);
            run->slopes[b].pace[a] = (vec)((ivec)axis->scales ^ (flipped & ~IREAL_MAX));
        }
    }
}

INLINE void place_with(QuickRun *restrict run, const real *grid, const Indexing *restrict how,
                       const int taps, const int slopes, const int is_padded, const int in_pixels)
{
    const LaneAxis axis[2] = {run->axis[0], run->axis[1]};
    const vec fill = vec_splat(how->fill), zero = {0};
    const idx bundles = run->bundles, ahead = 2 * run->ahead;
    for (idx b = 0; b < bundles; b++, grid += 2 * LANES) {
        QuickBundle *const bundle = &run->bundle[b];
        QuickSlopes *const more = &run->slopes[b];
        vec c[3];
        uvec offset = {0};
        ivec outside = {0}, is_nan = {0};
        if (is_padded) {
            c[0] = bundle->way[0], c[1] = bundle->way[1];
        } else {
            __builtin_prefetch(grid + ahead);
            load_points(c, grid, 2);
        }
        UNROLLED for (int a = 0; a < 2; a++) {
            const Start s = taps == 2   ? linear_start(c[a], &axis[a])
                            : in_pixels ? rounded_start(c[a], &axis[a])
                                        : nearest_start(c[a], &axis[a]);
            offset += axis_offset(s.pixels, &axis[a]);
            if (taps == 1) outside |= s.beyond != 0, is_nan |= c[a] != c[a];
            else bundle->way[a] = is_padded ? clipped(s.way, zero, vec_splat(1)) : s.way;
            if (!slopes) continue;
            /* A padded point is stopped on the outer pixels, and has no slope there. */
            const ivec stopped = (s.beyond != 0) | (((ivec)s.pixels == 0) & (s.way <= 0));
            more->beyond[a] = is_padded ? zero : s.beyond;
            more->pace[a] = is_padded ? masked(~stopped, more->pace[a]) : axis[a].scales;
        }
        bundle->at = (ivec)offset;
        if (taps == 2) continue;
        bundle->way[0] = (vec)(is_padded ? ~is_nan : ~outside);
        bundle->way[1] = (vec)((ivec)fill | is_nan);
    }
}

/* Returns how many bundles come before the first with a point that would have to be deferred. */
NOINLINE idx place_run(QuickRun *restrict run, const real *grid, const Indexing *restrict how)
{
    const int is_padded = how->padding != OUTSIDE_ZEROS;
    if (is_padded) bring_within_reach(run, grid, how->padding == OUTSIDE_REFLECTION);
    /* Short vectors have long code, of which they keep one copy. */
    if (is_padded || LANES == QUAD)
        place_with(run, grid, how, how->taps, how->slopes, is_padded, 0);
    else if (how->taps == 1) place_with(run, grid, how, 1, 0, 0, QUAD == 4 && !how->axis[0].origin);
    else if (how->slopes) place_with(run, grid, how, 2, 1, 0, 0);
    else place_with(run, grid, how, 2, 0, 0, 0);
    for (idx b = 0; b < run->bundles && how->limit < INT32_MAX; b++)
        if (vec_any(run->bundle[b].at > (ireal)how->limit)) return b;
    return run->bundles;
}

/* Scalar loads, which `volatile` insists on, are faster than taking a vector apart. */
INLINE ireal lane_of(const ivec *v, int i) { return ((const volatile ireal *)v)[i]; }

INLINE void load_offsets(idx at[LANES], const QuickBundle *bundle)
{
    UNROLLED for (int i = 0; i < LANES; i++) at[i] = lane_of(&bundle->at, i);
}

/* The weights along x, and then along y. */
INLINE void axis_weights(vec weight[4], const QuickBundle *bundle)
{
    linear_weights(weight, bundle->way[0]);
    linear_weights(weight + 2, bundle->way[1]);
}

/* The weights of a window's pixels, row by row. */
INLINE void pixel_weights(vec product[4], const QuickBundle *bundle)
{
    vec weight[4];
    axis_weights(weight, bundle);
    UNROLLED for (int k = 0; k < 4; k++) product[k] = weight[k % 2] * weight[2 + k / 2];
}

/* Along each axis, the weights of an unmoved window add up to exactly 1. Where the fill has no
 * weight, even a NaN adds nothing. */
INLINE vec fill_share(const QuickBundle *bundle, real fill)
{
    vec weight[4];
    axis_weights(weight, bundle);
    const vec outside = 1 - (weight[0] + weight[1]) * (weight[2] + weight[3]);
    return masked(outside != 0, outside * fill);
}

/* A pass over a run's bundles. The loops copy it, so that it stays in registers. */
typedef struct {
    const QuickBundle *bundle, *end;
    const QuickSlopes *slopes;
    const real *image;
    real *values, *grad_grid;
    idx planes, area, across, down, points, lead, ahead;
    real fill;
    int fills; /* whether that is not 0 */
} QuickPass;

#if THNN_VECTOR_BYTES == 16
#define EACH_DOUBLE LANES_2
#elif THNN_VECTOR_BYTES == 32
#define EACH_DOUBLE LANES_4
#else
#define EACH_DOUBLE LANES_8
#endif

/* As vec_gather_pairs, with offsets in units of `size` bytes. With AVX2 it takes fewer registers,
 * which makes the loops 3 to 12% faster on Zen 3. */
INLINE vec load_pairs(const void *p, const idx *at, const int size)
{
    typedef double pair __attribute__((aligned(1), may_alias));
    typedef double pairs __attribute__((vector_size(sizeof(vec))));
    if (size == sizeof(real) && (QUAD == 2 || LANES != 8)) return vec_gather_pairs(p, at);
#define PAIR(i) (*(const pair *)((const char *)p + size * at[(i) / 2 * QUAD + (i) % 2]))
    return (vec)(pairs){EACH_DOUBLE(PAIR)};
}

/* Reads a row of each window, as zip_quads would arrange its left and right pixels. */
INLINE void load_row(vec pairs[2], const void *row, idx *at, const int size)
{
    /* Keeps the compiler from working out addresses that the loads get for free. */
    __asm__("" : "+r"(row));
    UNROLLED for (int i = 0; i < LANES && LANES <= 8; i++) __asm__("" : "+r"(at[i]));
    pairs[0] = load_pairs(row, at, size), pairs[1] = load_pairs(row, at + QUAD / 2, size);
}

INLINE void zip_quads(vec pairs[2], vec left, vec right)
{
    pairs[0] = SHUFFLE(left, right, PICK_QUAD_LOW), pairs[1] = SHUFFLE(left, right, PICK_QUAD_HIGH);
}

INLINE void unzip_quads(vec sides[2], const vec pairs[2])
{
    sides[0] = SHUFFLE(pairs[0], pairs[1], PICK_QUAD_EVEN);
    sides[1] = SHUFFLE(pairs[0], pairs[1], PICK_QUAD_ODD);
}

/* `watch` in one operation. */
INLINE void watch_quickly(vec *check, vec value) { *check = vec_fma(value, (vec){0}, *check); }

#endif
