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
        for (idx c = 0; c < depth; c += LANES)
            for (i = 0; i + QUAD <= count; i += QUAD) {
                const real *first = from + c * area + i;
                vec point[QUAD];
                vec_load_columns(point, first, area);
                UNROLLED for (int k = 0; k < 2; k++) /* The planes take turns. */
                    __builtin_prefetch(first + ((i / QUAD * 2 + k) & (LANES - 1)) * area + AHEAD);
                UNROLLED for (int q = 0; q < QUAD; q++)
                    vec_store(block + (i + q) * depth + c, point[q]);
            }
    else
        for (; i + LANES <= count; i += LANES)
            if (planes <= QUAD) {
                vec plane[QUAD];
                UNROLLED for (int q = 0; q < QUAD; q++) {
                    plane[q] = vec_load(from + MIN(q, planes - 1) * area + i);
                    __builtin_prefetch(from + MIN(q, planes - 1) * area + i + AHEAD);
                }
                vec_store_columns(block + i * depth, depth, plane);
            } else {
                interleave(block + i * depth, from + i, area, planes, LANES, depth);
            }
    for (; i < count; i++)
        for (idx c = 0; c < depth; c++) block[i * depth + c] = from[MIN(c, planes - 1) * area + i];
}

/* Writes n <= LANES points of up to QUAD planes. */
INLINE void deinterleave(real *to, idx area, vec plane[QUAD], idx planes, const idx n)
{
    UNROLLED for (int c = 0; c < QUAD; c++) {
        if (c >= planes) break;
        vec_store_some(to + c * area, plane[c], n);
    }
}

static void unpack(real *to, const Layout *layout, const real *block, idx depth, idx planes,
                   idx count, idx rows, idx pitch)
{
    const idx area = layout->channel, step = layout->position;
    if (step != 1 || depth == 1) {
        for (; rows > 0; rows--, to += count * step, block += pitch * depth)
            if (step == 1) memcpy(to, block, count * sizeof(real));
            else copy_points(to, step, block, depth, planes, count,
                             step == planes ? -planes & (QUAD - 1) : 0);
        return;
    }
    for (; planes > 0; planes -= QUAD, to += QUAD * area, block += QUAD)
        for (idx row = 0; row < rows; row++) {
            const real *from = block + row * pitch * depth;
            vec plane[QUAD];
            if (count < LANES) {
                vec_load_columns(plane, from, depth);
                deinterleave(to + row * count, area, plane, planes, count);
                continue;
            }
            for (idx next = 0; next < count; next += LANES) {
                const idx i = MIN(next, count - LANES);
                vec_load_columns(plane, from + i * depth, depth);
                deinterleave(to + row * count + i, area, plane, planes, LANES);
            }
        }
}

KERNELS(BlockKernels, block_kernels) = {pack, unpack};
