/* What the grid sampler's kernels share. generic/sample/sampler.pxd describes the engine.
 *
 * A *point* is one (x, y) of the grid. Its *cell* is the square of four pixels around it, and is
 * named by its top left pixel. */
#ifndef THNN_SAMPLING_H
#define THNN_SAMPLING_H

#include "kernels.h"

/* What a point outside the image reads: zeros, the nearest pixel, or the mirror image. */
typedef enum { OUTSIDE_ZEROS, OUTSIDE_BORDER, OUTSIDE_REFLECTION } SamplerPadding;

/* The sizes of one sample, and what its grid means. */
typedef struct {
    idx height, width; /* of an input plane */
    idx points;        /* of an output plane */
    int align_corners; /* whether -1 and 1 are the corner pixels' centres, or their outer edges */
    SamplerPadding padding;
} Sampling;

#endif
