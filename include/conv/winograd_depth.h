/* Winograd's transforms along the depth of a volume, which act in place on transformed frames. */
#ifndef THNN_WINOGRAD_DEPTH_H
#define THNN_WINOGRAD_DEPTH_H

#include "conv/winograd_lines.h"
#include "conv/winograd_max_abs.h"

/* The inner loop takes whichever of the items and the channel blocks lie side by side. */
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

/* The depth has 3 taps, so `length` is 3 or the number of points less 2. */
INLINE void depth_with(const int points, Transformed data, const DepthTransform *how,
                       TileSizes *sizes)
{
    if (how->kind == INPUT_TRANSFORM)
        depth_pass(INPUT_TRANSFORM, points, points, data, how, 0);
    else if (how->kind == FILTER_TRANSFORM && how->length == 3)
        depth_pass(FILTER_TRANSFORM, points, 3, data, how, 0);
    else if (how->kind == FILTER_TRANSFORM)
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
