/* The grid sampler's passes that read the image: the output and the grid's gradient. */
#include "sample/sampling.h"

enum { TILE_POINTS = 1024 };

/* Up to TILE_POINTS neighbouring points, in all planes of their sample. */
typedef struct {
    idx count, planes;
    idx lead; /* from a pixel that is being read to one that will be, for prefetching */
} Tile;

typedef struct {
    /* grid, output, grad_grid and grad_output point at the tile's first point. */
    void (*blend)(real *output, const real *input, const real *grid, const Sampling *sampling,
                  const Tile *tile);
    void (*slopes)(real *grad_grid, const real *input, const real *grid, const real *grad_output,
                   const Sampling *sampling, const Tile *tile);
} GatherKernels;

KERNEL_TABLE(GatherKernels, gather_kernels)
