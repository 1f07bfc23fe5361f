#include "pool/subsampling.h"
#include "simd/summation.h"

/* Rows narrower than a vector are still read and written as whole vectors, in order, as long as
 * the excess falls on rows that follow. This is the number of last rows for which it does not. */
INLINE idx rows_near_end(idx width) { return (LANES - 1) / (int)width; }

/* How far to prefetch in rows that lie `step` apart: two kilobytes of their own elements. */
INLINE idx ahead_in(idx step, idx width)
{
    enum { AHEAD = 2048 / sizeof(real) };
    return width > WIDEST_SUM ? AHEAD : step * (1 + AHEAD / ((int)width + 1));
}

INLINE void prefetch_vectors(const real *p, const int count)
{
    UNROLLED for (int at = 0; at < count * THNN_VECTOR_BYTES; at += 64)
        __builtin_prefetch((const char *)p + at);
}

/* For functions of `count` vectors from column i: vector v of the row at p is at AT(p). */
#define EACH_VECTOR UNROLLED for (int v = 0; v < count; v++)
#define AT(p) ((p) + i + v * LANES)

/* Finishes and stores the sums of `count` vectors of n lanes, from column i of row r. */
INLINE void store_sums(const RowSum *s, vec sum[4], idx r, idx i, const int count, const idx n)
{
    if (s->extra.data)
        EACH_VECTOR sum[v] += vec_load_some(AT(s->extra.data + r * s->extra.step), n);
    if (s->bias)
        EACH_VECTOR
            sum[v] = vec_fma(sum[v], vec_load_some(AT(s->weight), n),
                             vec_load_some(AT(s->bias), n));
    else if (s->weight)
        EACH_VECTOR sum[v] *= vec_load_some(AT(s->weight), n);
    EACH_VECTOR vec_store_some(AT(s->y.data + r * s->y.step), sum[v], n);
}

INLINE void sum_vectors(const RowSum *s, idx r, idx i, const int count, const idx n, const idx taps)
{
    const real *x = s->x.data + r * s->x.step;
    vec sum[4];
    EACH_VECTOR sum[v] = vec_load_some(AT(x), n);
    _Pragma("GCC unroll 3") for (idx j = 1; j < taps; j++)
        EACH_VECTOR sum[v] += vec_load_some(AT(x + j * s->tap_step), n);
    store_sums(s, sum, r, i, count, n);
}

/* Rows r to r + 3 of windows that move on by one tap, and so share all their taps but three. */
INLINE void slide_vectors(const RowSum *s, idx r, idx i, const int count)
{
    const idx step = s->x.step;
    const real *x = s->x.data + r * step, *end = x + s->taps * step;
    vec shared[4], before[4], after[4], sum[4];
    EACH_VECTOR shared[v] = vec_load(AT(x + 3 * step));
    for (const real *tap = x + 4 * step; tap < end; tap += step)
        EACH_VECTOR shared[v] += vec_load(AT(tap));
    EACH_VECTOR before[v] = shared[v] + (vec_load(AT(x + step)) + vec_load(AT(x + 2 * step)));
    EACH_VECTOR after[v] = shared[v] + (vec_load(AT(end)) + vec_load(AT(end + step)));
    EACH_VECTOR sum[v] = before[v] + vec_load(AT(x));
    store_sums(s, sum, r, i, count, LANES);
    EACH_VECTOR sum[v] = before[v] + vec_load(AT(end));
    store_sums(s, sum, r + 1, i, count, LANES);
    EACH_VECTOR sum[v] = after[v] + vec_load(AT(x + 2 * step));
    store_sums(s, sum, r + 2, i, count, LANES);
    EACH_VECTOR sum[v] = after[v] + vec_load(AT(end + 2 * step));
    store_sums(s, sum, r + 3, i, count, LANES);
}

static void slide(const RowSum *given)
{
    const RowSum s = *given;
    for (idx next = 0; next < s.rows; next += 4) {
        const idx r = MIN(next, s.rows - 4);
        idx i = 0;
        for (; i + 4 * LANES <= s.width; i += 4 * LANES) {
            UNROLLED for (int row = 4; row < 8; row++) {
                prefetch_vectors(s.x.data + (r + row + s.taps - 1) * s.x.step + i, 4);
                if (s.wanted.data)
                    prefetch_vectors(s.wanted.data + (r + row) * s.wanted.step + i, 4);
            }
            slide_vectors(&s, r, i, 4);
        }
        if (i + 2 * LANES <= s.width) slide_vectors(&s, r, i, 2), i += 2 * LANES;
        for (; i < s.width; i += LANES) slide_vectors(&s, r, MIN(i, s.width - LANES), 1);
    }
}

/* Calls step(..., slot, i, count) on `count` vectors from column i, to cover a row. The last vector
 * may overlap the one before it, but not at its `slot` in a row that is padded to whole vectors. */
