#include "pointwise/cross_map.h"
#include "simd/vec_math.h"
#include "simd/partial.h"

/* Runs `call` for each vector of a strip, which starts at pixel i and has n lanes. */
#define EACH_VECTOR(call)                                    \
    {                                                        \
        idx i = 0;                                           \
        for (const idx n = LANES; i + n <= pixels; i += n) { \
            call;                                            \
        }                                                    \
        if (i < pixels) {                                    \
            const idx n = pixels - i;                        \
            call;                                            \
        }                                                    \
    }

/* The least base and the greatest sum of squares so far. They pass over NaN. */
typedef struct {
    vec least, most;
} Extremes;

#define NO_EXTREMES {vec_splat(INFINITY), vec_splat(0)}

INLINE int in_range(Extremes e, const CrossMap m)
{
    return !vec_any((ivec)(e.least < m.least) | ~(ivec)(m.k + m.factor * e.most <= m.most));
}

/* Each window is summed afresh: a running sum would carry an outlier into all later planes. */
INLINE vec base_at(const real *x, idx plane, const CrossMap m, Extremes *e, const idx n)
{
    vec sum = {0};
    for (idx c = MAX(plane - m.behind, 0); c <= MIN(plane + m.ahead, m.planes - 1); c++) {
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

INLINE void normalize_vector(real *y, const real *x, idx c, const CrossMap m, Extremes *e,
                             const idx n)
{
    const vec scale = inverse_power(base_at(x, c, m, e, n), m.beta);
    vec_store_some(y + c * m.pitch, vec_load_some(x + c * m.pitch, n) * scale, n);
}

static int normalize(real *y, const real *x, idx pixels, const CrossMap *map)
{
    const CrossMap m = *map;
    Extremes e = NO_EXTREMES;
    for (idx c = 0; c < m.planes; c++) EACH_VECTOR(normalize_vector(y + i, x + i, c, m, &e, n))
    return in_range(e, m);
}

/* The gradient through the numerator, and the term that this plane owes to its window. */
INLINE void start_vector(real *result, real *terms, const real *x, const real *g, idx c,
                         const CrossMap m, Extremes *e, const idx n)
{
    const vec base = base_at(x, c, m, e, n);
    const vec direct = vec_load_some(g + c * m.pitch, n) * inverse_power(base, m.beta);
    vec_store_some(result + c * m.pitch, direct, n);
    vec_store(terms + c * CROSS_MAP_STRIP, direct * vec_load_some(x + c * m.pitch, n) / base);
}

INLINE void finish_vector(real *result, const real *terms, const real *x, idx plane,
                          const CrossMap m, const idx n)
{
    vec sum = {0};
    for (idx c = MAX(plane - m.ahead, 0); c <= MIN(plane + m.behind, m.planes - 1); c++)
        sum += vec_load(terms + c * CROSS_MAP_STRIP);
    sum *= vec_load_some(x + plane * m.pitch, n) * (2 * m.factor * m.beta);
    result += plane * m.pitch;
    vec_store_some(result, vec_load_some(result, n) - sum, n);
}

static int gradient(real *result, real *terms, const real *x, const real *g, idx pixels,
                    const CrossMap *map)
{
    const CrossMap m = *map;
    Extremes e = NO_EXTREMES;
    for (idx c = 0; c < m.planes + m.behind; c++) {
        if (c < m.planes)
            EACH_VECTOR(start_vector(result + i, terms + i, x + i, g + i, c, m, &e, n))
        if (c >= m.behind)
            EACH_VECTOR(finish_vector(result + i, terms + i, x + i, c - m.behind, m, n))
    }
    return in_range(e, m);
}

KERNELS(CrossMapKernels, cross_map_kernels) = {normalize, gradient};
