/* The smooth activations of modern networks. Each is within 4 ulp, or else within 2e-7 in float32
 * and 1e-15 in float64. So unlike those of vec_math.h, they give up the relative accuracy of tiny
 * results for speed. Each reaches its limit at an infinity, and gives NaN for NaN. */
#ifndef THNN_VEC_ACTIVATIONS_H
#define THNN_VEC_ACTIVATIONS_H

#include "simd/vec_math.h"

/* The series start with the highest power. They are weighted fits of:
 *   EXP2_SERIES  (2^r - 1) / r for |r| <= 1 / 2
 *   ERF_SERIES   erf(x) / x - 1 in x^2 for |x| <= 1
 *   TAIL_SERIES  in float32, log2(erfc(a / sqrt(2))) / a for a <= 7; in float64,
 *                (erfc(a / sqrt(2)) exp(a^2 / 2) - 1) / (2 t) in t = a / (a + 5) for a <= 9
 * At TAIL_END and at GELU_TANH_START, the power of 2 in the formula is just out of range. */
#ifdef THNN_DOUBLE
#define EXP2_SERIES \
    4.456675463639861e-10, 7.073902135694472e-09, 1.0178051192117847e-07, 1.3215434544689183e-06, \
    1.5252733856295574e-05, 0.00015403530458701895, 0.001333355814639035, 0.00961812910759275, \
    0.0555041086648217, 0.24022650695910136, 0.6931471805599453
#define ERF_SERIES \
    -7.798543850549947e-10, 1.3721520406351094e-08, -1.6208829856810202e-07, \
    1.6447471190594618e-06, -1.4924740785377576e-05, 0.00012055295112667001, \
    -0.0008548325982543225, 0.005223977607269946, -0.026866170643256995, 0.1128379167094513, \
    -0.37612638903183543, 0.12837916709551256
#define TAIL_SERIES \
    0.015895508677006995, -0.06166822882578492, 0.053529316035843384, 0.07447289274941482, \
    -0.06837219136979988, -0.3161815093976191, 0.45234576618011746, 0.8498617842733539, \
    -3.5932552599646534, 5.950003484877199, -6.117306416975944, 4.255288597968134, \
    -1.9947114020070416
#define TAIL_END 37.6403
#define GELU_TANH_START -21.1598
#else
#define EXP2_SERIES 0.00132647499, 0.00967152063, 0.0555073376, 0.24022242, 0.693146978
#define ERF_SERIES \
    7.85377249e-05, -0.000801016915, 0.00518832518, -0.0268538108, 0.112835851, -0.376126258, \
    0.128379166
#define TAIL_SERIES \
    2.7369798e-05, -0.000717590554, 0.00790537539, -0.0531312251, -0.458987483, -1.15112996
#define TAIL_END 13.764
#define GELU_TANH_START -10.0610
#endif
#define LOG2_E 1.4426950408889634

/* 2^(u v + offset) is the result times *scale. The exponent must round to a number between
 * -EXPONENT_BIAS, where the scale is 0, and EXPONENT_BIAS + 1, where it is infinite. */
INLINE vec vec_split_exp2(vec u, vec v, const int offset, vec *scale)
{
    const vec rounder = vec_splat(ROUNDER + (EXPONENT_BIAS + offset));
    const vec rounded = vec_fma(u, v, rounder), r = vec_fma(u, v, rounder - rounded);
    *scale = vec_from_exponent((uvec)rounded);
    return POLYNOMIAL(r, EXP2_SERIES, 1);
}

/* The chance that a standard normal variable exceeds a, for 0 <= a <= TAIL_END. */
INLINE vec vec_normal_tail(vec a)
{
    vec scale;
#ifdef THNN_DOUBLE
    const vec fraction = vec_split_exp2(a, a * (-LOG2_E / 2), -1, &scale);
    return 2 * POLYNOMIAL(a / (a + 5), TAIL_SERIES, 0.5) * fraction * scale;
#else
    const vec fraction = vec_split_exp2(a, POLYNOMIAL(a, TAIL_SERIES), -1, &scale);
    return fraction * scale;
#endif
}

INLINE vec vec_erf(vec x)
{
    const vec a = vec_min(vec_splat(TAIL_END), vec_abs(x) * (real)1.4142135623730951);
    const vec far = vec_copysign(vec_fma(vec_normal_tail(a), vec_splat(-2), vec_splat(1)), x);
    return vec_select((ivec)(vec_abs(x) < 1), vec_fma(POLYNOMIAL(x * x, ERF_SERIES), x, x), far);
}

/* x (1 + erf(x / sqrt(2))) / 2. */
INLINE vec vec_gelu(vec x)
{
    const vec a = vec_min(vec_splat(TAIL_END), vec_abs(x));
    return vec_fma(-a, vec_normal_tail(a), vec_max((vec){0}, x));
}

/* x / (1 + 2^(u v)). */
INLINE vec vec_gated(vec x, vec u, vec v)
{
    vec scale;
    const vec fraction = vec_split_exp2(u, v, 0, &scale);
    return x / vec_fma(fraction, scale, vec_splat(1));
}

/* x sigmoid(x). */
INLINE vec vec_silu(vec x)
{
    x = vec_max(vec_splat(-(EXPONENT_BIAS + 1) * LN2), x);
    return vec_gated(x, vec_min(vec_splat(40), x), vec_splat(-LOG2_E));
}

/* x (1 + tanh(z)) / 2 = x sigmoid(2 z), where z = sqrt(2 / pi) (x + 0.044715 x^3). */
INLINE vec vec_gelu_tanh(vec x)
{
    const double factor = -2 * 0.79788456080286536 * LOG2_E;
    x = vec_max(vec_splat(GELU_TANH_START), x);
    const vec u = vec_min(vec_splat(8), x);
    return vec_gated(x, u, vec_fma(u * u, vec_splat(0.044715 * factor), vec_splat(factor)));
}

/* x tanh(log(1 + e)) = x n / (n + 2), where e = exp(x) and n = e (e + 2). */
INLINE vec vec_mish(vec x)
{
    vec scale;
    x = vec_max(vec_splat(-EXPONENT_BIAS * LN2), x);
    const vec fraction = vec_split_exp2(vec_min(vec_splat(20), x), vec_splat(LOG2_E), 0, &scale);
    const vec e = fraction * scale, n = e * (e + 2);
    return x * (n / (n + 2));
}

/* x clip(x / 6 + 1 / 2, 0, 1). */
INLINE vec vec_hard_swish(vec x)
{
    x = vec_max(vec_splat(-3), x);
    return x * (vec_min(vec_splat(6), x + 3) * (real)(1. / 6));
}

#endif
