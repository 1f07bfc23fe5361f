#include "pool/unpooling.h"
#include "simd/partial.h"

enum {
    GROUP = 8,        /* terms that are scattered at a time */
    LOAD_AHEAD = 256, /* how far to prefetch, in elements */
    READ_AHEAD = (32 << 10) / sizeof(real), /* beyond the slices that one window spans */
    WIDEST_SPREAD = 12, /* A sparser pass ends too soon for prefetching to hide much. */
    CLEAR_AHEAD = 2048 / sizeof(real),
    LINE = 64 / sizeof(real),
};

enum Put { ADD, ADD_WIDE, STORE };

INLINE void put_at(void *sums, idx at, real term, const enum Put put)
{
    if (put == ADD) ((real *)sums)[at] += term;
    if (put == ADD_WIDE) ((double *)sums)[at] += term;
    if (put == STORE) ((real *)sums)[at] = term;
}

/* Whole lines that were prefetched clear a fifth faster than with memset, in the last cache. */
INLINE void clear(real *sums, idx count)
{
    if (count < 4 * LINE) {
        zero_row(sums, count);
        return;
    }
    zero_row(sums, LINE);
    for (idx i = -(uintptr_t)sums % 64 / sizeof(real); i + LINE <= count; i += LINE) {
        __builtin_prefetch(sums + i + CLEAR_AHEAD, 1);
        UNROLLED for (int j = 0; j < LINE; j += LANES) vec_store(sums + i + j, (vec){0});
    }
    zero_row(sums + count - LINE, LINE);
}

INLINE void scatter_inside(void *sums, const Scatter s, const enum Put put)
{
    const idx pace = s.spread <= WIDEST_SPREAD ? GROUP * s.spread : 0;
    const real *fetch = s.fetch;
    idx i = 0;
    for (; i + GROUP <= s.count; i += GROUP, fetch += pace) {
        __builtin_prefetch(s.indices + i + LOAD_AHEAD);
        __builtin_prefetch(s.gradient + i + LOAD_AHEAD);
        for (idx line = 0; line < pace; line += LINE) __builtin_prefetch(fetch + line, 1);
        /* Loading the indices ahead of the stores measures a tenth faster. */
        idx at[GROUP];
        UNROLLED for (int u = 0; u < GROUP; u++) at[u] = s.indices[i + u];
        UNROLLED for (int u = 0; u < GROUP; u++)
            put_at(sums, at[u] - s.low, s.gradient[i + u], put);
    }
    for (; i < s.count; i++) put_at(sums, s.indices[i] - s.low, s.gradient[i], put);
}

INLINE void scatter_to(void *sums, const Scatter s, const enum Put put)
{
    if (s.all_inside) {
        scatter_inside(sums, s, put);
        return;
    }
    /* What falls outside goes to a spare sum, since a branch would be unpredictable. */
    union { double wide; real narrow; } spare[8] = {{0}};
    for (idx i = 0; i < s.count; i++) {
        const uint64_t at = s.indices[i] - s.low;
        void *inside = (char *)sums + at * (put == ADD_WIDE ? sizeof(double) : sizeof(real));
        void *outside = &spare[i & 7];
        __asm__("" : "+r"(inside), "+r"(outside));
        put_at(at < (uint64_t)s.length ? inside : outside, 0, s.gradient[i], put);
    }
}

static void scatter(real *sums, const Scatter *s)
{
    if (s->stores)
        scatter_to(sums, *s, STORE);
    else
        scatter_to(sums, *s, ADD);
}

static void scatter_wide(double *sums, const Scatter *s) { scatter_to(sums, *s, ADD_WIDE); }

static void fill_planes(real *sums, const Scatter *first, idx planes)
{
    Scatter s = *first;
    s.low = 0;
    for (idx p = 0; p < planes; p++) {
        clear(sums, s.length);
        s.fetch = sums + MAX(s.length, LOAD_AHEAD);
        if (s.stores)
            scatter_inside(sums, s, STORE);
        else
            scatter_inside(sums, s, ADD);
        sums += s.length, s.gradient += s.count, s.indices += s.count;
    }
}

static void read_back(real *y, const real *x, const idx *indices, idx count, idx spread)
{
#define PICKED(lane) x[indices[i + (lane)]]
    const idx pace = spread <= WIDEST_SPREAD ? LANES * spread : 0;
    const real *fetch = x + indices[0] + READ_AHEAD;
    idx i = 0;
    for (; i + LANES <= count; i += LANES, fetch += pace) {
        __builtin_prefetch(indices + i + LOAD_AHEAD);
        if (pace) __builtin_prefetch(y + i + LOAD_AHEAD, 1);
        for (idx line = 0; line < pace; line += LINE) __builtin_prefetch(fetch + line, 0, 2);
        vec_store(y + i, (vec){EACH_LANE(PICKED)});
    }
    for (; i < count; i++) y[i] = x[indices[i]];
}

static void locate(idx *positions, const idx *corners, const idx *rows, idx pitch,
                   const idx *columns, idx count)
{
    enum { WORDS = THNN_VECTOR_BYTES / sizeof(idx) };
    typedef idx words __attribute__((vector_size(THNN_VECTOR_BYTES), aligned(sizeof(idx))));
#define WORDS_OF(list) (*(words *)(list + i))
    idx i = 0;
    for (; i + WORDS <= count; i += WORDS) {
        const words row_starts = WORDS_OF(corners) + WORDS_OF(rows) * pitch;
        __builtin_prefetch(rows + i + LOAD_AHEAD);
        WORDS_OF(positions) = columns ? row_starts + WORDS_OF(columns) : row_starts;
    }
    for (; i < count; i++) positions[i] = corners[i] + rows[i] * pitch + (columns ? columns[i] : 0);
}

KERNELS(UnpoolingKernels, unpooling_kernels) = {
    clear, scatter, scatter_wide, fill_planes, read_back, locate,
};
