/* Local response normalization across planes, on a strip of one image. */
#include "kernels.h"

typedef struct {
    idx planes, pitch; /* the pitch is the distance between planes */
    idx behind, ahead; /* a window's reach */
    real k, factor, beta;
    real least, most; /* the bases whose powers keep their digits */
} CrossMap;

enum { CROSS_MAP_STRIP = 256 }; /* the most pixels in a call */

/* Each returns whether every base was in range. If not, its results are not to be trusted. */
typedef struct {
    /* y = x * base^-beta, where base = k + factor * the window's sum of squares. */
    int (*normalize)(real *y, const real *x, idx pixels, const CrossMap *map);

    /* `terms` is scratch for CROSS_MAP_STRIP elements a plane. */
    int (*gradient)(real *result, real *terms, const real *x, const real *g, idx pixels,
                    const CrossMap *map);
} CrossMapKernels;

KERNEL_TABLE(CrossMapKernels, cross_map_kernels)
