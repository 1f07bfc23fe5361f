/* Finds the cells of a vector of grid points. All that depends on what a coordinate means is here.
 *
 * A coordinate c lies at pixel (c + 1) * scale - shift: with aligned corners the scale is
 * (size - 1) / 2 and the shift 0, and otherwise they are size / 2 and 1/2. Its cell is the one that
 * this formula gives in double precision, for float32 too, where it would leave the fraction too
 * few bits.
 *
 * Reflection first mirrors c into [-1, 1]. Then it and the border stop a point at the outer pixels'
 * centres, so neither moves a point whose cell lies within the image. */
#include <math.h>

#include "sample/sampling.h"
#include "simd/vec.h"

/* Beyond +-FAR, a point's cell holds no pixel even of an axis of two. */
#define FAR 4
/* Adding ROUNDER leaves a small number's nearest integer in the low bits. */
#define ROUNDER ((real)(sizeof(real) == 4 ? 0x1.8p23 : 0x1.8p52))

/* Cells [first, first + last] along an axis of `size` pixels. */
typedef struct {
    idx size, first, last;
    int align_corners;
    /* The other fields are the constants of place_near, in every lane. `middle` is the pixel at
     * which the coordinate 0 lies, and `centre` is size / 2 plus ROUNDER. */
    vec scales, shifts, middle, centre, tolerance;
    ivec origin, lasts;
    ivec ends[2]; /* the cells of the axis's first and last pixel */
} CellAxis;

/* A rectangle of cells, numbered from 0 in rows that lie `pitch` apart. */
typedef struct {
    CellAxis x, y;
    idx pitch;
    SamplerPadding padding;
    int huge; /* whether the lanes are too narrow for it, so that it needs locate_huge */
} CellBox;

/* A vector of points along one axis. Each lies `fraction` of the way through `cell`, which
 * counts from the axis's `first`. A NaN coordinate has a NaN fraction, and a cell far outside. */
typedef struct {
    vec fraction;
    ivec cell;
} CellCoords;

INLINE double scale_of(idx size, int align_corners) { return (size - !!align_corners) / 2.0; }
INLINE double shift_of(int align_corners) { return align_corners ? 0 : 0.5; }

INLINE void set_axis(CellAxis *axis, idx size, int align_corners, idx first, idx last)
{
    const double scale = scale_of(size, align_corners);
    axis->align_corners = align_corners;
    axis->size = size;
    axis->first = first;
    axis->last = last - first;
    axis->scales = vec_splat(scale);
    axis->shifts = vec_splat(shift_of(align_corners));
    axis->middle = vec_splat((size - 1) / 2.0);
    axis->centre = vec_splat(size / 2 + ROUNDER);
    /* In double precision, c + 1 drops a c as small as 2^-54. */
    axis->tolerance = vec_splat(sizeof(real) == 4 ? scale * -0x1p-54 : 0);
    axis->origin = (ivec)vec_splat(first + ROUNDER);
    axis->lasts = (ivec){0} + (ireal)(last - first);
    axis->ends[0] = (ivec){0} + (ireal)-first;
    axis->ends[1] = (ivec){0} + (ireal)(size - 1 - first);
}

