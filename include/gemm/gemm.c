/* The loops round the micro-kernel, from the outside in: patches of c, the products of a batch,
 * blocks of depth, strips of rows, and the areas of a strip that have one shape of tile. A patch is
 * what BLIS would call an MC x NC block of c. */
#include "gemm/gemm.h"

#include "gemm/tiles.h"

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

/* How some rows of a patch are covered: at most three heights of four widths, and three more. */
typedef struct {
    int store; /* the flags for which it covers the whole patch, or -1 */
    idx count;
    struct { GemmArea area; MacroKernel *kernel; } parts[15];
    idx *a_rows, *c_rows; /* for general kernels, in place of strides */
} Tiling;

/* A `width` of 0 stands for tiles that end in a partial vector, and span the area. */
static void add_area(Tiling *tiling, const GemmBlock *block, idx height, idx width, idx row,
                     idx row_stop, idx vector, idx vector_stop)
{
    const Gemm *g = block->gemm;
    MacroKernel *lean = lean_kernel(block, height, width);
    MacroKernel *general = !width && vector_stop - vector > 1 ? gemm_ragged_panel
                                                              : GENERAL_KERNELS[height - 1][width];
    tiling->parts[tiling->count].area = (GemmArea){row, row_stop, vector, vector_stop};
    tiling->parts[tiling->count++].kernel = lean ? lean : general;
    if (lean || (g->a_rows && g->c_rows)) return;
    for (idx i = row, at = block->first_row + row; i < row_stop; i++, at++)
        tiling->a_rows[i] = at * g->a_row, tiling->c_rows[i] = at * g->c_row;
}

/* Returns the height of the next tiles of at most `most` rows, and sets *stop to where they end. A
 * low tile is latency-bound, so the last two split their rows evenly. */
INLINE idx next_height(const idx most, idx row, idx row_stop, idx *stop)
{
    const idx left = row_stop - row, rest = (size_t)left % most, low = rest && 2 * rest <= most;
    if (left > most * (1 + low) || left == most) {
        *stop = row_stop - rest - low * most;
        return most;
    }
    const idx height = left < most ? left : (left + 1) / 2;
    *stop = left == 2 * height ? row_stop : row + height;
    return height;
}

/* `ragged` tells whether the last vector lacks columns. */
static void plan_tiling(Tiling *tiling, const GemmBlock *block, idx first, idx row_stop,
                        idx vectors, int ragged)
{
    const idx whole = vectors - ragged;
    const int wide = HAS_WIDE && whole > 1 && whole % NR_VECTORS == 1
                     && (row_stop - first == WIDE_ROWS || row_stop - first >= 2 * WIDE_ROWS - 1);
    const idx narrow = whole - wide * WIDE_VECTORS;
    tiling->count = 0;
    /* A lone vector has too few sums in a full tile, so it takes taller ones where it can. Pairs
     * have kernels of their own down to one row. */
    const idx lowest = HAS_PAIRS && block->loop & A_IN_PAIRS ? 1 : MOST_ROWS;
    for (idx height = MOST_ROWS; vectors == 1 && !ragged && height >= lowest; height /= 2)
        if (row_stop - first >= height && lean_kernel(block, height, 1)) {
            const idx stop = row_stop - ((row_stop - first) & (height - 1));
            add_area(tiling, block, height, 1, first, stop, 0, 1);
            first = stop;
        }
    for (idx row = first, stop; row < row_stop && (narrow || ragged); row = stop) {
        const idx height = next_height(GEMM_MR, row, row_stop, &stop);
        const int joined = ragged && height == GEMM_MR && vectors == NR_VECTORS;
        const idx end = joined ? 0 : narrow;
        /* Unaligned loads of b, as a table brings, limit a low tile unless it is wide. */
        const int widened = height == WIDE_ROWS && block->loop == B_BY_TABLE && end >= 8;
        idx width = widened ? WIDE_VECTORS : WIDEST(height);
        /* Without wide tiles, the last panel gives up a vector to a lone one after it. */
        const idx pair = !HAS_WIDE && end > 1 && end % NR_VECTORS == 1 ? end - 2 : end;
        for (idx j = 0; j < pair; width = MIN(NR_VECTORS, pair - j)) {
            const idx from = j;
            while (j + width <= pair) j += width;
            if (j > from) add_area(tiling, block, height, width, row, stop, from, j);
        }
        if (pair < end) add_area(tiling, block, height, 2, row, stop, pair, end);
        if (ragged) add_area(tiling, block, height, 0, row, stop, joined ? 0 : whole, vectors);
    }
    for (idx row = first, stop; wide && row < row_stop; row = stop) {
        const idx height = next_height(WIDE_ROWS, row, row_stop, &stop);
        add_area(tiling, block, height, WIDE_VECTORS, row, stop, narrow, whole);
    }
}

