#include "pointwise/formulas.h"
#include "simd/vec_math.h"
#include "simd/partial.h"

#define WHERE(condition, a, b) vec_select((ivec)(condition), a, b)
#define UNLESS(condition, a) vec_where(~(ivec)(condition), a)

/* Block k of an array that has `blocks` of them in a row. An array with 0 serves every row. */
#define AT(k, blocks) ((row * (blocks) + (k)) * o->width + column)
#define GET(array, k, blocks) vec_load_some(o->read[array] + AT(k, blocks), n)
#define PUT(array, k, blocks, v) vec_store_some(o->written[array] + AT(k, blocks), v, n)

/* Does the n elements from `column` on: at most a vector, or else two whole ones. */
typedef void (*Step)(const Operands *o, idx row, idx column, idx n);

/* The one loop. A long row starts with the part of a vector that aligns its stores. */
INLINE void traverse(const Step step, const idx most, const Operands *operands, idx top, idx bottom,
                     idx left, idx right)
{
    const Operands copy = *operands, *o = &copy; /* which no store can change */
    for (idx row = top; row < bottom; row++) {
        idx column = left, part = 0;
        if (right - left >= 32 * LANES)
            part = -((uintptr_t)(o->written[0] + AT(0, 1)) / sizeof(real)) % LANES;
        do {
            if (part) step(o, row, column, part);
            for (column += part; column <= right - most; column += most) step(o, row, column, most);
            if (most > LANES && column <= right - LANES) {
                step(o, row, column, LANES);
                column += LANES;
            }
        } while ((part = (right - column) & (LANES - 1)));
    }
}

