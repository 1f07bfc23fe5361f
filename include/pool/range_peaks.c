#include "pool/range_peaks.h"
#include "pool/pooling_peaks.h"
#include "pool/ranges_cursor.h"
#include "simd/partial.h"

/* The peaks of n columns over `taps` rows. */
INLINE Peak peak_down(const real *x, idx pitch, const idx taps, const idx n)
{
#define ROW(j) vec_load_some(x + (j) * pitch, n)
    Peak best = {ROW(0), {0}};
    ivec row = {0};
    __builtin_prefetch(x + (taps - 1) * pitch + LOAD_AHEAD);
    EACH_LATER_TAP(j, taps) {
        const vec value = ROW(j);
        const ivec wins = beats(value, best.value);
        row += 1;
        best = choose(wins, (Peak){value, row}, best);
    }
    return best;
#undef ROW
}

INLINE void pool_sized_frames(Frames f, const idx taps, const int with_offsets)
{
    for (idx r = 0; r < f.rows; r++) {
        const real *x = f.x + r * f.stride * f.pitch;
        const idx at = r * f.pitch;
        if (f.width < LANES) {
            const Peak best = peak_down(x, f.pitch, taps, f.width);
            vec_store_first(f.y + at, best.value, f.width);
            if (with_offsets) store_indices(f.offsets + at, best.index, 0, f.width);
            continue;
        }
        for (idx next = 0; next < f.width; next += LANES) {
            const idx i = MIN(next, f.width - LANES);
            const Peak best = peak_down(x + i, f.pitch, taps, LANES);
            if (with_offsets)
                store_outputs(f.y + at + i, f.offsets + at + i, best);
            else
                vec_store(f.y + at + i, best.value);
        }
    }
}

static void pool_frames(const Frames *frames)
{
    Frames f = *frames;
    if (f.stride == 1 && f.width == f.pitch) f.width *= f.rows, f.rows = 1;
    if (f.offsets) {
        WITH_TAPS(f.taps, pool_sized_frames(f, TAPS, 1))
    } else {
        WITH_TAPS(f.taps, pool_sized_frames(f, TAPS, 0))
    }
}

INLINE void pool_down(real *peaks, idx gap, const real *x, idx pitch, idx width, const idx taps)
{
    idx i = 0;
    for (; i + LANES <= width; i += LANES)
        store_peak(peaks + i, gap, peak_down(x + i, pitch, taps, LANES));
    if (i < width) store_peak(peaks + i, gap, peak_down(x + i, pitch, taps, width - i));
}

typedef struct {
    vec value, row, column;
} Found;

/* The columns' peaks lie in different rows, so a later column can come earlier in memory. */
INLINE Found peak_across(const vec *values, const vec *rows, Range range)
{
    Peak best = {values[range.first], (ivec)rows[range.first]};
    ivec column = {0}, found = {0};
    for (idx j = range.first + 1; j < range.first + range.count; j++) {
        const Peak later = {values[j], (ivec)rows[j]};
        const ivec above = later.index < best.index;
        const ivec tie = above & (ivec)(later.value == best.value);
        const ivec earlier_nan = above & (ivec)(best.value != best.value);
        const ivec wins = (beats(later.value, best.value) & ~earlier_nan) | tie;
        column += 1;
        best = choose(wins, later, best);
        found = (ivec)vec_select(wins, (vec)column, (vec)found);
    }
    return (Found){best.value, (vec)best.index, (vec)found};
}

static void pool_strip(const Boxes *b, const Strip *strip, idx *rows, idx *columns)
{
    const Strip s = *strip;
    const RangeAxis w = b->axis[2];
    const idx pitch = (s.width + LANES - 1) / LANES * LANES + LANES, gap = LANES * pitch;
    vec *values = (vec *)(s.room + 2 * gap), *tags = values + pitch;
    Cursor c = first_row(b, &s);
    for (idx done = 0; done < s.rows; done += LANES) {
        const idx n = MIN(LANES, s.rows - done);
        for (idx r = 0; r < n; r++, next_row(&c, b)) {
            const Range down = b->axis[1].range[c.h];
            const real *x = c.x + down.first * w.size;
            WITH_TAPS(down.count, pool_down(s.room + r * pitch, gap, x, w.size, s.width, TAPS))
        }
        turn_rows(values, s.room, pitch, s.width);
        turn_rows(tags, s.room + gap, pitch, s.width);
        if (n < LANES || s.end - s.begin < QUAD) {
            for (idx o = s.begin; o < s.end; o++) {
                const Found found = peak_across(values - s.left, tags - s.left, w.range[o]);
                for (idx r = 0, at = done * w.out + o; r < n; r++, at += w.out) {
                    s.y[at] = found.value[r];
                    rows[at] = ((ivec)found.row)[r], columns[at] = ((ivec)found.column)[r];
                }
            }
            continue;
        }
        for (idx next = s.begin; next < s.end; next += QUAD) {
            const idx o = MIN(next, s.end - QUAD), at = done * w.out + o;
            vec value[QUAD], row[QUAD], column[QUAD];
            UNROLLED for (int q = 0; q < QUAD; q++) {
                const Found found = peak_across(values - s.left, tags - s.left, w.range[o + q]);
                value[q] = found.value, row[q] = found.row, column[q] = found.column;
            }
            vec_store_columns(s.y + at, w.out, value);
            store_index_columns(rows + at, w.out, row);
            store_index_columns(columns + at, w.out, column);
        }
    }
}

KERNELS(RangePeakKernels, range_peak_kernels) = {pool_frames, pool_strip};
