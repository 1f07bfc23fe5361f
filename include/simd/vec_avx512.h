/* vec.h's primitives for AVX-512 (F, DQ, BW and VL). */
#ifdef THNN_EMULATE_AVX512
#include "simd/emulated_avx512.h"
#else
#include <immintrin.h>
#endif

#ifdef THNN_DOUBLE
#define AVX(name) _mm512_##name##_pd
#define COMPARE _mm512_cmp_pd_mask
#define MASK_OF(v) _mm512_movepi64_mask((__m512i)(v))
#else
#define AVX(name) _mm512_##name##_ps
#define COMPARE _mm512_cmp_ps_mask
#define MASK_OF(v) _mm512_movepi32_mask((__m512i)(v))
#endif

INLINE vec vec_fma(vec a, vec b, vec c) { return AVX(fmadd)(a, b, c); }
INLINE vec vec_max(vec a, vec b) { return AVX(max)(a, b); }
INLINE vec vec_min(vec a, vec b) { return AVX(min)(a, b); }
INLINE ints ints_max(ints a, ints b) { return (ints)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE ints ints_min(ints a, ints b) { return (ints)_mm512_min_epi32((__m512i)a, (__m512i)b); }
INLINE vec vec_sqrt(vec v) { return AVX(sqrt)(v); }
INLINE vec vec_select(ivec mask, vec a, vec b) { return AVX(mask_blend)(MASK_OF(mask), b, a); }
INLINE int vec_any(ivec mask) { return MASK_OF(mask) != 0; }
INLINE vec vec_load_first(const real *p, idx n) { return AVX(maskz_loadu)((1u << n) - 1, p); }
INLINE void vec_store_first(real *p, vec v, idx n) { AVX(mask_storeu)(p, (1u << n) - 1, v); }

INLINE choice vec_above(vec a, vec b) { return COMPARE(a, b, _CMP_GT_OQ); }
INLINE choice vec_is_nan(vec v) { return COMPARE(v, v, _CMP_UNORD_Q); }
INLINE vec vec_choose(choice which, vec a, vec b) { return AVX(mask_blend)(which, b, a); }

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

INLINE vec vec_gather_quads(const real *p, const idx *at)
{
    __m512 v = _mm512_castps128_ps512(_mm_loadu_ps((const float *)(p + at[0])));
    v = _mm512_insertf32x4(v, _mm_loadu_ps((const float *)(p + at[QUAD])), 1);
    v = _mm512_insertf32x4(v, _mm_loadu_ps((const float *)(p + at[2 * QUAD])), 2);
    return (vec)_mm512_insertf32x4(v, _mm_loadu_ps((const float *)(p + at[3 * QUAD])), 3);
}

/* For floats, the halves are built side by side with blends, which need no mask registers. */
INLINE vec vec_gather_pairs(const real *p, const idx *at)
{
#ifdef THNN_DOUBLE
    return vec_gather_quads(p, at);
#else
#define VEC_PAIR(i) (__m256) _mm256_broadcastq_epi64(_mm_loadl_epi64((const __m128i *)(p + at[i])))
    __m256 half[2];
    UNROLLED for (int h = 0; h < 2; h++, at += LANES / 2)
        half[h] = _mm256_blend_ps(_mm256_blend_ps(VEC_PAIR(0), VEC_PAIR(1), 0x0c),
                                  _mm256_blend_ps(VEC_PAIR(4), VEC_PAIR(5), 0xc0), 0xf0);
    return _mm512_insertf32x8(_mm512_castps256_ps512(half[0]), half[1], 1);
#endif
}
