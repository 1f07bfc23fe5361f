#include "sample/sampler_blocks.h"
#include "simd/squares.h"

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

/* These two pack all but the last few points, and return how many they did. The first takes up to
 * QUAD planes, and the second LANES. It stores whole vectors, since stores are the bottleneck. */
INLINE idx pack_quad(real *block, const idx depth, const real *from, idx area, idx planes,
                     idx count)
{
    idx i = 0;
    for (; i + LANES <= count; i += LANES) {
        vec plane[QUAD];
        UNROLLED for (int q = 0; q < QUAD; q++)
            plane[q] = vec_load(from + MIN(q, planes - 1) * area + i);
        vec_store_columns(block + i * depth, depth, plane);
    }
    return i;
}

INLINE idx pack_vector(real *block, const idx depth, const real *from, idx area, idx count)
{
    idx i = 0;
    for (; SQUARES_PAY && i + LANES <= count; i += LANES)
        transpose_square(block + i * depth, depth, from + i, area);
    for (; i + QUAD <= count; i += QUAD) {
        vec point[QUAD];
        vec_load_columns(point, from + i, area);
        UNROLLED for (int q = 0; q < QUAD; q++) vec_store(block + (i + q) * depth, point[q]);
    }
    return i;
}

static void pack(real *block, idx depth, const real *from, const Layout *layout, idx planes,
                 idx count)
{
    const idx area = layout->channel;
    if (layout->position != 1) {
        copy_points(block, depth, from, layout->position, planes, count,
                    depth == 1 ? 0 : -planes & (QUAD - 1));
        return;
    }
    for (idx taken, i; planes > 0; planes -= taken, block += taken, from += taken * area) {
        taken = planes >= LANES ? LANES : QUAD;
        if (planes >= LANES)
            i = depth == LANES ? pack_vector(block, LANES, from, area, count)
                               : pack_vector(block, depth, from, area, count);
        else
            i = depth == QUAD       ? pack_quad(block, QUAD, from, area, planes, count)
                : depth == 2 * QUAD ? pack_quad(block, 2 * QUAD, from, area, planes, count)
                                    : pack_quad(block, depth, from, area, planes, count);
        for (; i < count; i++)
            for (idx c = 0; c < taken; c++)
                block[i * depth + c] = from[MIN(c, planes - 1) * area + i];
    }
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
