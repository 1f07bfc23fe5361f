/* Winograd's output transform, which also applies the epilogue and measures each tile. */
#ifndef THNN_WINOGRAD_OUTPUT_H
#define THNN_WINOGRAD_OUTPUT_H

#include "conv/winograd_lines.h"
#include "conv/winograd_max_abs.h"

/* The largest magnitude among a tile's sums, and their total, which is sure to keep a NaN. */
typedef struct {
    vec largest, total;
} SumSizes;

INLINE void measure(SumSizes *sizes, vec sum)
{
    sizes->largest = vec_max(sizes->largest, vec_abs(sum));
    sizes->total += sum;
}

/* The term and the result share one reduction across the lanes. */
INLINE void raise_sizes(TileSizes *sizes, vec term, SumSizes sums)
{
    const vec result = vec_min(vec_fma(sums.total, (vec){0}, sums.largest), vec_splat(INFINITY));
    const vec pairs = largest_at_distance(
        2, vec_max(SHUFFLE(term, result, PICK_QUAD_LOW), SHUFFLE(term, result, PICK_QUAD_HIGH)));
    sizes->term = MAX(sizes->term, pairs[0]);
    sizes->result = MAX(sizes->result, pairs[1]);
}

/* Some neighbouring tiles and channel blocks, of at most GROUP vectors in all. Each step takes them
 * all before the next begins, so that its long chains of arithmetic overlap. */
typedef struct {
    idx tile, tiles, channel, vectors;
    vec sums[GROUP][POINTS][MOST_POINTS]; /* by tile and block, column, and vertical point */
    vec terms[GROUP];                     /* by tile, as are the sizes */
    SumSizes sizes[GROUP];
} OutputGroup;

/* The weight of each row's terms in a tile's `term`. A tall tile gathers an offset at its first
 * pair of points. Its other rows hold noise, and leave less rounding error for their size. */
static const real TERM_WEIGHTS[2][10] = {{1, 1, 1, 1, 1, 1, 1, 1},
                                         {0.6, 1, 1, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6}};

INLINE void output_rows_of(const int width, OutputGroup *group, Transformed from)
{
    const real *weights = TERM_WEIGHTS[from.rows > POINTS];
    const idx vectors = group->vectors;
    from.data += group->tile * from.item_step + (size_t)group->channel / LANES * from.block_step;
    for (idx t = 0; t < group->tiles; t++, from.data += from.item_step) {
        vec term = {0};
        for (idx v = 0; v < vectors; v++) {
            vec(*sums)[MOST_POINTS] = group->sums[t * vectors + v];
            const real *row = from.data + v * from.block_step;
            for (idx y = 0; y < from.rows; y++, row += POINTS * from.point_step) {
                vec in[POINTS], out[POINTS];
                load_line(POINTS, in, row, from.point_step);
                output_transform_line(POINTS, out, in, width);
                term = vec_max(term, term_of(in) * weights[y]);
                UNROLLED for (int x = 0; x < width; x++) sums[x][y] = out[x];
            }
        }
        group->terms[t] = term;
    }
}

/* The horizontal pass. */
NOINLINE void output_rows(int width, OutputGroup *group, const Transformed *from)
{
#define ACROSS(n) output_rows_of(n, group, *from)
    WITH_CONSTANT(width, POINTS, ACROSS)
}

/* What becomes of a column: only some rows or lanes are stored, or all are, or all are after the
 * epilogue's early steps. */
typedef enum { PARTIAL_COLUMN, WHOLE_COLUMN, FINISHED_COLUMN } ColumnKind;

/* The vertical pass of n channels of column x. */
INLINE void store_column(const int points, const int rows, const ColumnKind kind, const idx n,
                         const OutputTiles *to, const vec *sums, real *data, idx pitch, vec bias,
                         idx channel, idx x, SumSizes *sizes)
{
    vec in[MOST_POINTS], out[MOST_POINTS];
    TileSums y;
    UNROLLED for (int e = 0; e < points; e++) in[e] = vec_held(sums[e]);
    output_transform_line(points, out, in, rows);
    EACH_ROW y[i][0] = out[i] + bias;
    if (kind == PARTIAL_COLUMN) {
        for (idx i = to->y_begin; i < to->y_end; i++) {
            measure(sizes, y[i][0]);
            if (n == LANES) vec_store(data + i * pitch, y[i][0]);
            else vec_store_first(data + i * pitch, y[i][0], n);
        }
        return;
    }
    SumSizes column = {vec_abs(y[0][0]), y[0][0]}; /* This chain waits for no other column. */
    EACH_ROW if (i) measure(&column, y[i][0]);
    *sizes = (SumSizes){vec_max(sizes->largest, column.largest), sizes->total + column.total};
    if (kind == FINISHED_COLUMN)
        apply_early_steps_by(1, rows, 1, LANES, y, &to->epilogue, 0, channel,
                             &(Indirection){.c = x * to->residual_pixel + channel});
    EACH_ROW {
        OPAQUE(data);
        vec_store(data, y[i][0]);
        data += pitch;
    }
}

