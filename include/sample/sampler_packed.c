#include "sample/sampler_packed.h"
#include "sample/sampler_table.h"
#include "simd/squares.h"

enum { AHEAD = 128 }; /* how many points on the output is prefetched */

/* The planes of QUAD points, from the bundle's point i on. Each vector is one point. */
INLINE void wide_points(vec value[QUAD], const WindowBundle *bundle, idx i,
                        const real *const *pixel, const real weight[][LANES], const int n)
{
    UNROLLED for (int q = 0; q < QUAD; q++) {
        const idx at = bundle->at[i + q];
        value[q] = vec_splat(weight[0][i + q]) * vec_load(pixel[0] + at);
        UNROLLED for (int k = 1; k < n; k++)
            value[q] = vec_fma(vec_splat(weight[k][i + q]), vec_load(pixel[k] + at), value[q]);
    }
}

/* The planes of all points. Quad j of value[q] is point j * QUAD + q. */
INLINE void narrow_points(vec value[QUAD], const WindowBundle *bundle, const real *const *pixel,
                          const vec *weight, const int n)
{
    UNROLLED for (int q = 0; q < QUAD; q++) {
        idx at[LANES];
        UNROLLED for (int i = 0; i < LANES; i += QUAD) at[i] = offset_of(bundle, i + q);
        value[q] = vec_gather_quads(pixel[0], at) * repeat_lane(weight[0], q);
        UNROLLED for (int k = 1; k < n; k++)
            value[q] = vec_fma(vec_gather_quads(pixel[k], at), repeat_lane(weight[k], q), value[q]);
    }
}

/* Quad j of square[i + c] has plane j * QUAD + c of the points from i on. */
NOINLINE void store_planes(real *output, idx points, const vec square[LANES])
{
    for (int c = 0; c < QUAD; c++, output += points) {
        vec plane[QUADS];
        UNROLLED for (int j = 0; j < QUADS; j++) plane[j] = square[j * QUAD + c];
        vec_exchange_quads(plane, 1);
        UNROLLED for (int j = 0; j < QUADS; j++) vec_store(output + j * QUAD * points, plane[j]);
    }
}

INLINE int packed_with(real *output, idx points, const Gather gather, const WindowSum *sum,
                       const int is_wide, const int axes, const int taps)
{
    const int n = window_pitch(axes, taps), depth = is_wide ? LANES : QUAD;
    const WindowBundle *bundle = gather.table;
    const real *pixel[WINDOW_PIXELS];
    vec check = {0}; /* the sum of all results, in which a NaN shows */
    UNROLLED for (int k = 0; k < n; k++) {
        pixel[k] = (const real *)gather.image + sum->pixel[k];
        __asm__("" : "+r"(pixel[k])); /* so that the loads do the additions */
    }
    for (idx point = 0; point < gather.count; point += LANES, bundle++, output += LANES) {
        union { vec whole[WINDOW_PIXELS]; real lane[WINDOW_PIXELS][LANES]; } weight;
        vec value[QUAD];
        UNROLLED for (int k = 0; k < n; k++) weight.whole[k] = pixel_weight(bundle, k, axes, taps);
        /* A cache line may take more than one bundle, so the planes take turns. */
        const real *ahead = output + AHEAD + !(point & LANES) * points;
        UNROLLED for (int c = 0; c < depth; c += 2) __builtin_prefetch(ahead + c * points);
        if (!is_wide) {
            UNROLLED for (int i = 0; i < LANES && axes == 2; i += QUAD)
                __builtin_prefetch(pixel[0] + gather.lead + bundle->at[i], 0, 2);
            narrow_points(value, bundle, pixel, weight.whole, n);
            vec_transpose_quads(value);
            if (bundle->moved) { /* Only then is there a fill, or a sum to repair. */
                check += (value[0] + value[QUAD / 4]) + (value[QUAD / 2] + value[QUAD - 1]);
                UNROLLED for (int c = 0; c < QUAD; c++) value[c] += bundle->factor[FACTOR_FILL];
            }
            UNROLLED for (int c = 0; c < QUAD; c++)
                if (c < gather.planes) vec_store(output + c * points, value[c]);
            continue;
        }
        vec square[LANES];
        _Pragma("GCC unroll 1") for (idx i = 0; i < LANES; i += QUAD) {
            const vec fill = vec_load_quads((const real *)&bundle->factor[FACTOR_FILL] + i, 0);
            wide_points(value, bundle, i, pixel, weight.lane, n);
            vec_transpose_quads(value);
            if (bundle->moved) {
                check += (value[0] + value[QUAD / 4]) + (value[QUAD / 2] + value[QUAD - 1]);
                UNROLLED for (int c = 0; c < QUAD; c++) value[c] += fill;
            }
            UNROLLED for (int c = 0; c < QUAD; c++) {
                if (SQUARES_PAY) square[i + c] = value[c];
                else vec_store_quads(output + c * points + i, QUAD * points, value[c]);
            }
        }
        if (SQUARES_PAY) store_planes(output, points, square);
    }
    return !vec_any(check - check != 0);
}

static int narrow(real *output, idx points, const Gather *gather, const WindowSum *sum)
{
    return WITH_SHAPE(sum->shape, packed_with, output, points, *gather, sum, 0);
}

static int wide(real *output, idx points, const Gather *gather, const WindowSum *sum)
{
    if (LANES == QUAD) return narrow(output, points, gather, sum);
    return WITH_SHAPE(sum->shape, packed_with, output, points, *gather, sum, 1);
}

KERNELS(PackedKernels, packed_kernels) = {wide, narrow};
