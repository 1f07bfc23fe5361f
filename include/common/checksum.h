/* The inner loop of a checksum. */
#include <stddef.h>

#include "kernels.h"

enum {
    CHECKSUM_ROW = 512, /* bytes */
    CHECKSUM_BLOCK = 4 * CHECKSUM_ROW,
    CHECKSUM_KEY = CHECKSUM_BLOCK / 4, /* 32-bit words */
};

typedef struct {
    /* Sets sums[0] to a keyed hash of a block, and sums[1] to the sum of its words. The
     * block has four rows, which lie `stride` bytes apart. */
    void (*hash_block)(uint64_t *sums, const char *block, ptrdiff_t stride, const uint32_t *key);
} ChecksumKernels;

KERNEL_TABLE(ChecksumKernels, checksum_kernels)
