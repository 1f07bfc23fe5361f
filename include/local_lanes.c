#include "local_lanes.h"
#include "tile.h"

#define LINE (64 / (idx)sizeof(real))

/* Weights come from memory and are prefetched between tiles. Tiles are kept shallow, since a
 * longer burst of prefetches would stall the multipliers. */
#define FORWARD_DEPTH 64
#define BACKWARD_DEPTH 32
#define NEAREST_PREFETCH (32 * LINE)

/* Filters longer than this are summed in parts, which keeps float32 accurate. */
#define SEGMENT (64 * FORWARD_DEPTH)

/* The taps whose transposed samples fill half of L1. */
#define PATCH_TAPS (4 * LINE)

/* Runs `tile(rows, vectors)`, a macro, with both as constants. */
#define WITH_TILE_SHAPE(height, columns)     \
    if ((columns) > LANES) {                 \
        WITH_TILE_HEIGHT(height, WIDE_TILE)  \
    } else {                                 \
        WITH_TILE_HEIGHT(height, NARROW_TILE) \
    }
#define WIDE_TILE(rows) TILE(rows, 2)
#define NARROW_TILE(rows) TILE(rows, 1)

/* The length of the fewest equal parts of at most `most`. */
INLINE idx even_part(idx length, idx most)
{
    const idx parts = (length + most - 1) / most;
    return parts == 1 ? length : (length + parts - 1) / parts;
}

/* Copies the top left of a block of LANES rows and QUAD columns. */
INLINE void copy_corner(real *to, idx to_row, const real *from, idx from_row, idx rows, idx columns)
{
    for (idx i = 0; i < rows; i++, to += to_row, from += from_row) {
        if (columns == QUAD)
            *(unaligned_quad *)to = *(const unaligned_quad *)from;
        else
            UNROLLED for (int j = 0; j < QUAD - 1; j++)
                if (j < columns) to[j] = from[j];
    }
}

/* Transposes `samples` rows of a strip to or from one vector per column. A block that is not
 * whole goes through `corner`, and the last block overlaps the one before it. */
INLINE void transpose_samples(const int loading, real *data, idx sample_step, const idx samples,
                              idx columns, const idx across, real *row, idx step)
{
    const int whole = samples == LANES && across == QUAD;
    real corner[LANES * QUAD] = {0};
    for (idx next = 0; next < columns; next += QUAD) {
        const idx x = MIN(next, columns - across);
        real *block = whole ? data + x : corner;
        vec column[QUAD];
        if (loading) {
            if (!whole) copy_corner(corner, QUAD, data + x, sample_step, samples, across);
            vec_load_columns(column, block, whole ? sample_step : QUAD);
            UNROLLED for (int j = 0; j < QUAD; j++)
                if (j < across) vec_store(row + (x + j) * step, column[j]);
        } else {
            UNROLLED for (int j = 0; j < QUAD; j++)
                column[j] = vec_load(row + (x + MIN(j, across - 1)) * step);
            vec_store_columns(block, whole ? sample_step : QUAD, column);
            if (!whole) copy_corner(data + x, sample_step, corner, QUAD, samples, across);
        }
    }
}

INLINE void transpose_strip(const int loading, const Strip s, real *row, idx plane_step, idx step)
{
    for (idx n = 0; n < s.samples; n += LANES)
        for (idx c = 0; c < s.planes; c++) {
            real *data = s.data + n * s.sample_step + c * s.plane_step;
            real *lanes = row + c * plane_step + n;
            if (n + LANES <= s.samples && s.columns >= QUAD)
                transpose_samples(loading, data, s.sample_step, LANES, s.columns, QUAD, lanes, step);
            else
                transpose_samples(loading, data, s.sample_step, MIN(LANES, s.samples - n),
                                  s.columns, MIN(QUAD, s.columns), lanes, step);
        }
}

NOINLINE void load(const Strip *strip, real *row, idx plane_step, idx step)
{
    transpose_strip(1, *strip, row, plane_step, step);
}

NOINLINE void store(const Strip *strip, const real *row, idx plane_step, idx step)
{
    transpose_strip(0, *strip, (real *)row, plane_step, step);
}

