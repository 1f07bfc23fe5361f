#include "subsampling.h"
#include "vec.h"

/* The first n lanes, where n is either the constant LANES or a variable. */
INLINE vec load(const real *p, const idx n)
{
    return __builtin_constant_p(n) && n == LANES ? vec_load(p) : vec_load_first(p, n);
}

INLINE void store(real *p, vec v, const idx n)
{
    if (__builtin_constant_p(n) && n == LANES)
        vec_store(p, v);
    else
        vec_store_first(p, v, n);
}

/* Rows narrower than a vector are still read and written as whole vectors, in order, as long as
 * the excess falls on rows that follow. This is the number of last rows for which it does not. */
INLINE idx rows_near_end(idx width, idx step) { return (LANES - width + step - 1) / step; }

/* `count` vectors of n lanes, from column i of row r. */
INLINE void sum_vectors(const RowSum *s, idx r, idx i, const int count, const idx n, const idx taps)
{
    const real *x = s->x.data + r * s->x.step + i;
    vec sum[4];
    UNROLLED for (int v = 0; v < count; v++) sum[v] = load(x + v * LANES, n);
    _Pragma("GCC unroll 3") for (idx j = 1; j < taps; j++)
        UNROLLED for (int v = 0; v < count; v++) sum[v] += load(x + j * s->tap_step + v * LANES, n);
    if (s->extra.data)
        UNROLLED for (int v = 0; v < count; v++)
            sum[v] += load(s->extra.data + r * s->extra.step + i + v * LANES, n);
    if (s->bias)
        UNROLLED for (int v = 0; v < count; v++)
            sum[v] = vec_fma(sum[v], load(s->weight + i + v * LANES, n), load(s->bias + i + v * LANES, n));
    else if (s->weight)
        UNROLLED for (int v = 0; v < count; v++) sum[v] *= load(s->weight + i + v * LANES, n);
    UNROLLED for (int v = 0; v < count; v++) store(s->y.data + r * s->y.step + i + v * LANES, sum[v], n);
}

INLINE void sum_wide_rows(const RowSum s, const idx taps)
{
    for (idx r = 0; r < s.rows; r++) {
        idx i = 0;
        for (; i + 4 * LANES <= s.width; i += 4 * LANES) sum_vectors(&s, r, i, 4, LANES, taps);
        if (i + 2 * LANES <= s.width) sum_vectors(&s, r, i, 2, LANES, taps), i += 2 * LANES;
        for (; i < s.width; i += LANES) sum_vectors(&s, r, MIN(i, s.width - LANES), 1, LANES, taps);
    }
}

INLINE void sum_narrow_rows(RowSum s, const idx taps)
{
    real weight[LANES], bias[LANES];
    if (s.weight) vec_store(weight, vec_load_first(s.weight, s.width)), s.weight = weight;
    if (s.bias) vec_store(bias, vec_load_first(s.bias, s.width)), s.bias = bias;
    const idx whole = s.y.step == s.width ? s.rows - rows_near_end(s.width, s.width) : 0;
    idx r = 0;
    for (; r < whole; r++) sum_vectors(&s, r, 0, 1, LANES, taps);
    for (; r < s.rows; r++) sum_vectors(&s, r, 0, 1, s.width, taps);
}

INLINE void sum_with(const RowSum *s, const idx taps)
{
    if (s->width > LANES)
        sum_wide_rows(*s, taps);
    else
        sum_narrow_rows(*s, taps);
}

static void sum_short(const RowSum *s)
{
    switch (s->taps) {
    case 2: sum_with(s, 2); break;
    case 3: sum_with(s, 3); break;
    case 4: sum_with(s, 4); break;
    default: sum_with(s, s->taps);
    }
}

/* Up to this many terms are added one after another. More rows than SHORT_SUM at once would
 * defeat the prefetcher, unless they are so narrow as to form one stream. */
INLINE idx longest_chain(const RowSum *s) { return s->width <= 4 * LANES ? 64 : SHORT_SUM; }

/* One row of any number of taps, added pairwise. */
static void sum_long(RowSum s)
{
    real part[WIDEST_SUM], rest[WIDEST_SUM];
    if (s.taps > longest_chain(&s)) {
        RowSum head = s;
        head.y.data = part, head.weight = head.bias = 0;
        if (s.tap_step == s.width && s.width <= 2 * LANES) {
            /* Narrow rows without gaps are summed as fewer, wider ones, which are then folded. */
            const idx fold = (int)(4 * LANES) / (int)s.width, left = s.taps % fold;
            if (left) {
                head.y.data = rest, head.taps = left;
                sum_short(&head);
                s.extra.data = rest;
            }
            head.y.data = part, head.extra.data = 0, head.x.data += left * s.width;
            head.width = head.tap_step = fold * s.width, head.taps = s.taps / fold;
            s.x.data = part, s.taps = fold;
            sum_long(head);
            sum_short(&s);
            return;
        }
        head.taps = (s.taps / 2 + 7) / 8 * 8;
        sum_long(head);
        s.extra.data = part, s.x.data += head.taps * s.tap_step, s.taps -= head.taps;
        if (s.taps > longest_chain(&s)) {
            head = s;
            head.y.data = rest, head.extra.data = 0, head.weight = head.bias = 0;
            sum_long(head);
            s.x.data = rest, s.taps = 1;
        }
    }
    sum_short(&s);
}

