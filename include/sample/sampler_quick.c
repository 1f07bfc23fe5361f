#include "sample/sampler_quick.h"
#include "sample/sampler_places.h"
#include "sample/sampler_planar.h"

enum { AHEAD = 256 }; /* how many points on the grid and the output are prefetched */

/* A pass over a run's bundles. The loops copy it, so that it stays in registers. */
typedef struct {
    const QuickBundle *bundle, *end;
    const QuickSlopes *slopes;
    const real *image;
    real *values, *grad_grid;
    idx planes, area, across, down, points, lead, ahead;
    real fill;
    int fills; /* whether that is not 0 */
} QuickPass;

#if THNN_VECTOR_BYTES == 16
#define EACH_DOUBLE LANES_2
#elif THNN_VECTOR_BYTES == 32
#define EACH_DOUBLE LANES_4
#else
#define EACH_DOUBLE LANES_8
#endif

/* As vec_gather_pairs, with offsets in units of `size` bytes. With AVX2 it takes fewer registers,
 * for want of which the loops wait: they gain 3 to 12% on Zen 3. */
INLINE vec load_pairs(const void *p, const idx *at, const int size)
{
    typedef double pair __attribute__((aligned(1), may_alias));
    typedef double pairs __attribute__((vector_size(sizeof(vec))));
    if (size == sizeof(real) && (QUAD == 2 || LANES != 8)) return vec_gather_pairs(p, at);
#define PAIR(i) (*(const pair *)((const char *)p + size * at[(i) / 2 * QUAD + (i) % 2]))
    return (vec)(pairs){EACH_DOUBLE(PAIR)};
}

/* Reads a row of each window, as zip_quads would arrange its left and right pixels. */
INLINE void load_row(vec pairs[2], const void *row, idx *at, const int size)
{
    /* Keeps the compiler from working out addresses that the loads get for free. */
    __asm__("" : "+r"(row));
    UNROLLED for (int i = 0; i < LANES && LANES <= 8; i++) __asm__("" : "+r"(at[i]));
    pairs[0] = load_pairs(row, at, size), pairs[1] = load_pairs(row, at + QUAD / 2, size);
}

INLINE void zip_quads(vec pairs[2], vec left, vec right)
{
    pairs[0] = SHUFFLE(left, right, PICK_QUAD_LOW), pairs[1] = SHUFFLE(left, right, PICK_QUAD_HIGH);
}

INLINE void unzip_quads(vec sides[2], const vec pairs[2])
{
    sides[0] = SHUFFLE(pairs[0], pairs[1], PICK_QUAD_EVEN);
    sides[1] = SHUFFLE(pairs[0], pairs[1], PICK_QUAD_ODD);
}

/* `watch` in one operation. */
INLINE void watch_quickly(vec *check, vec value) { *check = vec_fma(value, (vec){0}, *check); }

INLINE void prefetch_plane(const QuickPass *p, const real *plane, const real *value, idx at)
{
    __builtin_prefetch(plane + p->lead + at, 0, 2);
    __builtin_prefetch(value + p->ahead);
}

/* Steps to the next plane, and returns whether there is one. */
INLINE int next_plane(const real **plane, real **value, const QuickPass *p, const int is_lone)
{
    *value += p->points;
    return !is_lone && (*plane += p->area) != p->image + p->planes * p->area;
}

/* The two columns of a window are summed apart, which takes two shuffles in place of four. */
INLINE int values_with(QuickPass p, const int is_lone)
{
    vec check = {0};
    for (; p.bundle < p.end; p.bundle++, p.values += LANES) {
        const real *plane = p.image;
        real *value = p.values;
        idx at[LANES];
        vec weight[4], upper[2], lower[2], start[2] = {{0}};
        load_offsets(at, p.bundle);
        pixel_weights(weight, p.bundle);
        zip_quads(upper, weight[0], weight[1]), zip_quads(lower, weight[2], weight[3]);
        if (__builtin_expect(p.fills, 0)) zip_quads(start, fill_share(p.bundle, p.fill), (vec){0});
        do {
            vec top[2], bottom[2], sum[2], side[2];
            prefetch_plane(&p, plane, value, at[0]);
            load_row(top, plane, at, sizeof(real));
            load_row(bottom, plane + p.down, at, sizeof(real));
            UNROLLED for (int h = 0; h < 2; h++)
                sum[h] = vec_fma(bottom[h], lower[h], vec_fma(top[h], upper[h], start[h]));
            unzip_quads(side, sum);
            vec_store(value, side[0] + side[1]);
            watch_quickly(&check, side[0] + side[1]);
        } while (next_plane(&plane, &value, &p, is_lone));
    }
    return stayed_finite(check);
}

static int gather_value(const QuickPass *pass) { return values_with(*pass, 1); }
static int gather_values(const QuickPass *pass) { return values_with(*pass, 0); }

