/* The part of separable.c that works on keys and scores. */
#include "pool/separable_rows.h"

INLINE ivec is_negative(ivec v) { return v >> (8 * sizeof(ireal) - 1); }

/* For a, b >= 0. Few CPUs have a 64-bit maximum. */
INLINE ivec higher(ivec a, ivec b)
{
    if (sizeof(ireal) == 8) return a - ((a - b) & is_negative(a - b));
    return (ivec)ints_max((ints)a, (ints)b);
}

#define SPACING(op) (op == PASS_SPACED_ARGMAX ? 2 : 1)

/* Loads n columns, and reads nothing past the last of them. */
INLINE vec load_columns(const real *x, const int spacing, const idx n)
{
    if (spacing == 1) return vec_load_some(x, n);
    return vec_evens(vec_load_some(x, MIN(2 * n - 1, LANES)),
                     vec_load_first(x + LANES, MAX(2 * n - 1 - LANES, 0)));
}

/* The argmax of one vector of windows in each iteration, from element i of x and y on. */
INLINE void argmax_along(const RowWindows *w, const real *x, real *y, TileLoop loop,
                         const idx taps, const PassOperation op, idx i, const idx n)
{
#define KEY(j) load_columns(x + (j) * w->tap_step, SPACING(op), n)
#define SCORE(j) (ivec) vec_load_some(x + (j) * w->tap_step + w->gap, n)
    const ireal tap_step = w->origin ? 2 * w->tap_step : 2;
    const ireal advance = w->origin && loop.count > 1 ? 2 * loop.x : 0;
    ivec first_score = (ivec){0} + (IREAL_MAX - 1);
    x += SPACING(op) * i, y += i;
    if (op != PASS_ARGMAX && w->origin)
        first_score -= 2 * (SPACING(op) * LANE_NUMBERS + (ireal)(x - w->origin));
    for (idx r = 0; r < loop.count; r++, x += loop.x, y += loop.y, first_score -= advance) {
        vec best = KEY(0), sum = best;
        ivec score = {0}, offset = {0};
        if (op != PASS_ARGMAX) {
            /* The sum of the taps finds a NaN more cheaply than a comparison of each. Should it be
             * NaN because infinities cancel, the window is merely settled the slow way. */
            __builtin_prefetch(x + (taps - 1) * w->tap_step + 4 * LINE);
            EACH_LATER_TAP(j) {
                offset += tap_step, sum += KEY(j);
                score = (ivec)vec_choose(vec_above(KEY(j), best), (vec)offset, (vec)score);
                best = vec_max(KEY(j), best);
            }
            score = first_score - score - is_negative((ivec)best);
            best = vec_choose(vec_is_nan(sum), -neutral(op), best);
        } else {
            EACH_LATER_TAP(j) best = vec_max(KEY(j), best);
            score = SCORE(0) & (ivec)(KEY(0) == best);
            EACH_LATER_TAP(j) score = higher(score, SCORE(j) & (ivec)(KEY(j) == best));
        }
        vec_store_some(y, best, n), vec_store_some(y + w->gap, (vec)score, n);
    }
}

/* The innermost loop runs along a long row, and down a band of short ones. */
INLINE void argmax_rows(const RowWindows *w, const idx taps, const PassOperation op)
{
    const TileLoop along = {w->width / LANES, SPACING(op) * LANES, LANES};
    const idx done = along.count > MIN(w->rows, MOST_SHORT) ? along.count * LANES : 0;
    for (idx top = 0; top < w->rows; top += BAND_ROWS) {
        const TileLoop down = {MIN(BAND_ROWS, w->rows - top), w->x_step, w->y_step};
        const real *x = w->x + top * down.x;
        real *y = w->y + top * down.y;
        for (idx r = 0; done && r < down.count; r++)
            argmax_along(w, x + r * down.x, y + r * down.y, along, taps, op, 0, LANES);
        if (w->width < LANES) argmax_along(w, x, y, down, taps, op, 0, w->width);
        else for (idx i = done; i < w->width; i += LANES)
            argmax_along(w, x, y, down, taps, op, MIN(i, w->width - LANES), LANES);
    }
}

INLINE void split_argmax(const PoolPass *p, idx m, double per_pixel, ivec *needs_redo, idx i,
                         idx back, const int count, const idx n)
{
    const ireal top = IREAL_MAX - 2 * (p->position + m * p->matrices.z);
    const real *x = p->x + m * p->matrices.x;
    real *y = p->y + m * p->matrices.y;
    idx *indices = p->indices + m * p->matrices.y;
    prefetch_vectors(y + i + AHEAD / 2, count);
    prefetch_vectors((real *)(indices + i + AHEAD / 2), count * sizeof(idx) / sizeof(real));
    EACH_VECTOR {
        const vec key = vec_load_some(AT(x), n);
        const ivec score = (ivec)vec_load_some(AT(x + p->gap), n);
        const ivec sign = -(score & 1) & ~IREAL_MAX;
        ivec index = (top - score) >> 1;
        if (p->spacing > 1) {
            const widened position = __builtin_convertvector(index, widened);
            index = __builtin_convertvector((position + 0.5) * per_pixel, ivec);
        }
        vec_store_some(AT(y), (vec)((ivec)vec_abs(key) | sign), n);
        store_indices(AT(indices), index, n);
        *needs_redo |= (ivec)(key == (real)__builtin_inf());
    }
}

static void store_argmax(PoolPass *given)
{
    const PoolPass p = *given;
    const double per_pixel = 1.0 / p.spacing;
    ivec needs_redo = {0};
    for (idx m = 0; m < p.matrices.count; m++)
        ACROSS_COLUMNS(p.columns.count, split_argmax, &p, m, per_pixel, &needs_redo);
    given->needs_redo |= vec_any(needs_redo);
}
