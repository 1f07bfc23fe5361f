#include "conv/winograd.h"

#include <math.h>

#include "gemm/microkernel.h"

/* The points are 0, then each of these with either sign, then infinity. */
#define POINTS WINOGRAD_POINTS
#define PAIRS (POINTS / 2 - 1)
#ifdef THNN_DOUBLE
static const double ROOT[PAIRS] = {1, 0.5, 2}, SQUARE[PAIRS] = {1, 0.25, 4};
#else
static const double ROOT[PAIRS] = {M_SQRT1_2, M_SQRT2}, SQUARE[PAIRS] = {0.5, 2};
#endif

/* The next three functions fold to constants. */

/* Coefficient i of the product of (z - SQUARE[pair]) over every pair but `skip`. */
INLINE double coefficient(const int i, const int skip)
{
    double c[PAIRS + 1] = {1};
    UNROLLED for (int pair = 0; pair < PAIRS; pair++)
        UNROLLED for (int j = PAIRS; j >= 0; j--)
            if (pair != skip) c[j] = (j ? c[j - 1] : 0) - SQUARE[pair] * c[j];
    return c[i];
}

INLINE double power(const int pair, const int exponent)
{
    double result = exponent % 2 ? ROOT[pair] : 1;
    UNROLLED for (int i = 0; i < POINTS / 2; i++)
        if (i < exponent / 2) result *= SQUARE[pair];
    return result;
}

/* The product of a point's distances to the other finite points. */
INLINE double distances(const int pair)
{
    double result = 2 * SQUARE[pair];
    UNROLLED for (int other = 0; other < PAIRS; other++)
        if (other != pair) result *= SQUARE[pair] - SQUARE[other];
    return result;
}

INLINE vec add_times(vec sum, const double factor, vec v)
{
    if (factor == 1 || factor == -1) return factor == 1 ? sum + v : sum - v;
    return vec_fma(vec_splat((real)factor), v, sum);
}

/* The sum of coefficient(i, skip) * v[2 * i]. */
INLINE vec polynomial(const vec *v, const int skip)
{
    const int degree = skip < 0 ? PAIRS : PAIRS - 1;
    vec sum = v[2 * degree];
    UNROLLED for (int i = 0; i < degree; i++) sum = add_times(sum, coefficient(i, skip), v[2 * i]);
    return sum;
}

INLINE void spread_line(vec *to, const vec *from)
{
    to[0] = polynomial(from, -1);
    to[POINTS - 1] = polynomial(from + 1, -1);
    UNROLLED for (int pair = 0; pair < PAIRS; pair++) {
        const vec even = polynomial(from + 2, pair), odd = polynomial(from + 1, pair);
        to[2 * pair + 1] = add_times(even, ROOT[pair], odd);
        to[2 * pair + 2] = add_times(even, -ROOT[pair], odd);
    }
}

INLINE void evaluate_line(vec *to, const vec *from, const int n)
{
    to[0] = from[0] * (real)(1 / coefficient(0, -1));
    to[POINTS - 1] = from[n - 1];
    UNROLLED for (int pair = 0; pair < PAIRS; pair++) {
        const double scale = 1 / distances(pair);
        vec even = from[0] * (real)scale, odd = n > 1 ? from[1] : (vec){0};
        UNROLLED for (int i = 2; i < n; i++) {
            if (i % 2)
                odd = add_times(odd, power(pair, i - 1), from[i]);
            else
                even = add_times(even, scale * power(pair, i), from[i]);
        }
        to[2 * pair + 1] = add_times(even, scale * ROOT[pair], odd);
        to[2 * pair + 2] = add_times(even, -scale * ROOT[pair], odd);
    }
}

INLINE void collect_line(vec *to, const vec *from, const int n)
{
    UNROLLED for (int i = 0; i < n; i++) {
        const int ends = i == 0 || i == n - 1;
        to[i] = n == 1 ? from[0] + from[POINTS - 1] : from[i ? POINTS - 1 : 0];
        UNROLLED for (int pair = 0; pair < PAIRS; pair++) {
            const vec plus = from[2 * pair + 1], minus = from[2 * pair + 2];
            const vec both = i % 2 ? plus - minus : plus + minus;
            to[i] = ends || pair ? add_times(to[i], power(pair, i), both)
                                 : both * (real)power(0, i);
        }
    }
}

/* Where the lines of one pass lie: element e of line (i, j) is at
 * data + i * outer + j * inner + e * step. */
typedef struct {
    real *data;
    idx outer, inner, step;
} Lines;

enum { SPREAD, EVALUATE, COLLECT_AND_WATCH, COLLECT_AND_ADD };

