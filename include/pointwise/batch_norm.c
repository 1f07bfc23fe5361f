#include "pointwise/batch_norm.h"

#include "gemm/epilogue.h"
#include "simd/summation.h"

enum { WIDTH = 4 }; /* So many chains are added side by side, to hide the latency. */

typedef struct {
    vec sum, product;
} Moments;

INLINE void measure(Moments *m, const NormRows *p, idx at, vec centre, const idx n, const int has_g)
{
    const vec d = vec_keep_some(vec_load_some(p->x + at, n) - centre, n);
    const vec u = has_g ? vec_load_some(p->g + at, n) : d;
    m->sum += u;
    m->product = vec_fma(u, d, m->product);
}

INLINE void prefetch_vectors(const NormRows *p, idx at, const int count, const int has_g)
{
    UNROLLED for (int i = 0; i < count * LANES; i += 64 / sizeof(real)) {
        __builtin_prefetch(p->x + at + i);
        if (has_g) __builtin_prefetch(p->g + at + i);
    }
}

INLINE void add_to_totals(double *sum, double *product, Moments m[WIDTH])
{
    *sum += vec_sum((m[0].sum + m[1].sum) + (m[2].sum + m[3].sum));
    *product += vec_sum((m[0].product + m[1].product) + (m[2].product + m[3].product));
    UNROLLED for (int v = 0; v < WIDTH; v++) m[v] = (Moments){{0}, {0}};
}

/* Measures the channel that starts at offset `first`. One chain may span several short rows. */
INLINE void measure_plane(double *sums, double *products, const NormRows *p, idx first, vec centre,
                          const int has_g)
{
    enum { RUN = LONGEST_CHAIN * WIDTH * LANES };
    const idx rows_per_chain = MAX(1, RUN / (int)MIN(RUN, p->length + WIDTH * LANES));
    Moments m[WIDTH] = {{{0}, {0}}};
    double sum = 0, product = 0;
    for (idx top = 0; top < p->rows; top += rows_per_chain)
        for (idx start = 0; start < p->length; start += RUN) {
            for (idx r = top; r < MIN(top + rows_per_chain, p->rows); r++) {
                idx at = first + r * p->step + start;
                const idx stop = at + MIN(RUN, p->length - start);
                for (; at + WIDTH * LANES <= stop; at += WIDTH * LANES)
                    UNROLLED for (int v = 0; v < WIDTH; v++)
                        measure(&m[v], p, at + v * LANES, centre, LANES, has_g);
                UNROLLED for (int v = 1; v < WIDTH; v++)
                    if (at + LANES <= stop)
                        measure(&m[v], p, at, centre, LANES, has_g), at += LANES;
                if (at < stop) measure(&m[0], p, at, centre, stop - at, has_g);
            }
            add_to_totals(&sum, &product, m);
        }
    *sums += sum, *products += product;
}

INLINE void measure_planes(double *sums, double *products, const NormRows p, const real *centres,
                           const int has_g)
{
    for (idx c = 0; c < p.count; c++)
        measure_plane(sums + c, products + c, &p, c * p.plane, vec_splat(centres[c]), has_g);
}

/* Measures `count` vectors of n columns from column i on, through one chain of rows from `top`. */
INLINE void measure_strip(double *sums, double *products, const NormRows *p, const real *centres,
                          idx top, idx i, const int count, const idx n, const int has_g)
{
    Moments m[WIDTH] = {{{0}, {0}}};
    vec centre[WIDTH];
    /* The strips jump from row to row, so the next rows are prefetched in the order of memory. */
    idx ahead = (top + LONGEST_CHAIN) * p->step + i * LONGEST_CHAIN;
    UNROLLED for (int v = 0; v < count; v++) centre[v] = vec_load_some(centres + i + v * LANES, n);
    for (idx r = top; r < MIN(top + LONGEST_CHAIN, p->rows); r++, ahead += count * LANES) {
        if (p->step == p->length) prefetch_vectors(p, ahead, count, has_g);
        UNROLLED for (int v = 0; v < count; v++)
            measure(&m[v], p, r * p->step + i + v * LANES, centre[v], n, has_g);
    }
    UNROLLED for (int v = 0; v < count; v++) {
        vec_add_to_totals(sums + i + v * LANES, m[v].sum);
        vec_add_to_totals(products + i + v * LANES, m[v].product);
    }
}

INLINE void measure_columns(double *sums, double *products, const NormRows p, const real *centre,
                            const int has_g)
{
    for (idx top = 0; top < p.rows; top += LONGEST_CHAIN) {
        idx i = 0;
        for (; i + WIDTH * LANES <= p.length; i += WIDTH * LANES)
            measure_strip(sums, products, &p, centre, top, i, WIDTH, LANES, has_g);
        for (; i < p.length; i += LANES)
            measure_strip(sums, products, &p, centre, top, i, 1, MIN(LANES, p.length - i), has_g);
    }
}

#define EACH_COEFFICIENT UNROLLED for (int j = 0; j < COEFFICIENTS; j++) if (has_g || j < G_CENTRE)

/* Maps n <= LANES elements from i on, of the row that p's pointers start at. A plane keeps its
 * coefficients in k, and columns load theirs from the table. */
