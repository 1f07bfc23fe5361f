/* Winograd's transforms. Their matrices come from the Toom-Cook construction, which evaluates
 * polynomials at a few points and interpolates the products. A point and its negative share the
 * sums of the even and of the odd terms, which halves the work. */
#include "conv/winograd.h"

#include <math.h>

#include "gemm/epilogue.h"

/* The points are 0, then a few pairs of a root and its negative, then infinity. */
#define POINTS WINOGRAD_POINTS
enum { MOST_POINTS = 8, MOST_PAIRS = MOST_POINTS / 2 - 1 };
#define PAIRS (points / 2 - 1)
static const double ROOTS[][MOST_PAIRS] = {{1}, {M_SQRT1_2, M_SQRT2}, {1, 0.5, 2}};
static const double SQUARES[][MOST_PAIRS] = {{1}, {0.5, 2}, {1, 0.25, 4}};
#define ROOT(pair) ROOTS[PAIRS - 1][pair]
#define SQUARE(pair) SQUARES[PAIRS - 1][pair]

/* The next three functions fold to constants. */

/* Coefficient i of the product of (z - SQUARE(pair)) over every pair but `skip`. */
INLINE double coefficient(const int points, const int i, const int skip)
{
    double c[MOST_PAIRS + 1] = {1};
    UNROLLED for (int pair = 0; pair < PAIRS; pair++)
        UNROLLED for (int j = PAIRS; j >= 0; j--)
            if (pair != skip) c[j] = (j ? c[j - 1] : 0) - SQUARE(pair) * c[j];
    return c[i];
}

/* ROOT(pair) to this power. */
INLINE double power(const int points, const int pair, const int exponent)
{
    double result = exponent % 2 ? ROOT(pair) : 1;
    UNROLLED for (int i = 0; i < points / 2; i++)
        if (i < exponent / 2) result *= SQUARE(pair);
    return result;
}

/* The product of a point's distances to the other finite points. */
INLINE double distances(const int points, const int pair)
{
    double result = 2 * SQUARE(pair);
    UNROLLED for (int other = 0; other < PAIRS; other++)
        if (other != pair) result *= SQUARE(pair) - SQUARE(other);
    return result;
}

/* sum + factor * v, without the multiplication if the factor is 1 or -1. */
INLINE vec add_times(vec sum, const double factor, vec v)
{
    if (factor == 1 || factor == -1) return factor == 1 ? sum + v : sum - v;
    return vec_fma(vec_splat((real)factor), v, sum);
}

/* The sum of coefficient(i, skip) * v[2 * i]. */
INLINE vec polynomial(const int points, const vec *v, const int skip)
{
    const int degree = skip < 0 ? PAIRS : PAIRS - 1;
    vec sum = v[2 * degree];
    UNROLLED for (int i = 0; i < degree; i++)
        sum = add_times(sum, coefficient(points, i, skip), v[2 * i]);
    return sum;
}

/* The next three functions transform along one axis. Lavin and Gray write them B'd, Gg and A'm.
 * A filter has n taps, and an output tile n values. */

INLINE void input_transform_line(const int points, vec *to, const vec *from)
{
    to[0] = polynomial(points, from, -1);
    to[points - 1] = polynomial(points, from + 1, -1);
    UNROLLED for (int pair = 0; pair < PAIRS; pair++) {
        const vec even = polynomial(points, from + 2, pair);
        const vec odd = polynomial(points, from + 1, pair);
        to[2 * pair + 1] = add_times(even, ROOT(pair), odd);
        to[2 * pair + 2] = add_times(even, -ROOT(pair), odd);
    }
}

