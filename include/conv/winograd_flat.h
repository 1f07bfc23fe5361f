/* Winograd's transforms of flat tiles, which have one row of MOST_POINTS points. */
#ifndef THNN_WINOGRAD_FLAT_H
#define THNN_WINOGRAD_FLAT_H

#include "conv/winograd_lines.h"
#include "conv/winograd_output.h"

/* Transforms n channels of a tile's pixels. A pixel whose mask is 0 is the same vector of zeros for
 * all channels. */
INLINE void flat_input_line(real *target, idx point_step, const real *const *pixels,
                            const idx *masks, idx channel, const idx n)
{
    vec in[MOST_POINTS], out[MOST_POINTS];
    UNROLLED for (int e = 0; e < MOST_POINTS; e++)
        in[e] = vec_load_some(pixels[e] + (masks ? channel & masks[e] : channel), n);
    input_transform_line(MOST_POINTS, out, in);
    UNROLLED for (int e = 0; e < MOST_POINTS; e++, target += point_step) {
        OPAQUE(target);
        vec_store(target, out[e]);
    }
}

static void transform_flat_input(Transformed to, const InputTiles *from)
{
    static const vec zero;
    const real *row = from->rows[0], *pixels[MOST_POINTS];
    const idx *columns = from->columns, channels = from->channels;
    for (idx i = 0; i < from->count; i++, columns += from->width, to.data += to.item_step) {
        real *target = to.data;
        idx channel = 0, masks[MOST_POINTS];
        /* Padding lies only at the ends of a row. */
        if (row && columns[0] >= 0 && columns[MOST_POINTS - 1] >= 0) {
            UNROLLED for (int e = 0; e < MOST_POINTS; e++) pixels[e] = row + columns[e];
            for (; channel + LANES <= channels; channel += LANES, target += to.block_step)
                flat_input_line(target, to.point_step, pixels, 0, channel, LANES);
        }
        if (channel == channels) continue;
        for (int e = 0; e < MOST_POINTS; e++) {
            masks[e] = row && columns[e] >= 0 ? -1 : 0;
            pixels[e] = masks[e] ? row + columns[e] : (const real *)&zero;
        }
        for (; channel < channels; channel += LANES, target += to.block_step)
            flat_input_line(target, to.point_step, pixels, masks, channel,
                            MIN(channels - channel, LANES));
    }
}

/* One flat tile on its way out. `to` shows it as a column, whose rows are its pixels. */
typedef struct {
    OutputTiles to;
    const Transformed *from;
    const real *products;
    idx left;
} FlatTile;

INLINE void flat_output_line(const int width, const ColumnKind kind, const idx n, FlatTile *tile,
                             idx channel, vec *term, SumSizes *sizes)
{
    const OutputTiles *to = &tile->to;
    const real *product = tile->products + (size_t)channel / LANES * tile->from->block_step;
    vec sums[MOST_POINTS];
    UNROLLED for (int e = 0; e < MOST_POINTS; e++, product += tile->from->point_step) {
        OPAQUE(product);
        sums[e] = vec_load(product);
    }
    *term = vec_max(*term, term_of(sums));
    store_column(MOST_POINTS, width, kind, n, to, sums, to->data + tile->left * to->pixel + channel,
                 to->pixel, vec_load(to->bias + channel), channel, tile->left, sizes);
}

/* Applies the early steps to the stored pixels of a tile, from this channel on. */
NOINLINE void finish_flat_tile(const FlatTile *tile, idx channel)
{
    const OutputTiles *to = &tile->to;
    for (; channel < to->channels; channel += LANES)
        for (idx x = tile->left + to->y_begin; x < tile->left + to->y_end; x++) {
            const idx n = MIN(to->channels - channel, LANES);
            real *data = to->data + x * to->pixel + channel;
            TileSums y;
            y[0][0] = vec_load_some(data, n);
            apply_early_steps_by(1, 1, 1, n, y, &to->epilogue, 0, channel,
                                 &(Indirection){.c = x * to->residual_pixel + channel});
            vec_store_some(data, y[0][0], n);
        }
}

INLINE void flat_output_tile(const int width, FlatTile *tile, TileSizes *sizes)
{
    const idx channels = tile->to.channels;
    vec term = {0};
    SumSizes sums = {0};
    idx channel = 0;
    if (tile->to.y_end - tile->to.y_begin == width)
        for (; channel + LANES <= channels; channel += LANES)
            flat_output_line(width, FINISHED_COLUMN, LANES, tile, channel, &term, &sums);
    for (idx c = channel; c < channels; c += LANES)
        flat_output_line(width, PARTIAL_COLUMN, MIN(channels - c, LANES), tile, c, &term, &sums);
    if (channel < channels) finish_flat_tile(tile, channel);
    raise_sizes(sizes, term, sums);
}

static int transform_flat_output(const OutputTiles *to, const Transformed *from, TileSizes *sizes)
{
    FlatTile tile = {.to = *to, .from = from, .products = from->data};
    tile.to.epilogue.residual_row = to->residual_pixel;
    for (idx i = 0; i < to->count; i++, tile.left += to->width) {
        tile.to.y_begin = MAX(to->x_begin - tile.left, 0);
        tile.to.y_end = MIN(to->x_end - tile.left, to->width);
#define ALONG(n) (IS_USUAL_HEIGHT(MOST_POINTS, n) ? flat_output_tile(n, &tile, sizes + i) : (void)0)
        WITH_CONSTANT(to->width, MOST_POINTS, ALONG)
        tile.products += from->item_step, tile.to.bias += to->bias_step;
    }
    return 1;
}

#endif
