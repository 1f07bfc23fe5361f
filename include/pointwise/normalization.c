#include "pointwise/normalization.h"

#include "simd/summation.h"

enum { WIDTH = 4 }; /* vectors in flight */

typedef struct {
    vec sum, product;
} Moments;

INLINE void measure(Moments *m, const Patch *p, idx at, vec centre, const idx n, const int has_g)
{
    const vec d = vec_keep_some(vec_load_some(p->x + at, n) - centre, n);
    const vec u = has_g ? vec_load_some(p->g + at, n) : d;
    m->sum += u;
    m->product = vec_fma(u, d, m->product);
}

INLINE void prefetch_vectors(const Patch *p, idx at, const int count, const int has_g)
{
    UNROLLED for (int i = 0; i < count * LANES; i += 64 / sizeof(real)) {
        __builtin_prefetch(p->x + at + i);
        if (has_g) __builtin_prefetch(p->g + at + i);
    }
}

INLINE void empty_into(double *sum, double *product, Moments m[WIDTH])
{
    *sum += vec_sum((m[0].sum + m[1].sum) + (m[2].sum + m[3].sum));
    *product += vec_sum((m[0].product + m[1].product) + (m[2].product + m[3].product));
    UNROLLED for (int v = 0; v < WIDTH; v++) m[v] = (Moments){{0}, {0}};
}

INLINE void measure_plane(double *sums, double *products, const Patch *p, idx first, vec centre,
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
            empty_into(&sum, &product, m);
        }
    *sums += sum, *products += product;
}

static void measure_planes(double *sums, double *products, const Patch *patch, const real *centre,
                           idx count, idx plane)
{
    const Patch p = *patch;
    for (idx c = 0; c < count; c++)
        if (p.g)
            measure_plane(sums + c, products + c, &p, c * plane, vec_splat(centre[c]), 1);
        else
            measure_plane(sums + c, products + c, &p, c * plane, vec_splat(centre[c]), 0);
}

INLINE void measure_strip(double *sums, double *products, const Patch *p, const real *centres,
                          idx top, idx i, const int count, const idx n, const int has_g)
{
    Moments m[WIDTH] = {{{0}, {0}}};
    vec centre[WIDTH];
    /* The next band of rows is fetched in memory's order, which the strips do not follow. */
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

INLINE void measure_strips(double *sums, double *products, const Patch p, const real *centre,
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

static void measure_columns(double *sums, double *products, const Patch *patch, const real *centre)
{
    if (patch->g)
        measure_strips(sums, products, *patch, centre, 1);
    else
        measure_strips(sums, products, *patch, centre, 0);
}

INLINE void map(const Patch *p, idx at, const vec k[COEFFICIENTS], const idx n, const int has_g)
{
    vec u = vec_load_some(p->x + at, n) - k[CENTRE];
    if (has_g) u = vec_fma(-u, k[LEAN], vec_load_some(p->g + at, n) - k[G_CENTRE]);
    vec_store_some(p->y + at, vec_fma(u, k[SLOPE], k[SHIFT]), n);
}

#define EACH_COEFFICIENT UNROLLED for (int j = 0; j < COEFFICIENTS; j++) if (has_g || j < G_CENTRE)

INLINE void map_runs(const Patch p, const real *table, idx pitch, idx count, idx plane,
                     const int has_g)
{
    for (idx r = 0; r < p.rows; r++)
        for (idx c = 0; c < count; c++) {
            vec k[COEFFICIENTS];
            EACH_COEFFICIENT k[j] = vec_splat(table[j * pitch + c]);
            idx at = r * p.step + c * plane;
            const idx last = at + p.length - LANES;
            if (p.length < LANES) {
                map(&p, at, k, p.length, has_g);
                continue;
            }
            map(&p, at, k, LANES, has_g);
            at += 1 + before_aligned(p.y + at + 1, LANES);
            for (; at + LANES < last; at += 2 * LANES)
                map(&p, at, k, LANES, has_g), map(&p, at + LANES, k, LANES, has_g);
            if (at < last) map(&p, at, k, LANES, has_g);
            map(&p, last, k, LANES, has_g);
        }
}

static void map_planes(const Patch *patch, const real *table, idx pitch, idx count, idx plane)
{
    if (patch->g)
        map_runs(*patch, table, pitch, count, plane, 1);
    else
        map_runs(*patch, table, pitch, count, plane, 0);
}

INLINE void map_column(const Patch *p, const real *table, idx pitch, idx r, idx i, const idx n,
                       const int has_g)
{
    vec k[COEFFICIENTS];
    EACH_COEFFICIENT k[j] = vec_load_some(table + j * pitch + i, n);
    map(p, r * p->step + i, k, n, has_g);
}

INLINE void map_rows(const Patch p, const real *table, idx pitch, const int has_g)
{
    /* Fetching rows 2 KB ahead saves a tenth of the time on a large matrix, but none with g. */
    const idx ahead = p.step * (1 + 2047 / (idx)sizeof(real) / MAX(p.length, 1));
    for (idx r = 0; r < p.rows; r++) {
        if (p.length < LANES) {
            map_column(&p, table, pitch, r, 0, p.length, has_g);
            continue;
        }
        const idx last = p.length - LANES;
        idx i = 1 + before_aligned(p.y + r * p.step + 1, LANES);
        map_column(&p, table, pitch, r, 0, LANES, has_g);
        for (; i + LANES < last; i += 2 * LANES) {
            if (!has_g) {
                __builtin_prefetch(p.x + r * p.step + i + ahead);
                __builtin_prefetch(p.y + r * p.step + i + ahead);
            }
            map_column(&p, table, pitch, r, i, LANES, has_g);
            map_column(&p, table, pitch, r, i + LANES, LANES, has_g);
        }
        if (i < last) map_column(&p, table, pitch, r, i, LANES, has_g);
        map_column(&p, table, pitch, r, last, LANES, has_g);
    }
}

static void map_columns(const Patch *patch, const real *table, idx pitch)
{
    if (patch->g)
        map_rows(*patch, table, pitch, 1);
    else
        map_rows(*patch, table, pitch, 0);
}

KERNELS(NormalizationKernels, normalization_kernels) = {
    measure_planes, measure_columns, map_planes, map_columns};