INLINE void filter_transform_line(const int points, vec *to, const vec *from, const int n)
{
    to[0] = from[0] * (real)(1 / coefficient(points, 0, -1));
    to[points - 1] = from[n - 1];
    UNROLLED for (int pair = 0; pair < PAIRS; pair++) {
        const double scale = 1 / distances(points, pair);
        vec even = from[0] * (real)scale, odd = n > 1 ? from[1] : (vec){0};
        UNROLLED for (int i = 2; i < n; i++) {
            if (i % 2)
                odd = add_times(odd, power(points, pair, i - 1), from[i]);
            else
                even = add_times(even, scale * power(points, pair, i), from[i]);
        }
        to[2 * pair + 1] = add_times(even, scale * ROOT(pair), odd);
        to[2 * pair + 2] = add_times(even, -scale * ROOT(pair), odd);
    }
}

INLINE void output_transform_line(const int points, vec *to, const vec *from, const int n)
{
    UNROLLED for (int i = 0; i < n; i++) {
        const int ends = i == 0 || i == n - 1;
        to[i] = n == 1 ? from[0] + from[points - 1] : from[i ? points - 1 : 0];
        UNROLLED for (int pair = 0; pair < PAIRS; pair++) {
            const vec plus = from[2 * pair + 1], minus = from[2 * pair + 2];
            const vec both = i % 2 ? plus - minus : plus + minus;
            to[i] = ends || pair ? add_times(to[i], power(points, pair, i), both)
                                 : both * (real)power(points, 0, i);
        }
    }
}

/* Where the lines of one pass lie: element e of line (i, j) is at
 * data + i * outer + j * inner + e * step. */
typedef struct {
    real *data;
    idx outer, inner, step;
} Lines;

/* Transforms outer x inner lines. An output transform returns `largest`, raised to the magnitudes
 * at the first pair of points, which are a cheap sample of the terms' size. */
INLINE vec transform(const TransformKind kind, const int points, const int n, Lines to, Lines from,
                     idx outer, idx inner, vec largest)
{
    const int inputs = kind == FILTER_TRANSFORM ? n : points;
    const int outputs = kind == OUTPUT_TRANSFORM ? n : points;
    for (idx i = 0; i < outer; i++) {
        const real *source = from.data + i * from.outer;
        real *target = to.data + i * to.outer;
        for (idx j = 0; j < inner; j++, source += from.inner, target += to.inner) {
            vec in[MOST_POINTS], out[MOST_POINTS];
            UNROLLED for (int e = 0; e < inputs; e++) in[e] = vec_load(source + e * from.step);
            if (kind == INPUT_TRANSFORM) {
                input_transform_line(points, out, in);
            } else if (kind == FILTER_TRANSFORM) {
                filter_transform_line(points, out, in, n);
            } else {
                output_transform_line(points, out, in, n);
                largest = vec_max(largest, vec_max(vec_abs(in[1]), vec_abs(in[2])));
            }
            UNROLLED for (int e = 0; e < outputs; e++) vec_store(target + e * to.step, out[e]);
        }
    }
    return largest;
}

/* Does `statement(n)` with n a constant. */
#define LENGTH(n, statement) case n: if (n <= POINTS) statement(MIN(n, POINTS)); break;
#define WITH_CONSTANT(n, statement)                                    \
    switch (n) {                                                       \
        LENGTH(1, statement) LENGTH(2, statement) LENGTH(3, statement) \
        LENGTH(4, statement) LENGTH(5, statement) LENGTH(6, statement) \
        LENGTH(7, statement) LENGTH(8, statement)                      \
    }

INLINE real largest_lane(vec v)
{
#define PICK_ACROSS(distance, i) (((i) ^ (distance)) % LANES)
#define PICK_ACROSS_8(i) PICK_ACROSS(8, i)
#define PICK_ACROSS_4(i) PICK_ACROSS(4, i)
#define PICK_ACROSS_2(i) PICK_ACROSS(2, i)
#define PICK_ACROSS_1(i) PICK_ACROSS(1, i)
    if (LANES > 8) v = vec_max(v, SHUFFLE(v, v, PICK_ACROSS_8));
    if (LANES > 4) v = vec_max(v, SHUFFLE(v, v, PICK_ACROSS_4));
    if (LANES > 2) v = vec_max(v, SHUFFLE(v, v, PICK_ACROSS_2));
    return vec_max(v, SHUFFLE(v, v, PICK_ACROSS_1))[0];
}

