#include "pool/separable_argmax.h"
#include "pool/separable_sums.h"
#include "pool/separable_totals.h"

INLINE void pool_rows(const RowWindows w, const idx taps, const PassOperation op)
{
    if (op > PASS_MAX) {
        argmax_rows(&w, taps, op);
        return;
    }
    const real *x = w.x;
    real *y = w.y;
    idx r = 0;
    /* Narrow rows are read and written as whole vectors where the excess falls on later rows. */
    if (w.width < LANES && w.y_step == w.width * w.copies && w.copy_step == w.width && w.x_step > 0)
        for (; (w.rows - r - 1) * w.width >= LANES; r++, x += w.x_step, y += w.y_step)
            pool_window(&w, x, y, NULL, taps, op, 0, 0, 1, LANES);
    for (; r < w.rows; r++, x += w.x_step, y += w.y_step)
        ACROSS_COLUMNS(w.width, pool_window, &w, x, y, NULL, taps, op);
}

/* A reduction of any length, which is total + chain for a sum. */
typedef struct {
    vec total[4], chain[4];
    idx length;
} RunningResult;

INLINE void take_taps(RunningResult *running, const RowWindows *w, idx begin, idx end,
                      const int is_long, const PassOperation op, idx i, idx back, const int count,
                      const idx n)
{
    for (const real *x = w->x + begin * w->tap_step; begin < end; begin++, x += w->tap_step) {
        EACH_VECTOR running->chain[v] = join(running->chain[v], TAP(0), op);
        if (is_long && is_sum(op) && ++running->length % LONGEST_CHAIN == 0)
            EACH_VECTOR vec_add_compensated(&running->total[v], &running->chain[v]);
    }
}

/* Van Herk's method, for windows that lie `stride` taps apart and all reach the end of the first.
 * Cut there, each is a tail and a head. Tails are a suffix scan up to the cut, and heads a prefix
 * scan from it, so a row is read twice however long the windows are, and nothing is subtracted.
 *
 * Only long windows may reach into the padding, which is what lies outside taps [low, high). They
 * are summed with compensation, and keep their tails in y. */
INLINE void pool_overlapping(const RowWindows *w, const idx stride, idx low, idx high,
                             const int is_long, const PassOperation op, idx i, idx back,
                             const int count, const idx n)
{
#define TAKE(begin, end)                                                                      \
    take_taps(&running, w, is_long ? MAX(begin, low) : begin, is_long ? MIN(end, high) : end, \
              is_long, op, i, back, count, n)
#define SO_FAR (is_long && is_sum(op) ? running.total[v] + running.chain[v] : running.chain[v])
    RunningResult running = {.length = 0};
    vec tails[LONGEST_DIRECT][4], result[4];
    EACH_VECTOR running.chain[v] = neutral(op);
    TAKE(w->rows * stride - stride, w->taps);
    for (idx r = w->rows - 1;; r--) {
        if (is_long) EACH_VECTOR vec_store_some(AT(w->y + r * w->y_step), SO_FAR, n);
        else EACH_VECTOR tails[r][v] = SO_FAR;
        if (r == 0) break;
        TAKE(r * stride - stride, r * stride);
    }
    EACH_VECTOR running.chain[v] = neutral(op), running.total[v] = (vec){0};
    const Scaling scaling = scaling_at(w, op, i, back, count, n);
    for (idx r = 0, end = w->taps;; r++, end += stride) {
        real *y = w->y + r * w->y_step;
        /* The next block of rows is prefetched in memory order, not column by column. */
        const idx done = i * w->rows + r * count * LANES;
        prefetch_vectors(w->x + w->x_ahead + done * stride, count);
        EACH_VECTOR result[v] = join(SO_FAR, is_long ? vec_load_some(AT(y), n) : tails[r][v], op);
        store_results(w, y, w->y + done * w->copies - i - y, result,
                      op == PASS_WEIGHTED_SUM || is_long ? &scaling : NULL, op, i, back, count, n);
        if (r == w->rows - 1) break;
        TAKE(end, end + stride);
    }
}

/* One copy serves every kind of sum, since long windows leave little time in the epilogue. */
NOINLINE void sum_long_windows(const RowWindows w, idx stride, idx low, idx high)
{
    ACROSS_COLUMNS(w.width, pool_overlapping, &w, stride, low, high, 1, PASS_COPIED_SUM);
}

