/* The GEMM's micro-kernel. Each instruction set's header in simd/ chooses MR and NR for it. */
#ifndef THNN_MICROKERNEL_H
#define THNN_MICROKERNEL_H

#include "gemm/epilogue.h"
#include "gemm/pairs.h"

/* The flags in `loop`, which pick a variant of the loop over the depth. Each variant is compiled on
 * its own, since the loop is so short that one more load in it costs 6% on Zen 3. The last five
 * mark special cases that only lean kernels tell apart. A_IN_BLOCKS is add_blocked_products's, and
 * B_IN_PANELS is add_panel_products's. With IN_STEP the prefetches move at the pace of a, so that
 * one counter serves both. COPIES_B makes the panels, from a b that has a stride.
 * A_IN_PAIRS is add_paired_products's, which alone gives other bits. */
enum {
    A_BY_TABLE = 1, B_BY_TABLE = 2, PREFETCHES = 4, A_IN_BLOCKS = 8, B_IN_PANELS = 16, IN_STEP = 32,
    COPIES_B = 64, A_IN_PAIRS = 128
};

/* The flags in `store`: the steps between that loop and the store, in order. The first two add the
 * GEMM's `partial` to the sums, and store the sums there instead of in c. Two more apply the
 * epilogue's early steps. SPARES_OVERLAP leaves a vector's repeated columns as they are in c.
 * C_BY_TABLE tells that the rows of c are found in the block's table, and not by their stride.
 * FROM_INITIAL alone acts before the loop: it starts the sums from the GEMM's `initial`. */
enum {
    ADDS_PARTIAL = 1, KEEPS_PARTIAL = 2, SCALES = 4, ADDS_C = 8, EPILOGUE_BY_ROW = 16,
    EPILOGUE_BY_COLUMN = 32, SPARES_OVERLAP = 64, PREFETCHES_C = 128, C_BY_TABLE = 256,
    FROM_INITIAL = 512
};

/* How far the prefetching of an Upcoming matrix has come. A tile goes down a band of its rows, in
 * one of its columns of cache lines. The steps count bytes. */
typedef struct {
    const char *band;
    idx column, columns, column_step;
    idx rows, row_step; /* from the band on */
} UpcomingWalk;

/* One block of depth of a patch of c, which starts at `first_row` and `first_vector`. */
typedef struct {
    const Gemm *gemm;
    idx first_row, first_vector;
    const idx *a_rows, *c_rows; /* the GEMM's own tables, or ones that are made from its strides */
    const Indirection *indirection;
    int loop, store;

    /* The loop's counter rises from the negative `start` to zero, which saves a comparison. So the
     * tables of steps, and a if it has none, point at the end of the block of depth. */
    idx start;
    const real *a, *b;
    real *c;
    const idx *a_steps, *b_steps;
    idx b_step;

    /* The next block of b lies `b_lead` bytes on. Each row of the patch prefetches `b_share` bytes
     * of each of its panels, at `b_pace` bytes for every PANEL_STEPS steps of depth. */
    idx b_lead, b_share, b_pace;
    UpcomingWalk *upcoming; /* or NULL */

    real *partial; /* These two move on as the tiles are done. */
    const char *prefetch;
} GemmBlock;

/* Loads a tile's vector j. The last one holds n columns, and the others are whole. */
#define LOAD_COLUMNS(p) (j == vectors - 1 ? vec_load_some(p, n) : vec_load(p))

/* Adds the outer product of a column of a and a row of b to the sums. The operand that needs fewer
 * registers stays in them, while the other goes past. */
#define ADD_PRODUCT(fma, a_element, b_vector)                                     \
    UNROLLED for (int term = 0; term < rows * vectors; term++) {                  \
        const int i = vectors <= rows ? term / vectors : term % rows;             \
        const int j = vectors <= rows ? term % vectors : term / rows;             \
        sum[i][j] = fma(vec_splat(a_element), LOAD_COLUMNS(b_vector), sum[i][j]); \
    }

