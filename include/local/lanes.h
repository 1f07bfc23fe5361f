/* A locally connected layer with the samples in the vector lanes, for all but small batches.
 *
 * A row of the ring is (column, plane, sample), with the samples rounded up to whole vectors.
 * The tables have an entry for each tap. The buffer holds y as (position, plane, sample). */
#include "local/local.h"

KERNEL_TABLE(LocalKernels, local_lanes_kernels)
