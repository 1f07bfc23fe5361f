/* The part of pooling.c that reads the input: the pass along W. */
#include "pool/pooling_peaks.h"

/* One vector of windows, which moves down a band `rows` rows at a time. */
typedef struct {
    idx offset[LANES]; /* of each lane's window from the first lane's */
    ivec column, row;  /* the same, as a step along W and the rest */
    idx rows;
    idx reach, width; /* the greatest offset, and the greatest step along W */
} Lanes;

/* Where the vector is, and its share of the prefetching. A band without gaps is prefetched in
 * memory order, which DRAM serves faster than column by column. */
typedef struct {
    real *peaks;
    idx gap, pitch, start;
    const real *fetch;
    idx fetch_row, fetch_tap;
} Column;

/* STRIDE_2 leaves the windows in the order that shuffles within quads give, until they are stored.
 * QUADS loads QUAD neighbouring taps of each window at once. */
enum Loads { STRIDE_1, STRIDE_2, QUADS, GATHER };
#define PICK_SECOND(i) (PICK_QUAD_EVEN(i) + (PICK_QUAD_EVEN(i) >= LANES))
#define PICK_IN_ORDER(i) \
    ((i) % (LANES / 2) / (QUAD / 2) * QUAD + (i) / (LANES / 2) * (QUAD / 2) + (i) % (QUAD / 2))

/* Where a window can leave its row, the taps outside are loaded all the same, and then lose. */
enum Edge { INSIDE, LEAVES_ROW, LEAVES_ARRAY };

INLINE void load_taps(vec tap[QUAD], const real *p, const Lanes *lanes, const enum Loads loads)
{
#define LOAD_OFFSET(i) p[lanes->offset[i]]
    if (loads == STRIDE_1) tap[0] = vec_load(p);
    if (loads == STRIDE_2) tap[0] = SHUFFLE(vec_load(p), vec_load(p + LANES - 1), PICK_SECOND);
    if (loads == QUADS) vec_load_columns(tap, p, lanes->offset[1]);
    if (loads == GATHER) tap[0] = (vec){EACH_LANE(LOAD_OFFSET)};
}

NOINLINE void load_taps_near_ends(vec *tap, int count, const Band *band, idx at, const Lanes *lanes)
{
    for (int j = 0; j < count; j++)
        for (int i = 0; i < LANES; i++) {
            const idx wanted = at + j + lanes->offset[i];
            tap[j][i] = band->x[MAX(-band->before, MIN(wanted, band->after - 1))];
        }
}

/* Takes tap j, or the QUAD taps from it on, of the windows that start at band->x[at]. The indices
 * count from each window's start. */
INLINE Peak take_taps(Peak best, const Band *band, const Axis *w, const Lanes *lanes, ivec column,
                      idx at, idx j, const int first, const idx taps, const enum Loads loads,
                      const enum Edge edge)
{
    const int group = loads == QUADS ? QUAD : 1;
    const idx dilation = loads == QUADS ? 1 : w->dilation;
    vec tap[QUAD], near_ends[QUAD];
    at += j * dilation;
    if (edge == LEAVES_ARRAY && (at < -band->before || at + lanes->reach + group > band->after)) {
        load_taps_near_ends(near_ends, group, band, at, lanes);
        UNROLLED for (int q = 0; q < group; q++) tap[q] = near_ends[q];
    } else {
        load_taps(tap, band->x + at, lanes, loads);
    }
    UNROLLED for (int q = 0; q < group; q++) {
        const Peak later = {tap[q], (ivec){0} + (ireal)((j + q) * dilation)};
        const ivec position = column + later.index;
        ivec wins = beats(later.value, best.value);
        if (edge != INSIDE)
            wins = (wins & (position < (ireal)w->size)) | (position < (ireal)dilation);
        if (first && q == 0)
            best = later;
        else if (j + q < taps)
            best = choose(wins, later, best);
    }
    return best;
}

/* The peaks of the windows that start at band->x[at], which are `origin` in the plane. */
INLINE Peak row_peak(const Column *c, const Band *band, const Axis *w, const Lanes *lanes, idx at,
                     ivec origin, const idx taps, const enum Loads loads, const enum Edge edge)
{
    const idx group = loads == QUADS ? QUAD : 1;
    const ivec column = lanes->column + (ireal)c->start;
    __builtin_prefetch(c->fetch);
    if (loads >= QUADS) __builtin_prefetch(c->fetch + 64 / sizeof(real));
    Peak best = take_taps((Peak){0}, band, w, lanes, column, at, 0, 1, taps, loads, edge);
    _Pragma("GCC unroll 2") for (idx j = group; j < taps; j += group)
        best = take_taps(best, band, w, lanes, column, at, j, 0, taps, loads, edge);
    best.index += origin;
    return best;
}

