#include "local/patches.h"
#include "simd/squares.h"

/* A micro-kernel's tile is up to this many filters by samples, or samples by filters. */
#define LONG_SIDE 4
#define SHORT_SIDE 3

typedef ireal iquad __attribute__((vector_size(16)));
typedef ireal ioctet __attribute__((vector_size(32)));

/* A longer dot product is summed in parts, which keeps float32 accurate. */
#define SEGMENT (256 * LANES)

INLINE void copy_strip(const int loading, const Strip s, const RingRow row)
{
    for (idx n = 0; n < s.samples; n++)
        for (idx c = 0; c < s.planes; c++) {
            real *data = s.data + n * s.sample_step + c * s.plane_step;
            real *held = row.data + c * row.plane_step + n * row.step + row.column;
            if (s.column_step == 1 && s.columns >= LANES)
                for (idx next = 0; next < s.columns; next += LANES) {
                    const idx x = MIN(next, s.columns - LANES);
                    vec_store((loading ? held : data) + x, vec_load((loading ? data : held) + x));
                }
            else if (loading)
                for (idx x = 0; x < s.columns; x++) held[x] = data[x * s.column_step];
            else
                for (idx x = 0; x < s.columns; x++) data[x * s.column_step] = held[x];
        }
}

static void load(const Strip *strip, const RingRow *row) { copy_strip(1, *strip, *row); }
static void store(const Strip *strip, const RingRow *row) { copy_strip(0, *strip, *row); }

/* A *patch* is one window of one sample, in the order of a filter. */
INLINE idx patch_step(const Run *r) { return (r->length + LOCAL_SLACK) / LANES * LANES; }

INLINE real *patch_of(const Run *r, idx position, idx sample)
{
    return r->buffer + (position * r->y.samples + sample) * patch_step(r);
}

/* What holds a row of the kernel. The smaller it is, the fewer cache lines it straddles. */
typedef enum { ONE_QUAD, TWO_QUADS, ONE_VECTOR, MANY_VECTORS } RowSize;

/* The rows are copied with some excess, which the next one overwrites. */
INLINE void im2col_rows(const RowSize size, const Run r)
{
    for (idx n = 0; n < r.y.samples; n++)
        for (idx p = 0; p < r.y.columns; p++) {
            const real *x = r.ring + n * r.step + window_column(&r, p);
            real *to = patch_of(&r, p, n);
            for (idx e = 0; e < r.entries; e++, to += r.kernel_width) {
                const real *from = x + r.offsets[e];
                if (size == ONE_QUAD) *(unaligned_quad *)to = *(const unaligned_quad *)from;
                else if (size == TWO_QUADS) *(unaligned_octet *)to = *(const unaligned_octet *)from;
                else vec_store(to, vec_load(from));
                for (idx j = LANES; size == MANY_VECTORS && j < r.kernel_width; j += LANES) {
                    vec_store(to + j, vec_load(from + j));
                    __asm__(""); /* keeps the compiler from calling memcpy */
                }
            }
            vec_store(to, (vec){0});
        }
}

/* Adds the patches to the ring. The lanes past the kernel's row add zero. */
INLINE void col2im_rows(const RowSize size, const Run r)
{
    const idx whole = size == MANY_VECTORS ? (r.kernel_width - 1) / LANES * LANES : 0;
    const union { ivec all; iquad first; ioctet two; } kept = {
        (ivec)(LANE_NUMBERS < (ireal)(r.kernel_width - whole))};
    for (idx p = 0; p < r.y.columns; p++)
        for (idx n = 0; n < r.y.samples; n++) {
            real *x = r.ring + n * r.step + window_column(&r, p);
            const real *patch = patch_of(&r, p, n);
            for (idx e = 0; e < r.entries; e++) {
                real *to = x + r.offsets[e];
                const real *from = patch + r.taps[e];
                if (size == ONE_QUAD) {
                    const quad row = *(const unaligned_quad *)from;
                    *(unaligned_quad *)to += (quad)((iquad)row & kept.first);
                    continue;
                }
                if (size == TWO_QUADS) {
                    const unaligned_octet row = *(const unaligned_octet *)from;
                    *(unaligned_octet *)to += (unaligned_octet)((ioctet)row & kept.two);
                    continue;
                }
                for (idx j = 0; j < whole; j += LANES)
                    vec_store(to + j, vec_load(to + j) + vec_load(from + j));
                const vec rest = (vec)((ivec)vec_load(from + whole) & kept.all);
                vec_store(to + whole, vec_load(to + whole) + rest);
            }
        }
}

