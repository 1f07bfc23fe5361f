/* The part of separable.c that takes short sums in another order where that is faster: for arrays
 * outside the cache, for narrow rows, and for rows that crowd the cache. */
#include "pool/separable_rows.h"

/* As ACROSS_COLUMNS, in fewer calls that take longer to start. */
#define ACROSS_STRIPS(width, function, ...)                                                    \
    do {                                                                                       \
        idx i = 0;                                                                             \
        for (; i + 3 * LANES < width; i += 4 * LANES)                                          \
            function(__VA_ARGS__, i, MAX(i + 4 * LANES - width, 0), 4, LANES);                 \
        if (i + LANES < width)                                                                 \
            function(__VA_ARGS__, i, MAX(i + 2 * LANES - width, 0), 2, LANES), i += 2 * LANES; \
        if (width < LANES) function(__VA_ARGS__, 0, 0, 1, width);                              \
        else if (i < width) function(__VA_ARGS__, width - LANES, 0, 1, LANES);                 \
    } while (0)

INLINE int is_direct_sum(const RowWindows *w, const PoolPass *p)
{
    return p->operation == PASS_SUM && p->axis->scanned_windows == 1 && 0 < w->taps
           && w->taps <= LONGEST_DIRECT;
}

/* pool_window prefetches two rows of a window, which does for a short stride. */
INLINE int pays_to_stream(const RowWindows *w, const PoolPass *p)
{
    return p->streams && is_direct_sum(w, p) && 4 < p->axis->stride && p->axis->stride <= w->taps
           && w->width == p->x_row && w->width >= 2 * LANES;
}

/* With each of the window's `stride` new rows, it prefetches as much of what follows the window. */
INLINE void stream_window(const RowWindows *w, const real *x, real *y, idx stride, idx i, idx back,
                          const int count, const idx n)
{
    const real *next = x + w->taps * w->tap_step + 2 * AHEAD + i * stride;
    vec result[4];
    EACH_VECTOR result[v] = vec_splat(-0.0);
    for (idx j = 0; j < w->taps; j++) {
        if (j < stride) prefetch_vectors(next + j * count * LANES, MAX(count, 2));
        EACH_VECTOR result[v] += TAP(j);
    }
    store_results(w, y, 0, result, NULL, PASS_COPIED_SUM, i, back, count, n);
}

/* Main memory is up to 1.5 times as fast if it is read in its own order, not column by column. */
NOINLINE void sum_streamed(RowWindows w, const PoolPass *p)
{
    EACH_MATRIX(w, p)
        for (idx r = 0; r < w.rows; r++)
            ACROSS_STRIPS(w.width, stream_window, &w, w.x + r * w.x_step, w.y + r * w.y_step,
                          p->axis->stride);
}

enum {
    BAND_ELEMENTS = 8192 / sizeof(real), /* About so many are read and written in a band. */
    WIDEST_BAND = 512 / sizeof(real),
    FEWEST_IN_BAND = 4, /* These two count rows. */
    FEWEST_BANDED = 16,
};

/* Rows that follow each other on both sides are better taken as one long row. */
INLINE int pays_in_bands(const RowWindows *w, const PoolPass *p)
{
    if (!w->weight || !is_direct_sum(w, p) || w->rows < FEWEST_BANDED || w->width < LANES
        || w->x_step == w->y_step || w->x_step + w->y_step > BAND_ELEMENTS / FEWEST_IN_BAND)
        return 0;
    /* A gradient, whose stride is 1, gains on wider rows than a forward pass, within the cache. */
    return w->width <= (p->axis->stride == 1 && !p->streams ? WIDEST_BAND : 4 * LANES);
}

/* Sums the windows from `begin` up to `end`. */
INLINE void sum_strip(const RowWindows *w, idx begin, idx end, const idx taps,
                      const PassOperation op, idx i, idx back, const int count, const idx n)
{
    const Scaling scaling = scaling_at(w, PASS_WEIGHTED_SUM, i, back, count, n);
    const real *x = w->x + begin * w->x_step;
    real *y = w->y + begin * w->y_step;
    for (; begin < end; begin++, x += w->x_step, y += w->y_step)
        pool_window(w, x, y, &scaling, taps, op, i, back, count, n);
}

