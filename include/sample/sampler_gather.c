#include "sample/sampler_gather.h"
#include "sample/sampler_table.h"
#include "simd/summation.h"

enum { AHEAD = 256 }; /* how many points on the output or its gradient is prefetched */

/* `check` starts as zero, and becomes NaN once a value is not finite. */
INLINE void watch(vec *check, vec value) { *check = vec_fma(value, (vec){0}, *check); }
INLINE int stayed_finite(vec check) { return !vec_any(check != check); }

/* Lane i of pixel[k] becomes pixel k of the window at plane + at[i]. */
INLINE void load_windows(vec *pixel, const real *plane, idx *at, const idx *offset, const int axes,
                         const int taps)
{
#define LOAD_SINGLE(i) row[at[i]]
    UNROLLED for (int k = 0; k < window_pitch(axes, taps); k += taps) {
        const real *row = k ? plane + offset[k] : plane;
        /* Keeps the compiler from working out addresses that the loads get for free. */
        __asm__("" : "+r"(row));
        UNROLLED for (int i = 0; i < LANES && LANES <= 8; i++) __asm__("" : "+r"(at[i]));
        if (taps == 1) pixel[k] = (vec){EACH_LANE(LOAD_SINGLE)};
        if (taps == 2) vec_gather_neighbours(pixel + k, row, at);
        UNROLLED for (int t = 0; t < taps && taps == 4; t += QUAD) {
            UNROLLED for (int q = 0; q < QUAD; q++)
                pixel[k + t + q] = vec_gather_quads(row + t, at + q);
            vec_transpose_quads(pixel + k + t);
        }
    }
}

/* The output, or with `slopes` the sums for the grid's gradient. `values` is the output or its
 * gradient. */
INLINE int planar_with(real *values, idx points, const Slopes *slopes, const Gather gather,
                       const WindowSum *sum, const int backward, const int axes, const int taps)
{
    const WindowBundle *bundle = gather.table;
    const real *const image = gather.image, *const stop = image + gather.planes * gather.area;
    vec check = {0};
    idx offset[WINDOW_PIXELS];
    if (backward && taps == 1) return 1;
    UNROLLED for (int k = 0; k < window_pitch(axes, taps); k += taps) offset[k] = sum->pixel[k];
    for (idx point = 0; point < gather.count; point += LANES, bundle++) {
        const vec *const factor = bundle->factor, *const weight = factor + FACTOR_WEIGHT;
        const real *plane = image;
        real *value = values + point;
        idx at[LANES];
        vec pixel[WINDOW_PIXELS], slope[3];
        UNROLLED for (int i = 0; i < LANES; i++) at[i] = offset_of(bundle, i);
        UNROLLED for (int a = 0; a < axes && backward; a++)
            slope[a] = vec_load(slopes->sums + a * slopes->pitch + point);
        do {
            __builtin_prefetch(plane + gather.lead + at[0], 0, 2);
            __builtin_prefetch(value + AHEAD);
            load_windows(pixel, plane, at, offset, axes, taps);
            if (backward) {
                const vec gradient = load_up_to(value, gather.count - point);
                UNROLLED for (int a = 0; a < axes; a++) {
                    const vec term = weigh(pixel, factor[FACTOR_FILL_SLOPE + a],
                                           factor + FACTOR_SLOPE + a * taps, weight, a, axes, taps);
                    slope[a] = vec_fma(term, gradient, slope[a]);
                }
            } else {
                const vec result = weigh(pixel, factor[FACTOR_FILL], weight, weight, 0, axes, taps);
                watch(&check, result);
                if (__builtin_expect(point + LANES <= gather.count, 1)) vec_store(value, result);
                else vec_store_first(value, result, gather.count - point);
            }
            value += points;
        } while ((plane += gather.area) != stop);
        UNROLLED for (int a = 0; a < axes && backward; a++)
            vec_store(slopes->sums + a * slopes->pitch + point, slope[a]);
    }
    return stayed_finite(check);
}

static int planar(real *output, idx points, const Gather *gather, const WindowSum *sum)
{
    return WITH_SHAPE(sum->shape, planar_with, output, points, 0, *gather, sum, 0);
}

static void planar_slopes(const Slopes *slopes, const real *grad_output, idx points,
                          const Gather *gather, const WindowSum *sum)
{
    const Slopes copy = *slopes;
    WITH_SHAPE(sum->shape, planar_with, (real *)grad_output, points, &copy, *gather, sum, 1);
}

/* One point at a time. The last vector of planes overlaps the one before it. */
INLINE int wide_with(real *output, idx depth, const Gather gather, const WindowSum sum,
                     const int axes, const int taps)
{
    const WindowBundle *bundle = gather.table;
    const idx last = gather.planes - LANES;
    vec check = {0};
    for (idx left = gather.count; left > 0; left -= LANES, bundle++)
        for (int i = 0; i < MIN(left, LANES); i++, output += depth) {
            const real *const window = (const real *)gather.image + bundle->at[i];
            const real *const factor = (const real *)bundle->factor + i;
            const vec fill = vec_splat(factor[sum.fill * LANES]);
            vec pixel[WINDOW_PIXELS], weight[8];
            UNROLLED for (int k = 0; k < axes * taps; k++)
                weight[k] = vec_splat(factor[(sum.weights[k / taps] + k % taps) * LANES]);
            for (idx c = 0;; c = MIN(c + LANES, last)) {
                const real *from = window + c;
                __asm__("" : "+r"(from));
                UNROLLED for (int k = 0; k < window_pitch(axes, taps); k++)
                    pixel[k] = vec_load(k ? from + sum.pixel[k] : from);
                const vec result = weigh(pixel, fill, weight, weight, 0, axes, taps);
                check += result - result;
                vec_store(output + c, result);
                if (c == last) break;
            }
        }
    return stayed_finite(check);
}

