/* Winograd's products for a single channel block of targets.
 *
 * There the GEMM broadcasts an element for each multiply-add, and Intel's Ice Lake loads little more
 * than one 64-byte vector in a cycle. This kernel broadcasts two sources at once. Each half of the
 * targets then has a vector of sums, whose even and odd lanes are added at the end. */
#ifndef THNN_WINOGRAD_NARROW_H
#define THNN_WINOGRAD_NARROW_H

#include "conv/winograd_lines.h"

/* The filters of a block of sources take 16 registers, and only AVX-512 has more. */
enum { HAS_NARROW = LANES == 16, NARROW_TILES = 4 };

INLINE vec splat_pair(const real *p)
{
    typedef int64_t pairs __attribute__((vector_size(sizeof(vec))));
    int64_t pair;
    memcpy(&pair, p, sizeof pair);
    return (vec)((pairs){0} + pair);
}

INLINE void narrow_tiles(const int rows, int adds, real *c, idx c_row, const real *a, idx a_row,
                         const vec *filters)
{
    const int vectors = 2;
    vec sum[NARROW_TILES][2] = {0};
    UNROLLED for (int k = 0; k < LANES; k += 2)
        EACH_ROW {
            const vec pair = splat_pair(a + i * a_row + k);
            EACH_VECTOR sum[i][j] = vec_fma(pair, filters[k + j], sum[i][j]);
        }
    EACH_ROW {
        const vec total = SHUFFLE(sum[i][0], sum[i][1], PICK_QUAD_EVEN)
                          + SHUFFLE(sum[i][0], sum[i][1], PICK_QUAD_ODD);
        vec_store(c + i * c_row, adds ? total + vec_load(c + i * c_row) : total);
    }
}

static inline void multiply_narrow(const NarrowProducts *given)
{
    const NarrowProducts p = *given;
    const idx a_row = p.inputs.item_step, c_row = p.outputs.item_step;
    for (idx point = 0; point < p.points; point++)
        for (idx block = 0; block < p.source_blocks; block++) {
            const real *a = p.inputs.data + point * p.inputs.point_step + block * p.inputs.block_step;
            const real *b = p.filters.data + point * p.filters.point_step
                            + block * LANES * p.filters.item_step;
            real *c = p.outputs.data + point * p.outputs.point_step;
            const int adds = block || p.add;
            vec filters[LANES], two[2];
            UNROLLED for (int k = 0; k < LANES; k += 2) {
                load_line(2, two, b + k * p.filters.item_step, p.filters.item_step);
                filters[k] = SHUFFLE(two[0], two[1], PICK_QUAD_LOW);
                filters[k + 1] = SHUFFLE(two[0], two[1], PICK_QUAD_HIGH);
            }
            idx i = 0;
            for (; i + NARROW_TILES <= p.tiles; i += NARROW_TILES)
                narrow_tiles(NARROW_TILES, adds, c + i * c_row, c_row, a + i * a_row, a_row, filters);
            for (; i < p.tiles; i++)
                narrow_tiles(1, adds, c + i * c_row, c_row, a + i * a_row, a_row, filters);
        }
}

#endif
