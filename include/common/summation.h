/* Sums of whole arrays, for Cython code. simd/summation.h gives the method and its error. */
#ifndef THNN_COMMON_SUMMATION_H
#define THNN_COMMON_SUMMATION_H

#include "kernels.h"

typedef struct {
    /* total[i] += the sum of x[i * x_row + j] over j < length, for i < rows. */
    void (*sum_rows)(double *total, const real *x, idx x_row, idx rows, idx length);

    /* y = beta * y + alpha * (the sum of `parts` arrays that lie part_step apart, in order).
     * With beta = 0, y is not read. */
    void (*combine)(real *y, real beta, real alpha, const real *x, idx part_step, idx parts,
                    idx length);
} SumKernels;

KERNEL_TABLE(SumKernels, sum_kernels)

#endif