/* A 2-D transform is a vertical and a horizontal pass. Those of the tiles meet on the stack, where
 * they take a group of channel blocks at a time. */
enum { GROUP = 256 / sizeof(vec), LINE_VECTORS = 64 / sizeof(vec) };

/* Large images and stored filters come from main memory, so they are prefetched this many pixels
 * and filters ahead. */
enum { COLUMN_LEAD = 12, FILTER_LEAD = 8 };

/* Takes `vectors` channel blocks of n channels. Neighbouring tiles overlap, and share the vertical
 * transforms of their columns through a ring. */
INLINE void input_group(Transformed to, const InputTiles *from, idx channel, const idx vectors,
                        const idx n)
{
    static const vec zeros[GROUP];
    vec ring[MOST_POINTS][POINTS][GROUP], in[POINTS], out[POINTS];
    const real *rows[POINTS];
    idx inside[POINTS];
    UNROLLED for (int e = 0; e < POINTS; e++) {
        rows[e] = from->rows[e] ? from->rows[e] + channel : (const real *)zeros;
        inside[e] = from->rows[e] ? -1 : 0;
    }
    const idx lead = COLUMN_LEAD * (from->columns[3] - from->columns[2]); /* past most padding */
    const size_t width = from->width, stop = from->count * width;
    for (size_t left = 0, x = 0; left < stop; left += width, to.data += to.item_step) {
        for (; x < left + POINTS; x++) {
            vec(*column)[GROUP] = ring[x % MOST_POINTS];
            const idx at = from->columns[x];
            const real *pixel[POINTS];
            UNROLLED for (int e = 0; e < POINTS; e++) pixel[e] = rows[e] + (at & inside[e]);
            if (__builtin_expect(at < 0, 0))
                UNROLLED for (int e = 0; e < POINTS; e++) pixel[e] = (const real *)zeros;
            for (idx v = 0; v < vectors; v += LINE_VECTORS) /* The first row is in cache. */
                UNROLLED for (int e = 1; e < POINTS; e++)
                    __builtin_prefetch(pixel[e] + v * LANES + lead);
            for (idx v = 0; v < vectors; v++) {
                UNROLLED for (int e = 0; e < POINTS; e++)
                    in[e] = vec_load_some(pixel[e] + v * LANES, n);
                input_transform_line(POINTS, out, in);
                UNROLLED for (int e = 0; e < POINTS; e++) column[e][v] = out[e];
            }
        }
        const vec *column[POINTS];
        UNROLLED for (int e = 0; e < POINTS; e++) column[e] = ring[(left + e) % MOST_POINTS][0];
        for (idx row = 0; row < POINTS; row++) {
            real *target = to.data + row * POINTS * to.point_step;
            for (idx v = row * GROUP; v < row * GROUP + vectors; v++, target += to.block_step) {
                UNROLLED for (int e = 0; e < POINTS; e++) in[e] = column[e][v];
                input_transform_line(POINTS, out, in);
                UNROLLED for (int e = 0; e < POINTS; e++)
                    vec_store(target + e * to.point_step, out[e]);
            }
        }
    }
}

static void transform_input(Transformed to, const InputTiles *from)
{
    for (idx channel = 0, vectors; channel < from->channels; channel += vectors * LANES) {
        vectors = MIN((from->channels - channel) / LANES, GROUP);
        if (vectors) input_group(to, from, channel, vectors, LANES);
        else input_group(to, from, channel, vectors = 1, from->channels - channel);
        to.data += vectors * to.block_step;
    }
}

/* The passes over a row of patches meet in `work`, which has a row for each vertical point. */
#define TRANSFORMED_ROWS(t) \
    ((Lines){(t).data, POINTS * (t).point_step, (t).item_step, (t).point_step})

