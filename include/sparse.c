#include "sparse.h"

#include "vec_totals.h"

enum { WIDTH = 4 }; /* vectors in flight */
#define EACH_VECTOR UNROLLED for (int v = 0; v < count; v++)

/* Lanes from n on repeat the last element. */
INLINE vec load_strided(const real *p, idx step, idx n)
{
#define STRIDED_LANE(i) p[MIN(i, n - 1) * step]
    return (vec){EACH_LANE(STRIDED_LANE)};
}

/* Sums the chain of terms from `first` on, for `count` vectors of n lanes from column i. */
INLINE void sum_chain(vec sum[WIDTH], const Terms *t, idx first, idx i, const int count,
                      const idx n, const int strided)
{
    EACH_VECTOR sum[v] = (vec){0};
    for (idx k = first; k < MIN(first + LONGEST_CHAIN, t->count); k++) {
        const real *x = t->x + (t->rows ? t->rows[k] : k) * t->row_step;
        const vec factor = vec_splat(t->factors ? t->factors[k] : 1);
        EACH_VECTOR {
            const idx at = i + v * LANES;
            const vec term = strided ? load_strided(x + at * t->column_step, t->column_step, n)
                                     : vec_load_some(x + at, n);
            sum[v] = vec_fma(term, factor, sum[v]);
        }
    }
}

INLINE void add_vectors(real *y, const real *start, real scale, const Terms *t, idx i,
                        const int count, const idx n, const int strided)
{
    vec sum[WIDTH];
    if (t->count <= LONGEST_CHAIN) {
        sum_chain(sum, t, 0, i, count, n, strided);
    } else {
        union { widened whole; double lane[LANES]; } total[WIDTH];
        EACH_VECTOR total[v].whole = (widened){0};
        for (idx first = 0; first < t->count; first += LONGEST_CHAIN) {
            sum_chain(sum, t, first, i, count, n, strided);
            EACH_VECTOR vec_add_to_totals(total[v].lane, sum[v]);
        }
        EACH_VECTOR sum[v] = __builtin_convertvector(total[v].whole, vec);
    }
    EACH_VECTOR {
        const vec before = vec_load_some(start + i + v * LANES, n);
        vec_store_some(y + i + v * LANES, vec_fma(sum[v], vec_splat(scale), before), n);
    }
}

static void add_terms(real *y, const real *start, real scale, const Terms *terms)
{
    const Terms t = *terms;
    idx i = 0;
    if (t.column_step != 1) {
        for (; i < t.width; i += LANES)
            add_vectors(y, start, scale, &t, i, 1, MIN(LANES, t.width - i), 1);
        return;
    }
    for (; i + WIDTH * LANES <= t.width; i += WIDTH * LANES)
        add_vectors(y, start, scale, &t, i, WIDTH, LANES, 0);
    if (i + 2 * LANES <= t.width) add_vectors(y, start, scale, &t, i, 2, LANES, 0), i += 2 * LANES;
    for (; i < t.width; i += LANES)
        add_vectors(y, start, scale, &t, i, 1, MIN(LANES, t.width - i), 0);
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

KERNELS(SparseKernels, sparse_kernels) = {add_terms, dot, magnitude, blend, multiply};
