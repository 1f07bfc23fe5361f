/* Winograd's transforms along the depth of a volume. */
#ifndef THNN_WINOGRAD_DEPTH_H
#define THNN_WINOGRAD_DEPTH_H

#include "conv/winograd_lines.h"
#include "conv/winograd_max_abs.h"

INLINE void frames_with(const int points, real *to, idx frame_step, const InputFrames *from)
{
    static const vec zero;
    const idx channels = from->channels;
    const real *rows[6];
    idx inside[6];
    UNROLLED for (int t = 0; t < points; t++) {
        rows[t] = from->rows[t] ? from->rows[t] : (const real *)&zero;
        inside[t] = from->rows[t] ? -1 : 0;
    }
    for (idx x = 0; x < from->count; x++) {
        const idx at = from->columns[x];
        for (idx c = 0; c < channels; c += LANES, to += LANES) {
            vec in[6], out[6];
#define LOAD_FRAMES(n)                        \
    UNROLLED for (int t = 0; t < points; t++) \
        in[t] = vec_held(vec_load_some(rows[t] + ((at + c) & inside[t]), n))
            if (RARELY(at < 0)) UNROLLED for (int t = 0; t < points; t++) in[t] = zero;
            else if (RARELY(c + LANES > channels)) LOAD_FRAMES(channels - c);
            else LOAD_FRAMES(LANES);
            input_transform_line(points, out, in);
            store_line(points, to, frame_step, out);
        }
    }
}

static void transform_frames(real *to, idx frame_step, const InputFrames *from)
{
    if (from->points == 4) frames_with(4, to, frame_step, from);
    else frames_with(6, to, frame_step, from);
}

/* Row t of the filter transform's matrix, whose columns are the transforms of single taps. */
INLINE void filter_weights(const int points, vec weights[3], idx t)
{
    UNROLLED for (int tap = 0; tap < 3; tap++) {
        vec in[3] = {0}, out[6];
        in[tap] = vec_splat(1);
        filter_transform_line(points, out, in, 3);
        weights[tap] = out[t];
    }
}

static void transform_slices(real *to, const real *from, idx count, idx length, int points, idx t)
{
    vec weights[3];
    if (points == 4) filter_weights(4, weights, t);
    else filter_weights(6, weights, t);
    for (idx i = 0; i < count; i++, from += 2 * length)
        for (idx j = 0; j < length; j += LANES, from += LANES, to += LANES) {
            vec sum = vec_load(from) * weights[0];
            sum = vec_fma(vec_load(from + length), weights[1], sum);
            vec_store(to, vec_fma(vec_load(from + 2 * length), weights[2], sum));
        }
}

/* The other transforms act in place on transformed frames.
 * The inner loop takes whichever of the items and the channel blocks lie side by side. */
INLINE void depth_pass(const TransformKind kind, const int points, const int n, Transformed data,
                       const DepthTransform *how, TileSizes *sizes)
{
    const int by_item = data.block_step == LANES || sizes;
    const idx step = by_item ? data.item_step : data.block_step;
    Lines lines = {data.data, data.point_step, by_item ? data.block_step : data.item_step,
                   POINTS * POINTS * data.point_step};
    idx count = by_item ? how->items : how->channel_blocks;
    idx length = by_item ? how->channel_blocks : how->items;
    if (!sizes && step == length * lines.inner) length *= count, count = 1;
    for (idx i = 0; i < count; i++, lines.data += step) {
        vec term = transform(kind, points, n, lines, lines, POINTS * POINTS, length, (vec){0});
        if (sizes) sizes[i].term = MAX(sizes[i].term, largest_lane(term));
    }
}

/* The depth has 3 taps, so `length` is the number of points less 2, or 3 for the taps' gradient. */
INLINE void depth_with(const int points, Transformed data, const DepthTransform *how,
                       TileSizes *sizes)
{
    if (how->kind == FILTER_TRANSFORM)
        depth_pass(FILTER_TRANSFORM, points, points - 2, data, how, 0);
    else if (how->length == 3)
        depth_pass(OUTPUT_TRANSFORM, points, 3, data, how, sizes);
    else
        depth_pass(OUTPUT_TRANSFORM, points, points - 2, data, how, sizes);
}

static void transform_depth(Transformed data, const DepthTransform *how, TileSizes *sizes)
{
    if (how->points == 4) depth_with(4, data, how, sizes);
    else depth_with(6, data, how, sizes);
}

#endif
