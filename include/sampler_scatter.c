#include "sampler_scatter.h"
#include "cells.h"

enum {
    RUN = 64,   /* points that are placed at a time: one bit of a word each */
    SPILL = 32, /* A cell's sums move to double precision whenever it has had this many points. */
};

static Reach reach(const real *grid, idx count, const Sampling *sampling)
{
    vec low = vec_splat(FAR), high = vec_splat(-FAR);
    real lowest = FAR, highest = -FAR;
    idx j = 0;
    for (; j + 2 * LANES <= 2 * count; j += 2 * LANES) {
        const vec y = SHUFFLE(vec_load(grid + j), vec_load(grid + j + LANES), PICK_QUAD_ODD);
        low = vec_min(y, low);
        high = vec_max(y, high);
    }
    UNROLLED for (int i = 0; i < LANES; i++) {
        lowest = MIN(low[i], lowest);
        highest = MAX(high[i], highest);
    }
    for (j++; j < 2 * count; j += 2) {
        lowest = MIN(grid[j], lowest);
        highest = MAX(grid[j], highest);
    }
    /* One row more on each side covers the cast's rounding towards zero. */
    const double scale = scale_of(sampling->height);
    return (Reach){(idx)pixel_at(lowest, scale) - 1, (idx)pixel_at(highest, scale) + 1};
}

INLINE idx sums_in(const Band *band, idx pitch)
{
    return (band->bottom - band->top + 2) * pitch * band->depth;
}

NOINLINE void spill(Band *band, idx cell, idx pitch)
{
    if (!band->spilled) memset(band->totals, 0, sums_in(band, pitch) * sizeof(double));
    band->spilled = 1;
    band->counts[cell] = 0;
    for (int row = 0; row < 2; row++) {
        const idx start = (cell + row * pitch) * band->depth;
        for (idx i = start; i < start + 2 * band->depth; i++) {
            band->totals[i] += band->sums[i];
            band->sums[i] = 0;
        }
    }
}

/* Sets to[i * depth + c] to point i of plane c, for n <= LANES points. */
INLINE void interleave(real *to, const real *from, idx points, idx planes, const idx n,
                       const idx depth)
{
    for (idx c = 0; c < depth; c += QUAD) {
        vec plane[QUAD];
        UNROLLED for (int q = 0; q < MIN(QUAD, depth); q++) {
            const real *row = from + MIN(c + q, planes - 1) * points;
            plane[q] = n == LANES ? vec_load(row) : vec_load_first(row, n);
        }
        if (depth == 1)
            vec_store(to, plane[0]);
        else
            vec_store_columns(to + c, depth, plane);
    }
}

/* pixel[0..depth) += share * value[0..depth) */
INLINE void add_share(real *restrict pixel, real share, const real *restrict value, const idx depth)
{
    if (depth == 1)
        *pixel += share * *value;
    else if (depth < LANES)
        UNROLLED for (int c = 0; c < depth; c += QUAD)
            *(unaligned_quad *)(pixel + c) += share * *(const unaligned_quad *)(value + c);
    else
        UNROLLED for (int c = 0; c < depth; c += LANES)
            vec_store(pixel + c, vec_load(pixel + c) + share * vec_load(value + c));
}

/* Returns a bit for each of the n points that lies in the box, and their cells' numbers in `at`. */
INLINE unsigned locate_within(Places *x, Places *y, idx *at, const real *grid, idx n, const Box *box)
{
    ivec outside;
    if (__builtin_expect(box->huge, 0)) {
        Places along_x, along_y;
        locate_huge(&along_x, &along_y, at, grid, n, box);
        *x = along_x, *y = along_y;
        outside = (x->cell | y->cell) != 0;
    } else {
        locate(x, y, grid, n, box);
        const ivec number = number_of(x->cell, y->cell, box);
        UNROLLED for (int i = 0; i < LANES; i++) at[i] = number[i];
        outside = margin(x->cell, y->cell, box) < 0;
    }
    return ~vec_bits(outside) & ((1u << n) - 1);
}

