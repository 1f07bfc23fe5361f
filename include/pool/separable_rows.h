/* What the parts of separable.c share. */
#ifndef THNN_SEPARABLE_ROWS_H
#define THNN_SEPARABLE_ROWS_H

#include "pool/separable.h"
#include "simd/summation.h"

enum {
    AHEAD = 1024 / sizeof(real), /* How far to prefetch along a stream. */
    LINE = 64 / sizeof(real),
    BAND_ROWS = 32,      /* So many rows stay in L1 while vector after vector moves down them. */
    MOST_SHORT = 7,      /* The most vectors in a row that counts as short. */
    LONGEST_DIRECT = 32, /* A longer sum is compensated. */
};

/* A function of `count` vectors from column i on finds vector v of the row at p at AT(p). Each
 * vector has n lanes in use. */
#define EACH_VECTOR UNROLLED for (int v = 0; v < count; v++)
#define AT(p) ((p) + i + v * LANES)

/* Covers `width` columns by calls of function(..., i, count, n), each for up to four vectors. The
 * last call may overlap the one before it. */
#define ACROSS_COLUMNS(width, function, ...)                                                       \
    do {                                                                                           \
        idx i = 0;                                                                                 \
        for (; i + 4 * LANES <= width; i += 4 * LANES) function(__VA_ARGS__, i, 4, LANES);         \
        if (i + LANES < width && width >= 2 * LANES)                                               \
            function(__VA_ARGS__, MIN(i, width - 2 * LANES), 2, LANES), i += 2 * LANES;            \
        if (width < LANES) function(__VA_ARGS__, 0, 1, width);                                     \
        else for (; i < width; i += LANES) function(__VA_ARGS__, MIN(i, width - LANES), 1, LANES); \
    } while (0)

/* The windows of one run in one matrix. Each writes a row. */
typedef struct {
    const real *x, *weight, *bias, *origin;
    real *y;
    idx rows, width, x_step, y_step, taps, tap_step, copies, copy_step, gap;
    idx x_ahead, y_ahead; /* How far to prefetch. */
    int fetches_two;      /* The rows are wide, and a window has two or more that are new. */
    real factor, shift;
} RowWindows;

INLINE int is_sum(const PassOperation op) { return op <= PASS_COPIED_SUM; }
INLINE vec neutral(const PassOperation op) { return vec_splat(is_sum(op) ? 0 : -__builtin_inf()); }

/* Setting every bit of a lane makes it a NaN, which vec_max then keeps. */
INLINE vec join(vec a, vec b, const PassOperation op)
{
    return is_sum(op) ? a + b : (vec)((ivec)vec_max(b, a) | (ivec)(b != b));
}

INLINE void prefetch_vectors(const real *p, const int count)
{
    UNROLLED for (int at = 0; at + LINE <= count * LANES; at += LINE) __builtin_prefetch(p + at);
}

#define EACH_LATER_TAP(j) _Pragma("GCC unroll 4") for (idx j = 1; j < taps; j++)

#endif
