/* Maxima with their offsets in the window: the first of equal maxima, or the last NaN. */
#include "pool/ranges.h"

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
} RangePeakKernels;

KERNEL_TABLE(RangePeakKernels, range_peak_kernels)
