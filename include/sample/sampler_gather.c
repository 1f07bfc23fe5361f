#include "sample/sampler_gather.h"
#include "sample/sampler_planar.h"
#include "simd/summation.h"

INLINE int planar_with(real *values, idx points, const Slopes *slopes, const Gather gather,
                       const WindowSum *sum, const int task, const int axes, const int taps)
{
    const PlanarPass pass = planar_pass(values, points, &gather, sum, axes, taps);
    const WindowBundle *bundle = gather.table;
    vec check = {0};
    if (task == SLOPES && taps == 1) return 1;
    const Slopes own = task == SLOPES ? *slopes : (Slopes){0};
    for (idx point = 0; point < gather.count; point += LANES, bundle++) {
        vec slope[3];
        UNROLLED for (int a = 0; a < axes && task == SLOPES; a++)
            slope[a] = vec_load(own.sums + a * own.pitch + point);
        if (task == SLOPES && taps == 2 && !bundle->moved)
            planar_bundle(slope, &pass, bundle, point, gather.planes, UNMOVED_SLOPES, axes, taps);
        else
            check += planar_bundle(slope, &pass, bundle, point, gather.planes, task, axes, taps);
        UNROLLED for (int a = 0; a < axes && task == SLOPES; a++)
            vec_store(own.sums + a * own.pitch + point, slope[a]);
    }
    return stayed_finite(check);
}

NOINLINE int whole_bundles(real *values, idx points, const Slopes *slopes, const Gather *gather,
                           const WindowSum *sum)
{
    if (slopes)
        return WITH_SHAPE(sum->shape, planar_with, values, points, slopes, *gather, sum, SLOPES);
    return WITH_SHAPE(sum->shape, planar_with, values, points, 0, *gather, sum, VALUES);
}

/* The last few points go through a buffer. */
static int planar(real *values, idx points, const Slopes *slopes, const Gather *gather,
                  const WindowSum *sum)
{
    const idx rest = gather->count % LANES, whole = gather->count - rest;
    Gather part = *gather;
    part.count = whole;
    int finite = whole_bundles(values, points, slopes, &part, sum);
    if (!rest) return finite;
    vec last[PASS_PLANES];
    const Slopes later = {slopes ? slopes->sums + whole : 0, slopes ? slopes->pitch : 0};
    part.table = (const WindowBundle *)gather->table + whole / LANES, part.count = rest;
    for (idx c = 0; c < gather->planes && slopes; c++)
        last[c] = vec_load_first(values + c * points + whole, rest);
    finite &= whole_bundles((real *)last, LANES, slopes ? &later : 0, &part, sum);
    for (idx c = 0; c < gather->planes && !slopes; c++)
        vec_store_first(values + c * points + whole, last[c], rest);
    return finite;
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
                watch(&check, result);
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
        vec slope[4] = {{0}};
        real points[LANES][4];
        UNROLLED for (int a = 0; a < 3; a++) {
            if (a == axes) break;
            slope[a] = vec_load(slopes->sums + a * slopes->pitch + point)
                       * bundle->factor[FACTOR_PACE + a];
            watch(&check, slope[a]);
        }
        if (axes == 2 && point + LANES <= count) {
            store_pairs(grad_grid, slope[0], slope[1]);
            continue;
        }
        UNROLLED for (int a = 0; a < 4; a += QUAD) vec_store_columns(&points[0][a], 4, slope + a);
        if (axes == 3 && point + LANES < count) /* Each point overwrites the last one's excess. */
            UNROLLED for (int i = 0; i < LANES; i++)
                memcpy(grad_grid + 3 * i, points[i], sizeof points[i]);
        else
            for (int i = 0; i < MIN(LANES, count - point); i++)
                memcpy(grad_grid + axes * i, points[i], axes * sizeof(real));
    }
    return stayed_finite(check);
}

KERNELS(GatherKernels, gather_kernels) = {LANES, planar, wide, narrow, add_products, carry,
                                          store_slopes};
