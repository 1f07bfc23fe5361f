#include "pointwise/lines.h"

#include "simd/summation.h"
#include "simd/vec_math.h"

#define IS_LAST(pass) ((pass) >= SOFTMAX_OUTPUT)
#define IS_MAXIMUM(pass) ((pass) <= FIND_POSITION)
#define IS_SUM(pass) (!IS_MAXIMUM(pass) && !IS_LAST(pass))
#define KEEPS_NAN(pass) ((pass) == FIND_HIGHEST || (pass) == FIND_LOWEST)

/* These two passes form and add their terms in double, with no chains in `real`. Their sum may be
 * far smaller than its terms and still decide the result. */
#define IS_IN_DOUBLE(pass) ((pass) == SUM_GRADIENT || (pass) == SUM_NEGATIVE_PRODUCT)

/* A pass down columns goes across bands of this many rows. Rows that lie a power of two apart fall
 * into the same cache sets, so a taller band would evict itself. */
enum { BAND = 4 };

/* These passes do so little with an element that they take WIDE vectors down a band at once. That
 * uses up whole cache lines, so their bands can be as tall as a chain is long. */
#define IS_LIGHT(pass) ((pass) >= FIND_HIGHEST && (pass) <= SUM_SQUARES)
enum { WIDE = 4 };

/* Softmax's gradient takes as many, but it reads two arrays, so its bands stay low. */
#define IS_WIDE(pass) (IS_LIGHT(pass) || (pass) == SUM_PRODUCT || (pass) == SOFTMAX_GRADIENT)

/* What earlier passes have found, for the line in each lane. */
typedef struct {
    vec maximum, factor, shift;
} LineNumbers;

/* n <= LANES elements from p on, or if they all belong to one row or column, the first in each
 * lane. */
INLINE vec load_or_splat(const real *p, const idx n, const int same)
{
    return same ? vec_splat(*p) : vec_load_some(p, n);
}

INLINE LineNumbers numbers_of(const LineSet *l, const LinePass pass, idx i, const idx n,
                              const int columns)
{
    const int shifts = pass == SUM_SQUARES || pass == NORMALIZED_OUTPUT;
    LineNumbers k = {{0}, {0}, {0}};
    if ((pass >= SUM_DEVIATIONS && pass <= STORE_EXP) || pass == LOG_SOFTMAX_OUTPUT
        || pass >= LOG_SOFTMAX_GRADIENT)
        k.maximum = load_or_splat(l->maximum + i, n, !columns);
    if (IS_LAST(pass) || pass == FIND_POSITION)
        k.factor = load_or_splat(l->factor + i, n, !columns);
    if (shifts) k.shift = load_or_splat(l->shift + i, n, !columns);
    return k;
}

/* g - exp(x) (total + rest), where `rest` is the rounding error of `total`. For a class of nearly
 * certain probability, g and the product nearly cancel. There it is computed as
 * (g - total - rest) - expm1(x) total, whose first difference is exact. */
INLINE vec log_softmax_gradient(vec x, vec g, vec total, vec rest)
{
    const vec plain = vec_fma(vec_exp(x), -total, g);
    const ivec likely = (ivec)(x > (real)-0.125);
    if (__builtin_expect(!vec_any(likely), 1)) return plain;
    const vec exact = vec_fma(vec_expm1_of_negative(x), -total, (g - total) - rest);
    /* The rest of an infinite total is NaN. */
    return vec_select(likely & (ivec)(x <= 0) & (ivec)(rest == rest), exact, plain);
}

#define GET(array) vec_load_some(l->array + at, n)

/* Computes the n <= LANES elements from offset `at` of x and g, and from y_at of y. Returns their
 * terms of the maximum or of the total. The first is element j of its line. */
INLINE vec visit(const LineSet *l, const LinePass pass, idx at, idx y_at, idx j, const idx n,
                 const LineNumbers k, const int columns)
{
    const vec maximum = k.maximum, factor = k.factor;
    vec y;
    switch (pass) {
    case FIND_MAX:
    case FIND_HIGHEST: return GET(x);
    case FIND_LOWEST: return -GET(x);
    case FIND_POSITION:
        y = vec_splat(-(l->first + j));
        if (!columns) y -= __builtin_convertvector(LANE_NUMBERS, vec);
        return vec_select((ivec)(GET(x) == factor) | (ivec)(GET(x) != GET(x)), y,
                          vec_splat(-INFINITY));
    case SUM_DEVIATIONS: return GET(x) - maximum;
    case SUM_SQUARES: y = GET(x) - maximum - k.shift; return y * y;
    case NORMALIZED_OUTPUT:
        y = vec_fma((GET(x) - maximum - k.shift) * factor,
                    load_or_splat(l->scale + l->first + j, n, columns),
                    load_or_splat(l->bias + l->first + j, n, columns));
        break;
    case SUM_EXP: return vec_exp_of_negative(GET(x) - maximum);
    case SUM_PRODUCT: return GET(x) * GET(g);
    case STORE_EXP: y = vec_exp_of_negative(GET(x) - maximum); break;
    case SOFTMAX_OUTPUT: y = vec_load_some(l->y + y_at, n) * factor; break;
    case LOG_SOFTMAX_OUTPUT: y = GET(x) - maximum - factor; break;
    case SOFTMAX_GRADIENT: y = GET(x) * (GET(g) - factor); break;
    default: y = log_softmax_gradient(GET(x), GET(g), factor, maximum);
    }
    vec_store_some(l->y + y_at, y, n);
    return y;
}

