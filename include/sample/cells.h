/* Finds where a vector of coordinates lies along an axis. A point's *cell* is the last pixel at or
 * before it, and it lies a *fraction* of the way from there to the next.
 *
 * The cell is the one that GridAxis's formula gives in double precision. That holds for float32
 * too, where the formula as it stands would leave the fraction too few bits. */
#include <math.h>

#include "sample/sampler_index.h"
#include "simd/partial.h"

/* Adding ROUNDER leaves a small number's nearest integer in the low bits. */
#define ROUNDER ((real)(sizeof(real) == 4 ? 0x1.8p23 : 0x1.8p52))

/* A GridAxis in the precision of the lanes. */
typedef struct {
    real origin, shift, reach, low, high, first, last, end;
    vec scales;
    vec middle;    /* the pixel at which the coordinate 0 lies */
    vec centre;    /* a whole pixel near it, plus ROUNDER */
    vec tolerance; /* In double precision, c + 1 drops a c as small as 2^-54. */
    vec first_line, last_line; /* `first` and `last` plus ROUNDER */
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
        vec_splat(axis->first + ROUNDER), vec_splat(axis->last + ROUNDER),
        (uvec)vec_splat(first + ROUNDER), (uvec){0} + (ureal)(last - first),
        (ivec){0} + (ireal)((first - axis->first) * axis->step), (uvec){0} + (uint32_t)axis->step};
}

/* Offsets fit the low half of a 64-bit lane, which every instruction set can multiply. */
typedef uint32_t wrapping __attribute__((vector_size(THNN_VECTOR_BYTES)));

INLINE uvec axis_offset(uvec pixels, const LaneAxis *axis)
{
    return (uvec)((wrapping)pixels * (wrapping)axis->steps);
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

/* Copies the last n <= LANES points, and repeats the first of them in the other lanes. */
NOINLINE __attribute__((unused))
const real *padded_points(real to[3 * LANES + 1], const real *grid, idx n, int axes)
{
    memcpy(to, grid, n * axes * sizeof(real));
    for (idx i = n * axes; i <= LANES * axes; i++) to[i] = to[i - n * axes];
    return to;
}

/* Returns a * b + c for float32 without rounding the product, even on a CPU that has no FMA. */
INLINE vec exact_fma(vec a, vec b, vec c)
{
    typedef double wide __attribute__((vector_size(LANES * sizeof(double))));
#define WIDE(v) __builtin_convertvector(v, wide)
    if (VEC_FMA_IS_FUSED) return vec_fma(a, b, c);
    return __builtin_convertvector(WIDE(a) * WIDE(b) + WIDE(c), vec);
}

/* reflect's work, for a vector with a point past a mirror. */
NOINLINE __attribute__((unused))
void mirror(vec *point, ivec *flipped, const real low, const real high)
{
    const real period = 2 * (high - low);
    if (__builtin_expect(vec_any(vec_abs(*point) > 2 * LONGEST_AXIS), 0))
        for (int i = 0; i < LANES; i++)
            if (!(fabs((*point)[i]) <= 2 * LONGEST_AXIS))
                (*point)[i] = isfinite((*point)[i]) ? remainder((*point)[i], period) : NAN;
    vec c = *point - period * ((*point * (1 / period) + ROUNDER) - ROUNDER);
    const ivec under = c < low;
    c = vec_select(under, 2 * low - c, c);
    const ivec over = c > high;
    *flipped = under ^ over;
    *point = vec_select(over, 2 * high - c, c);
}

/* Mirrors c until it lies between the mirrors, without rounding. An infinite c gives NaN. */
INLINE vec reflect(vec c, ivec *flipped, const LaneAxis *axis)
{
    *flipped = (ivec){0};
    if (__builtin_expect(!vec_any((c < axis->low) | (c > axis->high)), 1)) return c;
    vec point = c;
    ivec is_flipped;
    mirror(&point, &is_flipped, axis->low, axis->high);
    *flipped = is_flipped;
    return point;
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

/* Mirrors c if it is to be reflected, and then brings it within reach. */
INLINE vec within_reach(vec c, ivec *flipped, const LaneAxis *axis, const int reflects)
{
    if (reflects) c = reflect(c, flipped, axis);
    return clipped(c, vec_splat(-axis->reach), vec_splat(axis->reach));
}

INLINE Place place(vec c, const LaneAxis *axis, const int reflects)
{
    ivec flipped = {0};
    vec line;
    c = within_reach(c, &flipped, axis, reflects);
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

/* Where the windows of a vector of points start along an axis, once they are within its bounds. */
typedef struct {
    uvec pixels; /* from the axis's first start */
    vec beyond;  /* the whole pixels by which a window was moved back */
    vec way;     /* from the start to the point. It may be NaN for a point beyond reach. */
} Start;

/* `back` is set where a window is to start one pixel before the line. */
INLINE Start start_at(vec line, vec way, ivec back, const LaneAxis *axis)
{
    const vec wanted = (vec)((uvec)line + (uvec)back);
    const vec start = confined(wanted, axis->first_line, axis->last_line);
    return (Start){(uvec)start - (uvec)axis->first_line, wanted - start, way + (line - start)};
}

INLINE Start linear_start(vec c, const LaneAxis *axis)
{
    vec line;
    const vec way = way_from_line(&line, c, axis);
    return start_at(line, way, way < axis->tolerance, axis);
}

/* Halfway between two pixels the even one is taken. Where the line is the lower one, it is even. */
INLINE Start nearest_start(vec c, const LaneAxis *axis)
{
    vec line;
    const vec way = way_from_line(&line, c, axis);
    const ivec is_odd = -((ivec)line & 1);
    return start_at(line, way, (way < (real)-0.5) | ((way == (real)-0.5) & is_odd), axis);
}

/* nearest_start for a coordinate that counts pixels. */
INLINE Start rounded_start(vec c, const LaneAxis *axis)
{
    return start_at(c + ROUNDER, (vec){0}, (ivec){0}, axis);
}

/* The position of one coordinate, in double precision. */
NOINLINE __attribute__((unused))
double pixel_at(double c, int *flipped, const GridAxis *axis, int reflects)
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
