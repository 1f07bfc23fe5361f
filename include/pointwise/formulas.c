#include "pointwise/formulas.h"
#include "simd/vec_math.h"
#include "simd/partial.h"

#define WHERE(condition, a, b) vec_select((ivec)(condition), a, b)
#define UNLESS(condition, a) vec_where(~(ivec)(condition), a)

/* These address block k of an array that has `blocks` blocks in a row. With blocks = 0, the array
 * is one row that is broadcast, as a bias is. */
#define AT(k, blocks) ((row * (blocks) + (k)) * o->width + column)
#define GET(array, k, blocks) vec_load_some(o->read[array] + AT(k, blocks), n)
#define PUT(array, k, blocks, v) vec_store_some(o->written[array] + AT(k, blocks), v, n)

/* Computes the n elements from `column` on, which are at most one vector or exactly two. */
typedef void (*FormulaStep)(const FormulaOperands *o, idx row, idx column, idx n);

/* The loop that all formulas share. A long row starts with a partial vector, so that the stores
 * after it are aligned. `same` tells the compiler that read[1] is read[0], which saves a load. */
INLINE void traverse(const FormulaStep step, const idx most, const FormulaOperands *operands,
                     const int same, idx top, idx bottom, idx left, idx right)
{
    FormulaOperands copy = *operands, *o = &copy; /* A local copy stays in registers. */
    if (same) copy.read[1] = copy.read[0];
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

/* Defines the kernel of a formula. The body that follows is its step, of up to `most` elements. One
 * that serves `both_ways` has a second loop for the forward pass. */
#define FORMULA_OF(name, most, both_ways)                                                         \
    INLINE void name##_step(const FormulaOperands *o, idx row, idx column, const idx n);          \
    static void name##_kernel(const FormulaOperands *o, idx top, idx bottom, idx left, idx right) \
    {                                                                                             \
        if (both_ways && o->read[0] == o->read[1])                                                \
            traverse(name##_step, most, o, 1, top, bottom, left, right);                          \
        else                                                                                      \
            traverse(name##_step, most, o, 0, top, bottom, left, right);                          \
    }                                                                                             \
    INLINE void name##_step(const FormulaOperands *o, idx row, idx column, const idx n)
#define FORMULA(name) FORMULA_OF(name, LANES, 0)

/* Arrays that outgrow L2 gain 5 to 25% from this, and smaller ones lose nothing. */
INLINE void prefetch_ahead(const FormulaOperands *o, idx row, idx column)
{
    const idx at = AT(0, 1) + 2048 / sizeof(real);
    __builtin_prefetch(o->read[0] + at);
    __builtin_prefetch(o->read[1] + at);
    __builtin_prefetch(o->written[0] + at, 1);
}

/* Defines a formula with one output, as an expression in x = read[0], g = read[1] and the scalars a
 * and b. Forward, both x and g are the input. Backward, g is the output's gradient, and x is the
 * input or the output, whichever the derivative is written in. Two vectors are computed before
 * either is stored, which hides more of an exponential's latency. */
#define ACTIVATION_OF(name, both_ways, result)                                       \
    INLINE vec name##_of(const FormulaOperands *o, idx row, idx column, const idx n) \
    {                                                                                \
        __attribute__((unused)) const vec x = GET(0, 0, 1), g = GET(1, 0, 1),        \
                                          a = vec_splat(o->a), b = vec_splat(o->b);  \
        return result;                                                               \
    }                                                                                \
    FORMULA_OF(name, 2 * LANES, both_ways)                                           \
    {                                                                                \
        if (n <= LANES) {                                                            \
            PUT(0, 0, 1, name##_of(o, row, column, n));                              \
            return;                                                                  \
        }                                                                            \
        prefetch_ahead(o, row, column);                                              \
        const vec first = name##_of(o, row, column, LANES);                          \
        const vec second = name##_of(o, row, column + LANES, LANES);                 \
        vec_store(o->written[0] + AT(0, 1), first);                                  \
        vec_store(o->written[0] + AT(0, 1) + LANES, second);                         \
    }
#define ACTIVATION(name, result) ACTIVATION_OF(name, 0, result)
#define BOTH_WAYS(name, result) ACTIVATION_OF(name, 1, result)

/* The derivatives of sigmoid and tanh, in terms of their output y. */
INLINE vec sigmoid_slope(vec y) { return y * (1 - y); }
INLINE vec tanh_slope(vec y) { return (1 - y) * (1 + y); }

INLINE vec leak(vec x, vec g, vec slope) { return WHERE(x > 0, g, g * slope); }

ACTIVATION(ABS_FORWARD, vec_abs(x))
ACTIVATION(ABS_BACKWARD, WHERE(x >= 0, g, -g))
ACTIVATION(SQUARE_FORWARD, x * x)
ACTIVATION(SQUARE_BACKWARD, 2 * (x * g))
ACTIVATION(SQRT_FORWARD, vec_sqrt(x + a))
ACTIVATION(SQRT_BACKWARD, UNLESS(x == 0, g / (x + x)))
ACTIVATION(SIGMOID_FORWARD, vec_sigmoid(x))
ACTIVATION(SIGMOID_BACKWARD, g * sigmoid_slope(x))
ACTIVATION(TANH_FORWARD, vec_tanh(x))
ACTIVATION(TANH_BACKWARD, g * tanh_slope(x))
ACTIVATION(LOG_SIGMOID_FORWARD, -vec_softplus(-x))
ACTIVATION(LOG_SIGMOID_BACKWARD, g * vec_sigmoid(-x))
ACTIVATION(SOFTPLUS_FORWARD, WHERE(a * x > b, x, vec_softplus(a * x) * (1 / a)))
ACTIVATION(SOFTPLUS_BACKWARD, WHERE(a * x > b, g, g * vec_sigmoid(a * x)))
ACTIVATION(ELU_FORWARD, WHERE(x > 0, x, a * vec_expm1_of_negative(vec_negative_abs(x))))
ACTIVATION(ELU_BACKWARD, leak(x, g, x + a))
BOTH_WAYS(LEAKY_RELU, leak(x, g, a))
ACTIVATION(THRESHOLD_FORWARD, WHERE(x <= a, b, x))
ACTIVATION(THRESHOLD_BACKWARD, UNLESS(x <= a, g))
ACTIVATION(CLIP_FORWARD, vec_min(b, vec_max(a, x)))
ACTIVATION(CLIP_BACKWARD, UNLESS((x <= a) | (x >= b), g))
ACTIVATION(HARD_SHRINK, UNLESS(vec_abs(x) <= a, g))
ACTIVATION(SOFT_SHRINK, UNLESS(vec_abs(x) <= a, x - vec_copysign(a, x)))
ACTIVATION(MULTIPLY, x * g)
ACTIVATION(AXPY, vec_fma(g, a, x))

/* read[2] holds a slope for each of the `planes` channels. The rows cycle through the channels in
 * the first formula, and the columns are the channels in the second. */
BOTH_WAYS(PRELU_BY_ROW, leak(x, g, vec_splat(o->read[2][row % o->planes])))
BOTH_WAYS(PRELU_BY_COLUMN, leak(x, g, GET(2, 0, 0)))

/* Clears written[0], which must be a single row. */
static void ZERO_FILL_kernel(const FormulaOperands *o, idx top, idx bottom, idx left, idx right)
{
    memset(o->written[0] + left, 0, (right - left) * sizeof(real));
}

/* A counter-based generator: its numbers in [0, 1) depend only on the seed and the position, so
 * threads can share the work in any way. The hash is the finaliser of SplitMix64 or, for floats, of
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

/* Reads x, and writes y and the slopes that it drew from [a, b]. */
FORMULA(RRELU_FORWARD)
{
    const vec x = GET(0, 0, 1), a = vec_splat(o->a), b = vec_splat(o->b);
    const vec draw = vec_min(b, vec_fma(uniform(o->seed, AT(0, 1)), b - a, a));
    const vec noise = WHERE(x > 0, vec_splat(1), draw);
    PUT(0, 0, 1, x * noise);
    PUT(1, 0, 1, noise);
}

/* Reads the blocks [value, gate], and writes y. */
FORMULA(GLU_FORWARD) { PUT(0, 0, 1, GET(0, 0, 2) * vec_sigmoid(GET(0, 1, 2))); }

/* Reads [value, gate] and g, and writes the gradient of both blocks. sigmoid(gate) and its
 * complement are each computed from the exponential, because 1 - sigmoid(gate) would cancel. */
FORMULA(GLU_BACKWARD)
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

/* Reads input, hidden, bias1, bias2 and hx, and writes output and storage. */
FORMULA(GRU_FORWARD)
{
    const vec hx = GET(4, 0, 1), h = BIASED(1, 2, 3), a = BIASED(0, 2, 3);
    const vec to_reset = BOTH(0, 3), to_update = BOTH(1, 3);
    const vec reset = vec_sigmoid(to_reset), update = vec_sigmoid(to_update);
    const vec candidate = vec_tanh(vec_fma(reset, h, a));
    PUT(0, 0, 1, vec_fma(update, hx - candidate, candidate));
    const vec stored[] = {reset, update, candidate, hx, h};
    UNROLLED for (int k = 0; k < 5; k++) PUT(1, k, 5, stored[k]);
}

/* Reads storage and gradOutput, and writes gradInInput, gradInHidden and gradInputHx. */
FORMULA(GRU_BACKWARD)
{
    const vec reset = GET(0, 0, 5), update = GET(0, 1, 5), candidate = GET(0, 2, 5);
    const vec g = GET(1, 0, 1);
    const vec by_candidate = g * (1 - update) * tanh_slope(candidate);
    const vec by_reset = by_candidate * GET(0, 4, 5) * sigmoid_slope(reset);
    const vec by_update = g * (GET(0, 3, 5) - candidate) * sigmoid_slope(update);
    UNROLLED for (int array = 0; array < 2; array++) {
        PUT(array, 0, 3, by_reset);
        PUT(array, 1, 3, by_update);
        PUT(array, 2, 3, array ? by_candidate * reset : by_candidate);
    }
    PUT(2, 0, 1, g * update);
}

/* Reads input, hidden, bias1, bias2 and cell, and writes output, outputCell and the gates. */
FORMULA(LSTM_FORWARD)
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

/* Reads storage, cx, cy, gradOutput and gradOutputCell, and writes gradInGates and gradInputCx. */
FORMULA(LSTM_BACKWARD)
{
    const vec in = GET(0, 0, 4), forget = GET(0, 1, 4), candidate = GET(0, 2, 4), g = GET(3, 0, 1);
    const vec out = GET(0, 3, 4), cx = GET(1, 0, 1), squashed = vec_tanh(GET(2, 0, 1));
    const vec by_cell = vec_fma(g * out, tanh_slope(squashed), GET(4, 0, 1));
    PUT(0, 0, 4, by_cell * (candidate * sigmoid_slope(in)));
    PUT(0, 1, 4, by_cell * (cx * sigmoid_slope(forget)));
    PUT(0, 2, 4, by_cell * (in * tanh_slope(candidate)));
    PUT(0, 3, 4, g * squashed * sigmoid_slope(out));
    PUT(1, 0, 1, by_cell * forget);
}

#define FORMULA_KERNEL(name, cycles) {name##_kernel, cycles},
KERNELS(FormulaKernels, formula_kernels) = {{EACH_FORMULA(FORMULA_KERNEL)}};
