/* The range check of an array of indices. */
#include "kernels.h"

typedef struct {
    /* Whether low <= indices[i] <= high for every i < count, where low <= high. */
    int (*all_within)(const idx *indices, idx count, idx low, idx high);
} IndexRangeKernels;

KERNEL_TABLE(IndexRangeKernels, index_range_kernels)