/* Takes `scanned_windows` at a time. The first starts at row `first` of the axis. */
INLINE void pool_long_rows(RowWindows w, const PoolPass *p, idx first, const PassOperation op)
{
    const PoolAxis *axis = p->axis;
    const idx stride = axis->stride, windows = axis->scanned_windows;
    w.x_ahead = w.taps * w.tap_step + windows * w.x_step;
    w.y_ahead = p->wanted ? p->wanted : windows * w.y_step;
    for (idx left = w.rows; left > 0; left -= w.rows) {
        const idx low = windows > 1 ? -first : 0;
        const idx high = windows > 1 ? axis->size - first : w.taps;
        w.rows = MIN(left, windows);
        if (op == PASS_MAX)
            ACROSS_COLUMNS(w.width, pool_overlapping, &w, stride, low, high, 1, op);
        else if (axis->span > LONGEST_DIRECT || low > 0 || high < w.taps + (w.rows - 1) * stride)
            sum_long_windows(w, stride, low, high);
        else if (op != PASS_COPIED_SUM && are_crowded(&w, p))
            sum_crowded_rows(w);
        else if (stride == 1 || op == PASS_COPIED_SUM) /* Only a gradient has copies. */
            ACROSS_COLUMNS(w.width, pool_overlapping, &w, 1, 0, 0, 0, op);
        else
            ACROSS_COLUMNS(w.width, pool_overlapping, &w, stride, 0, 0, 0, op);
        w.x += w.rows * w.x_step, w.y += w.rows * w.y_step, first += w.rows * stride;
    }
}

/* Windows that hold no input give 0 or -inf, whatever the weights, or else a key of +inf. */
INLINE void fill_empty_rows(const RowWindows w, const PassOperation op)
{
    for (idx r = 0; r < w.rows; r++)
        for (idx copy = 0; copy < w.copies; copy++) {
            real *y = w.y + r * w.y_step + copy * w.copy_step;
            for (idx i = 0; i < w.width; i += LANES)
                store_up_to(y + i, op > PASS_MAX ? -neutral(op) : neutral(op), w.width - i);
            if (op > PASS_MAX) zero_row(y + w.gap, w.width);
        }
}

/* Pools one run of short windows in every matrix. */
INLINE void pool_matrices(const RowWindows *run, const PoolPass *p, const PassOperation op)
{
    RowWindows w = *run;
    TileLoop matrices = p->matrices;
    /* With one window in each matrix, the loop over the windows can take the matrices. */
    if (w.rows == 1 && !matrices.z)
        w.rows = matrices.count, w.x_step = matrices.x, w.y_step = matrices.y, matrices.count = 1;
    for (idx m = 0; m < matrices.count; m++, w.x += matrices.x, w.y += matrices.y) {
        take_factor(&w, p, m);
        if (!w.taps) fill_empty_rows(w, op);
        else if (w.taps == 1) pool_rows(w, 1, op);
        else if (w.taps == 2) pool_rows(w, 2, op);
        else if (w.taps == 3) pool_rows(w, 3, op);
        else if (op == PASS_SPACED_ARGMAX) pool_rows(w, w.taps, op);
        else if (w.taps == 4 && op != PASS_COPIED_SUM && op != PASS_MAX) pool_rows(w, 4, op);
        else if (w.taps == 5 && op > PASS_MAX) pool_rows(w, 5, op);
        else pool_rows(w, w.taps, op);
    }
}

/* A function for each operation measures 3% faster than one for all, which spills more. Long
 * windows have their own, since their setting up would slow a run of a few short ones. */
#define DEFINE_PASS(name, op) \
    static void name(const RowWindows *w, const PoolPass *p) { pool_matrices(w, p, op); }
#define DEFINE_PASSES(name, op)                                                  \
    DEFINE_PASS(name, op)                                                        \
    static void long_##name(const RowWindows *run, const PoolPass *p, idx first) \
    {                                                                            \
        RowWindows w = *run;                                                     \
        EACH_MATRIX(w, p) pool_long_rows(w, p, first, op);                       \
    }
DEFINE_PASSES(sums, PASS_SUM)
DEFINE_PASSES(weighted_sums, PASS_WEIGHTED_SUM)
DEFINE_PASSES(copied_sums, PASS_COPIED_SUM)
DEFINE_PASSES(maxima, PASS_MAX)
DEFINE_PASS(later_argmax, PASS_ARGMAX)
DEFINE_PASS(first_argmax, PASS_FIRST_ARGMAX)
DEFINE_PASS(spaced_argmax, PASS_SPACED_ARGMAX)

