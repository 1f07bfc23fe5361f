/* What the grid sampler's helpers share.
 *
 * A point's cell is the square of four pixels around it, and is named by its top left pixel. */
#ifndef THNN_SAMPLING_H
#define THNN_SAMPLING_H

#include "kernels.h"

/* What lies outside the image. */
typedef enum { ZEROS, BORDER, REFLECTION } Padding;

/* The sizes of one sample, and what its grid means. */
typedef struct {
    idx height, width; /* of an input plane */
    idx points;        /* of an output plane */
    int align_corners; /* whether -1 and 1 are the corner pixels' centres, or their outer edges */
    Padding padding;
} Sampling;

#endif
