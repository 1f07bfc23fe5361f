/* The grid sampler's output from a packed, channels-last copy of a few planes, in which one load
 * reads a pixel of several planes. */
#include "sample/sampling.h"

enum { PACKED_QUAD = 16 / sizeof(real) };

/* Up to `depth` planes, kept as (height + 3, width + 1, depth).
 *
 * The first row, the first column and the last two rows are zeros, and stand for all that is
 * outside. There are fewer than 2^31 values, and no side is longer than 2^20. */
typedef struct {
    real *pixels;
    idx planes;
    idx depth; /* one or two PACK_UNITs */
} PackedImage;

typedef struct {
    /* Copies the planes from `input` on into the image. */
    void (*pack)(const PackedImage *image, const real *input, const Sampling *sampling);

    /* output and grid point at the first of `count` neighbouring points. */
    void (*interpolate)(real *output, const PackedImage *image, const real *grid, idx count,
                        const Sampling *sampling);
} PackedKernels;

KERNEL_TABLE(PackedKernels, packed_kernels)
