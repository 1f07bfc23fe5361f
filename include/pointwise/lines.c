#include "pointwise/lines.h"
#include "simd/vec_math.h"
#include "simd/summation.h"

#define IS_SUM(pass) ((pass) > FIND_PEAK && (pass) < SCALE)
#define READS_PEAK(pass) \
    ((pass) <= STORE_EXP || (pass) == SUBTRACT || (pass) == LOG_SOFTMAX_GRADIENT)

/* Rows a power of two apart share the sets of the cache, so columns read only a few at once. */
enum { BAND = 4 };

/* g - exp(x) (total + rest). For a class that is nearly certain, both sides are nearly the total,
 * which therefore cancels first, while it is exact. */
INLINE vec log_softmax_gradient(vec x, vec g, vec total, vec rest)
{
    const vec plain = vec_fma(vec_exp(x), -total, g);
    const ivec likely = (ivec)(x > (real)-0.125);
    if (__builtin_expect(!vec_any(likely), 1)) return plain;
    const vec exact = vec_fma(vec_expm1_of_negative(x), -total, (g - total) - rest);
    /* An infinite total has no rest, which is then NaN. */
    return vec_select(likely & (ivec)(x <= 0) & (ivec)(rest == rest), exact, plain);
}

/* Does n <= LANES elements, and returns what they bring to a peak or a total. */
INLINE vec visit(const Lines *l, const Pass pass, idx at, const idx n, vec peak, vec factor)
{
#define GET(array) vec_load_some(l->array + at, n)
    vec y;
    switch (pass) {
    case FIND_PEAK: return GET(x);
    case SUM_EXP: return vec_exp_of_negative(GET(x) - peak);
    case SUM_PRODUCT: return GET(x) * GET(g);
    case STORE_EXP: y = vec_exp_of_negative(GET(x) - peak); break;
    case SCALE: y = GET(y) * factor; break;
    case SUBTRACT: y = GET(x) - peak - factor; break;
    case SOFTMAX_GRADIENT: y = GET(x) * (GET(g) - factor); break;
    default: y = log_softmax_gradient(GET(x), GET(g), factor, peak);
    }
    vec_store_some(l->y + at, y, n);
    return y;
}

INLINE vec join(const Pass pass, vec so_far, vec term)
{
    return pass == FIND_PEAK ? vec_max(term, so_far) : so_far + term;
}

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

/* While an exponential keeps the CPU busy, asks for the output and for the next block's input. */
INLINE void fetch_ahead(const Lines *l, const Pass pass, idx at)
{
    if (pass == SUM_EXP) __builtin_prefetch(l->y + at);
    if (pass == SUM_EXP || pass == STORE_EXP) __builtin_prefetch(l->x + at + l->lines * l->step);
}

INLINE void sweep_rows(const Lines *lines, const Pass pass)
{
    enum { CHAINS = 4, RUN = LONGEST_CHAIN * CHAINS * LANES };
    const Lines l = *lines;
    const vec nothing = vec_splat(pass == FIND_PEAK ? -INFINITY : 0);
    for (idx i = 0; i < l.lines; i++) {
        const vec peak = vec_splat(READS_PEAK(pass) ? l.peak[i] : 0);
        const vec factor = vec_splat(pass >= SCALE ? l.factor[i] : 0);
        const idx start = i * l.step, end = start + l.length;
        const int aligns = pass >= SCALE && l.length >= 32 * LANES; /* a sum's order is fixed */
        const idx head = aligns ? before_aligned(l.y + start, LANES) : 0;
        if (head) visit(&l, pass, start, head, peak, factor);
        for (idx at = start + head; at < end;) {
            const idx stop = MIN(at + RUN, end);
            vec found[CHAINS] = {nothing, nothing, nothing, nothing};
            for (; at <= stop - CHAINS * LANES; at += CHAINS * LANES)
                UNROLLED for (int c = 0; c < CHAINS; c++) {
                    if (c * THNN_VECTOR_BYTES % 64 == 0) fetch_ahead(&l, pass, at + c * LANES);
                    found[c] = join(pass, found[c],
                                    visit(&l, pass, at + c * LANES, LANES, peak, factor));
                }
            vec all = join(pass, join(pass, found[0], found[1]), join(pass, found[2], found[3]));
            for (; at <= stop - LANES; at += LANES)
                all = join(pass, all, visit(&l, pass, at, LANES, peak, factor));
            if (at < stop) {
                const vec last = visit(&l, pass, at, stop - at, peak, factor);
                const ivec inside = LANE_NUMBERS < (ireal)(stop - at);
                all = join(pass, all, vec_select(inside, last, nothing));
                at = stop;
            }
            if (pass == FIND_PEAK) l.peak[i] = MAX(highest_lane(all), l.peak[i]);
            if (IS_SUM(pass)) l.total[i] += vec_sum(all);
        }
    }
}