/* y[i] = w[i] * x + (bias[i] if there is one, else y[i]), for `rows` planes. */
INLINE void forward_tile(const int rows, const int vectors, const Run *r, real *y, const real *bias,
                         const real *w, const real *x, const idx *offsets, idx depth)
{
    const real *a[TILE_ROWS];
    vec sum[TILE_ROWS][MAX_TILE_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) a[i] = w + i * r->filter_step;
    multiply_tile(rows, vectors, B_BY_TABLE, sum, a, 1, x, 0, offsets, depth);

    const idx width = r->step, bias_step = r->y.plane_step;
    if (bias) {
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int j = 0; j < vectors; j++) sum[i][j] += bias[i * bias_step];
    } else {
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int j = 0; j < vectors; j++) sum[i][j] += vec_load(y + i * width + j * LANES);
    }
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) vec_store(y + i * width + j * LANES, sum[i][j]);
}

/* Taps [k, stop) of `height` filters. The filters after them are prefetched in memory order. */
NOINLINE void forward_segment(const Run *r, int height, real *y, const real *bias, const real *w,
                              const real *x, idx k, idx stop, idx burst)
{
    const real *ahead = w + height * (r->filter_step + k) + NEAREST_PREFETCH;
    while (k < stop) {
        const idx depth = stop - k < FORWARD_DEPTH * 5 / 4 ? stop - k : FORWARD_DEPTH;
        const real *enough = ahead + height * depth;
        for (idx n = 0; n < r->step; n += PANEL) {
            for (idx i = 0; i < burst && ahead < enough; i++, ahead += LINE) __builtin_prefetch(ahead);
#define TILE(rows, vectors) \
    forward_tile(rows, vectors, r, y + n, bias, w + k, x + n, r->offsets + k, depth)
            WITH_TILE_SHAPE(height, r->step - n)
#undef TILE
        }
        ahead = enough;
        bias = 0;
        k += depth;
    }
}

static void forward(const Run *r)
{
    const idx width = r->step, planes = r->y.planes, panels = (width + PANEL - 1) / PANEL;
    const idx burst = TILE_ROWS * FORWARD_DEPTH / LINE / panels + 1;
    for (idx p = 0; p < r->y.columns; p++) {
        const real *x = r->ring + window_column(r, p) * width;
        for (idx o = 0, height; o < planes; o += height) {
            height = tile_height(planes - o);
            const real *w = r->weight + p * r->position_step + o * r->filter_step;
            real *y = r->buffer + (p * planes + o) * width;
            forward_segment(r, height, y, r->bias + o * r->y.plane_step + p, w, x, 0,
                            MIN(SEGMENT, r->length), burst);
            for (idx k = SEGMENT; k < r->length; k += SEGMENT) {
                real part[TILE_ROWS * LOCAL_SAMPLES] = {0};
                forward_segment(r, height, part, 0, w, x, k, MIN(k + SEGMENT, r->length), burst);
                for (idx i = 0; i < height * width; i += LANES)
                    vec_store(y + i, vec_load(y + i) + vec_load(part + i));
            }
        }
    }
    store(&r->y, r->buffer, width, planes * width);
}

/* x[tap] += the sum over `depth` planes of w[plane][tap] * g[plane], for `rows` entries. */
INLINE void backward_tile(const int rows, const int vectors, const Run *r, idx entry, real *x,
                          const real *w, const real *g, idx depth)
{
    const real *a[TILE_ROWS];
    vec sum[TILE_ROWS][MAX_TILE_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) a[i] = w + r->taps[entry + i];
    multiply_tile(rows, vectors, BY_STRIDES, sum, a, r->filter_step, g, r->step, 0, depth);

    const idx *offsets = r->offsets + entry;
    UNROLLED for (int i = 0; i < rows; i++) {
        real *to = x + offsets[i];
        UNROLLED for (int j = 0; j < vectors; j++)
            vec_store(to + j * LANES, vec_load(to + j * LANES) + sum[i][j]);
    }
}

