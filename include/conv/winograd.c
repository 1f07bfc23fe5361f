/* Gathers Winograd's kernels into their table. */
#include "conv/winograd.h"

#include "conv/winograd_depth.h"
#include "conv/winograd_filters.h"
#include "conv/winograd_flat.h"
#include "conv/winograd_input.h"
#include "conv/winograd_max_abs.h"
#include "conv/winograd_narrow.h"
#include "conv/winograd_output.h"
#include "conv/winograd_planar.h"

static void transform_input(Transformed to, const InputTiles *from)
{
    if (to.rows == 1) transform_flat_input(to, from);
    else transform_2d_input(to, from);
}

static int transform_output(const OutputTiles *to, const Transformed *from, TileSizes *sizes)
{
    return (from->rows == 1 ? transform_flat_output : transform_2d_output)(to, from, sizes);
}

KERNELS(WinogradKernels, winograd_kernels) = {
    load, store, raise_max_abs, subtract, transform_input, transform_input_block, transform_filter,
    multiply_few, HAS_PAIRS ? multiply_narrow : 0, transform_output, transform_frames,
    transform_slices, transform_depth, max_of_rectangle, min_of_rectangle, max_abs_of_columns,
    least_slices};
