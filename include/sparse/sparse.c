#include "sparse/sparse.h"

#include "simd/summation.h"

/* WIDTH vectors of sums stay in registers, the totals of COLUMNS columns lie on the stack, and rows
 * are prefetched ROWS_AHEAD terms before their turn. */
enum { WIDTH = 8, COLUMNS = 512, ROWS_AHEAD = 16 };

/* Rows of WIDE_BYTES or more are read from end to end, ROWS_AT_ONCE at a time. More of them would
 * evict each other from L1, and would break each row's burst from main memory into pieces. */
enum { WIDE_BYTES = 768, ROWS_AT_ONCE = 4 };
#define EACH_VECTOR UNROLLED for (int v = 0; v < count; v++)

/* Lanes from n on repeat the last element. */
INLINE vec load_strided(const real *p, idx step, idx n)
{
#define STRIDED_LANE(i) p[MIN(i, n - 1) * step]
    return (vec){EACH_LANE(STRIDED_LANE)};
}

/* Prefetches `count` vectors of n lanes from column i on, of term k + ROWS_AHEAD. */
INLINE void prefetch_term(const SparseTerms *t, idx k, idx i, const int count, const idx n)
{
    if (k + ROWS_AHEAD >= t->known) return;
    const real *later = t->x + t->rows[k + ROWS_AHEAD] * t->row_step + i;
    UNROLLED for (int j = 0; j < count * LANES; j += 64 / sizeof(real))
        __builtin_prefetch(later + j);
    __builtin_prefetch(later + (count - 1) * LANES + n - 1);
}

/* Where the sums of a block of columns go. */
typedef struct {
    real *y;
    const real *start;
    real scale;
    double *totals;
    real *begun; /* The sums of the chain's first terms, if the rows are wide. */
} SumTarget;

/* Adds ROWS_AT_ONCE terms from `first` on to `sums`, which have room for whole vectors. */
INLINE void add_wide_rows(real *sums, const SparseTerms *t, idx first)
{
#define EACH_ROW UNROLLED for (int r = 0; r < ROWS_AT_ONCE; r++)
    enum { LINE = 64 / sizeof(real) };
    const idx width = t->width, ahead = first + 3 * ROWS_AT_ONCE <= t->known ? 2 * ROWS_AT_ONCE : 0;
    const real *x[ROWS_AT_ONCE], *later[ROWS_AT_ONCE];
    vec factor[ROWS_AT_ONCE];
    EACH_ROW {
        x[r] = t->x + t->rows[first + r] * t->row_step;
        later[r] = t->x + t->rows[first + r + ahead] * t->row_step;
        factor[r] = vec_splat(t->factors ? t->factors[first + r] : 1);
        __builtin_prefetch(later[r] + width - 1);
    }
    idx i = 0;
    for (; i + LINE <= width; i += LINE) {
        EACH_ROW __builtin_prefetch(later[r] + i);
        UNROLLED for (int j = 0; j < LINE; j += LANES) {
            vec sum = vec_load(sums + i + j);
            EACH_ROW sum = vec_fma(vec_load(x[r] + i + j), factor[r], sum);
            vec_store(sums + i + j, sum);
        }
    }
    for (; i < width; i += LANES) {
        vec sum = vec_load(sums + i);
        EACH_ROW sum = vec_fma(load_up_to(x[r] + i, width - i), factor[r], sum);
        vec_store(sums + i, sum);
    }
}

/* Adds the terms from `first` up to `stop`, which end a chain, for `count` vectors of n lanes from
 * column i. */
INLINE void add_chain(const SumTarget *to, const SparseTerms *t, idx first, idx stop, idx i,
                      const int count, const idx n, const int strided)
{
    vec sum[WIDTH];
    EACH_VECTOR sum[v] = (vec){0};
    if (to->begun) EACH_VECTOR sum[v] = vec_load(to->begun + i + v * LANES);
    for (idx k = first; k < stop; k++) {
        const real *x = t->x + (t->rows ? t->rows[k] : k) * t->row_step;
        const vec factor = vec_splat(t->factors ? t->factors[k] : 1);
        if (!strided) prefetch_term(t, k, i, count, n);
        EACH_VECTOR {
            const idx at = i + v * LANES;
            const vec term = strided ? load_strided(x + at * t->column_step, t->column_step, n)
                                     : vec_load_some(x + at, n);
            sum[v] = vec_fma(term, factor, sum[v]);
        }
    }
    if (t->count > LONGEST_CHAIN) {
        EACH_VECTOR vec_add_to_totals(to->totals + i + v * LANES, sum[v]);
        if (stop < t->count) return;
        EACH_VECTOR sum[v] = vec_from_totals(to->totals + i + v * LANES);
    }
    EACH_VECTOR {
        const vec before = vec_load_some(to->start + i + v * LANES, n);
        vec_store_some(to->y + i + v * LANES, vec_fma(sum[v], vec_splat(to->scale), before), n);
    }
}

/* A sum that is a single chain needs no totals. */
INLINE void clear_totals(double *totals, const SparseTerms *t)
{
    if (t->count > LONGEST_CHAIN)
        memset(totals, 0, (t->width + LANES - 1) / LANES * LANES * sizeof(double));
}

