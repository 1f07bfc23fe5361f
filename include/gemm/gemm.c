#include "gemm/gemm.h"

#include "gemm/microkernel.h"
#include "simd/partial.h"

/* A block of depth is summed from zero and then added to c, which keeps long sums accurate.
 * A tile's rows of a stay in L1 while the block of b streams past from L2. */
#define DEPTH_BLOCK 256

/* The blocks' own sum would drift in a deeper product. */
#define DEEPEST (256 * DEPTH_BLOCK)

/* Which operand finds its steps of depth in a table. */
enum { A_BY_TABLE, B_BY_TABLE };

/* One tile's height of a product: `tiles` tiles side by side. */
typedef struct {
    idx tiles, depth;
    const real *a[TILE_ROWS], *b;
    idx b_tile;
    const idx *table;
    const Indirection *indirection;
    real *c;
    idx c_row;
    int accumulate;
    const real *bias;
    real *partial; /* a tile after another; if `adds_partial`, they hold earlier blocks' sums */
    int adds_partial, keeps_partial;
} Strip;

#define EACH_SUM \
    UNROLLED for (int j = 0; j < vectors; j++) UNROLLED for (int i = 0; i < rows; i++)

/* Adds c to one vector of a tile's sums, but for the columns that the last vector has done. */
INLINE void add_old(const int rows, const real *c, idx c_row, idx overlap,
                    vec sum[TILE_ROWS][MAX_TILE_VECTORS], const int j)
{
    const ivec fresh = LANE_NUMBERS >= (ireal)overlap;
    UNROLLED for (int i = 0; i < rows; i++, c = settled(c + c_row))
        sum[i][j] = vec_select(fresh, sum[i][j] + vec_load(c), vec_load(c));
}

