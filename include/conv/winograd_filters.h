/* Winograd's filter transform, alone or fused with the products of a few tiles. */
#ifndef THNN_WINOGRAD_FILTERS_H
#define THNN_WINOGRAD_FILTERS_H

#include "conv/winograd_lines.h"

/* The whole transform of a 3x3 filter fits the registers, but for a few values. Only `rows` rows
 * of its points are stored, from `top` on. */
INLINE void transform_3x3(const int points, real *target, const idx point_step, const real *patch,
                          const int top, const int rows)
{
    vec columns[3][MOST_POINTS], in[3], out[POINTS];
    UNROLLED for (int x = 0; x < 3; x++) {
        UNROLLED for (int y = 0; y < 3; y++) in[y] = vec_held(vec_load(patch + (3 * y + x) * LANES));
        filter_transform_line(points, columns[x], in, 3);
    }
    UNROLLED for (int y = top; y < top + rows; y++) {
        UNROLLED for (int x = 0; x < 3; x++) in[x] = columns[x][y];
        filter_transform_line(POINTS, out, in, 3);
        OPAQUE(target);
        UNROLLED for (int x = 0; x < POINTS; x++) vec_store(target + x * point_step, out[x]);
        target += POINTS * point_step;
    }
}

INLINE void transform_3x3_filters(const int points, Transformed to, const Patches from,
                                  const UpcomingFilters upcoming)
{
    for (idx i = 0; i < from.count; i++) {
        const real *patch = from.data + i * from.step;
        if (upcoming.data) {
            const real *next = upcoming.data + i * upcoming.step;
            OPAQUE(next);
            UNROLLED for (int lane = 0; lane < LANES; lane++, next += upcoming.lane_step)
                __builtin_prefetch(next, 0, 2);
        }
        transform_3x3(points, to.data + i * to.item_step, to.point_step, patch, 0, points);
    }
}

INLINE void filter_columns(const int points, Lines work, const Patches from)
{
    const Lines columns = {from.data, LANES, from.step, from.pitch};
#define VERTICAL(n) \
    transform(FILTER_TRANSFORM, points, n, work, columns, from.width, from.count, (vec){0})
    WITH_CONSTANT(from.height, points, VERTICAL)
}

NOINLINE void filter_columns_of(int points, Lines work, const Patches *from)
{
    WITH_ROWS(points, filter_columns, work, *from);
}

static void transform_filter(Transformed to, const Patches *given, const UpcomingFilters *upcoming,
                             real *work)
{
    const Patches from = *given;
    if (from.height == 3 && from.width == 3 && from.pitch == 3 * LANES) {
        WITH_ROWS(to.rows, transform_3x3_filters, to, from, *upcoming);
        return;
    }
    if (to.rows == 1) { /* The one row of each filter is taken as a column. */
        filter_columns_of(MOST_POINTS, (Lines){to.data, 0, to.item_step, to.point_step},
                          &(Patches){from.data, from.count, from.step, LANES, from.width, 1});
        return;
    }
    const idx step = from.width * LANES, pitch = (from.count * from.width | 1) * LANES;
    filter_columns_of(to.rows, (Lines){work, LANES, step, pitch}, &from);
#define HORIZONTAL(n)                                            \
    transform(FILTER_TRANSFORM, POINTS, n, TRANSFORMED_ROWS(to), \
              (Lines){work, pitch, step, LANES}, to.rows, from.count, (vec){0})
    WITH_CONSTANT(from.width, POINTS, HORIZONTAL)
}

/* With few tiles, a transformed filter is used so little that a trip to L2 would cost more than its
 * products. So a short run of filters is transformed and multiplied at once. L1 holds that and the
 * tiles for half of the points. */
enum { FEW_TILES = WINOGRAD_FEW_TILES, FEW_BLOCKS = WINOGRAD_FEW_BLOCKS };
enum { SHORT_RUN = 8, HALF = POINTS / 2, RUN_POINT = SHORT_RUN * FEW_BLOCKS + LINE_VECTORS };

typedef struct {
    vec filters[HALF * POINTS][RUN_POINT]; /* by point, source channel and channel block */
    idx point, source, count;
    const real *upcoming; /* plain filters to prefetch */
} ShortRun;

INLINE void multiply_rows(const int rows, const FewTiles *few, const ShortRun *run)
{
    const int vectors = FEW_BLOCKS, adds = run->source || few->add;
    const Transformed inputs = few->inputs, outputs = few->outputs;
    const idx count = run->count;
    const real *a[FEW_TILES], *upcoming = run->upcoming;
    real *c = outputs.data + run->point * outputs.point_step;
    EACH_ROW
        a[i] = inputs.data + run->point * inputs.point_step + i * inputs.item_step + run->source;
    for (int point = 0; point < HALF * POINTS; point++, c += outputs.point_step) {
        const vec *b = run->filters[point];
        vec sum[FEW_TILES][FEW_BLOCKS];
        EACH_VECTOR UNROLLED for (int v = 0; v < 2; v += LINE_VECTORS)
            __builtin_prefetch(upcoming + j * few->filter_block_step + v * LANES, 0, 2);
        upcoming += 2 * LANES;
        EACH_ROW OPAQUE(a[i]);
        EACH_SUM sum[i][j] = (vec){0};
#define ADD_STEP(k) \
    EACH_SUM sum[i][j] = vec_fma_in_place(vec_splat(a[i][k]), b[k * FEW_BLOCKS + j], sum[i][j])
        if (count == SHORT_RUN)
            UNROLLED for (int k = 0; k < SHORT_RUN; k++) ADD_STEP(k);
        else
            for (idx k = 0; k < count; k++) ADD_STEP(k);
        real *row = c;
        EACH_ROW {
            OPAQUE(row);
            if (adds) EACH_VECTOR sum[i][j] += vec_load(row + j * outputs.block_step);
            EACH_VECTOR vec_store(row + j * outputs.block_step, sum[i][j]);
            row += outputs.item_step, a[i] += inputs.point_step;
        }
    }
}

NOINLINE void multiply_run(const FewTiles *few, const ShortRun *run)
{
#define MULTIPLY(n) multiply_rows(n, few, run)
    WITH_CONSTANT(few->tiles, FEW_TILES, MULTIPLY)
}

static void multiply_few(const FewTiles *few)
{
    const idx filter = 9 * LANES;
    ShortRun run;
    run.upcoming = few->filters + few->sources * filter;
    UNROLLED for (int top = 0; top < POINTS; top += HALF)
        for (run.source = 0; run.source < few->sources; run.source += SHORT_RUN) {
            const real *plain = few->filters + run.source * filter;
            run.point = top * POINTS, run.count = MIN(few->sources - run.source, SHORT_RUN);
            for (idx i = 0; i < run.count; i++)
                for (idx j = 0; j < FEW_BLOCKS; j++)
                    transform_3x3(POINTS, (real *)run.filters + (i * FEW_BLOCKS + j) * LANES,
                                  RUN_POINT * LANES,
                                  plain + j * few->filter_block_step + i * filter, top, HALF);
            multiply_run(few, &run);
            run.upcoming += SHORT_RUN * filter / 2;
        }
}

#endif