/* The counterpart of `visit` for a pass in double. It adds the terms to total[0..LANES). */
INLINE void visit_in_double(double *total, const LineSet *l, LinePass pass, idx at, const idx n)
{
    if (pass == SUM_GRADIENT) {
        vec_add_to_totals(total, GET(g));
        return;
    }
    const ivec kept = ~(ivec)(GET(x) > 0);
    vec_add_products_to_totals(total, vec_where(kept, GET(x)), vec_where(kept, GET(g)));
}

/* Setting every bit of a lane makes it a NaN, which vec_max then keeps. */
INLINE vec reduce(const LinePass pass, vec so_far, vec term)
{
    if (KEEPS_NAN(pass)) return (vec)((ivec)vec_max(term, so_far) | (ivec)(term != term));
    return IS_MAXIMUM(pass) ? vec_max(term, so_far) : so_far + term;
}

/* A butterfly: in each round, every lane meets the one whose number differs in one bit. */
INLINE real highest_lane(const LinePass pass, vec v)
{
#define PICK_ACROSS(i) ((i) ^ span)
#define MEET(distance)                                             \
    {                                                              \
        enum { span = (distance) % LANES };                        \
        if (span) v = reduce(pass, SHUFFLE(v, v, PICK_ACROSS), v); \
    }
    MEET(8) MEET(4) MEET(2) MEET(1)
    return v[0];
}

/* While a pass works on what is in cache, prefetches the output and the next block's input. */
INLINE void prefetch_ahead(const LineSet *l, const LinePass pass, idx at)
{
    const int before_output = pass == SUM_EXP || pass == SUM_SQUARES;
    if (before_output) __builtin_prefetch(l->y + at);
    if (before_output || pass == STORE_EXP) __builtin_prefetch(l->x + at + l->count * l->step);
}

/* Line i is the row that l's pointers start at. */
INLINE void along_row(const LineSet *l, const LinePass pass, idx i)
{
#define VISIT(at, n) visit(l, pass, at, at, at, n, k, 0)
    enum { CHAINS = 4, RUN = LONGEST_CHAIN * CHAINS * LANES };
    const vec neutral = vec_splat(IS_MAXIMUM(pass) ? -INFINITY : 0);
    const LineNumbers k = numbers_of(l, pass, i, LANES, 0);
    /* Only the last pass aligns its stores, since a sum's order must not depend on an address. */
    idx at = IS_LAST(pass) && l->length >= 32 * LANES ? before_aligned(l->y, LANES) : 0;
    if (at) VISIT(0, at);
    while (at < l->length) {
        const idx stop = MIN(at + RUN, l->length);
        vec chain[CHAINS] = {neutral, neutral, neutral, neutral};
        for (; at <= stop - CHAINS * LANES; at += CHAINS * LANES)
            UNROLLED for (int c = 0; c < CHAINS; c++) {
                if (c * THNN_VECTOR_BYTES % 64 == 0) prefetch_ahead(l, pass, at + c * LANES);
                chain[c] = reduce(pass, chain[c], VISIT(at + c * LANES, LANES));
            }
        vec all = reduce(pass, reduce(pass, chain[0], chain[1]), reduce(pass, chain[2], chain[3]));
        for (; at <= stop - LANES; at += LANES) all = reduce(pass, all, VISIT(at, LANES));
        if (at < stop) {
            const ivec inside = LANE_NUMBERS < (ireal)(stop - at);
            all = reduce(pass, all, vec_select(inside, VISIT(at, stop - at), neutral));
            at = stop;
        }
        if (IS_MAXIMUM(pass))
            l->maximum[i] = highest_lane(pass, reduce(pass, vec_splat(l->maximum[i]), all));
        if (IS_SUM(pass)) l->total[i] += vec_sum(all);
    }
}

INLINE void along_row_in_double(const LineSet *l, const LinePass pass, idx i)
{
    total_part sums[2 * TOTAL_PARTS] = {{0}};
    double *total = (double *)sums, sum = 0;
    idx at = 0;
    for (; at + 2 * LANES <= l->length; at += 2 * LANES) {
        visit_in_double(total, l, pass, at, LANES);
        visit_in_double(total + LANES, l, pass, at + LANES, LANES);
    }
    if (at + LANES <= l->length) visit_in_double(total, l, pass, at, LANES), at += LANES;
    if (at < l->length) visit_in_double(total + LANES, l, pass, at, l->length - at);
    UNROLLED for (int part = 1; part < 2 * TOTAL_PARTS; part++) sums[0] += sums[part];
    UNROLLED for (int lane = 0; lane < LANES / TOTAL_PARTS; lane++) sum += sums[0][lane];
    l->total[i] += sum;
}

