#include "pointwise/losses.h"

#include "simd/vec_math.h"
#include "simd/summation.h"

#define ZERO ((vec){0})
#define BCE_EPSILON ((real)1e-12)

/* v, or NaN where x is. */
INLINE vec or_nan(vec v, vec x) { return (vec)((ivec)v | (x != x)); }

INLINE vec log_of_normal(vec x)
{
    vec n;
    const vec m = vec_split_log(x, &n);
    return vec_fma(n, vec_splat(LN2), vec_log1p_near_zero(m - 1));
}

/* log(a + e) is log(a) + e for a near 1, so each logarithm gets back its argument's rounding
 * error. Elsewhere that correction is negligible. An x outside [0, 1] gives NaN. */
INLINE vec cross_entropy(vec x, vec t)
{
    const vec yes = x + BCE_EPSILON, no = (1 - x) + BCE_EPSILON;
    const vec log_yes = log_of_normal(yes) + ((x - yes) + BCE_EPSILON);
    const vec log_no = log_of_normal(no) + (((1 - no) - x) + BCE_EPSILON);
    return (vec)((ivec)vec_fma(t - 1, log_no, -t * log_yes) | ~((x >= 0) & (x <= 1)));
}

INLINE vec huber(vec distance)
{
    const vec inner = vec_min(vec_splat(1), distance);
    return inner * vec_fma(inner, vec_splat(-0.5), distance);
}

INLINE vec formula(const PointwiseLoss loss, vec x, vec t, real margin)
{
    switch (loss) {
    case ABS_LOSS: return vec_abs(x - t);
    case BCE_LOSS: return cross_entropy(x, t);
    case KL_LOSS: return vec_where(~(t <= 0), t * (vec_log(t) - x));
    case L1_LOSS: return vec_abs(x);
    case MARGIN_LOSS: return vec_max(ZERO, margin - x * t);
    case MSE_LOSS: return (x - t) * (x - t);
    case SMOOTH_L1_LOSS: return huber(vec_abs(x - t));
    default: return vec_softplus(-x * t);
    }
}

INLINE vec derivative(const PointwiseLoss loss, vec x, vec t, real margin)
{
    const vec one = vec_splat(1);
    switch (loss) {
    case ABS_LOSS: return vec_select(x >= t, one, vec_select(x < t, -one, x - t));
    case BCE_LOSS: return (x - t) / (((1 - x) + BCE_EPSILON) * (x + BCE_EPSILON));
    case KL_LOSS: return vec_where(~(t <= 0), -t);
    case L1_LOSS: return vec_select(vec_abs(x) > 0, vec_copysign(one, x), x);
    case MARGIN_LOSS: return or_nan(vec_where(x * t < margin, -t), x * t);
    case MSE_LOSS: return 2 * (x - t);
    case SMOOTH_L1_LOSS: return vec_clamp(x - t, -1, 1);
    default: return -t * vec_sigmoid(-x * t);
    }
}

INLINE vec evaluate(const PointwiseLoss loss, const int derive, const LossOperands *o, idx first,
                    idx i, const idx n)
{
    const vec x = vec_load_some(o->x + first + i, n), t = vec_load_some(o->target + first + i, n);
    const vec y = derive ? derivative(loss, x, t, o->margin) : formula(loss, x, t, o->margin);
    return loss == BCE_LOSS && o->weights ? y * vec_load_some(o->weights + first + i, n) : y;
}

INLINE void store_gradient(const PointwiseLoss loss, const LossOperands *o, idx i, const idx n)
{
    vec_store_some(o->gradient + i, o->scale * evaluate(loss, 1, o, 0, i, n), n);
}

INLINE void differentiate(const PointwiseLoss loss, const LossOperands o, idx i, idx stop)
{
    enum { AHEAD = 2048 / sizeof(real) };
    const idx head = before_aligned(o.gradient + i, stop - i);
    if (head) store_gradient(loss, &o, i, head);
    for (i += head; i + 2 * LANES <= stop; i += 2 * LANES) {
        __builtin_prefetch(o.x + i + AHEAD);
        __builtin_prefetch(o.gradient + i + AHEAD, 1);
        store_gradient(loss, &o, i, LANES), store_gradient(loss, &o, i + LANES, LANES);
    }
    for (; i < stop; i += LANES) store_gradient(loss, &o, i, MIN(LANES, stop - i));
}

/* A cheap formula needs several chains of additions to hide their latency. */
#define EACH_LOSS(f) \
    f(ABS_LOSS, 4) f(BCE_LOSS, 1) f(KL_LOSS, 1) f(L1_LOSS, 4) f(MARGIN_LOSS, 4) f(MSE_LOSS, 4) \
    f(SMOOTH_L1_LOSS, 4) f(SOFT_MARGIN_LOSS, 1)

#define DEFINE_LOSS(loss, chains)                                                      \
    static double sum_##loss(const LossOperands *operands, idx first, idx end)         \
    {                                                                                  \
        const LossOperands o = *operands;                                              \
        double total;                                                                  \
        SUM_VECTORS(total, end - first, chains, evaluate, loss, 0, &o, first);         \
        return total;                                                                  \
    }                                                                                  \
    static void differentiate_##loss(const LossOperands *operands, idx first, idx end) \
    {                                                                                  \
        differentiate(loss, *operands, first, end);                                    \
    }
EACH_LOSS(DEFINE_LOSS)

INLINE vec hinge(const Hinges *h, idx i, const idx n)
{
    const vec z = vec_max(ZERO, (vec_load_some(h->x + i, n) - h->label) + h->margin);
    if (h->listed) return vec_where(vec_load_some(h->listed + i, n) == 0, z);
    if ((uint64_t)(h->skipped - i) >= LANES) return z;
    return vec_where(LANE_NUMBERS != (ireal)(h->skipped - i), z);
}

INLINE vec hinge_term(const Hinges *h, idx i, const idx n)
{
    const vec z = hinge(h, i, n);
    return h->squared ? z * z : z;
}

static double sum_hinges(const Hinges *hinges)
{
    const Hinges h = *hinges;
    double total;
    SUM_VECTORS(total, h.length, 2, hinge_term, &h);
    return total;
}

INLINE vec hinge_slope(const Hinges *h, real *gradient, int add, real scale, idx i, const idx n)
{
    const vec z = hinge(h, i, n);
    const vec slope = h->squared ? z + z : vec_select(z > 0, vec_splat(1), z);
    vec_store_some(gradient + i, scale * (add ? slope + vec_load_some(gradient + i, n) : slope), n);
    return slope;
}

static double differentiate_hinges(const Hinges *hinges, real *gradient, int add, real scale)
{
    const Hinges h = *hinges;
    double total;
    SUM_VECTORS(total, h.length, 2, hinge_slope, &h, gradient, add, scale);
    return total;
}

#define SUM_ENTRY(loss, chains) [loss] = sum_##loss,
#define DIFFERENTIATE_ENTRY(loss, chains) [loss] = differentiate_##loss,
KERNELS(LossKernels, loss_kernels) = {
    {EACH_LOSS(SUM_ENTRY)}, {EACH_LOSS(DIFFERENTIATE_ENTRY)}, sum_hinges, differentiate_hinges};
