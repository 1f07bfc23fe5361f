/* A locally connected layer with a window's taps in the vector lanes, for a few samples.
 *
 * A row of the ring is (plane, sample, column). The tables have an entry for each row of the
 * kernel. The buffer holds the windows (im2col) as (position, sample, length + LOCAL_SLACK). */
#include "local/local.h"

KERNEL_TABLE(LocalKernels, local_patches_kernels)
