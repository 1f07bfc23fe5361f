/* Moves planes innermost, where one vector holds several planes of a point. */
#include "vec.h"

INLINE vec load_up_to(const real *p, const idx n)
{
    return n == LANES ? vec_load(p) : vec_load_first(p, n);
}

/* Sets to[i * depth + c] to from[c * area + i] for i < n, and to zero for n <= i < LANES. `depth` is
 * a multiple of QUAD. The last of the planes also stands in for those that are missing. */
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
