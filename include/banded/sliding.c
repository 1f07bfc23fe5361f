/* A tile is up to SLIDING_TILE neighbouring outputs of one vector of channels. For each row of the
 * kernel, its taps wait in registers while every input is loaded once and added to all the sums
 * that use it. A 5x5 window so takes 17 loads for 40 multiply-adds. */
#include "banded/sliding.h"

#include <math.h>

#include "gemm/epilogue.h"

/* A narrow tile wastes fewer sums on rows such as those of 7, 14 and 28 pixels. */
enum { TILE = SLIDING_TILE, NARROW_TILE = TILE - 1, WIDEST_KERNEL = 7 };

/* A row that has no function of its own goes in runs of so many taps. */
enum { LONG_RUN = 4 };

/* The inputs of a 5x5 or 7x7 tile fit L1 for this many vectors of channels. */
enum { TALL_WINDOW_VECTORS = 256 / sizeof(vec) };

/* Adds a row of the kernel. `x` is the tile's first input, and bit j of `inside` tells whether its
 * input j is in the image. */
INLINE void add_row(const int tile, const int kernel, const int stride, TileSums sum, const real *x,
                    idx pixel, const real *weight, const unsigned inside)
{
    vec tap[WIDEST_KERNEL];
    UNROLLED for (int k = 0; k < kernel; k++) tap[k] = vec_held(vec_load(weight + k * LANES));
    UNROLLED for (int j = 0; j < (tile - 1) * stride + kernel; j++, x += pixel) {
        OPAQUE(x);
        if (!__builtin_expect(inside >> j & 1, 1)) continue;
        const vec value = vec_held(vec_load(x));
        UNROLLED for (int i = 0; i < tile; i++)
            if (j - i * stride >= 0 && j - i * stride < kernel)
                sum[i][0] = vec_fma(value, tap[j - i * stride], sum[i][0]);
    }
}

/* The bits that `add_row` takes, for a tile whose first input lies in this column. */
INLINE unsigned inputs_inside(idx column, idx size)
{
    return ~0u << MIN(MAX(-column, 0), 31) & ~(~0u << MIN(MAX(size - column, 0), 31));
}

/* Adds taps k and on of a row at stride 1, in as many whole runs of `taps` as there are. Returns
 * the first tap that is left. */
INLINE idx add_runs(const int taps, const int checks, TileSums sum, const SlidingBand *b,
                    const real *x, const real *weight, idx column, idx k)
{
    const unsigned all = ~(~0u << (TILE + taps - 1));
    const idx pixel = b->input_pixel;
    for (; k + taps <= b->kernel; k += taps) {
        const unsigned inside = checks ? inputs_inside(column + k, b->size) & all : all;
        const real *from = x + k * pixel;
        if (inside == all) add_row(TILE, taps, 1, sum, from, pixel, weight + k * LANES, all);
        else if (inside) add_row(TILE, taps, 1, sum, from, pixel, weight + k * LANES, inside);
    }
    return k;
}

/* A row of any length at stride 1. `x` lies in this column. */
INLINE void add_long_row(const int checks, TileSums sum, const SlidingBand *b, const real *x,
                         const real *weight, idx column)
{
    const idx done = add_runs(LONG_RUN, checks, sum, b, x, weight, column, 0);
    add_runs(1, checks, sum, b, x, weight, column, done);
}

INLINE vec greater_or_nan(vec x, vec best) { return (vec)((ivec)vec_max(x, best) | (x != x)); }

/* The same for any window, with a load for each term. `x` lies in this column. */
INLINE void add_any_row(const idx n, const int pools, const int checks, TileSums sum,
                        const SlidingBand *b, const real *x, const real *weight, idx column)
{
    const idx stride = b->stride, step = stride * b->input_pixel, size = b->size;
    for (idx k = 0; k < b->kernel; k++, column += b->dilation) {
        const vec tap = pools ? (vec){0} : vec_load(weight + k * LANES);
        const real *at = x + k * b->dilation * b->input_pixel;
        UNROLLED for (int i = 0; i < TILE; i++, at += step) {
            OPAQUE(at);
            if (checks && (uint64_t)(column + i * stride) >= (uint64_t)size) continue;
            const vec value = vec_load_some(at, n);
            sum[i][0] = pools ? greater_or_nan(value, sum[i][0]) : vec_fma(value, tap, sum[i][0]);
        }
    }
}

