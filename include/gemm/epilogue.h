/* The one definition of gemm.h's Epilogue. The micro-kernel applies it to its accumulators, and
 * `activate` to results that are already in memory. A new step is a field there and a line here. */
#ifndef THNN_EPILOGUE_H
#define THNN_EPILOGUE_H

#include "gemm/gemm.h"
#include "simd/partial.h"

/* No instruction set's tile is higher or wider than this. */
enum { MOST_ROWS = 8, MOST_VECTORS = 4 };

/* The sums of a tile. Wherever it is used, `rows` and `vectors` are constants, so that the loops
 * below unroll and the sums are registers. Each vector holds n columns. */
typedef vec TileSums[MOST_ROWS][MOST_VECTORS];

#define EACH_ROW UNROLLED for (int i = 0; i < rows; i++)
#define EACH_VECTOR UNROLLED for (int j = 0; j < vectors; j++)
#define EACH_SUM EACH_ROW EACH_VECTOR

/* An optimisation barrier for one value. Without it GCC recomputes the value inside the loop over
 * the depth, or hoists what depends on it, and runs out of issue slots or of registers. */
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))

/* Sets each sum to `formula`, in which x stands for its channels' elements of `array`. */
#define WITH_CHANNELS(array, formula)                                     \
    if ((array) && e->by_column) {                                        \
        EACH_VECTOR {                                                     \
            const vec x = vec_load_some((array) + column + j * LANES, n); \
            EACH_ROW y[i][j] = (formula);                                 \
        }                                                                 \
    } else if (array) {                                                   \
        EACH_ROW {                                                        \
            const vec x = vec_splat((array)[row + i]);                    \
            EACH_VECTOR y[i][j] = (formula);                              \
        }                                                                 \
    }

INLINE int has_steps(const Epilogue *e) { return e->bias || e->residual || e->slopes || e->clips; }

/* The tile starts at this row and column, and its vector j lies at at[j].c in a row. */
INLINE void apply_epilogue(const int rows, const int vectors, const idx n, TileSums y,
                           const Epilogue *e, idx row, idx column, const Indirection *at)
{
    WITH_CHANNELS(e->bias, y[i][j] + x)
    if (e->residual) {
        const real *residual = e->residual + row * e->residual_row;
        EACH_ROW {
            OPAQUE(residual);
            EACH_VECTOR y[i][j] += vec_load_some(residual + at[j].c, n);
            residual += e->residual_row;
        }
    }
    OPAQUE(e);
    WITH_CHANNELS(e->slopes, vec_select(y[i][j] > 0, y[i][j], y[i][j] * x))
    if (e->clips)
        EACH_SUM y[i][j] = vec_min(vec_splat(e->high), vec_max(vec_splat(e->low), y[i][j]));
}

#endif
