/* The GEMM's micro-kernel. Each instruction set's header in simd/ chooses MR and NR for it. */
#ifndef THNN_MICROKERNEL_H
#define THNN_MICROKERNEL_H

#include "gemm/epilogue.h"

/* No instruction set's tile is higher or wider than this. */
enum { MOST_ROWS = 8, MOST_VECTORS = 4 };

/* Hides how a value was worked out. GCC would redo that inside the loop over the depth, or keep
 * what follows from it for later, and run out of registers or of instructions per cycle. */
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))

/* One block of depth of a GEMM, with a table for every axis. The tables of the rows and of the
 * vectors start at `first_row` and `first_vector` of the whole product. */
typedef struct {
    const Gemm *gemm;
    idx first_row, first_vector, depth;
    const real *a, *b;
    const idx *a_rows, *a_steps, *b_steps, *c_rows;
    const Indirection *indirection;

    int adds_partial, keeps_partial; /* whether the sums start from, and end in, gemm->partial */
    int adds_c, spares_overlap;      /* the second leaves a vector's repeated columns as they are */
    real scale;
    const Epilogue *epilogue; /* NULL until the last block */

    real *partial; /* These two move on as the tiles are done. */
    const char *prefetch;
} GemmBlock;

/* The outer product of one column of a and one row of b joins the sums. */
INLINE void rank_one_update(const int rows, const int vectors, vec sum[MOST_VECTORS][MOST_ROWS],
                            const real *const *a, idx a_at, const real *const *b, idx b_at,
                            const idx n)
{
    /* The operand that needs fewer registers stays in them, while the other goes past. */
    UNROLLED for (int term = 0; term < rows * vectors; term++) {
        const int i = vectors <= rows ? term / vectors : term % rows;
        const int j = vectors <= rows ? term % vectors : term / rows;
        sum[j][i] = vec_fma(vec_splat(a[i][a_at]), vec_load_some(b[j] + b_at, n), sum[j][i]);
    }
}

/* Finishes the sums of one vector of columns and stores them in c. */
INLINE void store_vector(const int rows, vec *y, const GemmBlock *block, idx row, idx vector,
                         const idx n)
{
    const Indirection at = block->indirection[vector];
    const idx *c_rows = block->c_rows + row;
    real *c = block->gemm->c + at.c;
    if (block->adds_c) {
        OPAQUE(c_rows);
        EACH_ROW y[i] = vec_fma(y[i], vec_splat(block->scale), vec_load_some(c + c_rows[i], n));
    }
    if (block->epilogue)
        apply_epilogue(rows, y, block->epilogue, block->first_row + row,
                       (block->first_vector + vector) * LANES, at.c, n);
    if (at.overlap && block->spares_overlap) {
        const ivec fresh = LANE_NUMBERS >= (ireal)at.overlap;
        OPAQUE(c_rows);
        EACH_ROW y[i] = vec_select(fresh, y[i], vec_load_some(c + c_rows[i], n));
    }
    const real *ahead = c + block->gemm->c_lead;
    OPAQUE(ahead);
    OPAQUE(c_rows);
    EACH_ROW {
        __builtin_prefetch(ahead + c_rows[i], 1);
        vec_store_some(c + c_rows[i], y[i], n);
    }
}

#define EACH_VECTOR UNROLLED for (int j = 0; j < vectors; j++)

/* Does the tile that starts at this row and vector. `rows` and `vectors` must be constants, so that
 * the sums are registers. Each vector has n columns. */
INLINE void microkernel(const int rows, const int vectors, const idx n, GemmBlock *block,
                        const real *const *a, idx row, idx vector)
{
    const real *b[MOST_VECTORS];
    vec sum[MOST_VECTORS][MOST_ROWS];
    EACH_VECTOR {
        b[j] = block->b + block->indirection[vector + j].b;
        OPAQUE(b[j]);
        EACH_ROW sum[j][i] = (vec){0};
    }

    /* One counter, which rises to zero, serves both tables. Unrolling would spill the sums. */
    const idx *a_steps = block->a_steps + block->depth, *b_steps = block->b_steps + block->depth;
    idx k = -block->depth;
    OPAQUE(a_steps);
    OPAQUE(b_steps);
    if (block->prefetch) {
        const char *next = block->prefetch;
        for (; k; k++, next += block->gemm->prefetch.per_step) {
            OPAQUE(k);
            __builtin_prefetch(next, 0, 2);
            rank_one_update(rows, vectors, sum, a, a_steps[k], b, b_steps[k], n);
        }
        block->prefetch = next + block->gemm->prefetch.per_tile;
    } else {
        for (; k; k++) {
            OPAQUE(k);
            rank_one_update(rows, vectors, sum, a, a_steps[k], b, b_steps[k], n);
        }
    }

    OPAQUE(block);
    if (block->partial) {
        real *partial = block->partial;
        block->partial += rows * vectors * LANES;
        if (block->adds_partial)
            EACH_VECTOR EACH_ROW sum[j][i] += vec_load(partial + (j * rows + i) * LANES);
        if (block->keeps_partial) {
            EACH_VECTOR EACH_ROW vec_store(partial + (j * rows + i) * LANES, sum[j][i]);
            return;
        }
    }
    /* One vector follows another, since they may overlap. */
    EACH_VECTOR store_vector(rows, sum[j], block, row, vector + j, n);
}

#endif
