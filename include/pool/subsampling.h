/* Sums of rows, for windows that slide down a (frames, features) matrix. */
#include "kernels.h"

enum { WIDEST_SUM = 4096 / sizeof(real) };

typedef struct {
    real *data;
    idx step; /* between rows */
} Rows;

/* y[r][i] = (extra[r][i] + the sum of x[r][i + j * tap_step] over j < taps) * weight[i] + bias[i]
 * for r < rows and i < width. extra.data, weight and bias may be NULL, but a bias needs a weight.
 * y overlaps nothing. With more than SHORT_SUM taps, width is at most WIDEST_SUM. */
typedef struct {
    Rows y, x, extra;
    Rows wanted; /* rows like y's, to prefetch unless NULL */
    idx rows, width, taps, tap_step;
    const real *weight, *bias;
} RowSum;

enum { SHORT_SUM = 16 };

/* For r < rows and c < period, row r * period + c of y becomes
 *   weight * (all[r] + early[r]) if c < split, and weight * all[r] otherwise.
 * If all.data is NULL, those are weight * early[r] and zero. */
typedef struct {
    Rows y, all, early;
    idx rows, width, period, split;
    const real *weight;
} Spread;

typedef struct {
    idx lanes;
    void (*sum)(const RowSum *sum);

    /* A faster sum for x.step == tap_step, at least 4 taps and rows, and width >= lanes. */
    void (*slide)(const RowSum *sum);

    /* The same, faster on wide rows. `room` holds taps + 1 rows, each of whole vectors. */
    void (*slide_wide)(const RowSum *sum, real *room);

    void (*spread)(const Spread *spread);

    /* products[i] += the sum of g[r][i] * x[r][i] over r < rows, and sums[i] += that of g[r][i].
     * Both have room for whole vectors. */
    void (*correlate)(double *products, double *sums, Rows g, Rows x, idx rows, idx width);
} SubsamplingKernels;

KERNEL_TABLE(SubsamplingKernels, subsampling_kernels)