/* Transforms outer x inner lines. `extra` is the peak to raise, or the bias to add. */
INLINE vec transform(const int kind, const int n, Lines to, Lines from, idx outer, idx inner,
                     vec extra)
{
    const int inputs = kind == EVALUATE ? n : POINTS, outputs = kind <= EVALUATE ? POINTS : n;
    for (idx i = 0; i < outer; i++) {
        const real *source = from.data + i * from.outer;
        real *target = to.data + i * to.outer;
        for (idx j = 0; j < inner; j++, source += from.inner, target += to.inner) {
            vec in[POINTS], out[POINTS];
            UNROLLED for (int e = 0; e < inputs; e++)
                in[e] = vec_load(source + e * from.step);
            if (kind == SPREAD)
                spread_line(out, in);
            else if (kind == EVALUATE)
                evaluate_line(out, in, n);
            else
                collect_line(out, in, n);
            if (kind == COLLECT_AND_WATCH)
                extra = vec_max(extra, vec_max(vec_abs(in[1]), vec_abs(in[2])));
            UNROLLED for (int e = 0; e < outputs; e++)
                vec_store(target + e * to.step, kind == COLLECT_AND_ADD ? out[e] + extra : out[e]);
        }
    }
    return extra;
}

INLINE vec transform_any(const int kind, int n, Lines to, Lines from, idx outer, idx inner,
                         vec extra)
{
#define LENGTH(n) case n: return transform(kind, n, to, from, outer, inner, extra);
    switch (n) {
        LENGTH(1) LENGTH(2) LENGTH(3) LENGTH(4) LENGTH(5)
#if POINTS == 8
        LENGTH(6) LENGTH(7)
#endif
    default: return transform(kind, POINTS, to, from, outer, inner, extra);
    }
}

/* `work` holds a row of vectors for each point of the vertical transform. These are the lines of
 * the horizontal one, and those of the vertical one, in the spectra, the work and the patches. */
#define WORK_PITCH(patches) ((((patches)->count * (patches)->width + POINTS - 1) | 1) * LANES)
#define SPECTRA_ROWS(s) ((Lines){(s).data, POINTS * (s).point_step, LANES, (s).point_step})
#define WORK_ROWS(p) ((Lines){work, WORK_PITCH(p), (p)->width * LANES, LANES})
#define WORK_COLUMNS(p) ((Lines){work, LANES, (p)->width * LANES, WORK_PITCH(p)})
#define PATCH_COLUMNS(p) ((Lines){(p)->data, LANES, (p)->step, (p)->pitch})

static void transform_input(Transformed to, const Patches *from, real *work)
{
    /* Neighbouring patches overlap, and share the vertical transforms of their columns. */
    transform(SPREAD, POINTS, (Lines){work, 0, LANES, WORK_PITCH(from)},
              (Lines){from->data, 0, LANES, from->pitch}, 1,
              (from->count - 1) * from->width + POINTS, (vec){0});
    transform(SPREAD, POINTS, SPECTRA_ROWS(to), WORK_ROWS(from), POINTS, from->count, (vec){0});
}

static void transform_filter(Transformed to, const Patches *from, real *work)
{
    transform_any(EVALUATE, from->height, WORK_COLUMNS(from), PATCH_COLUMNS(from), from->width,
                  from->count, (vec){0});
    transform_any(EVALUATE, from->width, SPECTRA_ROWS(to), WORK_ROWS(from), POINTS, from->count,
                  (vec){0});
}

INLINE real largest_lane(vec v)
{
    real largest = v[0];
    UNROLLED for (int i = 1; i < LANES; i++) largest = MAX(largest, v[i]);
    return largest;
}

static real transform_output(const Patches *to, Transformed from, const real *bias, real *work)
{
    const vec peak = transform_any(COLLECT_AND_WATCH, to->width, WORK_ROWS(to), SPECTRA_ROWS(from),
                                   POINTS, to->count, (vec){0});
    transform_any(COLLECT_AND_ADD, to->height, PATCH_COLUMNS(to), WORK_COLUMNS(to), to->width,
                  to->count, bias ? vec_load(bias) : (vec){0});
    return largest_lane(peak);
}

INLINE void raise_loudness(real *loudness, const vec rows[QUAD])
{
    vec peak = vec_abs(rows[0]);
    UNROLLED for (int i = 1; i < QUAD; i++) peak = vec_max(peak, vec_abs(rows[i]));
#define PICK_OTHER_HALF(i) ((i) ^ LANES / 2)
#define PICK_OTHER_QUAD(i) (((i) ^ QUAD) % LANES)
    if (LANES > 2 * QUAD) peak = vec_max(peak, SHUFFLE(peak, peak, PICK_OTHER_HALF));
    if (LANES > QUAD) peak = vec_max(peak, SHUFFLE(peak, peak, PICK_OTHER_QUAD));
    peak = vec_max(peak, vec_load_quads(loudness, 0));
    memcpy(loudness, &peak, sizeof(quad));
}

