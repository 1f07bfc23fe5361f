#include "conv/depthwise.h"

#include "simd/summation.h"

#define TILE DEPTHWISE_TILE
#define LONGEST_SUM 128 /* a longer one in `real` drifts */

/* Each vector that is loaded serves up to `count` positions. */
INLINE void add_run(const int count, vec sum[TILE], const real *x, idx x_step, const real *weight,
                    const idx *slots)
{
    vec factor[DEPTHWISE_RUN];
    __asm__("" : "+r"(x) : "i"(count)); /* Sharing loads between lengths would spill the sums. */
    UNROLLED for (int j = 0; j < count; j++) factor[j] = vec_load(weight + slots[j]);
    UNROLLED for (int i = 0; i < TILE + count - 1; i++) {
        const vec v = vec_load(x + i * x_step);
        UNROLLED for (int j = 0; j < count; j++)
            if (0 <= i - j && i - j < TILE) sum[i - j] = vec_fma(v, factor[j], sum[i - j]);
    }
}

INLINE void filter_with(const idx step, real *target, idx row_step, idx x_step, const DepthwiseWindows w,
                        const DepthwiseFilters f)
{
    for (idx y = 0; y < w.rows; y++)
        for (idx x = 0; x < w.columns; x += TILE) {
            const real *source = w.source + y * w.row_step + x * step;
            real *to = target + y * row_step + x * x_step;
            idx k = 0;
            do {
                const int first = k == 0;
                const vec start = first ? vec_load(f.bias) : (vec){0};
                vec sum[TILE];
                UNROLLED for (int i = 0; i < TILE; i++) sum[i] = start;
                for (const idx stop = MIN(k + LONGEST_SUM, w.taps); k < stop; k += f.runs[k]) {
#define RUN(count) add_run(count, sum, source + w.steps[k], step, f.weight, f.slots + k)
                    if (f.runs[k] == 3) RUN(3);
                    else if (f.runs[k] == 4) RUN(4);
                    else if (f.runs[k] == 2) RUN(2);
                    else RUN(1);
                }
                UNROLLED for (int i = 0; i < TILE; i++)
                    vec_store(to + i * x_step, first ? sum[i] : sum[i] + vec_load(to + i * x_step));
            } while (k < w.taps);
        }
}

static void filter(real *target, idx row_step, idx x_step, const DepthwiseWindows *w, const DepthwiseFilters *f)
{
    if (w->x_step == LANES)
        filter_with(LANES, target, row_step, x_step, *w, *f);
    else
        filter_with(w->x_step, target, row_step, x_step, *w, *f);
}

/* Taps [k, k + count) over rows [y, y + rows) and columns [x, x + columns). */
INLINE void correlate_patch(const int count, double *sums, const DepthwiseWindows *w, const real *gradient,
                            idx pitch, idx k, idx y, idx rows, idx x, idx columns)
{
    const real *tap[9];
    vec sum[9] = {{0}}, total = {0};
    UNROLLED for (int j = 0; j < count; j++) tap[j] = w->source + w->steps[MIN(k + j, w->taps - 1)];
    for (const idx x_step = w->x_step; rows--; y++) {
        const real *g = gradient + y * pitch + x * LANES, *stop = g + columns * LANES;
        for (idx at = y * w->row_step + x * x_step; g < stop; g += LANES, at += x_step) {
            total += vec_load(g);
            UNROLLED for (int j = 0; j < count; j++)
                sum[j] = vec_fma(vec_load(tap[j] + at), vec_load(g), sum[j]);
        }
    }
    UNROLLED for (int j = 0; j < count; j++)
        if (k + j < w->taps) vec_add_to_totals(sums + (k + j) * LANES, sum[j]);
    if (k == 0) vec_add_to_totals(sums + w->taps * LANES, total);
}

static void correlate(double *sums, const DepthwiseWindows *w, const real *gradient, idx pitch)
{
    const idx rows = MAX(LONGEST_SUM / w->columns, 1);
    for (idx y = 0; y < w->rows; y += rows)
        for (idx x = 0; x < w->columns; x += LONGEST_SUM) {
#define PATCH(count)                                                          \
    correlate_patch(count, sums, w, gradient, pitch, k, y, MIN(rows, w->rows - y), x, \
                    MIN(LONGEST_SUM, w->columns - x))
            idx k = 0;
            for (; w->taps - k > 5; k += 9) PATCH(9);
            if (k < w->taps) PATCH(5);
        }
}

KERNELS(DepthwiseKernels, depthwise_kernels) = {filter, correlate};
