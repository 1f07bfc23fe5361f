#include "pooling.h"
#include "pooling_peaks.h"
#include "pooling_rows.h"
#include "pooling_windows.h"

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
        vec_transpose_quads(index);
        UNROLLED for (int lane = 0; lane < LANES; lane++)
            store_indices(indices + lane * y_plane + i, (ivec)index[lane % QUAD],
                          lane / QUAD * QUAD, QUAD);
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

/* Backward */

/* A scatter adds GROUP terms at a time. */
enum { GROUP = 8, WIDEST_SPREAD = 12, LONG_CLEAR_BYTES = 8 << 10, LINE = 64 / sizeof(real) };

static Bounds exact_bounds(const idx *indices, idx count)
{
    Bounds found = {indices[0], indices[0]};
    for (idx i = 1; i < count; i++)
        found = (Bounds){MIN(found.low, indices[i]), MAX(found.high, indices[i])};
    return found;
}

/* Compares the indices' halves, since few CPUs have a 64-bit minimum. */
static Bounds bounds(const idx *indices, idx count)
{
    enum { STEP = THNN_VECTOR_BYTES / sizeof(idx), HALVES = 2 * STEP };
    typedef int32_t Halves __attribute__((vector_size(THNN_VECTOR_BYTES)));
    typedef idx Wholes __attribute__((vector_size(THNN_VECTOR_BYTES)));
    if (count < STEP) return exact_bounds(indices, count);
    Halves low;
    memcpy(&low, indices + count - STEP, sizeof low);
    Halves high = low, bits = low;
    for (idx i = 0; i < count - STEP; i += STEP) {
        Halves next;
        memcpy(&next, indices + i, sizeof next);
        __builtin_prefetch(indices + i + LOAD_AHEAD);
        bits |= next;
        for (int h = 0; h < HALVES; h++) low[h] = MIN(low[h], next[h]);
        for (int h = 0; h < HALVES; h++) high[h] = MAX(high[h], next[h]);
    }
    Bounds found = {INT32_MAX, 0};
    for (int i = 0; i < STEP; i++) {
        if (((Wholes)bits)[i] >> 31) return exact_bounds(indices, count);
        found = (Bounds){MIN(found.low, ((Wholes)low)[i]), MAX(found.high, ((Wholes)high)[i])};
    }
    return found;
}

enum Put { ADD, ADD_WIDE, STORE };

INLINE void put_at(void *sums, idx at, real term, const enum Put put)
{
    if (put == ADD) ((real *)sums)[at] += term;
    if (put == ADD_WIDE) ((double *)sums)[at] += term;
    if (put == STORE) ((real *)sums)[at] = term;
}

/* Plain stores start sooner than memset, which wins on long stretches. */
INLINE void clear(real *sums, idx count)
{
    if (count * sizeof(real) > LONG_CLEAR_BYTES) {
        memset(sums, 0, count * sizeof(real));
        return;
    }
    if (count < LANES) {
        vec_store_first(sums, (vec){0}, count);
        return;
    }
    for (idx i = 0; i < count - LANES; i += LANES) {
        vec_store(sums + i, (vec){0});
        __asm__(""); /* keeps the compiler from calling memset */
    }
    vec_store(sums + count - LANES, (vec){0});
}

INLINE void scatter_inside(void *sums, const Scatter s, const enum Put put)
{
    /* A sparser scatter ends too soon to hide much. */
    const idx pace = s.spread <= WIDEST_SPREAD ? GROUP * s.spread : 0;
    const real *fetch = s.fetch;
    idx i = 0;
    for (; i + GROUP <= s.count; i += GROUP, fetch += pace) {
        __builtin_prefetch(s.indices + i + LOAD_AHEAD);
        __builtin_prefetch(s.gradient + i + LOAD_AHEAD);
        for (idx line = 0; line < pace; line += LINE) __builtin_prefetch(fetch + line, 1);
        /* Loading the indices ahead of the stores measures a tenth faster. */
        idx at[GROUP];
        UNROLLED for (int u = 0; u < GROUP; u++) at[u] = s.indices[i + u];
        UNROLLED for (int u = 0; u < GROUP; u++)
            put_at(sums, at[u] - s.low, s.gradient[i + u], put);
    }
    for (; i < s.count; i++) put_at(sums, s.indices[i] - s.low, s.gradient[i], put);
}

INLINE void scatter_to(void *sums, const Scatter s, const enum Put put)
{
    if (s.all_inside) {
        scatter_inside(sums, s, put);
        return;
    }
    /* What falls outside goes to a spare sum, since a branch would be unpredictable. */
    union { double wide; real narrow; } spare[8] = {{0}};
    for (idx i = 0; i < s.count; i++) {
        const uint64_t at = s.indices[i] - s.low;
        void *inside = (char *)sums + at * (put == ADD_WIDE ? sizeof(double) : sizeof(real));
        void *outside = &spare[i & 7];
        __asm__("" : "+r"(inside), "+r"(outside));
        put_at(at < (uint64_t)s.length ? inside : outside, 0, s.gradient[i], put);
    }
}

static void scatter(real *sums, const Scatter *s)
{
    if (s->stores)
        scatter_to(sums, *s, STORE);
    else
        scatter_to(sums, *s, ADD);
}

static void scatter_wide(double *sums, const Scatter *s) { scatter_to(sums, *s, ADD_WIDE); }

static void fill_planes(real *sums, const Scatter *first, idx planes)
{
    Scatter s = *first;
    s.low = 0;
    for (idx p = 0; p < planes; p++) {
        clear(sums, s.length);
        s.fetch = sums + MAX(s.length, LOAD_AHEAD);
        if (s.stores)
            scatter_inside(sums, s, STORE);
        else
            scatter_inside(sums, s, ADD);
        sums += s.length, s.gradient += s.count, s.indices += s.count;
    }
}

static void read_back(real *y, const real *x, const idx *indices, idx count, idx spread)
{
    const idx pace = spread <= WIDEST_SPREAD ? GROUP * spread : 0;
    const real *fetch = x + indices[0] + 4 * LOAD_AHEAD;
    idx i = 0;
    for (; i + GROUP <= count; i += GROUP, fetch += pace) {
        __builtin_prefetch(indices + i + LOAD_AHEAD);
        if (pace) __builtin_prefetch(y + i + LOAD_AHEAD, 1);
        for (idx line = 0; line < pace; line += LINE) __builtin_prefetch(fetch + line);
        UNROLLED for (int u = 0; u < GROUP; u++) y[i + u] = x[indices[i + u]];
    }
    for (; i < count; i++) y[i] = x[indices[i]];
}

KERNELS(PoolingKernels, pooling_kernels) = {
    LANES,
    {along_rows, gather_along_rows, along_rows_of_planes},
    turn_planes,
    across_rows,
    across_slices,
    across_slices_of_planes,
    whole_windows,
    bounds,
    clear,
    scatter,
    scatter_wide,
    fill_planes,
    read_back,
};
