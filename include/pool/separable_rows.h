/* What the parts of separable.c share. */
#ifndef THNN_SEPARABLE_ROWS_H
#define THNN_SEPARABLE_ROWS_H

#include "pool/separable.h"
#include "simd/summation.h"

enum {
    AHEAD = 1024 / sizeof(real), /* How far to prefetch along a stream. */
    LINE = 64 / sizeof(real),
    BAND_ROWS = 32, /* So many rows stay in L1 while vector after vector moves down them. */
    MOST_SHORT = 7, /* The most vectors in a row that counts as short. */
};

/* A function of `count` vectors from column i on finds vector v of the row at p at AT(p). Each
 * vector has n lanes in use. The last one lies `back` columns early, so that it ends in the row. */
#define EACH_VECTOR UNROLLED for (int v = 0; v < count; v++)
#define AT(p) ((p) + i + v * LANES - (v == count - 1 ? back : 0))

/* Covers `width` columns by calls of function(..., i, back, count, n), each for up to four vectors.
 * The last call may overlap the one before it. */
#define ACROSS_COLUMNS(width, function, ...)                                                  \
    do {                                                                                      \
        idx i = 0;                                                                            \
        for (; i + 4 * LANES <= width; i += 4 * LANES) function(__VA_ARGS__, i, 0, 4, LANES); \
        if (i + LANES < width && width >= 2 * LANES)                                          \
            function(__VA_ARGS__, MIN(i, width - 2 * LANES), 0, 2, LANES), i += 2 * LANES;    \
        if (width < LANES) function(__VA_ARGS__, 0, 0, 1, width);                             \
        else for (; i < width; i += LANES)                                                    \
            function(__VA_ARGS__, MIN(i, width - LANES), 0, 1, LANES);                        \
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

INLINE int has_weights(const RowWindows *w, const PassOperation op)
{
    return op == PASS_WEIGHTED_SUM || (op == PASS_COPIED_SUM && w->weight);
}

/* A sum becomes sum * weight + bias. These stay in registers while a kernel goes down the rows. */
typedef struct {
    vec weight[4], bias[4];
} Scaling;

INLINE Scaling scaling_at(const RowWindows *w, const PassOperation op, idx i, idx back,
                          const int count, const idx n)
{
    Scaling s;
    if (has_weights(w, op)) {
        EACH_VECTOR s.weight[v] = vec_load_some(AT(w->weight), n);
        EACH_VECTOR s.bias[v] = vec_load_some(AT(w->bias), n);
    } else {
        EACH_VECTOR s.weight[v] = vec_splat(w->factor), s.bias[v] = vec_splat(w->shift);
    }
    return s;
}

/* The epilogue: scales the results of one window, and stores them in the row at y. It prefetches
 * `ahead` elements further on than usual. Without a Scaling, it finds one in `w`. */
INLINE void store_results(const RowWindows *w, real *y, idx ahead, vec result[4], const Scaling *s,
                          const PassOperation op, idx i, idx back, const int count, const idx n)
{
    if (is_sum(op) && s) {
        EACH_VECTOR result[v] = vec_fma(result[v], s->weight[v], s->bias[v]);
    } else if (has_weights(w, op)) {
        EACH_VECTOR result[v] = vec_fma(result[v], vec_load_some(AT(w->weight), n),
                                        vec_load_some(AT(w->bias), n));
    } else if (is_sum(op)) {
        EACH_VECTOR result[v] = vec_fma(result[v], vec_splat(w->factor), vec_splat(w->shift));
    }
    idx copies = op == PASS_COPIED_SUM ? w->copies : 1;
    do {
        prefetch_vectors(y + i + w->y_ahead + ahead, count);
        EACH_VECTOR vec_store_some(AT(y), result[v], n);
        y += w->copy_step;
    } while (--copies);
}

#define TAP(j) vec_load_some(AT(x + (j) * w->tap_step), n)

/* Pools the window that starts at x to the row at y. */
INLINE void pool_window(const RowWindows *w, const real *x, real *y, const Scaling *scaling,
                        const idx taps, const PassOperation op, idx i, idx back, const int count,
                        const idx n)
{
    vec result[4];
    prefetch_vectors(x + i + w->x_ahead, count);
    if (count == 4 && w->fetches_two) prefetch_vectors(x + i + w->x_ahead - w->tap_step, count);
    EACH_VECTOR result[v] = TAP(0);
    EACH_LATER_TAP(j) EACH_VECTOR result[v] = join(result[v], TAP(j), op);
    store_results(w, y, 0, result, scaling, op, i, back, count, n);
}

/* Where the matrices are channels, each one's weight and bias are its factor and shift. */
INLINE void take_factor(RowWindows *w, const PoolPass *p, idx matrix)
{
    if (p->weight && !p->columns.z)
        w->factor = p->weight[matrix * p->matrices.z], w->shift = p->bias[matrix * p->matrices.z];
}

/* Moves w through the matrices of a pass. */
#define EACH_MATRIX(w, p)                                                \
    for (idx m = 0; m < p->matrices.count && (take_factor(&w, p, m), 1); \
         m++, w.x += p->matrices.x, w.y += p->matrices.y)

#endif
