#include "pointwise/lrn.h"
#include "simd/vec_math.h"
#include "simd/partial.h"

/* Runs `call` for each vector of a strip, which starts at pixel i and has n lanes. */
#define EACH_VECTOR(call)                                        \
    {                                                            \
        idx i = 0;                                               \
        for (const idx n = LANES; i + n <= pixels; i += n) call; \
        const idx n = pixels - i;                                \
        if (n) call;                                             \
    }

/* The least base and the greatest sum of squares so far. NaN is ignored. */
typedef struct {
    vec least, most;
} BaseRange;

#define EMPTY_RANGE {vec_splat(INFINITY), vec_splat(0)}

INLINE int in_range(BaseRange e, const LRN m)
{
    return !vec_any((ivec)(e.least < m.least) | ~(ivec)(m.k + m.factor * e.most <= m.most));
}

/* Each window is summed afresh, since a running sum would never recover from an outlier. */
INLINE vec base_at(const real *x, idx channel, const LRN m, BaseRange *e, const idx n)
{
    vec sum = {0};
    for (idx c = MAX(channel - m.behind, 0); c <= MIN(channel + m.ahead, m.channels - 1); c++) {
        const vec v = vec_load_some(x + c * m.pitch, n);
        sum = vec_fma(v, v, sum);
    }
    const vec base = m.k + m.factor * sum;
    const vec inside = n == LANES ? base : vec_select(LANE_NUMBERS < (ireal)n, base, e->least);
    e->least = vec_min(inside, e->least);
    e->most = vec_max(sum, e->most);
    return base;
}

INLINE vec inverse_power(vec base, real beta)
{
    if (beta == (real)0.75) {
        const vec root = vec_sqrt(base);
        return 1 / (root * vec_sqrt(root));
    }
    return beta == 0 ? vec_splat(1) : vec_exp(vec_log(base) * -beta);
}

INLINE void forward_vector(real *y, const real *x, idx c, const LRN m, BaseRange *e, const idx n)
{
    const vec scale = inverse_power(base_at(x, c, m, e, n), m.beta);
    vec_store_some(y + c * m.y_pitch, vec_load_some(x + c * m.pitch, n) * scale, n);
}

static int forward(real *y, const real *x, idx pixels, const LRN *layer)
{
    const LRN m = *layer;
    BaseRange e = EMPTY_RANGE;
    for (idx c = 0; c < m.channels; c++) EACH_VECTOR(forward_vector(y + i, x + i, c, m, &e, n))
    return in_range(e, m);
}

/* A pixel is taken as a planar strip of one window, whose planes lie one element apart. */
static int forward_pixels(real *y, idx y_step, const real *x, idx x_step, idx count,
                          const LRN *layer)
{
    LRN m = *layer;
    BaseRange e = EMPTY_RANGE;
    const idx pixels = m.channels;
    m.channels = m.behind + 1 + m.ahead, m.pitch = 1, m.y_pitch = 0;
    for (x -= m.behind; count--; x += x_step, y += y_step)
        EACH_VECTOR(forward_vector(y + i, x + i, m.behind, m, &e, n))
    return in_range(e, m);
}

/* Stores the direct part of the gradient, g * base^-beta, and the term g * x * base^(-beta - 1)
 * that this channel contributes to every channel in its window. */
INLINE void direct_gradient(real *result, real *terms, const real *x, const real *g, idx c,
                            const LRN m, BaseRange *e, const idx n)
{
    const vec base = base_at(x, c, m, e, n);
    const vec direct = vec_load_some(g + c * m.pitch, n) * inverse_power(base, m.beta);
    vec_store_some(result + c * m.y_pitch, direct, n);
    vec_store(terms + c * LRN_STRIP, direct * vec_load_some(x + c * m.pitch, n) / base);
}

/* Subtracts 2 factor beta x times the terms of all the windows that hold this channel. */
INLINE void window_gradient(real *result, const real *terms, const real *x, idx channel,
                            const LRN m, const idx n)
{
    vec sum = {0};
    for (idx c = MAX(channel - m.ahead, 0); c <= MIN(channel + m.behind, m.channels - 1); c++)
        sum += vec_load(terms + c * LRN_STRIP);
    sum *= vec_load_some(x + channel * m.pitch, n) * (2 * m.factor * m.beta);
    result += channel * m.y_pitch;
    vec_store_some(result, vec_load_some(result, n) - sum, n);
}

static int backward(real *result, real *terms, const real *x, const real *g, idx pixels,
                    const LRN *layer)
{
    const LRN m = *layer;
    BaseRange e = EMPTY_RANGE;
    for (idx c = 0; c < m.channels + m.behind; c++) {
        if (c < m.channels)
            EACH_VECTOR(direct_gradient(result + i, terms + i, x + i, g + i, c, m, &e, n))
        if (c >= m.behind)
            EACH_VECTOR(window_gradient(result + i, terms + i, x + i, c - m.behind, m, n))
    }
    return in_range(e, m);
}

KERNELS(LRNKernels, lrn_kernels) = {forward, forward_pixels, backward};