#define ACROSS_ROW(width, step, ...)                                                     \
    do {                                                                                 \
        idx slot = 0;                                                                    \
        for (; slot + 2 * LANES <= width; slot += 2 * LANES)                             \
            step(__VA_ARGS__, slot, slot, 2);                                            \
        for (; slot < width; slot += LANES)                                              \
            step(__VA_ARGS__, slot, MIN(slot, width - LANES), 1);                        \
    } while (0)

/* tails[j] = tails[j + 1] + x[j], for the `rows` rows from j = 0 on. */
INLINE void extend_tails(Rows tails, Rows x, const int rows, idx slot, idx i, const int count)
{
    EACH_VECTOR {
        real *tail = tails.data + slot + v * LANES;
        vec sum = vec_load(tail + rows * tails.step);
        UNROLLED for (int j = rows - 1; j >= 0; j--) {
            sum += vec_load(AT(x.data + j * x.step));
            vec_store(tail + j * tails.step, sum);
        }
    }
}

/* Rows r to r + 3 are their tails plus `head`, which first grows by each one's last tap. */
INLINE void join_heads(const RowSum *s, idx r, Rows tails, real *head, idx slot, idx i,
                       const int count)
{
    vec grown[4], sum[4];
    EACH_VECTOR grown[v] = vec_load(head + slot + v * LANES);
    UNROLLED for (int j = 0; j < 4; j++) {
        EACH_VECTOR {
            grown[v] += vec_load(AT(s->x.data + (r + j + s->taps - 1) * s->x.step));
            sum[v] = grown[v] + vec_load(tails.data + j * tails.step + slot + v * LANES);
        }
        store_sums(s, sum, r + j, i, count, LANES);
    }
    EACH_VECTOR vec_store(head + slot + v * LANES, grown[v]);
}

INLINE Rows below(Rows rows, idx count) { return (Rows){rows.data + count * rows.step, rows.step}; }

/* Up to `taps` neighbouring windows are cut at a row that they all hold. Their tails, above it, are
 * running sums upwards, and their heads downwards (van Herk's method). So a row of x is read twice
 * whatever the taps, and with few others: many wide rows at once would evict each other. */
static void slide_wide(const RowSum *given, real *room)
{
    const RowSum s = *given;
    const idx pitch = (s.width + LANES - 1) / LANES * LANES;
    const Rows tails = {room + pitch, pitch};
    for (idx next = 0, height; next < s.rows; next += height) {
        const idx top = MIN(next, s.rows - 4);
        height = MIN(s.taps, s.rows - top) / 4 * 4;
        const Rows x = below(s.x, top);
        idx j = s.taps - 1;
        memset(room, 0, pitch * sizeof(real));
        memset(below(tails, j).data, 0, pitch * sizeof(real));
        for (; j >= 4; j -= 4)
            ACROSS_ROW(s.width, extend_tails, below(tails, j - 4), below(x, j - 4), 4);
        for (; j >= 1; j--)
            ACROSS_ROW(s.width, extend_tails, below(tails, j - 1), below(x, j - 1), 1);
        for (; j < height; j += 4)
            ACROSS_ROW(s.width, join_heads, &s, top + j, below(tails, j), room);
    }
}

INLINE void sum_wide_rows(const RowSum s, const idx taps)
{
    /* The first taps of a row were the last ones of the row before. */
    const idx fresh = s.x.step >= taps * s.tap_step ? taps : MAX(1, s.x.step / s.tap_step);
    const idx shared = s.width > s.tap_step ? taps - 1 : taps - fresh;
    const idx x_ahead = ahead_in(s.x.step, s.width);
    const idx wanted_ahead = ahead_in(s.wanted.step, s.width);
    for (idx r = 0; r < s.rows; r++) {
        const real *x = s.x.data + r * s.x.step + x_ahead;
        idx i = 0;
        for (; i + 4 * LANES <= s.width; i += 4 * LANES) {
            if (taps - shared <= 4) /* With more, the prefetches crowd out the loads. */
                for (idx j = shared; j < taps; j++) prefetch_vectors(x + j * s.tap_step + i, 4);
            if (s.wanted.data)
                prefetch_vectors(s.wanted.data + r * s.wanted.step + wanted_ahead + i, 4);
            sum_vectors(&s, r, i, 4, LANES, taps);
        }
        /* Summing some columns twice is cheaper than a lone vector's chain of additions. */
        if (taps > 4 && i && s.width - i > LANES) {
            if (s.width - i > 2 * LANES)
                sum_vectors(&s, r, s.width - 4 * LANES, 4, LANES, taps);
            else
                sum_vectors(&s, r, s.width - 2 * LANES, 2, LANES, taps);
            continue;
        }
        if (i + 2 * LANES <= s.width) sum_vectors(&s, r, i, 2, LANES, taps), i += 2 * LANES;
        for (; i < s.width; i += LANES)
            sum_vectors(&s, r, MIN(i, s.width - LANES), 1, LANES, taps);
    }
}

