/* The GEMM's micro-kernel. Each instruction set's header in simd/ chooses MR and NR for it. */
#ifndef THNN_MICROKERNEL_H
#define THNN_MICROKERNEL_H

#include "gemm/epilogue.h"

/* The flags in `walk`, which pick a variant of the loop over the depth. Each variant is compiled on
 * its own, since the loop is so short that one more load in it costs 6% on Zen 3. */
enum { A_BY_TABLE = 1, B_BY_TABLE = 2, PREFETCHES = 4 };

/* The flags in `finish`: the steps between that loop and the store, in order. The first two add the
 * GEMM's `partial` to the sums, and store the sums there instead of in c. SPARES_OVERLAP leaves a
 * vector's repeated columns as they are in c. */
enum {
    ADDS_PARTIAL = 1, KEEPS_PARTIAL = 2, SCALES = 4, ADDS_C = 8, HAS_EPILOGUE = 16,
    SPARES_OVERLAP = 32, PREFETCHES_C = 64
};

/* One block of depth of a patch of c, which starts at `first_row` and `first_vector`. */
typedef struct {
    const Gemm *gemm;
    idx first_row, first_vector;
    const idx *a_rows, *c_rows;
    const Indirection *indirection;
    int walk, finish;

    /* The loop's counter rises from the negative `start` to zero, which saves a comparison. So the
     * tables of steps, and a if it has none, point at the end of the block of depth. */
    idx start;
    const real *a, *b;
    const idx *a_steps, *b_steps;

    real *partial; /* These two move on as the tiles are done. */
    const char *prefetch;
} GemmBlock;

/* Adds the outer product of a column of a and a row of b to the sums, for each step of depth. */
INLINE void add_products(const int rows, const int vectors, const idx n, const int walk,
                         TileSums sum, GemmBlock *block, const real *const *a, const real *const *b)
{
    const Gemm *g = block->gemm;
    const idx *a_steps = block->a_steps, *b_steps = block->b_steps;
    const idx stride = walk & (A_BY_TABLE | B_BY_TABLE) ? 1 : g->a_step, b_step = g->b_step;
    const idx pace = g->prefetch.per_step;
    const char *next = block->prefetch;
    for (idx k = block->start, b_at = 0; k; k += stride, b_at += b_step, next += pace) {
        OPAQUE(k);
        const idx a_at = walk & A_BY_TABLE ? a_steps[k] : k;
        if (walk & B_BY_TABLE) b_at = b_steps[k];
        else OPAQUE(b_at);
        if (walk & PREFETCHES) __builtin_prefetch(next, 0, 2);
        /* The operand that needs fewer registers stays in them, while the other goes past. */
        UNROLLED for (int term = 0; term < rows * vectors; term++) {
            const int i = vectors <= rows ? term / vectors : term % rows;
            const int j = vectors <= rows ? term % vectors : term / rows;
            sum[i][j] = vec_fma(vec_splat(a[i][a_at]), vec_load_some(b[j] + b_at, n), sum[i][j]);
        }
    }
    if (walk & PREFETCHES) block->prefetch = next + g->prefetch.per_tile;
}

/* Applies the steps in `finish` to the tile that starts at this row and vector, and stores it. */
INLINE void store_tile(const int rows, const int vectors, const idx n, const int finish,
                       TileSums sum, GemmBlock *block, idx row, idx vector)
{
    if (finish & (ADDS_PARTIAL | KEEPS_PARTIAL)) {
        real *partial = block->partial;
        block->partial += rows * vectors * LANES;
        if (finish & ADDS_PARTIAL)
            EACH_SUM sum[i][j] += vec_load(partial + (i * vectors + j) * LANES);
        if (finish & KEEPS_PARTIAL) {
            EACH_SUM vec_store(partial + (i * vectors + j) * LANES, sum[i][j]);
            return;
        }
    }
    const Gemm *g = block->gemm;
    const Indirection *at = block->indirection + vector;
    const idx *c_rows = block->c_rows + row;
    real *c[MOST_VECTORS];
    EACH_VECTOR {
        c[j] = g->c + at[j].c;
        OPAQUE(c[j]);
    }
#define OLD_C(i, j) vec_load_some(c[j] + c_rows[i], n)
    if (finish & ADDS_C) {
        OPAQUE(c_rows);
        if (finish & SCALES) EACH_SUM sum[i][j] *= g->scale;
        EACH_SUM sum[i][j] += OLD_C(i, j);
    }
    if (finish & HAS_EPILOGUE)
        apply_early_steps(rows, vectors, n, sum, &g->epilogue, block->first_row + row,
                          (block->first_vector + vector) * LANES, at);
    /* Only the first vector can repeat columns that another tile has stored. Within the tile, the
     * stores run from right to left, so that a repeated column is overwritten by its original. */
    if (finish & SPARES_OVERLAP && at->overlap) {
        OPAQUE(c_rows);
        EACH_ROW sum[i][0] = vec_select(LANE_NUMBERS >= (ireal)at->overlap, sum[i][0], OLD_C(i, 0));
    }
    if (finish & PREFETCHES_C) {
        OPAQUE(c_rows);
        UNROLLED for (int j = 0; j < vectors; j += 64 / sizeof(vec))
            EACH_ROW __builtin_prefetch(c[j] + g->c_lead + c_rows[i], 1);
    }
    OPAQUE(c_rows);
    EACH_ROW {
        idx offset = c_rows[i];
        OPAQUE(offset);
        UNROLLED for (int j = vectors - 1; j >= 0; j--) vec_store_some(c[j] + offset, sum[i][j], n);
    }
}

/* The same for a vector that lacks some columns. Its loads and stores take so much code that tiles
 * of every height share this function. */
NOINLINE void store_ragged(int rows, idx n, const vec *sums, GemmBlock *block, idx row, idx vector)
{
    for (int i = 0; i < rows; i++) {
        TileSums sum;
        sum[0][0] = sums[i];
        store_tile(1, 1, n, block->finish, sum, block, row + i, vector);
    }
}

/* Does the tile that starts at this row and vector. */
INLINE void microkernel(const int rows, const int vectors, const idx n, const int walk,
                        const int finish, GemmBlock *block, const real *const *a, idx row,
                        idx vector)
{
    const real *b[MOST_VECTORS];
    TileSums sum;
    EACH_VECTOR {
        b[j] = block->b + block->indirection[vector + j].b;
        OPAQUE(b[j]);
    }
    EACH_SUM sum[i][j] = (vec){0};
#define WALK(walk) add_products(rows, vectors, n, walk, sum, block, a, b)
    switch (walk) {
    case 0: WALK(0); break;
    case PREFETCHES: WALK(PREFETCHES); break;
    case B_BY_TABLE: WALK(B_BY_TABLE); break;
    case B_BY_TABLE | PREFETCHES: WALK(B_BY_TABLE | PREFETCHES); break;
    case A_BY_TABLE: case A_BY_TABLE | PREFETCHES: WALK(A_BY_TABLE); break;
    case A_BY_TABLE | B_BY_TABLE: WALK(A_BY_TABLE | B_BY_TABLE); break;
    default: WALK(A_BY_TABLE | B_BY_TABLE | PREFETCHES);
    }
    if (vectors > 1 || IS_WHOLE(n)) {
        store_tile(rows, vectors, n, finish, sum, block, row, vector);
    } else {
        vec sums[MOST_ROWS];
        EACH_ROW sums[i] = sum[i][0];
        store_ragged(rows, n, sums, block, row, vector);
    }
}

#endif