/* So many results stay in L1, beside the operands, until the epilogue's late steps reach them. */
enum { STRIP = 8192 / sizeof(real) };
enum { STRIP_ROWS = 12 }; /* Both full and wide tiles cover a multiple of this. */

/* Applies those steps to some rows of a patch, for each run of neighbouring columns. */
NOINLINE void apply_late_steps_to_rows(const GemmBlock *block, idx row, idx stop, idx vectors,
                                       int ragged)
{
    const Gemm *g = block->gemm;
    const Indirection *at = block->indirection;
    for (idx j = 0, next; j < vectors; j = next) {
        for (next = j + 1; next < vectors && at[next].c == at[next - 1].c + LANES;) next++;
        const idx offset = at[j].c + at[j].overlap, first = block->first_row + row;
        const idx missing = ragged && next == vectors ? g->missing : 0;
        apply_late_steps(&g->epilogue, &(ResultStrip){
            .y = block->c + offset + (g->c_rows ? 0 : first * g->c_row),
            .y_rows = g->c_rows ? g->c_rows + first : 0, .y_row = g->c_row, .rows = stop - row,
            .columns = (next - j) * LANES - at[j].overlap - missing, .row = first,
            .column = (block->first_vector + j) * LANES + at[j].overlap, .offset = offset});
    }
}

/* Whether the operands lie as add_blocked_products wants them. */
static int is_in_blocks(const Gemm *g)
{
    if (g->a_rows || g->a_row != LANES || g->b_step != LANES || g->kc % LANES) return 0;
    for (size_t k = 0; k < (size_t)g->depth; k++)
        if (g->a_steps[k] != g->a_steps[k - k % LANES] + (idx)(k % LANES)) return 0;
    return 1;
}

static int loop_of(const Gemm *g)
{
    const int loop = (g->a_steps ? A_BY_TABLE : 0) | (g->b_steps ? B_BY_TABLE : 0)
                     | (g->prefetch.start ? PREFETCHES : 0);
    if (HAS_PAIRS && g->a_in_pairs) return A_BY_TABLE | A_IN_PAIRS;
    if (loop == A_BY_TABLE && is_in_blocks(g)) return loop | A_IN_BLOCKS;
    if (loop == PREFETCHES && g->prefetch.per_step == g->a_step * (idx)sizeof(real))
        return loop | IN_STEP;
    if (g->b_step == GEMM_NR && (loop == A_BY_TABLE || (!loop && g->a_step == 1)))
        return loop | B_IN_PANELS;
    return loop;
}

/* What one call of `multiply` keeps from patch to patch. */
typedef struct {
    int loop;
    const char *prefetch;
    const real *next_b; /* where the next patch starts in b */
    UpcomingWalk upcoming[2];
} GemmProgress;

/* If a tile has more prefetches than the matrix has rows, it may go along a row instead. */
NOINLINE UpcomingWalk walk_over(Upcoming matrix, idx depth)
{
    if (!matrix.start || !matrix.rows) return (UpcomingWalk){0};
    const char *start = (const char *)matrix.start;
    const idx size = sizeof(real), step = matrix.row_step * size;
    const idx lines = ((idx)((uintptr_t)start % 64) + matrix.columns * size + 63) / 64;
    if (matrix.rows < depth / PANEL_STEPS && lines > matrix.rows)
        return (UpcomingWalk){start, 0, matrix.rows, step, lines, 64};
    return (UpcomingWalk){start, 0, lines, 64, matrix.rows, step};
}

/* Does the first row of tiles of a block that ends at depth `end`, and points the block at the copy
 * of b that they make. `copied` is room for its indirection table. */
NOINLINE void copy_b_block(GemmBlock *block, Indirection *copied, idx rows, idx vectors, idx end,
                           UpcomingWalk *walk)
{
    const Gemm *g = block->gemm;
    const Indirection *at = g->indirection + block->first_vector;
    const idx depth = -block->start;
    *walk = walk_over(end == g->depth ? g->upcoming[0] : (Upcoming){
        .start = g->b + at->b + end * g->b_step, .rows = MIN(depth, g->depth - end),
        .columns = MIN(vectors * LANES, g->b_step), .row_step = g->b_step}, depth);
    /* These tiles wait for memory as it is, so they prefetch only if the others are too few. */
    block->upcoming = rows <= PANEL_STEPS * GEMM_MR ? walk : 0;
    block->indirection = at, block->b_step = g->b_step;
    gemm_copying(block, vectors);
    for (idx j = 0; j < vectors; j++) copied[j] = at[j], copied[j].b = copy_offset(j, depth);
    block->indirection = copied, block->b = g->b_copy, block->b_step = GEMM_NR;
    block->loop = B_IN_PANELS, block->upcoming = walk;
}

