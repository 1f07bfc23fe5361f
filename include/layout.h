/* Where the elements of a batch of images lie in memory. */
#ifndef THNN_LAYOUT_H
#define THNN_LAYOUT_H

#include <stdint.h>

/* Element (n, c, p) is at n * sample + c * channel + p * position, where p counts through the
 * spatial axes in C order. Either `position` is 1, which is planar (NCHW), or `channel` is 1, which
 * is channels-last (NHWC). The other steps may leave gaps, so that some of the channels of a larger
 * array can be read or written where they lie. */
typedef struct {
    int64_t sample, channel, position;
} Layout;

#endif
