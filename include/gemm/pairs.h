/* Products whose columns are a single vector, taken two steps of depth at a time.
 *
 * Such a product would broadcast an element of a for each multiply-add, and Intel's Ice Lake loads
 * little more than one 64-byte vector in a cycle. Here one load broadcasts two neighbours. The
 * columns then fill two vectors, with the even steps in the even lanes and the odd in the odd. */
#ifndef THNN_PAIRS_H
#define THNN_PAIRS_H

#include "simd/vec.h"

/* Narrower vectors load fast enough, and a layer seldom has as few outputs as they have lanes. */
enum { HAS_PAIRS = LANES == 16 };

typedef struct {
    vec low, high;
} PairVectors;

/* Two rows of b. */
INLINE PairVectors interleaved(const real *even, const real *odd)
{
    const vec a = vec_held(vec_load(even)), b = vec_held(vec_load(odd));
    return (PairVectors){SHUFFLE(a, b, PICK_QUAD_LOW), SHUFFLE(a, b, PICK_QUAD_HIGH)};
}

/* Adds the products of a[0] and a[1] with those rows. */
INLINE void add_pair(PairVectors *sums, const real *a, PairVectors b)
{
    typedef int64_t pairs __attribute__((vector_size(sizeof(vec))));
    int64_t pair;
    memcpy(&pair, a, sizeof pair);
    const vec both = (vec)((pairs){0} + pair);
    *sums = (PairVectors){vec_fma_in_place(both, b.low, sums->low),
                          vec_fma_in_place(both, b.high, sums->high)};
}

INLINE vec total_of_pairs(PairVectors sums)
{
    return SHUFFLE(sums.low, sums.high, PICK_QUAD_EVEN)
           + SHUFFLE(sums.low, sums.high, PICK_QUAD_ODD);
}

#endif
