/* Winograd's output transform, which also applies the epilogue and measures each tile. */
#ifndef THNN_WINOGRAD_OUTPUT_H
#define THNN_WINOGRAD_OUTPUT_H

#include "conv/winograd_lines.h"
#include "conv/winograd_max_abs.h"

/* The horizontal pass leaves point e of channel block v of a tile's column x in work[x][e][v]. */
typedef vec OutputWork[POINTS][POINTS][GROUP];

/* That pass, which returns `term` raised as `transform` does. */
NOINLINE vec output_rows(int width, OutputWork work, Transformed from, idx vectors, vec term)
{
    const Lines to = {(real *)work, GROUP * LANES, LANES, POINTS * GROUP * LANES};
    const Lines points = {from.data, POINTS * from.point_step, from.block_step, from.point_step};
#define ACROSS(n) term = transform(OUTPUT_TRANSFORM, POINTS, n, to, points, POINTS, vectors, term)
    WITH_CONSTANT(width, ACROSS)
    return term;
}

/* The sums of the magnitudes down a tile's columns. Only `total` is sure to keep a NaN. */
typedef struct {
    vec largest, total;
} ColumnSizes;

/* The vertical pass of `vectors` channel blocks of n channels, from this channel of column x on.
 * Their points lie `step` apart in `sums`.
 * The rows of a `whole` column are all stored, and they get the epilogue's early steps. */
INLINE void store_column(const int rows, const int vectors, const idx n, const int whole,
                         const OutputTiles *to, const vec *sums, const int step, real *data,
                         const real *bias, idx channel, idx x, ColumnSizes *sizes)
{
    const idx pitch = to->pitch, block_step = to->block_step;
    TileSums y;
    Indirection at[MOST_VECTORS];
    EACH_VECTOR {
        vec in[POINTS], out[POINTS], size = {0};
        UNROLLED for (int e = 0; e < POINTS; e++) in[e] = sums[e * step + j];
        output_transform_line(POINTS, out, in, rows);
        const vec added = whole || bias ? vec_load_some(bias + channel + j * LANES, n) : size;
        EACH_ROW {
            y[i][j] = out[i] + added;
            if (whole) {
                size = i ? size + vec_abs(y[i][j]) : vec_abs(y[i][j]);
            } else if (to->y_begin <= i && i < to->y_end) {
                size += vec_abs(y[i][j]);
                vec_store_some(data + i * pitch, y[i][j], n);
            }
        }
        sizes->largest = vec_max(sizes->largest, size);
        sizes->total += size;
        at[j].c = x * to->residual_pixel + channel + j * LANES;
    }
    if (!whole) return;
    apply_early_steps_by(1, rows, vectors, n, y, &to->epilogue, 0, channel, at);
    EACH_ROW {
        OPAQUE(data);
        EACH_VECTOR vec_store(data + j * block_step, y[i][j]);
        data += pitch;
    }
}

/* The vertical pass of one tile, for the group of channel blocks that starts at `first`. */
INLINE void output_columns(const int rows, const int whole, const OutputTiles *to,
                           const OutputWork work, idx tile, idx first, ColumnSizes *raised)
{
    enum { PAIR = POINTS == 6 ? 2 : 1 }; /* so many channel blocks of a column fit the registers */
    const idx left = tile * to->width, stop = MIN(to->channels, first + GROUP * LANES);
    const real *bias = to->bias ? to->bias + tile * to->bias_step : 0;
    ColumnSizes sizes = *raised;
    for (idx x = MAX(left, to->x_begin); x < MIN(left + to->width, to->x_end); x++) {
        const vec *sums = work[x - left][0];
        real *data = to->data + x * to->pixel + (size_t)first / LANES * to->block_step;
        idx channel = first;
#define STORE(vectors, n)                                                                \
    store_column(rows, vectors, n, whole, to, sums, GROUP, data, bias, channel, x, &sizes), \
        sums += vectors, data += vectors * to->block_step, channel += vectors * LANES
        while (whole && channel + PAIR * LANES <= stop) STORE(PAIR, LANES);
        while (channel + LANES <= stop) STORE(1, LANES);
        if (!whole && channel < stop) STORE(1, stop - channel);
    }
    *raised = sizes;
}

/* Does `statement(n)` with n a constant, for the side of a tile whose filter has 2 to 5 taps. At
 * stride 2, a 3x3 kernel has 2 in each phase and a 7x7 one has 4. */
