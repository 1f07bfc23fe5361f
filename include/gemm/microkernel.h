/* The register tile behind every matrix product. */
#ifndef THNN_MICROKERNEL_H
#define THNN_MICROKERNEL_H

#include "simd/vec.h"

/* 6 rows of 2 vectors make 12 sums, which leaves AVX2 four registers for the operands. */
#define TILE_ROWS 6
#define TILE_VECTORS 2
#define PANEL (TILE_VECTORS * LANES)
#define MAX_TILE_VECTORS 4

/* Hides how a value was worked out. GCC would redo that inside a tile's loop, or keep a copy of it
 * for each operand, and run out of registers or of instructions per cycle. */
#define SETTLE(value) __asm__("" : "+r"(value))

INLINE const void *settled(const void *pointer)
{
    SETTLE(pointer);
    return pointer;
}

/* In these functions `rows` and `vectors` must be constants. */

INLINE void clear_tile(const int rows, const int vectors, vec sum[TILE_ROWS][MAX_TILE_VECTORS])
{
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) sum[i][j] = (vec){0};
}

/* sum[i][j] += a[i][at] * (the vector at b[j] + b_at). */
INLINE void multiply_apart(const int rows, const int vectors, vec sum[TILE_ROWS][MAX_TILE_VECTORS],
                           const real *const a[TILE_ROWS], idx at, const real *const *b, idx b_at)
{
    /* The operand with fewer registers is the one that is held. */
    UNROLLED for (int n = 0; n < rows * vectors; n++) {
        const int i = vectors <= rows ? n / vectors : n % rows;
        const int j = vectors <= rows ? n % vectors : n / rows;
        sum[i][j] = vec_fma(vec_splat(a[i][at]), vec_load(b[j] + b_at), sum[i][j]);
    }
}

/* The same for vectors that lie b_vector apart. */
INLINE void multiply_step(const int rows, const int vectors, vec sum[TILE_ROWS][MAX_TILE_VECTORS],
                          const real *const a[TILE_ROWS], idx at, const real *b, idx b_vector)
{
    const real *each[MAX_TILE_VECTORS];
    UNROLLED for (int j = 0; j < vectors; j++) each[j] = b + j * b_vector;
    multiply_apart(rows, vectors, sum, a, at, each, 0);
}

/* The height of the next tile when `left` rows remain. Fewer than four rows cannot keep the
 * multipliers busy, so the last rows are shared out evenly. */
INLINE int tile_height(idx left)
{
    if (left >= TILE_ROWS + 4) return TILE_ROWS;
    return left <= TILE_ROWS ? (int)left : (int)(left + 1) / 2;
}

/* Runs `step(rows)`, a macro, with the height as a constant. */
#define WITH_TILE_HEIGHT(height, step) \
    switch (height) {                  \
    case 1: step(1); break;            \
    case 2: step(2); break;            \
    case 3: step(3); break;            \
    case 4: step(4); break;            \
    case 5: step(5); break;            \
    default: step(6);                  \
    }

#endif
