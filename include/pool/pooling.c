#include "pool/pooling.h"
#include "pool/pooling_peaks.h"
#include "pool/pooling_rows.h"
#include "pool/pooling_windows.h"

/* Along H */

INLINE void pool_rows(real *peaks, const real *from, idx gap, idx width, idx rows, idx from_row,
                      idx tap_step, const idx taps)
{
    for (idx row = 0; row < rows; row++, peaks += width, from += from_row)
        for (idx i = 0; i < width; i += LANES) {
            Peak best = load_peak(from + i, gap);
            EACH_LATER_TAP(j, taps) best = higher(best, load_peak(from + i + j * tap_step, gap));
            store_peak(peaks + i, gap, best);
        }
}

static void across_rows(real *peaks, const real *rows, idx gap, idx width, idx top, const Axis *h,
                        idx begin, idx end)
{
    for (idx o = begin, run; o < end; o += run) {
        const Taps taps = taps_inside(h, o);
        run = windows_alike(h, taps, end - o);
        /* With stride 1, a run of whole windows is one long row. */
        const idx joined = h->stride == 1 ? run : 1;
        const real *from = rows + (taps.first - top) * width;
        WITH_TAPS(taps.count, pool_rows(peaks + (o - begin) * width, from, gap, width * joined,
                                        run - joined + 1, h->stride * width, h->dilation * width,
                                        TAPS))
    }
}

/* Along T */

INLINE Peak stack_peak(const real *const *slice, idx at, idx gap, const idx taps)
{
    Peak best = load_peak(slice[0] + at, gap);
    EACH_LATER_TAP(j, taps) best = higher(best, load_peak(slice[j] + at, gap));
    return best;
}

INLINE void pool_slices(real *y, idx *indices, idx y_row, const Stack stack, idx rows, idx width,
                        const idx taps)
{
    for (idx row = 0; row < rows; row++, y += y_row, indices += y_row)
        for (idx next = 0; next < width; next += LANES) {
            const idx i = MIN(next, width - LANES);
            const Peak best = stack_peak(stack.slice, row * width + i, stack.gap, taps);
            store_outputs(y + i, indices + i, best);
        }
}

static void across_slices(real *y, idx *indices, idx y_row, const Stack *stack, idx rows, idx width)
{
    if (y_row == width) width *= rows, rows = 1;
    if (width >= LANES) {
        WITH_TAPS(stack->count, pool_slices(y, indices, y_row, *stack, rows, width, TAPS))
        return;
    }
    for (idx row = 0; row < rows; row++) {
        const Peak best = stack_peak(stack->slice, row * width, stack->gap, stack->count);
        vec_store_first(y + row * y_row, best.value, width);
        store_indices(indices + row * y_row, best.index, 0, width);
    }
}

INLINE void pool_slices_of_planes(real *y, idx *indices, idx y_plane, const Stack stack, idx length,
                                  const idx taps)
{
    for (idx next = 0; next < length; next += QUAD) {
        const idx i = MIN(next, length - QUAD);
        vec value[QUAD], index[QUAD];
        UNROLLED for (int q = 0; q < QUAD; q++) {
            const Peak best = stack_peak(stack.slice, (i + q) * LANES, stack.gap, taps);
            value[q] = best.value, index[q] = (vec)best.index;
        }
        /* Four rounds pass a cache line of each plane's values, and two of its indices. */
        UNROLLED for (int lane = 0; lane < LANES; lane += 2) {
            const idx at = (lane + next / QUAD % 2) * y_plane + i + STORE_AHEAD / 4;
            __builtin_prefetch(y + at, 1);
            __builtin_prefetch(indices + at, 1);
        }
        vec_store_columns(y + i, y_plane, value);
        store_index_columns(indices + i, y_plane, index);
    }
}

static void across_slices_of_planes(real *y, idx *indices, idx y_plane, const Stack *stack,
                                    idx length)
{
    if (length >= QUAD) {
        WITH_TAPS(stack->count, pool_slices_of_planes(y, indices, y_plane, *stack, length, TAPS))
        return;
    }
    for (idx i = 0; i < length; i++) {
        const Peak best = stack_peak(stack->slice, i * LANES, stack->gap, stack->count);
        UNROLLED for (int lane = 0; lane < LANES; lane++) {
            y[lane * y_plane + i] = best.value[lane];
            indices[lane * y_plane + i] = best.index[lane];
        }
    }
}

KERNELS(PoolingKernels, pooling_kernels) = {
    LANES,
    {along_rows, gather_along_rows, along_rows_of_planes},
    turn_planes,
    across_rows,
    across_slices,
    across_slices_of_planes,
    whole_windows,
};
