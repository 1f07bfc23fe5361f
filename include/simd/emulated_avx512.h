/* The intrinsics that vec_avx512.h uses, made from AVX2 instructions by SIMDe, for tests on a CPU
 * without AVX-512. Only the parts of SIMDe that are needed are included, to shorten the build. */
#if !__has_include(<simde/x86/avx512.h>)
#error "THNN_CY_EMULATE_AVX512 needs the headers of SIMDe, such as Debian's libsimde-dev"
#endif

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/setzero.h> /* SIMDe 0.7.4's insert.h needs this before it. */

#include <simde/x86/avx512/blend.h>
#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/cmp.h>
#include <simde/x86/avx512/extract.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/insert.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mov_mask.h>
#include <simde/x86/avx512/sqrt.h>

/* A masked load or store must not touch the memory of the lanes that are masked off. SIMDe 0.7.4
 * lacks these intrinsics, and those of 0.8.2 read and write the whole vector. */
NOINLINE vec load_masked(unsigned mask, const real *p)
{
    vec v = {0};
    for (int i = 0; i < LANES; i++)
        if (mask >> i & 1) v[i] = p[i];
    return v;
}

NOINLINE void store_masked(real *p, unsigned mask, vec v)
{
    for (int i = 0; i < LANES; i++)
        if (mask >> i & 1) p[i] = v[i];
}

#define _mm512_maskz_loadu_ps load_masked
#define _mm512_maskz_loadu_pd load_masked
#define _mm512_mask_storeu_ps store_masked
#define _mm512_mask_storeu_pd store_masked