INLINE void add_columns(const SumTarget *to, const SparseTerms *t)
{
    idx first = 0;
    clear_totals(to->totals, t);
    do {
        const idx stop = MIN(first + LONGEST_CHAIN, t->count);
        if (to->begun) {
            zero_row(to->begun, (t->width + LANES - 1) / LANES * LANES);
            for (; first + ROWS_AT_ONCE <= stop; first += ROWS_AT_ONCE)
                add_wide_rows(to->begun, t, first);
        }
#define ADD(count, n, strided) add_chain(to, t, first, stop, i, count, n, strided)
        idx i = 0;
        if (t->column_step != 1)
            for (; i < t->width; i += LANES) ADD(1, MIN(LANES, t->width - i), 1);
        for (; i + WIDTH * LANES <= t->width; i += WIDTH * LANES) ADD(WIDTH, LANES, 0);
        for (; i + 2 * LANES <= t->width; i += 2 * LANES) ADD(2, LANES, 0);
        for (; i < t->width; i += LANES) ADD(1, MIN(LANES, t->width - i), 0);
        first = stop;
    } while (first < t->count);
}

static void add_terms(real *y, const real *start, real scale, const SparseTerms *terms)
{
    double totals[COLUMNS] __attribute__((aligned(64)));
    real sums[COLUMNS] __attribute__((aligned(64)));
    SparseTerms t = *terms;
    for (idx left = 0; left < terms->width; left += COLUMNS) {
        t.x = terms->x + left * t.column_step, t.width = MIN(COLUMNS, terms->width - left);
        const int is_wide = t.rows && t.column_step == 1 && t.width * sizeof(real) >= WIDE_BYTES;
        add_columns(&(SumTarget){y + left, start + left, scale, totals, is_wide ? sums : 0}, &t);
    }
}

/* A block of columns under gradient descent. `totals` holds the changes of the chains so far.
 * With decay it holds y itself, since the changes would otherwise cancel y. */
typedef struct {
    real *y;
    const real *probes;
    real decay, rate;
    double *totals;
} DescentColumns;

/* Takes the chain of steps from `first` on, as add_chain adds one, and returns the dot products. */
INLINE real descend_chain(const DescentColumns *d, const SparseTerms *t, idx first, idx i,
                          const int count, const idx n)
{
    const idx stop = MIN(first + LONGEST_CHAIN, t->count);
    vec start[WIDTH], change[WIDTH], dots = {0};
    EACH_VECTOR {
        start[v] = first && d->decay ? (vec){0} : vec_load_some(d->y + i + v * LANES, n);
        if (first) start[v] += vec_from_totals(d->totals + i + v * LANES);
        change[v] = (vec){0};
    }
    for (idx k = first; k < stop; k++) {
        const idx at = t->rows[k] * t->row_step + i;
        const vec rate = vec_splat(-d->rate * t->factors[k]);
        prefetch_term(t, k, i, count, n);
        EACH_VECTOR {
            const vec now = start[v] + change[v];
            if (d->probes) dots += vec_load_some(d->probes + at + v * LANES, n) * now;
            change[v] = vec_fma(vec_load_some(t->x + at + v * LANES, n), rate, change[v]);
            if (d->decay) change[v] -= d->decay * now;
        }
    }
    EACH_VECTOR {
        if (d->decay && !first && stop < t->count)
            vec_add_to_totals(d->totals + i + v * LANES, start[v]);
        if (stop < t->count) vec_add_to_totals(d->totals + i + v * LANES, change[v]);
        else vec_store_some(d->y + i + v * LANES, start[v] + change[v], n);
    }
    return d->probes ? vec_sum(vec_keep_some(dots, n)) : 0;
}

static double descend(real *y, real decay, real rate, const SparseTerms *terms, const real *probes)
{
    double totals[COLUMNS] __attribute__((aligned(64))), dots = 0;
    SparseTerms t = *terms;
    for (idx left = 0; left < terms->width; left += COLUMNS) {
        const DescentColumns d = {y + left, probes ? probes + left : NULL, decay, rate, totals};
        t.x = terms->x + left, t.width = MIN(COLUMNS, terms->width - left);
        clear_totals(totals, &t);
        for (idx first = 0; first < t.count; first += LONGEST_CHAIN) {
            idx i = 0;
            for (; i + 4 * LANES <= t.width; i += 4 * LANES)
                dots += descend_chain(&d, &t, first, i, 4, LANES);
            for (; i < t.width; i += LANES)
                dots += descend_chain(&d, &t, first, i, 1, MIN(LANES, t.width - i));
        }
    }
    return dots;
}

INLINE vec products(const real *a, const real *b, idx i, const idx n)
{
    return vec_load_some(a + i, n) * vec_load_some(b + i, n);
}

static double dot(const real *a, const real *b, idx length)
{
    double total;
    SUM_VECTORS(total, length, 2, products, a, b);
    return total;
}

INLINE vec magnitudes(const real *a, idx i, const idx n)
{
    return vec_abs(vec_load_some(a + i, n));
}

static double magnitude(const real *a, idx length)
{
    double total;
    SUM_VECTORS(total, length, 2, magnitudes, a);
    return total;
}

static void blend(real *y, real keep, real rate, const real *x, idx length)
{
    idx i = 0;
    for (; i + LANES <= length; i += LANES)
        vec_store(y + i, keep * vec_load(y + i) + rate * vec_load(x + i));
    for (; i < length; i++) y[i] = keep * y[i] + rate * x[i];
}

static void multiply(real *y, real factor, const real *x, idx length)
{
    idx i = 0;
    for (; i + LANES <= length; i += LANES) vec_store(y + i, factor * vec_load(x + i));
    for (; i < length; i++) y[i] = factor * x[i];
}

KERNELS(SparseKernels, sparse_kernels) = {add_terms, descend, dot, magnitude, blend, multiply};
