#include "sample/sampler_scatter.h"
#include "sample/cells.h"
#include "reorder/interleave.h"

enum {
    RUN_POINTS = 64, /* the points that are placed at a time, with one bit of a word each */
    CHAIN = 32,      /* A cell's sums join the totals whenever it has had this many points. */
};

static BandRows row_range(const real *grid, idx count, const Sampling *sampling)
{
    vec low = vec_splat(FAR), high = vec_splat(-FAR);
    real lowest = FAR, highest = -FAR;
    const SamplerPadding padding = sampling->padding;
    idx j = 0;
    for (; j + LANES <= count; j += LANES) {
        const vec first = vec_load(grid + 2 * j), second = vec_load(grid + 2 * j + LANES);
        const vec y = apply_reflection(SHUFFLE(first, second, PICK_QUAD_ODD), padding);
        low = vec_min(y, low);
        high = vec_max(y, high);
    }
    for (; j < count; j++) {
        const vec y = apply_reflection(vec_splat(grid[2 * j + 1]), padding);
        low = vec_min(y, low);
        high = vec_max(y, high);
    }
    UNROLLED for (int i = 0; i < LANES; i++) {
        lowest = MIN(low[i], lowest);
        highest = MAX(high[i], highest);
    }
    /* One row more on each side covers the cast's rounding towards zero. */
    const idx height = sampling->height;
    return (BandRows){(idx)pixel_at(lowest, height, sampling->align_corners, padding) - 1,
                      (idx)pixel_at(highest, height, sampling->align_corners, padding) + 1};
}

INLINE idx sums_in(const ScatterBand *band, idx pitch)
{
    return (band->bottom - band->top + 2) * pitch * band->depth;
}

