/* The loops round the micro-kernel, from the outside in: patches of c, blocks of depth, rows of
 * tiles, and the tiles of a row. A patch is what BLIS would call an MC x NC block of c, and
 * multiply_block is its macro-kernel. */
#include "gemm/gemm.h"

#include "gemm/microkernel.h"

enum { NR_VECTORS = GEMM_NR / LANES };

/* A rectangle of c, in rows and vectors of columns. */
typedef struct {
    idx row, row_stop, vector, vector_stop;
} GemmArea;

enum { ANY = -1 };

/* Covers an area with tiles of one shape. `walk` and `finish` are constants that equal the block's
 * flags, so that the compiler drops their tests, or ANY to read those flags at run time. */
INLINE void multiply_tiles(const int rows, const int vectors, const idx n, const int walk,
                           const int finish, GemmBlock *block, const GemmArea *area)
{
    for (idx row = area->row; row < area->row_stop; row += rows) {
        const real *a[MOST_ROWS];
        EACH_ROW {
            a[i] = block->a + block->a_rows[row + i];
            OPAQUE(a[i]);
        }
        for (idx vector = area->vector; vector < area->vector_stop; vector += vectors) {
            if (walk == ANY) OPAQUE(block); /* or GCC copies the code for each walk */
            microkernel(rows, vectors, n, walk == ANY ? block->walk : walk,
                        finish == ANY ? block->finish : finish, block, a, row, vector);
        }
    }
}

/* The tests of `walk` and `finish` cost a tile of depth 16 a tenth of its time. The locally
 * connected layer's backward pass is made of such tiles, so it has a copy without the tests. */
INLINE void multiply_area(const int rows, const int vectors, GemmBlock *block, const GemmArea *area)
{
    if (!vectors) {
        multiply_tiles(rows, 1, LANES - block->gemm->missing, ANY, ANY, block, area);
    } else if (rows == GEMM_MR && block->walk == PREFETCHES && block->finish == ADDS_C) {
        GemmBlock copy = *block;
        multiply_tiles(rows, vectors, LANES, PREFETCHES, ADDS_C, &copy, area);
        block->prefetch = copy.prefetch;
    } else {
        multiply_tiles(rows, vectors, LANES, ANY, ANY, block, area);
    }
}

/* A tile of few rows is wider than NR, so that it has enough sums to keep the multipliers busy. */
#define WIDEST(rows) ((rows) * MOST_VECTORS <= GEMM_MR * NR_VECTORS ? MOST_VECTORS : NR_VECTORS)

/* Each shape of tile has a function of its own, so that registers are allocated for it alone. A
 * width of 0 stands for one partial vector. The compiler drops the shapes that the table omits. */
#define TILES(rows, vectors)                                                           \
    static inline void gemm_##rows##x##vectors(GemmBlock *block, const GemmArea *area) \
    {                                                                                  \
        multiply_area(rows, vectors, block, area);                                     \
    }
#define IS_USED(rows, vectors) \
    (rows <= GEMM_MR && (vectors <= NR_VECTORS || vectors == WIDEST(rows)))
#define TILES_ENTRY(rows, vectors) \
    [rows - 1][vectors] = IS_USED(rows, vectors) ? gemm_##rows##x##vectors : 0,
#define WIDTHS(f, rows) f(rows, 0) f(rows, 1) f(rows, 2) f(rows, 3) f(rows, 4)
#define SHAPES(f)                                       \
    WIDTHS(f, 1) WIDTHS(f, 2) WIDTHS(f, 3) WIDTHS(f, 4) \
    WIDTHS(f, 5) WIDTHS(f, 6) WIDTHS(f, 7) WIDTHS(f, 8)
SHAPES(TILES)
static void (*const TILES_OF[MOST_ROWS][MOST_VECTORS + 1])(GemmBlock *, const GemmArea *) = {
    SHAPES(TILES_ENTRY)};

/* So many results stay in L1, beside the operands, until the epilogue's late steps reach them. */
enum { STRIP = 8192 / sizeof(real) };

