/* vec.h's primitives for AVX-512 (F, DQ, BW and VL). */
#ifdef THNN_EMULATE_AVX512
#include "simd/emulated_avx512.h"
#else
#include <immintrin.h>
#endif

#ifdef THNN_DOUBLE
#define AVX(name) _mm512_##name##_pd
#define MASK_OF(v) _mm512_movepi64_mask((__m512i)(v))
#else
#define AVX(name) _mm512_##name##_ps
#define MASK_OF(v) _mm512_movepi32_mask((__m512i)(v))
#endif

INLINE vec vec_fma(vec a, vec b, vec c) { return AVX(fmadd)(a, b, c); }
INLINE vec vec_max(vec a, vec b) { return AVX(max)(a, b); }
INLINE vec vec_min(vec a, vec b) { return AVX(min)(a, b); }
INLINE vec vec_select(ivec mask, vec a, vec b) { return AVX(mask_blend)(MASK_OF(mask), b, a); }
INLINE int vec_any(ivec mask) { return MASK_OF(mask) != 0; }
INLINE vec vec_load_first(const real *p, idx n) { return AVX(maskz_loadu)((1u << n) - 1, p); }
INLINE void vec_store_first(real *p, vec v, idx n) { AVX(mask_storeu)(p, (1u << n) - 1, v); }

INLINE vec vec_load_quads(const real *p, idx stride)
{
    __m512 v = _mm512_castps128_ps512(_mm_loadu_ps((const float *)p));
    v = _mm512_insertf32x4(v, _mm_loadu_ps((const float *)(p + stride)), 1);
    v = _mm512_insertf32x4(v, _mm_loadu_ps((const float *)(p + 2 * stride)), 2);
    return (vec)_mm512_insertf32x4(v, _mm_loadu_ps((const float *)(p + 3 * stride)), 3);
}

INLINE void vec_store_quads(real *p, idx stride, vec v)
{
    _mm_storeu_ps((float *)p, _mm512_castps512_ps128((__m512)v));
    _mm_storeu_ps((float *)(p + stride), _mm512_extractf32x4_ps((__m512)v, 1));
    _mm_storeu_ps((float *)(p + 2 * stride), _mm512_extractf32x4_ps((__m512)v, 2));
    _mm_storeu_ps((float *)(p + 3 * stride), _mm512_extractf32x4_ps((__m512)v, 3));
}

#define VEC_FMA_IS_FUSED 1

/* 24 sums and four vectors of b take 28 of the 32 registers. On a Xeon this tile ran most layers 2
 * to 4% faster than one of 6 rows by 2 vectors. 6 by 3, 8 by 2 and 8 by 3 gained less. */
enum { GEMM_MR = 6, GEMM_NR = 4 * LANES };

INLINE unsigned vec_bits(ivec mask) { return MASK_OF(mask); }

INLINE vec vec_gather_pairs(const real *p, const idx *at)
{
#ifdef THNN_DOUBLE
    vec v = _mm512_broadcast_f64x2(_mm_loadu_pd(p + at[0]));
    UNROLLED for (int i = 2; i < LANES; i += 2)
        v = _mm512_mask_broadcast_f64x2(v, 3 << i, _mm_loadu_pd(p + at[i]));
#else
    __m512i v = _mm512_setzero_si512();
    UNROLLED for (int i = 0; i < LANES / 2; i++) {
        const __m128i pair = _mm_loadl_epi64((const __m128i *)(p + at[i / 2 * QUAD + i % 2]));
        v = _mm512_mask_broadcastq_epi64(v, 1 << i, pair);
    }
#endif
    return (vec)v;
}

INLINE vec vec_gather_quads(const real *p, const idx *at)
{
    __m512 v = _mm512_castps128_ps512(_mm_loadu_ps((const float *)(p + at[0])));
    v = _mm512_insertf32x4(v, _mm_loadu_ps((const float *)(p + at[QUAD])), 1);
    v = _mm512_insertf32x4(v, _mm_loadu_ps((const float *)(p + at[2 * QUAD])), 2);
    return (vec)_mm512_insertf32x4(v, _mm_loadu_ps((const float *)(p + at[3 * QUAD])), 3);
}
