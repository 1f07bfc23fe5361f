/* The GEMM's macro-kernels. Each covers an area of c with tiles of one shape, and is a function of
 * its own, so that registers are allocated for it alone. */
#ifndef THNN_TILES_H
#define THNN_TILES_H

#include "gemm/microkernel.h"

/* A rectangle of c, in rows and vectors of columns. It is not empty. */
typedef struct {
    idx row, row_stop, vector, vector_stop;
} GemmArea;

typedef void MacroKernel(GemmBlock *block, const GemmArea *area);

/* A tile of few rows is wider than NR, so that it has enough sums to keep the multipliers busy. For
 * the same reason a lone last vector joins the panel before it, in lower tiles that are "wide". */
#define WIDEST(rows) ((rows) * MOST_VECTORS <= GEMM_MR * NR_VECTORS ? MOST_VECTORS : NR_VECTORS)
enum {
    HAS_WIDE = NR_VECTORS + 1 <= MOST_VECTORS,
    WIDE_VECTORS = NR_VECTORS + HAS_WIDE,
    WIDE_ROWS = GEMM_MR * NR_VECTORS / WIDE_VECTORS,
};

/* A general macro-kernel reads the block's flags for each tile, and finds all rows in tables. */
INLINE void multiply_general(const int rows, const int vectors, const idx n, GemmBlock *block,
                             const GemmArea area)
{
    for (idx row = area.row; row < area.row_stop; row += rows) {
        const real *a[MOST_ROWS];
        EACH_ROW {
            a[i] = block->a + block->a_rows[row + i];
            OPAQUE(a[i]);
        }
        idx vector = area.vector;
        do {
            OPAQUE(block); /* or GCC copies the code for each variant of the loop */
            microkernel(rows, vectors, n, block->loop & (A_BY_TABLE | B_BY_TABLE | PREFETCHES),
                        block->store | C_BY_TABLE, block, a, block->c_rows + row, row, vector);
        } while ((vector += vectors) < area.vector_stop);
    }
}

/* A width of 0 stands for one partial vector. The compiler drops what the table omits. */
#define GENERAL(rows, vectors)                                                         \
    static inline void gemm_##rows##x##vectors(GemmBlock *block, const GemmArea *area) \
    {                                                                                  \
        const idx n = vectors ? LANES : LANES - block->gemm->missing;                  \
        multiply_general(rows, MAX(vectors, 1), n, block, *area);                      \
    }
#define IS_USED(rows, vectors)                                            \
    (rows <= GEMM_MR && (vectors <= NR_VECTORS || vectors == WIDEST(rows) \
                         || (vectors == WIDE_VECTORS && rows > 1 && rows <= WIDE_ROWS)))
#define GENERAL_ENTRY(rows, vectors) \
    [rows - 1][vectors] = IS_USED(rows, vectors) ? gemm_##rows##x##vectors : 0,
#define WIDTHS(f, rows) f(rows, 0) f(rows, 1) f(rows, 2) f(rows, 3) f(rows, 4)
#define SHAPES(f)                                       \
    WIDTHS(f, 1) WIDTHS(f, 2) WIDTHS(f, 3) WIDTHS(f, 4) \
    WIDTHS(f, 5) WIDTHS(f, 6) WIDTHS(f, 7) WIDTHS(f, 8)
SHAPES(GENERAL)
static MacroKernel *const GENERAL_KERNELS[MOST_ROWS][MOST_VECTORS + 1] = {SHAPES(GENERAL_ENTRY)};

/* Full tiles whose last vector is partial. Apart, both pieces would wait for their sums. */
static void gemm_ragged_panel(GemmBlock *block, const GemmArea *area)
{
    multiply_general(GEMM_MR, NR_VECTORS, LANES - block->gemm->missing, block, *area);
}

/* A lean macro-kernel gives the same bits as a general one, a little sooner. It is compiled for
 * one `loop`, and for the flags of `store` that are `possible` and those that are `certain`. If
 * C_BY_TABLE is possible, it always uses a table: the GEMM's, or its own for one tile. */
INLINE void multiply_lean(const int rows, const int vectors, const int loop, const int possible,
                          const int certain, GemmBlock *given, const GemmArea area)
{
    GemmBlock block = *given;
    const idx a_row = block.gemm->a_row;
    const int by_table = block.gemm->a_rows != 0;
    const int own_table = possible & C_BY_TABLE && !block.gemm->c_rows;
    const idx c_row = own_table ? block.gemm->c_row : 0;
    idx tile_rows[MOST_ROWS];
    EACH_ROW tile_rows[i] = i * c_row;
    block.c += (block.first_row + area.row) * c_row;
    const real *a[MOST_ROWS];
    EACH_ROW a[i] = block.a + (block.first_row + area.row + i) * a_row;
    for (idx row = area.row; row < area.row_stop; row += rows) {
        if (by_table) EACH_ROW a[i] = block.a + block.a_rows[row + i];
        EACH_ROW if (!(loop & A_IN_BLOCKS)) OPAQUE(a[i]);
        idx vector = area.vector;
        do {
            microkernel(rows, vectors, LANES, loop,
                        ((block.store | C_BY_TABLE) & possible) | certain, &block, a,
                        own_table ? tile_rows : block.c_rows + row, row, vector);
        } while ((vector += vectors) < area.vector_stop);
        EACH_ROW a[i] += rows * a_row;
        block.c += rows * c_row;
    }
    if (loop & PREFETCHES) given->prefetch = block.prefetch;
    if (possible & KEEPS_PARTIAL) given->partial = block.partial;
}

