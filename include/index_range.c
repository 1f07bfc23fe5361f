#include "index_range.h"

#include "vec.h"

typedef uint64_t words __attribute__((vector_size(THNN_VECTOR_BYTES), aligned(sizeof(idx))));
enum { WORDS = sizeof(words) / sizeof(idx) };

/* An index outside the range sets the top bit of index - low or of high - index. */
static int all_within(const idx *indices, idx count, idx low, idx high)
{
    const uint64_t first = low, last = high;
    words flags = {0};
    uint64_t flag = 0;
    idx i = 0;
    for (; i + 2 * WORDS <= count; i += 2 * WORDS) {
        const words a = *(const words *)(indices + i), b = *(const words *)(indices + i + WORDS);
        flags |= ((a - first) | (last - a)) | ((b - first) | (last - b));
    }
    for (; i < count; i++) flag |= (indices[i] - first) | (last - indices[i]);
    UNROLLED for (int j = 0; j < WORDS; j++) flag |= flags[j];
    return !(flag >> 63);
}

KERNELS(IndexRangeKernels, index_range_kernels) = {all_within};