#define WITH_ROW_SIZE(rows, r)                                              \
    if (r->kernel_width <= QUAD) rows(ONE_QUAD, *r);                        \
    else if (QUADS > 2 && r->kernel_width <= 2 * QUAD) rows(TWO_QUADS, *r); \
    else if (r->kernel_width <= LANES) rows(ONE_VECTOR, *r);                \
    else rows(MANY_VECTORS, *r)

NOINLINE void im2col(const Run *r) { WITH_ROW_SIZE(im2col_rows, r); }
NOINLINE void col2im(const Run *r) { WITH_ROW_SIZE(col2im_rows, r); }

/* The height of the next tile when `left` remain: four is better cut in halves. */
INLINE int short_side(idx left) { return left == 4 ? 2 : (int)MIN(left, SHORT_SIDE); }

/* Runs `step(count)`, a macro, with a count of at most SHORT_SIDE as a constant. */
#define WITH_SHORT_SIDE(count, step) \
    switch (count) {                 \
    case 1: step(1); break;          \
    case 2: step(2); break;          \
    default: step(3);                \
    }

/* One side of a tile: `count` rows that lie `step` apart, and whose values lie y_step apart in
 * y. */
typedef struct {
    real *first;
    idx count, step, y_step;
} TileRows;

/* Tile t of a position takes filters t, t + tiles, t + 2 * tiles and so on, so that each row of
 * the tiles reads one long stretch of memory. The first `tallest` tiles have one row more. */
typedef struct {
    idx tiles, tallest, height;
    idx ahead; /* from a weight to the one to prefetch */
} FilterStreams;

INLINE FilterStreams streams_of(const Run *r, idx side)
{
    const idx tiles = (r->y.planes + side - 1) / side, position = r->y.planes * r->length;
    /* Short stretches look ahead to a later position, and long ones within themselves. */
    idx ahead = 8 * LINE;
    if (position <= 8 * LEAD)
        ahead = (LEAD / position + 1) * r->position_step;
    else if (r->length < r->filter_step)
        ahead = (ahead / r->length + 1) * r->filter_step;
    return (FilterStreams){tiles, r->y.planes % tiles, r->y.planes / tiles, ahead};
}

INLINE TileRows filters_of(const Run *r, FilterStreams s, idx position, idx tile)
{
    return (TileRows){r->weight + position * r->position_step + tile * r->filter_step,
                      s.height + (tile < s.tallest), s.tiles * r->filter_step,
                      s.tiles * r->y.plane_step};
}

/* Element i is the sum of the lanes of v[i]. It uses v up. */
INLINE quad sums_of(vec v[QUAD])
{
    vec_transpose_quads(v);
    return vec_fold(QUAD == 2 ? v[0] + v[1] : (v[0] + v[QUAD / 2]) + (v[1] + v[QUAD - 1]));
}

/* The dot products of patch n and filter i over [k, stop). Zeros follow a patch. */
INLINE void dot_tile(const int samples, quad result[SHORT_SIDE][LONG_SIDE / QUAD],
                     TileRows filters, const real *patch, idx step, idx k, idx stop, idx ahead)
{
    const real *w[LONG_SIDE];
    UNROLLED for (int i = 0; i < LONG_SIDE; i++)
        w[i] = filters.first + (i < filters.count ? i * filters.step : 0);
    vec sum[SHORT_SIDE][LONG_SIDE] = {{{0}}}, x[SHORT_SIDE];
    for (; k + LANES <= stop; k += LANES) {
        UNROLLED for (int n = 0; n < samples; n++) x[n] = vec_load(patch + n * step + k);
        UNROLLED for (int i = 0; i < LONG_SIDE; i++) {
            __builtin_prefetch(w[i] + k + ahead);
            const vec v = vec_load(w[i] + k);
            UNROLLED for (int n = 0; n < samples; n++) sum[n][i] = vec_fma(v, x[n], sum[n][i]);
        }
    }
    if (k < stop)
        UNROLLED for (int i = 0; i < LONG_SIDE; i++) {
            const vec v = vec_load_first(w[i] + k, stop - k);
            UNROLLED for (int n = 0; n < samples; n++)
                sum[n][i] = vec_fma(v, vec_load(patch + n * step + k), sum[n][i]);
        }
    UNROLLED for (int n = 0; n < samples; n++)
        UNROLLED for (int i = 0; i < LONG_SIDE; i += QUAD)
            result[n][i / QUAD] = sums_of(sum[n] + i);
}

