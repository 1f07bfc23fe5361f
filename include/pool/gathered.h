/* Argmax of windows that lie wholly inside the input, each gathered into a lane of its own. */
#include "kernels.h"

typedef struct {
    const idx *starts;        /* Where each window starts, counted from the first one. */
    const int32_t *positions; /* The same, but each counts within its own plane. */
    const int32_t *offsets;   /* Where a window's rows start, counted from its first. */
    idx rows, taps, dilation; /* The last two are along W. */
    idx ahead;                /* The offset of later windows, to prefetch. */
} WindowList;

typedef struct {
    idx lanes;

    /* Pools count >= lanes windows: the first of equal maxima wins, or the last NaN. The first
     * window starts at x, which is `position` in its plane. It may read three elements past a
     * window. */
    void (*pool_list)(real *y, idx *indices, const real *x, idx position, const WindowList *list,
                      idx count);
} GatheredKernels;

KERNEL_TABLE(GatheredKernels, gathered_kernels)