INLINE void multiply_strip(const int rows, const int vectors, const int lookup, const Strip *given)
{
    const Strip s = *given;
    const idx *table = settled(s.table + s.depth);
    const real *a[TILE_ROWS], *b[MAX_TILE_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++)
        a[i] = settled(s.a[i] + (lookup == B_BY_TABLE ? s.depth : 0));
    for (idx tile = 0; tile < s.tiles; tile++) {
#define SPOT(j)                                                     \
    (lookup == B_BY_TABLE ? s.indirection[tile * vectors + (j)]           \
                          : (Indirection){tile * s.b_tile + (j) * LANES, (tile * vectors + (j)) * LANES})
        UNROLLED for (int j = 0; j < vectors; j++) b[j] = settled(s.b + SPOT(j).b);
        vec sum[TILE_ROWS][MAX_TILE_VECTORS];
        clear_tile(rows, vectors, sum);
        /* One counter, rising to zero, serves every operand. Unrolling would spill the sums. */
        idx k = -s.depth;
        do {
            SETTLE(k);
            if (lookup == A_BY_TABLE) {
                multiply_step(rows, vectors, sum, a, table[k], b[0], LANES);
                b[0] += PANEL;
            } else {
                multiply_apart(rows, vectors, sum, a, k, b, table[k]);
            }
        } while (++k);

        if (lookup == B_BY_TABLE && (s.adds_partial || s.keeps_partial)) {
#define PARTIAL (s.partial + ((tile * vectors + j) * rows + i) * LANES)
            if (s.adds_partial) EACH_SUM sum[i][j] += vec_load(PARTIAL);
            if (s.keeps_partial) {
                EACH_SUM vec_store(PARTIAL, sum[i][j]);
                continue;
            }
        }
        if (s.bias) EACH_SUM sum[i][j] += s.bias[i];
        /* One vector after another, as they may overlap. */
        UNROLLED for (int j = 0; j < vectors; j++) {
            real *c = s.c + SPOT(j).c;
            if (s.accumulate) add_old(rows, c, s.c_row, SPOT(j).overlap, sum, j);
            UNROLLED for (int i = 0; i < rows; i++, c += s.c_row) {
                SETTLE(c);
                if (j == 0) __builtin_prefetch(c + 3 * PANEL - 1, 1);
                vec_store(c, sum[i][j]);
            }
        }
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
#define LOW_STRIPS(f, vectors, lookup) \
    f(1, vectors, lookup) f(2, vectors, lookup) f(3, vectors, lookup)
#define STRIPS(f, vectors, lookup) \
    LOW_STRIPS(f, vectors, lookup) f(4, vectors, lookup) f(5, vectors, lookup) f(6, vectors, lookup)
#define ALL_STRIPS(f)                                     \
    STRIPS(f, 1, A_BY_TABLE) STRIPS(f, 2, A_BY_TABLE)     \
    STRIPS(f, 1, B_BY_TABLE) STRIPS(f, 2, B_BY_TABLE) LOW_STRIPS(f, 4, B_BY_TABLE)
ALL_STRIPS(STRIP)
static StripKernel *const strips[] = {ALL_STRIPS(STRIP_NAME)};

/* Rows [i, i + height) of a product, over the block of depth that starts at k. */
static void multiply_rows(const Gemm *p, Strip *s, idx i, int height, idx k)
{
    StripKernel *const *kernels = strips + (p->a_steps ? 0 : 2) * TILE_ROWS + height - 1;
    for (int row = 0; row < height; row++)
        s->a[row] = p->a + (p->a_steps ? p->a_rows[i + row] : (i + row) * p->a_row + k);
    s->bias = p->row_bias && !s->accumulate ? p->row_bias + i : 0;
    idx j = 0;
    for (int shift = p->b_steps && height <= 3 ? 2 : 1; j < p->vectors; shift--) {
        s->tiles = (p->vectors - j) >> shift;
        s->b = p->a_steps ? p->b + j * LANES * p->depth + k * PANEL : p->b;
        s->c = p->c + i * p->c_row + (p->a_steps ? j * LANES : 0);
        s->indirection = p->a_steps ? 0 : p->indirection + j;
        if (p->partial) s->partial = p->partial + (i * p->vectors + j * height) * LANES;
        if (s->tiles) kernels[shift * TILE_ROWS](s);
        j += s->tiles << shift;
    }
}

/* The product's terms [first, stop). */
static void multiply_terms(const Gemm *p, idx first, idx stop)
{
    const idx blocks = (stop - first + DEPTH_BLOCK - 1) / DEPTH_BLOCK;
    const idx block = blocks == 1 ? stop - first : (stop - first + blocks - 1) / blocks;
    Strip s = {.b_tile = p->depth * PANEL, .c_row = p->c_row};
    for (idx k = first; k < stop; k += block) {
        s.depth = MIN(block, stop - k);
        s.table = (p->a_steps ? p->a_steps : p->b_steps) + k;
        s.accumulate = (k > first && !p->partial) || p->accumulate;
        s.adds_partial = k > first && p->partial;
        s.keeps_partial = k + block < stop && p->partial;
        for (idx i = 0; i < p->rows; i += tile_height(p->rows - i))
            multiply_rows(p, &s, i, tile_height(p->rows - i), k);
    }
}

enum { PATCH_ROWS = 8 * TILE_ROWS, PATCH_COLUMNS = 4 * PANEL };

/* The patch of a deep product that starts at this row and vector, with its totals in double. */
NOINLINE void multiply_deep(const Gemm *p, idx row, idx vector)
{
    real sums[PATCH_ROWS][PATCH_COLUMNS];
    double totals[PATCH_ROWS][PATCH_COLUMNS];
    Indirection indirection[PATCH_COLUMNS / LANES];
    Gemm patch = *p;
    patch.rows = MIN(PATCH_ROWS, p->rows - row);
    patch.vectors = MIN(PATCH_COLUMNS / LANES, p->vectors - vector);
    patch.c = *sums, patch.c_row = PATCH_COLUMNS, patch.indirection = indirection;
    patch.accumulate = 0, patch.row_bias = patch.partial = 0;
    if (p->a_steps) {
        patch.a_rows += row;
        patch.b += vector * LANES * p->depth;
    } else {
        patch.a += row * p->a_row;
        for (idx j = 0; j < patch.vectors; j++)
            indirection[j] = (Indirection){p->indirection[vector + j].b, j * LANES};
    }
    for (idx k = 0; k < p->depth; k += DEEPEST) {
        multiply_terms(&patch, k, MIN(k + DEEPEST, p->depth));
        for (idx i = 0; i < patch.rows; i++)
            for (idx x = 0; x < patch.vectors * LANES; x++)
                totals[i][x] = (k ? totals[i][x] : 0) + sums[i][x];
    }
    for (idx j = 0; j < patch.vectors; j++) {
        const Indirection spot = p->a_steps ? (Indirection){.c = (vector + j) * LANES} : p->indirection[vector + j];
        for (idx i = 0; i < patch.rows; i++) {
            real *c = p->c + (row + i) * p->c_row + spot.c;
            const real bias = p->row_bias ? p->row_bias[row + i] : 0;
            for (idx x = p->accumulate ? spot.overlap : 0; x < LANES; x++)
                c[x] = (real)(totals[i][j * LANES + x] + (p->accumulate ? c[x] : bias));
        }
    }
}

static void multiply(const Gemm *p)
{
    if (p->depth <= DEEPEST) {
        multiply_terms(p, 0, p->depth);
        return;
    }
    for (idx row = 0; row < p->rows; row += PATCH_ROWS)
        for (idx vector = 0; vector < p->vectors; vector += PATCH_COLUMNS / LANES)
            multiply_deep(p, row, vector);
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
    UNROLLED for (int j = 0; j < DOT_COLUMNS; j++)
        b[j] = d->b + d->b_rows[j0 + MIN(j, columns - 1)];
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

INLINE void activate_vector(real *y, const real *x, const Activation a, idx row, const idx n)
{
    vec v = x ? vec_load_some(y, n) + vec_load_some(x, n) : vec_load_some(y, n);
    if (a.slopes) v = vec_select(v > 0, v, v * a.slopes[row]);
    vec_store_some(y, vec_min(vec_splat(a.high), vec_max(vec_splat(a.low), v)), n);
}

static void activate(real *y, const real *x, idx step, idx rows, idx length,
                     const Activation *given)
{
    const Activation a = *given;
    for (idx row = 0; row < rows; row++) {
        const idx stop = row * step + length;
        idx j = row * step;
        for (; j + LANES <= stop; j += LANES) activate_vector(y + j, x ? x + j : 0, a, row, LANES);
        if (j < stop) activate_vector(y + j, x ? x + j : 0, a, row, stop - j);
    }
}

KERNELS(GemmKernels, gemm_kernels) = {LANES, PANEL, multiply, dots, activate};