/* y(n, i) = bias(i) + the dot product of patch n and filter i. */
INLINE void forward_tile(const int samples, const int in_parts, const Run *r, real *y,
                         const real *bias, idx bias_step, TileRows filters, const real *patch,
                         idx ahead)
{
    quad sum[SHORT_SIDE][LONG_SIDE / QUAD];
    double total[SHORT_SIDE][LONG_SIDE] = {{0}};
    idx k = 0;
    do {
        const idx stop = in_parts ? MIN(k + SEGMENT, r->length) : r->length;
        dot_tile(samples, sum, filters, patch, patch_step(r), k, stop, ahead);
        UNROLLED for (int n = 0; n < samples; n++)
            UNROLLED for (int i = 0; i < LONG_SIDE; i++) total[n][i] += sum[n][i / QUAD][i % QUAD];
        k = stop;
    } while (in_parts && k < r->length);

    UNROLLED for (int i = 0; i < LONG_SIDE; i++) {
        if (i >= filters.count) break;
        const real start = bias[i * bias_step];
        UNROLLED for (int n = 0; n < samples; n++)
            y[n * r->y.sample_step + i * filters.y_step] =
                start + (in_parts ? (real)total[n][i] : sum[n][i / QUAD][i % QUAD]);
    }
}

INLINE void forward_with(const int in_parts, const Run r)
{
    const FilterStreams streams = streams_of(&r, LONG_SIDE);
    for (idx p = 0; p < r.y.columns; p++)
        for (idx tile = 0; tile < streams.tiles; tile++) {
            const TileRows filters = filters_of(&r, streams, p, tile);
            const idx at = tile * r.y.plane_step + p * r.y.column_step;
            const real *bias = r.bias + tile * r.bias_plane + p * r.bias_column;
            for (idx n = 0, count; n < r.y.samples; n += count) {
                real *y = r.y.data + n * r.y.sample_step + at;
                count = short_side(r.y.samples - n);
#define STEP(samples)                                                                   \
    forward_tile(samples, in_parts, &r, y, bias, streams.tiles * r.bias_plane, filters, \
                 patch_of(&r, p, n), streams.ahead)
                WITH_SHORT_SIDE(count, STEP)
#undef STEP
            }
        }
}

static void forward(const Run *r)
{
    im2col(r);
    if (r->length > SEGMENT)
        forward_with(1, *r);
    else
        forward_with(0, *r);
}

/* One vector of update_tile, of which `valid` lanes lie inside the filters. */
INLINE void update_vector(const int to_filters, const int targets, const int sources,
                          vec factor[SHORT_SIDE][LONG_SIDE], real *to, idx to_step,
                          const real *from, idx from_step, const idx valid)
{
    const int partial = valid < LANES;
    vec sum[SHORT_SIDE];
    UNROLLED for (int t = 0; t < targets; t++)
        sum[t] = partial && to_filters ? vec_load_first(to + t * to_step, valid)
                                       : vec_load(to + t * to_step);
    UNROLLED for (int s = 0; s < sources; s++) {
        const real *source = from + s * from_step;
        const vec v = partial && !to_filters ? vec_load_first(source, valid) : vec_load(source);
        UNROLLED for (int t = 0; t < targets; t++) sum[t] = vec_fma(factor[t][s], v, sum[t]);
    }
    UNROLLED for (int t = 0; t < targets; t++)
        vec_store_first(to + t * to_step, sum[t], to_filters ? valid : LANES);
}