static void load(real *vectors, idx pitch, const real *image, idx plane_step, const View *given,
                 real *loudness)
{
    const View view = *given;
    for (idx y = 0; y < view.rows; y++, vectors += pitch) {
        const int inside = view.y_begin <= y && y < view.y_end;
        for (idx x = 0; x < view.columns; x++) {
            if (inside && x == view.x_begin && (x = view.x_end) == view.columns) break;
            vec_store(vectors + x * LANES, (vec){0});
        }
        if (!inside) continue;
        const real *row = image + view.first + (y - view.y_begin) * view.row_step;
        for (idx next = view.x_begin; next < view.x_end; next += QUAD) {
            const idx x = MIN(next, view.x_end - QUAD);
            vec v[QUAD];
            UNROLLED for (int i = 0; i < QUAD; i++)
                v[i] = vec_load_quads(row + (x - view.x_begin) + i * plane_step, QUAD * plane_step);
            if (loudness) raise_loudness(loudness + y * view.columns + x, v);
            vec_transpose_quads(v);
            UNROLLED for (int i = 0; i < QUAD; i++) vec_store(vectors + (x + i) * LANES, v[i]);
        }
    }
}

static real store(const real *vectors, idx pitch, real *image, idx plane_step, const View *given)
{
    const View view = *given;
    vec peak = {0}, zero = {0}; /* `zero` turns NaN at anything that is not finite */
    for (idx y = view.y_begin; y < view.y_end; y++) {
        real *row = image + view.first + (y - view.y_begin) * view.row_step;
        for (idx next = view.x_begin; next < view.x_end; next += QUAD) {
            const idx x = MIN(next, view.x_end - QUAD);
            vec v[QUAD], size = {0};
            UNROLLED for (int i = 0; i < QUAD; i++) {
                v[i] = vec_load(vectors + y * pitch + (x + i) * LANES);
                size = i ? size + vec_abs(v[i]) : vec_abs(v[i]);
            }
            peak = vec_max(peak, size);
            zero = vec_fma(size, (vec){0}, zero);
            vec_store_columns(row + (x - view.x_begin), plane_step, v);
        }
    }
    return vec_any((ivec)(zero != 0)) ? (real)INFINITY : largest_lane(peak) / QUAD;
}

/* `next_b` is this tile's share of the next point's b, to be prefetched. The lanes of a that have
 * a bit in `idle` may be left out. */
INLINE void point_tile(const int rows, const int vectors, const int transposed, const unsigned idle,
                       real *c, idx c_group, const real *a, idx a_group, idx row, const real *b,
                       idx b_group, idx next_b, idx depth, int add)
{
    const real *from[TILE_ROWS];
    vec sum[TILE_ROWS][MAX_TILE_VECTORS];
    clear_tile(rows, vectors, sum);
    c += row * LANES;
    UNROLLED for (int j = 0; j < vectors; j++)
        for (int i = 0; i < rows * LANES; i += 64 / sizeof(real))
            __builtin_prefetch(c + j * c_group + i, 1);
    if (transposed) {
        UNROLLED for (int i = 0; i < rows; i++)
            from[i] = a + (size_t)(row + i) / LANES * a_group + (size_t)(row + i) % LANES;
        for (idx at = 0; at < depth * LANES; at += LANES)
            multiply_step(rows, vectors, sum, from, at, b + at, b_group);
    } else {
        a += row * LANES;
        for (; depth >= LANES; depth -= LANES, a += a_group, b += LANES * LANES) {
            UNROLLED for (int i = 0; i < rows; i++) from[i] = a + i * LANES;
            UNROLLED for (int j = 0; j < vectors; j++) __builtin_prefetch(b + j * b_group + next_b);
            UNROLLED for (int k = 0; k < LANES; k++)
                if (!(idle >> k & 1))
                    multiply_step(rows, vectors, sum, from, k, b + k * LANES, b_group);
        }
        UNROLLED for (int i = 0; i < rows; i++) from[i] = a + i * LANES;
        for (idx k = 0; k < depth; k++)
            multiply_step(rows, vectors, sum, from, k, b + k * LANES, b_group);
    }
    if (add)
        UNROLLED for (int j = 0; j < vectors; j++)
            UNROLLED for (int i = 0; i < rows; i++)
                sum[i][j] += vec_load(c + j * c_group + i * LANES);
    UNROLLED for (int j = 0; j < vectors; j++)
        UNROLLED for (int i = 0; i < rows; i++) vec_store(c + j * c_group + i * LANES, sum[i][j]);
}