INLINE void spread_with(const idx depth, Band *band, const real *grid, const real *grad_output,
                        idx count, const Sampling *sampling)
{
    const idx pitch = sampling->width + 2, points = sampling->points, planes = band->planes;
    real *const sums = band->sums;
    uint8_t *const counts = band->counts;
    Box box;
    set_box(&box, sampling, -1, sampling->width - 1, band->top - 1, band->bottom - 1, pitch);
    for (idx start = 0; start < count; start += RUN) {
        idx at[RUN];
        real share[4][RUN] __attribute__((aligned(64)));
        real value[RUN * DEEPEST_BAND] __attribute__((aligned(64)));
        uint64_t hits = 0;
        for (idx i = 0; i < MIN(RUN, count - start); i += LANES) {
            const idx n = MIN(LANES, count - start - i);
            Places x, y;
            const uint64_t inside = locate_within(&x, &y, at + i, grid + 2 * (start + i), n, &box);
            if (!inside) continue;
            hits |= inside << i;
            const vec along_x[2] = {1 - x.fraction, x.fraction};
            const vec along_y[2] = {1 - y.fraction, y.fraction};
            UNROLLED for (int k = 0; k < 4; k++) vec_store(share[k] + i, along_y[k / 2] * along_x[k % 2]);
            if (n == LANES)
                interleave(value + i * depth, grad_output + start + i, points, planes, LANES, depth);
            else
                interleave(value + i * depth, grad_output + start + i, points, planes, n, depth);
        }
        for (; hits; hits &= hits - 1) {
            const idx i = __builtin_ctzll(hits), cell = at[i];
            UNROLLED for (int k = 0; k < 4; k++)
                add_share(sums + (cell + k / 2 * pitch + k % 2) * depth, share[k][i],
                          value + i * depth, depth);
            if (__builtin_expect(++counts[cell] == SPILL, 0)) spill(band, cell, pitch);
        }
    }
}

static void spread(Band *band, const real *grid, const real *grad_output, idx count,
                   const Sampling *sampling)
{
    if (band->depth == 1)
        spread_with(1, band, grid, grad_output, count, sampling);
    else if (band->depth == QUAD)
        spread_with(QUAD, band, grid, grad_output, count, sampling);
    else if (band->depth == 2 * QUAD)
        spread_with(2 * QUAD, band, grid, grad_output, count, sampling);
    else
        spread_with(DEEPEST_BAND, band, grid, grad_output, count, sampling);
}

/* to[c * area + x] = from[x * depth + c], for c < planes <= QUAD and x < width. */
INLINE void separate(real *to, idx area, const real *from, idx depth, idx planes, idx width)
{
    if (width < LANES) {
        for (idx c = 0; c < planes; c++)
            for (idx x = 0; x < width; x++) to[c * area + x] = from[x * depth + c];
        return;
    }
    for (idx next = 0; next < width; next += LANES) {
        const idx x = MIN(next, width - LANES);
        vec plane[QUAD];
        vec_load_columns(plane, from + x * depth, depth);
        UNROLLED for (int c = 0; c < QUAD; c++)
            if (c < planes) vec_store(to + c * area + x, plane[c]);
    }
}

static void collect(real *grad_input, const Band *band, const Sampling *sampling)
{
    const idx width = sampling->width, area = sampling->height * width, pitch = width + 2;
    const idx depth = band->depth, planes = band->planes;
    for (idx i = 0; band->spilled && i < sums_in(band, pitch); i++) band->sums[i] += band->totals[i];
    for (idx y = band->top; y < band->bottom; y++) {
        const real *from = band->sums + ((y - band->top + 1) * pitch + 1) * depth;
        real *to = grad_input + y * width;
        if (depth == 1)
            memcpy(to, from, width * sizeof(real));
        else
            for (idx c = 0; c < planes; c += QUAD)
                separate(to + c * area, area, from + c, depth, MIN(QUAD, planes - c), width);
    }
}

KERNELS(ScatterKernels, scatter_kernels) = {reach, spread, collect};
