/* Moves up to a vector of neighbouring points between planes and registers, or planes innermost. */
#include "vec.h"

INLINE vec load_up_to(const real *p, const idx n)
{
    return n == LANES ? vec_load(p) : vec_load_first(p, n);
}

INLINE void store_up_to(real *p, vec v, const idx n)
{
    if (n == LANES)
        vec_store(p, v);
    else
        vec_store_first(p, v, n);
}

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
