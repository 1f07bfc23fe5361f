/* Packing, transposes and changes of layout. Each touches only the elements that it names. */
#ifndef THNN_REORDER_H
#define THNN_REORDER_H

#include "kernels.h"

/* A zero-padded, strided view of an image: view(y, x) = image(top + y * y_step, left + x * x_step),
 * for y < rows and x < columns. Only rows [y_begin, y_end) and columns [x_begin, x_end) of the
 * view lie inside the image. */
typedef struct {
    idx rows, columns;
    idx y_begin, y_end, x_begin, x_end;
    idx first;            /* the offset of view(y_begin, x_begin) in the image */
    idx row_step, x_step; /* in elements of the image */
} View;

/* Three axes, from the innermost outwards, with the strides of both sides of a copy. A stride may
 * be negative, and the source's may be 0. */
typedef struct {
    idx size[3], to[3], from[3];
} BoxCopy;

typedef struct {
    /* Copies the view of each of `count` images, which lie image_step apart, to rows that lie
     * `pitch` apart in blocks that lie block_step apart. */
    void (*gather)(real *block, idx block_step, idx pitch, const real *image, idx image_step,
                   idx count, const View *view);

    /* The inverse of gather: stores the blocks into the images, or adds them if `add` is set. */
    void (*scatter)(const real *block, idx block_step, idx pitch, real *image, idx image_step,
                    idx count, const View *view, int add);

    /* gather and its inverse, with the view's even and odd columns in blocks of their own.
     * The view has an x_step of 1 and an even width, and a vector of whole pairs is inside. */
    void (*unzip)(real *evens, real *odds, idx block_step, idx pitch, const real *image,
                  idx image_step, idx count, const View *view);
    void (*zip)(const real *evens, const real *odds, idx block_step, idx pitch, real *image,
                idx image_step, idx count, const View *view);

    /* to[j * to_row + i] = from[i * from_row + j] + bias[j], for i < rows and j < columns.
     * bias may be NULL. */
    void (*transpose)(real *to, idx to_row, const real *from, idx from_row, idx rows, idx columns,
                      const real *bias);

    /* Copies a box that is small enough for the L1 cache. It keeps every bit of an element. */
    void (*copy_box)(real *to, const real *from, const BoxCopy *box);
} ReorderKernels;

KERNEL_TABLE(ReorderKernels, reorder_kernels)

#endif
