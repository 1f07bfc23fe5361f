#include "resize.h"
#include "vec.h"

/* Longer sums are halved until they are this short, so that they do not drift. */
enum { SHORT_SUM = 16 };
enum { AHEAD = 2048 / sizeof(real) };

/* A row of the result, and the plane of the source that it comes from. */
typedef struct {
    const real *plane;
    idx t, h;
} Cursor;

INLINE Cursor cursor_at(const Resize *r, idx row)
{
    const idx slice = row / r->h.size, plane = slice / r->t.size;
    const idx volume = r->t.source_size * r->h.source_size * r->source_width;
    return (Cursor){r->source + plane * volume, slice % r->t.size, row % r->h.size};
}

INLINE void advance(const Resize *r, Cursor *c)
{
    if (++c->h < r->h.size) return;
    c->h = 0;
    if (++c->t < r->t.size) return;
    c->t = 0;
    c->plane += r->t.source_size * r->h.source_size * r->source_width;
}

INLINE idx taps_at(const Taps *taps, idx i) { return taps->start[i + 1] - taps->start[i]; }

INLINE const real *source_row(const Resize *r, const real *plane, idx t_tap, idx h_tap)
{
    return plane + (r->t.at[t_tap] * r->h.source_size + r->h.at[h_tap]) * r->source_width;
}

/* Asks for the n elements that lie AHEAD of p. Wider rows are left to the CPU's own prefetcher. */
INLINE void prefetch(const Resize *r, const real *p, idx n)
{
    if (r->prefetches && n <= 2 * AHEAD)
        for (idx j = 0; j < n; j += 64 / sizeof(real)) __builtin_prefetch(p + AHEAD + j);
}

INLINE vec reversed(vec v)
{
#define PICK_REVERSED(i) (LANES - 1 - (i))
    return SHUFFLE(v, v, PICK_REVERSED);
}

/* The last vector overlaps the one before it. Here and below, the barrier keeps the compiler from
 * calling the C library, which is slow on short rows. */
INLINE void copy(real *to, const real *from, idx n)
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

INLINE void fill(real *to, real value, idx n)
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

/* to[j] = from[-j], or += with `add`. */
INLINE void mirror(real *to, const real *from, idx n, const int add)
{
    idx j = 0;
    for (; j + LANES <= n; j += LANES) {
        const vec v = reversed(vec_load(from - j - (LANES - 1)));
        vec_store(to + j, add ? v + vec_load(to + j) : v);
    }
    for (; j < n; j++) to[j] = add ? from[-j] + to[j] : from[-j];
}

NOINLINE real long_sum(const real *from, idx n)
{
    if (n > SHORT_SUM * LANES) return long_sum(from, n / 2) + long_sum(from + n / 2, n - n / 2);
    vec sum = vec_load_first(from + n - n % LANES, n % LANES);
    for (idx j = 0; j + LANES <= n; j += LANES) sum += vec_load(from + j);
    return vec_sum(sum);
}

/* Sums of rows */

INLINE vec weigh(const real *const *row, const real *weight, const idx taps, idx j, const idx n)
{
#define LOAD_ROW(k) (n == LANES ? vec_load(row[k] + j) : vec_load_first(row[k] + j, n))
    vec sum = LOAD_ROW(0) * weight[0];
    _Pragma("GCC unroll 4") for (idx k = 1; k < taps; k++)
        sum = vec_fma(LOAD_ROW(k), vec_splat(weight[k]), sum);
    return sum;
}

/* Writes a whole vector, however small n is. */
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

enum { CHUNK = 256 }; /* columns of a long sum of rows, whose halves wait on the stack */

/* Sums `count` of a row's pairs of a t tap and an h tap, from the pair `first` on. */
NOINLINE void sum_many_rows(const Resize *r, Cursor c, real *to, idx n, idx first, idx count)
{
    if (count > SHORT_SUM) {
        real half[CHUNK];
        sum_many_rows(r, c, to, n, first, count / 2);
        sum_many_rows(r, c, half, n, first + count / 2, count - count / 2);
        for (idx j = 0; j < n; j += LANES) vec_store(to + j, vec_load(to + j) + vec_load(half + j));
        return;
    }
    const real *row[SHORT_SUM];
    real weight[SHORT_SUM];
    const idx across = taps_at(&r->h, c.h);
    idx t = r->t.start[c.t] + first / across, h = r->h.start[c.h] + first % across, k = 0;
    do {
        row[k] = source_row(r, c.plane, t, h);
        weight[k] = r->t.weight[t] * r->h.weight[h];
        if (++h == r->h.start[c.h + 1]) h -= across, t++;
    } while (++k < count);
    weigh_rows(to, row, weight, count, n);
}

