/* Loads and stores of less than a whole vector, for the ends of rows. */
#ifndef THNN_PARTIAL_H
#define THNN_PARTIAL_H

#include "simd/vec.h"

#define IS_WHOLE(n) (__builtin_constant_p(n) && (n) == LANES)

/* These two take n <= LANES elements, and are plain ones where n is the constant LANES. */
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

/* These two take the first n >= 0 elements, or a whole vector if n is more. They branch on n, so
 * they suit a count that is known only at run time and mostly fills the vector. */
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

/* Stores the first n <= LANES lanes, which are not negative, as 64-bit indices. GCC would widen a
 * vector by way of memory, or a lane at a time. */
INLINE void store_indices(idx *to, ivec v, const idx n)
{
    if (sizeof(ireal) == sizeof(idx)) {
        vec_store_some((real *)to, (vec)v, n);
        return;
    }
    const int is_little = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
    const vec a = is_little ? (vec)v : (vec){0}, b = is_little ? (vec){0} : (vec)v;
    const vec low = vec_zip_low(a, b), high = vec_zip_high(a, b);
    if (IS_WHOLE(n)) {
        memcpy(to, &low, sizeof low);
        memcpy(to + LANES / 2, &high, sizeof high);
        return;
    }
    store_up_to((real *)to, low, 2 * n);
    if (2 * n > LANES) vec_store_first((real *)to + LANES, high, 2 * n - LANES);
}

INLINE void zero_row(real *to, idx n)
{
    if (n < LANES) {
        vec_store_first(to, (vec){0}, n);
        return;
    }
    /* The barrier keeps the compiler from calling memset, which is slow on short rows. */
    for (idx j = 0; j < n - LANES; j += LANES) {
        vec_store(to + j, (vec){0});
        __asm__("");
    }
    vec_store(to + n - LANES, (vec){0});
}

#endif
