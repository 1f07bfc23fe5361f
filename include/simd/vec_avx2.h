/* vec.h's primitives for AVX2 with FMA. */
#include <immintrin.h>

#ifdef THNN_DOUBLE
#define AVX(name) _mm256_##name##_pd
#else
#define AVX(name) _mm256_##name##_ps
#endif

INLINE vec vec_fma(vec a, vec b, vec c) { return AVX(fmadd)(a, b, c); }
INLINE vec vec_max(vec a, vec b) { return AVX(max)(a, b); }
INLINE vec vec_min(vec a, vec b) { return AVX(min)(a, b); }
INLINE ints ints_max(ints a, ints b) { return (ints)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE ints ints_min(ints a, ints b) { return (ints)_mm256_min_epi32((__m256i)a, (__m256i)b); }
INLINE vec vec_sqrt(vec v) { return AVX(sqrt)(v); }
INLINE vec vec_select(ivec mask, vec a, vec b) { return AVX(blendv)(b, a, (vec)mask); }
INLINE int vec_any(ivec mask) { return AVX(movemask)((vec)mask) != 0; }

INLINE vec vec_load_first(const real *p, idx n)
{
    return AVX(maskload)(p, (__m256i)(LANE_NUMBERS < (ireal)n));
}

/* In pieces, since a masked store takes about 40 micro-operations on AMD CPUs. */
INLINE void vec_store_first(real *p, vec v, idx n)
{
    if (n == LANES) {
        vec_store(p, v);
        return;
    }
    __m128 rest = _mm256_castps256_ps128((__m256)v);
    if (n & QUAD) {
        _mm_storeu_ps((float *)p, rest);
        rest = _mm256_extractf128_ps((__m256)v, 1);
        p += QUAD;
    }
    if (n & QUAD / 2) {
        _mm_storel_epi64((__m128i *)p, (__m128i)rest);
        rest = _mm_movehl_ps(rest, rest);
        p += QUAD / 2;
    }
    if (n & QUAD / 4) _mm_store_ss((float *)p, rest);
}

INLINE vec vec_load_quads(const real *p, idx stride)
{
    __m256 low = _mm256_castps128_ps256(_mm_loadu_ps((const float *)p));
    return (vec)_mm256_insertf128_ps(low, _mm_loadu_ps((const float *)(p + stride)), 1);
}

INLINE void vec_store_quads(real *p, idx stride, vec v)
{
    _mm_storeu_ps((float *)p, _mm256_castps256_ps128((__m256)v));
    _mm_storeu_ps((float *)(p + stride), _mm256_extractf128_ps((__m256)v, 1));
}

#define VEC_FMA_IS_FUSED 1

/* Twelve sums leave four of the 16 registers for the operands. */
enum { GEMM_MR = 6, GEMM_NR = 2 * LANES };

INLINE unsigned vec_bits(ivec mask) { return AVX(movemask)((vec)mask); }

/* For floats, a broadcast from memory and a blend keep the shuffle units free. */
INLINE vec vec_gather_pairs(const real *p, const idx *at)
{
#ifdef THNN_DOUBLE
    return _mm256_loadu2_m128d(p + at[2], p + at[0]);
#else
#define VEC_PAIR(i) (__m256) _mm256_broadcastq_epi64(_mm_loadl_epi64((const __m128i *)(p + at[i])))
    const __m256 first =
        _mm256_castps128_ps256((__m128)_mm_loadl_epi64((const __m128i *)(p + at[0])));
    return _mm256_blend_ps(_mm256_blend_ps(first, VEC_PAIR(1), 0x0c),
                           _mm256_blend_ps(VEC_PAIR(4), VEC_PAIR(5), 0xc0), 0xf0);
#endif
}

INLINE vec vec_gather_quads(const real *p, const idx *at)
{
    return (vec)_mm256_loadu2_m128((const float *)(p + at[QUAD]), (const float *)(p + at[0]));
}
