#include "common/index_range.h"

#include "simd/vec.h"

typedef uint64_t words __attribute__((vector_size(THNN_VECTOR_BYTES), aligned(sizeof(idx))));
enum {
    WORDS = sizeof(words) / sizeof(idx),
    LINE = 64 / sizeof(idx),
    AHEAD = 256, /* how far to prefetch */
};

INLINE words load_words(const idx *p) { return *(const words *)p; }

INLINE uint64_t any_lane(words v)
{
    uint64_t bits = 0;
    UNROLLED for (int i = 0; i < WORDS; i++) bits |= v[i];
    return bits;
}

/* Has its top bit set where an index is outside [low, high]. */
#define OUTSIDE(index, low, high) (((index) - (low)) | ((high) - (index)))

/* Checks `repeats` runs of indices against `high`, or against limits[i] - 1 if there are limits. */
INLINE int within(const idx *indices, idx count, idx repeats, uint64_t low, uint64_t high,
                  const idx *limits, const int has_limits)
{
    words flags = {0};
    uint64_t flag = 0;
    for (idx r = 0; r < repeats; r++, indices += count) {
        idx i = 0;
        for (; i + LINE <= count; i += LINE) {
            __builtin_prefetch(indices + i + AHEAD);
            UNROLLED for (int j = 0; j < LINE; j += WORDS) {
                const words last = has_limits ? load_words(limits + i + j) - 1 : (words){0} + high;
                flags |= OUTSIDE(load_words(indices + i + j), low, last);
            }
        }
        for (; i < count; i++)
            flag |= OUTSIDE(indices[i], low, has_limits ? (uint64_t)limits[i] - 1 : high);
    }
    return !((flag | any_lane(flags)) >> 63);
}

static int all_within(const idx *indices, idx count, idx low, idx high)
{
    return within(indices, count, 1, low, high, 0, 0);
}

static int each_below(const idx *indices, idx count, const idx *limits, idx repeats)
{
    return within(indices, count, repeats, 0, 0, limits, 1);
}

static Bounds exact_bounds(const idx *indices, idx count)
{
    Bounds found = {indices[0], indices[0]};
    for (idx i = 1; i < count; i++)
        found = (Bounds){MIN(found.low, indices[i]), MAX(found.high, indices[i])};
    return found;
}

/* Compares the indices' halves, since few CPUs have a 64-bit minimum. */
static Bounds bounds(const idx *indices, idx count)
{
    if (count < LINE) return exact_bounds(indices, count);
    words bits = load_words(indices);
    ints low = (ints)bits, high = low;
    for (idx next = 0; next < count; next += LINE) {
        const idx *line = indices + MIN(next, count - LINE);
        __builtin_prefetch(line + AHEAD);
        UNROLLED for (int j = 0; j < LINE; j += WORDS) {
            const ints more = (ints)load_words(line + j);
            bits |= (words)more;
            low = ints_min(low, more), high = ints_max(high, more);
        }
    }
    if (any_lane(bits) >> 31) return exact_bounds(indices, count);
    Bounds found = {INT32_MAX, 0};
    for (int i = 0; i < WORDS; i++) {
        const idx least = ((words)low)[i], greatest = ((words)high)[i];
        found = (Bounds){MIN(found.low, least), MAX(found.high, greatest)};
    }
    return found;
}

KERNELS(IndexRangeKernels, index_range_kernels) = {all_within, each_below, bounds};
