/* Transposes between planes and the vectors that Winograd's transforms take.
 *
 * A block is a whole vector of each plane. Planes whose size is a power of two share the sets of
 * the L1 cache, so narrower blocks would fetch each line several times. */
#ifndef THNN_WINOGRAD_PLANAR_H
#define THNN_WINOGRAD_PLANAR_H

#include "conv/winograd.h"
#include "gemm/epilogue.h"

/* Takes n columns. */
INLINE void load_block(const idx n, real *to, idx pixel, const real *from, idx plane_step,
                       idx planes, real *max_abs)
{
    vec v[LANES] = {0};
    UNROLLED for (int i = 0; i < LANES; i++, from += plane_step) {
        OPAQUE(from);
        if (RARELY(i == planes)) break;
        v[i] = vec_held(vec_load_some(from, n));
    }
    if (max_abs) {
        vec largest[2] = {vec_load_some(max_abs, n)};
        UNROLLED for (int i = 0; i < LANES; i++)
            largest[i % 2] = vec_max(vec_abs(v[i]), largest[i % 2]);
        vec_store_some(max_abs, vec_max(largest[0], largest[1]), n);
    }
    vec_transpose(v);
    UNROLLED for (int i = 0; i < LANES; i++, to += pixel) {
        OPAQUE(to);
        if (i == n) break;
        vec_store(to, v[i]);
    }
}

static void load(real *vectors, idx pitch, idx pixel, const real *image, idx plane_step, idx planes,
                 const View *given, real *max_abs)
{
    const View view = *given;
    for (idx y = 0; y < view.rows; y++, vectors += pitch) {
        const int inside = view.y_begin <= y && y < view.y_end;
        for (idx x = 0; x < view.columns; x++) {
            if (inside && x == view.x_begin && (x = view.x_end) == view.columns) break;
            vec_store(vectors + x * pixel, (vec){0});
        }
        if (!inside) continue;
        const real *from = image + view.first + (y - view.y_begin) * view.row_step;
        for (idx x = view.x_begin; x < view.x_end; x += LANES, from += LANES) {
            real *to = vectors + x * pixel, *largest = max_abs ? max_abs + y * view.columns + x : 0;
            if (x + LANES <= view.x_end)
                load_block(LANES, to, pixel, from, plane_step, planes, largest);
            else
                load_block(view.x_end - x, to, pixel, from, plane_step, planes, largest);
        }
    }
}

INLINE void store_block(const idx n, const real *from, real *to, idx plane_step, idx planes)
{
    vec v[LANES] = {0};
    UNROLLED for (int i = 0; i < LANES; i++) {
        if (i == n) break;
        v[i] = vec_held(vec_load(from + i * LANES));
    }
    vec_transpose(v);
    UNROLLED for (int i = 0; i < LANES; i++, to += plane_step) {
        OPAQUE(to);
        if (RARELY(i == planes)) break;
        vec_store_some(to, v[i], n);
    }
}

static void store(const real *vectors, idx pitch, real *image, idx plane_step, idx planes,
                  const View *given)
{
    const View view = *given;
    for (idx y = view.y_begin; y < view.y_end; y++) {
        real *to = image + view.first + (y - view.y_begin) * view.row_step;
        for (idx x = view.x_begin; x < view.x_end; x += LANES, to += LANES) {
            const real *from = vectors + y * pitch + x * LANES;
            if (x + LANES <= view.x_end) store_block(LANES, from, to, plane_step, planes);
            else store_block(view.x_end - x, from, to, plane_step, planes);
        }
    }
}

#endif
