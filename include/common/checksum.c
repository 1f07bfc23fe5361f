#include "common/checksum.h"

typedef uint32_t loose_word __attribute__((aligned(1), may_alias));
enum { WORDS = CHECKSUM_ROW / 4 };

/* The hash is NH, of Black and others, "UMAC: Fast and Secure Message Authentication", 1999. Two
 * blocks that differ give the same one for at most one key in 2^32. The compiler vectorises the loop. */
static void hash_block(uint64_t *sums, const char *block, ptrdiff_t stride, const uint32_t *key)
{
    const loose_word *a = (const loose_word *)block, *b = (const loose_word *)(block + stride);
    const loose_word *c = (const loose_word *)(block + 2 * stride);
    const loose_word *d = (const loose_word *)(block + 3 * stride);
    uint64_t hash = 0;
    uint32_t sum = 0;
    for (int i = 0; i < WORDS; i++) {
        hash += (uint64_t)(a[i] + key[i]) * (b[i] + key[WORDS + i]);
        hash += (uint64_t)(c[i] + key[2 * WORDS + i]) * (d[i] + key[3 * WORDS + i]);
        sum += a[i] + b[i] + c[i] + d[i];
    }
    sums[0] = hash, sums[1] = sum;
}

KERNELS(ChecksumKernels, checksum_kernels) = {hash_block};
