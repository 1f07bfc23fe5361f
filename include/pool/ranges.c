#include "pool/ranges_cursor.h"
#include "simd/partial.h"

enum {
    BLOCK = 16,  /* terms in a plain sum; sums of blocks are compensated */
    MARGIN = 16, /* neutral elements before a row, and the longest span that slides over it */
    AHEAD = 1024 / sizeof(real),
};

INLINE vec neutral(const Reduction op) { return vec_splat(op == MAXIMUM ? -__builtin_inf() : 0); }

INLINE vec join(vec a, vec b, const Reduction op)
{
    return op == MAXIMUM ? (vec)((ivec)vec_max(b, a) | (ivec)(b != b)) : a + b;
}

/* Kahan's sum. An infinite total leaves nothing to make up for. */
INLINE void join_block(vec *total, vec *excess, vec block, const Reduction op)
{
    const vec before = *total, term = op == MAXIMUM ? block : block - *excess;
    *total = join(before, term, op);
    if (op == MAXIMUM) return;
    const vec error = (*total - before) - term;
    *excess = (vec)((ivec)error & (ivec)(vec_abs(error) < (real)__builtin_inf()));
}

INLINE vec keep_first(vec v, idx n, const Reduction op)
{
    return vec_select((ivec)(LANE_NUMBERS < (ireal)n), v, neutral(op));
}

/* Along T and H */

/* Input rows to reduce to one. */
typedef struct {
    const real *row[BLOCK];
    real factor[BLOCK];
    real common;
    const real *columns; /* their factors */
} Terms;

INLINE vec reduce_terms(const Terms *terms, idx i, const idx n, const idx count, const Reduction op)
{
#define TERM(j) vec_load_some(terms->row[j] + i, n)
    vec v = op == SPREAD ? TERM(0) * terms->factor[0] : TERM(0);
    _Pragma("GCC unroll 3") for (idx j = 1; j < count; j++)
        v = op == SPREAD ? vec_fma(TERM(j), vec_splat(terms->factor[j]), v) : join(v, TERM(j), op);
    return op == AVERAGE ? v * terms->common : op == SPREAD ? v * vec_load(terms->columns + i) : v;
#undef TERM
}

INLINE void reduce_rows(real *restrict to, const Terms *restrict terms, idx width, const idx count,
                        const Reduction op)
{
    idx i = 0;
    for (; i + LANES <= width; i += LANES) {
        __builtin_prefetch(terms->row[count - 1] + i + AHEAD);
        vec_store(to + i, reduce_terms(terms, i, LANES, count, op));
    }
    if (i < width)
        vec_store(to + i, keep_first(reduce_terms(terms, i, width - i, count, op), width - i, op));
}

/* `spare` holds two rows. */
INLINE void reduce_down(real *to, real *spare, const Boxes *b, const Strip *s, Cursor c,
                        const Reduction op)
{
    const RangeAxis *t = &b->axis[0], *h = &b->axis[1], *w = &b->axis[2];
    const Range slices = t->range[c.t], rows = h->range[c.h];
    const idx count = slices.count * rows.count, width = s->width;
    const real weight = op != MAXIMUM && b->weight ? b->weight[c.channel] : 1;
    Terms terms;
    if (op == AVERAGE) terms.common = weight * t->factor[c.t] * h->factor[c.h];
    if (op == SPREAD) terms.columns = w->factor + s->left;
    idx i = 0, j = 0;
#define LIST_TERMS(n)                                                                     \
    _Pragma("GCC unroll 3") for (idx k = 0; k < (n); k++) {                               \
        const idx slice = slices.first + i * t->dilation, row = rows.first + j * h->dilation; \
        terms.row[k] = c.x + (slice * h->size + row) * w->size;                           \
        if (op == SPREAD) terms.factor[k] = weight * t->factor[slice] * h->factor[row];   \
        if (++j == rows.count) j = 0, i++;                                                \
    }
#define IF_COUNT(condition, n)                \
    if (condition) {                          \
        LIST_TERMS(n)                         \
        reduce_rows(to, &terms, width, n, op); \
        return;                               \
    }
    IF_COUNT(count == 1, 1)
    IF_COUNT(count == 2, 2)
    IF_COUNT(count == 3, 3)
    IF_COUNT(count == 4, 4)
    IF_COUNT(count > 0 && count <= BLOCK, count)

    const idx vectors = (width + LANES - 1) / LANES;
    vec *total = (vec *)to, *block = (vec *)spare, *excess = block + vectors;
    for (idx v = 0; v < vectors; v++) total[v] = neutral(op), excess[v] = (vec){0};
    for (idx done = 0; done < count; done += BLOCK) {
        const idx n = MIN(BLOCK, count - done);
        LIST_TERMS(n)
        reduce_rows(spare, &terms, width, n, op);
        for (idx v = 0; v < vectors; v++) join_block(&total[v], &excess[v], block[v], op);
    }
}

