/* The grid sampler's interpolation along one axis: from the places of a vector of points to the
 * starts of their windows, and the weights of each window's pixels, or *taps*. */
#include "sample/cells.h"

/* Pixel numbers along an axis: the image's ends, and the range in which a window may start. */
typedef struct {
    vec zero, end, first, last;
} AxisBounds;

/* The windows of a vector of points along one axis. */
typedef struct {
    vec start;
    ivec moved;
    vec weight[4], slope[4];
} AxisWindow;

/* Stops the points at the given pixels, and returns a mask of those that lie on or past them. */
INLINE ivec stop_at(Place *p, vec low, vec high)
{
    const ivec before = (p->cell < low) | ((p->cell == low) & (p->fraction <= 0));
    const ivec stopped = before | (p->cell >= high);
    p->cell = clipped(p->cell, low, high);
    p->fraction = masked(~stopped, p->fraction);
    return stopped;
}

/* Halfway between two pixels the even one is taken. `odd` is set where pixel 0 is really odd. */
INLINE void nearest_window(AxisWindow *w, Place p, const AxisBounds *bounds, ivec odd)
{
    const ivec is_odd = (((ivec)(p.cell + ROUNDER) ^ odd) & 1) != 0;
    const ivec up = (p.fraction > (real)0.5) | ((p.fraction == (real)0.5) & is_odd);
    const vec pixel = p.cell + masked(up, vec_splat(1));
    w->start = confined(pixel, bounds->first, bounds->last);
    w->moved = w->start != pixel;
    w->weight[0] = masked(~w->moved, vec_splat(1)) + p.fraction * 0;
}

/* The weights of two pixels, for points that lie `way` past the first. */
INLINE void linear_weights(vec weight[2], vec way)
{
    weight[0] = vec_max((vec){0}, 1 - vec_abs(way));
    weight[1] = vec_max((vec){0}, vec_min(2 - way, way));
}

/* Their derivatives, for cells that lie `beyond` the first. On a pixel, the slope is that of the
 * cell which starts there. */
INLINE void linear_slopes(vec slope[2], vec beyond)
{
    const vec one = vec_splat(1);
    slope[0] = masked(beyond == -1, one) - masked(beyond == 0, one);
    slope[1] = masked(beyond == 0, one) - masked(beyond == 1, one);
}

INLINE void linear_window(AxisWindow *w, Place p, const AxisBounds *bounds, const int slopes)
{
    w->start = confined(p.cell, bounds->first, bounds->last);
    const vec beyond = p.cell - w->start;
    w->moved = beyond != 0;
    linear_weights(w->weight, beyond + p.fraction);
    w->slope[0] = w->slope[1] = (vec){0};
    if (slopes) linear_slopes(w->slope, beyond);
}

/* Pads each of the four taps from `first` on, and gives its factors to the pixel that it reads. */
NOINLINE void fold_taps(AxisWindow *w, const vec *first, const AxisBounds *bounds,
                        const Indexing *how)
{
    const real gap = !how->align_corners;
    vec weight[4], slope[4];
    UNROLLED for (int j = 0; j < 4; j++) weight[j] = slope[j] = w->weight[0] * 0;
    for (int t = 0; t < 4; t++) {
        vec pixel = *first + (real)t;
        if (how->padding == OUTSIDE_REFLECTION) {
            pixel = vec_select(pixel > bounds->end, 2 * bounds->end + gap - pixel, pixel);
            pixel = vec_select(pixel < bounds->zero, 2 * bounds->zero - gap - pixel, pixel);
        }
        if (how->padding != OUTSIDE_ZEROS) pixel = clipped(pixel, bounds->zero, bounds->end);
        UNROLLED for (int j = 0; j < 4; j++) {
            const ivec here = pixel - w->start == (real)j;
            weight[j] += masked(here, w->weight[t]);
            slope[j] += masked(here, w->slope[t]);
        }
    }
    UNROLLED for (int j = 0; j < 4; j++) w->weight[j] = weight[j], w->slope[j] = slope[j];
}

/* The kernel of Keys, "Cubic convolution interpolation for digital image processing", 1981, with
 * a = -0.75 as in PyTorch and OpenCV. */
INLINE void cubic_window(AxisWindow *w, Place p, const AxisBounds *bounds, const Indexing *how)
{
    const real a = -0.75;
    const vec first = p.cell - 1, way[2] = {p.fraction, 1 - p.fraction};
    w->start = confined(first, bounds->first, bounds->last);
    w->moved = w->start != first;
    UNROLLED for (int side = 0; side < 2; side++) {
        const vec near = way[side], far = way[1 - side];
        const real sign = side ? -1 : 1;
        w->weight[3 * side] = a * near * far * far;
        w->weight[1 + side] = ((a + 2) * near - (a + 3)) * near * near + 1;
        w->slope[3 * side] = sign * a * far * (far - 2 * near);
        w->slope[1 + side] = (sign * 3 * (a + 2) * near - sign * 2 * (a + 3)) * near;
    }
    if (vec_any(w->moved | (first < bounds->zero) | (first + 3 > bounds->end)))
        fold_taps(w, &first, bounds, how);
}
