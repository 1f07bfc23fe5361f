/* Elementary functions of a vec. Each is within 3 ulp over its whole range, denormals and
 * infinities included, and gives NaN for NaN. */
#ifndef THNN_VEC_MATH_H
#define THNN_VEC_MATH_H

#include <float.h>
#include <math.h>

#include "simd/vec.h"

/* EXP_SERIES fits (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2, and LOG_SERIES fits
 * (2 atanh(s) - 2 s) / s^3 in s^2 for |s| <= 3 - sqrt(8). Both interpolate at Chebyshev's nodes
 * and start with the highest power. Pade's approximant of exp(r) is (E + r O) / (E - r O), where E
 * and O are polynomials in r^2. LN2_HIGH is so short that its product with an exponent is exact. */
#ifdef THNN_DOUBLE
#define FRACTION_BITS 52
#define EXPONENT_BIAS 1023
#define SMALLEST_NORMAL 0x1p-1022
#define LARGEST_FINITE DBL_MAX
#define LN2_HIGH 0x1.62e42feep-1
#define EXP_SERIES \
    2.0914755325893202e-9, 2.5105312729622102e-8, 2.755727347871858e-7, 2.7557255170000887e-6, \
    2.4801587325677462e-5, 0.00019841269875002279, 0.0013888888888883711, 0.0083333333333260831, \
    0.04166666666666667, 0.16666666666666671, 0.5
#define LOG_SERIES \
    0.14616576421644386, 0.15331711346672996, 0.18182889433757516, 0.22222211130560726, \
    0.28571428626001426, 0.39999999999899447, 0.66666666666666697
#define PADE_EVEN 1. / 665280, 1. / 792, 5. / 44, 1
#define PADE_ODD 1. / 15840, 1. / 66, 0.5
#else
#define FRACTION_BITS 23
#define EXPONENT_BIAS 127
#define SMALLEST_NORMAL 0x1p-126f
#define LARGEST_FINITE FLT_MAX
#define LN2_HIGH 0x1.62e4p-1f
#define EXP_SERIES 0.00139262508, 0.00836323288, 0.0416665542, 0.166665767, 0.5
#define LOG_SERIES 0.295800462, 0.399887784, 0.66666685
#define PADE_EVEN 0.1, 1
#define PADE_ODD 1. / 120, 0.5
#endif
#define LN2 ((real)0.69314718055994531)
#define LN2_LOW ((real)(0x1.62e42feep-1 - LN2_HIGH + 1.9082149292705877e-10))

/* Adding this rounds a number to an integer, and leaves that integer in the lowest bits. */
#define ROUNDER ((real)((ureal)3 << (FRACTION_BITS - 1)))


#define POLYNOMIAL(x, ...) \
    vec_polynomial(x, (const real[]){__VA_ARGS__}, sizeof((real[]){__VA_ARGS__}) / sizeof(real))

/* Horner's rule on the even and the odd terms apart, which halves its latency. */
INLINE vec vec_polynomial(vec x, const real *c, const int terms)
{
    vec sum[2] = {vec_splat(c[0]), vec_splat(c[1])};
    UNROLLED for (int i = 2; i < terms; i++)
        sum[i % 2] = vec_fma(sum[i % 2], x * x, vec_splat(c[i]));
    return vec_fma(sum[terms % 2], x, sum[1 - terms % 2]);
}

/* v where the mask, a comparison's result, is set, and 0 elsewhere. */
INLINE vec vec_where(ivec mask, vec v) { return (vec)(mask & (ivec)v); }

INLINE vec vec_negative_abs(vec x) { return (vec)((ivec)x | ~IREAL_MAX); }

/* The magnitude of x with the sign of y. */
INLINE vec vec_copysign(vec x, vec y) { return (vec)((ivec)vec_abs(x) | ((ivec)y & ~IREAL_MAX)); }

/* NaN stays NaN. */
INLINE vec vec_clamp(vec x, real low, real high)
{
    return vec_min(vec_splat(high), vec_max(vec_splat(low), x));
}

/* 2 to the power of the lowest bits, less EXPONENT_BIAS. */
INLINE vec vec_from_exponent(uvec biased) { return (vec)(biased << FRACTION_BITS); }

/* Returns r such that exp(x) = 2^n exp(r). The lowest bits of *exponent get n + offset. */
INLINE vec vec_reduce_exp(vec x, const int offset, uvec *exponent)
{
    const vec rounded = vec_fma(x, vec_splat(1 / LN2), vec_splat(ROUNDER + offset));
    const vec n = rounded - (ROUNDER + offset);
    *exponent = (uvec)rounded;
    return vec_fma(n, vec_splat(-LN2_LOW), vec_fma(n, vec_splat(-LN2_HIGH), x));
}