INLINE void pool_column(Column c, const Band *given, const Axis w, const Lanes *lanes,
                        const idx h_taps, const idx taps, const enum Loads loads,
                        const enum Edge edge)
{
    const Band copy = *given, *band = edge == LEAVES_ARRAY ? given : &copy;
    const idx down = loads == GATHER ? lanes->rows : 1;
    const ivec top = lanes->column + lanes->row + (ireal)(band->position + c.start);
    ivec origin = top;
    for (idx next = 0; next < band->rows; next += down, origin += (ireal)band->row_step) {
        const idx row = loads == GATHER ? MIN(next, band->rows - down) : next;
        if (loads == GATHER) origin = top + (ireal)(row * band->row_step);
        idx at = row * band->row_step + c.start;
        Peak best = row_peak(&c, band, &w, lanes, at, origin, taps, loads, edge);
        ivec start = origin;
        for (idx i = 1; i < h_taps; i++) {
            at += band->tap_step, start += (ireal)band->tap_step, c.fetch += c.fetch_tap;
            best = higher(best, row_peak(&c, band, &w, lanes, at, start, taps, loads, edge));
        }
        c.fetch += c.fetch_row - (h_taps - 1) * c.fetch_tap;
        if (loads == STRIDE_2) {
            best.value = (vec)SHUFFLE((ivec)best.value, (ivec)best.value, PICK_IN_ORDER);
            best.index = SHUFFLE(best.index, best.index, PICK_IN_ORDER);
        }
        store_peak(c.peaks + row * c.pitch, c.gap, best);
    }
}

/* The usual windows for each kind of load are compiled with constant sizes. */
INLINE void pool_sized_column(Column c, const Band *band, const Axis *w, const Lanes *lanes,
                              const enum Loads loads, const enum Edge edge)
{
#define IF_SIZED(h_taps, w_taps)                                      \
    if (band->taps == h_taps && w->kernel == w_taps) {                \
        pool_column(c, band, *w, lanes, h_taps, w_taps, loads, edge); \
        return;                                                       \
    }
    if (loads == STRIDE_1) IF_SIZED(1, 2)
    if (loads == STRIDE_2) IF_SIZED(2, 2)
    if (loads == QUADS) IF_SIZED(band->taps, 4)
    if (loads <= STRIDE_2) IF_SIZED(1, 3)
    if (loads <= STRIDE_2) IF_SIZED(1, w->kernel)
    if (loads >= QUADS) IF_SIZED(band->taps, 3)
    pool_column(c, band, *w, lanes, band->taps, w->kernel, loads, edge);
}

INLINE void pool_columns(real *peaks, idx gap, const Band *band, const Axis *w, const Lanes *lanes,
                         idx begin, idx count, const enum Loads loads)
{
    const idx span = (w->kernel - 1) * w->dilation, vectors = (count + LANES - 1) / LANES;
    const idx bottom = (band->rows - lanes->rows) * band->row_step
                       + (band->taps - 1) * band->tap_step + span + lanes->reach + QUAD;
    Column c = {.gap = gap, .pitch = count, .fetch = band->x + band->ahead + begin * w->stride};
    c.fetch_row = lanes->rows * band->row_step, c.fetch_tap = band->tap_step;
    idx column_step = LANES * w->stride;
    if (count == w->out && band->row_step == band->taps * w->size && band->tap_step <= w->size) {
        c.fetch_tap = lanes->rows * w->size / vectors;
        c.fetch_row = band->taps * c.fetch_tap;
        column_step = band->rows * c.fetch_row;
    }
    for (idx next = 0; next < count; next += LANES, c.fetch += column_step) {
        const idx o = MAX(0, MIN(next, count - LANES));
        c.peaks = peaks + o, c.start = (begin + o) * w->stride - w->pad;
        if (c.start < -band->before || c.start + bottom > band->after)
            pool_column(c, band, *w, lanes, band->taps, w->kernel, loads, LEAVES_ARRAY);
        else if (c.start >= 0 && c.start + span + lanes->width < w->size)
            pool_sized_column(c, band, w, lanes, loads, INSIDE);
        else
            pool_sized_column(c, band, w, lanes, loads, LEAVES_ROW);
    }
}

