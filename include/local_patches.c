#include "local_patches.h"
#include "vec.h"

/* How many filters are read side by side, and how far ahead each is prefetched. */
#define STREAMS 4
#define AHEAD (2048 / (idx)sizeof(real))

/* A dot product joins a double total after this many terms, which keeps float32 accurate. */
#define SEGMENT (128 * LANES)

typedef double totals __attribute__((vector_size(QUAD * sizeof(double))));

static void load(const Strip *s, real *row, idx plane_step, idx step)
{
    for (idx n = 0; n < s->samples; n++)
        for (idx c = 0; c < s->planes; c++)
            memcpy(row + c * plane_step + n * step, s->data + n * s->sample_step + c * s->plane_step,
                   s->columns * sizeof(real));
}

static void store(const Strip *s, const real *row, idx plane_step, idx step)
{
    for (idx n = 0; n < s->samples; n++)
        for (idx c = 0; c < s->planes; c++)
            memcpy(s->data + n * s->sample_step + c * s->plane_step, row + c * plane_step + n * step,
                   s->columns * sizeof(real));
}

INLINE idx patch_step(const Run *r) { return (r->length + LOCAL_SLACK) / LANES * LANES; }

INLINE real *patch_of(const Run *r, idx position, idx sample)
{
    return r->buffer + (position * r->y.samples + sample) * patch_step(r);
}

/* Rows of the kernel are copied in whole vectors, and each overwrites the last one's excess. */
INLINE void unfold_window(const int wide, real *to, const real *x, const idx *offsets, idx entries,
                          idx kernel_width)
{
    for (idx e = 0; e < entries; e++, to += kernel_width) {
        const real *from = x + offsets[e];
        vec_store(to, vec_load(from));
        for (idx j = LANES; wide && j < kernel_width; j += LANES) {
            vec_store(to + j, vec_load(from + j));
            __asm__(""); /* keeps the compiler from calling memcpy */
        }
    }
    vec_store(to, (vec){0});
}

static void unfold(const Run *given)
{
    const Run r = *given;
    for (idx n = 0; n < r.y.samples; n++)
        for (idx p = 0; p < r.y.columns; p++) {
            const real *x = r.ring + n * r.step + window_column(&r, p);
            if (r.kernel_width > LANES)
                unfold_window(1, patch_of(&r, p, n), x, r.offsets, r.entries, r.kernel_width);
            else
                unfold_window(0, patch_of(&r, p, n), x, r.offsets, r.entries, r.kernel_width);
        }
}

/* Adds the patches to the ring. A vector's lanes past the kernel's row add zero. */
static void fold(const Run *given)
{
    const Run r = *given;
    const idx whole = (r.kernel_width - 1) / LANES * LANES;
    const ivec kept = (ivec)(LANE_NUMBERS < (ireal)(r.kernel_width - whole));
    for (idx p = 0; p < r.y.columns; p++)
        for (idx n = 0; n < r.y.samples; n++) {
            real *x = r.ring + n * r.step + window_column(&r, p);
            const real *patch = patch_of(&r, p, n);
            for (idx e = 0; e < r.entries; e++) {
                real *to = x + r.offsets[e];
                const real *from = patch + r.taps[e];
                for (idx j = 0; j < whole; j += LANES)
                    vec_store(to + j, vec_load(to + j) + vec_load(from + j));
                const vec rest = (vec)((ivec)vec_load(from + whole) & kept);
                vec_store(to + whole, vec_load(to + whole) + rest);
            }
        }
}

/* result[i] = the dot product of w[i] + at_w and x[i] + at_x. Zeros follow each x. */
INLINE void dot_products(quad result[STREAMS / QUAD], const real *const w[STREAMS], idx at_w,
                         const real *const x[STREAMS], idx at_x, idx length, idx ahead)
{
    totals total[STREAMS / QUAD] = {{0}};
    idx k = 0;
    do {
        const idx stop = MIN(k + SEGMENT, length);
        vec sum[STREAMS] = {{0}};
        for (; k + LANES <= stop; k += LANES)
            UNROLLED for (int i = 0; i < STREAMS; i++) {
                __builtin_prefetch(w[i] + at_w + k + ahead);
                sum[i] = vec_fma(vec_load(w[i] + at_w + k), vec_load(x[i] + at_x + k), sum[i]);
            }
        if (k < stop)
            UNROLLED for (int i = 0; i < STREAMS; i++)
                sum[i] = vec_fma(vec_load_first(w[i] + at_w + k, stop - k), vec_load(x[i] + at_x + k),
                                 sum[i]);
        k = stop;
        UNROLLED for (int i = 0; i < STREAMS; i += QUAD) {
            vec_transpose_quads(sum + i);
            UNROLLED for (int q = 1; q < QUAD; q++) sum[i] += sum[i + q];
            total[i / QUAD] += __builtin_convertvector(vec_fold(sum[i]), totals);
        }
    } while (k < length);
    UNROLLED for (int i = 0; i < STREAMS / QUAD; i++) result[i] = __builtin_convertvector(total[i], quad);
}

