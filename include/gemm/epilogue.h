/* The one definition of gemm.h's Epilogue, for any kernel that stores results.
 *
 * A kernel calls apply_early_steps on its sums and stores them. Then, if has_late_steps, it calls
 * apply_late_steps on what it has stored, a few kilobytes at a time while they are in L1. */
#ifndef THNN_EPILOGUE_H
#define THNN_EPILOGUE_H

#include "gemm/gemm.h"
#include "simd/partial.h"
#include "simd/vec_activations.h"

/* No instruction set's tile is higher or wider than this. */
enum { MOST_ROWS = 8, MOST_VECTORS = 4 };

/* The sums of a tile. Wherever it is used, `rows` and `vectors` are constants, so that the loops
 * below unroll and the sums are registers. Each vector holds n columns. */
typedef vec TileSums[MOST_ROWS][MOST_VECTORS];

#define EACH_ROW UNROLLED for (int i = 0; i < rows; i++)
#define EACH_VECTOR UNROLLED for (int j = 0; j < vectors; j++)
#define EACH_SUM EACH_ROW EACH_VECTOR

#define RARELY(condition) __builtin_expect(!!(condition), 0)

/* Sets each sum to `formula`, in which x stands for its channels' elements of `array`. */
#define WITH_CHANNELS(array, formula)                                   \
    {                                                                   \
        const real *first = (array) + (by_column ? column : row);       \
        OPAQUE(first);                                                  \
        if (by_column)                                                  \
            EACH_VECTOR {                                               \
                const vec x = vec_load_some(first + j * LANES, n);      \
                EACH_ROW y[i][j] = (formula);                           \
            }                                                           \
        else                                                            \
            EACH_ROW EACH_VECTOR {                                      \
                const vec x = vec_splat(first[i]);                      \
                y[i][j] = (formula);                                    \
            }                                                           \
    }

INLINE void add_residual(const int rows, const int vectors, const idx n, TileSums y,
                         const Epilogue *e, idx row, const Indirection *at)
{
    const real *residual = e->residual + row * e->residual_row;
    EACH_ROW {
        OPAQUE(residual);
        EACH_VECTOR y[i][j] += vec_load_some(residual + at[j].c, n);
        residual += e->residual_row;
    }
}

/* As apply_early_steps, for a caller that may know e->by_column as a constant. */
INLINE void apply_early_steps_by(const int by_column, const int rows, const int vectors,
                                 const idx n, TileSums y, const Epilogue *e, idx row, idx column,
                                 const Indirection *at)
{
    if (RARELY(e->scale)) WITH_CHANNELS(e->scale, y[i][j] * x)
    if (!RARELY(!e->bias)) WITH_CHANNELS(e->bias, y[i][j] + x)
    if (RARELY(e->residual) && !e->residual_after) add_residual(rows, vectors, n, y, e, row, at);
    OPAQUE(e);
    if (RARELY(e->slopes)) WITH_CHANNELS(e->slopes, vec_select(y[i][j] > 0, y[i][j], y[i][j] * x))
    if (e->clips) {
        EACH_SUM y[i][j] = vec_max(vec_splat(e->low), y[i][j]);
        if (e->high != INFINITY) EACH_SUM y[i][j] = vec_min(vec_splat(e->high), y[i][j]);
    }
    if (RARELY(e->activation == ACTIVATION_HARD_SWISH)) EACH_SUM y[i][j] = vec_hard_swish(y[i][j]);
}

/* The tile starts at this row and column, and its vector j lies at at[j].c in a row. */
INLINE void apply_early_steps(const int rows, const int vectors, const idx n, TileSums y,
                              const Epilogue *e, idx row, idx column, const Indirection *at)
{
    apply_early_steps_by(e->by_column, rows, vectors, n, y, e, row, column, at);
}

/* The late steps that follow the activation. */
INLINE void apply_output_steps(const int by_column, const int rows, const int vectors, const idx n,
                               TileSums y, const Epilogue *e, idx row, idx column,
                               const Indirection *at)
{
    if (e->output_scale) WITH_CHANNELS(e->output_scale, y[i][j] * x)
    if (e->output_bias) WITH_CHANNELS(e->output_bias, y[i][j] + x)
    if (e->residual && e->residual_after) add_residual(rows, vectors, n, y, e, row, at);
}

/* Results in memory: `rows` runs of `columns` neighbours. Run i starts at y + y_rows[i], or without
 * that table at y + i * y_row. To the epilogue, the first result is at this row and column, and
 * lies `offset` elements into its row. */
typedef struct {
    real *y;
    const idx *y_rows;
    idx y_row, rows, columns;
    idx row, column, offset;
} ResultStrip;

INLINE real *strip_row(const ResultStrip *s, idx i)
{
    return s->y + (s->y_rows ? s->y_rows[i] : i * s->y_row);
}

INLINE void map_strip(vec (*const function)(vec), ResultStrip s)
{
    if (!s.y_rows && s.y_row == s.columns) s.columns *= s.rows, s.rows = 1;
    for (idx i = 0, j; i < s.rows; i++) {
        real *y = strip_row(&s, i);
        for (j = 0; j + LANES <= s.columns; j += LANES) vec_store(y + j, function(vec_load(y + j)));
        if (j < s.columns)
            vec_store_first(y + j, function(vec_load_first(y + j, s.columns - j)), s.columns - j);
    }
}

/* The steps after the activation, for n results at `to`. */
INLINE void finish_vector(real *to, const idx n, const Epilogue *e, idx row, idx column, idx offset)
{
    TileSums y;
    y[0][0] = vec_load_some(to, n);
    apply_output_steps(e->by_column, 1, 1, n, y, e, row, column, &(Indirection){.c = offset});
    vec_store_some(to, y[0][0], n);
}

__attribute__((unused))
NOINLINE void apply_late_steps(const Epilogue *given, const ResultStrip *strip)
{
    const Epilogue e = *given;
    const ResultStrip s = *strip;
    switch (e.activation) {
    case ACTIVATION_NONE: case ACTIVATION_HARD_SWISH: break;
    case ACTIVATION_SIGMOID: map_strip(vec_sigmoid, s); break;
    case ACTIVATION_SILU: map_strip(vec_silu, s); break;
    case ACTIVATION_GELU: map_strip(vec_gelu, s); break;
    case ACTIVATION_GELU_TANH: map_strip(vec_gelu_tanh, s); break;
    case ACTIVATION_TANH: map_strip(vec_tanh, s); break;
    case ACTIVATION_MISH: map_strip(vec_mish, s); break;
    }
    if (!has_output_steps(&e)) return;
    for (idx i = 0, j; i < s.rows; i++) {
        real *y = strip_row(&s, i);
        for (j = 0; j + LANES <= s.columns; j += LANES)
            finish_vector(y + j, LANES, &e, s.row + i, s.column + j, s.offset + j);
        if (j < s.columns)
            finish_vector(y + j, s.columns - j, &e, s.row + i, s.column + j, s.offset + j);
    }
}

#endif