/* Elements [first, stop) of the n <= LANES columns from i on. */
INLINE void sweep_band(const Lines *l, const Pass pass, idx i, const idx n, idx first, idx stop)
{
    const vec peak = READS_PEAK(pass) ? vec_load_some(l->peak + i, n) : (vec){0};
    const vec factor = pass >= SCALE ? vec_load_some(l->factor + i, n) : (vec){0};
    vec found = pass == FIND_PEAK ? peak : (vec){0};
    for (idx j = first; j < stop; j++)
        found = join(pass, found, visit(l, pass, j * l->step + i, n, peak, factor));
    if (pass == FIND_PEAK) vec_store_some(l->peak + i, found, n);
    for (idx lane = 0; IS_SUM(pass) && lane < n; lane++) l->total[i + lane] += found[lane];
}

/* These terms are formed and added in double, since their sum may be far smaller than they are and
 * still decide the result. */
INLINE void add_wide(double *total, const Lines *l, const Pass pass, idx at, const idx n)
{
    if (pass == SUM_GRADIENT) {
        vec_add_to_totals(total, GET(g));
        return;
    }
    const vec x = GET(x);
    const ivec kept = ~(ivec)(x > 0);
    vec_add_products_to_totals(total, vec_where(kept, x), vec_where(kept, GET(g)));
}

INLINE void wide_sweep_rows(const Lines *lines, const Pass pass)
{
    const Lines l = *lines;
    for (idx i = 0; i < l.lines; i++) {
        total_part sums[2 * TOTAL_PARTS] = {{0}};
        double *total = (double *)sums;
        idx at = i * l.step;
        const idx end = at + l.length;
        for (; at + 2 * LANES <= end; at += 2 * LANES) {
            add_wide(total, &l, pass, at, LANES);
            add_wide(total + LANES, &l, pass, at + LANES, LANES);
        }
        if (at + LANES <= end) add_wide(total, &l, pass, at, LANES), at += LANES;
        if (at < end) add_wide(total + LANES, &l, pass, at, end - at);
        UNROLLED for (int part = 1; part < 2 * TOTAL_PARTS; part++) sums[0] += sums[part];
        double sum = 0;
        UNROLLED for (int lane = 0; lane < LANES / TOTAL_PARTS; lane++) sum += sums[0][lane];
        l.total[i] += sum;
    }
}

INLINE void wide_band(const Lines *l, const Pass pass, idx i, const idx n, idx first, idx stop)
{
    total_part sums[TOTAL_PARTS] = {{0}};
    for (idx j = first; j < stop; j++) add_wide((double *)sums, l, pass, j * l->step + i, n);
    if (n == LANES)
        UNROLLED for (int p = 0; p < TOTAL_PARTS; p++) ((total_part *)(l->total + i))[p] += sums[p];
    else
        for (idx lane = 0; lane < n; lane++) l->total[i + lane] += ((double *)sums)[lane];
}

#define IS_WIDE(pass) ((pass) == SUM_GRADIENT || (pass) == SUM_NEGATIVE_PRODUCT)

INLINE void sweep_columns(const Lines *lines, const Pass pass)
{
#define VISIT(n)                                            \
    (IS_WIDE(pass) ? wide_band(&l, pass, i, n, first, stop) \
                   : sweep_band(&l, pass, i, n, first, stop))
    const Lines l = *lines;
    for (idx first = 0; first < l.length; first += BAND) {
        const idx stop = MIN(first + BAND, l.length);
        idx i = 0;
        for (; i <= l.lines - LANES; i += LANES) VISIT(LANES);
        if (i < l.lines) VISIT(l.lines - i);
    }
}

static void prepare(const Lines *l, Pass pass)
{
    for (idx i = 0; i < l->lines; i++) l->factor[i] = l->total[i];
    for (idx i = 0; i < l->lines && pass == LOG_SOFTMAX_GRADIENT; i++)
        l->peak[i] = l->total[i] - l->factor[i];
    for (idx i = 0; i < l->lines && (pass == SCALE || pass == SUBTRACT); i += LANES) {
        const idx n = MIN(LANES, l->lines - i);
        const vec total = vec_load_first(l->factor + i, n);
        vec_store_first(l->factor + i, pass == SCALE ? 1 / total : vec_log(total), n);
    }
}

#define EACH_PASS(F)                                                                            \
    F(FIND_PEAK) F(SUM_EXP) F(STORE_EXP) F(SUM_PRODUCT) F(SUM_GRADIENT) F(SUM_NEGATIVE_PRODUCT) \
    F(SCALE) F(SUBTRACT) F(SOFTMAX_GRADIENT) F(LOG_SOFTMAX_GRADIENT)
#define DEFINE_SWEEPS(pass)                              \
    static void rows_##pass(const Lines *lines)          \
    {                                                    \
        if (IS_WIDE(pass)) wide_sweep_rows(lines, pass); \
        else sweep_rows(lines, pass);                    \
    }                                                    \
    static void columns_##pass(const Lines *lines) { sweep_columns(lines, pass); }
#define LIST_SWEEPS(pass) [pass] = {rows_##pass, columns_##pass},

EACH_PASS(DEFINE_SWEEPS)

KERNELS(LineKernels, line_kernels) = {{EACH_PASS(LIST_SWEEPS)}, prepare};
