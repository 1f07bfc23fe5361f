/* Products that skip the zeros of their left operand, which after a ReLU are about half of it.
 *
 * The GEMM's tile shares each load of b among several rows. Here a row goes alone, so every
 * multiply-add takes a load, and a block of b has to stay in L1 while the rows go past.
 *
 * All strides and offsets count elements. */
#ifndef THNN_SKIPPING_H
#define THNN_SKIPPING_H

#include "gemm/gemm.h"

/* A block of b has up to SKIPPING_DEPTH rows, each of at most so many bytes. */
enum { SKIPPING_DEPTH = 64, SKIPPING_ROW_BYTES = 512 };

/* sums(i, j) += a(i, k) * b(k, j), in the order of k, for each bit k that is set in masks[i]. */
typedef struct {
    idx rows, panels;
    const uint64_t *masks;
    const real *a, *b;
    const idx *a_rows;
    idx b_panel;
    const real *next_b; /* the block to prefetch */

    /* The sums start from `initial` in the first block, or from zero without it. Between blocks
     * they wait in `partial`, which has room for as many rows of b's length. */
    int is_first, is_last;
    const real *initial;
    real *partial;

    /* The last block stores them in c, to which it may add them first, and after any epilogue. */
    real *c;
    const idx *c_rows;
    int adds_c;
    const Epilogue *epilogue; /* NULL, or one by column that has only early steps */
} SkippingBlock;

/* The functions are NULL for an instruction set on which skipping is not known to pay. */
typedef struct {
    idx fewest_panels, most_panels; /* in a block */
    int (*fits_cache)(void);        /* Tells whether this CPU's L1 cache can keep a block. */

    /* Sets bit k of masks[i] if k < depth and a[a_rows[i] + k] is not zero. Returns their count. */
    idx (*find_nonzeros)(uint64_t *masks, const real *a, const idx *a_rows, idx rows, idx depth);

    /* Returns whether a stored sum was -0, whose sign a skipped term might have changed. */
    int (*multiply)(const SkippingBlock *block);

    int (*is_finite)(const real *x, idx count);
} SkippingKernels;

KERNEL_TABLE(SkippingKernels, skipping_kernels)

#endif
