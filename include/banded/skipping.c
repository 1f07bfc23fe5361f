#include "banded/skipping.h"

#include <unistd.h>

#include "gemm/epilogue.h"

/* NEON has too few loads for its multiply-adds. */
#if THNN_VECTOR_BYTES >= 32

/* A row needs six sums or more to keep the multipliers busy, and a block must fit L1. */
enum { PANEL = GEMM_NR / LANES, FEWEST_PANELS = (6 + PANEL - 1) / PANEL };
enum { MOST_PANELS = MIN(SKIPPING_ROW_BYTES / sizeof(vec), 12) / PANEL };

/* A block may take three quarters of it. Asking is slow in a virtual machine, so it is done once. */
static int fits_cache(void)
{
    static _Atomic long bytes;
#ifdef _SC_LEVEL1_DCACHE_SIZE
    if (!bytes) bytes = MAX(sysconf(_SC_LEVEL1_DCACHE_SIZE), 1);
#endif
    return SKIPPING_DEPTH * MOST_PANELS * PANEL * sizeof(vec) <= (size_t)MAX(bytes, 32768) / 4 * 3;
}

INLINE uint64_t nonzeros_of(const real *a, const idx count)
{
    uint64_t bits = 0;
    UNROLLED for (int k = 0; k < SKIPPING_DEPTH; k += LANES)
        if (k < count) bits |= (uint64_t)vec_bits(load_up_to(a + k, count - k) != 0) << k;
    return bits;
}

static idx find_nonzeros(uint64_t *masks, const real *a, const idx *a_rows, idx rows, idx depth)
{
    idx count = 0;
    for (idx i = 0; i < rows; i++) {
        const real *row = a + a_rows[i];
        masks[i] = depth < SKIPPING_DEPTH ? nonzeros_of(row, depth)
                                          : nonzeros_of(row, SKIPPING_DEPTH);
        count += __builtin_popcountll(masks[i]);
    }
    return count;
}

/* Finishes `vectors` of the sums of a row, from this column on. */
INLINE void store_sums(const int vectors, const vec *sums, const SkippingBlock *s, idx row,
                       const int column, ivec *negative_zeros)
{
    real *c = s->c + s->c_rows[row] + column;
    Indirection at[MOST_VECTORS];
    TileSums y;
    EACH_VECTOR y[0][j] = sums[j], at[j].c = column + j * LANES;
    if (s->adds_c) EACH_VECTOR y[0][j] += vec_load(c + j * LANES);
    EACH_VECTOR *negative_zeros |= (ivec)y[0][j] == ~IREAL_MAX;
    if (s->epilogue) apply_early_steps_by(1, 1, vectors, LANES, y, s->epilogue, row, column, at);
    EACH_VECTOR vec_store(c + j * LANES, y[0][j]);
}

#define EACH_LINE(count) UNROLLED for (int j = 0; j < (count); j += 64 / sizeof(real))

INLINE void prefetch_results(const int panels, const SkippingBlock *s, idx row)
{
    const Epilogue *e = s->epilogue;
    EACH_LINE(panels * GEMM_NR) __builtin_prefetch(s->c + s->c_rows[row] + j, 1);
    if (e && e->residual)
        EACH_LINE(panels * GEMM_NR) __builtin_prefetch(e->residual + row * e->residual_row + j);
}

INLINE int multiply_rows(const int panels, const SkippingBlock *s)
{
    static const real zeros[MOST_PANELS * GEMM_NR];
    const int vectors = panels * PANEL;
    const idx share = (SKIPPING_DEPTH + s->rows - 1) / s->rows;
    const real *b[MOST_PANELS];
    ivec negative_zeros = {0};
    UNROLLED for (int p = 0; p < panels; p++) {
        b[p] = s->b + p * s->b_panel;
        OPAQUE(b[p]);
    }
    for (idx i = 0; i < s->rows; i++) {
        OPAQUE(s);
        for (idx k = i * share; s->next_b && k < MIN((i + 1) * share, SKIPPING_DEPTH); k++)
            UNROLLED for (int p = 0; p < panels; p++)
                EACH_LINE(GEMM_NR)
                    __builtin_prefetch(b[p] + (s->next_b - s->b) + k * GEMM_NR + j, 0, 2);
        real *partial = s->partial + i * vectors * LANES;
        const real *start = !s->is_first ? partial : s->initial ? s->initial : zeros;
        const real *a = s->a + s->a_rows[i];
        OPAQUE(a);
        if (s->is_last) prefetch_results(panels, s, i);
        vec sums[MOST_PANELS * PANEL];
        EACH_VECTOR sums[j] = vec_load(start + j * LANES);
        for (uint64_t mask = s->masks[i]; mask; mask &= mask - 1) {
            uint64_t k = (unsigned)__builtin_ctzll(mask);
            const vec x = vec_splat(a[k]);
            k *= GEMM_NR;
            OPAQUE(k);
            EACH_VECTOR
                sums[j] = vec_fma(x, vec_load(b[j / PANEL] + k + j % PANEL * LANES), sums[j]);
        }
        if (s->is_last)
            UNROLLED for (int j = 0; j < vectors; j += MOST_VECTORS)
                store_sums(MIN(MOST_VECTORS, vectors - j), sums + j, s, i, j * LANES,
                           &negative_zeros);
        else
            EACH_VECTOR vec_store(partial + j * LANES, sums[j]);
    }
    return vec_any(negative_zeros);
}

/* Each width has a function of its own. The compiler drops those that are never called. */
#define WIDTH(n)                                            \
    NOINLINE int skip_zeros_##n(const SkippingBlock *s)     \
    {                                                       \
        return multiply_rows(MIN(n, MOST_PANELS), s);       \
    }
#define TRY_WIDTH(n) \
    if (FEWEST_PANELS <= n && n <= MOST_PANELS && s->panels == n) return skip_zeros_##n(s);
#define WIDTHS(f) f(2) f(3) f(4) f(5) f(6)
WIDTHS(WIDTH)

static int multiply(const SkippingBlock *s)
{
    WIDTHS(TRY_WIDTH)
    __builtin_unreachable();
}

static int is_finite(const real *x, idx count)
{
    ivec wrong = {0};
    for (idx i = 0; i < count; i += LANES)
        wrong |= vec_load_some(x + i, MIN(LANES, count - i)) * 0 != 0;
    return !vec_any(wrong);
}

KERNELS(SkippingKernels, skipping_kernels) = {
    FEWEST_PANELS, MOST_PANELS, fits_cache, find_nonzeros, multiply, is_finite,
};
#else
KERNELS(SkippingKernels, skipping_kernels) = {0};
#endif
