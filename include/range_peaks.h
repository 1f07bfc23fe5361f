/* Maxima with their offsets in the window: the first of equal maxima, or the last NaN. */
#include "ranges.h"

/* Windows that slide down a matrix. Output row r takes `taps` rows from row r * stride on. */
typedef struct {
    const real *x;
    real *y;
    idx *offsets; /* like y, or NULL */
    idx rows, width, pitch, stride, taps;
} Frames;

typedef struct {
    void (*pool_frames)(const Frames *frames);

    /* Pools planes of one slice. The offsets along H go to `rows`, which is laid out like strip->y,
     * and those along W to `columns`. */
    void (*pool_strip)(const Boxes *boxes, const Strip *strip, idx *rows, idx *columns);

    /* Whether 0 <= offsets[i] < limit for all i < count. */
    int (*all_below)(const idx *offsets, idx count, idx limit);

    /* The same with a limit for each, in `repeats` runs of count offsets. */
    int (*each_below)(const idx *offsets, idx count, const idx *limits, idx repeats);

    /* sums[corners[i] + rows[i] * pitch + columns[i]] += terms[i], for i < count in order.
     * NULL `columns` are all 0, and then NULL `corners` are 0, 1, 2, ... */
    void (*add_at_offsets)(real *sums, idx pitch, const real *terms, const idx *rows,
                           const idx *columns, const idx *corners, idx count);
} RangePeakKernels;

KERNEL_TABLE(RangePeakKernels, range_peak_kernels)