static void sum(const RowSum *s)
{
    if (s->taps <= longest_chain(s)) {
        sum_short(s);
        return;
    }
    RowSum row = *s;
    row.rows = 1;
    for (idx r = 0; r < s->rows; r++) {
        sum_long(row);
        row.y.data += s->y.step, row.x.data += s->x.step;
        if (row.extra.data) row.extra.data += s->extra.step;
    }
}

/* Writes `count` vectors of n lanes, from column i, to rows [begin, end) of period r. */
INLINE void spread_vectors(const Spread *s, idx r, idx begin, idx end, idx i, const int count,
                           const idx n, const idx n_stored)
{
    real *y = s->y.data + (r * s->period + begin) * s->y.step + i;
    const idx split = MAX(begin, MIN(end, s->split));
    vec late[4], early[4];
    UNROLLED for (int v = 0; v < count; v++) {
        const idx at = i + v * LANES;
        const vec weight = load(s->weight + at, n);
        const vec all = s->all.data ? load(s->all.data + r * s->all.step + at, n) : (vec){0};
        late[v] = s->all.data ? all * weight : all;
        early[v] = s->split ? (all + load(s->early.data + r * s->early.step + at, n)) * weight : all;
    }
    for (idx c = begin; c < split; c++, y += s->y.step)
        UNROLLED for (int v = 0; v < count; v++) store(y + v * LANES, early[v], n_stored);
    for (idx c = split; c < end; c++, y += s->y.step)
        UNROLLED for (int v = 0; v < count; v++) store(y + v * LANES, late[v], n_stored);
}

static void spread(const Spread *given)
{
    const Spread s = *given;
    if (s.width < LANES) {
        const idx whole = s.y.step == s.width ? s.rows - rows_near_end(s.width, s.width) : 0;
        idx r = 0;
        for (; r < whole; r++) spread_vectors(&s, r, 0, s.period, 0, 1, s.width, LANES);
        for (; r < s.rows; r++) {
            const idx safe = s.y.step == s.width ? MAX(0, s.period - LANES) : 0;
            if (safe) spread_vectors(&s, r, 0, safe, 0, 1, s.width, LANES);
            spread_vectors(&s, r, safe, s.period, 0, 1, s.width, s.width);
        }
        return;
    }
    /* Wide rows are written one at a time, as a single stream. */
    const idx height = s.width <= 8 * LANES ? 16 : 1;
    for (idx r = 0; r < s.rows; r++)
        for (idx c = 0; c < s.period; c += height) {
            const idx end = MIN(c + height, s.period);
            idx i = 0;
            for (; i + 4 * LANES <= s.width; i += 4 * LANES) spread_vectors(&s, r, c, end, i, 4, LANES, LANES);
            if (i + 2 * LANES <= s.width) spread_vectors(&s, r, c, end, i, 2, LANES, LANES), i += 2 * LANES;
            for (; i < s.width; i += LANES)
                spread_vectors(&s, r, c, end, MIN(i, s.width - LANES), 1, LANES, LANES);
        }
}

INLINE void add_wide(double *total, vec v)
{
    typedef double Wide __attribute__((vector_size(LANES * sizeof(double)), aligned(sizeof(double))));
    *(Wide *)total += __builtin_convertvector(v, Wide);
}

INLINE void correlate_vectors(double *products, double *sums, Rows g, Rows x, idx rows, idx i,
                              const int count, const idx n)
{
    vec product[4] = {{0}}, sum[4] = {{0}};
    for (idx r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < count; v++) {
            const vec factor = load(g.data + r * g.step + i + v * LANES, n);
            product[v] = vec_fma(factor, load(x.data + r * x.step + i + v * LANES, n), product[v]);
            sum[v] += factor;
        }
    UNROLLED for (int v = 0; v < count; v++) {
        add_wide(products + i + v * LANES, product[v]);
        add_wide(sums + i + v * LANES, sum[v]);
    }
}

static void correlate(double *products, double *sums, Rows g, Rows x, idx rows, idx width)
{
    /* No `real` sum has more terms than this before it joins the double one. */
    enum { HEIGHT = 8 };
    for (; rows > 0; rows -= HEIGHT) {
        const idx height = MIN(rows, HEIGHT);
        idx i = 0;
        for (; i + 4 * LANES <= width; i += 4 * LANES)
            correlate_vectors(products, sums, g, x, height, i, 4, LANES);
        for (; i + LANES <= width; i += LANES) correlate_vectors(products, sums, g, x, height, i, 1, LANES);
        if (i < width) correlate_vectors(products, sums, g, x, height, i, 1, width - i);
        g.data += HEIGHT * g.step, x.data += HEIGHT * x.step;
    }
}

KERNELS(SubsamplingKernels, subsampling_kernels) = {LANES, sum, spread, correlate};
