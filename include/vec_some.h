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

#endif
