/* Winograd's products for a single channel block of targets, by pairs of sources. The filters of a
 * block of sources stay in registers while the tiles go past. */
#ifndef THNN_WINOGRAD_NARROW_H
#define THNN_WINOGRAD_NARROW_H

#include "conv/winograd_lines.h"
#include "gemm/pairs.h"

enum { NARROW_TILES = 4 };

INLINE void narrow_tiles(const int rows, int adds, real *c, idx c_row, const real *a, idx a_row,
                         const PairVectors *filters)
{
    PairVectors sums[NARROW_TILES] = {0};
    UNROLLED for (int k = 0; k < LANES; k += 2)
        EACH_ROW add_pair(sums + i, a + i * a_row + k, filters[k / 2]);
    EACH_ROW {
        const vec total = total_of_pairs(sums[i]);
        vec_store(c + i * c_row, adds ? total + vec_load(c + i * c_row) : total);
    }
}

static inline void multiply_narrow(const NarrowProducts *given)
{
    const NarrowProducts p = *given;
    const idx a_row = p.inputs.item_step, b_step = p.filters.item_step, c_row = p.outputs.item_step;
    for (idx point = 0; point < p.points; point++) {
        const real *a = p.inputs.data + point * p.inputs.point_step;
        const real *b = p.filters.data + point * p.filters.point_step;
        real *c = p.outputs.data + point * p.outputs.point_step;
        for (idx block = 0; block < p.source_blocks; block++, a += p.inputs.block_step) {
            const int adds = block || p.add;
            PairVectors filters[LANES / 2];
            UNROLLED for (int k = 0; k < LANES / 2; k++, b += 2 * b_step) {
                OPAQUE(b);
                filters[k] = interleaved(b, b + b_step);
            }
#define TILES(n) narrow_tiles(n, adds, c + i * c_row, c_row, a + i * a_row, a_row, filters)
            idx i = 0;
            for (; i + NARROW_TILES <= p.tiles; i += NARROW_TILES) TILES(NARROW_TILES);
            for (; i < p.tiles; i++) TILES(1);
        }
    }
}

#endif
