#include "local/lanes.h"
#include "gemm/microkernel.h"
#include "simd/summation.h"

/* Blocks that keep the operands that are used again in L1. */
#define FORWARD_TAPS 64
#define FORWARD_PLANES 48
#define PATCH_TAPS (4 * LINE)

/* A longer filter is summed in parts, which keeps float32 accurate. */
#define SEGMENT (64 * FORWARD_TAPS)

/* The most weights that wait in L2 between their prefetch and their use. */
#define FARTHEST_LEAD (32 * LEAD)

/* Runs the macro TILE(rows, vectors) with both as constants. */
#define WITH_TILE_SHAPE(height, columns)      \
    if ((columns) > LANES) {                  \
        WITH_TILE_HEIGHT(height, WIDE_TILE)   \
    } else {                                  \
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

INLINE void copy_quads(real *to, idx to_step, const real *from, idx from_step, idx count)
{
    for (idx i = 0; i < count; i++)
        *(unaligned_quad *)(to + i * to_step) = *(const unaligned_quad *)(from + i * from_step);
}

/* Transposes `samples` rows of a strip to or from one vector per column. The last block of
 * columns overlaps the one before it, and fewer than LANES rows go through a padded copy. */
INLINE void transpose_blocks(const int loading, real *data, idx sample_step, const idx samples,
                             idx columns, real *row, idx step)
{
    const int whole = samples == LANES;
    real padded[LANES * QUAD] = {0};
    for (idx next = 0; next < columns; next += QUAD) {
        const idx x = MIN(next, columns - QUAD);
        real *block = whole ? data + x : padded;
        vec column[QUAD];
        if (loading) {
            if (!whole) copy_quads(padded, QUAD, data + x, sample_step, samples);
            vec_load_columns(column, block, whole ? sample_step : QUAD);
            UNROLLED for (int j = 0; j < QUAD; j++) vec_store(row + (x + j) * step, column[j]);
        } else {
            UNROLLED for (int j = 0; j < QUAD; j++) column[j] = vec_load(row + (x + j) * step);
            vec_store_columns(block, whole ? sample_step : QUAD, column);
            if (!whole) copy_quads(data + x, sample_step, padded, QUAD, samples);
        }
    }
}

/* The same for fewer columns than a block has. */
INLINE void transpose_elements(const int loading, real *data, idx sample_step, idx samples,
                               idx columns, real *row, idx step)
{
    for (idx x = 0; x < columns; x++, row += step) {
        if (loading) vec_store(row, (vec){0});
        UNROLLED for (int n = 0; n < LANES; n++) {
            if (n >= samples) break;
            if (loading)
                row[n] = data[n * sample_step + x];
            else
                data[n * sample_step + x] = row[n];
        }
    }
}

/* A strip's rows are too short and too far apart for the CPU to foresee them. */
INLINE void prefetch_rows(const real *row, idx step, idx rows, idx columns)
{
    for (idx i = 0; i < rows; i++, row += step) {
        for (idx x = 0; x < columns; x += LINE) __builtin_prefetch(row + x);
        __builtin_prefetch(row + columns - 1);
    }
}

INLINE void transpose_strip(const int loading, const Strip s, real *row, idx plane_step, idx step)
{
    for (idx c = 0; c < s.planes; c++)
        for (idx n = 0; n < s.samples; n += LANES) {
            real *data = s.data + n * s.sample_step + c * s.plane_step;
            real *lanes = row + c * plane_step + n;
            const idx left = s.samples - n;
            prefetch_rows(data + 2 * s.plane_step, s.sample_step, MIN(left, LANES), s.columns);
            if (s.columns < QUAD)
                transpose_elements(loading, data, s.sample_step, left, s.columns, lanes, step);
            else if (left >= LANES)
                transpose_blocks(loading, data, s.sample_step, LANES, s.columns, lanes, step);
            else
                transpose_blocks(loading, data, s.sample_step, left, s.columns, lanes, step);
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

/* The distance between positions in the buffer. The extra line spreads them over the cache. */
INLINE idx buffer_step(const Run *r) { return r->y.planes * r->step + LINE; }

/* The run as one position sees it, without the taps that lie beside the held columns. */
INLINE const Run *clipped(const Run *r, idx position, Run *copy)
{
    const idx column = window_column(r, position), kernel_width = r->kernel_width;
    const idx begin = MAX(r->left - column, 0), end = MIN(r->right - column, kernel_width);
    if (end - begin == kernel_width) return r;
    idx *taps = r->spare_tables, *offsets = taps + r->entries, count = 0;
    for (idx row = 0, entries = r->entries; row < entries; row += kernel_width)
        for (idx e = row + begin; e < row + end; e++, count++)
            taps[count] = r->taps[e], offsets[count] = r->offsets[e];
    *copy = *r;
    copy->taps = taps, copy->offsets = offsets, copy->entries = count;
    return copy;
}

/* A walk through the next weights that takes one small step per step of a tile. A burst of
 * prefetches between tiles would stall the multipliers. */
typedef struct {
    const char *next;
    idx pace;
} Prefetch;

/* y[i] = w[i] * x + (bias[i] if there is one, else y[i]), for `rows` planes and `depth` entries.
 * `whole` says that every tap is listed, which saves looking them up. */
INLINE void forward_tile(const int rows, const int vectors, const int whole, const Run *r, real *y,
                         const real *bias, const real *w, const real *x, idx entry, idx depth,
                         Prefetch ahead)
{
    const idx stop = entry + depth;
    const idx *taps = settled(r->taps + stop), *offsets = settled(r->offsets + stop);
    const real *a[TILE_ROWS];
    vec sum[TILE_ROWS][MAX_TILE_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++)
        a[i] = settled(w + i * r->filter_step + (whole ? stop : 0));
    x = settled(x);
    clear_tile(rows, vectors, sum);
    idx k = -depth;
    do {
        __builtin_prefetch(ahead.next, 0, 2);
        ahead.next += ahead.pace;
        multiply_step(rows, vectors, sum, a, whole ? k : taps[k], x + offsets[k], LANES);
    } while (++k);

    const idx width = r->step, bias_step = r->bias_step;
    if (bias) {
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int j = 0; j < vectors; j++) sum[i][j] += bias[i * bias_step];
    } else {
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int j = 0; j < vectors; j++)
                sum[i][j] += vec_load(y + i * width + j * LANES);
    }
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) vec_store(y + i * width + j * LANES, sum[i][j]);
}