/* Does that for each step of depth. */
INLINE void add_products(const int rows, const int vectors, const idx n, const int loop,
                         TileSums sum, GemmBlock *block, const real *const *a, const real *const *b)
{
    const Gemm *g = block->gemm;
    const idx *a_steps = block->a_steps, *b_steps = block->b_steps;
    const idx stride = loop & (A_BY_TABLE | B_BY_TABLE) ? 1 : g->a_step, b_step = block->b_step;
    const idx pace = g->prefetch.per_step;
    const char *next = block->prefetch - (loop & IN_STEP ? block->start * (idx)sizeof(real) : 0);
    for (idx k = block->start, b_at = 0; k; k += stride, b_at += b_step) {
        OPAQUE(k);
        const idx a_at = loop & A_BY_TABLE ? a_steps[k] : k;
        if (loop & B_BY_TABLE) b_at = b_steps[k];
        else OPAQUE(b_at);
        if (loop & IN_STEP) __builtin_prefetch((const real *)next + k);
        else if (loop & PREFETCHES) __builtin_prefetch(next, 0, 2), next += pace;
        ADD_PRODUCT(vec_fma, a[i][a_at], b[j] + b_at)
    }
    if (loop & PREFETCHES) block->prefetch = next + g->prefetch.per_tile;
}

enum { PANEL_STEPS = 4, NR_VECTORS = GEMM_NR / LANES };

/* Where a vector of a block of b starts in the GEMM's `b_copy`. */
INLINE idx copy_offset(size_t vector, idx depth)
{
    return (idx)(vector / NR_VECTORS) * depth * GEMM_NR + (idx)(vector % NR_VECTORS) * LANES;
}

/* Returns where a tile with `count` prefetches starts them, and moves the walk on. When it is over,
 * the walk after it in memory takes its place. */
INLINE const char *next_column(UpcomingWalk *walk, idx count)
{
    const char *start = walk->band + walk->column++ * walk->column_step;
    if (walk->column == walk->columns) {
        walk->column = 0, walk->rows -= count;
        walk->band += MIN(count, walk->rows) * walk->row_step; /* The last two bands may overlap. */
        if (RARELY(walk->rows <= 0)) walk[0] = walk[1], walk[1].rows = 0;
    }
    return start;
}

/* The same for a b in packed panels, whose offsets are constants. That leaves time to prefetch this
 * tile's share of the next block of b, or of the upcoming matrix, which then arrives from memory
 * during the arithmetic. */
INLINE void add_panel_products(const int rows, const int vectors, const int loop, TileSums sum,
                               const GemmBlock *block, const real *const *a, const real **b,
                               idx row, idx vector)
{
    const idx n = LANES, *a_steps = block->a_steps;
    const idx b_step = loop & COPIES_B ? block->b_step : GEMM_NR;
    const char *next = (const char *)b[0] + block->b_lead + row * block->b_share;
    idx k = block->start, pace = rows * block->b_pace;
    if (block->upcoming && block->upcoming->rows > 0)
        pace = block->upcoming->row_step, next = next_column(block->upcoming, -k / PANEL_STEPS);
    real *copy = loop & COPIES_B ? block->gemm->b_copy + copy_offset(vector, -k) : 0;
#define ADD_STEPS(count)                                                            \
    {                                                                               \
        UNROLLED for (int step = 0; step < count; step++) {                         \
            const idx a_at = loop & A_BY_TABLE ? a_steps[k + step] : k + step;      \
            if (loop & COPIES_B) {                                                  \
                vec held[MOST_VECTORS];                                             \
                EACH_VECTOR {                                                       \
                    held[j] = vec_load(b[j]);                                       \
                    vec_store(copy + step * GEMM_NR + j * LANES, held[j]);          \
                    b[j] += b_step;                                                 \
                    OPAQUE(b[j]);                                                   \
                }                                                                   \
                ADD_PRODUCT(vec_fma_in_place, a[i][a_at], (real *)(held + j))       \
            } else {                                                                \
                ADD_PRODUCT(vec_fma_in_place, a[i][a_at], b[j] + step * GEMM_NR)    \
            }                                                                       \
        }                                                                           \
        if (loop & COPIES_B) copy += count * GEMM_NR;                               \
        else EACH_VECTOR {                                                          \
            b[j] += count * GEMM_NR;                                                \
            OPAQUE(b[j]);                                                           \
        }                                                                           \
        k += count;                                                                 \
        OPAQUE(k);                                                                  \
    }
    while (RARELY(k & (PANEL_STEPS - 1))) ADD_STEPS(1)
    for (; k; next += pace) {
        __builtin_prefetch(next, 0, 2);
        ADD_STEPS(PANEL_STEPS)
    }
}

