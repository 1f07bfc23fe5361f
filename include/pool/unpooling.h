/* Moves elements between a pooled array and the positions that its indices name. */
#include "kernels.h"

/* Adds gradient[i] to element indices[i] - low of an array, where that is in [0, length), or
 * stores it there. */
typedef struct {
    const real *gradient;
    const idx *indices;
    idx count, low, length;
    int all_inside; /* no index needs that test */
    int stores;
    const real *fetch; /* the sums that are cleared next, to prefetch */
    idx spread;        /* how many of them for each term */
} Scatter;

typedef struct {
    void (*clear)(real *sums, idx count);
    void (*scatter)(real *sums, const Scatter *scatter);
    void (*scatter_wide)(double *sums, const Scatter *scatter);

    /* Clears neighbouring whole planes and scatters into each. Every index must be inside. */
    void (*fill_planes)(real *sums, const Scatter *first, idx planes);

    /* y[i] = x[indices[i]], for count > 0 indices. Prefetches `spread` elements of x for each. */
    void (*read_back)(real *y, const real *x, const idx *indices, idx count, idx spread);

    /* positions[i] = corners[i] + rows[i] * pitch + columns[i]. NULL `columns` are all 0. */
    void (*locate)(idx *positions, const idx *corners, const idx *rows, idx pitch,
                   const idx *columns, idx count);
} UnpoolingKernels;

KERNEL_TABLE(UnpoolingKernels, unpooling_kernels)
