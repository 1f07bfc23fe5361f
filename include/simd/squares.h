/* Transposes that load and store whole vectors, and the halves of a 64-byte vector.
 *
 * vec_load_columns and vec_store_columns touch LANES cache lines a quad at a time. With 64-byte
 * vectors that is more lines than a set of L1 holds, and four accesses where one would do. */
#ifndef THNN_SQUARES_H
#define THNN_SQUARES_H

#include "simd/partial.h"

enum { SQUARES_PAY = QUADS > 2 };

/* Two quads. Only where a vector has four is this a size of its own. */
typedef real unaligned_octet __attribute__((vector_size(32), aligned(sizeof(real))));

/* to[j * to_row + i] = from[i * from_row + j], for i and j below LANES. */
INLINE void transpose_square(real *to, idx to_row, const real *from, idx from_row)
{
    vec v[LANES];
    UNROLLED for (int i = 0; i < LANES; i++, from += from_row) {
        v[i] = vec_held(vec_load(from));
        OPAQUE(from);
    }
    vec_transpose(v);
    UNROLLED for (int j = 0; j < LANES; j++, to += to_row) {
        vec_store(to, v[j]);
        OPAQUE(to);
    }
}

#endif
