#include "pooling.h"
#include "vec.h"

typedef struct {
    vec value;
    ivec index;
} Peak;

INLINE Peak load_peak(const real *p, idx gap) { return (Peak){vec_load(p), (ivec)vec_load(p + gap)}; }

INLINE void store_peak(real *p, idx gap, Peak peak)
{
    vec_store(p, peak.value);
    vec_store(p + gap, (vec)peak.index);
}

INLINE ivec beats(vec later, vec best) { return (ivec)(later > best) | (ivec)(later != later); }

INLINE Peak choose(ivec mask, Peak a, Peak b)
{
    return (Peak){vec_select(mask, a.value, b.value),
                  (ivec)vec_select(mask, (vec)a.index, (vec)b.index)};
}

INLINE Peak higher(Peak best, Peak later) { return choose(beats(later.value, best.value), later, best); }

/* Runs `call`, in which TAPS stands for `count` and is a constant if that is small. */
#define WITH_TAPS(count, call)                             \
    switch (count) {                                       \
    case 2: { const idx TAPS = 2; call; break; }           \
    case 3: { const idx TAPS = 3; call; break; }           \
    default: { const idx TAPS = count; call; }             \
    }
#define EACH_LATER_TAP(j, taps) _Pragma("GCC unroll 2") for (idx j = 1; j < (taps); j++)

/* Along W */

/* One vector of windows, which moves down a band `rows` rows at a time. */
typedef struct {
    idx offset[LANES]; /* of each lane's window from the first lane's */
    ivec column, row;  /* the same, as a step along W and the rest */
    idx rows;
    idx reach, width; /* the greatest offset, and the greatest step along W */
} Lanes;

enum { GATHER = 0 };

INLINE vec load_taps(const real *p, const idx step, const Lanes *lanes)
{
#define PICK_SECOND(i) (2 * (i) + (2 * (i) >= LANES))
#define LOAD_OFFSET(i) p[lanes->offset[i]]
    if (step == 1) return vec_load(p);
    if (step == 2) return SHUFFLE(vec_load(p), vec_load(p + LANES - 1), PICK_SECOND);
    return (vec){EACH_LANE(LOAD_OFFSET)};
}

NOINLINE vec load_taps_near_ends(const Band *band, idx at, const Lanes *lanes)
{
    real taps[LANES];
    for (int i = 0; i < LANES; i++)
        taps[i] = band->x[MAX(-band->before, MIN(at + lanes->offset[i], band->after - 1))];
    return vec_load(taps);
}

/* Where a window can leave its row, the taps outside are loaded all the same, and then lose. */
enum Edge { INSIDE, LEAVES_ROW, LEAVES_ARRAY };

INLINE void pool_column(real *peaks, idx gap, idx pitch, const Band *band, const Axis *w,
                        const Lanes *lanes, idx start, const idx taps, const idx step,
                        const enum Edge edge)
{
    const idx dilation = w->dilation, row_step = band->row_step, ahead = band->ahead;
    const idx rows = band->rows, down = step == GATHER ? lanes->rows : 1;
    const ireal size = w->size;
    const ivec column = lanes->column + (ireal)start;
    const ivec origin = column + lanes->row + (ireal)band->position;
    const real *x = band->x;
    for (idx next = 0; next < rows; next += down) {
        const idx row = step == GATHER ? MIN(next, rows - down) : next;
        const idx at = row * row_step + start;
        const int careful = edge == LEAVES_ARRAY
            && (at < -band->before || at + (taps - 1) * dilation + lanes->reach >= band->after);
#define TAP(j) \
    (careful ? load_taps_near_ends(band, at + (j) * dilation, lanes) \
             : load_taps(x + at + (j) * dilation, step, lanes))
        __builtin_prefetch(x + at + ahead);
        Peak best = {TAP(0), {0}};
        EACH_LATER_TAP(j, taps) {
            const Peak later = {TAP(j), (ivec){0} + (ireal)(j * dilation)};
            ivec wins = beats(later.value, best.value);
            if (edge != INSIDE)
                wins = (wins & (column + later.index < size)) | (column + later.index < (ireal)dilation);
            best = choose(wins, later, best);
        }
#undef TAP
        best.index += origin + (ireal)(row * row_step);
        store_peak(peaks + row * pitch, gap, best);
    }
}

INLINE void pool_columns(real *peaks, idx gap, const Band *band, const Axis *w, const Lanes *lanes,
                         idx begin, idx count, const idx taps, const idx step)
{
    const idx span = (taps - 1) * w->dilation;
    const idx bottom = (band->rows - lanes->rows) * band->row_step + span + lanes->reach;
    for (idx next = 0; next < count; next += LANES) {
        const idx o = MAX(0, MIN(next, count - LANES)), start = (begin + o) * w->stride - w->pad;
        if (start >= 0 && start + span + lanes->width < w->size)
            pool_column(peaks + o, gap, count, band, w, lanes, start, taps, step, INSIDE);
        else if (start >= -band->before && start + bottom < band->after)
            pool_column(peaks + o, gap, count, band, w, lanes, start, taps, step, LEAVES_ROW);
        else
            pool_column(peaks + o, gap, count, band, w, lanes, start, w->kernel, step, LEAVES_ARRAY);
    }
}