/* Shares out the prefetching of the block of b at `next` among the rows, unless that is NULL. A
 * tile prefetches at most one cache line at a time, so a few rows cover only a part of it. */
INLINE void plan_prefetch(GemmBlock *block, const real *next, idx rows, idx kc)
{
    block->b_lead = block->b_share = block->b_pace = 0;
    if (!next) return;
    block->b_lead = (const char *)next - (const char *)(block->b + block->indirection->b);
    block->b_pace = MIN((idx)(PANEL_STEPS * GEMM_NR * sizeof(real) - 1) / rows + 1, 64 / GEMM_MR);
    block->b_share = block->b_pace * kc / PANEL_STEPS;
}

/* Does all the blocks of depth of a patch, for the products [first, stop) of the batch.
 * `totals` is NULL unless the product is deep. */
static void multiply_patch(const Gemm *g, const GemmArea *patch, idx first, idx stop, real *partial,
                           double *totals, GemmProgress *progress)
{
    const idx rows = patch->row_stop - patch->row, vectors = patch->vector_stop - patch->vector;
    const int ragged = g->missing && patch->vector_stop == g->vectors;
    Indirection indirection[PATCH_VECTORS];
    for (size_t j = 0, v = patch->vector; !g->indirection && j < (size_t)vectors; j++, v++)
        indirection[j] = (Indirection){
            .b = (idx)(v / NR_VECTORS) * g->b_panel + (idx)(v % NR_VECTORS) * g->b_vector,
            .c = (idx)v * g->c_vector};

    /* The blocks are of nearly equal depth, and begin with a channel block if kc allows it. */
    const idx blocks = g->depth <= g->kc ? 1 : (g->depth + g->kc - 1) / g->kc;
    idx kc = blocks == 1 ? g->depth : (g->depth + blocks - 1) / blocks;
    if (g->kc % LANES == 0) kc = (kc + LANES - 1) / LANES * LANES;
    const int sums_in_c = blocks > 1 && !partial, late = has_late_steps(&g->epilogue);
    const int early = has_early_steps(&g->epilogue)
                      * (g->epilogue.by_column ? EPILOGUE_BY_COLUMN : EPILOGUE_BY_ROW);
    const int always = (g->accumulate && g->scale != 1) * SCALES | (g->accumulate != 0) * ADDS_C
                       | (g->indirection && (g->accumulate || sums_in_c || late)) * SPARES_OVERLAP
                       | (g->c_lead != 0) * PREFETCHES_C | (g->c_rows != 0) * C_BY_TABLE;
    const idx strip = late ? MAX(STRIP / (vectors * LANES * STRIP_ROWS), 1) * STRIP_ROWS : rows;
    idx a_rows[PATCH_ROWS], c_rows[PATCH_ROWS];
    Tiling tilings[2]; /* of the first block of depth and of the others, whose flags differ */
    for (int i = 0; i < 2; i++)
        tilings[i].store = -1, tilings[i].a_rows = a_rows, tilings[i].c_rows = c_rows;
    GemmBlock block; /* An initializer would clear it first, which is slow. */
    block.gemm = g, block.first_row = patch->row, block.first_vector = patch->vector;
    block.a_rows = g->a_rows ? g->a_rows + patch->row : a_rows;
    block.c_rows = g->c_rows ? g->c_rows + patch->row : c_rows;
    block.indirection = g->indirection ? g->indirection + patch->vector : indirection;
    block.loop = progress->loop, block.prefetch = progress->prefetch, block.b_step = g->b_step;
    block.upcoming = g->upcoming->start ? progress->upcoming : 0;
    const idx copying_rows = g->b_copy && rows >= GEMM_MR ? GEMM_MR : 0;

    for (idx item = first; item < stop; item++)
        for (idx number = 0, k = 0; number < blocks; number++, k += kc) {
            const int last = number == blocks - 1;
            if (block.loop & PREFETCHES && !(number | patch->row | patch->vector))
                block.prefetch = g->prefetch.start + item * g->a_batch * (idx)sizeof(real);
            if (totals && number && (last || number % MOST_BLOCKS == 0))
                for (idx i = 0; i < rows * vectors * LANES; i++) {
                    totals[i] += partial[i];
                    partial[i] = last ? (real)totals[i] : 0;
                }

            const idx end = MIN(k + kc, g->depth);
            block.start = (k - end) * (g->a_steps ? 1 : g->a_step);
            block.a = g->a + item * g->a_batch + (g->a_steps ? 0 : end * g->a_step);
            block.b = g->b + item * g->b_batch + (g->b_steps ? 0 : k * g->b_step);
            block.c = g->c + item * g->c_batch;
            block.a_steps = g->a_steps ? g->a_steps + end : 0;
            block.b_steps = g->b_steps ? g->b_steps + end : 0;
            block.partial = partial;
            const real *next_b = 0;
            if (g->b_is_distant)
                next_b = last ? progress->next_b : block.b + block.indirection->b + kc * GEMM_NR;
            plan_prefetch(&block, next_b, rows, kc);
            block.store = always | (last ? early : partial ? KEEPS_PARTIAL : 0)
                          | (!number ? 0 : partial ? ADDS_PARTIAL : ADDS_C)
                          | (!number && g->initial) * FROM_INITIAL;
            if (copying_rows)
                copy_b_block(&block, indirection, rows, vectors, end, progress->upcoming);
            Tiling *tiling = tilings + (number && block.store != tilings[0].store);
            for (idx row = 0, row_stop; row < rows; row = row_stop) {
                row_stop = row + strip + WIDE_ROWS > rows ? rows : row + strip;
                if (tiling->store != block.store)
                    plan_tiling(tiling, &block, MAX(row, copying_rows), row_stop, vectors, ragged);
                if (row_stop - row == rows) tiling->store = block.store;
                for (idx i = 0; i < tiling->count; i++)
                    tiling->parts[i].kernel(&block, &tiling->parts[i].area);
                if (late && last) apply_late_steps_to_rows(&block, row, row_stop, vectors, ragged);
            }
        }
    progress->prefetch = block.prefetch;
}

