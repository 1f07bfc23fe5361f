/* Depthwise 3x3 convolutions of planar arrays, with neighbouring columns in the vector lanes.
 *
 * Nothing is packed. A vector that reaches into the padding is loaded all the same, from the
 * neighbouring row, and those lanes are masked. */
#include "kernels.h"

enum {
    DEPTHWISE_OVERHANG = 2, /* A window starts or ends at most so far outside a row. */
    DEPTHWISE_SUMS = 10,    /* of a plane's gradient: the nine taps, and then the bias */
};

/* The rows [y, y_stop) of the target, in `planes` planes. The stride is 1 or 2 along both axes. A
 * row of the target holds at least a vector, or two for `spread`. */
typedef struct {
    idx planes, y, y_stop, stride, top, left; /* The last two are the input's padding. */
    const real *source;
    idx source_step, source_height, source_width;
    real *target;
    idx target_step, target_width;

    /* Nothing outside [lowest, highest) is read. */
    const real *lowest, *highest;
    /* Rows as wide as the source's, with a vector of room on both sides. `inside` has all bits set,
     * and zeros round it. `spare` is two of them, `spare_step` apart. */
    const real *zeros, *inside;
    real *spare;
    idx spare_step;
} DepthwiseBand;

typedef struct {
    /* The forward pass and the backward pass. `bias` may be NULL. */
    void (*filter)(const DepthwiseBand *band, const real *weight, const real *bias);
    void (*spread)(const DepthwiseBand *band, const real *weight, const real *bias);
    /* Adds each plane's gradient to `sums`. The target is gradOutput. */
    void (*correlate)(const DepthwiseBand *band, double *sums);
} Depthwise3x3Kernels;

KERNEL_TABLE(Depthwise3x3Kernels, depthwise_3x3_kernels)