/* Applies those steps to some rows of a patch, for each run of neighbouring columns. */
NOINLINE void finish_rows(const GemmBlock *block, idx row, idx stop, idx vectors, int ragged)
{
    const Gemm *g = block->gemm;
    const Indirection *at = block->indirection;
    for (idx j = 0, next; j < vectors; j = next) {
        for (next = j + 1; next < vectors && at[next].c == at[next - 1].c + LANES;) next++;
        const idx offset = at[j].c + at[j].overlap, first = block->first_row + row;
        const idx missing = ragged && next == vectors ? g->missing : 0;
        apply_late_steps(&g->epilogue, &(ResultStrip){
            .y = g->c + offset + (g->c_rows ? 0 : first * g->c_row),
            .y_rows = g->c_rows ? g->c_rows + first : 0, .y_row = g->c_row, .rows = stop - row,
            .columns = (next - j) * LANES - at[j].overlap - missing, .row = first,
            .column = (block->first_vector + j) * LANES + at[j].overlap, .offset = offset});
    }
}

/* Does one block of depth of a patch. `ragged` tells whether its last vector lacks columns. An
 * area has at most `most_rows` rows, and gets the epilogue's late steps if `finishes` is set. */
INLINE void multiply_block(GemmBlock *block, idx rows, idx vectors, int ragged, idx most_rows,
                           int finishes)
{
    const idx whole = vectors - ragged;
    for (idx row = 0, stop; row < rows; row = stop) {
        /* A tile of under four rows is latency-bound, so the last two split their rows evenly. */
        const idx left = rows - row, rest = left % GEMM_MR;
        idx height = left <= GEMM_MR ? left : (left + 1) / 2;
        stop = row + height;
        if (!rest || left >= GEMM_MR + 4)
            height = GEMM_MR, stop = rows - rest - (rest && rest < 4 ? GEMM_MR : 0);
        stop = MIN(stop, row + most_rows);

        for (idx width = WIDEST(height), j = 0; j < whole; width = MIN(NR_VECTORS, whole - j)) {
            const idx first = j;
            while (j + width <= whole) j += width;
            if (j > first) TILES_OF[height - 1][width](block, &(GemmArea){row, stop, first, j});
        }
        if (ragged) TILES_OF[height - 1][0](block, &(GemmArea){row, stop, whole, vectors});
        if (finishes) finish_rows(block, row, stop, vectors, ragged);
    }
}

enum {
    /* A patch is as much of c as the tables on the stack cover. */
    PATCH_ROWS = 48 * GEMM_MR,
    PATCH_VECTORS = 128,
    /* A sum of more blocks than this would drift in float32, so it gets a total in double. The
     * patches of such a deep product are smaller, because their totals are on the stack too. */
    MOST_BLOCKS = 128,
    DEEP_ROWS = 8 * GEMM_MR,
    DEEP_VECTORS = MOST_VECTORS,
    DEEP_SUMS = DEEP_ROWS * DEEP_VECTORS * LANES,
};

typedef idx offsets __attribute__((vector_size(THNN_VECTOR_BYTES), aligned(sizeof(idx))));
enum { OFFSET_LANES = sizeof(offsets) / sizeof(idx) };

/* Entries [first, first + count) of a table, or else of a stride, which are made in `room`. */
INLINE const idx *table_of(const idx *table, idx stride, idx first, idx count, idx *room)
{
    if (table) return table + first;
    offsets next;
    UNROLLED for (int i = 0; i < OFFSET_LANES; i++) next[i] = i;
    next = next * stride + first * stride;
    for (idx i = 0; i < count; i += OFFSET_LANES, next += OFFSET_LANES * stride)
        *(offsets *)(room + i) = next;
    return room;
}

/* Does all the blocks of depth of a patch, and moves `prefetch` on. `totals` is NULL unless the
 * product is deep. */
