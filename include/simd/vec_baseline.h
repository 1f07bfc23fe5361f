/* vec.h's primitives in plain vector C, for SSE2 and NEON. A vector is one quad. */

#ifdef __aarch64__
#define VEC_FMA_LANE(i) \
    (sizeof(real) == 4 ? __builtin_fmaf(a[i], b[i], c[i]) : __builtin_fma(a[i], b[i], c[i]))
INLINE vec vec_fma(vec a, vec b, vec c) { return (vec){EACH_LANE(VEC_FMA_LANE)}; }
#else
INLINE vec vec_fma(vec a, vec b, vec c) { return a * b + c; }
#endif

INLINE vec vec_select(ivec mask, vec a, vec b)
{
#if defined __SSE2__ && defined THNN_DOUBLE
    /* If GCC 12 sees where the mask came from, it can crash for want of a 64-bit comparison. */
    __asm__("" : "+x"(mask));
#endif
    return (vec)((mask & (ivec)a) | (~mask & (ivec)b));
}
INLINE vec vec_max(vec a, vec b) { return vec_select((ivec)(a > b), a, b); }
INLINE vec vec_min(vec a, vec b) { return vec_select((ivec)(a < b), a, b); }

INLINE ints ints_max(ints a, ints b)
{
    for (int i = 0; i < 4; i++) a[i] = MAX(a[i], b[i]);
    return a;
}

INLINE ints ints_min(ints a, ints b)
{
    for (int i = 0; i < 4; i++) a[i] = MIN(a[i], b[i]);
    return a;
}

INLINE vec vec_sqrt(vec v)
{
#define VEC_SQRT_LANE(i) (sizeof(real) == 4 ? __builtin_sqrtf(v[i]) : __builtin_sqrt(v[i]))
    return (vec){EACH_LANE(VEC_SQRT_LANE)};
}

INLINE int vec_any(ivec mask)
{
    ireal any = 0;
    UNROLLED for (int i = 0; i < LANES; i++) any |= mask[i];
    return any != 0;
}

INLINE vec vec_load_first(const real *p, idx n)
{
#define VEC_LOAD_LANE(i) ((i) < n ? p[i] : 0)
    return (vec){EACH_LANE(VEC_LOAD_LANE)};
}

INLINE void vec_store_first(real *p, vec v, idx n)
{
    UNROLLED for (int i = 0; i < LANES; i++)
        if (i < n) p[i] = v[i];
}

INLINE vec vec_load_quads(const real *p, idx stride) { return vec_load(p); }
INLINE void vec_store_quads(real *p, idx stride, vec v) { vec_store(p, v); }
INLINE vec vec_gather_quads(const real *p, const idx *at) { return vec_load(p + at[0]); }

#ifdef __aarch64__
#define VEC_FMA_IS_FUSED 1
#else
#define VEC_FMA_IS_FUSED 0
#endif

#ifdef __aarch64__
/* 24 sums and four vectors of b take 28 of NEON's 32 registers. */
enum { GEMM_MR = 6, GEMM_NR = 4 * LANES };
#else
/* SSE2 needs a shuffle to broadcast an element of a, so a low and wide tile suits it. On a Xeon
 * this one ran most layers 2 to 5% faster than 6 rows by 2 vectors, 5 by 2, or 4 by 2. */
enum { GEMM_MR = 4, GEMM_NR = 3 * LANES };
#endif

INLINE unsigned vec_bits(ivec mask)
{
    unsigned bits = 0;
    UNROLLED for (int i = 0; i < LANES; i++) bits |= mask[i] & 1 << i;
    return bits;
}

INLINE vec vec_gather_pairs(const real *p, const idx *at)
{
#ifdef THNN_DOUBLE
    return vec_load(p + at[0]);
#else
    typedef double two_pairs __attribute__((vector_size(16)));
    double first, second;
    memcpy(&first, p + at[0], sizeof first);
    memcpy(&second, p + at[1], sizeof second);
    return (vec)(two_pairs){first, second};
#endif
}