static void along_rows(real *peaks, idx gap, const Band *band, const Axis *w, idx begin, idx end)
{
    Lanes lanes;
    lanes.rows = 1, lanes.row = (ivec){0};
    lanes.reach = lanes.width = (LANES - 1) * w->stride;
    lanes.column = LANE_NUMBERS * (ireal)w->stride;
    if (w->stride == 2) lanes.column = (ivec){EACH_LANE(PICK_QUAD_EVEN)};
    UNROLLED for (int i = 0; i < LANES; i++) lanes.offset[i] = lanes.column[i];
    if (w->stride == 1)
        pool_columns(peaks, gap, band, w, &lanes, begin, end - begin, STRIDE_1);
    else if (w->stride == 2)
        pool_columns(peaks, gap, band, w, &lanes, begin, end - begin, STRIDE_2);
    else
        pool_columns(peaks, gap, band, w, &lanes, begin, end - begin, QUADS);
}

static void gather_along_rows(real *peaks, idx gap, const Band *band, const Axis *w, idx begin,
                              idx end)
{
    const idx columns = MIN(end - begin, LANES);
    Lanes lanes;
    lanes.rows = MIN(LANES / columns, band->rows);
    lanes.width = (columns - 1) * w->stride;
    lanes.reach = lanes.width + (lanes.rows - 1) * band->row_step;
    /* Spare lanes repeat the last row. */
    for (idx i = 0, column = 0, row = 0; i < LANES; i++) {
        lanes.column[i] = column * w->stride;
        lanes.row[i] = row * band->row_step;
        lanes.offset[i] = column * w->stride + row * band->row_step;
        if (++column == columns) column = 0, row = MIN(row + 1, lanes.rows - 1);
    }
    pool_columns(peaks, gap, band, w, &lanes, begin, end - begin, GATHER);
}

INLINE Peak row_peak_of_planes(const real *x, ivec origin, idx dilation, const idx taps)
{
    Peak best = {vec_load(x), {0}};
    EACH_LATER_TAP(j, taps) {
        const idx tap = j * dilation;
        best = higher(best, (Peak){vec_load(x + tap * LANES), (ivec){0} + (ireal)tap});
    }
    best.index += origin;
    return best;
}

/* A window's rows are pooled apart, since one chain of comparisons would wait on itself. */
INLINE void pool_column_of_planes(real *peaks, idx gap, const Band band, idx pitch, idx first,
                                  idx dilation, const idx h_taps, const idx taps)
{
    ivec origin = (ivec){0} + (ireal)(band.position + first);
    for (idx row = 0; row < band.rows; row++, peaks += pitch, origin += (ireal)band.row_step) {
        const real *x = band.x + (row * band.row_step + first) * LANES;
        Peak best = row_peak_of_planes(x, origin, dilation, taps);
        ivec start = origin;
        for (idx i = 1; i < h_taps; i++) {
            x += band.tap_step * LANES, start += (ireal)band.tap_step;
            best = higher(best, row_peak_of_planes(x, start, dilation, taps));
        }
        store_peak(peaks, gap, best);
    }
}

static void along_rows_of_planes(real *peaks, idx gap, const Band *band, const Axis *w, idx begin,
                                 idx end)
{
    const idx pitch = (end - begin) * LANES;
    for (idx o = begin; o < end; o++, peaks += LANES) {
        const Taps taps = taps_inside(w, o);
#define POOL_COLUMN(h_taps) \
    pool_column_of_planes(peaks, gap, *band, pitch, taps.first, w->dilation, h_taps, TAPS)
        if (band->taps == 1) {
            WITH_TAPS(taps.count, POOL_COLUMN(1))
        } else {
            WITH_TAPS(taps.count, POOL_COLUMN(band->taps))
        }
    }
}

static void turn_planes(real *turned, const real *x, idx plane_step, idx rows, idx row_step,
                        idx width)
{
    /* Rows are taken as one, gaps and all, unless the gaps are worth skipping. */
    if (row_step == width || width < QUAD) width += (rows - 1) * row_step, rows = 1;
    if (width < QUAD) {
        for (idx i = 0; i < width * LANES; i++) turned[i] = x[i % LANES * plane_step + i / LANES];
        return;
    }
    for (idx row = 0; row < rows; row++)
        for (idx next = 0; next < width; next += QUAD) {
            const idx i = row * row_step + MIN(next, width - QUAD);
            vec column[QUAD];
            vec_load_columns(column, x + i, plane_step);
            UNROLLED for (int q = 0; q < QUAD; q++) vec_store(turned + (i + q) * LANES, column[q]);
        }
}