/* The cases that have lean kernels, each named after its chief user: the shapes of tile, the name,
 * `loop`, `possible` and `certain`. A kernel takes 1 to 3 KB with AVX2. */
#define LEAN_CASES(f)                                                              \
    FULL_TO_LOW(f, channels_last, B_IN_PANELS, BY_PIXELS, 0)                       \
    TALL_AND_NARROW(f, channels_last, B_IN_PANELS, BY_PIXELS, 0)                   \
    FULL_AND_WIDE(f, implicit, A_BY_TABLE | B_IN_PANELS, BY_PIXELS, 0)             \
    TALL_AND_NARROW(f, implicit, A_BY_TABLE | B_IN_PANELS, BY_PIXELS, 0)           \
    PAIRED(f, tall, MOST_ROWS) PAIRED(f, low, MOST_ROWS / 2) PAIRED(f, row, 1)     \
    FULL_TO_LOW(f, pointwise, B_IN_PANELS, BY_PLANES | PARTIAL, 0)                 \
    FULL_TO_LOW(f, planar, 0, USUAL | EPILOGUE_BY_ROW, 0)                          \
    FULL_TO_LOW(f, direct, B_BY_TABLE, BY_PLANES, 0)                               \
    f(direct_three_planes, 3, WIDEST(3), B_BY_TABLE, BY_PLANES, 0)                 \
    FULL_TO_LOW(f, winograd, A_BY_TABLE | A_IN_BLOCKS, ADDS_C, 0)                  \
    TALL_AND_NARROW(f, winograd, A_BY_TABLE | A_IN_BLOCKS, ADDS_C, 0)              \
    TALL_AND_NARROW(f, winograd_by_tiles, 0, ADDS_C, 0)                            \
    FULL_AND_WIDE(f, strided_winograd, A_BY_TABLE | B_BY_TABLE, ADDS_C, 0)         \
    FULL_TO_LOW(f, local_forward, B_BY_TABLE | PREFETCHES, ADDS_C, 0)              \
    FULL_TO_LOW(f, local_backward, PREFETCHES | IN_STEP, 0, ADDS_C | C_BY_TABLE)   \
    FULL_TO_LOW(f, local_gradient, 0, SCALES | SPARES_OVERLAP, USUAL)
#define USUAL (ADDS_C | PREFETCHES_C)
#define BY_PIXELS (USUAL | EPILOGUE_BY_COLUMN | C_BY_TABLE | FROM_INITIAL)
#define BY_PLANES (USUAL | EPILOGUE_BY_ROW | SPARES_OVERLAP)
#define PARTIAL (ADDS_PARTIAL | KEEPS_PARTIAL)
#define PAIRED(f, name, rows) \
    f(paired_##name, HAS_PAIRS * (rows), 1, A_BY_TABLE | A_IN_PAIRS, BY_PIXELS, 0)
#define FULL(f, name, ...) f(name, GEMM_MR, NR_VECTORS, __VA_ARGS__)
#define FULL_AND_WIDE(f, name, ...) \
    FULL(f, name, __VA_ARGS__) f(name##_wide, HAS_WIDE * WIDE_ROWS, WIDE_VECTORS, __VA_ARGS__)
#define TALL_AND_NARROW(f, name, ...)                          \
    f(name##_tall, MOST_ROWS, 1, __VA_ARGS__)                  \
    f(name##_two, (NR_VECTORS > 2) * GEMM_MR, 2, __VA_ARGS__)  \
    f(name##_three, (NR_VECTORS > 3) * GEMM_MR, 3, __VA_ARGS__)
#define FULL_TO_LOW(f, name, ...)                         \
    FULL_AND_WIDE(f, name, __VA_ARGS__)                   \
    f(name##_lower, GEMM_MR - 1, NR_VECTORS, __VA_ARGS__) \
    f(name##_lowest, GEMM_MR - 2, NR_VECTORS, __VA_ARGS__)

#define LEAN(name, rows, vectors, loop, possible, certain)                    \
    static inline void gemm_##name(GemmBlock *block, const GemmArea *area)    \
    {                                                                         \
        multiply_lean(rows, vectors, loop, possible, certain, block, *area);  \
    }
LEAN_CASES(LEAN)

/* Does the first row of tiles of a patch, and copies b for the others. */
static void gemm_copying(GemmBlock *block, idx vectors)
{
    const idx in_panels = vectors - vectors % NR_VECTORS;
    if (in_panels)
        multiply_lean(GEMM_MR, NR_VECTORS, COPIES_B, BY_PLANES | PARTIAL, 0, block,
                      (GemmArea){0, GEMM_MR, 0, in_panels});
    if (in_panels < vectors)
        multiply_lean(GEMM_MR, 1, COPIES_B, BY_PLANES | PARTIAL, 0, block,
                      (GemmArea){0, GEMM_MR, in_panels, vectors});
}

/* The baseline of x86 serves only CPUs without AVX2, which are too few to repay the size. */
#if defined THNN_AVX_KERNELS && THNN_VECTOR_BYTES == 16
enum { HAS_LEAN = 0 };
#else
enum { HAS_LEAN = 1 };
#endif

/* Returns NULL if there is none. */
INLINE MacroKernel *lean_kernel(const GemmBlock *block, idx height, idx width)
{
#define TRY_LEAN(name, rows, vectors, its_loop, possible, certain)      \
    if (HAS_LEAN && rows > 0 && height == rows && width == vectors      \
        && (block->loop & (~B_IN_PANELS | (its_loop))) == (its_loop)    \
        && (block->store & ~(possible)) == (certain))                   \
        return gemm_##name;
    LEAN_CASES(TRY_LEAN)
    return 0;
}

#endif