static void backward(const Run *r)
{
    const idx width = r->step, planes = r->y.planes, part = even_part(planes, BACKWARD_DEPTH);
    const idx ahead = MAX(part, NEAREST_PREFETCH / r->filter_step) * r->filter_step;
    /* A cache line spans this many tiles, which take turns to prefetch the next filters. */
    const idx turns = LINE / TILE_ROWS;
    load(&r->y, r->buffer, width, planes * width);
    for (idx p = 0; p < r->y.columns; p++)
        for (idx o = 0; o < planes; o += part) {
            const idx depth = MIN(part, planes - o);
            const real *w = r->weight + p * r->position_step + o * r->filter_step;
            const real *g = r->buffer + (p * planes + o) * width;
            real *x = r->ring + window_column(r, p) * width;
            for (idx e = 0, tile = 0, height; e < r->entries; e += height, tile++) {
                height = tile_height(r->entries - e);
                for (idx i = tile % turns; i < depth; i += turns)
                    __builtin_prefetch(w + ahead + r->taps[e] + i * r->filter_step);
                for (idx n = 0; n < width; n += PANEL) {
#define TILE(rows, vectors) backward_tile(rows, vectors, r, e, x + n, w, g + n, depth)
                    WITH_TILE_SHAPE(height, width - n)
#undef TILE
                }
            }
        }
}

/* w[i] += scale * g[i] * patch, for `rows` planes and up to `taps` taps. */
INLINE void accumulate_tile(const int rows, const int vectors, const Run *r, real *w, const real *g,
                            const real *patch, idx taps, idx ahead)
{
    const idx filter_step = r->filter_step, last = taps - (vectors - 1) * LANES;
    const real *a[TILE_ROWS];
    vec sum[TILE_ROWS][MAX_TILE_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) {
        a[i] = g + i * r->step;
        UNROLLED for (int j = 0; j < vectors * LANES; j += LINE)
            __builtin_prefetch(w + ahead + i * filter_step + j);
    }
    multiply_tile(rows, vectors, BY_STRIDES, sum, a, 1, patch, PANEL, 0, r->y.samples);

    const vec scale = vec_splat(r->scale);
    UNROLLED for (int i = 0; i < rows; i++, w += filter_step)
        UNROLLED for (int j = 0; j < vectors; j++) {
            real *to = w + j * LANES;
            if (j + 1 < vectors || last >= LANES)
                vec_store(to, vec_fma(sum[i][j], scale, vec_load(to)));
            else
                vec_store_first(to, vec_fma(sum[i][j], scale, vec_load_first(to, last)), last);
        }
}

/* Transposes `taps` taps of a window, rounded up to whole vectors, to (panel, sample, tap). */
INLINE void unfold(real *patch, const real *x, const idx *offsets, idx taps, idx width)
{
    for (idx k = 0; k < (taps + LANES - 1) / LANES * LANES; k += QUAD) {
        const real *from[QUAD];
        UNROLLED for (int j = 0; j < QUAD; j++) from[j] = x + offsets[k + j];
        real *to = patch + k / PANEL * PANEL * width + k % PANEL;
        for (idx n = 0; n < width; n += LANES) {
            vec column[QUAD];
            UNROLLED for (int j = 0; j < QUAD; j++) column[j] = vec_load(from[j] + n);
            vec_store_columns(to + n * PANEL, PANEL, column);
        }
    }
}

static void accumulate(const Run *r)
{
    const idx width = r->step, planes = r->y.planes;
    _Alignas(64) real patch[PATCH_TAPS * LOCAL_SAMPLES];
    load(&r->y, r->buffer, width, planes * width);
    for (idx p = 0; p < r->y.columns; p++)
        for (idx k = 0; k < r->length; k += PATCH_TAPS) {
            const idx taps = MIN(PATCH_TAPS, r->length - k);
            const idx ahead = k + taps < r->length ? PATCH_TAPS : r->position_step - k;
            unfold(patch, r->ring + window_column(r, p) * width, r->offsets + k, taps, width);
            for (idx o = 0, height; o < planes; o += height) {
                height = tile_height(planes - o);
                real *w = r->weight + p * r->position_step + o * r->filter_step + k;
                const real *g = r->buffer + (p * planes + o) * width;
                for (idx j = 0; j < taps; j += PANEL) {
#define TILE(rows, vectors) \
    accumulate_tile(rows, vectors, r, w + j, g, patch + j * width, taps - j, ahead)
                    WITH_TILE_SHAPE(height, taps - j)
#undef TILE
                }
            }
        }
}

KERNELS(LocalKernels, local_lanes_kernels) = {LANES, load, store, forward, backward, accumulate};
