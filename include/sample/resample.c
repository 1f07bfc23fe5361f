#include "sample/resample_rows.h"

/* Padding */

INLINE vec reversed(vec v)
{
#define PICK_REVERSED(i) (LANES - 1 - (i))
    return SHUFFLE(v, v, PICK_REVERSED);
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

/* The sum of n >= LANES elements. */
NOINLINE real long_sum(const real *from, idx n)
{
    vec total = {0}, chain = vec_load_first(from + n - n % LANES, n % LANES);
    for (idx j = 1; j <= n / LANES; j++, from += LANES) {
        chain += vec_load(from);
        if (j % LONGEST_CHAIN == 0) vec_add_compensated(&total, &chain);
    }
    return vec_sum(total + chain);
}

INLINE void pad_margin(real *to, const real *from, PadSegment part, const int mirrored)
{
    if (part.count == 1)
        to[part.padded] = from[part.plain];
    else if (mirrored)
        mirror(to + part.padded, from + part.plain, part.count, 0);
    else if (part.count)
        fill_row(to + part.padded, from[part.plain], part.count);
}

static void pad(const Resampling *given, idx row, idx rows, const ColumnStrip *strip, real *buffer)
{
    const Resampling r = *given;
    RowCursor c = cursor_at(&r, row);
    for (real *to = r.result + row * r.width; rows--; to += r.width, advance(&r, &c)) {
        const real *from = source_row(&r, c.plane, c.t, c.h);
        prefetch(&r, from, r.source_width);
        prefetch(&r, to, r.width);
        pad_margin(to, from, r.margins[0], r.mirrored);
        copy_row(to + r.middle.padded, from + r.middle.plain, r.middle.count);
        pad_margin(to, from, r.margins[1], r.mirrored);
    }
}

INLINE void add_margin(real *to, const real *from, PadSegment part, const int mirrored)
{
    from += part.padded;
    to += part.plain;
    if (part.count == 1) {
        *to += *from;
    } else if (part.count && mirrored) {
        mirror(to - (part.count - 1), from + part.count - 1, part.count, 1);
    } else if (part.count >= LANES) {
        *to += long_sum(from, part.count);
    } else if (part.count) {
        real sum = *from;
        for (idx j = 1; j < part.count; j++) sum += from[j];
        *to += sum;
    }
}

static void pad_backward(const Resampling *given, idx row, idx rows, const ColumnStrip *strip,
                         real *buffer)
{
    const Resampling r = *given;
    RowCursor c = cursor_at(&r, row);
    for (real *to = r.result + row * r.width; rows--; to += r.width, advance(&r, &c)) {
        const real *from = buffer;
        if (taps_at(&r.t, c.t) * taps_at(&r.h, c.h) == 1)
            from = source_row(&r, c.plane, r.t.start[c.t], r.h.start[c.h]);
        else
            sum_rows(given, c, buffer, r.source_width);
        prefetch(&r, from, r.source_width);
        prefetch(&r, to, r.width);
        if (r.middle.count < r.width) fill_row(to, 0, r.width);
        copy_row(to + r.middle.plain, from + r.middle.padded, r.middle.count);
        add_margin(to, from, r.margins[0], r.mirrored);
        add_margin(to, from, r.margins[1], r.mirrored);
    }
}

/* Repeating */

/* Writes each of n <= LANES elements `scale` times, with one shuffle for each vector. */
INLINE void repeat_vector(real *to, const real *from, const int scale, const idx n)
{
    const vec v = vec_load_some(from, n);
    UNROLLED for (int part = 0; part < scale; part++) {
#define LANE_REPEATED(i) v[(part * LANES + (i)) / scale]
        const idx left = n * scale - part * LANES;
        if (left > 0) store_up_to(to + part * LANES, (vec){EACH_LANE(LANE_REPEATED)}, left);
    }
}

INLINE void repeat_row(real *to, const real *from, idx n, const int scale)
{
    if (n < LANES) {
        repeat_vector(to, from, scale, n);
        return;
    }
    for (idx j = 0; j < n - LANES; j += LANES)
        repeat_vector(to + j * scale, from + j, scale, LANES);
    repeat_vector(to + (n - LANES) * scale, from + n - LANES, scale, LANES);
}

/* For any scale and length. Stores part on into what later ones overwrite, but not past the row. */
INLINE void repeat_any(real *to, const real *from, idx n, idx scale)
{
    const real *last = to + n * scale - LANES;
    idx j = 0;
    for (; scale <= LANES && to <= last; j++, to += scale) vec_store(to, vec_splat(from[j]));
    for (; j < n; j++, to += scale) fill_row(to, from[j], scale);
}

INLINE void repeat_rows(const Resampling r, idx row, idx rows, const int scale)
{
    RowCursor c = cursor_at(&r, row);
    const real *before = 0;
    const idx any_scale = r.width / r.source_width;
    for (real *to = r.result + row * r.width; rows--; to += r.width, advance(&r, &c)) {
        const real *from = source_row(&r, c.plane, c.t, c.h);
        prefetch(&r, to, r.width);
        if (scale)
            repeat_row(to, from, r.source_width, scale);
        else if (from == before)
            copy_row(to, to - r.width, r.width);
        else
            repeat_any(to, from, r.source_width, any_scale);
        before = from;
    }
}

static void repeat(const Resampling *r, idx row, idx rows, const ColumnStrip *strip, real *buffer)
{
    switch (r->width / r->source_width) {
    case 2: repeat_rows(*r, row, rows, 2); break;
    case 3: repeat_rows(*r, row, rows, 3); break;
    case 4: repeat_rows(*r, row, rows, 4); break;
    default: repeat_rows(*r, row, rows, 0);
    }
}

/* Weighted sums of columns, with a row or a channel in each lane */

INLINE vec weigh_columns(const real *columns, const idx *at, const real *weight, const idx taps)
{
    vec sum = vec_load(columns + at[0]) * weight[0];
    _Pragma("GCC unroll 4") for (idx k = 1; k < taps; k++)
        sum = vec_fma(vec_load(columns + at[k]), vec_splat(weight[k]), sum);
    return sum;
}

NOINLINE vec sum_many_columns(const real *columns, const idx *at, const real *weight, idx taps)
{
    vec total = weigh_columns(columns, at, weight, LONGEST_CHAIN), chain = {0};
    idx k = LONGEST_CHAIN;
    for (; k + LONGEST_CHAIN < taps; k += LONGEST_CHAIN) {
        chain += weigh_columns(columns, at + k, weight + k, LONGEST_CHAIN);
        vec_add_compensated(&total, &chain);
    }
    return total + (chain + weigh_columns(columns, at + k, weight + k, taps - k));
}

INLINE vec sum_columns(const real *columns, const idx *at, const real *weight, const idx taps)
{
    return taps > LONGEST_CHAIN ? sum_many_columns(columns, at, weight, taps)
                                : weigh_columns(columns, at, weight, taps);
}

/* For LANES rows and a strip of at least QUAD columns. The last quad overlaps the one before it. */
INLINE void resample_columns(const Resampling *r, const ColumnStrip strip, const real *columns,
                             real *to, const idx depth)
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

static void rows_in_lanes(const Resampling *r, idx row, idx rows, const ColumnStrip *given,
                          real *buffer)
{
    const ColumnStrip strip = *given;
    const idx n = strip.stop - strip.first, pitch = (n + LANES - 1) / LANES * LANES;
    real *columns = buffer + LANES * pitch;
    real *to = r->result + row * r->width;
    RowCursor c = cursor_at(r, row);
    c.plane += strip.first;
    vec_store(columns, (vec){0});
    for (; rows > 0; rows -= LANES, to += LANES * r->width) {
        const idx lanes = MIN(rows, LANES);
        for (idx i = 0; n && i < lanes; i++, advance(r, &c)) {
            const real *next = to + (i + LANES) * r->width + strip.left;
            prefetch(r, next - AHEAD, strip.right - strip.left);
            sum_rows(r, c, buffer + i * pitch, n);
        }
        for (idx j = 0; j < n; j += QUAD)
            vec_load_columns((vec *)columns + 1 + j, buffer + j, pitch);
        if (lanes < LANES || strip.right - strip.left < QUAD) {
            for (idx j = strip.left, k = j * r->depth; j < strip.right; j++, k += r->depth) {
                const vec sum = sum_columns(columns, r->column + k, r->weight + k, r->depth);
                for (idx i = 0; i < lanes; i++) to[i * r->width + j] = sum[i];
            }
            continue;
        }
        switch (r->depth) {
        case 2: resample_columns(r, strip, columns, to, 2); break;
        case 4: resample_columns(r, strip, columns, to, 4); break;
        default: resample_columns(r, strip, columns, to, r->depth);
        }
    }
}

/* Channels-last pixels */

static void copy_pixels(const Resampling *given, idx row, idx rows, const ColumnStrip *strip,
                        real *buffer)
{
    const Resampling r = *given;
    const ColumnStrip s = *strip;
    RowCursor c = cursor_at(&r, row);
    for (real *to = r.result + row * r.width; rows--; to += r.width, advance(&r, &c)) {
        const real *from = source_row(&r, c.plane, c.t, c.h) + (s.first - 1) * r.source_pixel;
        for (idx j = s.left; j < s.right; j++)
            copy_row(to + j * r.pixel, from + r.column[j], r.channels);
    }
}

/* The last vector of a pixel overlaps the one before it. A narrow pixel is stored as a whole vector
 * where the excess falls on later pixels. */
INLINE void interpolate_pixels(const Resampling *r, const ColumnStrip s, const real *pixels,
                               real *restrict to, const idx depth)
{
    const idx last = r->channels - LANES, pixel = r->pixel;
    const idx *at = r->column + s.left * depth;
    const real *weight = r->weight + s.left * depth;
    to += s.left * pixel;
    for (idx j = s.left; j < s.right; j++, to += pixel, at += depth, weight += depth) {
        if (last < 0) {
            const idx room = pixel == last + LANES ? (s.right - j) * pixel : last + LANES;
            const vec sum = sum_columns(pixels, at, weight, depth);
            if (room >= LANES) vec_store(to, sum);
            else vec_store_first(to, sum, last + LANES);
            continue;
        }
        for (idx i = 0; i < last; i += LANES)
            vec_store(to + i, sum_columns(pixels + i, at, weight, depth));
        vec_store(to + last, sum_columns(pixels + last, at, weight, depth));
    }
}

static void weigh_pixels(const Resampling *r, idx row, idx rows, const ColumnStrip *given,
                         real *buffer)
{
    const ColumnStrip s = *given;
    /* The pixels that have no gaps between them are summed as one. */
    const idx n = s.stop - s.first, run = r->source_pixel == r->channels ? n : 1;
    RowCursor c = cursor_at(r, row);
    zero_row(buffer, r->channels);
    for (real *to = r->result + row * r->width; rows--; to += r->width, advance(r, &c)) {
        for (idx j = 0; j < n; j += run)
            sum_rows(r, (RowCursor){c.plane + (s.first + j) * r->source_pixel, c.t, c.h},
                     buffer + (j + 1) * r->channels, run * r->channels);
        if (r->depth == 2) interpolate_pixels(r, s, buffer, to, 2);
        else if (r->depth == 4) interpolate_pixels(r, s, buffer, to, 4);
        else interpolate_pixels(r, s, buffer, to, r->depth);
    }
}

/* Pairs of columns, read and written where they lie */

/* Returns v * weight, but 0 where the weight is 0, so that an unused NaN or inf does not spread. */
INLINE vec weighted(vec v, vec weight) { return (vec)((ivec)(v * weight) & (weight != 0)); }

static void gather_pairs(const Resampling *given, idx row, idx rows, const ColumnStrip *strip,
                         real *buffer)
{
    const Resampling r = *given;
    RowCursor c = cursor_at(&r, row);
    for (real *to = r.result + row * r.width; rows--; to += r.width, advance(&r, &c)) {
        const real *from[4];
        real weight[4];
        const idx taps = list_rows(&r, c, from, weight);
        for (idx j = 0; j < r.width; j += LANES) {
            vec left = {0}, right = {0};
            for (idx k = 0; k < taps; k++) {
                vec pair[2];
                vec_gather_neighbours(pair, from[k], r.column + j);
                left = vec_fma(pair[0], vec_splat(weight[k]), left);
                right = vec_fma(pair[1], vec_splat(weight[k]), right);
            }
            const vec sum = weighted(left, vec_load(r.pair_weights[0] + j))
                            + weighted(right, vec_load(r.pair_weights[1] + j));
            vec_store_first(to + j, sum, MIN(LANES, r.width - j));
        }
    }
}

static void scatter_pairs(const Resampling *given, idx row, idx rows, const ColumnStrip *strip,
                          real *buffer)
{
    const Resampling r = *given;
    RowCursor c = cursor_at(&r, row);
    real *to = r.result + row * r.width;
    memset(to, 0, rows * r.width * sizeof(real));
    for (; rows--; to += r.width, advance(&r, &c)) {
        if (!taps_at(&r.t, c.t) || !taps_at(&r.h, c.h)) continue;
        sum_rows(given, c, buffer, r.source_width);
        for (idx j = 0; j < r.source_width; j += LANES) {
            const vec left = weighted(vec_load(buffer + j), vec_load(r.pair_weights[0] + j));
            const vec right = weighted(vec_load(buffer + j), vec_load(r.pair_weights[1] + j));
            real pairs[2 * LANES];
            vec_store(pairs, vec_zip_low(left, right));
            vec_store(pairs + LANES, vec_zip_high(left, right));
            UNROLLED for (int i = 0; i < LANES; i++)
                if (j + i < r.source_width)
                    memcpy(to + r.column[j + i], pairs + 2 * i, 2 * sizeof(real));
        }
    }
}

KERNELS(ResampleKernels, resample_kernels) = {
    pad, repeat, gather_pairs, pad_backward, scatter_pairs, rows_in_lanes, copy_pixels,
    weigh_pixels, LANES};