/* reduce_down in registers, for rows of `vectors` vectors and ranges of at most a BLOCK. */
INLINE void reduce_narrow_rows(real *to, idx pitch, idx count, const Boxes *b, idx left, idx width,
                               Cursor *cursor, real *bias, const int vectors, const Reduction op)
{
#define EACH_VECTOR UNROLLED for (int v = 0; v < vectors; v++)
    const RangeAxis t = b->axis[0], h = b->axis[1];
    const idx row_step = b->axis[2].size, n = width - (vectors - 1) * LANES;
    const idx h_step = (op == MAXIMUM ? h.dilation : 1) * row_step;
    Cursor c = *cursor;
    for (idx r = 0; r < count; r++, to += pitch, next_row(&c, b)) {
        const Range slices = t.range[c.t], rows = h.range[c.h];
        vec total[2] = {neutral(op), neutral(op)};
        for (idx i = 0; i < slices.count; i++) {
            const idx slice = slices.first + i * (op == MAXIMUM ? t.dilation : 1);
            const real *x = c.x + (slice * h.size + rows.first) * row_step;
            vec sum[2] = {neutral(op), neutral(op)};
            __builtin_prefetch(x + AHEAD);
            for (idx j = 0; j < rows.count; j++, x += h_step) EACH_VECTOR {
                const vec term = v + 1 < vectors ? vec_load(x) : vec_load_first(x + v * LANES, n);
                sum[v] = op == SPREAD ? vec_fma(term, vec_splat(h.factor[rows.first + j]), sum[v])
                                      : join(sum[v], term, op);
            }
            EACH_VECTOR
                total[v] = op == SPREAD ? vec_fma(sum[v], vec_splat(t.factor[slice]), total[v])
                                        : join(total[v], sum[v], op);
        }
        if (op != MAXIMUM && b->weight && slices.count && rows.count)
            EACH_VECTOR total[v] *= b->weight[c.channel];
        if (op == AVERAGE && b->bias) bias[r] = b->bias[c.channel];
        EACH_VECTOR {
            if (op == AVERAGE) total[v] *= t.factor[c.t] * h.factor[c.h];
            if (op == SPREAD) total[v] *= vec_load(b->axis[2].factor + left + v * LANES);
            vec_store(to + v * LANES, v < vectors - 1 ? total[v] : keep_first(total[v], n, op));
        }
    }
    *cursor = c;
}

/* Along W */

INLINE vec reduce_taps(const real *p, idx step, const idx taps, const Reduction op)
{
    vec v = vec_load(p);
    _Pragma("GCC unroll 2") for (idx j = 1; j < taps; j++) v = join(v, vec_load(p + j * step), op);
    return v;
}

/* A window of stride 1 or 2 slides over one row, with neighbouring outputs in the lanes.
 * x is the row's column 0. */
INLINE void slide(real *y, const real *x, real bias, const RangeAxis w, idx begin, idx end,
                  const idx stride, const idx taps, const Reduction op)
{
    if (op == SPREAD && stride == 2) {
        /* An even position of the padded row lies in the same windows as the odd one after it,
         * and in one more if the kernel is odd. */
        const int odd = (begin + w.pad) & 1;
        const real *p = x + ((begin + w.pad) >> 1), *q = p + odd;
        for (idx o = begin; o < end; o += 2 * LANES, p += LANES, q += LANES) {
            const vec evens = reduce_taps(q, -1, (taps + 1) / 2, op);
            const vec odds = taps > 1 ? reduce_taps(p, -1, taps / 2, op) : neutral(op);
            const vec a = odd ? odds : evens, b = odd ? evens : odds;
            __builtin_prefetch(y + o + AHEAD, 1);
            store_up_to(y + o, vec_zip_low(a, b), end - o);
            if (o + LANES < end) store_up_to(y + o + LANES, vec_zip_high(a, b), end - o - LANES);
        }
        return;
    }
    x -= op == SPREAD ? taps - 1 - w.pad : w.pad;
    for (idx o = begin; o < end; o += LANES) {
        const real *p = x + o * stride;
        vec v = reduce_taps(p, w.dilation, taps, op);
        if (stride == 2) v = vec_evens(v, reduce_taps(p + LANES, w.dilation, taps, op));
        __builtin_prefetch(y + o + AHEAD, 1);
        store_up_to(y + o, op == AVERAGE ? v * vec_load(w.factor + o) + bias : v, end - o);
    }
}

