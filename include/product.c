#include "product.h"

#include "tile.h"

/* A block of depth is summed from zero and then added to c, which keeps long sums accurate.
 * B_BYTES of b stay in L1 while ROW_BLOCK rows of a stream past from L2. */
#define DEPTH_BLOCK 256
#define B_BYTES (16 << 10)
#define ROW_BLOCK (1056 / (idx)sizeof(real))

/* One tile's height of a product: `tiles` tiles side by side, the last vector of each holding
 * `last` columns. */
typedef struct {
    idx tiles, last, depth;
    const real *a[TILE_ROWS], *b;
    idx b_tile;
    const idx *table;
    real *c;
    idx c_row;
    int accumulate;
    const real *bias;
    Ahead *ahead;
} Strip;

NOINLINE void store_ragged(const Strip *s, real *c, vec sum[TILE_ROWS][MAX_TILE_VECTORS], int rows,
                           int vectors)
{
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < vectors; j++) {
            real *to = c + i * s->c_row + j * LANES;
            const idx n = j + 1 < vectors ? LANES : s->last;
            vec v = sum[i][j];
            if (s->accumulate) v += vec_load_first(to, n);
            else if (s->bias) v += s->bias[i];
            vec_store_first(to, v, n);
        }
}

INLINE void store_tile(const int rows, const int vectors, const Strip *s, real *c,
                       vec sum[TILE_ROWS][MAX_TILE_VECTORS])
{
#define EACH_SUM UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int j = 0; j < vectors; j++)
    const idx c_row = s->c_row;
    if (s->last < LANES) {
        vec copy[TILE_ROWS][MAX_TILE_VECTORS];
        EACH_SUM copy[i][j] = sum[i][j];
        store_ragged(s, c, copy, rows, vectors);
        return;
    }
    if (s->accumulate)
        EACH_SUM sum[i][j] += vec_load(c + i * c_row + j * LANES);
    else if (s->bias)
        EACH_SUM sum[i][j] += s->bias[i];
    EACH_SUM vec_store(c + i * c_row + j * LANES, sum[i][j]);
}

INLINE void multiply_strip(const int rows, const int vectors, const int lookup, const Strip *s)
{
    enum { UNROLL = 4 };
    const real *a[TILE_ROWS];
    UNROLLED for (int i = 0; i < rows; i++) a[i] = s->a[i];
    for (idx tile = 0; tile < s->tiles; tile++) {
        const real *b = s->b + tile * s->b_tile;
        const idx *table = s->table, depth = s->depth;
        real *c = s->c + tile * vectors * LANES;
        UNROLLED for (int i = 0; i < rows; i++) __builtin_prefetch(c + i * s->c_row + 2 * PANEL - 1, 1);

        vec sum[TILE_ROWS][MAX_TILE_VECTORS];
        clear_tile(rows, vectors, sum);
#define STEP(k)                                                                     \
    if (lookup == A_BY_TABLE)                                                       \
        multiply_step(rows, vectors, sum, a, table[k], b + (k) * PANEL, LANES);     \
    else                                                                            \
        multiply_step(rows, vectors, sum, a, k, b + table[k], LANES)
        Ahead ahead = *s->ahead;
        idx k = 0;
        for (; k + UNROLL <= depth; k += UNROLL) {
            prefetch_one(&ahead);
            UNROLLED for (int u = 0; u < UNROLL; u++) {
                STEP(k + u);
            }
        }
        s->ahead->next = ahead.next;
        for (; k < depth; k++) {
            STEP(k);
        }
        store_tile(rows, vectors, s, c, sum);
    }
}

/* A function for each shape of tile, so that each has the registers to itself. */
typedef void StripKernel(const Strip *);
#define STRIP(rows, vectors, lookup)                                     \
    static void strip_##rows##x##vectors##_##lookup(const Strip *strip) \
    {                                                                    \
        multiply_strip(rows, vectors, lookup, strip);                    \
    }
#define STRIP_NAME(rows, vectors, lookup) strip_##rows##x##vectors##_##lookup,
#define LOW_STRIPS(f, vectors, lookup) f(1, vectors, lookup) f(2, vectors, lookup) f(3, vectors, lookup)
#define STRIPS(f, vectors, lookup) \
    LOW_STRIPS(f, vectors, lookup) f(4, vectors, lookup) f(5, vectors, lookup) f(6, vectors, lookup)
