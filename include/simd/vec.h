/* Vectors of `real` at the width of the instruction set being compiled.
 *
 * C's operators work on them, and a comparison gives an ivec of 0 and -1. The build turns
 * contraction off, so a product is fused only where the code says vec_fma. */
#ifndef THNN_VEC_H
#define THNN_VEC_H

#include <string.h>

#include "kernels.h"

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
#ifdef __clang__
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED _Pragma("GCC unroll 64")
#endif
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* A quad is 16 bytes of a vector. Shuffles within quads are the cheap ones on every CPU. */
#ifdef THNN_DOUBLE
typedef int64_t ireal;
typedef uint64_t ureal;
#define IREAL_MAX INT64_MAX
#define QUAD 2
#else
typedef int32_t ireal;
typedef uint32_t ureal;
#define IREAL_MAX INT32_MAX
#define QUAD 4
#endif
#define LANES (THNN_VECTOR_BYTES / 16 * QUAD)

typedef real vec __attribute__((vector_size(THNN_VECTOR_BYTES)));
typedef ireal ivec __attribute__((vector_size(THNN_VECTOR_BYTES)));
typedef ureal uvec __attribute__((vector_size(THNN_VECTOR_BYTES))); /* It may wrap round. */
typedef int32_t ints __attribute__((vector_size(THNN_VECTOR_BYTES))); /* It serves both dtypes. */
typedef real quad __attribute__((vector_size(16)));
typedef real unaligned_vec __attribute__((vector_size(THNN_VECTOR_BYTES), aligned(sizeof(real))));
typedef real unaligned_quad __attribute__((vector_size(16), aligned(sizeof(real))));

#define LANES_2(f) f(0), f(1)
#define LANES_4(f) LANES_2(f), f(2), f(3)
#define LANES_8(f) LANES_4(f), f(4), f(5), f(6), f(7)
#define LANES_16(f) LANES_8(f), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#if LANES == 2
#define EACH_LANE LANES_2
#elif LANES == 4
#define EACH_LANE LANES_4
#elif LANES == 8
#define EACH_LANE LANES_8
#else
#define EACH_LANE LANES_16
#endif

/* Lane i of the result is element pick(i) of a followed by b; `pick` is a macro. */
#ifdef __clang__
#define SHUFFLE(a, b, pick) __builtin_shufflevector(a, b, EACH_LANE(pick))
#else
#define SHUFFLE(a, b, pick) __builtin_shuffle(a, b, (ivec){EACH_LANE(pick)})
#endif

#define PICK_SAME(i) (i)
#define LANE_NUMBERS ((ivec){EACH_LANE(PICK_SAME)})

INLINE vec vec_splat(real x) { return x - (vec){0}; }
INLINE vec vec_load(const real *p) { return *(const unaligned_vec *)p; }
INLINE void vec_store(real *p, vec v) { *(unaligned_vec *)p = v; }
INLINE vec vec_abs(vec v) { return (vec)((ivec)v & IREAL_MAX); }

/* A comparison for vec_choose, on which & and | work. AVX-512 keeps it in a mask register, whereas
 * GCC takes vec_select's mask to a vector and back. */
#if THNN_VECTOR_BYTES < 64
typedef ivec choice;
#elif LANES == 8
typedef uint8_t choice;
#else
typedef uint16_t choice;
#endif

/* Each of these headers supplies:
 *   vec_fma(a, b, c)           a * b + c
 *   vec_max(a, b), vec_min     b where either is NaN
 *   ints_max(a, b), ints_min
 *   vec_sqrt(v)
 *   vec_select(mask, a, b)     a where the mask, a comparison's result, is set
 *   vec_any(mask)              whether any lane is set
 *   vec_load_first(p, n)       p[0..n) and then zeros, reading nothing else; 0 <= n <= LANES
 *   vec_store_first(p, v, n)   its inverse
 *   vec_load_quads(p, stride)  quad j comes from p + j * stride
 *   vec_store_quads(p, stride, v)  its inverse
 *   vec_gather_quads(p, at)    quad j comes from p + at[j * QUAD]
 *   vec_bits(mask)             bit i tells whether lane i is set
 *   vec_gather_pairs(p, at)    quad j holds p[a], p[a + 1] for each a of the QUAD / 2 offsets
 *                              from at[j * QUAD] on
 *   VEC_FMA_IS_FUSED           whether vec_fma rounds only once
 *   GEMM_MR, GEMM_NR           the GEMM's tile: 4 to 8 rows, by up to 4 vectors of columns */
#if THNN_VECTOR_BYTES == 64
#include "simd/vec_avx512.h"
#elif THNN_VECTOR_BYTES == 32
#include "simd/vec_avx2.h"
#else
#include "simd/vec_baseline.h"
#endif

#if THNN_VECTOR_BYTES < 64
INLINE choice vec_above(vec a, vec b) { return (ivec)(a > b); }
INLINE choice vec_is_nan(vec v) { return (ivec)(v != v); }
INLINE vec vec_choose(choice which, vec a, vec b) { return vec_select(which, a, b); }
#endif

/* An optimisation barrier for one value. Without it GCC recomputes the value inside a loop, or
 * hoists what depends on it, and runs out of issue slots or of registers. */
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))

/* vec_fma with its result in the register of `sum`. In an unrolled loop GCC would rather overwrite
 * a factor, and then has to move the sums back or spill them. */
INLINE vec vec_fma_in_place(vec a, vec b, vec sum)
{
#if VEC_FMA_IS_FUSED && defined __x86_64__ && !defined THNN_EMULATE_AVX512
    if (QUAD == 2) __asm__ volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    else __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return vec_fma(a, b, sum);
#endif
}

