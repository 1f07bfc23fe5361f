/* Transposes between planes and the vectors that Winograd's transforms take. */
#ifndef THNN_WINOGRAD_PLANAR_H
#define THNN_WINOGRAD_PLANAR_H

#include "conv/winograd_max_abs.h"

static void load(real *vectors, idx pitch, idx pixel, const real *image, idx plane_step,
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
        const real *row = image + view.first + (y - view.y_begin) * view.row_step;
        for (idx next = view.x_begin; next < view.x_end; next += QUAD) {
            const idx x = MIN(next, view.x_end - QUAD);
            vec v[QUAD];
            UNROLLED for (int i = 0; i < QUAD; i++)
                v[i] = vec_load_quads(row + (x - view.x_begin) + i * plane_step, QUAD * plane_step);
            if (max_abs) raise_quad(max_abs + y * view.columns + x, v);
            vec_transpose_quads(v);
            UNROLLED for (int i = 0; i < QUAD; i++) vec_store(vectors + (x + i) * pixel, v[i]);
        }
    }
}

static void store(const real *vectors, idx pitch, real *image, idx plane_step, const View *given)
{
    const View view = *given;
    for (idx y = view.y_begin; y < view.y_end; y++) {
        real *row = image + view.first + (y - view.y_begin) * view.row_step;
        for (idx next = view.x_begin; next < view.x_end; next += QUAD) {
            const idx x = MIN(next, view.x_end - QUAD);
            vec v[QUAD];
            UNROLLED for (int i = 0; i < QUAD; i++)
                v[i] = vec_load(vectors + y * pitch + (x + i) * LANES);
            vec_store_columns(row + (x - view.x_begin), plane_step, v);
        }
    }
}

#endif