#define ALL_STRIPS(f)                                     \
    STRIPS(f, 1, A_BY_TABLE) STRIPS(f, 2, A_BY_TABLE)     \
    STRIPS(f, 1, B_BY_TABLE) STRIPS(f, 2, B_BY_TABLE) LOW_STRIPS(f, 4, B_BY_TABLE)
ALL_STRIPS(STRIP)
static StripKernel *const strips[] = {ALL_STRIPS(STRIP_NAME)};

/* Rows [i, stop) of `tiles` tiles that start at column j and at depth k. */
static void multiply_columns(const Product *p, Strip *s, int vectors, idx i, idx stop, idx j, idx k)
{
    StripKernel *const *by_height = strips + ((p->a_steps ? 0 : 2) + vectors / 2) * TILE_ROWS - 1;
    s->b = p->a_steps ? p->b + j * p->depth + k * PANEL : p->b + j;
    s->b_tile = p->a_steps ? p->depth * PANEL : vectors * LANES;
    s->last = MIN(LANES, p->columns - j - (vectors - 1) * LANES);
    for (int height; i < stop; i += height) {
        height = tile_height(stop - i);
        for (int row = 0; row < height; row++)
            s->a[row] = p->a + (p->a_steps ? p->a_rows[i + row] : (i + row) * p->a_row + k);
        s->c = p->c + i * p->c_row + j;
        s->bias = p->row_bias ? p->row_bias + i : 0;
        by_height[height](s);
    }
}

static void multiply(const Product *p)
{
    const idx blocks = (p->depth + DEPTH_BLOCK - 1) / DEPTH_BLOCK;
    const idx block = blocks == 1 ? p->depth : (p->depth + blocks - 1) / blocks;
    const int widest = p->b_steps && p->rows <= 3 ? MAX_TILE_VECTORS : TILE_VECTORS;
    const idx most = MAX(1, (int)(B_BYTES / sizeof(vec)) / (int)(block * widest));
    Strip s = {.c_row = p->c_row, .ahead = p->ahead};
    for (idx k = 0; k < p->depth; k += block) {
        s.depth = MIN(block, p->depth - k);
        s.table = (p->a_steps ? p->a_steps : p->b_steps) + k;
        s.accumulate = k || p->accumulate;
        for (idx i = 0; i < p->rows; i += ROW_BLOCK)
            for (idx j = 0; j < p->columns;) {
                const idx left = (p->columns - j) / LANES;
                const int vectors = left >= widest ? widest : p->columns - j > LANES ? 2 : 1;
                s.tiles = left >= widest ? MIN(most, left >> widest / 2) : 1;
                multiply_columns(p, &s, vectors, i, MIN(i + ROW_BLOCK, p->rows), j, k);
                j += s.tiles * vectors * LANES;
            }
    }
}

#define DOT_ROWS 3
#define DOT_COLUMNS 4

INLINE void dots_tile(const int rows, const Dots *d, idx i0, idx j0)
{
    const idx columns = MIN(DOT_COLUMNS, d->columns - j0);
    const idx whole = d->length / LANES * LANES, rest = d->length - whole;
    const real *a[DOT_ROWS], *b[DOT_COLUMNS];
    vec sum[DOT_ROWS][DOT_COLUMNS], x[DOT_ROWS];
    UNROLLED for (int i = 0; i < rows; i++) a[i] = d->a + (i0 + i) * d->a_row;
    UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) b[j] = d->b + d->b_rows[j0 + MIN(j, columns - 1)];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) sum[i][j] = (vec){0};

    for (idx line = 0; line < d->lines; line++) {
        const idx at_a = line * d->a_line, at_b = line * d->b_line;
        for (idx k = 0; k < whole; k += LANES) {
            UNROLLED for (int i = 0; i < rows; i++) x[i] = vec_load(a[i] + at_a + k);
            UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) {
                const vec y = vec_load(b[j] + at_b + k);
                UNROLLED for (int i = 0; i < rows; i++) sum[i][j] = vec_fma(x[i], y, sum[i][j]);
            }
        }
        if (rest)
            UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) {
                const vec y = vec_load_first(b[j] + at_b + whole, rest);
                UNROLLED for (int i = 0; i < rows; i++)
                    sum[i][j] = vec_fma(vec_load_first(a[i] + at_a + whole, rest), y, sum[i][j]);
            }
    }

    UNROLLED for (int i = 0; i < rows; i++)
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

KERNELS(ProductKernels, product_kernels) = {LANES, PANEL, multiply, dots};