/* Adds up a bundle's slopes over the planes. `slope` is NULL if no window was moved. */
INLINE void sum_slopes(vec sum[2], const QuickPass *p, const vec weight[4], const vec *slope)
{
    const real *plane = p->image;
    real *value = p->values;
    idx at[LANES];
    load_offsets(at, p->bundle);
    do {
        vec top[2], bottom[2], pixel[4];
        prefetch_plane(p, plane, value, at[0]);
        load_row(top, plane, at, sizeof(real));
        load_row(bottom, plane + p->down, at, sizeof(real));
        unzip_quads(pixel, top), unzip_quads(pixel + 2, bottom);
        UNROLLED for (int a = 0; a < 2; a++)
            sum[a] = vec_fma(weigh(pixel, (vec){0}, slope ? slope + 2 * a : 0, weight, a, 2, 2),
                             vec_load(value), sum[a]);
    } while (next_plane(&plane, &value, p, 0));
}

static int gather_slopes(const QuickPass *pass)
{
    QuickPass p = *pass;
    vec check = {0};
    for (; p.bundle < p.end; p.bundle++, p.slopes++, p.values += LANES, p.grad_grid += 2 * LANES) {
        const vec *const way = p.bundle->way, *const beyond = p.slopes->beyond;
        vec weight[4], slope[4], sum[2] = {{0}};
        if (__builtin_expect(vec_any((beyond[0] != 0) | (beyond[1] != 0)), 0)) {
            axis_weights(weight, p.bundle);
            UNROLLED for (int a = 0; a < 2; a++) linear_slopes(slope + 2 * a, beyond[a]);
            sum_slopes(sum, &p, weight, slope);
        } else {
            sum_slopes(sum, &p, (vec[]){1 - way[0], way[0], 1 - way[1], way[1]}, 0);
        }
        watch_quickly(&check, sum[0]), watch_quickly(&check, sum[1]);
        __builtin_prefetch(p.grad_grid + 2 * p.ahead);
        store_pairs(p.grad_grid, sum[0] * p.slopes->pace[0], sum[1] * p.slopes->pace[1]);
    }
    return stayed_finite(check);
}

static int gather_nearest(const QuickPass *pass)
{
    for (QuickPass p = *pass; p.bundle < p.end; p.bundle++, p.values += LANES) {
        const real *plane = p.image;
        real *value = p.values;
        idx at[LANES];
        load_offsets(at, p.bundle);
        do {
            vec pixel;
            prefetch_plane(&p, plane, value, at[0]);
            load_windows(&pixel, plane, at, 0, 1, 1);
            vec_store(value, vec_select((ivec)p.bundle->way[0], pixel, p.bundle->way[1]));
        } while (next_plane(&plane, &value, &p, 0));
    }
    return 1;
}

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
        __builtin_prefetch(value + AHEAD / 2);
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

typedef int QuickLoop(const QuickPass *);

INLINE QuickLoop *loop_for(QuickTask task, idx planes, int taps)
{
#ifndef THNN_DOUBLE
    if (task == QUICK_BYTES) return taps == 1 ? gather_nearest_bytes : gather_bytes;
    if (task == QUICK_CHANNELS) return taps == 1 ? gather_nearest_channels : gather_channels;
#endif
    if (task == QUICK_PACKED) return gather_packs;
    if (task == QUICK_SLOPES) return gather_slopes;
    return taps == 1 ? gather_nearest : planes == 1 && QUAD == 4 ? gather_value : gather_values;
}

/* A row's last bundle overlaps the one before it. The loops that write too much get a buffer. */
static int gather_tile(QuickTask task, const QuickTile *tile, const Gather *gather,
                       const Indexing *how)
{
    QuickLoop *const loop = loop_for(task, gather->planes, how->taps);
    const int in_bytes = task == QUICK_BYTES, is_planar = task != QUICK_CHANNELS && !in_bytes;
    const int is_buffered = !is_planar && gather->planes < (in_bytes ? QUICK_WORD : QUICK_QUAD);
    const idx point_bytes = (is_planar ? 1 : gather->planes) * (in_bytes ? 1 : sizeof(real));
    vec buffer[QUICK_BUNDLES * QUAD];
    QuickRun run;
    QuickPass pass = {
        .bundle = run.bundle, .slopes = run.slopes, .image = gather->image,
        .planes = gather->planes, .area = gather->area, .lead = gather->lead,
        .across = how->axis[0].step, .down = how->axis[1].step, .points = tile->points,
        .ahead = tile->rows > 1 ? 2 * tile->pitch : AHEAD, .fill = how->fill,
        .fills = how->fill != 0};
    int finite = 1;
    for (int a = 0; a < 2; a++) set_lane_axis(&run.axis[a], how, a);
    run.ahead = pass.ahead;
    for (idx row = 0; row < tile->rows; row++)
        for (idx next = 0; next < gather->count; next += run.bundles * LANES) {
            const idx start = MIN(next, gather->count - LANES), point = row * tile->pitch + start;
            char *const values = (char *)tile->values + point * point_bytes;
            run.bundles = MIN((gather->count - start) / LANES, QUICK_BUNDLES);
            if (!place_run(&run, tile->grid + 2 * point, how)) return 0;
            pass.end = run.bundle + run.bundles;
            pass.values = is_buffered ? (real *)buffer : (real *)values;
            if (task == QUICK_SLOPES) pass.grad_grid = tile->grad_grid + 2 * point;
            finite &= loop(&pass);
            if (is_buffered) memcpy(values, buffer, run.bundles * LANES * point_bytes);
        }
    return finite;
}

KERNELS(QuickKernels, quick_kernels) = {gather_tile};
