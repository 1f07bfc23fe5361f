/* Clears a short run of elements. */
#ifndef THNN_ZERO_ROW_H
#define THNN_ZERO_ROW_H

#include "vec.h"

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
