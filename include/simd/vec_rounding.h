/* Rounding to an integer, and the functions that build on it: sine, cosine and powers. Each gives
 * what C's function of that name gives for NaN, infinities and zeros. */
#ifndef THNN_VEC_ROUNDING_H
#define THNN_VEC_ROUNDING_H

#include "simd/vec_math.h"

/* The first three of PI_PARTS are so short that their product with a multiple of 1 / 2 is exact, as
 * far as LARGEST_REDUCED needs it. SINE_SERIES is Taylor's for sin(r) / r in r^2. */
#define SINE_SERIES_END \
    1. / 6227020800, -1. / 39916800, 1. / 362880, -1. / 5040, 1. / 120, -1. / 6, 1
#ifdef THNN_DOUBLE
#define PI_PARTS 0x1.921fb544p+1, 0x1.0b4611a6p-33, 0x1.3198a2ep-68, 0x1.b839a252049c1p-103
#define LARGEST_REDUCED 3e6
#define SINE_SERIES \
    1 / 51090942171709440000., -1 / 121645100408832000., 1 / 355687428096000., \
    -1 / 1307674368000., SINE_SERIES_END
#else
#define PI_PARTS 0x1.92p+1, 0x1.fb4p-11, 0x1.444p-23, 0x1.68c234p-38
#define LARGEST_REDUCED 6e3f
#define SINE_SERIES SINE_SERIES_END
#endif

/* Halves go to the even neighbour. */
INLINE vec vec_rint(vec x)
{
    const real whole = (ureal)1 << FRACTION_BITS; /* No number from here on has a fraction. */
    const vec a = vec_abs(x);
    return vec_select((ivec)(a < whole), vec_copysign((a + whole) - whole, x), x);
}

INLINE vec vec_floor(vec x)
{
    const vec nearest = vec_rint(x);
    return nearest - vec_where((ivec)(nearest > x), vec_splat(1));
}

INLINE vec vec_ceil(vec x) { return -vec_floor(-x); }

/* Replaces the lanes whose x is too large for vec_sine's reduction. */
NOINLINE __attribute__((unused, cold)) void mend_sines(vec *y, const vec *x, int cosine)
{
    for (int i = 0; i < LANES; i++)
        if (fabs((*x)[i]) > LARGEST_REDUCED) (*y)[i] = cosine ? cos((*x)[i]) : sin((*x)[i]);
}

/* The sine or the cosine within 4 ulp, as (-1)^k sin(x - (k - cosine / 2) pi). */
INLINE vec vec_sine(vec x, const int cosine)
{
    const real parts[] = {PI_PARTS}, shift = cosine * (real)0.5;
    const vec rounded = vec_fma(x, vec_splat(0.31830988618379067), vec_splat(shift)) + ROUNDER;
    const vec n = (rounded - ROUNDER) - shift;
    vec r = x;
    UNROLLED for (int i = 0; i < 4; i++) r = vec_fma(n, vec_splat(-parts[i]), r);
    const vec sine = vec_clamp(r * POLYNOMIAL(r * r, SINE_SERIES), -1, 1);
    vec y = (vec)((uvec)sine ^ (uvec)rounded << (8 * sizeof(real) - 1));
    if (vec_any((ivec)(vec_abs(x) > LARGEST_REDUCED))) mend_sines(&y, &x, cosine);
    return y;
}

/* a b - product, where that is a b rounded. Without a fused multiply-add, the halves of a and b
 * give partial products that are exact or negligible, as in Dekker's method. */
INLINE vec vec_product_error(vec a, vec b, vec product)
{
    if (VEC_FMA_IS_FUSED) return vec_fma(a, b, -product);
    const ureal upper = ~(ureal)0 << (FRACTION_BITS / 2 + 1);
    const vec a1 = (vec)((uvec)a & upper), a2 = a - a1, b1 = (vec)((uvec)b & upper), b2 = b - b1;
    return (((a1 * b1 - product) + a1 * b2) + a2 * b1) + a2 * b2;
}

/* log(x) is the result plus *low, to about 5 more bits than vec_log has, for 0 < x < inf. */
INLINE vec vec_long_log(vec x, vec *low)
{
    const ivec denormal = (ivec)(x < SMALLEST_NORMAL);
    vec n;
    const vec f = vec_split_log(vec_select(denormal, x * (real)0x1p64, x), &n) - 1;
    n -= vec_where(denormal, vec_splat(64));
    /* log(1 + f) = 2 atanh(s), where s + rest = f / (2 + f). */
    const vec s = f / (f + 2), z = s * s, twice = s + s, product = s * f;
    const vec rest = (((f - twice) - product) - vec_product_error(s, f, product)) / (f + 2);
    const vec whole = n * LN2_HIGH, head = whole + twice;
    vec tail = vec_fma(s * z, POLYNOMIAL(z, LOG_SERIES), (rest + rest) * (1 + z));
    tail = vec_fma(n, vec_splat(LN2_LOW), tail + ((whole - head) + twice));
    const vec high = head + tail;
    *low = (head - high) + tail;
    return high;
}

/* Within 4 ulp, plus one for each factor of 2^16 by which the result differs from 1. */
INLINE vec vec_pow(vec x, vec y)
{
    const vec a = vec_abs(x), one = vec_splat(1);
    const ivec usual = (ivec)((a > 0) & (a < INFINITY));
    vec low;
    const vec high = vec_select(usual, vec_long_log(a, &low), (a - 1) * INFINITY), t = y * high;
    const vec rest = vec_fma(y, low, vec_product_error(y, high, t));
    vec power = vec_exp(t) * (1 + vec_where((ivec)(vec_abs(t) < 2 * EXPONENT_BIAS), rest));
    power = vec_select((ivec)((y == 0) | (x == 1) | ((a == 1) & (y == y))), one, power);
    const ivec whole = (ivec)(vec_rint(y) == y), odd = whole & (ivec)(vec_rint(y / 2) != y / 2);
    return (vec)((ivec)power | (odd & (ivec)x & ~IREAL_MAX) | (usual & ~whole & (ivec)(x < 0)));
}

#endif
