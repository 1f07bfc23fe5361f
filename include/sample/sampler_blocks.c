#include "sample/sampler_blocks.h"
#include "reorder/interleave.h"

enum { AHEAD = 256 }; /* how many points on a planar array is prefetched */

/* Copies channels-last points. Each but the last few may move `spill` elements too many. */
NOINLINE void copy_points(real *to, idx to_step, const real *from, idx from_step, idx planes,
                          idx count, idx spill)
{
    const idx whole = (planes + spill) / QUAD * QUAD;
    idx i = 0;
    if (whole == QUAD && planes <= QUAD)
        _Pragma("GCC unroll 4") for (; i < count - spill; i++, to += to_step, from += from_step)
            *(unaligned_quad *)to = *(const unaligned_quad *)from;
    for (; i < count; i++, to += to_step, from += from_step) {
        const idx quads = i < count - spill ? whole : planes / QUAD * QUAD;
        idx c = 0;
        for (; c < quads; c += QUAD) {
            *(unaligned_quad *)(to + c) = *(const unaligned_quad *)(from + c);
            __asm__(""); /* Keeps the compiler from calling memcpy, which is slow on so little. */
        }
        for (; c < planes; c++) to[c] = ((const volatile real *)from)[c];
    }
}

static void pack(real *block, idx depth, const real *from, const Layout *layout, idx planes,
                 idx count)
{
    const idx area = layout->channel;
    idx i = 0;
    if (layout->position != 1) {
        copy_points(block, depth, from, layout->position, planes, count,
                    depth == 1 ? 0 : -planes & (QUAD - 1));
        return;
    }
    if (depth == 1) {
        memcpy(block, from, count * sizeof(real));
        return;
    }
    /* Whole vectors of planes are stored at once, since stores are the bottleneck. */
    if (planes == depth && depth % LANES == 0)
        for (; i + QUAD <= count; i += QUAD)
            for (idx c = 0; c < depth; c += LANES) {
                vec point[QUAD];
                vec_load_columns(point, from + c * area + i, area);
                UNROLLED for (int q = 0; q < QUAD; q++)
                    vec_store(block + (i + q) * depth + c, point[q]);
            }
    for (; i + LANES <= count; i += LANES)
        interleave(block + i * depth, from + i, area, planes, LANES, depth);
    for (; i < count; i++)
        for (idx c = 0; c < depth; c++) block[i * depth + c] = from[MIN(c, planes - 1) * area + i];
}

static void unpack(real *to, const Layout *layout, const real *block, idx depth, idx planes,
                   idx count)
{
    const idx area = layout->channel, step = layout->position;
    if (step != 1) {
        copy_points(to, step, block, depth, planes, count,
                    step == planes ? -planes & (QUAD - 1) : 0);
    } else if (depth == 1) {
        memcpy(to, block, count * sizeof(real));
    } else if (count < LANES) {
        for (idx c = 0; c < planes; c++)
            for (idx i = 0; i < count; i++) to[c * area + i] = block[i * depth + c];
    } else {
        for (; planes > 0; planes -= QUAD, to += QUAD * area, block += QUAD)
            for (idx next = 0; next < count; next += LANES) {
                const idx i = MIN(next, count - LANES);
                vec plane[QUAD];
                vec_load_columns(plane, block + i * depth, depth);
                UNROLLED for (int c = 0; c < QUAD; c++) {
                    if (c >= planes) break;
                    __builtin_prefetch(to + c * area + i + AHEAD);
                    vec_store(to + c * area + i, plane[c]);
                }
            }
    }
}

KERNELS(BlockKernels, block_kernels) = {pack, unpack};
