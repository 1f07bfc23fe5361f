/* A locally connected layer with neighbouring positions in the vector lanes, for long enough rows.
 *
 * Each lane has its own weights, so they are transposed, a block at a time. In return a planar
 * array needs no transposing and no im2col, and no lane is idle in a small batch.
 *
 * A row of the ring is (stride phase, plane, sample, column), and the tables have an entry for each
 * tap. The buffer holds y as (vector of positions, sample, plane), with an odd number of planes and
 * with the bias as one more sample. No window may lie wholly in the padding. */
#include "local/local.h"

enum {
    POSITIONS_KC = 48,                      /* the most taps in one part of a forward sum */
    POSITIONS_LONGEST = 128 * POSITIONS_KC, /* a longer filter would drift in float32 */
    POSITIONS_WIDEST = 64,                  /* the bound on the kernel's width and on the stride */
    POSITIONS_PLANES = 8                    /* as LOCAL_PLANES */
};

KERNEL_TABLE(LocalKernels, local_positions_kernels)