/* Keeps a loaded vector in a register. GCC would rather load it again for each use, and with
 * AVX-512 it may even copy it to the stack first. */
INLINE vec vec_held(vec v)
{
#if defined __x86_64__ && !defined THNN_EMULATE_AVX512
    __asm__("" : "+v"(v));
#endif
    return v;
}

#define PICK_EVEN(i) (2 * (i))
#define PICK_ODD(i) (2 * (i) + 1)
#define PICK_ZIP_LOW(i) ((i) / 2 + (i) % 2 * LANES)
#define PICK_ZIP_HIGH(i) (PICK_ZIP_LOW(i) + LANES / 2)
#define PICK_QUAD_LOW(i) ((i) / QUAD * QUAD + (i) % QUAD / 2 + (i) % 2 * LANES)
#define PICK_QUAD_HIGH(i) (PICK_QUAD_LOW(i) + QUAD / 2)

/* The even and the odd elements of a followed by b; the zips put them back. */
INLINE vec vec_evens(vec a, vec b) { return SHUFFLE(a, b, PICK_EVEN); }
INLINE vec vec_odds(vec a, vec b) { return SHUFFLE(a, b, PICK_ODD); }
INLINE vec vec_zip_low(vec a, vec b) { return SHUFFLE(a, b, PICK_ZIP_LOW); }
INLINE vec vec_zip_high(vec a, vec b) { return SHUFFLE(a, b, PICK_ZIP_HIGH); }

/* Transposes each QUAD x QUAD block that the QUAD vectors hold side by side. */
INLINE void vec_transpose_quads(vec v[QUAD])
{
    UNROLLED for (int round = 1; round < QUAD; round *= 2) {
        vec was[QUAD];
        UNROLLED for (int i = 0; i < QUAD; i++) was[i] = v[i];
        UNROLLED for (int i = 0; i < QUAD / 2; i++) {
            v[2 * i] = SHUFFLE(was[i], was[i + QUAD / 2], PICK_QUAD_LOW);
            v[2 * i + 1] = SHUFFLE(was[i], was[i + QUAD / 2], PICK_QUAD_HIGH);
        }
    }
}

enum { QUADS = LANES / QUAD };

#define PICK_EVEN_QUADS(i) ((i) / QUAD * 2 * QUAD + (i) % QUAD)
#define PICK_ODD_QUADS(i) (PICK_EVEN_QUADS(i) + QUAD)

/* Quad j of v[i * step] changes places with quad i of v[j * step]. */
INLINE void vec_exchange_quads(vec *v, const int step)
{
    UNROLLED for (int round = 1; round < QUADS; round *= 2) {
        vec was[QUADS];
        UNROLLED for (int i = 0; i < QUADS; i++) was[i] = v[i * step];
        UNROLLED for (int i = 0; i < QUADS / 2; i++) {
            v[i * step] = SHUFFLE(was[2 * i], was[2 * i + 1], PICK_EVEN_QUADS);
            v[(i + QUADS / 2) * step] = SHUFFLE(was[2 * i], was[2 * i + 1], PICK_ODD_QUADS);
        }
    }
}

/* Transposes a square matrix: first each block of quads, and then the blocks' places. */
INLINE void vec_transpose(vec v[LANES])
{
    UNROLLED for (int i = 0; i < LANES; i += QUAD) vec_transpose_quads(v + i);
    UNROLLED for (int i = 0; i < QUAD; i++) vec_exchange_quads(v + i, QUAD);
}

/* Reads QUAD columns of LANES rows: lane i of column[j] is p[i * stride + j]. */
INLINE void vec_load_columns(vec column[QUAD], const real *p, idx stride)
{
    UNROLLED for (int i = 0; i < QUAD; i++)
        column[i] = vec_load_quads(p + i * stride, QUAD * stride);
    vec_transpose_quads(column);
}

/* The inverse of vec_load_columns. It uses `column` up. */
INLINE void vec_store_columns(real *p, idx stride, vec column[QUAD])
{
    vec_transpose_quads(column);
    UNROLLED for (int i = 0; i < QUAD; i++)
        vec_store_quads(p + i * stride, QUAD * stride, column[i]);
}

#define PICK_QUAD_EVEN(i) ((i) / QUAD * QUAD + 2 * (i) % QUAD + (i) % QUAD / (QUAD / 2) * LANES)
#define PICK_QUAD_ODD(i) (PICK_QUAD_EVEN(i) + 1)

/* Lane i of pair[j] is p[at[i] + j]. Plain loads beat gather instructions on most CPUs. */
INLINE void vec_gather_neighbours(vec pair[2], const real *p, const idx *at)
{
    const vec a = vec_gather_pairs(p, at), b = vec_gather_pairs(p, at + QUAD / 2);
    pair[0] = SHUFFLE(a, b, PICK_QUAD_EVEN);
    pair[1] = SHUFFLE(a, b, PICK_QUAD_ODD);
}

/* The sum of a vector's quads. */
INLINE quad vec_fold(vec v)
{
    union { vec whole; quad part[LANES / QUAD]; } u = {v};
    UNROLLED for (int i = 1; i < LANES / QUAD; i++) u.part[0] += u.part[i];
    return u.part[0];
}

INLINE real vec_sum(vec v)
{
    quad q = vec_fold(v);
    return QUAD == 2 ? q[0] + q[1] : (q[0] + q[QUAD / 2]) + (q[1] + q[QUAD - 1]);
}

#endif