static void multiply_patch(const Gemm *g, const GemmArea *patch, real *partial, double *totals,
                           const char **prefetch)
{
    const idx rows = patch->row_stop - patch->row, vectors = patch->vector_stop - patch->vector;
    idx a_rows[PATCH_ROWS], c_rows[PATCH_ROWS];
    Indirection indirection[PATCH_VECTORS];
    for (size_t j = 0, v = patch->vector; !g->indirection && j < (size_t)vectors; j++, v++)
        indirection[j] = (Indirection){
            .b = (idx)(v / NR_VECTORS) * g->b_panel + (idx)(v % NR_VECTORS) * g->b_vector,
            .c = (idx)v * g->c_vector};

    /* The blocks are of nearly equal depth. */
    const idx blocks = g->depth <= g->kc ? 1 : (g->depth + g->kc - 1) / g->kc;
    const idx kc = blocks == 1 ? g->depth : (g->depth + blocks - 1) / blocks;
    const int sums_in_c = blocks > 1 && !partial, late = has_late_steps(&g->epilogue);
    const idx most_rows = late ? MAX(STRIP / (vectors * LANES * GEMM_MR), 1) * GEMM_MR : rows;
    GemmBlock block; /* An initializer would clear it first, which is slow. */
    block.gemm = g, block.first_row = patch->row, block.first_vector = patch->vector;
    block.a_rows = table_of(g->a_rows, g->a_row, patch->row, rows, a_rows);
    block.c_rows = table_of(g->c_rows, g->c_row, patch->row, rows, c_rows);
    block.indirection = g->indirection ? g->indirection + patch->vector : indirection;
    block.prefetch = *prefetch;
    block.walk = (g->a_steps ? A_BY_TABLE : 0) | (g->b_steps ? B_BY_TABLE : 0)
                 | (block.prefetch ? PREFETCHES : 0);

    for (idx number = 0, k = 0; number < blocks; number++, k += kc) {
        const int last = number == blocks - 1;
        if (totals && number && (last || number % MOST_BLOCKS == 0))
            for (idx i = 0; i < rows * vectors * LANES; i++) {
                totals[i] += partial[i];
                partial[i] = last ? (real)totals[i] : 0;
            }

        const idx stop = MIN(k + kc, g->depth);
        block.start = (k - stop) * (g->a_steps ? 1 : g->a_step);
        block.a = g->a + (g->a_steps ? 0 : stop * g->a_step);
        block.b = g->b + (g->b_steps ? 0 : k * g->b_step);
        block.a_steps = g->a_steps ? g->a_steps + stop : 0;
        block.b_steps = g->b_steps ? g->b_steps + stop : 0;
        block.partial = partial;
        block.finish = (partial && number) * ADDS_PARTIAL | (partial && !last) * KEEPS_PARTIAL
                       | (g->accumulate && g->scale != 1) * SCALES
                       | (g->accumulate || (sums_in_c && number)) * ADDS_C
                       | (last && has_early_steps(&g->epilogue)) * HAS_EPILOGUE
                       | (g->indirection && (g->accumulate || sums_in_c || late)) * SPARES_OVERLAP
                       | (g->c_lead != 0) * PREFETCHES_C;
        multiply_block(&block, rows, vectors, g->missing && patch->vector_stop == g->vectors,
                       most_rows, late && last);
    }
    *prefetch = block.prefetch;
}

NOINLINE void multiply_deep_patch(const Gemm *g, const GemmArea *patch, const char **prefetch)
{
    real partial[DEEP_SUMS];
    double totals[DEEP_SUMS] = {0};
    multiply_patch(g, patch, partial, totals, prefetch);
}

static void multiply(const Gemm *g)
{
    const int deep = g->depth > MOST_BLOCKS * g->kc;
    const idx rows = deep ? DEEP_ROWS : PATCH_ROWS;
    const idx vectors = deep ? DEEP_VECTORS : MIN(g->nc / LANES, PATCH_VECTORS);
    const char *prefetch = g->prefetch.start;
    for (idx j = 0; j < g->vectors; j += vectors)
        for (idx i = 0; i < g->rows; i += rows) {
            const GemmArea patch = {i, MIN(i + rows, g->rows), j, MIN(j + vectors, g->vectors)};
            if (deep)
                multiply_deep_patch(g, &patch, &prefetch);
            else
                multiply_patch(g, &patch, g->partial, 0, &prefetch);
        }
}

/* Twelve sums, three vectors of a and one of b fill 16 registers. */
enum { DOT_ROWS = 3, DOT_COLUMNS = 4 };

