/* Sums over the rows of a table that a list of indices picks.
 * simd/summation.h bounds their error. */
#include "kernels.h"

/* Term k of column i is x[rows[k] * row_step + i * column_step] * factors[k], for k < count and
 * i < width. Without `rows`, term k comes from row k. Without `factors`, they are 1. */
typedef struct {
    const real *x;
    idx row_step, column_step, width;
    const idx *rows;
    const real *factors;
    idx count;
    idx known; /* how many of `rows` may be read, to prefetch for this call and the next */
} SparseTerms;

typedef struct {
    /* y[i] = start[i] + scale * (the sum of column i's terms). start may be y. */
    void (*add_terms)(real *y, const real *start, real scale, const SparseTerms *terms);

    /* For each term in turn, y -= decay * y + rate * term. It needs `rows`, `factors` and a
     * column_step of 1. `probes` is NULL or laid out as x. Returns the sum over the terms of the
     * dot product of the term's row of `probes` with y as it was before that term. */
    double (*descend)(real *y, real decay, real rate, const SparseTerms *t, const real *probes);

    /* The sums of a[i] * b[i] and of |a[i]| over i < length. */
    double (*dot)(const real *a, const real *b, idx length);
    double (*magnitude)(const real *a, idx length);

    /* y[i] = keep * y[i] + rate * x[i], and y[i] = factor * x[i], for i < length. x may be y.
     * On short rows, these are faster than the general `combine` of common/summation.h. */
    void (*blend)(real *y, real keep, real rate, const real *x, idx length);
    void (*multiply)(real *y, real factor, const real *x, idx length);
} SparseKernels;

KERNEL_TABLE(SparseKernels, sparse_kernels)
