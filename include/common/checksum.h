/* The inner loop of a checksum. */
#include "kernels.h"

enum {
    CHECKSUM_BLOCK = 2048, /* bytes */
    CHECKSUM_KEY = CHECKSUM_BLOCK / 4, /* 32-bit words */
};

typedef struct {
    /* Sets sums[0] to a keyed hash of a block, and sums[1] to the sum of its words. */
    void (*hash_block)(uint64_t *sums, const void *block, const uint32_t *key);
} ChecksumKernels;

KERNEL_TABLE(ChecksumKernels, checksum_kernels)
