/* Moves a few planes between an array in any Layout and a channels-last *block*, whose points lie
 * `depth` apart. The depth is 1 for a lone plane, or else a multiple of 16 bytes. */
#include "kernels.h"
#include "layout.h"

typedef struct {
    /* The block's other planes may get any values. A lone planar plane needs no packing, and its
     * depth may not be 1. */
    void (*pack)(real *block, idx depth, const real *from, const Layout *, idx planes, idx count);

    /* Writes `rows` runs of `count` points, which start `pitch` points apart in the block. It may
     * read 16 points from the start of any run. */
    void (*unpack)(real *to, const Layout *, const real *block, idx depth, idx planes, idx count,
                   idx rows, idx pitch);
} BlockKernels;

KERNEL_TABLE(BlockKernels, block_kernels)
