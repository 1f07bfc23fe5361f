"""Tells whether memory has changed, in one read of it.

Each block gives the sum of its words, and a hash with a key that the process draws at random. Both
are scrambled with the block's position and added up. A change of one word always shows. A change
that keeps every block's sum goes unseen with a chance of 2^-32 at most.
"""

import os

from libc.stdint cimport uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset
from thnn_cy._core.isa cimport current_isa
from thnn_cy._core.threads cimport default_threads

from .common cimport ceil_div, for_each, idx


cdef extern from "common/checksum.h" nogil:
    enum:
        CHECKSUM_ROW, CHECKSUM_BLOCK, CHECKSUM_KEY

    ctypedef struct ChecksumKernels:
        void hash_block(uint64_t* sums, const char* block, idx stride, const uint32_t* key) nogil

    const ChecksumKernels* checksum_kernels(int isa)


cdef enum:
    PIECE_BYTES = 262144


cdef struct Stretch:
    const char* start
    idx size
    idx region
    uint64_t sums[2]


cdef struct Hashing:
    const ChecksumKernels* kernels
    Stretch* stretches


cdef uint32_t key[CHECKSUM_KEY]
cdef bytes entropy = os.urandom(sizeof(key))
memcpy(key, <const char*>entropy, sizeof(key))


cdef inline uint64_t scrambled(uint64_t x, uint64_t position) noexcept nogil:
    """SplitMix64's output function, which maps no two numbers to one."""
    x += position * 0x9E3779B97F4A7C15ULL
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ x >> 27) * 0x94D049BB133111EBULL
    return x ^ x >> 31


cdef void hash_stretch(const void* job, idx piece, int worker) noexcept nogil:
    """A block has a row in each quarter of the stretch, and what is left over makes one more.

    The processor prefetches the four streams at once, which on Zen 3 is 1.3 to 2 times as fast.
    """
    cdef const Hashing* hashing = <const Hashing*>job
    cdef Stretch* stretch = &hashing.stretches[piece]
    cdef char padded[CHECKSUM_BLOCK]
    cdef uint64_t sums[2]
    cdef uint64_t first = 0, second = 0
    cdef idx i, whole = stretch.size // CHECKSUM_BLOCK
    for i in range(ceil_div(stretch.size, CHECKSUM_BLOCK)):
        if i < whole:
            hashing.kernels.hash_block(
                sums, stretch.start + i * CHECKSUM_ROW, whole * CHECKSUM_ROW, key)
        else:
            memset(padded, 0, CHECKSUM_BLOCK)
            memcpy(padded, stretch.start + i * CHECKSUM_BLOCK, stretch.size % CHECKSUM_BLOCK)
            hashing.kernels.hash_block(sums, padded, CHECKSUM_ROW, key)
        first += scrambled(sums[0], i)
        second += scrambled(sums[1], i)
    stretch.sums[0], stretch.sums[1] = first, second


def checksums(addresses, sizes) -> bytes:
    """16 bytes for each region of memory. Nothing is checked, so the regions must be readable."""
    cdef idx size, i, half, offset = 0, count = 0, total = 0
    cdef uintptr_t address
    for size in sizes:
        count += ceil_div(size, PIECE_BYTES)
        total += size
    cdef bytearray memory = bytearray(count * sizeof(Stretch)), result = bytearray(16 * len(sizes))
    cdef Hashing hashing = Hashing(checksum_kernels(current_isa()), <Stretch*><char*>memory)
    cdef Stretch* stretch = hashing.stretches
    for i, (address, size) in enumerate(zip(addresses, sizes, strict=True)):
        for offset in range(0, size, <idx>PIECE_BYTES):
            stretch.start, stretch.region = <const char*>address + offset, i
            stretch.size = min(size - offset, PIECE_BYTES)
            stretch += 1
    cdef int threads = <int>max(1, min(default_threads(), total // PIECE_BYTES))
    with nogil:
        for_each(hash_stretch, &hashing, count, threads)
    cdef uint64_t* sums = <uint64_t*><char*>result
    for i in range(count):
        stretch = &hashing.stretches[i]
        offset = offset + 1 if i and stretch.region == hashing.stretches[i - 1].region else 0
        for half in range(2):
            sums[2 * stretch.region + half] += scrambled(stretch.sums[half], offset)
    return bytes(result)
