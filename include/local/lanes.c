#include "local/lanes.h"

#include "simd/vec.h"

/* These block sizes keep the operand that is used again in L1. */
#define FORWARD_KC 80
#define FORWARD_PLANES 48
#define BACKWARD_WEIGHTS (256 * LINE)
#define PACKED_ELEMENTS (6 * LINE * LOCAL_SAMPLES)

/* The most weights that wait in L2 between their prefetch and their use. */
#define FARTHEST_LEAD (32 * LEAD)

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
 * columns overlaps the one before it, and fewer than LANES rows go through a padded copy.
 * A store adds each column's bias, unless that is NULL. */
INLINE void transpose_blocks(const int loading, real *data, idx sample_step, const idx samples,
                             idx columns, real *row, idx step, const real *bias, idx bias_step)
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
            if (bias)
                UNROLLED for (int j = 0; j < QUAD; j++) column[j] += bias[(x + j) * bias_step];
            vec_store_columns(block, whole ? sample_step : QUAD, column);
            if (!whole) copy_quads(data + x, sample_step, padded, QUAD, samples);
        }
    }
}

/* The same for fewer columns than a block has. */
INLINE void transpose_elements(const int loading, real *data, idx sample_step, idx samples,
                               idx columns, real *row, idx step, const real *bias, idx bias_step)
{
    for (idx x = 0; x < columns; x++, row += step) {
        if (loading) vec_store(row, (vec){0});
        UNROLLED for (int n = 0; n < LANES; n++) {
            if (n >= samples) break;
            if (loading)
                row[n] = data[n * sample_step + x];
            else
                data[n * sample_step + x] = bias ? row[n] + bias[x * bias_step] : row[n];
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

/* The steps between the planes and between the columns of an array. */
typedef struct { idx plane, column; } Steps;

INLINE Steps exchanged(Steps steps) { return (Steps){steps.column, steps.plane}; }

/* A channels-last strip is treated as a planar one whose planes and columns have changed places.
 * Planes that follow one another in all the arrays count as one. `biases` may be NULL. */
INLINE void transpose_strip(const int loading, Strip s, real *row, Steps in_row,
                            const real *biases, Steps in_bias)
{
    if (s.column_step != 1) {
        s = (Strip){s.data, s.samples, s.columns, s.planes, s.sample_step, s.column_step, 1};
        in_row = exchanged(in_row), in_bias = exchanged(in_bias);
    }
    if (s.plane_step == s.columns && in_row.plane == s.columns * in_row.column
        && in_bias.plane == s.columns * in_bias.column)
        s.columns *= s.planes, s.planes = 1;
    for (idx c = 0; c < s.planes; c++) {
        const real *bias = biases ? biases + c * in_bias.plane : 0;
        if (bias && s.planes > 1) prefetch_rows(bias + 2 * in_bias.plane, 0, 1, s.columns);
        for (idx n = 0; n < s.samples; n += LANES) {
            real *data = s.data + n * s.sample_step + c * s.plane_step;
            real *lanes = row + c * in_row.plane + n;
            const idx left = s.samples - n;
            if (s.planes > 1)
                prefetch_rows(data + s.plane_step, s.sample_step, MIN(left, LANES), s.columns);
#define TRANSPOSE(how, samples)                                                 \
    how(loading, data, s.sample_step, samples, s.columns, lanes, in_row.column, \
        bias, in_bias.column)
            if (s.columns < QUAD) TRANSPOSE(transpose_elements, left);
            else if (left >= LANES) TRANSPOSE(transpose_blocks, LANES);
            else TRANSPOSE(transpose_blocks, left);
        }
    }
}

NOINLINE void load_strip(const Strip *strip, real *row, Steps in_row)
{
    transpose_strip(1, *strip, row, in_row, 0, (Steps){0});
}

static void load(const Strip *strip, const RingRow *row)
{
    load_strip(strip, row->data + row->column * row->step, (Steps){row->plane_step, row->step});
}

NOINLINE void store_with_bias(const Strip *strip, const real *row, Steps in_row,
                              const real *biases, Steps in_bias)
{
    transpose_strip(0, *strip, (real *)row, in_row, biases, in_bias);
}

static void store(const Strip *strip, const RingRow *row)
{
    store_with_bias(strip, row->data + row->column * row->step, (Steps){row->plane_step, row->step},
                    0, (Steps){0});
}

/* The distance between positions in the buffer. A planar y is transposed a plane at a time, and the
 * extra line spreads such a plane over the cache. */
INLINE idx buffer_step(const Run *r)
{
    return r->y.planes * r->width + (r->y.column_step == 1 ? LINE : 0);
}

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

/* How many positions from this one on have whole windows, which lie one stride apart. Their
 * products go to the GEMM as such a batch, and so share its set-up. */
INLINE idx whole_windows(const Run *r, idx position)
{
    const idx room = r->right - r->kernel_width - window_column(r, position);
    return MIN(room / r->stride + 1, r->y.columns - position);
}

/* Their distance in the ring. A larger stride leaves one whole window, and might overflow. */
INLINE idx window_step(const Run *r) { return MIN(r->stride, r->right - r->left) * r->step; }

/* At a position, y (planes, samples) = bias + filters (planes, taps) * window (taps, samples). */
static void forward(const Run *r)
{
    const idx width = r->width, across = (width + GEMM_NR - 1) / GEMM_NR;
    idx most = MAX(FARTHEST_LEAD / r->length, 2 * GEMM_MR);
    if (r->length > FORWARD_KC) most = MIN(most, FORWARD_PLANES);
    const idx block = (even_part(r->y.planes, most) + GEMM_MR - 1) / GEMM_MR * GEMM_MR;
    Gemm gemm = plain_gemm(r->gemm, 0, width / LANES, 0);
    gemm.a_row = r->filter_step, gemm.c_row = width, gemm.c_lead = 0;
    gemm.a_batch = r->position_step, gemm.b_batch = window_step(r);
    gemm.c_batch = buffer_step(r), gemm.kc = FORWARD_KC;
    for (idx p = 0; p < r->y.columns; p += gemm.batch) {
        Run copy;
        const Run *window = clipped(r, p, &copy);
        gemm.batch = window == r && block >= r->y.planes ? whole_windows(r, p) : 1;
        gemm.depth = window->entries, gemm.b_steps = window->offsets;
        gemm.a_steps = window->entries == r->length ? 0 : window->taps;
        gemm.b = r->ring + window_column(r, p) * r->step;
        for (idx o = 0; o < r->y.planes; o += block) {
            gemm.rows = MIN(block, r->y.planes - o);
            gemm.a = r->weight + p * r->position_step + o * r->filter_step;
            gemm.c = r->buffer + p * buffer_step(r) + o * width;
            /* As many filters after these are prefetched, in memory order. */
            const idx weights = gemm.rows * r->filter_step;
            const idx steps = (gemm.rows + GEMM_MR - 1) / GEMM_MR * across * MAX(gemm.depth, 1);
            gemm.prefetch.start = (const char *)(gemm.a + MAX(weights, LEAD));
            gemm.prefetch.per_step = (weights * (idx)sizeof(real) + steps - 1) / steps;
            r->gemm->multiply(&gemm);
        }
    }
    store_with_bias(&r->y, r->buffer, (Steps){width, buffer_step(r)}, r->bias,
                    (Steps){r->bias_plane, r->bias_column});
}

/* At a position, window (taps, samples) += filters' (taps, planes) * y (planes, samples). */
static void backward(const Run *r)
{
    const idx width = r->width, planes = r->y.planes;
    const idx most = MIN(MAX(BACKWARD_WEIGHTS / r->filter_step, LOCAL_PLANES), 3 * LOCAL_PLANES);
    const idx block = even_part(planes, most);
    const idx ahead = MAX(block, LEAD / r->filter_step) * r->filter_step;
    const idx across = (width + GEMM_NR - 1) / GEMM_NR;
    Gemm gemm = plain_gemm(r->gemm, 0, width / LANES, 0);
    gemm.a_step = r->filter_step, gemm.b_step = width, gemm.accumulate = 1, gemm.c_lead = 0;
    gemm.a_batch = r->position_step, gemm.b_batch = buffer_step(r);
    gemm.c_batch = window_step(r), gemm.prefetch.per_step = r->filter_step * sizeof(real);
    load_strip(&r->y, r->buffer, (Steps){width, buffer_step(r)});
    for (idx p = 0; p < r->y.columns; p += gemm.batch) {
        Run copy;
        const Run *window = clipped(r, p, &copy);
        gemm.batch = window == r && block >= planes ? whole_windows(r, p) : 1;
        gemm.rows = window->entries, gemm.a_rows = window->taps, gemm.c_rows = window->offsets;
        gemm.c = r->ring + window_column(r, p) * r->step;
        /* Each tile prefetches its share of the taps of every filter in a later block. */
        const idx tiles = MAX(gemm.rows / GEMM_MR, 1) * across;
        const idx share = (r->length * (idx)sizeof(real) + tiles - 1) / tiles;
        for (idx o = 0; o < planes; o += block) {
            gemm.depth = MIN(block, planes - o);
            gemm.a = r->weight + p * r->position_step + o * r->filter_step;
            gemm.b = r->buffer + p * buffer_step(r) + o * width;
            gemm.prefetch.start = (const char *)(gemm.a + ahead);
            gemm.prefetch.per_tile = share - gemm.depth * gemm.prefetch.per_step;
            r->gemm->multiply(&gemm);
        }
    }
}

/* Packs `taps` taps of a window as (panel, sample, tap), and lists where each vector of them lies.
 * The last vector overlaps the one before it, if there is one. */
INLINE void pack_window(real *panels, Indirection *table, const real *x, const idx *offsets,
                        idx taps, idx samples, idx width)
{
    for (idx k = 0; k < taps; k += LANES) {
        const idx first = MAX(MIN(k, taps - LANES), 0);
        idx at[LANES];
        UNROLLED for (int j = 0; j < LANES; j++) at[j] = offsets[first + j];
        real *to = panels + k / GEMM_NR * GEMM_NR * width + k % GEMM_NR;
        *table++ = (Indirection){to - panels, first, k - first};
        for (idx n = 0; n < samples; n += QUAD) {
            vec row[QUAD];
            UNROLLED for (int i = 0; i < QUAD; i++) row[i] = vec_gather_quads(x + n, at + i);
            vec_transpose_quads(row);
            UNROLLED for (int i = 0; i < QUAD; i++) vec_store(to + (n + i) * GEMM_NR, row[i]);
        }
    }
}

/* The lanes past the last sample hold zeros. */
INLINE void accumulate_bias(const Run *r)
{
    for (idx o = 0; o < r->y.planes; o++)
        for (idx p = 0; p < r->y.columns; p++) {
            const real *g = r->buffer + p * buffer_step(r) + o * r->width;
            vec sum = vec_load(g);
            for (idx n = LANES; n < r->width; n += LANES) sum += vec_load(g + n);
            r->bias[o * r->bias_plane + p * r->bias_column] += r->scale * vec_sum(sum);
        }
}

/* How far ahead of the block at tap k to prefetch: a position, or a block if that is too far. */
INLINE idx lead_of(const Run *r, idx k, idx block)
{
    if (r->position_step <= FARTHEST_LEAD) return MAX(r->position_step, LEAD);
    return k + block < r->length ? block : r->position_step - k;
}

/* At a position, filters (planes, taps) += scale y (planes, samples) window' (samples, taps). */
static void accumulate(const Run *r)
{
    const idx width = r->width, block = PACKED_ELEMENTS / GEMM_NR / width * GEMM_NR;
    _Alignas(64) real panels[PACKED_ELEMENTS];
    Indirection table[PACKED_ELEMENTS / LANES / LANES];
    Gemm gemm = plain_gemm(r->gemm, r->y.planes, 0, r->y.samples);
    gemm.a_row = width, gemm.b = panels, gemm.b_step = GEMM_NR, gemm.indirection = table;
    gemm.c_row = r->filter_step, gemm.accumulate = 1, gemm.scale = r->scale;
    load_strip(&r->y, r->buffer, (Steps){width, buffer_step(r)});
    if (r->bias) accumulate_bias(r);
    for (idx p = 0; p < r->y.columns; p++)
        for (idx k = 0; k < r->length; k += block) {
            const idx taps = MIN(block, r->length - k);
            const real *x = r->ring + window_column(r, p) * r->step;
            pack_window(panels, table, x, r->offsets + k, taps, r->y.samples, width);
            gemm.vectors = (taps + LANES - 1) / LANES, gemm.missing = MAX(LANES - taps, 0);
            gemm.a = r->buffer + p * buffer_step(r);
            gemm.c = r->weight + p * r->position_step + k, gemm.c_lead = lead_of(r, k, block);
            r->gemm->multiply(&gemm);
        }
}

KERNELS(LocalKernels, local_lanes_kernels) = {LANES, load, store, forward, backward, accumulate};