typedef struct {
    Transformed c, a, b;
    idx rows, groups, depth;
    int add;
} Operands;

/* `points` has a bit for each point to do. */
INLINE void multiply_points(const int transposed, const unsigned idle, const Operands o,
                            uint64_t points)
{
    enum { LINE = 64 / sizeof(real), RUN = 128 }; /* a longer sum drifts too far */
    for (; points; points &= points - 1)
        for (idx k = 0, point = __builtin_ctzll(points); k < o.depth; k += RUN) {
            real *c = o.c.data + point * o.c.point_step;
            const real *a = o.a.data + point * o.a.point_step
                            + (transposed ? k * LANES : k / LANES * o.a.group_step);
            const real *b = o.b.data + point * o.b.point_step + k * LANES;
            for (idx group = 0; group < o.groups; group += TILE_VECTORS)
                for (idx row = 0, line = 0, height; row < o.rows; row += height, line += LINE) {
                    height = tile_height(o.rows - row);
#define TILE(rows, vectors)                                                                    \
    point_tile(rows, vectors, transposed, idle, c + group * o.c.group_step, o.c.group_step, a, \
               o.a.group_step, row, b + group * o.b.group_step, o.b.group_step,                \
               o.b.point_step + line % (LANES * LANES), MIN(RUN, o.depth - k), o.add || k)
#define STEP(rows) if (group + 1 < o.groups) TILE(rows, 2); else TILE(rows, 1)
                    WITH_TILE_HEIGHT(height, STEP)
                }
        }
}

#define ALL_POINTS (UINT64_MAX >> (64 - POINTS * POINTS))
#define LAST_ROW (ALL_POINTS ^ ALL_POINTS >> POINTS)
#define LAST_COLUMN (ALL_POINTS / ((1 << POINTS) - 1) << (POINTS - 1))

/* The lanes that a stride of 2 leaves idle: along the inner axis, and along the outer of two. */
enum { ODD_LANES = 0xaaaa % (1 << LANES), ODD_PAIRS = 0xcccc % (1 << LANES) };

NOINLINE void on_all_lanes(const Operands *o, uint64_t at) { multiply_points(0, 0, *o, at); }
NOINLINE void on_evens(const Operands *o, uint64_t at) { multiply_points(0, ODD_LANES, *o, at); }
NOINLINE void on_pairs(const Operands *o, uint64_t at) { multiply_points(0, ODD_PAIRS, *o, at); }

INLINE uint64_t points_without(unsigned lanes, Idle idle)
{
    return (idle.last_row == lanes ? LAST_ROW : 0) | (idle.last_column == lanes ? LAST_COLUMN : 0);
}

static void multiply(Transformed c, Transformed a, Transformed b, idx rows, idx groups, idx depth, Idle idle,
                     int add)
{
    const Operands o = {c, a, b, rows, groups, depth, add};
    const uint64_t evens = points_without(ODD_LANES, idle);
    const uint64_t pairs = LANES > 2 ? points_without(ODD_PAIRS, idle) & ~evens : 0;
    on_all_lanes(&o, ALL_POINTS & ~evens & ~pairs);
    if (evens) on_evens(&o, evens);
    if (pairs) on_pairs(&o, pairs);
}

static void multiply_transposed(Transformed c, Transformed a, Transformed b, idx rows, idx groups, idx depth,
                                int add)
{
    multiply_points(1, 0, (Operands){c, a, b, rows, groups, depth, add}, ALL_POINTS);
}

/* The largest of sign * x, for x of at least 0. */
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

static real loudest(const real *loudness, idx pitch, idx rows, idx columns)
{
    return extreme(1, loudness, pitch, rows, columns);
}

static real quietest(const real *loudness, idx pitch, idx rows, idx columns)
{
    return extreme(-1, loudness, pitch, rows, columns);
}

static void peaks(real *peak, const real *x, idx step, idx count, idx length)
{
    for (idx j = 0; j < length; j += LANES) {
        vec largest = {0}, zero = {0};
        for (idx i = 0; i < count; i++) {
            const vec v = vec_load(x + i * step + j);
            largest = vec_max(largest, vec_abs(v));
            zero += v * 0;
        }
        vec_store(peak + j, largest + zero);
    }
}

KERNELS(WinogradKernels, winograd_kernels) = {
    load, store, transform_input, transform_filter, transform_output, multiply, multiply_transposed, loudest, quietest,
    peaks};
