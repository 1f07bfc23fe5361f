/* A window that slides over (T, H, W). An operator with fewer axes has size 1 in the first ones. */
#ifndef THNN_WINDOW_H
#define THNN_WINDOW_H

#include <stdint.h>

/* Tap j of output o reads input o * stride - pad + j * dilation. `pad` positions of padding come
 * before the input, and `pad_end` after it. */
typedef struct {
    int64_t size, out; /* the lengths of the input and the output */
    int64_t kernel, stride, pad, pad_end, dilation;
} Axis;

typedef struct {
    Axis axis[3];
    int64_t out[3];
    int64_t out_volume, taps; /* the products of `out` and of the kernel's lengths */
} Window;

#endif
