/* The quick gather's loops over a planar image, which have points in the lanes. */
#include "sample/sampler_quick_run.h"

INLINE void prefetch_plane(const QuickPass *p, const real *plane, const real *value, idx at)
{
    __builtin_prefetch(plane + p->lead + at, 0, 2);
    __builtin_prefetch(value + p->ahead);
}

/* Steps to the next plane, and returns whether there is one. */
INLINE int next_plane(const real **plane, real **value, const QuickPass *p, const int is_lone)
{
    *value += p->points;
    return !is_lone && (*plane += p->area) != p->image + p->planes * p->area;
}

/* The two columns of a window are summed apart, which takes two shuffles in place of four. */
INLINE int values_with(QuickPass p, const int is_lone)
{
    vec check = {0};
    for (; p.bundle < p.end; p.bundle++, p.values += LANES) {
        const real *plane = p.image;
        real *value = p.values;
        idx at[LANES];
        vec weight[4], upper[2], lower[2], start[2] = {{0}};
        load_offsets(at, p.bundle);
        pixel_weights(weight, p.bundle);
        zip_quads(upper, weight[0], weight[1]), zip_quads(lower, weight[2], weight[3]);
        if (__builtin_expect(p.fills, 0)) zip_quads(start, fill_share(p.bundle, p.fill), (vec){0});
        do {
            vec top[2], bottom[2], sum[2], side[2];
            prefetch_plane(&p, plane, value, at[0]);
            load_row(top, plane, at, sizeof(real));
            load_row(bottom, plane + p.down, at, sizeof(real));
            UNROLLED for (int h = 0; h < 2; h++)
                sum[h] = vec_fma(bottom[h], lower[h], vec_fma(top[h], upper[h], start[h]));
            unzip_quads(side, sum);
            vec_store(value, side[0] + side[1]);
            watch_quickly(&check, side[0] + side[1]);
        } while (next_plane(&plane, &value, &p, is_lone));
    }
    return stayed_finite(check);
}

static int gather_value(const QuickPass *pass) { return values_with(*pass, 1); }
static int gather_values(const QuickPass *pass) { return values_with(*pass, 0); }

/* Adds up a bundle's slopes over the planes. `slope` is NULL if no window was moved. */
INLINE void sum_slopes(vec sum[2], const QuickPass *p, const vec weight[4], const vec *slope)
{
    const real *plane = p->image;
    real *value = p->values;
    idx at[LANES];
    load_offsets(at, p->bundle);
    do {
        vec top[2], bottom[2], pixel[4];
        prefetch_plane(p, plane, value, at[0]);
        load_row(top, plane, at, sizeof(real));
        load_row(bottom, plane + p->down, at, sizeof(real));
        unzip_quads(pixel, top), unzip_quads(pixel + 2, bottom);
        UNROLLED for (int a = 0; a < 2; a++)
            sum[a] = vec_fma(weigh(pixel, (vec){0}, slope ? slope + 2 * a : 0, weight, a, 2, 2),
                             vec_load(value), sum[a]);
    } while (next_plane(&plane, &value, p, 0));
}

static int gather_slopes(const QuickPass *pass)
{
    QuickPass p = *pass;
    vec check = {0};
    for (; p.bundle < p.end; p.bundle++, p.slopes++, p.values += LANES, p.grad_grid += 2 * LANES) {
        const vec *const way = p.bundle->way, *const beyond = p.slopes->beyond;
        vec weight[4], slope[4], sum[2] = {{0}};
        if (__builtin_expect(vec_any((beyond[0] != 0) | (beyond[1] != 0)), 0)) {
            axis_weights(weight, p.bundle);
            UNROLLED for (int a = 0; a < 2; a++) linear_slopes(slope + 2 * a, beyond[a]);
            sum_slopes(sum, &p, weight, slope);
        } else {
            sum_slopes(sum, &p, (vec[]){1 - way[0], way[0], 1 - way[1], way[1]}, 0);
        }
        watch_quickly(&check, sum[0]), watch_quickly(&check, sum[1]);
        __builtin_prefetch(p.grad_grid + 2 * p.ahead);
        store_pairs(p.grad_grid, sum[0] * p.slopes->pace[0], sum[1] * p.slopes->pace[1]);
    }
    return stayed_finite(check);
}

static int gather_nearest(const QuickPass *pass)
{
    for (QuickPass p = *pass; p.bundle < p.end; p.bundle++, p.values += LANES) {
        const real *plane = p.image;
        real *value = p.values;
        idx at[LANES];
        load_offsets(at, p.bundle);
        do {
            vec pixel;
            prefetch_plane(&p, plane, value, at[0]);
            load_windows(&pixel, plane, at, 0, 1, 1);
            vec_store(value, vec_select((ivec)p.bundle->way[0], pixel, p.bundle->way[1]));
        } while (next_plane(&plane, &value, &p, 0));
    }
    return 1;
}