/* Takes a few vectors at a time down a band of narrow rows, with their weights in registers. */
NOINLINE void sum_in_bands(RowWindows w, const PoolPass *p)
{
#define SUM_BAND(taps, op) ACROSS_STRIPS(w.width, sum_strip, &w, r, MIN(r + band, w.rows), taps, op)
    const idx band = BAND_ELEMENTS / (w.x_step + w.y_step);
    if (w.width < LANES) __builtin_unreachable();
    w.x_ahead = (w.taps - 1) * w.tap_step + band * w.x_step, w.y_ahead = band * w.y_step;
    w.fetches_two = w.taps > 1 && p->axis->stride > 1;
    EACH_MATRIX(w, p)
        for (idx r = 0; r < w.rows; r += band) {
            if (w.copies > 1 && w.taps == 1) SUM_BAND(1, PASS_COPIED_SUM);
            else if (w.copies > 1) SUM_BAND(w.taps, PASS_COPIED_SUM);
            else if (w.taps == 2) SUM_BAND(2, PASS_WEIGHTED_SUM);
            else SUM_BAND(w.taps, PASS_WEIGHTED_SUM);
        }
}

enum {
    STAGE_TAPS = 4,
    FEWEST_STAGED = 12, /* Taps. A shorter window saves too few loads. */
    STAGE_WIDTH = 2048, /* At least PoolPass.repeated. */
    MOST_OVERHANG = LONGEST_DIRECT * LANES,
};

/* For rows that follow each other on both sides. */
INLINE int pays_in_stages(const RowWindows *w, const PoolPass *p)
{
    return is_direct_sum(w, p) && w->taps >= FEWEST_STAGED && w->taps * w->tap_step <= MOST_OVERHANG
           && w->rows * w->width >= STAGE_WIDTH / 8;
}

INLINE void first_stage(const RowWindows *w, const real *x, real *parts, idx i, idx back,
                        const int count, const idx n)
{
    prefetch_vectors(x + i + AHEAD, count);
    EACH_VECTOR vec_store_some(AT(parts), (TAP(0) + TAP(1)) + (TAP(2) + TAP(3)), n);
}

INLINE void second_stage(const RowWindows *w, const real *parts, const real *x, real *y, idx i,
                         idx back, const int count, const idx n)
{
    vec result[4];
    idx j = STAGE_TAPS;
    EACH_VECTOR result[v] = vec_load_some(AT(parts), n);
    for (; j + STAGE_TAPS <= w->taps; j += STAGE_TAPS)
        EACH_VECTOR result[v] += vec_load_some(AT(parts + j * w->tap_step), n);
    for (; j < w->taps; j++) EACH_VECTOR result[v] += TAP(j);
    store_results(w, y, 0, result, NULL, PASS_COPIED_SUM, i, back, count, n);
}

/* Takes the rows as one long row, a stretch at a time. The first stage sums every STAGE_TAPS
 * neighbouring taps to a part, and the second sums a window's parts and the taps that are left. */
NOINLINE void sum_in_stages(RowWindows w, const PoolPass *p)
{
    real parts[STAGE_WIDTH + MOST_OVERHANG] __attribute__((aligned(64)));
    const idx total = w.rows * w.width, cycle = w.weight ? p->repeated : STAGE_WIDTH;
    const idx stretch = STAGE_WIDTH - STAGE_WIDTH % cycle;
    const idx overhang = (w.taps / STAGE_TAPS - 1) * STAGE_TAPS * w.tap_step;
    w.y_ahead = p->wanted ? p->wanted : AHEAD;
    EACH_MATRIX(w, p)
        for (idx start = 0; start < total; start += stretch) {
            const idx stop = MIN(start + stretch, total), part_count = stop - start + overhang;
            ACROSS_COLUMNS(part_count, first_stage, &w, w.x + start, parts);
            for (idx at = start; at < stop; at += cycle) {
                const idx width = MIN(cycle, stop - at);
                ACROSS_COLUMNS(width, second_stage, &w, parts + at - start, w.x + at, w.y + at);
            }
        }
}