/* Moves the sums that a cell adds to into the totals, which are cleared on first use. */
NOINLINE void carry_cell(ScatterBand *band, idx cell, idx pitch)
{
    if (!band->carried) memset(band->totals, 0, sums_in(band, pitch) * sizeof(double));
    band->carried = 1;
    const int side = band->by_cell ? 1 : 2;
    for (int row = 0; row < side; row++) {
        const idx start = (cell + row * pitch) * band->depth;
        for (idx i = start; i < start + side * band->depth; i++) {
            band->totals[i] += band->sums[i];
            band->sums[i] = 0;
        }
    }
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

/* What a run of points adds: value[i * depth + c] to plane c, times weight[k][i] at pixel k of
 * cell at[i]. By cell, the values are those of the four pixels, and need no weights. */
typedef struct {
    real value[RUN_POINTS * DEEPEST_BAND], weight[4][RUN_POINTS];
    vec fraction[RUN_POINTS / LANES][2];
    idx at[RUN_POINTS];
} ScatterRun;

/* Widens a vector of numbers that are not negative. */
INLINE void store_numbers(idx *at, ivec number)
{
    if (sizeof(ireal) == sizeof(idx) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__) {
        UNROLLED for (int i = 0; i < LANES; i++) at[i] = number[i];
        return;
    }
    const vec low = vec_zip_low((vec)number, (vec){0}), high = vec_zip_high((vec)number, (vec){0});
    memcpy(at, &low, sizeof low);
    memcpy(at + LANES / 2, &high, sizeof high);
}

/* CellCoords n <= LANES points from point i on, and returns a bit for each that lies in the box. */
INLINE uint64_t place_bundle(ScatterRun *run, idx i, const real *grid, const idx n,
                             const CellBox *box, const int huge)
{
    CellCoords x, y;
    ivec outside;
    if (huge) {
        locate_huge(&x, &y, run->at + i, grid + 2 * i, n, box);
        outside = (x.cell | y.cell) != 0;
    } else {
        locate(&x, &y, grid + 2 * i, n, box);
        store_numbers(run->at + i, cell_number(x.cell, y.cell, box));
        outside = box_margin(x.cell, y.cell, box) < 0;
    }
    run->fraction[i / LANES][0] = x.fraction, run->fraction[i / LANES][1] = y.fraction;
    return (uint64_t)(~vec_bits(outside) & ((1u << n) - 1)) << i;
}

NOINLINE uint64_t place_run(ScatterRun *restrict run, const real *grid, idx length,
                            const CellBox *box)
{
    uint64_t hits = 0;
    idx i = 0;
    if (box->huge)
        for (; i < length; i += LANES)
            hits |= place_bundle(run, i, grid, MIN(LANES, length - i), box, 1);
    for (; i + LANES <= length; i += LANES) hits |= place_bundle(run, i, grid, LANES, box, 0);
    return i < length ? hits | place_bundle(run, i, grid, length - i, box, 0) : hits;
}

/* Fills in the values and weights of n <= LANES points from point i on. */
INLINE void weigh_bundle(ScatterRun *run, idx i, const idx n, const real *grad_output, idx points,
                         idx planes, const idx depth, const int by_cell)
{
    vec weight[4];
    bilinear_weights(weight, run->fraction[i / LANES][0], run->fraction[i / LANES][1]);
    if (by_cell) {
        const vec value = load_up_to(grad_output + i, n);
        vec term[4] = {weight[0] * value, weight[2] * value, weight[1] * value, weight[3] * value};
        UNROLLED for (int k = 0; k < 4; k += QUAD)
            vec_store_columns(run->value + i * depth + k, depth, term + k);
        return;
    }
    UNROLLED for (int k = 0; k < 4; k++) vec_store(run->weight[k] + i, weight[k]);
    if (depth == 1)
        vec_store(run->value + i, load_up_to(grad_output + i, n));
    else
        interleave(run->value + i * depth, grad_output + i, points, planes, n, depth);
}

INLINE void add_point(ScatterBand *band, real *const row[2], uint8_t *counts, idx pitch,
                      const ScatterRun *run, idx i, const idx depth, const int by_cell)
{
    const idx cell = run->at[i];
    const real *value = run->value + i * depth;
    if (by_cell)
        UNROLLED for (int k = 0; k < 4; k += QUAD)
            *(unaligned_quad *)(row[0] + cell * depth + k) += *(const unaligned_quad *)(value + k);
    else
        UNROLLED for (int k = 0; k < 4; k++)
            add_scaled(row[k / 2] + cell * depth + k % 2 * depth, run->weight[k][i], value, depth);
    /* The count wraps round to zero at every CHAIN-th point. */
    if (__builtin_expect((counts[cell] += 256 / CHAIN) == 0, 0)) carry_cell(band, cell, pitch);
}

INLINE void add_run(ScatterBand *band, const ScatterRun *run, uint64_t hits, idx pitch,
                    const idx depth, const int by_cell)
{
    real *row[2] = {band->sums, band->sums + pitch * depth};
    uint8_t *counts = band->counts;
    __asm__("" : "+r"(row[0]), "+r"(row[1]), "+r"(counts)); /* so that they stay in registers */
    if (hits == UINT64_MAX)
        _Pragma("GCC unroll 4") for (idx i = 0; i < RUN_POINTS; i++)
            add_point(band, row, counts, pitch, run, i, depth, by_cell);
    else
        for (; hits; hits &= hits - 1)
            add_point(band, row, counts, pitch, run, __builtin_ctzll(hits), depth, by_cell);
}

INLINE void scatter_with(const idx depth, const int by_cell, ScatterBand *band, const real *grid,
                         const real *grad_output, idx count, const Sampling *sampling)
{
    const idx pitch = sampling->width + 2, points = sampling->points, planes = band->planes;
    CellBox box;
    set_box(&box, sampling, -1, sampling->width - 1, band->top - 1, band->bottom - 1, pitch);
    for (; count > 0; count -= RUN_POINTS, grid += 2 * RUN_POINTS, grad_output += RUN_POINTS) {
        const idx length = MIN(RUN_POINTS, count);
        ScatterRun run;
        const uint64_t hits = place_run(&run, grid, length, &box);
        if (!hits) continue;
        idx i = 0;
        for (; i + LANES <= length; i += LANES)
            weigh_bundle(&run, i, LANES, grad_output, points, planes, depth, by_cell);
        if (i < length)
            weigh_bundle(&run, i, length - i, grad_output, points, planes, depth, by_cell);
        add_run(band, &run, hits, pitch, depth, by_cell);
    }
}

static void scatter(ScatterBand *band, const real *grid, const real *grad_output, idx count,
                    const Sampling *sampling)
{
    if (band->by_cell)
        scatter_with(4, 1, band, grid, grad_output, count, sampling);
    else if (band->depth == 1)
        scatter_with(1, 0, band, grid, grad_output, count, sampling);
    else if (band->depth == QUAD)
        scatter_with(QUAD, 0, band, grid, grad_output, count, sampling);
    else if (band->depth == 2 * QUAD)
        scatter_with(2 * QUAD, 0, band, grid, grad_output, count, sampling);
    else
        scatter_with(DEEPEST_BAND, 0, band, grid, grad_output, count, sampling);
}

/* to[x] becomes the sum of what four cells hold for pixel x. `from` is pixel 0's own cell. */
INLINE void join_cells(real *to, const real *from, idx pitch, idx width)
{
    /* From here on, each pixel has four sums side by side: of the cell to its left and of its own,
     * each first for this row and then for the next. */
    const real *own = from - 2, *above = own - 4 * pitch;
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

/* to[c * area + x] = from[x * depth + c], for c < planes <= QUAD and x < width. */
INLINE void deinterleave(real *to, idx area, const real *from, idx depth, idx planes, idx width)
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

static void unpack(real *grad_input, const ScatterBand *band, const Sampling *sampling)
{
    const idx width = sampling->width, area = sampling->height * width, pitch = width + 2;
    const idx depth = band->depth, planes = band->planes;
    if (band->carried)
        for (idx i = 0; i < sums_in(band, pitch); i++) band->sums[i] += band->totals[i];
    for (idx y = band->top; y < band->bottom; y++) {
        const real *from = band->sums + ((y - band->top + 1) * pitch + 1) * depth;
        real *to = grad_input + y * width;
        if (band->by_cell)
            join_cells(to, from, pitch, width);
        else if (depth == 1)
            memcpy(to, from, width * sizeof(real));
        else
            for (idx c = 0; c < planes; c += QUAD)
                deinterleave(to + c * area, area, from + c, depth, MIN(QUAD, planes - c), width);
    }
}

KERNELS(ScatterKernels, scatter_kernels) = {row_range, scatter, unpack};