static void along_rows(real *peaks, idx gap, const Band *band, const Axis *w, idx begin, idx end,
                       int gather)
{
    const idx count = end - begin, columns = gather ? MIN(count, LANES) : LANES;
    Lanes lanes;
    lanes.rows = MIN((int)LANES / (int)columns, band->rows);
    lanes.width = (columns - 1) * w->stride;
    lanes.reach = lanes.width + (lanes.rows - 1) * band->row_step;
    if (!gather) {
        lanes.column = LANE_NUMBERS * (ireal)w->stride;
        lanes.row = (ivec){0};
        UNROLLED for (int i = 0; i < LANES; i++) lanes.offset[i] = i * w->stride;
        if (w->stride == 1) {
            WITH_TAPS(w->kernel, pool_columns(peaks, gap, band, w, &lanes, begin, count, TAPS, 1))
        } else {
            WITH_TAPS(w->kernel, pool_columns(peaks, gap, band, w, &lanes, begin, count, TAPS, 2))
        }
        return;
    }
    /* Spare lanes repeat the last row. */
    for (idx i = 0, column = 0, row = 0; i < LANES; i++) {
        lanes.column[i] = column * w->stride;
        lanes.row[i] = row * band->row_step;
        lanes.offset[i] = column * w->stride + row * band->row_step;
        if (++column == columns) column = 0, row = MIN(row + 1, lanes.rows - 1);
    }
    pool_columns(peaks, gap, band, w, &lanes, begin, count, w->kernel, GATHER);
}

INLINE void pool_column_of_planes(real *peaks, idx gap, const Band band, idx pitch, idx first,
                                  idx dilation, const idx taps)
{
    ivec origin = (ivec){0} + (ireal)(band.position + first);
    const real *x = band.x + first * LANES;
    for (idx row = 0; row < band.rows; row++, x += band.row_step * LANES, peaks += pitch) {
        Peak best = {vec_load(x), origin};
        EACH_LATER_TAP(j, taps)
            best = higher(best, (Peak){vec_load(x + j * dilation * LANES), origin + (ireal)(j * dilation)});
        store_peak(peaks, gap, best);
        origin += (ireal)band.row_step;
    }
}

static void along_rows_of_planes(real *peaks, idx gap, const Band *band, const Axis *w)
{
    for (idx o = 0; o < w->out; o++) {
        const Taps taps = taps_inside(w, o);
        WITH_TAPS(taps.count, pool_column_of_planes(peaks + o * LANES, gap, *band, w->out * LANES,
                                                    taps.first, w->dilation, TAPS))
    }
}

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
    const idx last_start = h->size - 1 - (h->kernel - 1) * h->dilation;
    for (idx o = begin, run; o < end; o += run) {
        const Taps taps = taps_inside(h, o);
        run = taps.count == h->kernel ? MIN(end - o, (last_start - taps.first) / h->stride + 1) : 1;
        /* With stride 1, a run of whole windows is one long row. */
        const idx joined = h->stride == 1 ? run : 1;
        WITH_TAPS(taps.count, pool_rows(peaks + (o - begin) * width, rows + (taps.first - top) * width,
                                        gap, width * joined, run - joined + 1, h->stride * width,
                                        h->dilation * width, TAPS))
    }
}

/* Along T */

INLINE Peak stack_peak(const real *const *slice, idx at, idx gap, const idx taps)
{
    Peak best = load_peak(slice[0] + at, gap);
    EACH_LATER_TAP(j, taps) best = higher(best, load_peak(slice[j] + at, gap));
    return best;
}

/* Widens `count` lanes, from lane `first` on. */
INLINE void store_indices(idx *indices, ivec index, const int first, const idx count)
{
    typedef idx Wide __attribute__((vector_size(LANES * sizeof(idx))));
    const Wide wide = __builtin_convertvector(index, Wide);
    UNROLLED for (int i = 0; i < LANES; i++)
        if (i < count) indices[i] = wide[first + i];
}

INLINE void pool_slices(real *y, idx *indices, idx y_row, const Stack stack, idx rows, idx width,
                        const idx taps)
{
    for (idx row = 0; row < rows; row++, y += y_row, indices += y_row)
        for (idx next = 0; next < width; next += LANES) {
            const idx i = MIN(next, width - LANES);
            const Peak best = stack_peak(stack.slice, row * width + i, stack.gap, taps);
            vec_store(y + i, best.value);
            store_indices(indices + i, best.index, 0, LANES);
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
        vec_store_columns(y + i, y_plane, value);
        vec_transpose_quads(index);
        UNROLLED for (int lane = 0; lane < LANES; lane++)
            store_indices(indices + lane * y_plane + i, (ivec)index[lane % QUAD], lane / QUAD * QUAD, QUAD);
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

#define DEFINE_SCATTER(name, Sum)                                               \
    static void name(Sum *sums, const Scatter *given)                           \
    {                                                                           \
        const Scatter s = *given;                                               \
        if (s.all_inside) {                                                     \
            _Pragma("GCC unroll 4") for (idx i = 0; i < s.count; i++)           \
                sums[s.indices[i] - s.low] += s.gradient[i];                    \
            return;                                                             \
        }                                                                       \
        Sum spare[16] = {0};                                                    \
        for (idx i = 0; i < s.count; i++) {                                     \
            const uint64_t at = s.indices[i] - s.low;                           \
            Sum *inside = sums + at, *outside = spare + (i & 15);               \
            __asm__("" : "+r"(inside), "+r"(outside)); /* Avoids a branch. */   \
            *(at < (uint64_t)s.length ? inside : outside) += s.gradient[i];     \
        }                                                                       \
    }
DEFINE_SCATTER(scatter, real)
DEFINE_SCATTER(scatter_wide, double)

KERNELS(PoolingKernels, pooling_kernels) = {
    LANES, along_rows, along_rows_of_planes, across_rows, across_slices, across_slices_of_planes,
    bounds, scatter, scatter_wide,
};
