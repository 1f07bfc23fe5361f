#include "sample/sampler_packed.h"
#include "sample/cells.h"
#include "reorder/interleave.h"

enum {
    RUN = 64,    /* points that are placed at a time */
    AHEAD = 128, /* and how far on the grid and the output are prefetched */
};

INLINE void fill_rows(real *row, const real *input, idx height, idx width, idx planes,
                      const idx depth)
{
    const idx area = height * width;
    for (idx y = 0; y < height; y++, row += (width + 1) * depth, input += width) {
        memset(row, 0, depth * sizeof(real));
        if (width < LANES) {
            real pixels[LANES * 2 * QUAD];
            interleave(pixels, input, area, planes, width, depth);
            memcpy(row + depth, pixels, width * depth * sizeof(real));
            continue;
        }
        for (idx next = 0; next < width; next += LANES) {
            const idx x = MIN(next, width - LANES);
            interleave(row + (x + 1) * depth, input + x, area, planes, LANES, depth);
        }
    }
}

static void fill(const Pack *pack, const real *input, const Sampling *sampling)
{
    const idx height = sampling->height, width = sampling->width, pitch = (width + 1) * pack->depth;
    memset(pack->pixels, 0, pitch * sizeof(real));
    if (pack->depth == QUAD)
        fill_rows(pack->pixels + pitch, input, height, width, pack->planes, QUAD);
    else
        fill_rows(pack->pixels + pitch, input, height, width, pack->planes, 2 * QUAD);
    memset(pack->pixels + (height + 1) * pitch, 0, 2 * pitch * sizeof(real));
}

/* A vector of points: where their cells start in the pack, and the shares of the four pixels. */
typedef struct {
    ivec at;
    vec share[4];
} Group;

INLINE void plan_group(Group *group, const real *grid, idx n, const Box *box, ivec nowhere,
                       uint32_t depth)
{
    Places x, y;
    locate(&x, &y, grid, n, box);
    const ivec outside = margin(x.cell, y.cell, box) < 0, cell = number_of(x.cell, y.cell, box);
    group->at = (ivec)((wrapping)vec_select(outside, (vec)nowhere, (vec)cell) * depth);
    share_out(group->share, x.fraction, y.fraction);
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

/* Writes n <= LANES points of up to QUAD planes. corner[k] is pixel k of the first cell. */
INLINE void blend_group(real *output, idx points, const idx planes, const real *const corner[4],
                        const Group *group, const idx n)
{
    vec value[QUAD]; /* at first, quad j of value[q] holds the planes of point j * QUAD + q */
    UNROLLED for (int q = 0; q < QUAD; q++) {
        idx at[LANES];
        UNROLLED for (int i = 0; i < LANES; i += QUAD)
            at[i] = ((const volatile ireal *)&group->at)[i + q];
        UNROLLED for (int k = 0; k < 4; k++) {
            const vec pixels = vec_gather_quads(corner[k], at);
            const vec share = repeat_lane(group->share[k], q);
            value[q] = k ? vec_fma(pixels, share, value[q]) : pixels * share;
        }
    }
    vec_transpose_quads(value);
    UNROLLED for (int c = 0; c < QUAD; c++) {
        if (c >= planes) break;
        store_up_to(output + c * points, value[c], n);
    }
}

static void blend(real *output, const Pack *pack, const real *grid, idx count,
                  const Sampling *sampling)
{
    const idx height = sampling->height, width = sampling->width, points = sampling->points;
    const idx depth = pack->depth, pitch = width + 1;
    const ivec nowhere = (ivec){0} + (ireal)((height + 1) * pitch);
    Box box;
    set_box(&box, sampling, -1, width - 1, -1, height - 1, pitch);
    for (idx start = 0; start < count; start += RUN) {
        const idx whole = MIN(RUN, count - start) / LANES, rest = MIN(RUN, count - start) % LANES;
        const real *from = grid + 2 * start;
        Group group[RUN / LANES];
        for (idx g = 0; g < whole; g++) {
            __builtin_prefetch(from + 2 * (g * LANES + 2 * AHEAD));
            plan_group(&group[g], from + 2 * g * LANES, LANES, &box, nowhere, depth);
        }
        if (rest) plan_group(&group[whole], from + 2 * whole * LANES, rest, &box, nowhere, depth);
        for (idx c = 0; c < pack->planes; c += QUAD) {
            const idx planes = pack->planes - c;
            const real *corner[4];
            real *to = output + c * points + start;
            UNROLLED for (int k = 0; k < 4; k++) {
                corner[k] = pack->pixels + (k / 2 * pitch + k % 2) * depth + c;
                __asm__("" : "+r"(corner[k])); /* so that the loads do the additions */
            }
            for (idx g = 0; g < whole; g++, to += LANES) {
                /* A cache line takes more than one group, so the planes take turns. */
                UNROLLED for (int k = 0; k < QUAD; k += 2)
                    __builtin_prefetch(to + (k + (g & 1)) * points + AHEAD);
                blend_group(to, points, planes, corner, &group[g], LANES);
            }
            if (rest) blend_group(to, points, planes, corner, &group[whole], rest);
        }
    }
}

KERNELS(PackedKernels, packed_kernels) = {fill, blend};