INLINE void slide_rows(real *y, const real *x, idx pitch, idx rows, const real *bias,
                       const RangeAxis w, const Strip *s, const Reduction op)
{
#define SLIDE(stride, taps)                                                                    \
    for (idx r = 0; r < rows; r++)                                                             \
        slide(y + r * w.out, x + r * pitch, bias[r], w, s->begin, s->end, stride, taps, op);
    if (w.stride == 2 && w.kernel == 2) SLIDE(2, 2)
    else if (w.stride == 2 && w.kernel == 3) SLIDE(2, 3)
    else if (w.stride == 2) SLIDE(2, w.kernel)
    else if (w.kernel == 3) SLIDE(1, 3)
    else SLIDE(1, w.kernel)
}

/* Output column o of the rows that lie in the lanes. x is their column 0. */
INLINE vec reduce_range(const vec *x, vec bias, const RangeAxis *w, idx o, const int is_short,
                        const Reduction op)
{
    const Range range = w->range[o];
    const idx step = (op == MAXIMUM ? w->dilation : 1) * LANES;
    const real *p = (const real *)(x + range.first);
    vec total = neutral(op), excess = {0};
    if (is_short && range.count) total = reduce_taps(p, step, range.count, op);
    for (idx j = 0; !is_short && j < range.count; j += BLOCK) {
        const vec block = reduce_taps(p + j * step, step, MIN(BLOCK, range.count - j), op);
        join_block(&total, &excess, block, op);
    }
    return op == AVERAGE ? total * w->factor[o] + bias : total;
}

INLINE void reduce_across(real *y, const vec *x, idx rows, vec bias, const RangeAxis w,
                          const Strip *s, const Reduction op)
{
    const idx begin = s->begin, end = s->end;
    if (rows < LANES || end - begin < QUAD || w.longest > BLOCK) {
        for (idx o = begin; o < end; o++) {
            const vec v = reduce_range(x, bias, &w, o, 0, op);
            for (idx r = 0; r < rows; r++) y[r * w.out + o] = v[r];
        }
        return;
    }
    for (idx next = begin; next < end; next += QUAD) {
        const idx o = MIN(next, end - QUAD);
        vec column[QUAD];
        UNROLLED for (int q = 0; q < QUAD; q++) column[q] = reduce_range(x, bias, &w, o + q, 1, op);
        __builtin_prefetch(y + LANES * (w.out + next), 1);
        __builtin_prefetch(y + LANES * (w.out + next + QUAD / 2), 1);
        vec_store_columns(y + o, w.out, column);
    }
}

INLINE void reduce_strip(const Boxes *given, const Strip *strip, const Reduction op)
{
    const Boxes boxes = *given, *b = &boxes;
    const Strip copy = *strip, *s = &copy;
    const RangeAxis *w = &b->axis[2];
    const idx whole = (s->width + LANES - 1) / LANES * LANES;
    const idx pitch = whole + 2 * MARGIN + 2 * LANES;
    const int slides = (w->stride == 1 || w->stride == 2) && w->out > LANES / 2
                       && (w->kernel - 1) * w->dilation < MARGIN;
    const int is_short = b->axis[0].longest <= BLOCK && b->axis[1].longest <= BLOCK;
    real *band = s->room + MARGIN, *spare = s->room + LANES * pitch;
    for (idx r = 0; slides && r < MIN(LANES, s->rows); r++) {
        for (idx i = -MARGIN; i < 0; i += LANES) vec_store(band + r * pitch + i, neutral(op));
        for (idx i = whole; i < pitch - MARGIN; i += LANES)
            vec_store(band + r * pitch + i, neutral(op));
    }
    Cursor c = first_row(b, s);
    real bias[LANES] = {0};
    for (idx done = 0; done < s->rows; done += LANES) {
        const idx rows = MIN(LANES, s->rows - done);
        real *y = s->y + done * w->out;
        if (is_short && whole == LANES)
            reduce_narrow_rows(band, pitch, rows, b, s->left, s->width, &c, bias, 1, op);
        else if (is_short && whole == 2 * LANES)
            reduce_narrow_rows(band, pitch, rows, b, s->left, s->width, &c, bias, 2, op);
        else
            for (idx r = 0; r < rows; r++, next_row(&c, b)) {
                reduce_down(band + r * pitch, spare, b, s, c, op);
                if (op == AVERAGE && b->bias) bias[r] = b->bias[c.channel];
            }
        if (slides) {
            slide_rows(y, band - s->left, pitch, rows, bias, *w, s, op);
        } else {
            turn_rows((vec *)spare, band, pitch, s->width);
            reduce_across(y, (vec *)spare - s->left, rows, vec_load(bias), *w, s, op);
        }
    }
}