#define IS_USUAL_SIDE(n) (POINTS - 4 <= (n) && (n) <= POINTS - 1)
#define WITH_USUAL_SIDE(n, statement)                               \
    switch (n) {                                                    \
        LENGTH(POINTS - 1, statement) LENGTH(POINTS - 2, statement) \
        LENGTH(POINTS - 3, statement) LENGTH(POINTS - 4, statement) \
    }

NOINLINE void whole_columns(const OutputTiles *to, const OutputWork work, idx tile, idx first,
                            ColumnSizes *sizes)
{
#define WHOLE_DOWN(n) output_columns(n, 1, to, work, tile, first, sizes)
    WITH_USUAL_SIDE(to->height, WHOLE_DOWN)
}

NOINLINE void any_columns(const OutputTiles *to, const OutputWork work, idx tile, idx first,
                          ColumnSizes *sizes)
{
#define DOWN(n) output_columns(n, 0, to, work, tile, first, sizes)
    WITH_CONSTANT(to->height, DOWN)
}

INLINE void raise_sizes(TileSizes *sizes, vec term, ColumnSizes column, real share)
{
    const real result = largest_lane(column.largest) * share;
    const int finite = !vec_any((ivec)(column.total * 0 != 0));
    sizes->term = MAX(sizes->term, largest_lane(term));
    sizes->result = finite ? MAX(sizes->result, result) : (real)INFINITY;
}

/* Both passes of the first tiles, which are whole squares. With few channel blocks, the calls and
 * loops of the separate passes would cost as much as their arithmetic. */
INLINE void square_tiles_of(const int side, const OutputTiles *to, Transformed from, idx count,
                            TileSizes *sizes)
{
    for (idx tile = 0; tile < count; tile++) {
        const real *points = from.data + tile * from.item_step;
        const real *bias = to->bias + tile * to->bias_step;
        real *data = to->data + tile * side * to->pixel;
        ColumnSizes column = {0};
        vec term = {0}, work[POINTS - 1][POINTS];
        for (idx channel = 0; channel < to->channels; channel += LANES) {
            const real *row = points;
            if (to->block_step == LANES && channel % (LINE_VECTORS * LANES) == 0)
                for (int y = 0; y < side; y++)
                    UNROLLED for (int x = side; x < 2 * side; x++)
                        __builtin_prefetch(data + y * to->pitch + x * to->pixel, 1);
            UNROLLED for (int y = 0; y < POINTS; y++, row += POINTS * from.point_step) {
                OPAQUE(row);
                term = transform(OUTPUT_TRANSFORM, POINTS, side,
                                 (Lines){(real *)&work[0][y], 0, 0, POINTS * LANES},
                                 (Lines){(real *)row, 0, 0, from.point_step}, 1, 1, term);
            }
            UNROLLED for (int x = 0; x < side; x++)
                store_column(side, 1, LANES, 1, to, work[x], 1, data + x * to->pixel, bias,
                             channel, tile * side + x, &column);
            points += from.block_step, data += to->block_step;
        }
        raise_sizes(sizes + tile, term, column, (real)1 / side);
    }
}

NOINLINE void square_tiles(const OutputTiles *to, Transformed from, idx count, TileSizes *sizes)
{
#define SQUARES_OF(n) square_tiles_of(n, to, from, count, sizes)
    WITH_USUAL_SIDE(to->height, SQUARES_OF)
}

static int transform_output(const OutputTiles *to, Transformed from, TileSizes *sizes)
{
    const idx rows = to->y_end - to->y_begin;
    const int whole = IS_USUAL_SIDE(to->height) && rows == to->height && to->channels % LANES == 0
                      && to->bias;
    const real share = 1 / (real)rows;
    OutputWork work;
    idx squares = 0;
    if (whole && to->width == to->height && !to->x_begin)
        square_tiles(to, from, squares = to->x_end / to->width, sizes);
    from.data += squares * from.item_step;
    for (idx tile = squares; tile < to->count; tile++, from.data += from.item_step) {
        ColumnSizes column = {0};
        Transformed group = from;
        vec term = {0};
        for (idx first = 0; first < to->channels; first += GROUP * LANES) {
            const idx vectors = MIN((to->channels - first + LANES - 1) / LANES, GROUP);
            term = output_rows(to->width, work, group, vectors, term);
            (whole ? whole_columns : any_columns)(to, work, tile, first, &column);
            group.data += GROUP * from.block_step;
        }
        raise_sizes(sizes + tile, term, column, share);
    }
    return whole;
}

#endif