/* The weighted sum of a row's source rows, over n columns. `to` has room for whole vectors. */
INLINE void sum_rows(const Resize *r, Cursor c, real *to, idx n)
{
    const idx taps = taps_at(&r->t, c.t) * taps_at(&r->h, c.h);
    if (taps > SHORT_SUM) {
        for (idx j = 0; j < n; j += CHUNK, c.plane += CHUNK)
            sum_many_rows(r, c, to + j, MIN(CHUNK, n - j), 0, taps);
        return;
    }
    const real *row[SHORT_SUM];
    real weight[SHORT_SUM];
    idx k = 0;
    for (idx t = r->t.start[c.t]; t < r->t.start[c.t + 1]; t++)
        for (idx h = r->h.start[c.h]; h < r->h.start[c.h + 1]; h++, k++) {
            row[k] = source_row(r, c.plane, t, h);
            weight[k] = r->t.weight[t] * r->h.weight[h];
            prefetch(r, row[k], n);
        }
    switch (k) {
    case 0: fill(to, 0, n); break;
    case 1: weigh_rows(to, row, weight, 1, n); break;
    case 2: weigh_rows(to, row, weight, 2, n); break;
    case 4: weigh_rows(to, row, weight, 4, n); break;
    default: weigh_rows(to, row, weight, k, n);
    }
}

/* Padding */

INLINE void pad_margin(real *to, const real *from, Run run, const int mirrored)
{
    if (run.count == 1)
        to[run.padded] = from[run.plain];
    else if (mirrored)
        mirror(to + run.padded, from + run.plain, run.count, 0);
    else if (run.count)
        fill(to + run.padded, from[run.plain], run.count);
}

static void pad(const Resize *given, idx row, idx rows)
{
    const Resize r = *given;
    Cursor c = cursor_at(&r, row);
    for (real *to = r.result + row * r.width; rows--; to += r.width, advance(&r, &c)) {
        const real *from = source_row(&r, c.plane, c.t, c.h);
        prefetch(&r, from, r.source_width);
        prefetch(&r, to, r.width);
        pad_margin(to, from, r.margins[0], r.mirrored);
        copy(to + r.middle.padded, from + r.middle.plain, r.middle.count);
        pad_margin(to, from, r.margins[1], r.mirrored);
    }
}

INLINE void add_margin(real *to, const real *from, Run run, const int mirrored)
{
    from += run.padded;
    to += run.plain;
    if (run.count == 1) {
        *to += *from;
    } else if (run.count && mirrored) {
        mirror(to - (run.count - 1), from + run.count - 1, run.count, 1);
    } else if (run.count >= LANES) {
        *to += long_sum(from, run.count);
    } else if (run.count) {
        real sum = *from;
        for (idx j = 1; j < run.count; j++) sum += from[j];
        *to += sum;
    }
}

static void unpad(const Resize *given, idx row, idx rows, real *buffer)
{
    const Resize r = *given;
    Cursor c = cursor_at(&r, row);
    for (real *to = r.result + row * r.width; rows--; to += r.width, advance(&r, &c)) {
        const real *from = buffer;
        if (taps_at(&r.t, c.t) * taps_at(&r.h, c.h) == 1)
            from = source_row(&r, c.plane, r.t.start[c.t], r.h.start[c.h]);
        else
            sum_rows(given, c, buffer, r.source_width);
        prefetch(&r, from, r.source_width);
        prefetch(&r, to, r.width);
        if (r.middle.count < r.width) fill(to, 0, r.width);
        copy(to + r.middle.plain, from + r.middle.padded, r.middle.count);
        add_margin(to, from, r.margins[0], r.mirrored);
        add_margin(to, from, r.margins[1], r.mirrored);
    }
}

/* Repeating */

/* Writes each of LANES elements `scale` times, with one shuffle for each vector. */
INLINE void repeat_vector(real *to, vec v, const int scale)
{
#define PICK_REPEATED(part, i) (((part) * LANES + (i)) / scale)
    UNROLLED for (int part = 0; part < scale; part++) {
#define LANE_REPEATED(i) v[PICK_REPEATED(part, i)]
        vec_store(to + part * LANES, (vec){EACH_LANE(LANE_REPEATED)});
    }
}

INLINE void repeat_row(real *to, const real *from, idx n, const int scale)
{
    for (idx j = 0; j < n - LANES; j += LANES)
        repeat_vector(to + j * scale, vec_load(from + j), scale);
    repeat_vector(to + (n - LANES) * scale, vec_load(from + n - LANES), scale);
}

