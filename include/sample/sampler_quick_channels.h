/* The quick gather's loops over a pack, a channels-last image or a picture of bytes, in which one
 * load reads several planes. */
#include "sample/sampler_quick_run.h"

/* Samples a quad of planes at the points q, QUAD + q, 2 * QUAD + q and so on of a bundle. */
INLINE vec sample_quads(const QuickBundle *bundle, const real *const pixel[4], const vec weight[4],
                        const int q)
{
    idx at[LANES];
    UNROLLED for (int i = 0; i < LANES; i += QUAD) at[i] = lane_of(&bundle->at, i + q);
    vec sum = vec_gather_quads(pixel[0], at) * repeat_lane(weight[0], q);
    UNROLLED for (int k = 1; k < 4; k++)
        sum = vec_fma(vec_gather_quads(pixel[k], at), repeat_lane(weight[k], q), sum);
    return sum;
}

/* The pixels of the image's first window. */
INLINE void first_window(const real *pixel[4], const QuickPass *p, const idx across)
{
    UNROLLED for (int k = 0; k < 4; k++) {
        pixel[k] = k % 2 ? pixel[k - 1] + across : p->image + k / 2 * p->down;
        if (k % 2 == 0 || !__builtin_constant_p(across))
            __asm__("" : "+r"(pixel[k])); /* so that the loads do the additions */
    }
}

INLINE void prefetch_quads(const QuickPass *p, const real *image)
{
    UNROLLED for (int i = 0; i < LANES; i += QUAD)
        __builtin_prefetch(image + p->lead + lane_of(&p->bundle->at, i), 0, 2);
}

/* Transposes and writes the sums of the bundle before the pass's. */
INLINE void store_planes(vec *check, vec sum[QUAD], const QuickPass *p)
{
    vec_transpose_quads(sum);
    if (__builtin_expect(p->fills, 0)) {
        const vec share = fill_share(p->bundle - 1, p->fill);
        UNROLLED for (int c = 0; c < QUAD; c++) sum[c] += share;
    }
    UNROLLED for (int c = 0; c < QUAD; c++) {
        if (c && c >= p->planes) break;
        real *const value = p->values + c * p->points - LANES;
        __builtin_prefetch(value + QUICK_AHEAD / 2);
        vec_store(value, sum[c]);
        watch_quickly(check, sum[c]);
    }
}

/* A bundle is written halfway through the next one, when its sums are ready. */
INLINE int gather_pack(QuickPass p)
{
    const real *pixel[4];
    vec check = {0}, held[QUAD] = {{0}};
    first_window(pixel, &p, QUAD);
    for (const QuickBundle *first = p.bundle; p.bundle < p.end; p.bundle++, p.values += LANES) {
        vec weight[4], sum[QUAD];
        prefetch_quads(&p, pixel[0]);
        pixel_weights(weight, p.bundle);
        UNROLLED for (int q = 0; q < QUAD; q++) {
            if (2 * q == QUAD && p.bundle != first) store_planes(&check, held, &p);
            sum[q] = sample_quads(p.bundle, pixel, weight, q);
        }
        UNROLLED for (int q = 0; q < QUAD; q++) held[q] = sum[q];
    }
    store_planes(&check, held, &p);
    return stayed_finite(check);
}

static int gather_packs(const QuickPass *pass)
{
    int finite = 1;
    for (QuickPass p = *pass; p.planes > 0; p.planes -= QUAD) {
        finite &= gather_pack(p);
        p.image += p.area, p.values += QUAD * p.points;
    }
    return finite;
}

#ifndef THNN_DOUBLE
/* In these two, each point writes a whole quad, whose excess the next point overwrites. */
static int gather_channels(const QuickPass *pass)
{
    QuickPass p = *pass;
    const real *pixel[4];
    vec check = {0};
    first_window(pixel, &p, p.across);
    for (; p.bundle < p.end; p.bundle++) {
        union { vec whole; quad point[LANES / QUAD]; } sum[QUAD];
        vec weight[4];
        prefetch_quads(&p, pixel[0]);
        pixel_weights(weight, p.bundle);
        UNROLLED for (int q = 0; q < QUAD; q++)
            sum[q].whole = sample_quads(p.bundle, pixel, weight, q);
        if (__builtin_expect(p.fills, 0)) {
            const vec share = fill_share(p.bundle, p.fill);
            UNROLLED for (int q = 0; q < QUAD; q++) sum[q].whole += repeat_lane(share, q);
        }
        UNROLLED for (int q = 0; q < QUAD; q++) watch_quickly(&check, sum[q].whole);
        UNROLLED for (int i = 0; i < LANES; i++, p.values += p.planes)
            *(unaligned_quad *)p.values = sum[i % QUAD].point[i / QUAD];
    }
    return stayed_finite(check);
}

