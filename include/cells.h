/* Finds the cells of a vector of grid points. All that depends on what a coordinate means is here.
 *
 * A coordinate c lies at pixel (c + 1) * (size - 1) / 2. Its cell is the one that this formula
 * gives in double precision, for float32 too, where it would leave too few bits for the fraction. */
#include <math.h>

#include "sampling.h"
#include "vec.h"

/* Beyond +-FAR, a point's cell holds no pixel even of an axis of two. */
#define FAR 4
/* Adding ROUNDER leaves a small number's nearest integer in the low bits. */
#define ROUNDER ((real)(sizeof(real) == 4 ? 0x1.8p23 : 0x1.8p52))

/* Cells [first, last] along an axis on which one unit of the grid is `scale` pixels. */
typedef struct {
    double scale;
    idx first, last;
    vec scales, firsts, lasts;
} Extent;

/* A rectangle of cells, numbered from 0 in rows that lie `pitch` apart. */
typedef struct {
    Extent x, y;
    idx pitch;
    int huge; /* too large for the lanes' 24-bit fractions or 32-bit numbers */
} Box;

/* Where points lie along one axis: `fraction` of the way through the cell that is `beyond` cells
 * past the box's nearest one. Both are NaN if the coordinate is. */
typedef struct {
    vec fraction, beyond;
} Places;

INLINE double scale_of(idx size) { return (size - 1) / 2.0; }

INLINE Extent extent_of(idx size, idx first, idx last)
{
    const double scale = scale_of(size);
    return (Extent){scale, first, last, vec_splat(scale), vec_splat(first), vec_splat(last)};
}

INLINE Box box_of(const Sampling *sampling, idx left, idx right, idx top, idx bottom, idx pitch)
{
    const idx height = sampling->height, width = sampling->width;
    return (Box){extent_of(width, left, right), extent_of(height, top, bottom), pitch,
                 MAX(height, width) > 1 << 20 || (height + 2) * (width + 2) > INT32_MAX};
}

INLINE double pixel_at(double c, double scale)
{
    return ((c < -FAR ? -FAR : c > FAR ? FAR : c) + 1) * scale;
}

/* Returns the nearest cell of the extent, counted from its first. */
INLINE idx place_one(Places *places, int lane, real c, const Extent *extent)
{
    const double pixel = pixel_at(c, extent->scale), cell = floor(pixel);
    const idx nearest = cell > extent->first ? MIN((idx)cell, extent->last) : extent->first;
    places->fraction[lane] = pixel - cell;
    places->beyond[lane] = cell - nearest;
    return nearest - extent->first;
}

NOINLINE void locate_by_lane(Places places[2], idx *at, vec x, vec y, const Box *box)
{
    for (int i = 0; i < LANES; i++)
        at[i] = place_one(&places[0], i, x[i], &box->x) +
                place_one(&places[1], i, y[i], &box->y) * box->pitch;
}

/* a * b + c of floats, with the product exact. */
INLINE vec exact_fma(vec a, vec b, vec c)
{
    typedef double wide __attribute__((vector_size(LANES * sizeof(double))));
#define WIDE(v) __builtin_convertvector(v, wide)
    if (VEC_FMA_IS_FUSED) return vec_fma(a, b, c);
    return __builtin_convertvector(WIDE(a) * WIDE(b) + WIDE(c), vec);
}

/* place_one for every lane. */
INLINE ivec place(Places *places, vec c, const Extent *extent)
{
    const vec scale = extent->scales;
    c = vec_min(vec_splat(FAR), vec_max(vec_splat(-FAR), c));
    const vec pixel = (c + 1) * scale, line = (pixel + ROUNDER) - ROUNDER;
    const vec past = sizeof(real) == 4 ? exact_fma(c, scale, scale - line) : pixel - line;
    /* In double precision, c + 1 drops a c as small as 2^-54. */
    const ivec before = past < (sizeof(real) == 4 ? scale * (real)-0x1p-54 : (vec){0});
    const vec back = (vec)(before & (ivec)vec_splat(1)), cell = line - back;
    const vec nearest = vec_min(vec_max(cell, extent->firsts), extent->lasts);
    places->fraction = past + back;
    places->beyond = cell - nearest;
    return (ivec)(nearest + ROUNDER) - (ivec)(extent->firsts + ROUNDER);
}

/* Reads n <= LANES points. The other lanes get (0, 0). */
INLINE void load_points(vec *x, vec *y, const real *grid, idx n)
{
    vec low, high;
    if (n == LANES) {
        low = vec_load_quads(grid, 2 * QUAD);
        high = vec_load_quads(grid + QUAD, 2 * QUAD);
        *x = SHUFFLE(low, high, PICK_QUAD_EVEN);
        *y = SHUFFLE(low, high, PICK_QUAD_ODD);
        return;
    }
    low = vec_load_first(grid, MIN(2 * n, LANES));
    high = 2 * n > LANES ? vec_load_first(grid + LANES, 2 * n - LANES) : (vec){0};
    *x = vec_evens(low, high);
    *y = vec_odds(low, high);
}

/* Places n <= LANES points along x and y, and sets at[i] to the number of the box's nearest cell. */
INLINE void locate(Places *along_x, Places *along_y, idx at[LANES], const real *grid, idx n,
                   const Box *box)
{
    vec x, y;
    load_points(&x, &y, grid, n);
    if (__builtin_expect(box->huge, 0)) {
        Places places[2];
        locate_by_lane(places, at, x, y, box);
        *along_x = places[0];
        *along_y = places[1];
        return;
    }
    const ivec column = place(along_x, x, &box->x), row = place(along_y, y, &box->y);
    const ivec number = row * (ireal)box->pitch + column;
    UNROLLED for (int i = 0; i < LANES; i++) at[i] = number[i];
}