/* The streams are neighbouring positions, so their results lie side by side in the output. */
static void forward(const Run *given)
{
    const Run r = *given;
    const idx group = STREAMS * r.position_step;
    const idx ahead = r.position_step > 8 * AHEAD ? AHEAD : (AHEAD + group - 1) / group * group;
    unfold(given);
    for (idx p = 0; p < r.y.columns; p += STREAMS) {
        const idx count = MIN(STREAMS, r.y.columns - p);
        const real *w[STREAMS], *x[STREAMS];
        UNROLLED for (int i = 0; i < STREAMS; i++) {
            w[i] = r.weight + (p + MIN(i, count - 1)) * r.position_step;
            x[i] = patch_of(&r, p + MIN(i, count - 1), 0);
        }
        for (idx o = 0; o < r.y.planes; o++)
            for (idx n = 0; n < r.y.samples; n++) {
                const real *bias = r.bias + o * r.y.plane_step + p;
                real *y = r.y.data + n * r.y.sample_step + o * r.y.plane_step + p;
                quad sum[STREAMS / QUAD];
                dot_products(sum, w, o * r.filter_step, x, n * patch_step(&r), r.length, ahead);
                if (count == STREAMS) {
                    UNROLLED for (int i = 0; i < STREAMS; i += QUAD)
                        *(unaligned_quad *)(y + i) = sum[i / QUAD] + *(const unaligned_quad *)(bias + i);
                } else {
                    UNROLLED for (int i = 0; i < STREAMS - 1; i++)
                        if (i < count) y[i] = sum[i / QUAD][i % QUAD] + bias[i];
                }
            }
    }
}

/* patch = (patch if `add` is set) + the sum of g[i * g_step] * filter i, over `count` filters. */
INLINE void add_filters(const int count, int add, real *patch, const real *g, idx g_step,
                        const real *w, idx filter_step, idx length, idx ahead)
{
    vec factor[STREAMS];
    UNROLLED for (int i = 0; i < count; i++) factor[i] = vec_splat(g[i * g_step]);
    idx k = 0;
    for (; k + LANES <= length; k += LANES) {
        vec sum = add ? vec_load(patch + k) : (vec){0};
        UNROLLED for (int i = 0; i < count; i++) {
            __builtin_prefetch(w + i * filter_step + k + ahead);
            sum = vec_fma(factor[i], vec_load(w + i * filter_step + k), sum);
        }
        vec_store(patch + k, sum);
    }
    if (k < length) {
        vec sum = add ? vec_load(patch + k) : (vec){0};
        UNROLLED for (int i = 0; i < count; i++)
            sum = vec_fma(factor[i], vec_load_first(w + i * filter_step + k, length - k), sum);
        vec_store(patch + k, sum);
    }
}

/* Runs `step(count)`, a macro, with a count of 1 to 4 as a constant. */
#define WITH_COUNT(count, step) \
    switch (count) {            \
    case 1: step(1); break;     \
    case 2: step(2); break;     \
    case 3: step(3); break;     \
    default: step(4);           \
    }

static void backward(const Run *given)
{
    const Run r = *given;
    const idx group = STREAMS * r.filter_step, ahead = (2 * AHEAD + group - 1) / group * group;
    for (idx p = 0; p < r.y.columns; p++)
        for (idx o = 0; o < r.y.planes; o += STREAMS)
            for (idx n = 0; n < r.y.samples; n++) {
                const real *g = r.y.data + n * r.y.sample_step + o * r.y.plane_step + p;
                const real *w = r.weight + p * r.position_step + o * r.filter_step;
#define STEP(count) \
    add_filters(count, o > 0, patch_of(&r, p, n), g, r.y.plane_step, w, r.filter_step, r.length, ahead)
                WITH_COUNT(r.y.planes - o, STEP)
#undef STEP
            }
    fold(given);
}

INLINE void add_patches(const int samples, const Run *r)
{
    const idx ahead = r->length < r->filter_step ? (AHEAD / r->length + 1) * r->filter_step : AHEAD;
    const idx step = patch_step(r), length = r->length;
    for (idx p = 0; p < r->y.columns; p++)
        for (idx o = 0; o < r->y.planes; o++) {
            const real *patch = patch_of(r, p, 0), *g = r->y.data + o * r->y.plane_step + p;
            real *w = r->weight + p * r->position_step + o * r->filter_step;
            vec factor[LOCAL_FEW];
            UNROLLED for (int n = 0; n < samples; n++)
                factor[n] = vec_splat(r->scale * g[n * r->y.sample_step]);
            idx k = 0;
            for (; k + LANES <= length; k += LANES) {
                __builtin_prefetch(w + k + ahead);
                vec sum = vec_load(w + k);
                UNROLLED for (int n = 0; n < samples; n++)
                    sum = vec_fma(factor[n], vec_load(patch + n * step + k), sum);
                vec_store(w + k, sum);
            }
            if (k < length) {
                vec sum = vec_load_first(w + k, length - k);
                UNROLLED for (int n = 0; n < samples; n++)
                    sum = vec_fma(factor[n], vec_load(patch + n * step + k), sum);
                vec_store_first(w + k, sum, length - k);
            }
        }
}

static void accumulate(const Run *given)
{
    const Run r = *given;
    unfold(given);
#define STEP(samples) add_patches(samples, &r)
    WITH_COUNT(r.y.samples, STEP)
#undef STEP
}

KERNELS(LocalKernels, local_patches_kernels) = {LANES, load, store, forward, backward, accumulate};
