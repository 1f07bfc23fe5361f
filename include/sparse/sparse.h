/* Sums over the rows of a table that a list of indices picks. */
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
} Terms;

typedef struct {
    /* y[i] = start[i] + scale * (the sum of column i's terms), without drift. start may be y. */
    void (*add_terms)(real *y, const real *start, real scale, const Terms *terms);

    /* For each term in turn, y -= decay * y + rate * term, without drift. Needs `rows`, `factors`
     * and a column_step of 1. `probes` is NULL or laid out as x. Returns the sum of its rows' dot
     * products with y as each of their terms finds it. */
    double (*descend)(real *y, real decay, real rate, const Terms *terms, const real *probes);

    /* The sums of a[i] * b[i] and of |a[i]| over i < length, without drift. */
    double (*dot)(const real *a, const real *b, idx length);
    double (*magnitude)(const real *a, idx length);

    /* y[i] = keep * y[i] + rate * x[i] for i < length. x may be y. */
    void (*blend)(real *y, real keep, real rate, const real *x, idx length);

    /* y[i] = factor * x[i] for i < length. x may be y. */
    void (*multiply)(real *y, real factor, const real *x, idx length);
} SparseKernels;

KERNEL_TABLE(SparseKernels, sparse_kernels)
