#include "sample/sampler_picture.h"
#include "sample/sampler_table.h"

enum { AHEAD = 512 }; /* how many elements on the maps are prefetched */

static void join_maps(real *grid, const MapRow *row, idx count)
{
    const MapRow map = *row;
    const vec lanes = __builtin_convertvector(LANE_NUMBERS, vec);
    vec columns = map.column + lanes * map.pace;
    idx i = 0;
    for (; i + LANES <= count; i += LANES, columns += LANES * map.pace) {
        const real *first = map.x + i * map.step;
        const real *second = map.step == 1 ? map.y + i : first + LANES;
        const vec a = vec_load(first), b = vec_load(second), rows = vec_splat(map.row);
        const vec x = map.step == 1 ? a : vec_evens(a, b), y = map.step == 1 ? b : vec_odds(a, b);
        __builtin_prefetch(first + AHEAD), __builtin_prefetch(second + AHEAD);
        vec_store(grid + 2 * i, vec_zip_low(x + columns, y + rows));
        vec_store(grid + 2 * i + LANES, vec_zip_high(x + columns, y + rows));
    }
    for (; i < count; i++) {
        grid[2 * i] = map.x[i * map.step] + (map.column + i * map.pace);
        grid[2 * i + 1] = map.y[i * map.step] + map.row;
    }
}

#ifdef THNN_DOUBLE
KERNELS(PictureKernels, picture_kernels) = {join_maps, 0};
#else

/* Samples the first `planes` bytes of a word at each of a bundle's points. */
INLINE uvec sample_words(const WindowBundle *bundle, const uint8_t *image, const idx *offset,
                         int planes, const int axes, const int taps)
{
#define LOAD_WORD(i) (*(const unaligned_word *)(from + at[i]))
    const vec *const weight = bundle->factor + FACTOR_WEIGHT;
    uvec word[WINDOW_PIXELS], result = {0};
    vec pixel[WINDOW_PIXELS];
    idx at[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) at[i] = offset_of(bundle, i);
    UNROLLED for (int k = 0; k < window_pitch(axes, taps); k++) {
        const uint8_t *from = image + offset[k];
        __asm__("" : "+r"(from)); /* so that the loads do the additions */
        UNROLLED for (int i = 0; i < LANES && LANES <= 8; i++) __asm__("" : "+r"(at[i]));
        word[k] = (uvec){EACH_LANE(LOAD_WORD)};
    }
    for (int c = 0; c < planes; c++) {
        UNROLLED for (int k = 0; k < window_pitch(axes, taps); k++) {
            pixel[k] = __builtin_convertvector((ivec)(word[k] & 255), vec);
            word[k] >>= 8;
        }
        const vec value = weigh(pixel, bundle->factor[FACTOR_FILL], weight, weight, 0, axes, taps);
        const vec rounded = vec_min(vec_max(value, (vec){0}), vec_splat(255)) + 0x1p23f;
        result = result >> 8 | (uvec)rounded << 24;
    }
    return result >> 8 * (PICTURE_WORD - planes);
}

/* A point's last word overlaps the one before it. With fewer planes than a word has, it reaches
 * into the next points, which are written later. */
static void bytes(uint8_t *output, const Gather *gather, const WindowSum *sum)
{
    const WindowBundle *bundle = gather->table;
    const idx planes = gather->planes, last = MAX(planes - PICTURE_WORD, 0);
    const int used = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? planes - last : PICTURE_WORD;
    for (idx left = gather->count; left > 0; left -= LANES, bundle++, output += LANES * planes)
        for (idx next = 0; next < planes; next += PICTURE_WORD) {
            const idx c = MIN(next, last);
            const uint8_t *image = (const uint8_t *)gather->image + c;
            uint32_t words[LANES];
            __builtin_prefetch(image + gather->lead + bundle->at[0], 0, 2);
            const idx *offset = sum->pixel;
            const uvec result =
                sum->shape == WINDOW_2X2 ? sample_words(bundle, image, offset, used, 2, 2)
                : sum->shape == WINDOW_1 ? sample_words(bundle, image, offset, used, 1, 1)
                                         : sample_words(bundle, image, offset, used, 2, 4);
            memcpy(words, &result, sizeof words);
            if (left >= LANES + PICTURE_WORD) {
                UNROLLED for (int i = 0; i < LANES; i++)
                    *(unaligned_word *)(output + i * planes + c) = ((volatile uint32_t *)words)[i];
                continue;
            }
            for (int i = 0; i < MIN(left, LANES); i++)
                for (int b = 0; b < planes - last; b++)
                    output[i * planes + c + b] = ((volatile uint8_t *)&words[i])[b];
        }
}

KERNELS(PictureKernels, picture_kernels) = {join_maps, bytes};
#endif