/* The same for operands in channel blocks, as Winograd's are: the rows of a and of b are one vector
 * apart, and LANES steps of a are neighbours. Offsets within a block are then constants. */
INLINE void add_blocked_products(const int rows, const int vectors, TileSums sum,
                                 const GemmBlock *block, const real *a, const real **b)
{
    const idx n = LANES, *a_steps = block->a_steps;
    idx k = block->start;
    for (; k <= -LANES; k += LANES) {
        const real *from = a + a_steps[k];
        OPAQUE(from);
        UNROLLED for (int step = 0; step < LANES; step++)
            ADD_PRODUCT(vec_fma, from[i * LANES + step], b[j] + step * LANES)
        EACH_VECTOR b[j] += LANES * LANES;
    }
    for (; k; k++) {
        const real *from = a + a_steps[k];
        ADD_PRODUCT(vec_fma, from[i * LANES], b[j])
        EACH_VECTOR b[j] += LANES;
    }
}

/* The same for one vector of a packed panel, by the method of pairs.h. */
INLINE void add_paired_products(const int rows, TileSums sum, const GemmBlock *block,
                                const real *const *a, const real *b)
{
    const idx *a_steps = block->a_steps;
    PairVectors sums[MOST_ROWS] = {0};
    for (idx k = block->start; k; k += 2, b += 2 * GEMM_NR) {
        const PairVectors two = interleaved(b, b + GEMM_NR);
        const idx a_at = a_steps[k];
        EACH_ROW add_pair(sums + i, a[i] + a_at, two);
    }
    EACH_ROW sum[i][0] += total_of_pairs(sums[i]);
}

/* Runs a statement for each row i of a tile, which lies at `offset` from the tile's vectors. */
#define EACH_ROW_OF_C(...)                                                    \
    {                                                                         \
        idx offset = 0;                                                       \
        if (store & C_BY_TABLE) OPAQUE(c_rows);                               \
        EACH_ROW {                                                            \
            offset = store & C_BY_TABLE ? c_rows[i] : i ? offset + c_row : 0; \
            OPAQUE(offset);                                                   \
            __VA_ARGS__;                                                      \
        }                                                                     \
    }

/* Applies the steps in `store` to the tile that starts at this row and vector, and stores it.
 * With C_BY_TABLE, `c_rows` has the offsets of its rows. */
INLINE void store_tile(const int rows, const int vectors, const idx n, const int store,
                       TileSums sum, GemmBlock *block, const idx *c_rows, idx row, idx vector)
{
    if (RARELY(store & (ADDS_PARTIAL | KEEPS_PARTIAL))) {
        real *partial = block->partial;
        block->partial += rows * vectors * LANES;
        if (store & ADDS_PARTIAL)
            EACH_SUM sum[i][j] += vec_load(partial + (i * vectors + j) * LANES);
        if (store & KEEPS_PARTIAL) {
            EACH_SUM vec_store(partial + (i * vectors + j) * LANES, sum[i][j]);
            return;
        }
    }
    const Gemm *g = block->gemm;
    const Indirection *at = block->indirection + vector;
    const idx c_row = g->c_row;
    real *c[MOST_VECTORS];
    EACH_VECTOR {
        c[j] = block->c + at[j].c + (store & C_BY_TABLE ? 0 : (block->first_row + row) * c_row);
        OPAQUE(c[j]);
    }
    if (store & ADDS_C) {
        if (RARELY(store & SCALES)) EACH_SUM sum[i][j] *= g->scale;
        EACH_ROW_OF_C(EACH_VECTOR sum[i][j] += vec_load_some(c[j] + offset, n))
    }
    if (store & (EPILOGUE_BY_ROW | EPILOGUE_BY_COLUMN))
        apply_early_steps_by(!(store & EPILOGUE_BY_ROW), rows, vectors, n, sum, &g->epilogue,
                             block->first_row + row, (block->first_vector + vector) * LANES, at);
    /* Only the first vector can repeat columns that another tile has stored. Within the tile, the
     * stores run from right to left, so that a repeated column is overwritten by its original. */
    if (RARELY(store & SPARES_OVERLAP && at->overlap)) {
        const ivec fresh = LANE_NUMBERS >= (ireal)at->overlap;
        EACH_ROW_OF_C(sum[i][0] = vec_select(fresh, sum[i][0], vec_load_some(c[0] + offset, n)))
    }
    if (store & PREFETCHES_C)
        UNROLLED for (int j = 0; j < vectors; j += 64 / sizeof(vec)) {
            const real *ahead = c[j] + g->c_lead;
            OPAQUE(ahead);
            EACH_ROW_OF_C(__builtin_prefetch(ahead + offset, 1))
        }
    EACH_ROW_OF_C(UNROLLED for (int j = vectors - 1; j >= 0; j--)
                      vec_store_some(c[j] + offset, sum[i][j], n))
}