static void transform_input_block(Transformed to, const Patches *from, real *work)
{
    const idx columns = (from->count - 1) * from->width + POINTS, pitch = (columns | 1) * LANES;
    transform(INPUT_TRANSFORM, POINTS, POINTS, (Lines){work, 0, LANES, pitch},
              (Lines){from->data, 0, LANES, from->pitch}, 1, columns, (vec){0});
    transform(INPUT_TRANSFORM, POINTS, POINTS, TRANSFORMED_ROWS(to),
              (Lines){work, pitch, from->step, LANES}, POINTS, from->count, (vec){0});
}

/* The whole transform of a 3x3 filter fits the registers, but for a few values. Only `rows` rows
 * of its points are stored, from `top` on. */
INLINE void transform_3x3(real *target, const idx point_step, const real *patch, const int top,
                          const int rows)
{
    vec columns[3][POINTS], in[3], out[POINTS];
    UNROLLED for (int x = 0; x < 3; x++) {
        UNROLLED for (int y = 0; y < 3; y++) in[y] = vec_load(patch + (3 * y + x) * LANES);
        filter_transform_line(POINTS, columns[x], in, 3);
    }
    UNROLLED for (int y = top; y < top + rows; y++) {
        UNROLLED for (int x = 0; x < 3; x++) in[x] = columns[x][y];
        filter_transform_line(POINTS, out, in, 3);
        OPAQUE(target);
        UNROLLED for (int x = 0; x < POINTS; x++) vec_store(target + x * point_step, out[x]);
        target += POINTS * point_step;
    }
}

static void transform_filter(Transformed to, const Patches *given, int distant, real *work)
{
    const Patches from = *given;
    if (from.height == 3 && from.width == 3 && from.pitch == 3 * LANES) {
        for (idx i = 0; i < from.count; i++) {
            const real *patch = from.data + i * from.step;
            if (distant)
                UNROLLED for (int v = 0; v < 9; v += LINE_VECTORS)
                    __builtin_prefetch(patch + (9 * FILTER_LEAD + v) * LANES, 0, 2);
            transform_3x3(to.data + i * to.item_step, to.point_step, patch, 0, POINTS);
        }
        return;
    }
    const idx step = from.width * LANES, pitch = (from.count * from.width | 1) * LANES;
    const Lines columns = {from.data, LANES, from.step, from.pitch};
#define VERTICAL(n)                                                                              \
    transform(FILTER_TRANSFORM, POINTS, n, (Lines){work, LANES, step, pitch}, columns, from.width, \
              from.count, (vec){0})
#define HORIZONTAL(n)                                            \
    transform(FILTER_TRANSFORM, POINTS, n, TRANSFORMED_ROWS(to), \
              (Lines){work, pitch, step, LANES}, POINTS, from.count, (vec){0})
    WITH_CONSTANT(from.height, VERTICAL)
    WITH_CONSTANT(from.width, HORIZONTAL)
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
            if (adds) EACH_VECTOR sum[i][j] += vec_load(row + j * LANES);
            EACH_VECTOR vec_store(row + j * LANES, sum[i][j]);
            row += outputs.item_step, a[i] += inputs.point_step;
        }
    }
}

NOINLINE void multiply_run(const FewTiles *few, const ShortRun *run)
{
#define MULTIPLY(n) if (n <= FEW_TILES) multiply_rows(MIN(n, FEW_TILES), few, run)
    WITH_CONSTANT(few->tiles, MULTIPLY)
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
                    transform_3x3((real *)run.filters + (i * FEW_BLOCKS + j) * LANES,
                                  RUN_POINT * LANES,
                                  plain + j * few->filter_block_step + i * filter, top, HALF);
            multiply_run(few, &run);
            run.upcoming += SHORT_RUN * filter / 2;
        }
}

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

