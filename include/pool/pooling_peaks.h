/* A vector of maxima with their positions. */
#ifndef THNN_POOLING_PEAKS_H
#define THNN_POOLING_PEAKS_H

#include "simd/vec.h"

/* How far to prefetch, in elements. */
enum { STORE_AHEAD = 128, LOAD_AHEAD = 256 };

typedef struct {
    vec value;
    ivec index;
} Peak;

INLINE Peak load_peak(const real *p, idx gap)
{
    return (Peak){vec_load(p), (ivec)vec_load(p + gap)};
}

INLINE void store_peak(real *p, idx gap, Peak peak)
{
    vec_store(p, peak.value);
    vec_store(p + gap, (vec)peak.index);
}

INLINE ivec beats(vec later, vec best) { return (ivec)(later > best) | (ivec)(later != later); }

INLINE Peak choose(ivec mask, Peak a, Peak b)
{
    return (Peak){vec_select(mask, a.value, b.value),
                  (ivec)vec_select(mask, (vec)a.index, (vec)b.index)};
}

INLINE Peak higher(Peak best, Peak later)
{
    return choose(beats(later.value, best.value), later, best);
}

/* Widens `count` lanes, from lane `first` on. */
INLINE void store_indices(idx *indices, ivec index, const int first, const idx count)
{
    typedef idx Wide __attribute__((vector_size(LANES * sizeof(idx))));
    const Wide wide = __builtin_convertvector(index, Wide);
    UNROLLED for (int i = 0; i < LANES; i++)
        if (i < count) indices[i] = wide[first + i];
}

/* vec_store_columns for indices. */
INLINE void store_index_columns(idx *to, idx pitch, vec column[QUAD])
{
    vec_transpose_quads(column);
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        store_indices(to + lane * pitch, (ivec)column[lane % QUAD], lane / QUAD * QUAD, QUAD);
}

INLINE void store_outputs(real *y, idx *indices, Peak peak)
{
    __builtin_prefetch(y + STORE_AHEAD, 1);
    __builtin_prefetch(indices + STORE_AHEAD, 1);
    vec_store(y, peak.value);
    store_indices(indices, peak.index, 0, LANES);
}

/* Runs `call`, in which TAPS stands for `count` and is a constant if that is small. */
#define WITH_TAPS(count, call)                             \
    switch (count) {                                       \
    case 2: { const idx TAPS = 2; call; break; }           \
    case 3: { const idx TAPS = 3; call; break; }           \
    default: { const idx TAPS = count; call; }             \
    }
#define EACH_LATER_TAP(j, taps) _Pragma("GCC unroll 2") for (idx j = 1; j < (taps); j++)

#endif
