/* Finds the cells of a vector of grid points. All that depends on what a coordinate means is here.
 *
 * A coordinate c lies at pixel (c + 1) * scale - shift: with aligned corners the scale is
 * (size - 1) / 2 and the shift 0, and otherwise they are size / 2 and 1/2. Its cell is the one that
 * this formula gives in double precision, for float32 too, where it would leave the fraction too
 * few bits.
 *
 * Reflection first folds c into [-1, 1]. Then it and the border stop a point at the outer pixels'
 * centres, so neither moves a point whose cell lies within the image. */
#include <math.h>

#include "sample/sampling.h"
#include "simd/vec.h"

/* Beyond +-FAR, a point's cell holds no pixel even of an axis of two. */
#define FAR 4
/* Adding ROUNDER leaves a small number's nearest integer in the low bits. */
#define ROUNDER ((real)(sizeof(real) == 4 ? 0x1.8p23 : 0x1.8p52))

/* An ivec whose arithmetic may wrap round, as a far point's does. */
#ifdef THNN_DOUBLE
typedef uint64_t uvec __attribute__((vector_size(THNN_VECTOR_BYTES)));
#else
typedef uint32_t uvec __attribute__((vector_size(THNN_VECTOR_BYTES)));
#endif

/* Cells [first, first + last] along an axis of `size` pixels. */
typedef struct {
    idx size, first, last;
    int align_corners;
    /* The rest is for place(), in every lane. `middle` is the pixel at which 0 lies. */
    vec scales, shifts, middle, centre, tolerance;
    ivec origin, lasts;
    ivec ends[2]; /* the cells of the axis's first and last pixel */
} Extent;

/* A rectangle of cells, numbered from 0 in rows that lie `pitch` apart. */
typedef struct {
    Extent x, y;
    idx pitch;
    Padding padding;
    int huge; /* too large for the lanes: use locate_huge */
} Box;

/* Points lie `fraction` of the way through `cell`, which counts from the extent's first.
 * A NaN coordinate has a NaN fraction, and a cell far from any extent. */
typedef struct {
    vec fraction;
    ivec cell;
} Places;

INLINE double scale_of(idx size, int align_corners) { return (size - !!align_corners) / 2.0; }
INLINE double shift_of(int align_corners) { return align_corners ? 0 : 0.5; }

INLINE void set_extent(Extent *extent, idx size, int align_corners, idx first, idx last)
{
    const double scale = scale_of(size, align_corners);
    extent->align_corners = align_corners;
    extent->size = size;
    extent->first = first;
    extent->last = last - first;
    extent->scales = vec_splat(scale);
    extent->shifts = vec_splat(shift_of(align_corners));
    extent->middle = vec_splat((size - 1) / 2.0);
    extent->centre = vec_splat(size / 2 + ROUNDER);
    /* In double precision, c + 1 drops a c as small as 2^-54. */
    extent->tolerance = vec_splat(sizeof(real) == 4 ? scale * -0x1p-54 : 0);
    extent->origin = (ivec)vec_splat(first + ROUNDER);
    extent->lasts = (ivec){0} + (ireal)(last - first);
    extent->ends[0] = (ivec){0} + (ireal)-first;
    extent->ends[1] = (ivec){0} + (ireal)(size - 1 - first);
}