/* The inner loop takes whichever of the items and the channel blocks lie side by side. */
INLINE void depth_pass(const TransformKind kind, const int points, const int n, Transformed data,
                       const DepthTransform *how, TileSizes *sizes)
{
    const int by_item = data.block_step == LANES || sizes;
    const idx step = by_item ? data.item_step : data.block_step;
    Lines lines = {data.data, data.point_step, by_item ? data.block_step : data.item_step,
                   POINTS * POINTS * data.point_step};
    idx count = by_item ? how->items : how->channel_blocks;
    idx length = by_item ? how->channel_blocks : how->items;
    if (!sizes && step == length * lines.inner) length *= count, count = 1;
    for (idx i = 0; i < count; i++, lines.data += step) {
        vec term = transform(kind, points, n, lines, lines, POINTS * POINTS, length, (vec){0});
        if (sizes) sizes[i].term = MAX(sizes[i].term, largest_lane(term));
    }
}

/* The depth has 3 taps, so `length` is 3 or the number of points less 2. */
INLINE void depth_with(const int points, Transformed data, const DepthTransform *how,
                       TileSizes *sizes)
{
    if (how->kind == INPUT_TRANSFORM)
        depth_pass(INPUT_TRANSFORM, points, points, data, how, 0);
    else if (how->kind == FILTER_TRANSFORM && how->length == 3)
        depth_pass(FILTER_TRANSFORM, points, 3, data, how, 0);
    else if (how->kind == FILTER_TRANSFORM)
        depth_pass(FILTER_TRANSFORM, points, points - 2, data, how, 0);
    else if (how->length == 3)
        depth_pass(OUTPUT_TRANSFORM, points, 3, data, how, sizes);
    else
        depth_pass(OUTPUT_TRANSFORM, points, points - 2, data, how, sizes);
}

static void transform_depth(Transformed data, const DepthTransform *how, TileSizes *sizes)
{
    if (how->points == 4) depth_with(4, data, how, sizes);
    else depth_with(6, data, how, sizes);
}

/* Raises QUAD elements of max_abs to the largest magnitude at their place in any quad of `rows`. */
INLINE void raise_quad(real *max_abs, const vec rows[QUAD])
{
    vec largest = vec_abs(rows[0]);
    UNROLLED for (int i = 1; i < QUAD; i++) largest = vec_max(largest, vec_abs(rows[i]));
#define PICK_OTHER_HALF(i) ((i) ^ LANES / 2)
#define PICK_OTHER_QUAD(i) (((i) ^ QUAD) % LANES)
    if (LANES > 2 * QUAD) largest = vec_max(largest, SHUFFLE(largest, largest, PICK_OTHER_HALF));
    if (LANES > QUAD) largest = vec_max(largest, SHUFFLE(largest, largest, PICK_OTHER_QUAD));
    largest = vec_max(largest, vec_load_quads(max_abs, 0));
    memcpy(max_abs, &largest, sizeof(quad));
}

static void raise_max_abs(real *max_abs, const real *row, const idx *columns, idx count,
                          idx channels)
{
    const idx whole = channels / LANES * LANES;
    for (idx x = 0; x < count; x += QUAD) {
        const real *pixel[QUAD];
        vec largest[QUAD] = {0};
        UNROLLED for (int i = 0; i < QUAD; i++) pixel[i] = row + columns[MIN(x + i, count - 1)];
        for (idx c = 0; c < whole; c += LANES)
            UNROLLED for (int i = 0; i < QUAD; i++)
                largest[i] = vec_max(vec_abs(vec_load(pixel[i] + c)), largest[i]);
        if (whole < channels)
            UNROLLED for (int i = 0; i < QUAD; i++)
                largest[i] = vec_max(vec_abs(vec_load_first(pixel[i] + whole, channels - whole)),
                                     largest[i]);
        if (x + QUAD > count)
            UNROLLED for (int i = 1; i < QUAD; i++)
                if (x + i >= count) largest[i] = (vec){0};
        vec_transpose_quads(largest);
        raise_quad(max_abs + x, largest);
    }
}

