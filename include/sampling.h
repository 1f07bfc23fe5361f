/* What the grid sampler's helpers share.
 *
 * A point's cell is the square of four pixels around it, and is named by its top left pixel. */
#ifndef THNN_SAMPLING_H
#define THNN_SAMPLING_H

#include "kernels.h"

/* The sizes of one sample. */
typedef struct {
    idx height, width; /* of an input plane */
    idx points;        /* of an output plane */
} Sampling;

#endif