/* The same, but returns p such that exp(x) = 2^n (1 + p). */
INLINE vec vec_split_exp(vec x, const int offset, uvec *exponent)
{
    const vec r = vec_reduce_exp(x, offset, exponent);
    return vec_fma(POLYNOMIAL(r, EXP_SERIES), r * r, r);
}

/* 2^n comes in two factors, since it may itself be out of range. */
INLINE vec vec_exp(vec x)
{
    const real limit = (EXPONENT_BIAS + 64) * LN2;
    uvec both;
    const vec p = vec_split_exp(vec_clamp(x, -limit, limit), 2 * EXPONENT_BIAS, &both);
    const vec first = vec_from_exponent(both >> 1);
    return vec_fma(p, first, first) * vec_from_exponent(both - (both >> 1));
}

/* A cheaper vec_exp for x <= 0. At the clamp, `scale` is exactly 0. */
INLINE vec vec_exp_of_negative(vec x)
{
    uvec exponent;
    x = vec_max(vec_splat(-(EXPONENT_BIAS + 64) * LN2), x);
    const vec p = vec_split_exp(x, EXPONENT_BIAS + 64, &exponent);
    const vec scale = vec_from_exponent(exponent);
    return vec_fma(p, scale, scale) * (real)0x1p-64;
}

/* exp(x) - 1, for x <= 0. */
INLINE vec vec_expm1_of_negative(vec x)
{
    uvec exponent;
    const vec p = vec_split_exp(vec_max(vec_splat(-64), x), EXPONENT_BIAS, &exponent);
    const vec scale = vec_from_exponent(exponent);
    return vec_fma(p, scale, scale - 1);
}

INLINE vec vec_tanh(vec x)
{
    const vec t = vec_expm1_of_negative(vec_negative_abs(x + x));
    return vec_copysign(t / (t + 2), x);
}

/* 1 / (1 + exp(-x)). The exponential is a quotient, whose division merges with the sigmoid's own.
 * Both terms are scaled by 2^-64, to stay finite where the result is denormal. */
INLINE vec vec_sigmoid(vec x)
{
    uvec exponent;
    x = vec_clamp(-x, -40, (EXPONENT_BIAS + 63) * LN2);
    const vec r = vec_reduce_exp(x, EXPONENT_BIAS - 64, &exponent);
    const vec even = POLYNOMIAL(r * r, PADE_EVEN), odd = POLYNOMIAL(r * r, PADE_ODD);
    const vec above = vec_fma(r, odd, even);
    const vec below = (vec)((uvec)vec_fma(-r, odd, even) - ((ureal)64 << FRACTION_BITS));
    return below / vec_fma(vec_from_exponent(exponent), above, below);
}

/* log(1 + f), for 1 + f between sqrt(1/2) and sqrt(2). */
INLINE vec vec_log1p_near_zero(vec f)
{
    const vec s = f / (f + 2), z = s * s;
    return vec_fma(s, vec_fma(POLYNOMIAL(z, LOG_SERIES), z, -f), f);
}

/* Returns m between sqrt(1/2) and sqrt(2) such that x = 2^n m, for a normal x above 0. */
INLINE vec vec_split_log(vec x, vec *n)
{
    const uvec one = (uvec)vec_splat(1), lowest = (uvec)vec_splat(0.70710678118654752);
    const uvec exponent = ((uvec)x + (one - lowest)) >> FRACTION_BITS;
    *n = (vec)(exponent | (uvec)vec_splat(ROUNDER)) - (ROUNDER + EXPONENT_BIAS);
    return (vec)((uvec)x + one - (exponent << FRACTION_BITS));
}

INLINE vec vec_log(vec x)
{
    const ivec denormal = (ivec)(x < SMALLEST_NORMAL);
    vec n;
    const vec m = vec_split_log(vec_select(denormal, x * (real)0x1p64, x), &n);
    n -= vec_where(denormal, vec_splat(64));
    const vec low = vec_fma(n, vec_splat(LN2_LOW), vec_log1p_near_zero(m - 1));
    const vec y = vec_fma(n, vec_splat(LN2_HIGH), low);
    const vec special = vec_select((ivec)(x == 0), vec_splat(-INFINITY), (vec)((ivec)x | (x < 0)));
    return vec_select((ivec)((x > 0) & (x < INFINITY)), y, special);
}

/* log(1 + exp(x)). With e above sqrt(2) - 1, log(1 + e) is ln(2) + log(1 + (e - 1) / 2). */
INLINE vec vec_softplus(vec x)
{
    const vec e = vec_exp_of_negative(vec_negative_abs(x));
    const ivec high = (ivec)(e > (real)0.41421356);
    const vec f = vec_select(high, vec_fma(e, vec_splat(0.5), vec_splat(-0.5)), e);
    return vec_max((vec){0}, x) + (vec_where(high, vec_splat(LN2)) + vec_log1p_near_zero(f));
}

#endif