static void subtract(real *pixels, const real *centre, idx count, idx channels)
{
    for (idx i = 0; i < count; i++, pixels += channels)
        for (idx c = 0; c < channels; c += LANES)
            vec_store(pixels + c, vec_load(pixels + c) - vec_load(centre + c));
}

static void load(real *vectors, idx pitch, idx pixel, const real *image, idx plane_step,
                 const View *given, real *max_abs)
{
    const View view = *given;
    for (idx y = 0; y < view.rows; y++, vectors += pitch) {
        const int inside = view.y_begin <= y && y < view.y_end;
        for (idx x = 0; x < view.columns; x++) {
            if (inside && x == view.x_begin && (x = view.x_end) == view.columns) break;
            vec_store(vectors + x * pixel, (vec){0});
        }
        if (!inside) continue;
        const real *row = image + view.first + (y - view.y_begin) * view.row_step;
        for (idx next = view.x_begin; next < view.x_end; next += QUAD) {
            const idx x = MIN(next, view.x_end - QUAD);
            vec v[QUAD];
            UNROLLED for (int i = 0; i < QUAD; i++)
                v[i] = vec_load_quads(row + (x - view.x_begin) + i * plane_step, QUAD * plane_step);
            if (max_abs) raise_quad(max_abs + y * view.columns + x, v);
            vec_transpose_quads(v);
            UNROLLED for (int i = 0; i < QUAD; i++) vec_store(vectors + (x + i) * pixel, v[i]);
        }
    }
}

static void store(const real *vectors, idx pitch, real *image, idx plane_step, const View *given)
{
    const View view = *given;
    for (idx y = view.y_begin; y < view.y_end; y++) {
        real *row = image + view.first + (y - view.y_begin) * view.row_step;
        for (idx next = view.x_begin; next < view.x_end; next += QUAD) {
            const idx x = MIN(next, view.x_end - QUAD);
            vec v[QUAD];
            UNROLLED for (int i = 0; i < QUAD; i++)
                v[i] = vec_load(vectors + y * pitch + (x + i) * LANES);
            vec_store_columns(row + (x - view.x_begin), plane_step, v);
        }
    }
}

/* The largest element of a rectangle if `sign` is 1, and the least if it is -1. */
INLINE real extreme(const real sign, const real *x, idx pitch, idx rows, idx columns)
{
    const idx whole = columns / LANES * LANES;
    const ivec rest = LANE_NUMBERS < (ireal)(columns - whole);
    vec level = vec_splat(sign * x[0]);
    for (idx y = 0; y < rows; y++, x += pitch) {
        vec row = vec_select(rest, vec_load_first(x + whole, columns - whole) * sign, level);
        for (idx j = 0; j < whole; j += LANES) row = vec_max(row, vec_load(x + j) * sign);
        level = vec_max(level, row);
    }
    return sign * largest_lane(level);
}

static real max_of_rectangle(const real *max_abs, idx pitch, idx rows, idx columns)
{
    return extreme(1, max_abs, pitch, rows, columns);
}

static real min_of_rectangle(const real *max_abs, idx pitch, idx rows, idx columns)
{
    return extreme(-1, max_abs, pitch, rows, columns);
}

static void max_abs_of_columns(real *max_abs, const real *x, idx step, idx count, idx length)
{
    for (idx j = 0; j < length; j += LANES) {
        vec largest = {0}, zero = {0};
        for (idx i = 0; i < count; i++) {
            const vec v = vec_load(x + i * step + j);
            largest = vec_max(largest, vec_abs(v));
            zero += v * 0;
        }
        vec_store(max_abs + j, largest + zero);
    }
}

KERNELS(WinogradKernels, winograd_kernels) = {
    load, store, raise_max_abs, subtract, transform_input, transform_input_block, transform_filter,
    multiply_few, transform_output, transform_depth, max_of_rectangle, min_of_rectangle,
    max_abs_of_columns};