NOINLINE void set_box(CellBox *box, const Sampling *sampling, idx left, idx right, idx top,
                      idx bottom, idx pitch)
{
    const idx height = sampling->height, width = sampling->width;
    set_axis(&box->x, width, sampling->align_corners, left, right);
    set_axis(&box->y, height, sampling->align_corners, top, bottom);
    box->pitch = pitch;
    box->padding = sampling->padding;
    box->huge = MAX(height, width) > 1 << 20 || (height + 2) * (width + 2) > INT32_MAX;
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

/* The inverse of load_points. */
INLINE void store_points(real *grid, vec x, vec y, idx n)
{
    if (n == LANES) {
        vec_store_quads(grid, 2 * QUAD, SHUFFLE(x, y, PICK_QUAD_LOW));
        vec_store_quads(grid + QUAD, 2 * QUAD, SHUFFLE(x, y, PICK_QUAD_HIGH));
        return;
    }
    vec_store_first(grid, vec_zip_low(x, y), MIN(2 * n, LANES));
    if (2 * n > LANES) vec_store_first(grid + LANES, vec_zip_high(x, y), 2 * n - LANES);
}

/* Returns a * b + c for float32 without rounding the product, even on a CPU that has no FMA. */
INLINE vec exact_fma(vec a, vec b, vec c)
{
    typedef double wide __attribute__((vector_size(LANES * sizeof(double))));
#define WIDE(v) __builtin_convertvector(v, wide)
    if (VEC_FMA_IS_FUSED) return vec_fma(a, b, c);
    return __builtin_convertvector(WIDE(a) * WIDE(b) + WIDE(c), vec);
}

/* The formula as it stands, for which only float64 is precise enough. */
INLINE vec pixels_at(vec c, const CellAxis *axis)
{
    return (c + 1) * axis->scales - axis->shifts;
}

/* Splits c's position into a cell and a fraction. float32 finds the nearest whole pixel first,
 * and then the distance from it in one rounding, so the fraction keeps all its bits on a long
 * axis. A c beyond +-FAR gets a cell outside the axis, and a meaningless fraction. */
INLINE CellCoords place_near(vec c, const CellAxis *axis)
{
    const vec scale = axis->scales;
    vec line, past; /* ROUNDER plus a whole pixel within 1 of the point, and the way from there */
    if (sizeof(real) == 4) {
        line = exact_fma(c, scale, axis->centre);
        past = exact_fma(c, scale, axis->middle - (line - ROUNDER));
    } else {
        line = pixels_at(c, axis) + ROUNDER;
        past = pixels_at(c, axis) - (line - ROUNDER);
    }
    const ivec before = past < axis->tolerance;
    return (CellCoords){past + (vec)(before & (ivec)vec_splat(1)),
                        (ivec)((uvec)line - (uvec)axis->origin + (uvec)before)};
}

INLINE vec limited(vec c) { return vec_min(vec_splat(FAR), vec_max(vec_splat(-FAR), c)); }
INLINE CellCoords place(vec c, const CellAxis *axis) { return place_near(limited(c), axis); }

/* Mirrors c at -1 and 1 until it lies between them, without rounding. An infinite c has no such
 * place, and gives NaN. `flipped` is set where the result falls as c rises. */
INLINE vec reflect(vec c, ivec *flipped)
{
    /* From WHOLE on, every number is an integer. The pattern's period is 4. */
    const real WHOLE = ROUNDER / (real)1.5;
    const vec size = vec_min(vec_abs(c), vec_splat(4 * WHOLE)) + (c - c);
    const vec rest = size - 4 * ((size * (real)0.25 + WHOLE) - WHOLE);
    const vec back = vec_select(rest > 0, vec_splat(2), vec_splat(-2)) - rest;
    *flipped = vec_abs(rest) > 1;
    return (vec)((ivec)vec_select(*flipped, back, rest) ^ ((ivec)c & ~IREAL_MAX));
}

INLINE vec apply_reflection(vec c, SamplerPadding padding)
{
    ivec flipped;
    return padding == OUTSIDE_REFLECTION ? reflect(c, &flipped) : c;
}

/* Returns a mask of the lanes where c, within +-FAR, lies on or beyond an outer pixel's centre. */
INLINE ivec is_stopped(vec c, const CellAxis *axis)
{
    if (sizeof(real) == 4) return exact_fma(vec_abs(c), axis->scales, -axis->middle) >= 0;
    const vec pixel = pixels_at(c, axis);
    return (pixel <= 0) | (pixel >= 2 * axis->middle);
}

INLINE CellCoords place_padded(vec c, const CellAxis *axis, SamplerPadding padding)
{
    c = limited(apply_reflection(c, padding));
    const CellCoords free = place_near(c, axis);
    const ivec stopped = is_stopped(c, axis);
    const vec end = vec_select(c > 0, (vec)axis->ends[1], (vec)axis->ends[0]);
    return (CellCoords){(vec)((ivec)free.fraction & ~stopped),
                        (ivec)vec_select(stopped, end, (vec)free.cell)};
}

/* The derivative of a point's position in pixels with respect to c. It is 0 where it is stopped. */
INLINE vec padded_derivative(vec c, const CellAxis *axis, SamplerPadding padding)
{
    ivec flipped = {0};
    if (padding == OUTSIDE_REFLECTION) c = reflect(c, &flipped);
    const vec derivative = vec_select(flipped, -axis->scales, axis->scales);
    return (vec)((ivec)derivative & ~is_stopped(limited(c), axis));
}

/* CellCoords n <= LANES points along x and y. */
INLINE void locate(CellCoords *along_x, CellCoords *along_y, const real *grid, idx n,
                   const CellBox *box)
{
    vec x, y;
    load_points(&x, &y, grid, n);
    if (__builtin_expect(box->padding == OUTSIDE_ZEROS, 1)) {
        *along_x = place(x, &box->x);
        *along_y = place(y, &box->y);
    } else {
        *along_x = place_padded(x, &box->x, box->padding);
        *along_y = place_padded(y, &box->y, box->padding);
    }
}

/* The weights of a cell's four pixels, row by row, for the fractions x and y. */
INLINE void bilinear_weights(vec weight[4], vec x, vec y)
{
    const vec along_x[2] = {1 - x, x}, along_y[2] = {1 - y, y};
    UNROLLED for (int k = 0; k < 4; k++) weight[k] = along_y[k / 2] * along_x[k % 2];
}

/* The result is negative in the lanes whose cell is not in [first, last]. */
INLINE ivec axis_margin(ivec cell, ireal first, ivec last)
{
    return (ivec)(((uvec)cell - (uvec)((ivec){0} + first)) | ((uvec)last - (uvec)cell));
}

/* The result is negative in the lanes whose cell is not in the box. */
INLINE ivec box_margin(ivec column, ivec row, const CellBox *box)
{
    return axis_margin(column, 0, box->x.lasts) | axis_margin(row, 0, box->y.lasts);
}

/* Cell numbers fit the low half of a 64-bit lane, which every instruction set can multiply. */
typedef uint32_t wrapping __attribute__((vector_size(THNN_VECTOR_BYTES)));

/* Returns row * pitch + column, which is meaningful only for a cell in the box. */
INLINE ivec cell_number(ivec column, ivec row, const CellBox *box)
{
    return (ivec)((wrapping)row * (uint32_t)box->pitch + (wrapping)column);
}

/* The position in pixels of one coordinate, to which any reflection has been applied. */
INLINE double pixel_at(double c, idx size, int align_corners, SamplerPadding padding)
{
    const double near = c < -FAR ? -FAR : c > FAR ? FAR : c;
    const double pixel = (near + 1) * scale_of(size, align_corners) - shift_of(align_corners);
    return padding == OUTSIDE_ZEROS ? pixel : pixel < 0 ? 0 : pixel > size - 1 ? size - 1 : pixel;
}

INLINE idx place_huge(CellCoords *coords, int lane, real c, const CellAxis *axis,
                      SamplerPadding padding)
{
    const double pixel = pixel_at(c, axis->size, axis->align_corners, padding);
    const double cell = floor(pixel) - axis->first;
    const idx nearest = cell > 0 ? MIN((idx)cell, axis->last) : 0;
    coords->fraction[lane] = pixel - floor(pixel);
    coords->cell[lane] = fabs(cell - nearest) < 2 ? cell - nearest : 2;
    return nearest;
}

/* Does locate's work one lane at a time, in double precision. at[i] becomes the number of the
 * box's cell that is nearest to point i, and the point's own cell is counted from that one. */
__attribute__((unused))
NOINLINE void locate_huge(CellCoords *along_x, CellCoords *along_y, idx at[LANES], const real *grid,
                          idx n, const CellBox *box)
{
    vec x, y;
    load_points(&x, &y, grid, n);
    x = apply_reflection(x, box->padding), y = apply_reflection(y, box->padding);
    for (int i = 0; i < LANES; i++)
        at[i] = place_huge(along_x, i, x[i], &box->x, box->padding) +
                place_huge(along_y, i, y[i], &box->y, box->padding) * box->pitch;
}
