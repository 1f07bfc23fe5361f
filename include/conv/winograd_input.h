/* Winograd's input transform, of channels-last pixels or of one staged channel block. */
#ifndef THNN_WINOGRAD_INPUT_H
#define THNN_WINOGRAD_INPUT_H

#include "conv/winograd_lines.h"

/* Takes `vectors` channel blocks of n channels. Neighbouring tiles overlap, and share the vertical
 * transforms of their columns through a ring. */
INLINE void input_group(const int points, Transformed to, const InputTiles *from, idx channel,
                        const idx vectors, const idx n)
{
    enum { RING = 8 }; /* a power of two that holds a tile's columns */
    static const vec zeros[GROUP];
    vec ring[RING][MOST_POINTS + 1][GROUP], in[MOST_POINTS], out[MOST_POINTS];
    const real *rows[MOST_POINTS];
    idx inside[MOST_POINTS];
    UNROLLED for (int e = 0; e < points; e++) {
        rows[e] = from->rows[e] ? from->rows[e] + channel : (const real *)zeros;
        inside[e] = from->rows[e] ? -1 : 0;
    }
    const size_t width = from->width, stop = from->count * width;
    for (size_t left = 0, x = 0; left < stop; left += width, to.data += to.item_step) {
        for (; x < left + POINTS; x++) {
            vec(*column)[GROUP] = ring[x % RING];
            const idx at = from->columns[x];
            const real *pixel[MOST_POINTS];
            UNROLLED for (int e = 0; e < points; e++) pixel[e] = rows[e] + (at & inside[e]);
            if (__builtin_expect(at < 0, 0))
                UNROLLED for (int e = 0; e < points; e++) pixel[e] = (const real *)zeros;
            for (idx v = 0; v < vectors; v++) {
                UNROLLED for (int e = 0; e < points; e++)
                    in[e] = vec_held(vec_load_some(pixel[e] + v * LANES, n));
                input_transform_line(points, out, in);
                UNROLLED for (int e = 0; e < points; e++) column[e][v] = out[e];
            }
        }
        const vec *column[POINTS];
        UNROLLED for (int e = 0; e < POINTS; e++) column[e] = ring[(left + e) % RING][0];
        for (idx row = 0; row < points; row++) {
            real *target = to.data + row * POINTS * to.point_step;
            for (idx v = row * GROUP; v < row * GROUP + vectors; v++, target += to.block_step) {
                UNROLLED for (int e = 0; e < POINTS; e++) in[e] = vec_held(column[e][v]);
                input_transform_line(POINTS, out, in);
                store_line(POINTS, target, to.point_step, out);
            }
        }
    }
}

NOINLINE void transform_2d_input(Transformed to, const InputTiles *from)
{
    for (idx channel = 0, vectors; channel < from->channels; channel += vectors * LANES) {
        const idx left = from->channels - channel;
        vectors = MAX(MIN(left / LANES, GROUP), 1);
        if (left >= LANES) WITH_ROWS(to.rows, input_group, to, from, channel, vectors, LANES);
        else WITH_ROWS(to.rows, input_group, to, from, channel, 1, left);
        to.data += vectors * to.block_step;
    }
}

/* The passes over a row of tiles meet in `work`, which has a row for each vertical point. */
INLINE void input_columns(const int points, Lines work, const Patches *from, idx columns)
{
    transform(INPUT_TRANSFORM, points, points, work, (Lines){from->data, 0, LANES, from->pitch}, 1,
              columns, (vec){0});
}

static void transform_input_block(Transformed to, const Patches *from, real *work)
{
    const idx columns = (from->count - 1) * from->width + POINTS, pitch = (columns | 1) * LANES;
    WITH_ROWS(to.rows, input_columns, (Lines){work, 0, LANES, pitch}, from, columns);
    transform(INPUT_TRANSFORM, POINTS, POINTS, TRANSFORMED_ROWS(to),
              (Lines){work, pitch, from->step, LANES}, to.rows, from->count, (vec){0});
}

static void subtract(real *pixels, const real *centre, idx count, idx channels)
{
    for (idx i = 0; i < count; i++, pixels += channels)
        for (idx c = 0; c < channels; c += LANES)
            vec_store(pixels + c, vec_load(pixels + c) - vec_load(centre + c));
}

#endif