/* Entries [k, stop) of some filters. The filters after them are prefetched in memory order. */
INLINE void forward_entries(const int whole, const Run *r, idx planes, real *y, const real *bias,
                            const real *w, const real *x, idx k, idx stop)
{
    const idx width = r->step, filter_step = r->filter_step;
    const int panels = (width + PANEL - 1) / PANEL;
    const int entry_bytes = whole ? sizeof(real) : r->length * sizeof(real) / r->entries + 1;
    const char *next = (const char *)(w + MAX(planes * filter_step, LEAD));
    next += planes * k * entry_bytes;
    for (idx depth; k < stop; k += depth, bias = 0) {
        depth = stop - k < FORWARD_TAPS * 5 / 4 ? stop - k : FORWARD_TAPS;
        for (idx o = 0, height; o < planes; o += height, next += height * depth * entry_bytes) {
            height = tile_height(planes - o);
            Prefetch ahead = {next, ((int)height * entry_bytes + panels - 1) / panels};
            for (idx n = 0; n < width; n += PANEL, ahead.next += depth * ahead.pace) {
#define TILE(rows, vectors)                                                                      \
    forward_tile(rows, vectors, whole, r, y + o * width + n, bias ? bias + o * r->bias_step : 0, \
                 w + o * filter_step, x + n, k, depth, ahead)
                WITH_TILE_SHAPE(height, width - n)
#undef TILE
            }
        }
    }
}

NOINLINE void forward_segment(const Run *r, idx planes, real *y, const real *bias, const real *w,
                              const real *x, idx k, idx stop)
{
    if (r->entries == r->length)
        forward_entries(1, r, planes, y, bias, w, x, k, stop);
    else
        forward_entries(0, r, planes, y, bias, w, x, k, stop);
}

