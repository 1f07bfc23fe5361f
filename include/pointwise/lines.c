#include "pointwise/lines.h"

#include "simd/summation.h"
#include "simd/vec_math.h"

#define IS_LAST(pass) ((pass) >= SOFTMAX_OUTPUT)
#define IS_SUM(pass) ((pass) != FIND_MAX && !IS_LAST(pass))
#define READS_MAXIMUM(pass) \
    ((pass) <= STORE_EXP || (pass) == LOG_SOFTMAX_OUTPUT || (pass) == LOG_SOFTMAX_GRADIENT)

/* These two passes form and add their terms in double, with no chains in `real`. Their sum may be
 * far smaller than its terms and still decide the result. */
#define IS_IN_DOUBLE(pass) ((pass) == SUM_GRADIENT || (pass) == SUM_NEGATIVE_PRODUCT)

/* A pass down columns goes across bands of this many rows. Rows that lie a power of two apart fall
 * into the same cache sets, so a taller band would evict itself. */
enum { BAND = 4 };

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
 * terms of the maximum or of the total. */
INLINE vec visit(const LineSet *l, const LinePass pass, idx at, idx y_at, const idx n,
                 vec maximum, vec factor)
{
    vec y;
    switch (pass) {
    case FIND_MAX: return GET(x);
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

INLINE vec reduce(const LinePass pass, vec so_far, vec term)
{
    return pass == FIND_MAX ? vec_max(term, so_far) : so_far + term;
}

/* A butterfly: in each round, every lane meets the one whose number differs in one bit. */
INLINE real highest_lane(vec v)
{
#define PICK_ACROSS(i) ((i) ^ span)
#define MEET(distance)                                        \
    {                                                         \
        enum { span = (distance) % LANES };                   \
        if (span) v = vec_max(v, SHUFFLE(v, v, PICK_ACROSS)); \
    }
    MEET(8) MEET(4) MEET(2) MEET(1)
    return v[0];
}

/* While an exponential keeps the CPU busy, prefetches the output and the next block's input. */
INLINE void prefetch_ahead(const LineSet *l, const LinePass pass, idx at)
{
    if (pass == SUM_EXP) __builtin_prefetch(l->y + at);
    if (pass == SUM_EXP || pass == STORE_EXP) __builtin_prefetch(l->x + at + l->count * l->step);
}

/* Line i is the row that l's pointers start at. */
INLINE void along_row(const LineSet *l, const LinePass pass, idx i)
{
#define VISIT(at, n) visit(l, pass, at, at, n, maximum, factor)
    enum { CHAINS = 4, RUN = LONGEST_CHAIN * CHAINS * LANES };
    const vec neutral = vec_splat(pass == FIND_MAX ? -INFINITY : 0);
    const vec maximum = vec_splat(READS_MAXIMUM(pass) ? l->maximum[i] : 0);
    const vec factor = vec_splat(IS_LAST(pass) ? l->factor[i] : 0);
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
        if (pass == FIND_MAX) l->maximum[i] = MAX(highest_lane(all), l->maximum[i]);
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

/* Takes the n <= LANES columns from i on through rows [top, bottom). */
INLINE void down_band(const LineSet *l, LinePass pass, idx i, const idx n, idx top, idx bottom)
{
    const vec maximum = READS_MAXIMUM(pass) ? vec_load_some(l->maximum + i, n) : (vec){0};
    const vec factor = IS_LAST(pass) ? vec_load_some(l->factor + i, n) : (vec){0};
    vec chain = pass == FIND_MAX ? maximum : (vec){0};
    total_part sums[TOTAL_PARTS] = {{0}};
    for (idx j = top; j < bottom; j++) {
        const idx at = j * l->step + i, y_at = j * l->y_step + i;
        if (IS_IN_DOUBLE(pass)) visit_in_double((double *)sums, l, pass, at, n);
        else chain = reduce(pass, chain, visit(l, pass, at, y_at, n, maximum, factor));
    }
    if (pass == FIND_MAX) vec_store_some(l->maximum + i, chain, n);
    if (IS_IN_DOUBLE(pass) && n == LANES)
        UNROLLED for (int p = 0; p < TOTAL_PARTS; p++) ((total_part *)(l->total + i))[p] += sums[p];
    else if (IS_SUM(pass))
        for (idx lane = 0; lane < n; lane++)
            l->total[i + lane] += IS_IN_DOUBLE(pass) ? ((double *)sums)[lane] : chain[lane];
}

INLINE void down_columns(const LineSet l, const LinePass pass)
{
    for (idx top = 0; top < l.length; top += BAND) {
        const idx bottom = MIN(top + BAND, l.length);
        idx i = 0;
        for (; i <= l.count - LANES; i += LANES) down_band(&l, pass, i, LANES, top, bottom);
        if (i < l.count) down_band(&l, pass, i, l.count - i, top, bottom);
    }
}

static void set_factors(const LineSet *l, LinePass last)
{
    for (idx i = 0; i < l->count; i++) l->factor[i] = l->total[i];
    for (idx i = 0; i < l->count && last == LOG_SOFTMAX_GRADIENT; i++)
        l->maximum[i] = l->total[i] - l->factor[i];
    for (idx i = 0; i < l->count && last <= LOG_SOFTMAX_OUTPUT; i += LANES) {
        const idx n = MIN(LANES, l->count - i);
        const vec total = vec_load_first(l->factor + i, n);
        vec_store_first(l->factor + i, last == SOFTMAX_OUTPUT ? 1 / total : vec_log(total), n);
    }
}

#define EACH_PASS(F)                                                                           \
    F(FIND_MAX) F(SUM_EXP) F(STORE_EXP) F(SUM_GRADIENT) F(SUM_PRODUCT) F(SUM_NEGATIVE_PRODUCT) \
    F(SOFTMAX_OUTPUT) F(LOG_SOFTMAX_OUTPUT) F(SOFTMAX_GRADIENT) F(LOG_SOFTMAX_GRADIENT)
#define DEFINE_KERNELS(pass)                                                    \
    static void rows_##pass(const LineSet *lines) { along_rows(*lines, pass); } \
    static void columns_##pass(const LineSet *lines) { down_columns(*lines, pass); }
#define LIST_KERNELS(pass) [pass] = {rows_##pass, columns_##pass},

EACH_PASS(DEFINE_KERNELS)

KERNELS(LineKernels, line_kernels) = {{EACH_PASS(LIST_KERNELS)}, set_factors};