INLINE void dots_tile(const int rows, const Dots *d, idx i0, idx j0)
{
    const idx columns = MIN(DOT_COLUMNS, d->columns - j0);
    const idx whole = d->length / LANES * LANES, rest = d->length - whole;
    const real *a[DOT_ROWS], *b[DOT_COLUMNS];
    vec sum[DOT_ROWS][DOT_COLUMNS], x[DOT_ROWS];
    EACH_ROW a[i] = d->a + (i0 + i) * d->a_row;
    UNROLLED for (int j = 0; j < DOT_COLUMNS; j++)
        b[j] = d->b + d->b_rows[j0 + MIN(j, columns - 1)];
    EACH_ROW UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) sum[i][j] = (vec){0};

    for (idx line = 0; line < d->lines; line++) {
        const idx at_a = line * d->a_line, at_b = line * d->b_line;
        for (idx k = 0; k < whole; k += LANES) {
            EACH_ROW x[i] = vec_load(a[i] + at_a + k);
            UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) {
                const vec y = vec_load(b[j] + at_b + k);
                EACH_ROW sum[i][j] = vec_fma(x[i], y, sum[i][j]);
            }
        }
        if (rest)
            UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) {
                const vec y = vec_load_first(b[j] + at_b + whole, rest);
                EACH_ROW
                    sum[i][j] = vec_fma(vec_load_first(a[i] + at_a + whole, rest), y, sum[i][j]);
            }
    }

    /* A transpose lets one chain of additions total the lanes of QUAD sums at once. */
    EACH_ROW
        UNROLLED for (int j = 0; j < DOT_COLUMNS; j += QUAD) {
            vec_transpose_quads(sum[i] + j);
            UNROLLED for (int q = 1; q < QUAD; q++) sum[i][j] += sum[i][j + q];
            const quad total = vec_fold(sum[i][j]);
            real *c = d->c + (i0 + i) * d->c_row + j0 + j;
            if (j + QUAD <= columns)
                *(unaligned_quad *)c += total;
            else
                for (int q = 0; q < columns - j; q++) c[q] += total[q];
        }
}

static void dots(const Dots *d)
{
    for (idx i = 0; i < d->rows; i += DOT_ROWS)
        for (idx j = 0; j < d->columns; j += DOT_COLUMNS) {
            if (d->rows - i >= 3)
                dots_tile(3, d, i, j);
            else if (d->rows - i == 2)
                dots_tile(2, d, i, j);
            else
                dots_tile(1, d, i, j);
        }
}

INLINE void activate_vector(real *y, const Epilogue *epilogue, idx row, idx column, const idx n)
{
    TileSums sum;
    sum[0][0] = vec_load_some(y + column, n);
    apply_early_steps(1, 1, n, sum, epilogue, row, column, &(Indirection){.c = column});
    vec_store_some(y + column, sum[0][0], n);
}

static void activate(real *y, idx y_row, idx rows, idx columns, const Epilogue *given)
{
    const Epilogue epilogue = *given;
    const int early = has_early_steps(&epilogue), late = has_late_steps(&epilogue);
    const idx width = MIN(columns, STRIP), height = STRIP / MAX(width, 1);
    for (idx row = 0; row < rows && (early || late); row += height)
        for (idx column = 0; column < columns; column += width) {
            const ResultStrip s = {.y = y + row * y_row + column, .y_row = y_row, .offset = column,
                             .row = row, .rows = MIN(height, rows - row),
                             .column = column, .columns = MIN(width, columns - column)};
            for (idx i = row, j, stop = column + s.columns; early && i < row + s.rows; i++) {
                for (j = column; j + LANES <= stop; j += LANES)
                    activate_vector(y + i * y_row, &epilogue, i, j, LANES);
                if (j < stop) activate_vector(y + i * y_row, &epilogue, i, j, stop - j);
            }
            if (late) apply_late_steps(&epilogue, &s);
        }
}

KERNELS(GemmKernels, gemm_kernels) = {LANES, GEMM_MR, GEMM_NR, multiply, dots, activate};