INLINE void output_columns_of(const int points, const int rows, const ColumnKind kind,
                              const OutputTiles *to, OutputGroup *group)
{
    const idx width = to->width, pitch = to->pitch, pixel = to->pixel, vectors = group->vectors;
    /* A channels-last target may be in main memory, so the next group's pixels are prefetched. */
    const int prefetches = to->block_step == LANES;
    const idx lead = group->tiles * width * pixel;
    for (idx t = 0; t < group->tiles; t++) {
        const idx tile = group->tile + t, left = tile * width;
        const idx begin = MAX(left, to->x_begin), end = MIN(left + width, to->x_end);
        real *block = to->data + begin * pixel + (size_t)group->channel / LANES * to->block_step;
        SumSizes sizes = {0};
        for (idx v = 0; v < vectors; v++, block += to->block_step) {
            const idx channel = group->channel + v * LANES;
            const idx n = kind == PARTIAL_COLUMN ? MIN(to->channels - channel, LANES) : LANES;
            const vec bias =
                to->bias ? vec_load(to->bias + tile * to->bias_step + channel) : (vec){0};
            const vec *sums = group->sums[t * vectors + v][begin - left];
            real *data = block;
            for (idx x = begin; x < end; x++, data += pixel, sums += MOST_POINTS) {
                if (kind != PARTIAL_COLUMN && prefetches && v % LINE_VECTORS == 0)
                    EACH_ROW __builtin_prefetch(data + i * pitch + lead, 1);
                store_column(points, rows, kind, n, to, sums, data, pitch, bias, channel, x,
                             &sizes);
            }
        }
        group->sizes[t] = sizes;
    }
}

/* Only the tiles of filters of 2 to 5 taps have code for whole columns. At stride 2, a 3x3 kernel
 * has 2 taps a side in each phase and a 7x7 one has 4. */
#define IS_USUAL_HEIGHT(points, n) ((points) - 4 <= (n) && (n) <= (points) - 1)

INLINE void output_columns_with(const int points, ColumnKind kind, const OutputTiles *to,
                                OutputGroup *group)
{
#define DOWN(n)                                                          \
    (!IS_USUAL_HEIGHT(points, n) || kind == PARTIAL_COLUMN               \
         ? output_columns_of(points, n, PARTIAL_COLUMN, to, group)       \
     : kind == WHOLE_COLUMN                                              \
         ? output_columns_of(points, n, WHOLE_COLUMN, to, group)         \
         : output_columns_of(points, n, FINISHED_COLUMN, to, group))
    WITH_CONSTANT(to->height, points, DOWN)
}

/* The vertical pass. */
NOINLINE void output_columns(int rows, ColumnKind kind, const OutputTiles *to, OutputGroup *group)
{
    WITH_ROWS(rows, output_columns_with, kind, to, group);
}

static int transform_2d_output(const OutputTiles *to, const Transformed *from, TileSizes *sizes)
{
    const int whole = IS_USUAL_HEIGHT(from->rows, to->height) && to->channels % LANES == 0
                      && to->y_end - to->y_begin == to->height;
    const ColumnKind kind = !whole                           ? PARTIAL_COLUMN
                            : has_early_steps(&to->epilogue) ? FINISHED_COLUMN
                                                             : WHOLE_COLUMN;
    OutputGroup group;
    for (group.channel = 0; group.channel < to->channels; group.channel += GROUP * LANES) {
        group.vectors = MIN((to->channels - group.channel + LANES - 1) / LANES, GROUP);
        const idx most = GROUP / (unsigned)group.vectors;
        for (group.tile = 0; group.tile < to->count; group.tile += most) {
            group.tiles = MIN(to->count - group.tile, most);
            output_rows(to->width, &group, from);
            output_columns(from->rows, kind, to, &group);
            for (idx i = 0; i < group.tiles; i++)
                raise_sizes(sizes + group.tile + i, group.terms[i], group.sizes[i]);
        }
    }
    return whole;
}

#endif
