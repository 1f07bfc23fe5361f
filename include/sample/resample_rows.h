/* What the kernels of resample.h share: walking through the rows, and summing their sources. */
#include "sample/resample.h"
#include "simd/summation.h"

enum { AHEAD = 2048 / sizeof(real) }; /* the distance of a prefetch */

/* A row of the result, and the plane of the source that it comes from. */
typedef struct {
    const real *plane;
    idx t, h;
} RowCursor;

INLINE RowCursor cursor_at(const Resampling *r, idx row)
{
    const idx slice = row / r->h.size, plane = slice / r->t.size;
    const idx volume = r->t.source_size * r->h.source_size * r->source_width;
    return (RowCursor){r->source + plane * volume, slice % r->t.size, row % r->h.size};
}

INLINE void advance(const Resampling *r, RowCursor *c)
{
    if (++c->h < r->h.size) return;
    c->h = 0;
    if (++c->t < r->t.size) return;
    c->t = 0;
    c->plane += r->t.source_size * r->h.source_size * r->source_width;
}

INLINE idx taps_at(const ResampleTaps *taps, idx i) { return taps->start[i + 1] - taps->start[i]; }

INLINE const real *source_row(const Resampling *r, const real *plane, idx t_tap, idx h_tap)
{
    return plane + (r->t.at[t_tap] * r->h.source_size + r->h.at[h_tap]) * r->source_width;
}

/* Asks for the n elements that lie AHEAD of p. Wider rows are left to the CPU's own prefetcher. */
INLINE void prefetch(const Resampling *r, const real *p, idx n)
{
    if (r->prefetches && n <= 2 * AHEAD)
        for (idx j = 0; j < n; j += 64 / sizeof(real)) __builtin_prefetch(p + AHEAD + j);
}

/* The last vector overlaps the one before it. Here and below, the barrier keeps the compiler from
 * calling the C library, which is slow on short rows. */
INLINE void copy_row(real *to, const real *from, idx n)
{
    if (n < LANES) {
        vec_store_first(to, vec_load_first(from, n), n);
        return;
    }
    idx j = 0;
    for (; j + 2 * LANES < n; j += 2 * LANES) {
        vec_store(to + j, vec_load(from + j));
        vec_store(to + j + LANES, vec_load(from + j + LANES));
        __asm__("");
    }
    if (j + LANES < n) vec_store(to + j, vec_load(from + j));
    vec_store(to + n - LANES, vec_load(from + n - LANES));
}

INLINE void fill_row(real *to, real value, idx n)
{
    const vec v = vec_splat(value);
    if (n < LANES) {
        vec_store_first(to, v, n);
        return;
    }
    for (idx j = 0; j < n - LANES; j += LANES) {
        vec_store(to + j, v);
        __asm__("");
    }
    vec_store(to + n - LANES, v);
}

/* The weighted sum of n <= LANES columns of the rows, from column j on. */
INLINE vec weigh(const real *const *row, const real *weight, const idx taps, idx j, const idx n)
{
    vec sum = vec_load_some(row[0] + j, n) * weight[0];
    _Pragma("GCC unroll 4") for (idx k = 1; k < taps; k++)
        sum = vec_fma(vec_load_some(row[k] + j, n), vec_splat(weight[k]), sum);
    return sum;
}

/* The same for all n columns. It writes a whole vector, however small n is. */
INLINE void weigh_rows(real *restrict to, const real *const *row, const real *weight,
                       const idx taps, idx n)
{
    if (n < LANES) {
        vec_store(to, weigh(row, weight, taps, 0, n));
        return;
    }
    idx j = 0;
    for (; taps > 4 && j + 4 * LANES <= n; j += 4 * LANES) {
        vec sum[4];
        UNROLLED for (int u = 0; u < 4; u++) sum[u] = vec_load(row[0] + j + u * LANES) * weight[0];
        for (idx k = 1; k < taps; k++)
            UNROLLED for (int u = 0; u < 4; u++)
                sum[u] = vec_fma(vec_load(row[k] + j + u * LANES), vec_splat(weight[k]), sum[u]);
        UNROLLED for (int u = 0; u < 4; u++) vec_store(to + j + u * LANES, sum[u]);
    }
    for (; j < n - LANES; j += LANES) vec_store(to + j, weigh(row, weight, taps, j, LANES));
    if (j < n) vec_store(to + n - LANES, weigh(row, weight, taps, n - LANES, LANES));
}

enum { CHAIN_COLUMNS = 256 }; /* the columns of a long sum of rows whose chains are on the stack */

/* Does sum_rows' work for more than LONGEST_CHAIN source rows and at most CHAIN_COLUMNS columns.
 * The first chain starts the total in `to`, and the others join it with compensation. */
NOINLINE void sum_many_rows(const Resampling *r, RowCursor c, real *to, idx n, idx taps)
{
    real part[CHAIN_COLUMNS];
    vec lost[CHAIN_COLUMNS / LANES];
    idx t = r->t.start[c.t], h = r->h.start[c.h];
    for (idx done = 0; done < taps; done += LONGEST_CHAIN) {
        idx k = 0, count = MIN(taps - done, LONGEST_CHAIN);
        const real *row[LONGEST_CHAIN];
        real weight[LONGEST_CHAIN];
        do {
            row[k] = source_row(r, c.plane, t, h);
            weight[k] = r->t.weight[t] * r->h.weight[h];
            if (++h == r->h.start[c.h + 1]) h = r->h.start[c.h], t++;
        } while (++k < count);
        weigh_rows(done ? part : to, row, weight, count, n);
        for (idx j = 0; done && j < n; j += LANES) {
            vec total = vec_load(to + j), chain = vec_load(part + j);
            if (done > LONGEST_CHAIN) chain += lost[j / LANES];
            vec_add_compensated(&total, &chain);
            vec_store(to + j, total);
            lost[j / LANES] = chain;
        }
    }
}

/* Lists a row's source rows and their weights, and returns how many there are. */
INLINE idx list_rows(const Resampling *r, RowCursor c, const real **row, real *weight)
{
    idx k = 0;
    for (idx t = r->t.start[c.t]; t < r->t.start[c.t + 1]; t++)
        for (idx h = r->h.start[c.h]; h < r->h.start[c.h + 1]; h++, k++) {
            row[k] = source_row(r, c.plane, t, h);
            weight[k] = r->t.weight[t] * r->h.weight[h];
        }
    return k;
}

/* The weighted sum of a row's source rows, over n columns. `to` has room for whole vectors. */
INLINE void sum_rows(const Resampling *r, RowCursor c, real *to, idx n)
{
    const idx taps = taps_at(&r->t, c.t) * taps_at(&r->h, c.h);
    if (taps > LONGEST_CHAIN) {
        for (idx j = 0; j < n; j += CHAIN_COLUMNS, c.plane += CHAIN_COLUMNS)
            sum_many_rows(r, c, to + j, MIN(CHAIN_COLUMNS, n - j), taps);
        return;
    }
    const real *row[LONGEST_CHAIN];
    real weight[LONGEST_CHAIN];
    list_rows(r, c, row, weight);
    for (idx k = 0; r->prefetches && k < taps; k++) prefetch(r, row[k], n);
    switch (taps) {
    case 0: fill_row(to, 0, n); break;
    case 1: weigh_rows(to, row, weight, 1, n); break;
    case 2: weigh_rows(to, row, weight, 2, n); break;
    case 4: weigh_rows(to, row, weight, 4, n); break;
    default: weigh_rows(to, row, weight, taps, n);
    }
}