/* Pools one run, whose first window starts at row `first`. */
INLINE void pool_run(const RowWindows *w, const PoolPass *p, idx first)
{
    static void (*const passes[])(const RowWindows *, const PoolPass *) = {
        sums, weighted_sums, copied_sums, maxima, later_argmax, first_argmax, spaced_argmax};
    static void (*const long_passes[])(const RowWindows *, const PoolPass *, idx) = {
        long_sums, long_weighted_sums, long_copied_sums, long_maxima};
    PassOperation op = p->columns.x == 2 ? PASS_SPACED_ARGMAX : p->operation;
    op = w->copies > 1 ? PASS_COPIED_SUM : w->weight ? PASS_WEIGHTED_SUM : op;
    const int is_long = (op <= PASS_MAX && p->axis->scanned_windows > 1)
                        || (is_sum(op) && w->taps > LONGEST_DIRECT);
    if (is_long && w->taps) long_passes[op](w, p, first);
    else passes[op](w, p);
}

static void pool_axis(PoolPass *p)
{
    const PoolAxis *axis = p->axis;
    const idx stop = axis->stride ? axis->run_count : p->end;
    RowWindows w;
    w.origin = p->origin, w.gap = p->gap, w.shift = -0.0, w.copy_step = p->y_row;
    w.tap_step = axis->dilation * p->x_row;
    for (const WindowRun *run = axis->runs + (axis->stride ? 0 : p->begin);
         run < axis->runs + stop; run++) {
        const idx skipped = MAX(p->begin - run->cell, 0);
        const idx first = run->first + skipped * axis->stride;
        w.rows = MIN(run->cells, p->end - run->cell) - skipped, w.width = p->columns.count;
        if (w.rows <= 0) continue;
        w.x_step = axis->stride * p->x_row, w.y_step = axis->period * p->y_row;
        w.x = p->x + first * p->x_row, w.y = p->y + run->row * p->y_row + skipped * w.y_step;
        w.weight = p->columns.z ? p->weight : 0, w.bias = w.weight ? p->bias : 0;
        w.taps = run->taps, w.copies = run->copies, w.factor = run->factor;
        /* The last tap of a later window is prefetched: of the next, if that is far enough. */
        w.x_ahead = (w.taps - 1) * w.tap_step
                    + (w.x_step > AHEAD && w.width <= 4 * AHEAD && w.rows > 1 ? w.x_step : AHEAD);
        w.fetches_two = w.taps > 1 && w.x_step > MAX(w.tap_step, AHEAD / 2);
        w.y_ahead = p->wanted ? p->wanted : w.copies > 1 ? w.y_step + AHEAD : AHEAD;
        if (pays_to_stream(&w, p)) {
            sum_streamed(w, p);
            continue;
        }
        if (pays_in_bands(&w, p)) {
            sum_in_bands(w, p);
            continue;
        }
        /* Rows that follow each other on both sides are one long row, or one for each cycle of
         * the weights and a short one. */
        if (w.x_step == w.width && w.y_step == w.width && axis->scanned_windows == 1
            && (!w.weight || p->repeated)) {
            if (pays_in_stages(&w, p)) {
                sum_in_stages(w, p);
                continue;
            }
            const idx total = w.rows * w.width, done = w.weight ? total - total % p->repeated : 0;
            if (done) {
                w.width = w.x_step = w.y_step = p->repeated, w.rows = done / p->repeated;
                pool_run(&w, p, first);
            }
            w.x += done, w.y += done, w.width = total - done, w.rows = 1;
        }
        /* Wide rows peel off their first columns, so that the other stores are aligned to lines. */
        const idx lead = -(uintptr_t)w.y % 64 / sizeof(real), width = w.width;
        if (lead && width >= 32 * LINE && w.y_step % LINE == 0 && p->operation <= PASS_MAX) {
            w.width = LINE, pool_run(&w, p, first);
            w.x += lead, w.y += lead, w.width = width - lead;
            if (w.weight) w.weight += lead, w.bias += lead;
        }
        pool_run(&w, p, first);
    }
}

KERNELS(SeparableKernels, separable_kernels) = {
    LANES, {pool_axis, reduce_planes, fill_planes, store_argmax, correlate}};
