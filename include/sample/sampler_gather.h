/* The grid sampler's kernels that read the image where it lies: the output and the grid's
 * gradient. */
#include "sample/sampling.h"

enum { CHUNK_POINTS = 1024 };

/* Up to CHUNK_POINTS neighbouring points, in all planes of their sample. */
typedef struct {
    idx count, planes;
    idx lead; /* the offset from a pixel that is being read to one that is worth prefetching */
} GatherChunk;

typedef struct {
    /* grid, output, grad_grid and grad_output point at the chunk's first point. */
    void (*interpolate)(real *output, const real *input, const real *grid, const Sampling *,
                        const GatherChunk *);
    void (*grid_gradient)(real *grad_grid, const real *input, const real *grid,
                          const real *grad_output, const Sampling *, const GatherChunk *);
} GatherKernels;

KERNEL_TABLE(GatherKernels, gather_kernels)