/* For any scale and length. Stores run on into what later ones overwrite, but not past the row. */
INLINE void spread_row(real *to, const real *from, idx n, idx scale)
{
    const real *last = to + n * scale - LANES;
    idx j = 0;
    for (; scale <= LANES && to <= last; j++, to += scale) vec_store(to, vec_splat(from[j]));
    for (; j < n; j++, to += scale) fill(to, from[j], scale);
}

INLINE void repeat_rows(const Resize r, idx row, idx rows, const int scale)
{
    Cursor c = cursor_at(&r, row);
    const real *before = 0;
    const idx any_scale = r.width / r.source_width;
    for (real *to = r.result + row * r.width; rows--; to += r.width, advance(&r, &c)) {
        const real *from = source_row(&r, c.plane, c.t, c.h);
        prefetch(&r, to, r.width);
        if (scale)
            repeat_row(to, from, r.source_width, scale);
        else if (from == before)
            copy(to, to - r.width, r.width);
        else
            spread_row(to, from, r.source_width, any_scale);
        before = from;
    }
}

static void repeat(const Resize *r, idx row, idx rows)
{
    switch (r->source_width < LANES ? 0 : r->width / r->source_width) {
    case 2: repeat_rows(*r, row, rows, 2); break;
    case 3: repeat_rows(*r, row, rows, 3); break;
    case 4: repeat_rows(*r, row, rows, 4); break;
    default: repeat_rows(*r, row, rows, 0);
    }
}

/* Weighted sums of columns, with a row in each lane */

INLINE vec weigh_columns(const vec *columns, const idx *at, const real *weight, const idx taps)
{
    vec sum = columns[at[0]] * weight[0];
    _Pragma("GCC unroll 4") for (idx k = 1; k < taps; k++)
        sum = vec_fma(columns[at[k]], vec_splat(weight[k]), sum);
    return sum;
}

NOINLINE vec sum_many_columns(const vec *columns, const idx *at, const real *weight, idx taps)
{
    if (taps <= SHORT_SUM) return weigh_columns(columns, at, weight, taps);
    const idx half = taps / 2;
    return sum_many_columns(columns, at, weight, half)
           + sum_many_columns(columns, at + half, weight + half, taps - half);
}

INLINE vec sum_columns(const vec *columns, const idx *at, const real *weight, const idx taps)
{
    return taps > SHORT_SUM ? sum_many_columns(columns, at, weight, taps)
                            : weigh_columns(columns, at, weight, taps);
}

/* For LANES rows and a strip of at least QUAD columns. The last quad overlaps the one before it. */
INLINE void mix_columns(const Resize *r, const Strip strip, const vec *columns, real *to,
                        const idx depth)
{
    const idx *column = r->column, width = r->width;
    const real *weight = r->weight;
    for (idx next = strip.left; next < strip.right; next += QUAD) {
        const idx j = MIN(next, strip.right - QUAD), k = j * depth;
        vec sum[QUAD];
        UNROLLED for (int q = 0; q < QUAD; q++)
            sum[q] = sum_columns(columns, column + k + q * depth, weight + k + q * depth, depth);
        vec_store_columns(to + j, width, sum);
    }
}

static void mix(const Resize *r, idx row, idx rows, const Strip *given, real *buffer)
{
    const Strip strip = *given;
    const idx n = strip.stop - strip.first, pitch = (n + LANES - 1) / LANES * LANES;
    vec *columns = (vec *)(buffer + LANES * pitch);
    real *to = r->result + row * r->width;
    Cursor c = cursor_at(r, row);
    c.plane += strip.first;
    columns[0] = (vec){0};
    for (; rows > 0; rows -= LANES, to += LANES * r->width) {
        const idx group = MIN(rows, LANES);
        for (idx i = 0; n && i < group; i++, advance(r, &c)) {
            const real *next = to + (i + LANES) * r->width + strip.left;
            prefetch(r, next - AHEAD, strip.right - strip.left);
            sum_rows(r, c, buffer + i * pitch, n);
        }
        for (idx j = 0; j < n; j += QUAD) vec_load_columns(columns + 1 + j, buffer + j, pitch);
        if (group < LANES || strip.right - strip.left < QUAD) {
            for (idx j = strip.left, k = j * r->depth; j < strip.right; j++, k += r->depth) {
                const vec sum = sum_columns(columns, r->column + k, r->weight + k, r->depth);
                for (idx i = 0; i < group; i++) to[i * r->width + j] = sum[i];
            }
            continue;
        }
        switch (r->depth) {
        case 2: mix_columns(r, strip, columns, to, 2); break;
        case 4: mix_columns(r, strip, columns, to, 4); break;
        default: mix_columns(r, strip, columns, to, r->depth);
        }
    }
}

KERNELS(ResizeKernels, resize_kernels) = {pad, repeat, unpad, mix};