/* Stores the first `count` sums of a tile, or all of them if that is more. */
INLINE void store_sums(const int tile, const idx n, TileSums sum, real *to, idx pixel, idx count)
{
    if (!RARELY(count < tile)) {
        UNROLLED for (int i = 0; i < tile; i++, to += pixel) {
            OPAQUE(to);
            vec_store_some(to, sum[i][0], n);
        }
        return;
    }
    UNROLLED for (int i = 0; i < tile - 1; i++, to += pixel) {
        OPAQUE(to);
        if (i < count) vec_store_some(to, sum[i][0], n);
    }
}

/* Does the tiles that start at output (y, x), for vectors [first, stop) of n channels each. A
 * `kernel` of 0 stands for any length, and needs a `tile` of TILE. With a `stride` of 0 too, it
 * stands for any window. */
INLINE void slide_tiles(const int tile, const int kernel, const int stride, const int pools,
                        const idx n, const SlidingBand *b, idx y, idx x, idx first, idx stop)
{
    const idx pixel = b->input_pixel, column = b->first + x * b->stride, count = b->columns - x;
    const idx span = (tile - 1) * b->stride + (b->kernel - 1) * b->dilation + 1;
    const int whole = column >= 0 && column + span <= b->size;
    const unsigned inside = inputs_inside(column, b->size);

    /* A loop over so few rows would cost a 3x3 window a tenth of its time. */
    const idx height = b->kernel_rows, *rows = b->input_rows + y * height;
    const int unrolls = kernel == 3 && height == 3 && (rows[0] | rows[1] | rows[2]) >= 0;
    const idx three[] = {rows[0], unrolls ? rows[1] : 0, unrolls ? rows[2] : 0};

    const idx weight_row = pools ? 0 : (kernel ? kernel : b->kernel) * LANES;
    const real *weight = b->weight + first * height * weight_row;
    const real *input = b->input + column * pixel + first * LANES;
    real *output = b->output + b->output_rows[y] + x * b->output_pixel + first * LANES;
    for (idx v = first; v < stop; v++, input += LANES, output += LANES) {
        TileSums sum;
        const vec initial = b->initial ? vec_load_some(b->initial + v * LANES, n)
                                       : vec_splat(pools ? -INFINITY : 0);
        UNROLLED for (int i = 0; i < tile; i++) sum[i][0] = initial;
#define EACH_KERNEL_ROW for (idx r = 0; r < height; r++, weight += weight_row) if (rows[r] >= 0)
        if (!RARELY(!(unrolls && whole))) {
            UNROLLED for (int r = 0; r < 3; r++, weight += weight_row)
                add_row(tile, kernel, stride, sum, input + three[r], pixel, weight, ~0u);
        } else if (kernel && whole) {
            EACH_KERNEL_ROW add_row(tile, kernel, stride, sum, input + rows[r], pixel, weight, ~0u);
        } else if (kernel) {
            EACH_KERNEL_ROW {
                unsigned bits = inside;
                OPAQUE(bits);
                add_row(tile, kernel, stride, sum, input + rows[r], pixel, weight, bits);
            }
        } else if (stride && whole) {
            EACH_KERNEL_ROW add_long_row(0, sum, b, input + rows[r], weight, column);
        } else if (stride) {
            EACH_KERNEL_ROW add_long_row(1, sum, b, input + rows[r], weight, column);
        } else if (whole) {
            EACH_KERNEL_ROW add_any_row(n, pools, 0, sum, b, input + rows[r], weight, column);
        } else {
            EACH_KERNEL_ROW add_any_row(n, pools, 1, sum, b, input + rows[r], weight, column);
        }
        OPAQUE(b);
        apply_early_steps_by(1, tile, 1, n, sum, &b->epilogue, 0, v * LANES, &(Indirection){0});
        store_sums(tile, n, sum, output, b->output_pixel, count);
    }
}