static int gather_nearest_channels(const QuickPass *pass)
{
    for (QuickPass p = *pass; p.bundle < p.end; p.bundle++, p.values += LANES * p.planes) {
        const unsigned outside = vec_bits(~(ivec)p.bundle->way[0]);
        prefetch_quads(&p, p.image);
        if (__builtin_expect(!outside, 1))
            UNROLLED for (int i = 0; i < LANES; i++)
                memcpy(p.values + i * p.planes, p.image + lane_of(&p.bundle->at, i), sizeof(quad));
        else
            for (int i = 0; i < LANES; i++)
                *(unaligned_quad *)(p.values + i * p.planes) =
                    outside >> i & 1 ? p.bundle->way[1][i] - (quad){0}
                                     : *(const unaligned_quad *)(p.image + p.bundle->at[i]);
    }
    return 1;
}

/* These two also write a word for each point, whose excess the next point overwrites. */
static int gather_bytes(const QuickPass *pass)
{
    QuickPass p = *pass;
    const uint8_t *const image = (const uint8_t *)p.image;
    uint8_t *output = (uint8_t *)p.values;
    const int bits = 8 * p.planes;
    vec check = {0};
    for (; p.bundle < p.end; p.bundle++) {
        idx at[LANES];
        vec weight[4], pairs[2], words[2];
        uvec word[4], result = {0};
        load_offsets(at, p.bundle);
        __builtin_prefetch(image + p.lead + at[0], 0, 2);
        UNROLLED for (int k = 0; k < 4; k += 2) {
            load_row(pairs, image + k / 2 * p.down, at, 1);
            unzip_quads(words, pairs);
            word[k] = (uvec)words[0];
            word[k + 1] = word[k] >> 1 >> (bits - 1) | (uvec)words[1] << (32 - bits);
        }
        pixel_weights(weight, p.bundle);
        watch_quickly(&check, weight[0]);
        const vec share = __builtin_expect(p.fills, 0) ? fill_share(p.bundle, p.fill) : (vec){0};
        for (int c = 0; c < p.planes; c++) {
            vec sum = share;
            UNROLLED for (int k = 0; k < 4; k++) {
                sum = vec_fma(__builtin_convertvector((ivec)(word[k] & 255), vec), weight[k], sum);
                word[k] >>= 8;
            }
            result = result >> 8 | (uvec)(sum + ROUNDER) << 24;
        }
        const ivec points = (ivec)(result >> (32 - bits));
        UNROLLED for (int i = 0; i < LANES; i++, output += p.planes)
            *(unaligned_word *)output = lane_of(&points, i);
    }
    return stayed_finite(check);
}

static int gather_nearest_bytes(const QuickPass *pass)
{
    QuickPass p = *pass;
    const uint8_t *const image = (const uint8_t *)p.image;
    uint8_t *output = (uint8_t *)p.values;
    for (; p.bundle < p.end; p.bundle++) {
        const ivec inside = (ivec)p.bundle->way[0];
        __builtin_prefetch(image + p.lead + lane_of(&p.bundle->at, 0), 0, 2);
        if (__builtin_expect(!vec_any(~inside), 1)) {
            UNROLLED for (int i = 0; i < LANES; i++, output += p.planes)
                *(unaligned_word *)output = *(unaligned_word *)(image + lane_of(&p.bundle->at, i));
            continue;
        }
        const uvec byte = (uvec)(vec_max(p.bundle->way[1], (vec){0}) + ROUNDER) & 255;
        const ivec other = (ivec)(byte * 0x01010101) & ~inside;
        for (int i = 0; i < LANES; i++, output += p.planes) {
            const uint32_t word = *(unaligned_word *)(image + lane_of(&p.bundle->at, i));
            *(unaligned_word *)output = (word & lane_of(&inside, i)) | lane_of(&other, i);
        }
    }
    return 1;
}
#endif
