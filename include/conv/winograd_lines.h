/* Winograd's transforms along one axis. Their matrices come from the Toom-Cook construction, which
 * evaluates polynomials at a few points and interpolates the products. A point and its negative
 * share the sums of the even and of the odd terms, which halves the work. */
#ifndef THNN_WINOGRAD_LINES_H
#define THNN_WINOGRAD_LINES_H

#include <math.h>

#include "conv/winograd.h"
#include "gemm/epilogue.h"

/* The points are 0, then a few pairs of a root and its negative, then infinity. */
#define POINTS WINOGRAD_POINTS
enum { MOST_POINTS = WINOGRAD_MOST_POINTS, MOST_PAIRS = MOST_POINTS / 2 - 1 };
#define PAIRS (points / 2 - 1)
static const double ROOTS[][4] = {
    {1}, {M_SQRT1_2, M_SQRT2}, {1, 0.5, 2}, {0.8125, 1.25, 0.4375, 2.25}};
static const double SQUARES[][4] = {
    {1}, {0.5, 2}, {1, 0.25, 4}, {0.66015625, 1.5625, 0.19140625, 5.0625}};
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

/* The magnitudes at the first pair of points are a cheap sample of the size of a line's terms. */
INLINE vec term_of(const vec *line) { return vec_max(vec_abs(line[1]), vec_abs(line[2])); }

/* These two move n vectors that lie `step` apart. A running pointer leaves the compiler no offsets
 * to keep, for which it has too few registers. */
INLINE void load_line(const int n, vec *line, const real *from, idx step)
{
    UNROLLED for (int e = 0; e < n; e++, from += step) {
        OPAQUE(from);
        line[e] = vec_held(vec_load(from));
    }
}

INLINE void store_line(const int n, real *to, idx step, const vec *line)
{
    UNROLLED for (int e = 0; e < n; e++, to += step) {
        OPAQUE(to);
        vec_store(to, line[e]);
    }
}

/* Where the lines of one pass lie: element e of line (i, j) is at
 * data + i * outer + j * inner + e * step. */
typedef struct {
    real *data;
    idx outer, inner, step;
} Lines;

/* Transforms outer x inner lines. An output transform returns `largest`, raised to their terms. */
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
            load_line(inputs, in, source, from.step);
            if (kind == INPUT_TRANSFORM) {
                input_transform_line(points, out, in);
            } else if (kind == FILTER_TRANSFORM) {
                filter_transform_line(points, out, in, n);
            } else {
                output_transform_line(points, out, in, n);
                largest = vec_max(largest, term_of(in));
            }
            store_line(outputs, target, to.step, out);
        }
    }
    return largest;
}

/* Does `statement(n)` with n a constant, which is at most `most`. */
#define LENGTH(n, most, statement) case n: if (n <= most) statement(MIN(n, most)); break;
#define WITH_CONSTANT(n, most, statement)                                                \
    switch (n) {                                                                         \
        LENGTH(1, most, statement) LENGTH(2, most, statement) LENGTH(3, most, statement) \
        LENGTH(4, most, statement) LENGTH(5, most, statement) LENGTH(6, most, statement) \
        LENGTH(7, most, statement) LENGTH(8, most, statement)                            \
    }

/* Calls function(points, ...) with the rows of points as a constant. */
#define WITH_ROWS(rows, function, ...) \
    ((rows) == POINTS ? function(POINTS, __VA_ARGS__) : function(MOST_POINTS, __VA_ARGS__))

/* A 2-D transform is a vertical and a horizontal pass. Those of the tiles meet on the stack, where
 * they take a group of channel blocks at a time. */
enum { GROUP = 256 / sizeof(vec), LINE_VECTORS = 64 / sizeof(vec) };

/* The lines of the horizontal pass over a row of transformed patches. */
#define TRANSFORMED_ROWS(t) \
    ((Lines){(t).data, POINTS * (t).point_step, (t).item_step, (t).point_step})

#endif