/* The tiles go down the band first, so that the rows that they share are in L1. */
INLINE void slide_vectors(const int tile, const int kernel, const int stride, const int pools,
                          const idx n, const SlidingBand *b, idx first, idx stop)
{
    for (idx x = 0; x < b->columns; x += tile)
        for (idx y = 0; y < b->rows; y++)
            slide_tiles(tile, kernel, stride, pools, n, b, y, x, first, stop);
}

/* Each window has a function of its own, so that registers are allocated for it alone. */
#define SLIDER(tile, kernel, stride)                                                               \
    NOINLINE void slide_##kernel##_by_##stride##_##tile(const SlidingBand *b, idx first, idx stop) \
    {                                                                                              \
        slide_vectors(tile, kernel, stride, 0, LANES, b, first, stop);                             \
    }
#define WINDOWS(f)                                                        \
    f(TILE, 3, 1) f(TILE, 3, 2) f(TILE, 5, 1) f(TILE, 5, 2) f(TILE, 7, 1) \
    f(NARROW_TILE, 3, 1) f(NARROW_TILE, 5, 1) f(NARROW_TILE, 7, 1)
WINDOWS(SLIDER)
SLIDER(TILE, 0, 1)
SLIDER(TILE, 0, 0)

NOINLINE void slide_maxima(const SlidingBand *b, idx vectors, idx rest)
{
    if (rest) slide_vectors(TILE, 0, 0, 1, rest, b, 0, 1);
    else slide_vectors(TILE, 0, 0, 1, LANES, b, 0, vectors);
}

NOINLINE void slide_sums(const SlidingBand *b, idx vectors, idx rest)
{
    void (*slider)(const SlidingBand *, idx, idx) = slide_0_by_0_TILE;
    const idx tiles = (b->columns + TILE - 1) / TILE;
#define CHOOSE(tile, k, s)                                              \
    if (b->kernel == k && b->stride == s && tiles * tile >= b->columns) \
        slider = slide_##k##_by_##s##_##tile;
    if (b->dilation == 1) {
        if (b->stride == 1) slider = slide_0_by_1_TILE;
        WINDOWS(CHOOSE)
    }
    const idx block = b->kernel_rows > 3 ? TALL_WINDOW_VECTORS : vectors;
    for (idx v = 0; v < vectors; v += block) slider(b, v, MIN(v + block, vectors));
    if (rest) slide_vectors(TILE, 0, 0, 0, rest, b, 0, 1);
}

static void slide(const SlidingBand *b)
{
    (b->weight ? slide_sums : slide_maxima)(b, b->channels / LANES, b->channels % LANES);
    for (idx y = 0; has_late_steps(&b->epilogue) && y < b->rows; y++)
        apply_late_steps(&b->epilogue,
                         &(ResultStrip){.y = b->output + b->output_rows[y], .rows = b->columns,
                                        .y_row = b->output_pixel, .columns = b->channels});
}

static void copy_pixels(real *to, idx to_pixel, const real *from, idx from_pixel, idx pixels,
                        idx channels, const real *gate)
{
    const idx whole = channels / LANES * LANES, rest = channels - whole;
    for (idx x = 0; x < pixels; x++, to += to_pixel, from += from_pixel) {
        for (idx c = 0; c < whole; c += LANES)
            vec_store(to + c, gate ? vec_load(from + c) * vec_load(gate + c) : vec_load(from + c));
        if (rest) {
            vec last = vec_load_first(from + whole, rest);
            if (gate) last *= vec_load_first(gate + whole, rest);
            vec_store_first(to + whole, last, rest);
        }
    }
}

KERNELS(SlidingKernels, sliding_kernels) = {slide, copy_pixels};