/* y = bias + filters * window, for a block of planes. */
INLINE void forward_block(const Run *r, idx planes, real *y, const real *bias, const real *w,
                          const real *x)
{
    const idx width = r->step;
    if (!r->entries) {
        for (idx i = 0; i < planes * width; i += LANES)
            vec_store(y + i, vec_splat(bias[i / width * r->bias_step]));
        return;
    }
    forward_segment(r, planes, y, bias, w, x, 0, MIN(SEGMENT, r->entries));
    if (r->entries <= SEGMENT) return;
    double total[FORWARD_PLANES * LOCAL_SAMPLES];
    for (idx i = 0; i < planes * width; i++) total[i] = y[i];
    for (idx k = SEGMENT; k < r->entries; k += SEGMENT) {
        memset(y, 0, planes * width * sizeof(real));
        forward_segment(r, planes, y, 0, w, x, k, MIN(k + SEGMENT, r->entries));
        for (idx i = 0; i < planes * width; i += LANES)
            vec_add_to_totals(total + i, vec_load(y + i));
    }
    for (idx i = 0; i < planes * width; i += LANES) vec_store(y + i, vec_from_totals(total + i));
}

static void forward(const Run *r)
{
    const idx width = r->step;
    const idx most = MIN(FORWARD_PLANES, MAX(FARTHEST_LEAD / r->length, 2 * TILE_ROWS));
    const idx block = (even_part(r->y.planes, most) + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
    for (idx p = 0; p < r->y.columns; p++) {
        Run copy;
        const Run *window = clipped(r, p, &copy);
        const real *x = r->ring + window_column(r, p) * width;
        for (idx o = 0; o < r->y.planes; o += block) {
            const real *w = r->weight + p * r->position_step + o * r->filter_step;
            const real *bias = r->bias + o * r->bias_step + p;
            real *y = r->buffer + p * buffer_step(r) + o * width;
            forward_block(window, MIN(block, r->y.planes - o), y, bias, w, x);
        }
    }
    store(&r->y, r->buffer, width, buffer_step(r));
}

/* What the tiles of the backward pass share: a window, and a block of planes. */
typedef struct {
    real *x;
    const real *w, *g;
    idx filter_step, width, end; /* `end` is the planes times filter_step */
    idx ahead;
} Block;

/* x[tap] += the sum over the planes of w[plane][tap] * g[plane], for `rows` entries. */
INLINE void backward_tile(const int rows, const int vectors, const Block *b, const idx *taps,
                          const idx *offsets, idx sample)
{
    const real *a[TILE_ROWS], *g = b->g + sample;
    vec sum[TILE_ROWS][MAX_TILE_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) a[i] = settled(b->w + b->end + taps[i]);
    const real *next = settled(a[0] + b->ahead);
    clear_tile(rows, vectors, sum);
    idx at = -b->end;
    do {
        __builtin_prefetch(next + at);
        multiply_step(rows, vectors, sum, a, at, g, LANES);
        g += b->width;
    } while (at += b->filter_step);

    real *x = b->x + sample;
    UNROLLED for (int i = 0; i < rows; i++) {
        real *to = x + offsets[i];
        UNROLLED for (int j = 0; j < vectors; j++)
            vec_store(to + j * LANES, vec_load(to + j * LANES) + sum[i][j]);
    }
}

/* The tiles are short, so the usual height has a loop of its own. */
NOINLINE void backward_block(const Block b, const idx *taps, const idx *offsets, idx left)
{
#define TILE(rows, vectors) backward_tile(rows, vectors, &b, taps, offsets, n)
    for (; left >= 2 * TILE_ROWS; left -= TILE_ROWS, taps += TILE_ROWS, offsets += TILE_ROWS) {
        idx n = 0;
        for (; n + LANES < b.width; n += PANEL) WIDE_TILE(TILE_ROWS);
        if (n < b.width) NARROW_TILE(TILE_ROWS);
    }
    for (idx height; left; left -= height, taps += height, offsets += height) {
        height = tile_height(left);
        for (idx n = 0; n < b.width; n += PANEL) WITH_TILE_SHAPE(height, b.width - n)
    }
#undef TILE
}

static void backward(const Run *r)
{
    const idx width = r->step, planes = r->y.planes, block = even_part(planes, LOCAL_PLANES);
    Block b = {.filter_step = r->filter_step, .width = width};
    b.ahead = MAX(block, LEAD / r->filter_step) * r->filter_step;
    load(&r->y, r->buffer, width, buffer_step(r));
    for (idx p = 0; p < r->y.columns; p++) {
        Run copy;
        const Run *window = clipped(r, p, &copy);
        b.x = r->ring + window_column(r, p) * width;
        for (idx o = 0; o < planes; o += block) {
            b.w = r->weight + p * r->position_step + o * r->filter_step;
            b.g = r->buffer + p * buffer_step(r) + o * width;
            b.end = MIN(block, planes - o) * r->filter_step;
            backward_block(b, window->taps, window->offsets, window->entries);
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
        a[i] = settled(g + i * r->step);
        UNROLLED for (int j = 0; j < vectors * LANES; j += LINE)
            __builtin_prefetch(w + ahead + i * filter_step + j);
    }
    clear_tile(rows, vectors, sum);
    idx n = 0;
    do multiply_step(rows, vectors, sum, a, n, patch + n * PANEL, LANES);
    while (++n < r->y.samples);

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
INLINE void unfold(real *patch, const real *x, const idx *offsets, idx taps, idx samples, idx width)
{
    for (idx k = 0; k < taps; k += LANES) {
        idx at[LANES];
        UNROLLED for (int j = 0; j < LANES; j++) at[j] = offsets[k + j];
        real *to = patch + k / PANEL * PANEL * width + k % PANEL;
        for (idx n = 0; n < samples; n += QUAD) {
            vec row[QUAD];
            UNROLLED for (int i = 0; i < QUAD; i++) row[i] = vec_gather_quads(x + n, at + i);
            vec_transpose_quads(row);
            UNROLLED for (int i = 0; i < QUAD; i++) vec_store(to + (n + i) * PANEL, row[i]);
        }
    }
}

/* The lanes past the last sample hold zeros. */
INLINE void accumulate_bias(const Run *r)
{
    for (idx o = 0; o < r->y.planes; o++)
        for (idx p = 0; p < r->y.columns; p++) {
            const real *g = r->buffer + p * buffer_step(r) + o * r->step;
            vec sum = vec_load(g);
            for (idx n = LANES; n < r->step; n += LANES) sum += vec_load(g + n);
            r->bias[o * r->bias_step + p] += r->scale * vec_sum(sum);
        }
}

/* How far ahead of the block at tap k to prefetch: a position, or a block if that is too far. */
INLINE idx lead_of(const Run *r, idx k)
{
    if (r->position_step <= FARTHEST_LEAD) return MAX(r->position_step, LEAD);
    return k + PATCH_TAPS < r->length ? PATCH_TAPS : r->position_step - k;
}

static void accumulate(const Run *r)
{
    const idx width = r->step, planes = r->y.planes;
    _Alignas(64) real patch[PATCH_TAPS * LOCAL_SAMPLES];
    load(&r->y, r->buffer, width, buffer_step(r));
    if (r->bias) accumulate_bias(r);
    for (idx p = 0; p < r->y.columns; p++)
        for (idx k = 0; k < r->length; k += PATCH_TAPS) {
            const idx taps = MIN(PATCH_TAPS, r->length - k);
            const idx ahead = lead_of(r, k);
            const real *x = r->ring + window_column(r, p) * width;
            unfold(patch, x, r->offsets + k, taps, r->y.samples, width);
            for (idx o = 0, height; o < planes; o += height) {
                height = tile_height(planes - o);
                real *w = r->weight + p * r->position_step + o * r->filter_step + k;
                const real *g = r->buffer + p * buffer_step(r) + o * width;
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