static void average_strip(const Boxes *b, const Strip *s) { reduce_strip(b, s, AVERAGE); }
static void spread_strip(const Boxes *b, const Strip *s) { reduce_strip(b, s, SPREAD); }
static void maximum_strip(const Boxes *b, const Strip *s) { reduce_strip(b, s, MAXIMUM); }

/* Whole planes */

/* Up to 4 * BLOCK vectors. */
INLINE vec reduce_short_run(const real *x, idx length, const Reduction op)
{
    const idx whole = length / LANES * LANES;
    vec a = keep_first(vec_load_first(x + whole, length - whole), length - whole, op);
    vec b = length & LANES ? vec_load(x + whole - LANES) : neutral(op);
    idx i = 0;
    if (length & 2 * LANES) {
        a = join(a, vec_load(x), op), b = join(b, vec_load(x + LANES), op);
        i = 2 * LANES;
    }
    for (; i + 4 * LANES <= whole; i += 4 * LANES) {
        const real *p = x + i;
        __builtin_prefetch(p + 2 * AHEAD);
        __builtin_prefetch(p + 2 * AHEAD + 2 * LANES);
        a = join(a, join(vec_load(p), vec_load(p + LANES), op), op);
        b = join(b, join(vec_load(p + 2 * LANES), vec_load(p + 3 * LANES), op), op);
    }
    return join(a, b, op);
}

INLINE void reduce_runs(real *y, const real *x, idx count, idx length, real divisor,
                        const Reduction op)
{
    enum { SHORT = 4 * BLOCK * LANES };
    vec runs[LANES] = {{0}}, turned[LANES];
    for (idx done = 0; done < count; done += LANES) {
        const idx n = MIN(LANES, count - done);
        for (idx r = 0; r < n && length <= SHORT; r++, x += length)
            runs[r] = reduce_short_run(x, length, op);
        for (idx r = 0; r < n && length > SHORT; r++, x += length) {
            vec total = neutral(op), excess = {0};
            for (idx i = 0; i < length; i += SHORT) {
                const vec block = reduce_short_run(x + i, MIN(SHORT, length - i), op);
                join_block(&total, &excess, block, op);
            }
            runs[r] = total;
        }
        turn_rows(turned, (const real *)runs, LANES, LANES);
        UNROLLED for (int half = LANES / 2; half; half /= 2)
            UNROLLED for (int i = 0; i < half; i++)
                turned[i] = join(turned[i], turned[i + half], op);
        store_up_to(y + done, op == MAXIMUM ? turned[0] : turned[0] / divisor, n);
    }
}

static void sum_runs(real *y, const real *x, idx count, idx length, real divisor)
{
    reduce_runs(y, x, count, length, divisor, AVERAGE);
}

static void max_runs(real *y, const real *x, idx count, idx length, real divisor)
{
    reduce_runs(y, x, count, length, divisor, MAXIMUM);
}

static void fill_runs(real *y, const real *x, idx count, idx length, real divisor)
{
    for (idx r = 0; r < count; r++, y += length) {
        const vec v = vec_splat(x[r] / divisor);
        for (idx i = 0; i < length - LANES; i += LANES) {
            __builtin_prefetch(y + i + AHEAD, 1);
            vec_store(y + i, v);
        }
        store_up_to(y + MAX(length - LANES, 0), v, length);
    }
}

static void correlate(double totals[2], const real *g, const real *x, idx count)
{
    for (idx start = 0; start < count; start += BLOCK * LANES) {
        const idx stop = MIN(start + BLOCK * LANES, count);
        vec products = {0}, sums = {0};
        for (idx i = start; i < stop; i += LANES) {
            const vec term = load_up_to(g + i, stop - i);
            products = vec_fma(term, load_up_to(x + i, stop - i), products), sums += term;
        }
        totals[0] += vec_sum(products), totals[1] += vec_sum(sums);
    }
}

KERNELS(RangeKernels, range_kernels) = {
    LANES, {average_strip, spread_strip, maximum_strip}, sum_runs, max_runs, fill_runs, correlate,
};
