/* Depthwise convolution and max pooling of a band of rows, with channels in the lanes.
 *
 * All strides and offsets count elements. */
#ifndef THNN_SLIDING_H
#define THNN_SLIDING_H

#include "gemm/gemm.h"

/* output(y, x) = epilogue(the sum over r and k of weight(r, k) * input(y, r, column)), where
 * column = first + x * stride + k * dilation. Terms in the padding are left out, and the others are
 * added in order, so the bits of a sum do not depend on the band that it is in. */
typedef struct {
    idx rows, columns, channels; /* The channels are whole vectors, or fewer than one. */
    idx kernel_rows, kernel, stride, dilation;

    /* Row (y, r) starts at input + input_rows[y * kernel_rows + r], or is padding if that offset is
     * negative. Columns outside [0, size) are padding too. */
    const real *input;
    const idx *input_rows;
    idx input_pixel, first, size;

    /* (vectors of channels, kernel_rows, kernel, lanes). With NULL, the greatest input takes the
     * place of the sum, and is NaN if any is. */
    const real *weight;
    const real *initial; /* NULL, or what each channel's sums start from, as in gemm.h */

    real *output;
    const idx *output_rows;
    idx output_pixel;

    Epilogue epilogue; /* by column, and without a residual */
} SlidingBand;

enum { SLIDING_TILE = 8 }; /* the most neighbouring outputs whose sums stay in registers */

typedef struct {
    void (*slide)(const SlidingBand *band);

    /* to[x * to_pixel + c] = from[x * from_pixel + c] * gate[c], for x < pixels and c < channels.
     * gate may be NULL. */
    void (*copy_pixels)(real *to, idx to_pixel, const real *from, idx from_pixel, idx pixels,
                        idx channels, const real *gate);
} SlidingKernels;

KERNEL_TABLE(SlidingKernels, sliding_kernels)

#endif