INLINE void along_rows(LineSet l, const LinePass pass)
{
    for (idx i = 0; i < l.count; i++, l.x += l.step, l.g += l.step, l.y += l.y_step)
        IS_IN_DOUBLE(pass) ? along_row_in_double(&l, pass, i) : along_row(&l, pass, i);
}

/* Takes `count` vectors of n <= LANES columns, from column i on, through rows [top, bottom). */
INLINE void down_band(const LineSet *l, const LinePass pass, idx i, const int count, const idx n,
                      idx top, idx bottom)
{
#define EACH_VECTOR UNROLLED for (int v = 0; v < count; v++)
    LineNumbers k[WIDE];
    vec chain[WIDE];
    total_part sums[TOTAL_PARTS] = {{0}};
    EACH_VECTOR k[v] = numbers_of(l, pass, i + v * LANES, n, 1);
    EACH_VECTOR chain[v] = IS_MAXIMUM(pass) ? vec_load_some(l->maximum + i + v * LANES, n)
                                            : (vec){0};
    for (idx j = top; j < bottom; j++) EACH_VECTOR {
        const idx at = j * l->step + i + v * LANES, y_at = j * l->y_step + i + v * LANES;
        if (IS_IN_DOUBLE(pass)) visit_in_double((double *)sums, l, pass, at, n);
        else chain[v] = reduce(pass, chain[v], visit(l, pass, at, y_at, j, n, k[v], 1));
    }
    if (IS_MAXIMUM(pass))
        EACH_VECTOR vec_store_some(l->maximum + i + v * LANES, chain[v], n);
    else if (IS_IN_DOUBLE(pass) && n == LANES)
        UNROLLED for (int p = 0; p < TOTAL_PARTS; p++) ((total_part *)(l->total + i))[p] += sums[p];
    else if (IS_SUM(pass) && n == LANES)
        EACH_VECTOR vec_add_to_totals(l->total + i + v * LANES, chain[v]);
    else if (IS_SUM(pass))
        for (idx lane = 0; lane < n; lane++)
            l->total[i + lane] += IS_IN_DOUBLE(pass) ? ((double *)sums)[lane] : chain[0][lane];
}

INLINE void down_columns(const LineSet l, const LinePass pass)
{
    const idx band = IS_LIGHT(pass) ? LONGEST_CHAIN : BAND;
    for (idx top = 0; top < l.length; top += band) {
        const idx bottom = MIN(top + band, l.length);
        idx i = 0;
        for (; IS_WIDE(pass) && i <= l.count - WIDE * LANES; i += WIDE * LANES)
            down_band(&l, pass, i, WIDE, LANES, top, bottom);
        for (; i <= l.count - LANES; i += LANES) down_band(&l, pass, i, 1, LANES, top, bottom);
        if (i < l.count) down_band(&l, pass, i, 1, l.count - i, top, bottom);
    }
}

static void set_factors(const LineSet *l, LinePass last)
{
    for (idx i = 0; i < l->count; i++) l->factor[i] = l->total[i];
    for (idx i = 0; i < l->count && last == LOG_SOFTMAX_GRADIENT; i++)
        l->maximum[i] = l->total[i] - l->factor[i];
    if (last == SOFTMAX_GRADIENT || last == LOG_SOFTMAX_GRADIENT) return;
    for (idx i = 0; i < l->count; i += LANES) {
        const idx n = MIN(LANES, l->count - i);
        vec total = vec_load_first(l->factor + i, n);
        if (last == NORMALIZED_OUTPUT) total = vec_sqrt(total);
        vec_store_first(l->factor + i, last == LOG_SOFTMAX_OUTPUT ? vec_log(total) : 1 / total, n);
    }
}

#define EACH_PASS(F)                                                                        \
    F(FIND_MAX) F(FIND_HIGHEST) F(FIND_LOWEST) F(FIND_POSITION) F(SUM_DEVIATIONS)           \
    F(SUM_SQUARES) F(SUM_EXP) F(STORE_EXP) F(SUM_GRADIENT) F(SUM_PRODUCT)                   \
    F(SUM_NEGATIVE_PRODUCT) F(SOFTMAX_OUTPUT) F(LOG_SOFTMAX_OUTPUT) F(SOFTMAX_GRADIENT)     \
    F(LOG_SOFTMAX_GRADIENT) F(NORMALIZED_OUTPUT)
#define DEFINE_KERNELS(pass)                                                    \
    static void rows_##pass(const LineSet *lines) { along_rows(*lines, pass); } \
    static void columns_##pass(const LineSet *lines) { down_columns(*lines, pass); }
#define LIST_KERNELS(pass) [pass] = {rows_##pass, columns_##pass},

EACH_PASS(DEFINE_KERNELS)

KERNELS(LineKernels, line_kernels) = {{EACH_PASS(LIST_KERNELS)}, set_factors};
