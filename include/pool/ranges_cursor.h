/* Walks down the output rows of a Strip. */
#include "pool/ranges.h"
#include "simd/vec.h"

typedef struct {
    const real *x; /* the strip's first input column in the plane */
    idx t, h, channel;
} Cursor;

INLINE idx input_volume(const Boxes *b)
{
    return b->axis[0].size * b->axis[1].size * b->axis[2].size;
}

INLINE Cursor first_row(const Boxes *b, const Strip *s)
{
    const idx slice = s->row / b->axis[1].out, plane = slice / b->axis[0].out;
    return (Cursor){b->x + plane * input_volume(b) + s->shift + s->left,
                    slice % b->axis[0].out, s->row % b->axis[1].out, plane % b->channels};
}

INLINE void next_row(Cursor *c, const Boxes *b)
{
    if (++c->h < b->axis[1].out) return;
    c->h = 0;
    if (++c->t < b->axis[0].out) return;
    c->t = 0;
    c->x += input_volume(b);
    if (++c->channel == b->channels) c->channel = 0;
}

/* Lane i of turned[j] becomes rows[i * pitch + j], for j up to `width` and the next quad. */
INLINE void turn_rows(vec *turned, const real *rows, idx pitch, idx width)
{
    for (idx j = 0; j < width; j += QUAD) {
        vec column[QUAD];
        vec_load_columns(column, rows + j, pitch);
        UNROLLED for (int q = 0; q < QUAD; q++) turned[j + q] = column[q];
    }
}
