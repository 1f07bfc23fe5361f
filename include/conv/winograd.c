/* Winograd's transforms. Their matrices come from the Toom-Cook construction, which evaluates
 * polynomials at a few points and interpolates the products. A point and its negative share the
 * sums of the even and of the odd terms, which halves the work. */
#include "conv/winograd.h"

#include <math.h>

#include "simd/vec.h"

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

/* ROOT[pair] to this power. */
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

/* sum + factor * v, without the multiplication if the factor is 1 or -1. */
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

/* The next three functions transform along one axis. Lavin and Gray write them B'd, Gg and A'm.
 * A filter has n taps, and an output tile n values. */

INLINE void input_transform_line(vec *to, const vec *from)
{
    to[0] = polynomial(from, -1);
    to[POINTS - 1] = polynomial(from + 1, -1);
    UNROLLED for (int pair = 0; pair < PAIRS; pair++) {
        const vec even = polynomial(from + 2, pair), odd = polynomial(from + 1, pair);
        to[2 * pair + 1] = add_times(even, ROOT[pair], odd);
        to[2 * pair + 2] = add_times(even, -ROOT[pair], odd);
    }
}

INLINE void filter_transform_line(vec *to, const vec *from, const int n)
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

INLINE void output_transform_line(vec *to, const vec *from, const int n)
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

enum { INPUT, FILTER, OUTPUT_WITH_MAX_ABS, OUTPUT_WITH_BIAS }; /* the kinds of pass */

/* Transforms outer x inner lines. `extra` is the bias to add, or else a running max-abs, which is
 * returned. That watches only the first pair of points, as a cheap sample of the terms' size. */
INLINE vec transform(const int kind, const int n, Lines to, Lines from, idx outer, idx inner,
                     vec extra)
{
    const int inputs = kind == FILTER ? n : POINTS, outputs = kind <= FILTER ? POINTS : n;
    for (idx i = 0; i < outer; i++) {
        const real *source = from.data + i * from.outer;
        real *target = to.data + i * to.outer;
        for (idx j = 0; j < inner; j++, source += from.inner, target += to.inner) {
            vec in[POINTS], out[POINTS];
            UNROLLED for (int e = 0; e < inputs; e++)
                in[e] = vec_load(source + e * from.step);
            if (kind == INPUT)
                input_transform_line(out, in);
            else if (kind == FILTER)
                filter_transform_line(out, in, n);
            else
                output_transform_line(out, in, n);
            if (kind == OUTPUT_WITH_MAX_ABS)
                extra = vec_max(extra, vec_max(vec_abs(in[1]), vec_abs(in[2])));
            UNROLLED for (int e = 0; e < outputs; e++)
                vec_store(target + e * to.step,
                          kind == OUTPUT_WITH_BIAS ? out[e] + extra : out[e]);
        }
    }
    return extra;
}

/* The same for an n that is not a constant. */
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

/* A 2-D transform is a vertical and a horizontal pass, which meet in `work`. That has a row of
 * vectors for each point of the vertical pass. The horizontal pass has the ROWS below as its lines,
 * and the vertical pass the COLUMNS. */
#define WORK_PITCH(patches) ((((patches)->count * (patches)->width + POINTS - 1) | 1) * LANES)
#define TRANSFORMED_ROWS(s) ((Lines){(s).data, POINTS * (s).point_step, LANES, (s).point_step})
#define WORK_ROWS(p) ((Lines){work, WORK_PITCH(p), (p)->width * LANES, LANES})
#define WORK_COLUMNS(p) ((Lines){work, LANES, (p)->width * LANES, WORK_PITCH(p)})
#define PATCH_COLUMNS(p) ((Lines){(p)->data, LANES, (p)->step, (p)->pitch})

static void transform_input(Transformed to, const Patches *from, real *work)
{
    /* Neighbouring patches overlap, and share the vertical transforms of their columns. */
    transform(INPUT, POINTS, (Lines){work, 0, LANES, WORK_PITCH(from)},
              (Lines){from->data, 0, LANES, from->pitch}, 1,
              (from->count - 1) * from->width + POINTS, (vec){0});
    transform(INPUT, POINTS, TRANSFORMED_ROWS(to), WORK_ROWS(from), POINTS, from->count, (vec){0});
}

static void transform_filter(Transformed to, const Patches *from, real *work)
{
    transform_any(FILTER, from->height, WORK_COLUMNS(from), PATCH_COLUMNS(from), from->width,
                  from->count, (vec){0});
    transform_any(FILTER, from->width, TRANSFORMED_ROWS(to), WORK_ROWS(from), POINTS, from->count,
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
    const vec largest = transform_any(OUTPUT_WITH_MAX_ABS, to->width, WORK_ROWS(to),
                                      TRANSFORMED_ROWS(from), POINTS, to->count, (vec){0});
    transform_any(OUTPUT_WITH_BIAS, to->height, PATCH_COLUMNS(to), WORK_COLUMNS(to), to->width,
                  to->count, bias ? vec_load(bias) : (vec){0});
    return largest_lane(largest);
}

/* Raises QUAD elements of max_abs to the largest magnitude at their place in any quad of `rows`. */
INLINE void raise_max_abs(real *max_abs, const vec rows[QUAD])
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

static void load(real *vectors, idx pitch, const real *image, idx plane_step, const View *given,
                 real *max_abs)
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
            if (max_abs) raise_max_abs(max_abs + y * view.columns + x, v);
            vec_transpose_quads(v);
            UNROLLED for (int i = 0; i < QUAD; i++) vec_store(vectors + (x + i) * LANES, v[i]);
        }
    }
}

static real store(const real *vectors, idx pitch, real *image, idx plane_step, const View *given)
{
    const View view = *given;
    vec largest = {0}, zero = {0}; /* `zero` turns NaN at anything that is not finite */
    for (idx y = view.y_begin; y < view.y_end; y++) {
        real *row = image + view.first + (y - view.y_begin) * view.row_step;
        for (idx next = view.x_begin; next < view.x_end; next += QUAD) {
            const idx x = MIN(next, view.x_end - QUAD);
            vec v[QUAD], size = {0};
            UNROLLED for (int i = 0; i < QUAD; i++) {
                v[i] = vec_load(vectors + y * pitch + (x + i) * LANES);
                size = i ? size + vec_abs(v[i]) : vec_abs(v[i]);
            }
            largest = vec_max(largest, size);
            zero = vec_fma(size, (vec){0}, zero);
            vec_store_columns(row + (x - view.x_begin), plane_step, v);
        }
    }
    return vec_any((ivec)(zero != 0)) ? (real)INFINITY : largest_lane(largest) / QUAD;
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
    load, store, transform_input, transform_filter, transform_output,
    max_of_rectangle, min_of_rectangle, max_abs_of_columns};
