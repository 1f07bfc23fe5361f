#include "depthwise.h"

#include "vec.h"

#define TILE 8  /* positions: enough sums to keep both multipliers busy */
#define RUN 128 /* a longer sum in `real` drifts */

/* The last tile repeats the last position. */
static void filter(real *target, const idx *targets, const Windows *given, const real *weight,
                   const idx *slots, const real *bias)
{
    const Windows w = *given;
    for (idx first = 0; first < w.positions; first += TILE) {
        const real *window[TILE];
        idx start = 0;
#define POSITION(i) MIN(first + (i), w.positions - 1)
        UNROLLED for (int i = 0; i < TILE; i++) window[i] = w.source + w.places[POSITION(i)];
        do {
            vec sum[TILE];
            UNROLLED for (int i = 0; i < TILE; i++) sum[i] = start ? (vec){0} : vec_load(bias);
            for (idx k = start, stop = MIN(start + RUN, w.taps); k < stop; k++) {
                const vec factor = vec_load(weight + slots[k]);
                UNROLLED for (int i = 0; i < TILE; i++)
                    sum[i] = vec_fma(vec_load(window[i] + w.steps[k]), factor, sum[i]);
            }
            if (start)
                UNROLLED for (int i = 0; i < TILE; i++)
                    sum[i] += vec_load(target + targets[POSITION(i)]);
            UNROLLED for (int i = 0; i < TILE; i++) vec_store(target + targets[POSITION(i)], sum[i]);
        } while ((start += RUN) < w.taps);
    }
}

INLINE void add_lanes(double *to, vec v)
{
    typedef double wide __attribute__((vector_size(8 * LANES), aligned(8)));
    *(wide *)to += __builtin_convertvector(v, wide);
}

INLINE void correlate_taps(const int count, double *sums, const Windows w, idx k,
                           const real *gradient)
{
    const real *tap[9];
    UNROLLED for (int j = 0; j < count; j++) tap[j] = w.source + w.steps[MIN(k + j, w.taps - 1)];
    for (idx start = 0; start < w.positions; start += RUN) {
        vec sum[9] = {{0}}, total = {0};
        for (idx i = start, stop = MIN(start + RUN, w.positions); i < stop; i++) {
            const vec g = vec_load(gradient + i * LANES);
            total += g;
            UNROLLED for (int j = 0; j < count; j++)
                sum[j] = vec_fma(vec_load(tap[j] + w.places[i]), g, sum[j]);
        }
        UNROLLED for (int j = 0; j < count; j++)
            if (k + j < w.taps) add_lanes(sums + (k + j) * LANES, sum[j]);
        if (k == 0) add_lanes(sums + w.taps * LANES, total);
    }
}

static void correlate(double *sums, const Windows *w, const real *gradient)
{
    idx k = 0;
    for (; w->taps - k > 5; k += 9) correlate_taps(9, sums, *w, k, gradient);
    if (k < w->taps) correlate_taps(5, sums, *w, k, gradient);
}

KERNELS(DepthwiseKernels, depthwise_kernels) = {filter, correlate};