enum {
    CROWDED_BYTES = 2048, /* Rows that lie a multiple of this apart fall into few sets of L1. */
    SWEPT_ROWS = 4,
    SWEPT_WIDTH = 1024 / sizeof(real),
    TAIL_STEP = SWEPT_WIDTH + LINE,
};

/* The sweeps prefetch nothing, so they lose where something has to be. They take at most `taps`
 * windows, and a gradient's shorter stride phases can have one more. */
INLINE int are_crowded(const RowWindows *w, const PoolPass *p)
{
    return p->axis->stride == 1 && w->x_step * sizeof(real) % CROWDED_BYTES == 0
           && w->rows <= w->taps && w->width >= LANES && !p->wanted && !p->streams;
}

/* Tail j is tail j + 1 and row j of x, for the `rows` rows before row `end`. A tail has a slot for
 * each vector, even where the last two overlap in the row. */
INLINE void sweep_tails(const RowWindows *w, real *tails, idx end, const int rows)
{
    for (idx slot = 0; slot < w->width; slot += LANES) {
        vec tail = vec_load(tails + end * TAIL_STEP + slot);
        UNROLLED for (int j = 1; j <= rows; j++) {
            tail += vec_load(w->x + (end - j) * w->x_step + MIN(slot, w->width - LANES));
            vec_store(tails + (end - j) * TAIL_STEP + slot, tail);
        }
    }
}

/* Adds the last taps of `rows` windows, from window r on, to `heads`, and stores their results. */
INLINE void sweep_heads(const RowWindows *w, real *heads, const real *tails, idx r, const int rows)
{
    const real *x = w->x + (r + w->taps - 1) * w->x_step;
    for (idx slot = 0; slot < w->width; slot += LANES) {
        const idx i = MIN(slot, w->width - LANES);
        const Scaling s = scaling_at(w, PASS_COPIED_SUM, i, 0, 1, LANES);
        vec head = vec_load(heads + slot);
        UNROLLED for (int j = 0; j < rows; j++) {
            head += vec_load(x + j * w->x_step + i);
            const vec sum = head + vec_load(tails + (r + j) * TAIL_STEP + slot);
            vec_store(w->y + (r + j) * w->y_step + i, vec_fma(sum, s.weight[0], s.bias[0]));
        }
        vec_store(heads + slot, head);
    }
}

/* Van Herk's method, as in pool_overlapping, for at most `taps` windows. It sweeps along a few rows
 * at a time, since crowded ones would evict each other on the way down. */
NOINLINE void sum_crowded_rows(const RowWindows block)
{
    real tails[(LONGEST_DIRECT + 1) * TAIL_STEP] __attribute__((aligned(64)));
    real *const heads = tails + block.taps * TAIL_STEP;
    for (idx next = 0; next < block.width; next += SWEPT_WIDTH) {
        const idx left = MIN(next, block.width - LANES);
        RowWindows w = block;
        w.x += left, w.y += left, w.width = MIN(SWEPT_WIDTH, w.width - left);
        if (w.weight) w.weight += left, w.bias += left;
        zero_row(heads - TAIL_STEP, 2 * TAIL_STEP);
        idx r = w.taps - 1;
        for (; r >= SWEPT_ROWS; r -= SWEPT_ROWS) sweep_tails(&w, tails, r, SWEPT_ROWS);
        for (; r > 0; r--) sweep_tails(&w, tails, r, 1);
        for (; r + SWEPT_ROWS <= w.rows; r += SWEPT_ROWS)
            sweep_heads(&w, heads, tails, r, SWEPT_ROWS);
        for (; r < w.rows; r++) sweep_heads(&w, heads, tails, r, 1);
    }
}
