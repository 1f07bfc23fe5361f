#include "common/checksum.h"

typedef uint32_t loose_word __attribute__((aligned(1), may_alias));
enum { PAIRS = CHECKSUM_BLOCK / 8, CACHE_LINE = 64 };

/* The hash is NH, of Black and others, "UMAC: Fast and Secure Message Authentication", 1999. Two
 * blocks that differ give the same one for at most one key in 2^32. The compiler vectorises the loop. */
static void hash_block(uint64_t *sums, const void *block, const uint32_t *key)
{
    const loose_word *low = block, *high = low + PAIRS;
    uint64_t hash = 0;
    uint32_t sum = 0;
    for (int i = 0; i < CHECKSUM_BLOCK; i += CACHE_LINE)
        __builtin_prefetch((const char *)block + CHECKSUM_BLOCK + i);
    for (int i = 0; i < PAIRS; i++) {
        hash += (uint64_t)(low[i] + key[i]) * (high[i] + key[PAIRS + i]);
        sum += low[i] + high[i];
    }
    sums[0] = hash, sums[1] = sum;
}

KERNELS(ChecksumKernels, checksum_kernels) = {hash_block};
