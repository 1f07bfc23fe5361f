#include "pool/norms.h"
#include "simd/partial.h"
#include "simd/vec_math.h"

enum Power { ONE, TWO, WHOLE, FRACTIONAL };

/* Runs `call`, in which POWER and SPACED are constants. */
#define WITH_POWER(kind, call)         \
    {                                  \
        const enum Power POWER = kind; \
        if (n.inner.x_step == 1) {     \
            const int SPACED = 0;      \
            call;                      \
        } else {                       \
            const int SPACED = 1;      \
            call;                      \
        }                              \
    }
#define WITH_CONSTANTS(call)                                                            \
    if (n.power == 1) WITH_POWER(ONE, call)                                             \
    else if (n.power == 2) WITH_POWER(TWO, call)                                        \
    else if (fabs(n.power) < 0x1p53 && n.power == (idx)n.power) WITH_POWER(WHOLE, call) \
    else WITH_POWER(FRACTIONAL, call)

/* Lanes beyond `count` hold something harmless. */
INLINE vec load_spaced(const real *p, idx step, idx count, const int spaced)
{
#define SPACED_LANE(i) p[(i) * step]
#define CLAMPED_LANE(i) p[MIN(i, count - 1) * step]
    if (!spaced || step == 1) return load_up_to(p, count);
    return count >= LANES ? (vec){EACH_LANE(SPACED_LANE)} : (vec){EACH_LANE(CLAMPED_LANE)};
}

INLINE void store_spaced(real *p, idx step, vec v, idx count, const int spaced)
{
    if (spaced && step > 1)
        for (idx i = 0; i < MIN(count, LANES); i++) p[i * step] = v[i];
    else
        store_up_to(p, v, count);
}

INLINE vec whole_power(vec x, idx power)
{
    if (power < 0) x = 1 / x, power = -power;
    vec y = power & 1 ? x : vec_splat(1);
    while (power >>= 1) {
        x *= x;
        if (power & 1) y *= x;
    }
    return y;
}

NOINLINE vec fractional_power(vec x, real power) { return vec_exp(vec_log(x) * power); }

/* The taps are divided by the one with the greatest term, so that no power leaves the range. */
INLINE vec norm_of(const vec *tap, idx taps, double power, const enum Power kind)
{
    vec sum = {0}, scale = vec_splat(-INFINITY);
    if (kind == ONE) {
        for (idx j = 0; j < taps; j++) sum += tap[j];
        return sum;
    }
    const real sign = kind == TWO || power > 0 ? 1 : -1;
    for (idx j = 0; j < taps; j++) scale = vec_max(vec_abs(tap[j]) * sign, scale);
    scale = vec_clamp(scale * sign, SMALLEST_NORMAL, LARGEST_FINITE);
    const vec inverse = 1 / scale;
    for (idx j = 0; j < taps; j++) {
        const vec x = tap[j] * inverse;
        sum += kind == TWO     ? x * x
               : kind == WHOLE ? whole_power(x, power)
                               : fractional_power(x, power);
    }
    if (kind == TWO) return scale * vec_sqrt(sum);
    return scale * (power == -1 ? 1 / sum : fractional_power(sum, 1 / power));
}

/* Runs the statement that follows for each vector of windows. There are `count` of them, or more
 * than LANES, from x_at in the input and y_at in the output. */
#define EACH_VECTOR_OF(n)                                                                      \
    for (idx a = 0; a < n.outer.count; a++)                                                    \
        for (idx b = 0; b < n.middle.count; b++)                                               \
            for (idx count = n.inner.count, x_at = a * n.outer.x_step + b * n.middle.x_step,   \
                     y_at = a * n.outer.y_step + b * n.middle.y_step;                          \
                 count > 0;                                                                    \
                 count -= LANES, x_at += LANES * n.inner.x_step, y_at += LANES * n.inner.y_step)

INLINE void norms_with(real *y, const real *x, const Norms n, const enum Power kind,
                       const int spaced)
{
    EACH_VECTOR_OF(n) {
        vec tap[MOST_NORM_TAPS];
        for (idx j = 0; j < n.taps; j++)
            tap[j] = load_spaced(x + x_at + j * n.tap_step, n.inner.x_step, count, spaced);
        store_spaced(y + y_at, n.inner.y_step, norm_of(tap, n.taps, n.power, kind), count, spaced);
    }
}

static void norms(real *y, const real *x, const Norms *given)
{
    const Norms n = *given;
    WITH_CONSTANTS(norms_with(y, x, n, POWER, SPACED))
}

INLINE void add_gradient_with(real *sums, const real *x, const real *g, const real *y,
                              const Norms n, const enum Power kind, const int spaced)
{
    EACH_VECTOR_OF(n) {
        const vec norm = load_spaced(y + y_at, n.inner.y_step, count, spaced);
        vec term = load_spaced(g + y_at, n.inner.y_step, count, spaced);
        if (kind != ONE) {
            const vec share = load_spaced(x + x_at, n.inner.x_step, count, spaced) / norm;
            term *= kind == TWO     ? share
                    : kind == WHOLE ? whole_power(share, n.power - 1)
                                    : fractional_power(share, n.power - 1);
        }
        term = vec_where((ivec)(norm != 0), term);
        term += load_spaced(sums + x_at, n.inner.x_step, count, spaced);
        store_spaced(sums + x_at, n.inner.x_step, term, count, spaced);
    }
}

static void add_gradient(real *sums, const real *x, const real *g, const real *y,
                         const Norms *given)
{
    const Norms n = *given;
    WITH_CONSTANTS(add_gradient_with(sums, x, g, y, n, POWER, SPACED))
}

KERNELS(NormKernels, norm_kernels) = {LANES, norms, add_gradient};