/* The same for a vector that lacks some columns. Its loads and stores take so much code that tiles
 * of every height share this function. */
NOINLINE void store_ragged(int rows, idx n, const vec *sums, GemmBlock *block, idx row, idx vector)
{
    for (int i = 0; i < rows; i++) {
        TileSums sum;
        sum[0][0] = sums[i];
        store_tile(1, 1, n, block->store | C_BY_TABLE, sum, block, block->c_rows + row + i, row + i,
                   vector);
    }
}

/* Does the tile that starts at this row and vector. */
INLINE void microkernel(const int rows, const int vectors, const idx n, const int loop,
                        const int store, GemmBlock *block, const real *const *a,
                        const idx *c_rows, idx row, idx vector)
{
    const real *b[MOST_VECTORS];
    TileSums sum;
    EACH_VECTOR {
        b[j] = block->b + block->indirection[vector + j].b;
        OPAQUE(b[j]);
    }
    EACH_VECTOR {
        const idx column = (block->first_vector + vector + j) * LANES;
        const vec initial =
            store & FROM_INITIAL ? LOAD_COLUMNS(block->gemm->initial + column) : (vec){0};
        EACH_ROW sum[i][j] = initial;
    }
#define LOOP(loop) add_products(rows, vectors, n, loop, sum, block, a, b)
    switch (loop) {
    case 0: LOOP(0); break;
    case A_BY_TABLE | A_IN_BLOCKS: add_blocked_products(rows, vectors, sum, block, a[0], b); break;
    case B_IN_PANELS: case A_BY_TABLE | B_IN_PANELS: case COPIES_B:
        add_panel_products(rows, vectors, loop, sum, block, a, b, row, vector);
        break;
    case A_BY_TABLE | A_IN_PAIRS: add_paired_products(rows, sum, block, a, b[0]); break;
    case PREFETCHES: LOOP(PREFETCHES); break;
    case PREFETCHES | IN_STEP: LOOP(PREFETCHES | IN_STEP); break;
    case B_BY_TABLE: LOOP(B_BY_TABLE); break;
    case B_BY_TABLE | PREFETCHES: LOOP(B_BY_TABLE | PREFETCHES); break;
    case A_BY_TABLE: case A_BY_TABLE | PREFETCHES: LOOP(A_BY_TABLE); break;
    case A_BY_TABLE | B_BY_TABLE: LOOP(A_BY_TABLE | B_BY_TABLE); break;
    default: LOOP(A_BY_TABLE | B_BY_TABLE | PREFETCHES);
    }
    if (IS_WHOLE(n)) {
        store_tile(rows, vectors, n, store, sum, block, c_rows, row, vector);
    } else {
        vec sums[MOST_ROWS];
        EACH_ROW sums[i] = sum[i][vectors - 1];
        if (vectors > 1)
            store_tile(rows, vectors - 1, LANES, store, sum, block, c_rows, row, vector);
        store_ragged(rows, n, sums, block, row, vector + vectors - 1);
    }
}

#endif
