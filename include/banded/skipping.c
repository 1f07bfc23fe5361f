#include "banded/skipping.h"

#include "gemm/epilogue.h"

/* Only AVX2 has been measured. NEON has too few loads for its multiply-adds, and with AVX-512 a
 * block that fits L1 is half as deep. */
#if THNN_VECTOR_BYTES == 32

enum { PANEL = GEMM_NR / LANES };
typedef uint64_t TwoWords __attribute__((vector_size(16)));

/* The mask of up to 32 elements. Each lane gathers the bits of its own. */
INLINE uint64_t nonzeros_of(const real *a, const idx count)
{
    uvec bits = {0}, places = ((uvec){0} + 1) << (uvec)LANE_NUMBERS;
    UNROLLED for (int k = 0; k < 32; k += LANES, places <<= LANES)
        if (k < count) bits |= places & (uvec)(vec_load_some(a + k, MIN(LANES, count - k)) != 0);
    union { uvec whole; TwoWords halves[2]; } parts = {bits};
    const TwoWords words = parts.halves[0] | parts.halves[1];
    const uint64_t word = words[0] | words[1];
    return (uint32_t)(word | word >> 32);
}

static idx find_nonzeros(uint64_t *masks, const real *a, const idx *a_rows, idx rows, idx depth)
{
    idx count = 0;
    for (idx i = 0; i < rows; i++) {
        const real *row = a + a_rows[i];
        masks[i] = depth == SKIPPING_DEPTH
                       ? nonzeros_of(row, 32) | nonzeros_of(row + 32, 32) << 32
                       : nonzeros_of(row, depth) | nonzeros_of(row + 32, depth - 32) << 32;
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

INLINE void prefetch_results(const int panels, const SkippingBlock *s, idx row)
{
    const Epilogue *e = s->epilogue;
    UNROLLED for (int p = 0; p < panels; p++)
        __builtin_prefetch(s->c + s->c_rows[row] + p * GEMM_NR, 1);
    if (e && e->residual)
        UNROLLED for (int p = 0; p < panels; p++)
            __builtin_prefetch(e->residual + row * e->residual_row + p * GEMM_NR);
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
                __builtin_prefetch(b[p] + (s->next_b - s->b) + k * GEMM_NR, 0, 2);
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

#define WIDTH(n) NOINLINE int skip_zeros_##n(const SkippingBlock *s) { return multiply_rows(n, s); }
WIDTH(3) WIDTH(4) WIDTH(5) WIDTH(6)

static int multiply(const SkippingBlock *s)
{
    int (*const widths[])(const SkippingBlock *) = {skip_zeros_3, skip_zeros_4, skip_zeros_5,
                                                    skip_zeros_6};
    return widths[s->panels - FEWEST_PANELS](s);
}

static int is_finite(const real *x, idx count)
{
    ivec wrong = {0};
    for (idx i = 0; i < count; i += LANES)
        wrong |= vec_load_some(x + i, MIN(LANES, count - i)) * 0 != 0;
    return !vec_any(wrong);
}

KERNELS(SkippingKernels, skipping_kernels) = {find_nonzeros, multiply, is_finite};
#else
KERNELS(SkippingKernels, skipping_kernels) = {0};
#endif