NOINLINE void multiply_deep_patch(const Gemm *g, const GemmArea *patch, idx item,
                                  GemmProgress *progress)
{
    real partial[DEEP_SUMS];
    double totals[DEEP_SUMS] = {0};
    multiply_patch(g, patch, item, item + 1, partial, totals, progress);
}

static void multiply(const Gemm *g)
{
    const int deep = g->depth > MOST_BLOCKS * g->kc;
    const idx rows = deep ? DEEP_ROWS : PATCH_ROWS;
    const idx vectors = deep ? DEEP_VECTORS : MIN(g->nc / LANES, PATCH_VECTORS);
    /* Products of one patch are short, so those of a batch share its set-up. */
    const idx together = !deep && g->rows <= rows && g->vectors <= vectors ? g->batch : 1;
    GemmProgress progress; /* An initializer would clear it first, which is slow. */
    progress.loop = loop_of(g), progress.prefetch = 0, progress.next_b = 0;
    progress.upcoming[1].rows = 0;
    for (int i = 0; i < 2 && g->upcoming[i].start; i++)
        progress.upcoming[i] = walk_over(g->upcoming[i], MIN(g->depth, g->kc));
    for (idx item = 0; item < g->batch; item += together)
        for (idx j = 0; j < g->vectors; j += vectors)
            for (idx i = 0; i < g->rows; i += rows) {
                const GemmArea patch = {i, MIN(i + rows, g->rows), j, MIN(j + vectors, g->vectors)};
                const idx next = patch.row_stop < g->rows ? j : patch.vector_stop;
                if (g->b_is_distant)
                    progress.next_b =
                        next < g->vectors ? g->b + next / NR_VECTORS * g->b_panel : g->next_b;
                if (deep)
                    multiply_deep_patch(g, &patch, item, &progress);
                else
                    multiply_patch(g, &patch, item, item + together, g->partial, 0, &progress);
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

INLINE void activate_vectors(const int vectors, const idx n, real *y, const Epilogue *epilogue,
                             idx row, idx column)
{
    TileSums sum;
    Indirection at[MOST_VECTORS];
    EACH_VECTOR at[j].c = column + j * LANES, sum[0][j] = vec_load_some(y + at[j].c, n);
    apply_early_steps(1, vectors, n, sum, epilogue, row, column, at);
    EACH_VECTOR vec_store_some(y + at[j].c, sum[0][j], n);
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
                for (j = column; j + MOST_VECTORS * LANES <= stop; j += MOST_VECTORS * LANES)
                    activate_vectors(MOST_VECTORS, LANES, y + i * y_row, &epilogue, i, j);
                for (; j + LANES <= stop; j += LANES)
                    activate_vectors(1, LANES, y + i * y_row, &epilogue, i, j);
                if (j < stop) activate_vectors(1, stop - j, y + i * y_row, &epilogue, i, j);
            }
            if (late) apply_late_steps(&epilogue, &s);
        }
}

KERNELS(GemmKernels, gemm_kernels) = {LANES, GEMM_MR, GEMM_NR, HAS_PAIRS, multiply, dots, activate};