static int wide(real *output, idx depth, const Gather *gather, const WindowSum *sum)
{
    return WITH_SHAPE(sum->shape, wide_with, output, depth, *gather, *sum);
}

/* Every lane of each quad becomes its lane q. */
INLINE vec repeat_lane(vec v, const int q)
{
#define PICK_0(i) ((i) / QUAD * QUAD)
#define PICK_1(i) (PICK_0(i) + 1)
#define PICK_2(i) (PICK_0(i) + 2 % QUAD)
#define PICK_3(i) (PICK_0(i) + 3 % QUAD)
    if (q < 2) return q == 0 ? SHUFFLE(v, v, PICK_0) : SHUFFLE(v, v, PICK_1);
    return q == 2 ? SHUFFLE(v, v, PICK_2) : SHUFFLE(v, v, PICK_3);
}

/* Each quad of a vector has a point of its own: quad j has the bundle's point j * QUAD + q. */
INLINE vec narrow_points(const WindowBundle *bundle, const real *const *image, const WindowSum *sum,
                         const int q, const int axes, const int taps)
{
    vec pixel[WINDOW_PIXELS], weight[8];
    idx at[LANES];
    UNROLLED for (int i = 0; i < LANES; i += QUAD) at[i] = offset_of(bundle, i + q);
    UNROLLED for (int k = 0; k < axes * taps; k++)
        weight[k] = repeat_lane(bundle->factor[sum->weights[k / taps] + k % taps], q);
    UNROLLED for (int k = 0; k < window_pitch(axes, taps); k++)
        pixel[k] = vec_gather_quads(image[k], at);
    return weigh(pixel, repeat_lane(bundle->factor[sum->fill], q), weight, weight, 0, axes, taps);
}

INLINE int narrow_with(real *output, idx depth, const Gather gather, const WindowSum sum,
                       const int axes, const int taps)
{
    const WindowBundle *bundle = gather.table;
    const real *image[WINDOW_PIXELS];
    vec check = {0};
    UNROLLED for (int k = 0; k < window_pitch(axes, taps); k++) {
        image[k] = (const real *)gather.image + sum.pixel[k];
        __asm__("" : "+r"(image[k])); /* so that the loads do the additions */
    }
    for (idx left = gather.count; left > 0; left -= LANES, bundle++, output += LANES * depth) {
        __builtin_prefetch(image[0] + gather.lead + bundle->at[0], 0, 2);
        __builtin_prefetch(image[0] + gather.lead + bundle->at[LANES / 2], 0, 2);
        UNROLLED for (int q = 0; q < QUAD; q++) {
            const vec result = narrow_points(bundle, image, &sum, q, axes, taps);
            watch(&check, result);
            vec_store_quads(output + q * depth, QUAD * depth, result);
        }
    }
    return stayed_finite(check);
}

static int narrow(real *output, idx depth, const Gather *gather, const WindowSum *sum)
{
    if (LANES == QUAD) {
        Gather quad = *gather;
        quad.planes = QUAD;
        return wide(output, depth, &quad, sum);
    }
    return WITH_SHAPE(sum->shape, narrow_with, output, depth, *gather, *sum);
}

static void add_products(real *sums, const real *a, const real *b, idx depth, idx planes, idx count)
{
    for (idx i = 0; i < count; i += LANES) {
        vec sum = vec_load(sums + i), first[QUAD], second[QUAD];
        for (idx c = 0; c < planes; c += QUAD) {
            vec_load_columns(first, a + i * depth + c, depth);
            vec_load_columns(second, b + i * depth + c, depth);
            UNROLLED for (int q = 0; q < QUAD; q++)
                if (c + q < planes) sum = vec_fma(first[q], second[q], sum);
        }
        vec_store(sums + i, sum);
    }
}

static void carry(real *totals, real *sums, idx n)
{
    for (idx i = 0; i < n; i += LANES) vec_add_compensated((vec *)(totals + i), (vec *)(sums + i));
}

static int store_slopes(real *grad_grid, const Slopes *slopes, const void *table, idx count,
                        int axes)
{
    const WindowBundle *bundle = table;
    vec check = {0};
    for (idx point = 0; point < count; point += LANES, bundle++, grad_grid += axes * LANES) {
        vec slope[3];
        UNROLLED for (int a = 0; a < 3; a++) {
            if (a == axes) break;
            slope[a] = vec_load(slopes->sums + a * slopes->pitch + point)
                       * bundle->factor[FACTOR_PACE + a];
            check += slope[a] - slope[a];
        }
        if (axes == 2 && point + LANES <= count) {
            vec_store(grad_grid, vec_zip_low(slope[0], slope[1]));
            vec_store(grad_grid + LANES, vec_zip_high(slope[0], slope[1]));
            continue;
        }
        for (int a = 0; a < axes; a++)
            for (int i = 0; i < MIN(LANES, count - point); i++)
                grad_grid[i * axes + a] = slope[a][i];
    }
    return stayed_finite(check);
}

KERNELS(GatherKernels, gather_kernels) = {LANES,  planar,       planar_slopes, wide,
                                          narrow, add_products, carry,         store_slopes};