/* Declares a formula, whose body follows and does up to `most` elements. */
#define FORMULA_OF(name, most)                                                    \
    INLINE void name##_step(const Operands *o, idx row, idx column, const idx n); \
    static void name(const Operands *o, idx top, idx bottom, idx left, idx right) \
    {                                                                             \
        traverse(name##_step, most, o, top, bottom, left, right);                 \
    }                                                                             \
    INLINE void name##_step(const Operands *o, idx row, idx column, const idx n)
#define FORMULA(name) FORMULA_OF(name, LANES)

/* One output from x, which is the input or else the output, g, and the scalars a and b. Going
 * forward, g is x. Two vectors at a time hide more of an exponential's latency. */
#define ACTIVATION(name, result)                                                    \
    INLINE vec name##_of(const Operands *o, idx row, idx column, const idx n)       \
    {                                                                               \
        __attribute__((unused)) const vec x = GET(0, 0, 1), g = GET(1, 0, 1),       \
                                          a = vec_splat(o->a), b = vec_splat(o->b); \
        return result;                                                              \
    }                                                                               \
    FORMULA_OF(name, 2 * LANES)                                                     \
    {                                                                               \
        if (n <= LANES) {                                                           \
            PUT(0, 0, 1, name##_of(o, row, column, n));                             \
            return;                                                                 \
        }                                                                           \
        const vec first = name##_of(o, row, column, LANES);                         \
        const vec second = name##_of(o, row, column + LANES, LANES);                \
        vec_store(o->written[0] + AT(0, 1), first);                                 \
        vec_store(o->written[0] + AT(0, 1) + LANES, second);                        \
    }

INLINE vec sigmoid_slope(vec y) { return y * (1 - y); }
INLINE vec tanh_slope(vec y) { return (1 - y) * (1 + y); }
INLINE vec leak(vec x, vec g, vec slope) { return WHERE(x > 0, g, g * slope); }

ACTIVATION(absolute, vec_abs(x))
ACTIVATION(absolute_gradient, WHERE(x >= 0, g, -g))
ACTIVATION(square, x * x)
ACTIVATION(square_gradient, 2 * (x * g))
ACTIVATION(root, vec_sqrt(x + a))
ACTIVATION(root_gradient, UNLESS(x == 0, g / (x + x)))
ACTIVATION(sigmoid, vec_sigmoid(x))
ACTIVATION(sigmoid_gradient, g * sigmoid_slope(x))
ACTIVATION(tangent, vec_tanh(x))
ACTIVATION(tangent_gradient, g * tanh_slope(x))
ACTIVATION(log_sigmoid, -vec_softplus(-x))
ACTIVATION(log_sigmoid_gradient, g * vec_sigmoid(-x))
ACTIVATION(softplus, WHERE(a * x > b, x, vec_softplus(a * x) * (1 / a)))
ACTIVATION(softplus_gradient, WHERE(a * x > b, g, g * vec_sigmoid(a * x)))
ACTIVATION(elu, WHERE(x > 0, x, a * vec_expm1_of_negative(vec_negative_abs(x))))
ACTIVATION(elu_gradient, leak(x, g, x + a))
ACTIVATION(leaky, leak(x, g, a))
ACTIVATION(threshold, WHERE(x <= a, b, x))
ACTIVATION(threshold_gradient, UNLESS(x <= a, g))
ACTIVATION(clip, vec_min(b, vec_max(a, x)))
ACTIVATION(clip_gradient, UNLESS((x <= a) | (x >= b), g))
ACTIVATION(shrink, UNLESS(vec_abs(x) <= a, g))
ACTIVATION(soft_shrink, UNLESS(vec_abs(x) <= a, x - vec_copysign(a, x)))
ACTIVATION(product, x * g)

/* x, g and the slopes of the planes, which are the rows in turn or else the columns. */
ACTIVATION(leaky_by_row, leak(x, g, vec_splat(o->read[2][row % o->planes])))
ACTIVATION(leaky_by_column, leak(x, g, GET(2, 0, 0)))

/* Draws from [0, 1) that depend only on the seed and the element's position, so that threads can
 * share the work in any way. The hash is the finaliser of SplitMix64 or, for floats, of
 * MurmurHash3, with more of the seed mixed in halfway. */
INLINE vec uniform(const uint64_t seed[2], uint64_t position)
{
    const uvec low = (uvec)LANE_NUMBERS + (ureal)position;
    uvec z = low * (ureal)0x9e3779b97f4a7c15 + (ureal)seed[0];
#ifdef THNN_DOUBLE
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9 ^ seed[1];
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    z ^= z >> 31;
#else
    const uvec high = (ureal)(position >> 32) - (uvec)(low < (ureal)position);
    z = (z ^ z >> 16) * 0x85ebca6b ^ (high * (ureal)(seed[1] >> 32 | 1) + (ureal)seed[1]);
    z = (z ^ z >> 13) * 0xc2b2ae35;
    z ^= z >> 16;
#endif
    return (vec)(z >> (8 * sizeof(real) - FRACTION_BITS) | (uvec)vec_splat(1)) - 1;
}

/* x -> y, noise. The noise lies in [a, b]. */
FORMULA(random_leaky)
{
    const vec x = GET(0, 0, 1), a = vec_splat(o->a), b = vec_splat(o->b);
    const vec draw = vec_min(b, vec_fma(uniform(o->seed, AT(0, 1)), b - a, a));
    const vec noise = WHERE(x > 0, vec_splat(1), draw);
    PUT(0, 0, 1, x * noise);
    PUT(1, 0, 1, noise);
}

/* [value, gate] -> y */
FORMULA(gated) { PUT(0, 0, 1, GET(0, 0, 2) * vec_sigmoid(GET(0, 1, 2))); }

/* [value, gate], g -> their gradients. The gate's slope does not cancel as 1 - sigmoid would. */
FORMULA(gated_gradient)
{
    const vec value = GET(0, 0, 2), gate = GET(0, 1, 2), g = GET(1, 0, 1);
    const vec e = vec_exp_of_negative(vec_negative_abs(gate));
    const vec high = 1 / (e + 1), low = e * high;
    PUT(0, 0, 2, g * WHERE(gate < 0, low, high));
    PUT(0, 1, 2, g * (value * (low * high)));
}

/* Block k of a cell's input (0) or hidden (1), with its bias if it has one. */
#define BIASED(array, k, blocks) \
    (o->read[2] ? GET(array, k, blocks) + GET(array + 2, k, 0) : GET(array, k, blocks))
#define BOTH(k, blocks) (BIASED(0, k, blocks) + BIASED(1, k, blocks))

/* input, hidden, bias1, bias2, hx -> output, storage */
FORMULA(gru)
{
    const vec hx = GET(4, 0, 1), h = BIASED(1, 2, 3), a = BIASED(0, 2, 3);
    const vec to_reset = BOTH(0, 3), to_keep = BOTH(1, 3);
    const vec reset = vec_sigmoid(to_reset), keep = vec_sigmoid(to_keep);
    const vec fresh = vec_tanh(vec_fma(reset, h, a));
    PUT(0, 0, 1, vec_fma(keep, hx - fresh, fresh));
    const vec stored[] = {reset, keep, fresh, hx, h};
    UNROLLED for (int k = 0; k < 5; k++) PUT(1, k, 5, stored[k]);
}

/* storage, gradOutput -> gradInInput, gradInHidden, gradInputHx */
FORMULA(gru_gradient)
{
    const vec reset = GET(0, 0, 5), keep = GET(0, 1, 5), fresh = GET(0, 2, 5), g = GET(1, 0, 1);
    const vec by_fresh = g * (1 - keep) * tanh_slope(fresh);
    const vec by_reset = by_fresh * GET(0, 4, 5) * sigmoid_slope(reset);
    const vec by_keep = g * (GET(0, 3, 5) - fresh) * sigmoid_slope(keep);
    UNROLLED for (int array = 0; array < 2; array++) {
        PUT(array, 0, 3, by_reset);
        PUT(array, 1, 3, by_keep);
        PUT(array, 2, 3, array ? by_fresh * reset : by_fresh);
    }
    PUT(2, 0, 1, g * keep);
}

/* input, hidden, bias1, bias2, cell -> output, outputCell, the gates */
FORMULA(lstm)
{
    vec gate[4];
    UNROLLED for (int k = 0; k < 4; k++) gate[k] = BOTH(k, 4);
    UNROLLED for (int k = 0; k < 4; k++)
        gate[k] = k == 2 ? vec_tanh(gate[k]) : vec_sigmoid(gate[k]);
    const vec cell = vec_fma(gate[1], GET(4, 0, 1), gate[0] * gate[2]);
    PUT(0, 0, 1, gate[3] * vec_tanh(cell));
    PUT(1, 0, 1, cell);
    UNROLLED for (int k = 0; k < 4; k++) PUT(2, k, 4, gate[k]);
}

/* storage, cx, cy, gradOutput, gradOutputCell -> gradInGates, gradInputCx */
FORMULA(lstm_gradient)
{
    const vec in = GET(0, 0, 4), forget = GET(0, 1, 4), fresh = GET(0, 2, 4), out = GET(0, 3, 4);
    const vec cx = GET(1, 0, 1), squashed = vec_tanh(GET(2, 0, 1)), g = GET(3, 0, 1);
    const vec by_cell = vec_fma(g * out, tanh_slope(squashed), GET(4, 0, 1));
    PUT(0, 0, 4, by_cell * (fresh * sigmoid_slope(in)));
    PUT(0, 1, 4, by_cell * (cx * sigmoid_slope(forget)));
    PUT(0, 2, 4, by_cell * (in * tanh_slope(fresh)));
    PUT(0, 3, 4, g * squashed * sigmoid_slope(out));
    PUT(1, 0, 1, by_cell * forget);
}

#define FORMULA_NAME(name) name,
KERNELS(Formulas, formulas) = {EACH_FORMULA(FORMULA_NAME)};
