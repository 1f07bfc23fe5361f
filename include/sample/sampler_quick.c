#include "sample/sampler_quick.h"
#include "sample/sampler_quick_channels.h"
#include "sample/sampler_quick_planar.h"

typedef int QuickLoop(const QuickPass *);

INLINE QuickLoop *loop_for(QuickTask task, idx planes, int taps)
{
#ifndef THNN_DOUBLE
    if (task == QUICK_BYTES) return taps == 1 ? gather_nearest_bytes : gather_bytes;
    if (task == QUICK_CHANNELS) return taps == 1 ? gather_nearest_channels : gather_channels;
#endif
    if (task == QUICK_PACKED) return gather_packs;
    if (task == QUICK_SLOPES) return gather_slopes;
    if (taps == 1) return gather_nearest;
    return planes == 1 && QUAD == 4 ? gather_value : gather_values;
}

/* A row's last bundle overlaps the one before it. The loops that write too much get a buffer. */
static idx gather_tile(QuickTask task, const QuickTile *tile, const Gather *gather,
                       const Indexing *how)
{
    QuickLoop *const loop = loop_for(task, gather->planes, how->taps);
    const int in_bytes = task == QUICK_BYTES, is_planar = task != QUICK_CHANNELS && !in_bytes;
    const int is_buffered = !is_planar && gather->planes < (in_bytes ? QUICK_WORD : QUICK_QUAD);
    const idx point_bytes = (is_planar ? 1 : gather->planes) * (in_bytes ? 1 : sizeof(real));
    vec buffer[QUICK_BUNDLES * QUAD];
    QuickRun run;
    QuickPass pass = {
        .bundle = run.bundle, .slopes = run.slopes, .image = gather->image,
        .planes = gather->planes, .area = gather->area, .lead = gather->lead,
        .across = how->axis[0].step, .down = how->axis[1].step, .points = tile->points,
        .ahead = tile->rows > 1 ? 2 * tile->pitch : QUICK_AHEAD, .fill = how->fill,
        .fills = how->fill != 0};
    idx final = gather->count;
    for (int a = 0; a < 2; a++) set_lane_axis(&run.axis[a], how, a);
    run.ahead = pass.ahead;
    for (idx row = 0; row < tile->rows; row++)
        for (idx next = 0; next < gather->count; next += run.bundles * LANES) {
            const idx start = MIN(next, gather->count - LANES), point = row * tile->pitch + start;
            char *const values = (char *)tile->values + point * point_bytes;
            run.bundles = MIN((gather->count - start) / LANES, QUICK_BUNDLES);
            const idx usable = place_run(&run, tile->grid + 2 * point, how);
            pass.end = run.bundle + usable;
            pass.values = is_buffered ? (real *)buffer : (real *)values;
            if (task == QUICK_SLOPES) pass.grad_grid = tile->grad_grid + 2 * point;
            if (!loop(&pass)) final = MIN(final, start);
            if (is_buffered) memcpy(values, buffer, usable * LANES * point_bytes);
            if (usable == run.bundles) continue;
            final = MIN(final, start + usable * LANES);
            break;
        }
    return final;
}

KERNELS(QuickKernels, quick_kernels) = {gather_tile};
