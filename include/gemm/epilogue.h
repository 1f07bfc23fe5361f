/* The one definition of gemm.h's Epilogue. The micro-kernel applies it to its accumulators, and
 * `activate` to results that are already in memory. A new step is a field there and a line here. */
#ifndef THNN_EPILOGUE_H
#define THNN_EPILOGUE_H

#include "gemm/gemm.h"
#include "simd/partial.h"

#define EACH_ROW UNROLLED for (int i = 0; i < rows; i++)

/* The elements of a per-channel array that belong to n columns of a row. */
INLINE vec by_channel(const Epilogue *e, const real *array, idx row, idx column, const idx n)
{
    return e->by_column ? vec_load_some(array + column, n) : vec_splat(array[row]);
}

INLINE int has_steps(const Epilogue *e) { return e->bias || e->residual || e->slopes || e->clips; }

/* y[i] holds n columns of row `row + i`. They start at `column`, and at offset `at` in their row. */
INLINE void apply_epilogue(const int rows, vec *y, const Epilogue *e, idx row, idx column, idx at,
                           const idx n)
{
    if (e->bias) EACH_ROW y[i] += by_channel(e, e->bias, row + i, column, n);
    if (e->residual)
        EACH_ROW y[i] += vec_load_some(e->residual + (row + i) * e->residual_row + at, n);
    if (e->slopes) EACH_ROW {
        const vec sloped = y[i] * by_channel(e, e->slopes, row + i, column, n);
        y[i] = vec_select(y[i] > 0, y[i], sloped);
    }
    if (e->clips) EACH_ROW y[i] = vec_min(vec_splat(e->high), vec_max(vec_splat(e->low), y[i]));
}

#endif