/* to[t] += the sum over s of g(t, s) * from[s], times the scale if `to` is the filters. */
INLINE void update_tile(const int to_filters, const int targets, const int sources, const Run *r,
                        TileRows to, TileRows from, const real *g, idx ahead)
{
    vec factor[SHORT_SIDE][LONG_SIDE];
    UNROLLED for (int t = 0; t < targets; t++)
        UNROLLED for (int s = 0; s < sources; s++) {
            const real value = g[t * to.y_step + s * from.y_step];
            factor[t][s] = vec_splat(to_filters ? r->scale * value : value);
        }
    const int filters = to_filters ? targets : sources;
    const real *next = (to_filters ? to.first : from.first) + ahead;
    idx k = 0;
    for (; k + LANES <= r->length; k += LANES) {
        UNROLLED for (int i = 0; i < filters; i++)
            __builtin_prefetch(next + i * (to_filters ? to.step : from.step) + k);
        update_vector(to_filters, targets, sources, factor, to.first + k, to.step, from.first + k,
                      from.step, LANES);
    }
    if (k < r->length)
        update_vector(to_filters, targets, sources, factor, to.first + k, to.step, from.first + k,
                      from.step, (r->length - k) & (LANES - 1));
}

/* Adds to each row of `to` every row of `from` times its factor. One of them is a position's
 * filters, which are walked once, and the other its patches. */
INLINE void update_rows(const int to_filters, const Run *r)
{
    const FilterStreams streams = streams_of(r, to_filters ? SHORT_SIDE : LONG_SIDE);
    for (idx p = 0; p < r->y.columns; p++)
        for (idx tile = 0; tile < streams.tiles; tile++) {
            const TileRows filters = filters_of(r, streams, p, tile);
            for (idx n = 0, samples; n < r->y.samples; n += samples) {
                const idx left = r->y.samples - n;
                samples = to_filters ? MIN(LONG_SIDE, left) : short_side(left);
                const TileRows patches = {patch_of(r, p, n), samples, patch_step(r),
                                          r->y.sample_step};
                const TileRows to = to_filters ? filters : patches;
                const TileRows from = to_filters ? patches : filters;
                const real *g = r->y.data + n * r->y.sample_step + tile * r->y.plane_step
                                + p * r->y.column_step;
#define TILE(targets, sources) \
    update_tile(to_filters, targets, sources, r, to, from, g, streams.ahead)
#define STEP(targets)                 \
    switch (from.count) {             \
    case 1: TILE(targets, 1); break;  \
    case 2: TILE(targets, 2); break;  \
    case 3: TILE(targets, 3); break;  \
    default: TILE(targets, 4);        \
    }
                WITH_SHORT_SIDE(to.count, STEP)
#undef STEP
#undef TILE
            }
        }
}

static void backward(const Run *given)
{
    const Run r = *given;
    memset(r.buffer, 0, r.y.columns * r.y.samples * patch_step(&r) * sizeof(real));
    update_rows(0, &r);
    col2im(given);
}

/* Adds to `count` neighbouring biases their gradients, which are neighbours too. */
INLINE void add_to_biases(const Run *r, real *bias, const real *g, idx count)
{
    for (idx i = 0; i < count; i += LANES) {
        const idx valid = MIN(LANES, count - i);
        vec sum = {0};
        for (idx n = 0; n < r->y.samples; n++)
            sum += vec_load_first(g + n * r->y.sample_step + i, valid);
        sum = vec_fma(sum, vec_splat(r->scale), vec_load_first(bias + i, valid));
        vec_store_first(bias + i, sum, valid);
    }
}

static void accumulate(const Run *given)
{
    const Run r = *given;
    im2col(given);
    update_rows(1, &r);
    if (!r.bias) return;
    const idx columns = r.y.column_step == 1 && r.bias_column == 1 ? r.y.columns : 1;
    const idx planes = columns == 1 && r.y.plane_step == 1 && r.bias_plane == 1 ? r.y.planes : 1;
    for (idx o = 0; o < r.y.planes; o += planes)
        for (idx p = 0; p < r.y.columns; p += columns)
            add_to_biases(&r, r.bias + o * r.bias_plane + p * r.bias_column,
                          r.y.data + o * r.y.plane_step + p * r.y.column_step, planes * columns);
}

KERNELS(LocalKernels, local_patches_kernels) = {LANES, load, store, forward, backward, accumulate};