INLINE void map(const NormRows *p, vec k[COEFFICIENTS], const real *table, idx pitch, idx i,
                const idx n, const int columns, const int has_g)
{
    if (columns) EACH_COEFFICIENT k[j] = vec_load_some(table + j * pitch + i, n);
    vec u = vec_load_some(p->x + i, n) - k[CENTRE];
    if (has_g) u = vec_fma(-u, k[PROJECTION], vec_load_some(p->g + i, n) - k[G_CENTRE]);
    vec_store_some(p->y + i, vec_fma(u, k[SLOPE], k[SHIFT]), n);
}

/* The first and the last vector of a row overlap the aligned ones between them. */
INLINE void map_rows(const NormRows p, const real *table, idx pitch, const int columns,
                     const int has_g)
{
#define MAP(i, n) map(&row, k, table, pitch, i, n, columns, has_g)
    /* Prefetching rows 2 KB ahead saves a tenth of the time on a large matrix, but none with g. */
    const idx ahead = 1 + 2047 / (idx)sizeof(real) / MAX(p.length, 1), last = p.length - LANES;
    for (idx r = 0; r < p.rows; r++)
        for (idx c = 0; c < (columns ? 1 : p.count); c++) {
            const idx at = r * p.step + c * p.plane, y_at = r * p.y_step + c * p.y_plane;
            const NormRows row = {p.x + at, has_g ? p.g + at : 0, p.y + y_at};
            vec k[COEFFICIENTS];
            if (!columns) EACH_COEFFICIENT k[j] = vec_splat(table[j * pitch + c]);
            if (last < 0) {
                MAP(0, p.length);
                continue;
            }
            MAP(0, LANES);
            idx i = 1 + before_aligned(row.y + 1, LANES);
            for (; i + LANES < last; i += 2 * LANES) {
                if (columns && !has_g) {
                    __builtin_prefetch(row.x + i + ahead * p.step);
                    __builtin_prefetch(row.y + i + ahead * p.y_step);
                }
                MAP(i, LANES), MAP(i + LANES, LANES);
            }
            if (i < last) MAP(i, LANES);
            MAP(last, LANES);
        }
}

/* Maps `count` vectors of n elements, from this row and column on. */
INLINE void map_tile(const NormRows *p, const real *table, idx pitch, const Epilogue *e, idx row,
                     idx column, const int count, const idx n, const int columns, int finishes)
{
#define COEFFICIENT(j) \
    (columns ? vec_load_some(table + j * pitch + at[v].c, n) : vec_splat(table[j * pitch + row]))
    const real *x = p->x + row * p->step;
    real *y = p->y + row * p->y_step;
    Indirection at[WIDTH];
    TileSums tile;
    UNROLLED for (int v = 0; v < count; v++) {
        at[v].c = column + v * LANES;
        tile[0][v] = vec_fma(vec_load_some(x + at[v].c, n) - COEFFICIENT(CENTRE),
                             COEFFICIENT(SLOPE), COEFFICIENT(SHIFT));
    }
    apply_early_steps_by(columns, 1, count, n, tile, e, row, column, at);
    if (RARELY(finishes)) apply_output_steps(columns, 1, count, n, tile, e, row, column, at);
    UNROLLED for (int v = 0; v < count; v++) vec_store_some(y + at[v].c, tile[0][v], n);
}

INLINE void map_tiles(const NormRows p, const real *table, idx pitch, const Epilogue e,
                      const int columns)
{
    const int finishes = has_output_steps(&e) && !has_late_activation(&e);
    for (idx r = 0; r < p.rows; r++) {
        idx i = 0;
        for (; i + WIDTH * LANES <= p.length; i += WIDTH * LANES)
            map_tile(&p, table, pitch, &e, r, i, WIDTH, LANES, columns, finishes);
        for (; i + LANES <= p.length; i += LANES)
            map_tile(&p, table, pitch, &e, r, i, 1, LANES, columns, finishes);
        if (i < p.length) map_tile(&p, table, pitch, &e, r, i, 1, p.length - i, columns, finishes);
    }
}

static void map_fused(const NormRows *p, const real *table, idx pitch, const Epilogue *e)
{
    if (e->by_column) map_tiles(*p, table, pitch, *e, 1);
    else map_tiles(*p, table, pitch, *e, 0);
}

#define DEFINE_KERNELS(name, columns, has_g)                                                     \
    static void measure_##name(double *sums, double *products, const NormRows *p, const real *c) \
    {                                                                                            \
        if (columns) measure_columns(sums, products, *p, c, has_g);                              \
        else measure_planes(sums, products, *p, c, has_g);                                       \
    }                                                                                            \
    static void map_##name(const NormRows *p, const real *table, idx pitch)                      \
    {                                                                                            \
        map_rows(*p, table, pitch, columns, has_g);                                              \
    }
DEFINE_KERNELS(planes_x, 0, 0) DEFINE_KERNELS(planes_xg, 0, 1)
DEFINE_KERNELS(columns_x, 1, 0) DEFINE_KERNELS(columns_xg, 1, 1)

KERNELS(BatchNormKernels, batch_norm_kernels) = {
    {{measure_planes_x, measure_planes_xg}, {measure_columns_x, measure_columns_xg}},
    {{map_planes_x, map_planes_xg}, {map_columns_x, map_columns_xg}},
    map_fused};
