#include "pool/gathered.h"
#include "simd/partial.h"

enum {
    STORE_AHEAD = 128, /* How far to prefetch the outputs, in elements. */
    FEWEST_TALL = 8,   /* From so many rows on, a window is pooled down its columns first. */
};

typedef struct {
    vec value;
    ivec index;
} Argmax;

INLINE Argmax higher(Argmax best, Argmax later)
{
    const choice wins = vec_above(later.value, best.value) | vec_is_nan(later.value);
    return (Argmax){vec_choose(wins, later.value, best.value),
                    (ivec)vec_choose(wins, (vec)later.index, (vec)best.index)};
}

/* Takes `taps` taps of each window's row, from tap `first` on, out of one quad per window.
 * They lie `spacing` apart in it: that is the dilation, or QUAD if a quad gives only one tap. */
INLINE Argmax take_quad(Argmax best, const real *row, const idx at[LANES], idx first, idx dilation,
                        const int spacing, const int taps, const int begins)
{
    vec tap[QUAD];
    if (spacing * (taps - 1) < 2) {
        vec_gather_neighbours(tap, row + first * dilation, at);
    } else {
        UNROLLED for (int q = 0; q < QUAD; q++)
            tap[q] = vec_gather_quads(row + first * dilation, at + q);
        vec_transpose_quads(tap);
    }
    UNROLLED for (int q = 0; q < taps; q++) {
        const Argmax later = {tap[q * spacing], (ivec){0} + (ireal)((first + q) * dilation)};
        best = begins && q == 0 ? later : higher(best, later);
    }
    return best;
}

INLINE void prefetch_row(const WindowList *w, const real *row, const idx at[LANES])
{
    __builtin_prefetch(row + w->ahead + at[0]);
    __builtin_prefetch(row + w->ahead + at[LANES / 2]);
}

/* Pools windows whose rows are `taps` neighbours in one quad. It goes down their columns first, so
 * it transposes once and not in every row. Returns 0, with no result, if their quads add up to NaN,
 * which is the cheapest way to find one. */
INLINE int pool_columns(Argmax *best, const WindowList *w, const real *x, const idx at[LANES],
                        const int taps)
{
    vec value[QUAD], offset[QUAD], total = {0};
    UNROLLED for (int q = 0; q < QUAD; q++)
        value[q] = vec_splat(-__builtin_inf()), offset[q] = (vec){0};
    for (idx number = 0; number < w->rows; number++) {
        const real *row = x + w->offsets[number];
        const vec here = (vec)((ivec){0} + w->offsets[number]);
        vec sum = {0};
        prefetch_row(w, row, at);
        UNROLLED for (int q = 0; q < QUAD; q++) {
            const vec later = vec_gather_quads(row, at + q);
            sum = q ? sum + later : later;
            offset[q] = vec_choose(vec_above(later, value[q]), here, offset[q]);
            value[q] = vec_max(later, value[q]);
        }
        total += sum;
    }
    if (vec_any((ivec)(total != total))) return 0;
    vec_transpose_quads(value), vec_transpose_quads(offset);
    *best = (Argmax){value[0], (ivec)offset[0]};
    UNROLLED for (int q = 1; q < taps; q++) {
        const ivec index = (ivec)offset[q] + q;
        const ivec wins = (ivec)(value[q] > best->value)
                          | ((ivec)(value[q] == best->value) & (index < best->index));
        best->value = vec_select(wins, value[q], best->value);
        best->index = (ivec)vec_select(wins, (vec)index, (vec)best->index);
    }
    return 1;
}

/* One row of each window: whole quads of taps if it is `wide`, and then `rest` taps. */
INLINE Argmax window_row(const WindowList *w, const real *x, const idx at[LANES], idx number,
                         const int spacing, const int wide, const int rest)
{
    const int group = QUAD / spacing;
    const idx dilation = spacing < QUAD ? spacing : w->dilation, last = wide ? w->taps - rest : 0;
    const real *row = x + w->offsets[number];
    Argmax best = {0};
    prefetch_row(w, row, at);
    if (wide) best = take_quad(best, row, at, 0, dilation, spacing, group, 1);
    for (idx j = group; j < last; j += group)
        best = take_quad(best, row, at, j, dilation, spacing, group, 0);
    best = take_quad(best, row, at, last, dilation, spacing, rest, !wide);
    best.index += (ireal)w->offsets[number];
    return best;
}

/* `rows` is w.rows as a constant, or 0. */
INLINE void pool_windows(real *y, idx *indices, const real *x, idx position, const WindowList w,
                         idx count, const int rows, const int spacing, const int wide,
                         const int rest)
{
    for (idx next = 0; next < count; next += LANES) {
        const idx i = MIN(next, count - LANES);
        idx at[LANES];
        UNROLLED for (int lane = 0; lane < LANES; lane++) at[lane] = w.starts[i + lane];
        Argmax best;
        if (wide || rest < 3 || w.rows < FEWEST_TALL || !pool_columns(&best, &w, x, at, rest)) {
            best = window_row(&w, x, at, 0, spacing, wide, rest);
            UNROLLED for (int row = 1; row < rows; row++)
                best = higher(best, window_row(&w, x, at, row, spacing, wide, rest));
            for (idx row = 1; !rows && row < w.rows; row++)
                best = higher(best, window_row(&w, x, at, row, spacing, wide, rest));
        }
        int32_t __attribute__((vector_size(LANES * sizeof(int32_t)))) positions;
        memcpy(&positions, w.positions + i, sizeof positions);
        best.index += __builtin_convertvector(positions, ivec) + (ireal)position;
        __builtin_prefetch(y + i + STORE_AHEAD, 1);
        __builtin_prefetch(indices + i + STORE_AHEAD, 1);
        vec_store(y + i, best.value);
        store_indices(indices + i, best.index, LANES);
    }
}

static void pool_list(real *y, idx *indices, const real *x, idx position, const WindowList *w,
                      idx count)
{
    const int spacing = w->dilation <= 2 ? w->dilation : QUAD, group = QUAD / spacing;
    const int wide = w->taps > group, rest = (w->taps - 1) % group + 1;
#define POOL(...) pool_windows(y, indices, x, position, *w, count, __VA_ARGS__)
#define IF_SHAPE(SPACING, REST)               \
    if (spacing == SPACING && rest == REST) { \
        if (wide)                             \
            POOL(0, SPACING, 1, REST);        \
        else if (REST == 2 && w->rows == 4)   \
            POOL(4, SPACING, 0, REST);        \
        else                                  \
            POOL(0, SPACING, 0, REST);        \
    }
    IF_SHAPE(1, 1) IF_SHAPE(1, 2) IF_SHAPE(2, 1)
#if QUAD == 4
    IF_SHAPE(1, 3) IF_SHAPE(1, 4) IF_SHAPE(2, 2) IF_SHAPE(4, 1)
#endif
}

KERNELS(GatheredKernels, gathered_kernels) = {LANES, pool_list};
