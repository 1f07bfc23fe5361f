/* Finds where a vector of coordinates lies along an axis. A point's *cell* is the last pixel at or
 * before it, and it lies a *fraction* of the way from there to the next.
 *
 * The cell is the one that GridAxis's formula gives in double precision. That holds for float32
 * too, where the formula as it stands would leave the fraction too few bits. */
#include <math.h>

#include "sample/sampler_index.h"
#include "simd/vec.h"

/* Adding ROUNDER leaves a small number's nearest integer in the low bits. */
#define ROUNDER ((real)(sizeof(real) == 4 ? 0x1.8p23 : 0x1.8p52))

/* A GridAxis in the precision of the lanes. */
typedef struct {
    real origin, scale, shift, reach, low, high, first, last, end;
    real middle;    /* the pixel at which the coordinate 0 lies */
    real centre;    /* a whole pixel near it, plus ROUNDER */
    real tolerance; /* In double precision, c + 1 drops a c as small as 2^-54. */
} LaneAxis;

/* Both are NaN for a point that has no place. `flipped` is set in a mirror image. */
typedef struct {
    vec cell, fraction;
    ivec flipped;
} Place;

NOINLINE void set_lane_axis(LaneAxis *to, const GridAxis *axis)
{
    const double middle = axis->origin * axis->scale - axis->shift;
    *to = (LaneAxis){axis->origin, axis->scale, axis->shift, axis->reach, axis->low, axis->high,
                     axis->first, axis->last, axis->size - 1, middle, (idx)(middle + 0.5) + ROUNDER,
                     sizeof(real) == 4 ? axis->origin * axis->scale * -0x1p-54 : 0};
}

INLINE vec masked(ivec mask, vec v) { return (vec)(mask & (ivec)v); }

/* The first keeps a NaN, and the second turns it into `low`. */
INLINE vec clipped(vec v, vec low, vec high) { return vec_min(high, vec_max(low, v)); }
INLINE vec confined(vec v, vec low, vec high) { return vec_min(vec_max(v, low), high); }

/* Reads LANES points. With three axes of float32 it also reads the element after them. */
INLINE void load_points(vec c[3], const real *grid, const int axes)
{
    if (axes == 2) {
        const vec low = vec_load_quads(grid, 2 * QUAD);
        const vec high = vec_load_quads(grid + QUAD, 2 * QUAD);
        c[0] = SHUFFLE(low, high, PICK_QUAD_EVEN);
        c[1] = SHUFFLE(low, high, PICK_QUAD_ODD);
        c[2] = (vec){0};
        return;
    }
    vec column[QUAD];
    vec_load_columns(column, grid, 3);
    c[0] = column[0], c[1] = column[1];
    if (QUAD == 2) vec_load_columns(column, grid + 1, 3);
    c[2] = column[QUAD == 2 ? 1 : 2];
}

/* Returns a * b + c for float32 without rounding the product, even on a CPU that has no FMA. */
INLINE vec exact_fma(vec a, vec b, vec c)
{
    typedef double wide __attribute__((vector_size(LANES * sizeof(double))));
#define WIDE(v) __builtin_convertvector(v, wide)
    if (VEC_FMA_IS_FUSED) return vec_fma(a, b, c);
    return __builtin_convertvector(WIDE(a) * WIDE(b) + WIDE(c), vec);
}

NOINLINE void remove_periods(vec *c, real period)
{
    for (int i = 0; i < LANES; i++)
        if (!(fabs((*c)[i]) <= 2 * LONGEST_AXIS))
            (*c)[i] = isfinite((*c)[i]) ? remainder((*c)[i], period) : NAN;
}

/* Mirrors c until it lies between the mirrors, without rounding. An infinite c gives NaN. */
INLINE vec reflect(vec c, ivec *flipped, const LaneAxis *axis)
{
    const real period = 2 * (axis->high - axis->low);
    if (__builtin_expect(vec_any(vec_abs(c) > 2 * LONGEST_AXIS), 0)) {
        vec far = c;
        remove_periods(&far, period);
        c = far;
    }
    c -= period * ((c * (1 / period) + ROUNDER) - ROUNDER);
    const ivec under = c < axis->low;
    c = vec_select(under, 2 * axis->low - c, c);
    const ivec over = c > axis->high;
    *flipped = under ^ over;
    return vec_select(over, 2 * axis->high - c, c);
}

/* float32 finds a whole pixel near the point first, and then the distance from it in one
 * rounding, so the fraction keeps all its bits on a long axis. */
INLINE Place place(vec c, const LaneAxis *axis, const int reflects)
{
    ivec flipped = {0};
    vec line, past;
    if (reflects) c = reflect(c, &flipped, axis);
    c = clipped(c, vec_splat(-axis->reach), vec_splat(axis->reach));
    if (sizeof(real) == 4) {
        line = exact_fma(c, vec_splat(axis->scale), vec_splat(axis->centre)) - ROUNDER;
        past = exact_fma(c, vec_splat(axis->scale), axis->middle - line);
    } else {
        const vec pixel = (c + axis->origin) * axis->scale - axis->shift;
        line = (pixel + ROUNDER) - ROUNDER;
        past = pixel - line;
    }
    const vec before = masked(past < axis->tolerance, vec_splat(1));
    return (Place){line - before, past + before, flipped};
}

/* The position of one coordinate, in double precision. */
NOINLINE double pixel_at(double c, int *flipped, const GridAxis *axis, int reflects)
{
    *flipped = 0;
    if (reflects) {
        c = isfinite(c) ? remainder(c, 2 * (axis->high - axis->low)) : NAN;
        *flipped = c < axis->low || c > axis->high;
        c = c < axis->low ? 2 * axis->low - c : c > axis->high ? 2 * axis->high - c : c;
    }
    c = c < -axis->reach ? -axis->reach : c > axis->reach ? axis->reach : c;
    return (c + axis->origin) * axis->scale - axis->shift;
}
