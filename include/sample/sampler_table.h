/* The layout of a table of windows, which is an array of *bundles* of one vector of points, and
 * the sum over a window. */
#include "sample/sampling.h"
#include "simd/partial.h"

enum { ALL_LANES = (1 << LANES) - 1 };

typedef uint32_t unaligned_word __attribute__((aligned(1), may_alias));

typedef struct {
    idx at[LANES]; /* the offset of each window's first pixel */
    /* A bit for each point whose window was moved to keep it within bounds. */
    unsigned moved;
    /* A bit for each point whose loads would pass the array's end. Its `at` is 0 instead. */
    unsigned deferred;
    vec factor[FACTORS];
    idx deferred_at[LANES];
} WindowBundle;

_Static_assert(sizeof(WindowBundle) == LANES * TABLE_POINT_BYTES, "the planner sizes tables");

/* Calls function(..., axes, taps) with the constants of a WindowShape. */
#define WITH_SHAPE(shape, function, ...)                      \
    ((shape) == WINDOW_2X2     ? function(__VA_ARGS__, 2, 2) \
     : (shape) == WINDOW_2X2X2 ? function(__VA_ARGS__, 3, 2) \
     : (shape) == WINDOW_4X4   ? function(__VA_ARGS__, 2, 4) \
                               : function(__VA_ARGS__, 1, 1))

/* Pixels are numbered through a window with x innermost. Those along axis a lie this far apart. */
INLINE int window_pitch(const int a, const int taps)
{
    return a == 0 ? 1 : a == 1 ? taps : a == 2 ? taps * taps : taps * taps * taps;
}

/* Scalar loads, which `volatile` insists on, are faster than taking a vector apart. */
INLINE idx offset_of(const WindowBundle *bundle, int i) { return ((volatile idx *)bundle->at)[i]; }

/* A sum over a window that starts from `fill`. It goes along axis `first` with the factors `along`,
 * and then along the others in order, where axis a has the factors from weight + a * taps on.
 * Without `along`, it takes differences along the first axis. */
INLINE vec weigh(const vec *pixel, vec fill, const vec *along, const vec *weight, const int first,
                 const int axes, const int taps)
{
    const int second = first == 0, third = first == 2 ? 1 : 2, slices = axes == 3 ? taps : 1;
    vec volume = fill, slice = fill;
    if (axes == 1) return vec_fma(pixel[0], along[0], fill);
    UNROLLED for (int k = 0; k < slices; k++) {
        UNROLLED for (int j = 0; j < taps; j++) {
            const vec *line = pixel + k * window_pitch(third, taps)
                              + j * window_pitch(second, taps);
            const vec share = weight[second * taps + j];
            vec sum = along ? line[0] * along[0] : line[window_pitch(first, taps)] - line[0];
            UNROLLED for (int t = 1; t < taps && along; t++)
                sum = vec_fma(line[t * window_pitch(first, taps)], along[t], sum);
            slice = j || axes == 2 ? vec_fma(sum, share, slice) : sum * share;
        }
        if (axes == 3) volume = vec_fma(slice, weight[third * taps + k], volume);
    }
    return axes == 3 ? volume : slice;
}

/* The weight of pixel k of each window. */
INLINE vec pixel_weight(const WindowBundle *bundle, const int k, const int axes, const int taps)
{
    const vec *weight = bundle->factor + FACTOR_WEIGHT;
    vec product = weight[k % taps];
    UNROLLED for (int a = 1; a < axes; a++)
        product *= weight[a * taps + k / window_pitch(a, taps) % taps];
    return product;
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

/* `check` starts as zero, and becomes NaN once a value is not finite. */
INLINE void watch(vec *check, vec value) { *check = (vec)((ivec)*check | (ivec)(value - value)); }
INLINE int stayed_finite(vec check) { return !vec_any(check != check); }
