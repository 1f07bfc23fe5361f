/* The grid sampler's planar output from a *packed* image: a channels-last copy of as many planes as
 * a vector or a quad holds. */
#include "sample/sampler_gather.h"

typedef struct {
    /* These write the gather's planes `points` apart, and tell whether the results are finite.
     * `wide` writes a whole vector of planes. Both write whole bundles of points. */
    int (*wide)(real *output, idx points, const Gather *, const WindowSum *);
    int (*narrow)(real *output, idx points, const Gather *, const WindowSum *);
} PackedKernels;

KERNEL_TABLE(PackedKernels, packed_kernels)
