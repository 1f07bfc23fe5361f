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

#define RARE NOINLINE __attribute__((cold)) /* compiled for size */

/* A GridAxis in the precision of the lanes. */
typedef struct {
    real origin, shift, reach, low, high, first, last, end;
    vec scales;
    vec middle;    /* the pixel at which the coordinate 0 lies */
    vec centre;    /* a whole pixel near it, plus ROUNDER */
    vec tolerance; /* In double precision, c + 1 drops a c as small as 2^-54. */
    /* Windows that start at the *inner* pixels need no care. These are the bits of the first one
     * plus ROUNDER, and the way to the last one. */
    uvec inner, inner_span;
    ivec inner_offset; /* of the first one */
    uvec steps;
} LaneAxis;

/* Both are NaN for a point that has no place. `flipped` is set in a mirror image. */
typedef struct {
    vec cell, fraction;
    ivec flipped;
} Place;

NOINLINE void set_lane_axis(LaneAxis *to, const Indexing *how, int a)
{
    const GridAxis *axis = &how->axis[a];
    const double middle = axis->origin * axis->scale - axis->shift;
    /* A padded point is stopped at the outer pixels, and the last rows may have to be deferred. */
    const int is_padded = how->padding != OUTSIDE_ZEROS;
    const idx end = axis->size - how->taps - 3 * (a == how->axes - 1 && how->limit != INT64_MAX);
    const idx first = is_padded && how->taps > 1 ? MAX(axis->first, 1) : axis->first;
    const idx last = how->overhangs && !is_padded ? axis->last : MIN(axis->last, end);
    *to = (LaneAxis){
        axis->origin, axis->shift, axis->reach, axis->low, axis->high, axis->first, axis->last,
        axis->size - 1, vec_splat(axis->scale), vec_splat(middle),
        vec_splat((idx)(middle + 0.5) + ROUNDER),
        vec_splat(sizeof(real) == 4 ? axis->origin * axis->scale * -0x1p-54 : 0),
        (uvec)vec_splat(first + ROUNDER), (uvec){0} + (ureal)(last - first),
        (ivec){0} + (ireal)((first - axis->first) * axis->step), (uvec){0} + (uint32_t)axis->step};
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

RARE void remove_periods(vec *c, real period)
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

/* Returns the way to c from a whole pixel within 1 of it, and sets `line` to that pixel plus
 * ROUNDER. float32 finds the way in one rounding, so it keeps all its bits on a long axis. */
INLINE vec way_from_line(vec *line, vec c, const LaneAxis *axis)
{
    if (sizeof(real) == 4) {
        *line = exact_fma(c, axis->scales, axis->centre);
        return exact_fma(c, axis->scales, axis->middle - (*line - ROUNDER));
    }
    const vec pixel = (c + axis->origin) * axis->scales - axis->shift;
    *line = pixel + ROUNDER;
    return pixel - (*line - ROUNDER);
}

INLINE Place place(vec c, const LaneAxis *axis, const int reflects)
{
    ivec flipped = {0};
    vec line;
    if (reflects) c = reflect(c, &flipped, axis);
    c = clipped(c, vec_splat(-axis->reach), vec_splat(axis->reach));
    const vec way = way_from_line(&line, c, axis);
    const vec before = masked(way < axis->tolerance, vec_splat(1));
    return (Place){line - ROUNDER - before, way + before, flipped};
}

/* A quicker `place` for points in inner cells, which it counts from the first of those. It returns
 * the fraction, and makes `margin` negative for any other point, even a far or NaN one. */
INLINE vec place_inner(uvec *cell, ivec *margin, vec c, const LaneAxis *axis)
{
    vec line;
    const vec way = way_from_line(&line, c, axis);
    const ivec before = way < axis->tolerance;
    *cell = (uvec)line - axis->inner + (uvec)before;
    *margin |= (ivec)(*cell | (axis->inner_span - *cell));
    return way + masked(before, vec_splat(1));
}

/* place_inner for the nearest pixel, which it counts likewise. A tie is not inner. */
INLINE uvec place_nearest(ivec *margin, vec c, const LaneAxis *axis)
{
    vec line;
    const vec way = way_from_line(&line, c, axis);
    const uvec pixel = (uvec)line - axis->inner + (uvec)(way < (real)-0.5);
    *margin |= (ivec)(pixel | (axis->inner_span - pixel)) | (vec_abs(way) == (real)0.5);
    return pixel;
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