NOINLINE void set_box(Box *box, const Sampling *sampling, idx left, idx right, idx top, idx bottom,
                      idx pitch)
{
    const idx height = sampling->height, width = sampling->width;
    set_extent(&box->x, width, sampling->align_corners, left, right);
    set_extent(&box->y, height, sampling->align_corners, top, bottom);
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

/* a * b + c of floats, with the product exact. */
INLINE vec exact_fma(vec a, vec b, vec c)
{
    typedef double wide __attribute__((vector_size(LANES * sizeof(double))));
#define WIDE(v) __builtin_convertvector(v, wide)
    if (VEC_FMA_IS_FUSED) return vec_fma(a, b, c);
    return __builtin_convertvector(WIDE(a) * WIDE(b) + WIDE(c), vec);
}

/* Only float64 is precise enough for this. */
INLINE vec pixels_at(vec c, const Extent *extent)
{
    return (c + 1) * extent->scales - extent->shifts;
}

/* A c beyond +-FAR gets a cell outside the extent, but no fraction. */
INLINE Places place_near(vec c, const Extent *extent)
{
    const vec scale = extent->scales;
    vec line, past; /* ROUNDER plus a whole pixel within 1 of the point, and the way from there */
    if (sizeof(real) == 4) {
        line = exact_fma(c, scale, extent->centre);
        past = exact_fma(c, scale, extent->middle - (line - ROUNDER));
    } else {
        line = pixels_at(c, extent) + ROUNDER;
        past = pixels_at(c, extent) - (line - ROUNDER);
    }
    const ivec before = past < extent->tolerance;
    return (Places){past + (vec)(before & (ivec)vec_splat(1)),
                    (ivec)((uvec)line - (uvec)extent->origin + (uvec)before)};
}

INLINE vec near(vec c) { return vec_min(vec_splat(FAR), vec_max(vec_splat(-FAR), c)); }
INLINE Places place(vec c, const Extent *extent) { return place_near(near(c), extent); }

/* c mirrored at -1 and 1 until it lies between them, without rounding. An infinite c has no such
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

INLINE vec folded(vec c, Padding padding)
{
    ivec flipped;
    return padding == REFLECTION ? reflect(c, &flipped) : c;
}

/* Set where c, within +-FAR, lies on or beyond the centre of an outer pixel. */
INLINE ivec is_stopped(vec c, const Extent *extent)
{
    if (sizeof(real) == 4) return exact_fma(vec_abs(c), extent->scales, -extent->middle) >= 0;
    const vec pixel = pixels_at(c, extent);
    return (pixel <= 0) | (pixel >= 2 * extent->middle);
}

INLINE Places place_padded(vec c, const Extent *extent, Padding padding)
{
    c = near(folded(c, padding));
    const Places free = place_near(c, extent);
    const ivec stopped = is_stopped(c, extent);
    const vec end = vec_select(c > 0, (vec)extent->ends[1], (vec)extent->ends[0]);
    return (Places){(vec)((ivec)free.fraction & ~stopped),
                    (ivec)vec_select(stopped, end, (vec)free.cell)};
}

/* How many pixels a padded point moves for one unit of c. */
INLINE vec padded_pace(vec c, const Extent *extent, Padding padding)
{
    ivec flipped = {0};
    if (padding == REFLECTION) c = reflect(c, &flipped);
    const vec pace = vec_select(flipped, -extent->scales, extent->scales);
    return (vec)((ivec)pace & ~is_stopped(near(c), extent));
}

/* Places n <= LANES points along x and y. */
INLINE void locate(Places *along_x, Places *along_y, const real *grid, idx n, const Box *box)
{
    vec x, y;
    load_points(&x, &y, grid, n);
    if (__builtin_expect(box->padding == ZEROS, 1)) {
        *along_x = place(x, &box->x);
        *along_y = place(y, &box->y);
    } else {
        *along_x = place_padded(x, &box->x, box->padding);
        *along_y = place_padded(y, &box->y, box->padding);
    }
}

/* The shares of a cell's pixels, row by row. */
INLINE void share_out(vec share[4], vec x, vec y)
{
    const vec along_x[2] = {1 - x, x}, along_y[2] = {1 - y, y};
    UNROLLED for (int k = 0; k < 4; k++) share[k] = along_y[k / 2] * along_x[k % 2];
}

/* Negative in the lanes whose cell is not in [first, last]. */
INLINE ivec within(ivec cell, ireal first, ivec last)
{
    return (ivec)(((uvec)cell - (uvec)((ivec){0} + first)) | ((uvec)last - (uvec)cell));
}

/* Negative in the lanes whose cell is not in the box. */
INLINE ivec margin(ivec column, ivec row, const Box *box)
{
    return within(column, 0, box->x.lasts) | within(row, 0, box->y.lasts);
}

/* The low half of a 64-bit lane is enough, and has a multiplication in every instruction set. */
typedef uint32_t wrapping __attribute__((vector_size(THNN_VECTOR_BYTES)));

/* Means nothing for a cell that is not in the box. */
INLINE ivec number_of(ivec column, ivec row, const Box *box)
{
    return (ivec)((wrapping)row * (uint32_t)box->pitch + (wrapping)column);
}

/* For a c that is already folded. */
INLINE double pixel_at(double c, idx size, int align_corners, Padding padding)
{
    const double near = c < -FAR ? -FAR : c > FAR ? FAR : c;
    const double pixel = (near + 1) * scale_of(size, align_corners) - shift_of(align_corners);
    return padding == ZEROS ? pixel : pixel < 0 ? 0 : pixel > size - 1 ? size - 1 : pixel;
}

INLINE idx place_huge(Places *places, int lane, real c, const Extent *extent, Padding padding)
{
    const double pixel = pixel_at(c, extent->size, extent->align_corners, padding);
    const double cell = floor(pixel) - extent->first;
    const idx nearest = cell > 0 ? MIN((idx)cell, extent->last) : 0;
    places->fraction[lane] = pixel - floor(pixel);
    places->cell[lane] = fabs(cell - nearest) < 2 ? cell - nearest : 2;
    return nearest;
}

/* locate, one lane at a time. at[i] becomes the number of the box's nearest cell, and the places'
 * cells count from that one, as if it were all of the box. */
__attribute__((unused))
NOINLINE void locate_huge(Places *along_x, Places *along_y, idx at[LANES], const real *grid, idx n,
                          const Box *box)
{
    vec x, y;
    load_points(&x, &y, grid, n);
    x = folded(x, box->padding), y = folded(y, box->padding);
    for (int i = 0; i < LANES; i++)
        at[i] = place_huge(along_x, i, x[i], &box->x, box->padding) +
                place_huge(along_y, i, y[i], &box->y, box->padding) * box->pitch;
}
