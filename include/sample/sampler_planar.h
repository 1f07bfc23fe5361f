/* Samples a planar image at one bundle of points, which are in the lanes. */
#include "sample/sampler_gather.h"
#include "sample/sampler_table.h"

enum { VALUES_AHEAD = 256 }; /* how many points on the output or its gradient is prefetched */

/* `values` is the output or its gradient, whose planes lie `points` apart. */
typedef struct {
    const real *image;
    idx area, lead;
    real *values;
    idx points;
    idx offset[WINDOW_PIXELS];
} PlanarPass;

INLINE PlanarPass planar_pass(real *values, idx points, const Gather *gather, const WindowSum *sum,
                              const int axes, const int taps)
{
    PlanarPass pass = {gather->image, gather->area, gather->lead, values, points};
    UNROLLED for (int k = 0; k < window_pitch(axes, taps); k += taps)
        pass.offset[k] = sum->pixel[k];
    return pass;
}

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

/* What is made of a bundle. UNMOVED_SLOPES is quicker, for linear windows that all stayed put. */
enum { VALUES, SLOPES, UNMOVED_SLOPES };

/* Stores the values and returns a `watch` of them, or adds to the slopes. */
INLINE vec planar_bundle(vec slope[3], const PlanarPass *pass, const WindowBundle *bundle,
                         idx point, const idx planes, const int task, const int axes,
                         const int taps)
{
    const vec *const factor = bundle->factor, fill = factor[FACTOR_FILL];
    idx at[LANES];
    vec weight[8];
    UNROLLED for (int k = 0; k < axes * taps; k++) weight[k] = factor[FACTOR_WEIGHT + k];
    UNROLLED for (int i = 0; i < LANES; i++) at[i] = offset_of(bundle, i);
    const real *plane = pass->image, *const stop = plane + planes * pass->area;
    real *value = pass->values + point;
    vec pixel[WINDOW_PIXELS], check = {0};
    do {
        __builtin_prefetch(plane + pass->lead + at[0], 0, 2);
        __builtin_prefetch(value + VALUES_AHEAD);
        load_windows(pixel, plane, at, pass->offset, axes, taps);
        if (task == VALUES) {
            const vec result = weigh(pixel, fill, weight, weight, 0, axes, taps);
            watch(&check, result);
            vec_store(value, result);
        }
        UNROLLED for (int a = 0; a < axes && task != VALUES; a++) {
            const vec term = task == UNMOVED_SLOPES
                                 ? weigh(pixel, (vec){0}, 0, weight, a, axes, taps)
                                 : weigh(pixel, factor[FACTOR_FILL_SLOPE + a],
                                         factor + FACTOR_SLOPE + a * taps, weight, a, axes, taps);
            slope[a] = vec_fma(term, vec_load(value), slope[a]);
        }
        value += pass->points;
    } while ((plane += pass->area) != stop);
    return check;
}

/* Writes LANES points of the grid's gradient. */
INLINE void store_pairs(real *grad_grid, vec x, vec y)
{
    vec_store_quads(grad_grid, 2 * QUAD, SHUFFLE(x, y, PICK_QUAD_LOW));
    vec_store_quads(grad_grid + QUAD, 2 * QUAD, SHUFFLE(x, y, PICK_QUAD_HIGH));
}
