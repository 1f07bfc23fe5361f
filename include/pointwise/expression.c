#include "pointwise/expression.h"
#include "simd/vec_activations.h"
#include "simd/vec_rounding.h"

#define IF(condition, yes, no) vec_select((ivec)(condition), yes, no)
#define TRUTH(condition) vec_where((ivec)(condition), vec_splat(1))

/* These two give NaN if either operand is NaN. */
INLINE vec larger(vec a, vec b) { return (vec)((ivec)vec_max(a, b) | (ivec)(a != a)); }
INLINE vec smaller(vec a, vec b) { return (vec)((ivec)vec_min(a, b) | (ivec)(a != a)); }

/* Each opcode's name, number of operands, cycles and result. thnn_cy/graph/functions.py has their
 * definitions. */
#define EACH_OPCODE(F)                                                         \
    F(identity, 1, 1, a)                                                       \
    F(add, 2, 1, a + b)                                                        \
    F(subtract, 2, 1, a - b)                                                   \
    F(multiply, 2, 1, a * b)                                                   \
    F(multiply_add, 3, 2, vec_fma(a, b, c))                                    \
    F(divide, 2, 4, a / b)                                                     \
    F(power, 2, 50, vec_pow(a, b))                                             \
    F(minimum, 2, 1, smaller(a, b))                                            \
    F(maximum, 2, 1, larger(a, b))                                             \
    F(clip, 3, 2, smaller(larger(a, b), c))                                    \
    F(negative, 1, 1, -a)                                                      \
    F(absolute, 1, 1, vec_abs(a))                                              \
    F(sqrt, 1, 5, vec_sqrt(a))                                                 \
    F(half_power, 1, 5, vec_sqrt(IF(a == -INFINITY, -a, a + 0)))               \
    F(exp, 1, 8, vec_exp(a))                                                   \
    F(log, 1, 12, vec_log(a))                                                  \
    F(sin, 1, 12, vec_sine(a, 0))                                              \
    F(cos, 1, 12, vec_sine(a, 1))                                              \
    F(floor, 1, 3, vec_floor(a))                                               \
    F(ceil, 1, 3, vec_ceil(a))                                                 \
    F(rint, 1, 2, vec_rint(a))                                                 \
    F(erf, 1, 16, vec_erf(a))                                                  \
    F(tanh, 1, 10, vec_tanh(a))                                                \
    F(sigmoid, 1, 10, vec_sigmoid(a))                                          \
    F(softplus, 1, 20, vec_softplus(a))                                        \
    F(leaky, 2, 1, IF(a > 0, a, a * b))                                        \
    F(elu, 2, 8, IF(a > 0, a, b * vec_expm1_of_negative(vec_negative_abs(a)))) \
    F(hard_swish, 1, 2, vec_hard_swish(a))                                     \
    F(silu, 1, 8, vec_silu(a))                                                 \
    F(gelu, 1, 12, vec_gelu(a))                                                \
    F(gelu_tanh, 1, 10, vec_gelu_tanh(a))                                      \
    F(mish, 1, 10, vec_mish(a))                                                \
    F(equal, 2, 1, TRUTH(a == b))                                              \
    F(less, 2, 1, TRUTH(a < b))                                                \
    F(less_equal, 2, 1, TRUTH(a <= b))                                         \
    F(nonzero, 1, 1, TRUTH(a != 0))                                            \
    F(logical_not, 1, 1, TRUTH(a == 0))                                        \
    F(logical_and, 2, 1, TRUTH((a != 0) & (b != 0)))                           \
    F(logical_or, 2, 1, TRUTH((a != 0) | (b != 0)))                            \
    F(where, 3, 2, IF(a != 0, b, c))

/* Two vectors are computed before either is stored, which hides more of an exponential's latency.
 * The last ones overlap those before them. */
INLINE void map_block(vec (*const result)(const real *, const real *, const real *, idx), real *to,
                      const real *a, const real *b, const real *c, idx n)
{
    const idx last = n - LANES;
    for (idx i = 0; i < n; i += 2 * LANES) {
        const idx j = MIN(i, last), k = MIN(i + LANES, last);
        const vec first = result(a, b, c, j), second = result(a, b, c, k);
        vec_store(to + j, first);
        vec_store(to + k, second);
    }
}

#define DEFINE_OPCODE(name, operands, cycles, result)                                         \
    INLINE vec name##_at(const real *x, const real *y, const real *z, idx i)                  \
    {                                                                                         \
        __attribute__((unused)) const vec a = vec_load(x + i),                                \
                                          b = operands > 1 ? vec_load(y + i) : a,             \
                                          c = operands > 2 ? vec_load(z + i) : a;             \
        return result;                                                                        \
    }                                                                                         \
    static void name##_block(real *to, const real *a, const real *b, const real *c, idx n)    \
    {                                                                                         \
        map_block(name##_at, to, a, b, c, n);                                                 \
    }
EACH_OPCODE(DEFINE_OPCODE)

#define LIST_OPCODE(name, operands, cycles, result) {#name, name##_block, operands, cycles},
static const Opcode opcodes[] = {EACH_OPCODE(LIST_OPCODE){0}};

static void fill(real *to, real value, idx n)
{
    for (idx j = 0; j < n; j += LANES) vec_store(to + j, vec_splat(value));
}

/* A row of neighbours is converted in runs of a constant length, which compilers vectorise. */
#define DEFINE_CONVERSION(name, To, From, Given, convert)                                     \
    static void name(To *restrict to, const Given *restrict given, const BoxCopy *box)        \
    {                                                                                         \
        enum { RUN = 16 };                                                                    \
        const BoxCopy b = *box;                                                               \
        const idx n = b.size[0], by_runs = n >= RUN && b.to[0] == 1;                          \
        for (idx k = 0; k < b.size[2]; k++)                                                   \
            for (idx i = 0; i < b.size[1]; i++) {                                             \
                To *row = to + k * b.to[2] + i * b.to[1];                                     \
                const From *from = (const From *)given + k * b.from[2] + i * b.from[1];       \
                if (by_runs && b.from[0] == 1)                                                \
                    EACH_IN_RUNS row[start + j] = convert(from[start + j]);                   \
                else if (by_runs && b.from[0] == 0)                                           \
                    EACH_IN_RUNS row[start + j] = convert(*from);                             \
                else                                                                          \
                    for (idx j = 0; j < n; j++) row[j * b.to[0]] = convert(from[j * b.from[0]]); \
            }                                                                                 \
    }
#define EACH_IN_RUNS                                                            \
    for (idx next = 0, start; start = MIN(next, n - RUN), next < n; next += RUN) \
        for (int j = 0; j < RUN; j++)

DEFINE_CONVERSION(load_uint8, real, uint8_t, void, (real))
DEFINE_CONVERSION(load_int32, real, int32_t, void, (real))
DEFINE_CONVERSION(load_int64, real, int64_t, void, (real))
DEFINE_CONVERSION(load_float, real, float, void, (real))
DEFINE_CONVERSION(load_double, real, double, void, (real))
DEFINE_CONVERSION(store_truths, uint8_t, real, real, 0 !=)

KERNELS(ExpressionKernels, expression_kernels) = {
    LANES, opcodes, load_uint8, load_int32, load_int64, load_float, load_double, store_truths, fill,
};
