/* Range checks of arrays of indices. */
#include "kernels.h"

typedef struct {
    idx low, high;
} Bounds;

typedef struct {
    /* Whether low <= indices[i] <= high for every i < count, where low <= high. */
    int (*all_within)(const idx *indices, idx count, idx low, idx high);

    /* Whether 0 <= indices[i] < limits[i] for every i < count, in `repeats` such runs. */
    int (*each_below)(const idx *indices, idx count, const idx *limits, idx repeats);

    /* The least and the greatest of count > 0 indices. */
    Bounds (*bounds)(const idx *indices, idx count);
} IndexRangeKernels;

KERNEL_TABLE(IndexRangeKernels, index_range_kernels)
