/* Moves a vector of neighbouring points from separate planes to planes innermost. */
#include "simd/partial.h"

/* Sets to[i * depth + c] to from[c * area + i] for i < n, and to zero for the other lanes.
 * `depth` is a multiple of QUAD. The last plane also stands in for those that are missing. */
INLINE void interleave(real *to, const real *from, idx area, idx planes, const idx n,
                       const idx depth)
{
    for (idx c = 0; c < depth; c += QUAD) {
        vec plane[QUAD];
        UNROLLED for (int q = 0; q < QUAD; q++)
            plane[q] = load_up_to(from + MIN(c + q, planes - 1) * area, n);
        vec_store_columns(to + c, depth, plane);
    }
}
