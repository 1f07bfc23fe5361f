#include "sample/sampler_packed.h"
#include "sample/cells.h"
#include "reorder/interleave.h"

enum {
    RUN_POINTS = 64, /* the points that are indexed at a time */
    AHEAD = 128,     /* how many points on the grid and the output are prefetched */
};

INLINE void pack_rows(real *row, const real *input, idx height, idx width, idx planes,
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

static void pack(const PackedImage *image, const real *input, const Sampling *sampling)
{
    const idx height = sampling->height, width = sampling->width;
    const idx pitch = (width + 1) * image->depth;
    memset(image->pixels, 0, pitch * sizeof(real));
    if (image->depth == QUAD)
        pack_rows(image->pixels + pitch, input, height, width, image->planes, QUAD);
    else
        pack_rows(image->pixels + pitch, input, height, width, image->planes, 2 * QUAD);
    memset(image->pixels + (height + 1) * pitch, 0, 2 * pitch * sizeof(real));
}

/* One vector of points: where their cells start in the packed image, and their pixels' weights. */
typedef struct {
    ivec at;
    vec weight[4];
} PackedBundle;

/* A point that touches no pixel reads the cell `nowhere`, which holds zeros. */
INLINE void index_bundle(PackedBundle *bundle, const real *grid, idx n, const CellBox *box,
                         ivec nowhere, uint32_t depth)
{
    CellCoords x, y;
    locate(&x, &y, grid, n, box);
    const ivec outside = box_margin(x.cell, y.cell, box) < 0;
    const ivec cell = cell_number(x.cell, y.cell, box);
    bundle->at = (ivec)((wrapping)vec_select(outside, (vec)nowhere, (vec)cell) * depth);
    bilinear_weights(bundle->weight, x.fraction, y.fraction);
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
INLINE void interpolate_bundle(real *output, idx points, const idx planes,
                               const real *const corner[4], const PackedBundle *bundle, const idx n)
{
    vec value[QUAD]; /* at first, quad j of value[q] holds the planes of point j * QUAD + q */
    UNROLLED for (int q = 0; q < QUAD; q++) {
        idx at[LANES];
        UNROLLED for (int i = 0; i < LANES; i += QUAD)
            at[i] = ((const volatile ireal *)&bundle->at)[i + q];
        UNROLLED for (int k = 0; k < 4; k++) {
            const vec pixels = vec_gather_quads(corner[k], at);
            const vec weight = repeat_lane(bundle->weight[k], q);
            value[q] = k ? vec_fma(pixels, weight, value[q]) : pixels * weight;
        }
    }
    vec_transpose_quads(value);
    UNROLLED for (int c = 0; c < QUAD; c++) {
        if (c >= planes) break;
        store_up_to(output + c * points, value[c], n);
    }
}

static void interpolate(real *output, const PackedImage *image, const real *grid, idx count,
                        const Sampling *sampling)
{
    const idx height = sampling->height, width = sampling->width, points = sampling->points;
    const idx depth = image->depth, pitch = width + 1;
    const ivec nowhere = (ivec){0} + (ireal)((height + 1) * pitch);
    CellBox box;
    set_box(&box, sampling, -1, width - 1, -1, height - 1, pitch);
    for (idx start = 0; start < count; start += RUN_POINTS) {
        const idx length = MIN(RUN_POINTS, count - start);
        const idx whole = length / LANES, rest = length % LANES;
        const real *from = grid + 2 * start;
        PackedBundle bundle[RUN_POINTS / LANES];
        for (idx b = 0; b < whole; b++) {
            __builtin_prefetch(from + 2 * (b * LANES + 2 * AHEAD));
            index_bundle(&bundle[b], from + 2 * b * LANES, LANES, &box, nowhere, depth);
        }
        if (rest)
            index_bundle(&bundle[whole], from + 2 * whole * LANES, rest, &box, nowhere, depth);
        for (idx c = 0; c < image->planes; c += QUAD) {
            const idx planes = image->planes - c;
            const real *corner[4];
            real *to = output + c * points + start;
            UNROLLED for (int k = 0; k < 4; k++) {
                corner[k] = image->pixels + (k / 2 * pitch + k % 2) * depth + c;
                __asm__("" : "+r"(corner[k])); /* so that the loads do the additions */
            }
            for (idx b = 0; b < whole; b++, to += LANES) {
                /* A cache line takes more than one bundle, so the planes take turns. */
                UNROLLED for (int k = 0; k < QUAD; k += 2)
                    __builtin_prefetch(to + (k + (b & 1)) * points + AHEAD);
                interpolate_bundle(to, points, planes, corner, &bundle[b], LANES);
            }
            if (rest) interpolate_bundle(to, points, planes, corner, &bundle[whole], rest);
        }
    }
}

KERNELS(PackedKernels, packed_kernels) = {pack, interpolate};
