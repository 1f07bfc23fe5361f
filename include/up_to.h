/* Loads and stores of the first n >= 0 elements, or of a whole vector if n is more. They branch on
 * n, so they suit a count that is known only at run time and mostly fills the vector. */
#ifndef THNN_UP_TO_H
#define THNN_UP_TO_H

#include "vec.h"

INLINE vec load_up_to(const real *p, const idx n)
{
    return n >= LANES ? vec_load(p) : vec_load_first(p, n);
}

INLINE void store_up_to(real *p, vec v, const idx n)
{
    if (n >= LANES)
        vec_store(p, v);
    else
        vec_store_first(p, v, n);
}

#endif