INLINE void sum_narrow_rows(RowSum s, const idx taps)
{
    real weight[LANES], bias[LANES];
    if (s.weight) vec_store(weight, vec_load_first(s.weight, s.width)), s.weight = weight;
    if (s.bias) vec_store(bias, vec_load_first(s.bias, s.width)), s.bias = bias;
    const idx whole = s.y.step == s.width ? s.rows - rows_near_end(s.width) : 0;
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
 * defeat the prefetcher, unless they are so narrow as to form few streams. */
INLINE idx longest_chain(const RowSum *s)
{
    return s->width <= 4 * LANES ? 64 : s->width <= 32 * LANES ? 2 * SHORT_SUM : SHORT_SUM;
}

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
    EACH_VECTOR {
        const vec weight = vec_load_some(AT(s->weight), n);
        const vec all =
            s->all.data ? vec_load_some(AT(s->all.data + r * s->all.step), n) : (vec){0};
        late[v] = s->all.data ? all * weight : all;
        early[v] = all;
        if (s->split)
            early[v] = (all + vec_load_some(AT(s->early.data + r * s->early.step), n)) * weight;
    }
    for (idx c = begin; c < split; c++, y += s->y.step)
        EACH_VECTOR vec_store_some(y + v * LANES, early[v], n_stored);
    for (idx c = split; c < end; c++, y += s->y.step)
        EACH_VECTOR vec_store_some(y + v * LANES, late[v], n_stored);
}

static void spread(const Spread *given)
{
    const Spread s = *given;
    if (s.width < LANES) {
        const idx whole = s.y.step == s.width ? s.rows - rows_near_end(s.width) : 0;
        idx r = 0;
        for (; r < whole; r++) spread_vectors(&s, r, 0, s.period, 0, 1, s.width, LANES);
        for (; r < s.rows; r++) {
            const idx safe = s.y.step == s.width ? MAX(0, s.period - LANES) : 0;
            if (safe) spread_vectors(&s, r, 0, safe, 0, 1, s.width, LANES);
            spread_vectors(&s, r, safe, s.period, 0, 1, s.width, s.width);
        }
        return;
    }
    /* Few wide rows are written at a time, since each is a stream of its own. */
    const idx height = s.width <= 8 * LANES ? 16 : 4, y_ahead = ahead_in(s.y.step, s.width);
    const idx early_ahead = ahead_in(s.early.step, s.width);
    for (idx r = 0; r < s.rows; r++)
        for (idx c = 0; c < s.period; c += height) {
            const idx end = MIN(c + height, s.period);
            idx i = 0;
            for (; i + 4 * LANES <= s.width; i += 4 * LANES) {
                prefetch_vectors(s.early.data + r * s.early.step + early_ahead + i, 4);
                for (idx row = r * s.period + c; row < r * s.period + end; row++)
                    prefetch_vectors(s.y.data + row * s.y.step + y_ahead + i, 4);
                spread_vectors(&s, r, c, end, i, 4, LANES, LANES);
            }
            if (i + 2 * LANES <= s.width)
                spread_vectors(&s, r, c, end, i, 2, LANES, LANES), i += 2 * LANES;
            for (; i < s.width; i += LANES)
                spread_vectors(&s, r, c, end, MIN(i, s.width - LANES), 1, LANES, LANES);
        }
}

INLINE void correlate_vectors(double *products, double *sums, Rows g, Rows x, idx rows, idx i,
                              const int count, const idx n)
{
    vec product[4] = {{0}}, sum[4] = {{0}};
    for (idx r = 0; r < rows; r++)
        EACH_VECTOR {
            const vec factor = vec_load_some(AT(g.data + r * g.step), n);
            const vec term = vec_load_some(AT(x.data + r * x.step), n);
            product[v] = vec_fma(factor, term, product[v]);
            sum[v] += factor;
        }
    EACH_VECTOR {
        vec_add_to_totals(AT(products), product[v]);
        vec_add_to_totals(AT(sums), sum[v]);
    }
}

static void correlate(double *products, double *sums, Rows g, Rows x, idx rows, idx width)
{
    for (; rows > 0; rows -= LONGEST_CHAIN) {
        const idx height = MIN(rows, LONGEST_CHAIN);
        idx i = 0;
        for (; i + 4 * LANES <= width; i += 4 * LANES)
            correlate_vectors(products, sums, g, x, height, i, 4, LANES);
        for (; i + LANES <= width; i += LANES)
            correlate_vectors(products, sums, g, x, height, i, 1, LANES);
        if (i < width) correlate_vectors(products, sums, g, x, height, i, 1, width - i);
        g.data += LONGEST_CHAIN * g.step, x.data += LONGEST_CHAIN * x.step;
    }
}

KERNELS(SubsamplingKernels, subsampling_kernels) = {
    LANES, sum, slide, slide_wide, spread, correlate};
