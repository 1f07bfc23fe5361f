#include "product.h"
#include "tile.h"

/* A block of depth is summed from zero and then added to c, which keeps long sums accurate. Its
 * panel of b stays in L1 while ROW_BLOCK rows of a stream past from L2. */
#define DEPTH_BLOCK 256
#define ROW_BLOCK (1056 / (idx)sizeof(real))

INLINE void product_tile(const int rows, const int vectors, const int lookup, const Product *p,
                         idx i0, idx j0, idx k0, idx depth)
{
    const real *a[TILE_ROWS];
    UNROLLED for (int i = 0; i < rows; i++)
        a[i] = p->a + (lookup == A_BY_TABLE ? p->a_rows[i0 + i] : (i0 + i) * p->a_row + k0 * p->a_step);
    const real *b = p->b + (lookup == B_BY_TABLE ? j0 : j0 / PANEL * p->b_panel + k0 * p->b_step);
    const idx *table = lookup == A_BY_TABLE ? p->a_steps + k0 : lookup == B_BY_TABLE ? p->b_steps + k0 : 0;

    const idx c_row = p->c_row, last = p->columns - j0 - (vectors - 1) * LANES;
    real *c = p->c + i0 * c_row + j0;
    UNROLLED for (int i = 0; i < rows; i++) __builtin_prefetch(c + i * c_row + vectors * LANES - 1, 1);

    vec sum[TILE_ROWS][MAX_TILE_VECTORS];
    multiply_tile(rows, vectors, lookup, sum, a, p->a_step, b, p->b_step, table, depth);

    const int accumulate = k0 || p->accumulate;
    const real *bias = p->row_bias;
    if (accumulate) {
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int j = 0; j < vectors; j++) {
                const real *old = c + i * c_row + j * LANES;
                sum[i][j] += j + 1 < vectors || last >= LANES ? vec_load(old) : vec_load_first(old, last);
            }
    } else if (bias) {
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int j = 0; j < vectors; j++) sum[i][j] += bias[i0 + i];
    }
    UNROLLED for (int i = 0; i < rows; i++, c += c_row)
        UNROLLED for (int j = 0; j < vectors; j++) {
            if (j + 1 < vectors || last >= LANES)
                vec_store(c + j * LANES, sum[i][j]);
            else
                vec_store_first(c + j * LANES, sum[i][j], last);
        }
}

/* Rows [i, stop) of the panel at column j. */
INLINE void product_panel(const int vectors, const int lookup, const Product *p, idx i, idx stop,
                          idx j, idx k, idx depth)
{
    while (i < stop) {
        const int height = tile_height(stop - i);
#define STEP(rows) product_tile(rows, vectors, lookup, p, i, j, k, depth)
        WITH_TILE_HEIGHT(height, STEP)
#undef STEP
        i += height;
    }
}

/* A product of up to three rows takes wider tiles. Returns the columns that it has done. */
INLINE idx product_wide(const int rows, const Product *p, idx k, idx depth)
{
    idx j = 0;
    for (; j + MAX_TILE_VECTORS * LANES <= p->columns; j += MAX_TILE_VECTORS * LANES)
        product_tile(rows, MAX_TILE_VECTORS, B_BY_TABLE, p, 0, j, k, depth);
    return j;
}

INLINE void product_blocks(const int lookup, const Product *p)
{
    const idx blocks = (p->depth + DEPTH_BLOCK - 1) / DEPTH_BLOCK;
    const idx block = blocks == 1 ? p->depth : (p->depth + blocks - 1) / blocks;
    for (idx k = 0; k < p->depth; k += block) {
        const idx depth = MIN(block, p->depth - k);
        idx first = 0;
        if (lookup == B_BY_TABLE && p->rows <= 3)
            first = p->rows == 1   ? product_wide(1, p, k, depth)
                    : p->rows == 2 ? product_wide(2, p, k, depth)
                                   : product_wide(3, p, k, depth);
        for (idx i = 0; i < p->rows; i += ROW_BLOCK) {
            const idx stop = MIN(i + ROW_BLOCK, p->rows);
            for (idx j = first; j < p->columns; j += PANEL) {
                if (p->columns - j > LANES)
                    product_panel(2, lookup, p, i, stop, j, k, depth);
                else
                    product_panel(1, lookup, p, i, stop, j, k, depth);
            }
        }
    }
}

NOINLINE void multiply_by_strides(const Product *p) { product_blocks(BY_STRIDES, p); }
NOINLINE void multiply_a_by_table(const Product *p) { product_blocks(A_BY_TABLE, p); }
NOINLINE void multiply_b_by_table(const Product *p) { product_blocks(B_BY_TABLE, p); }

static void multiply(const Product *p)
{
    if (p->a_steps)
        multiply_a_by_table(p);
    else if (p->b_steps)
        multiply_b_by_table(p);
    else
        multiply_by_strides(p);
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
