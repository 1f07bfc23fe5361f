/* Loads and stores of n <= LANES elements, which are plain ones where n is the constant LANES. */
#ifndef THNN_VEC_SOME_H
#define THNN_VEC_SOME_H

#include "vec.h"

#define IS_WHOLE(n) (__builtin_constant_p(n) && (n) == LANES)

INLINE vec vec_load_some(const real *p, const idx n)
{
    return IS_WHOLE(n) ? vec_load(p) : vec_load_first(p, n);
}

INLINE void vec_store_some(real *p, vec v, const idx n)
{
    if (IS_WHOLE(n)) vec_store(p, v);
    else vec_store_first(p, v, n);
}

/* The first n lanes of v, and zeros. */
INLINE vec vec_keep_some(vec v, const idx n)
{
    return n == LANES ? v : (vec)((ivec)v & (LANE_NUMBERS < (ireal)n));
}

/* How many of the `length` elements from p on come before one at which a vector is aligned. A store
 * that straddles two cache lines costs twice as much. */
INLINE idx before_aligned(const real *p, idx length)
{
    return MIN(length, (idx)(-(uintptr_t)p % sizeof(vec) / sizeof(real)));
}

#endif
