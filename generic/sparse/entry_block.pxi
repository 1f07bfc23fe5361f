"""A block of a sparse matrix's entries (key, row, factor), and its counting sort by key.

A group is the entries that share a key.
"""

from libc.string cimport memset

from .common cimport State, idx, real, scratch

include "terms.pxi"


cdef enum:
    LARGEST_BLOCK = 1 << 16  # in entries, which bounds the scratch memory


cdef struct SparseEntry:
    idx row
    real factor
    int slot


cdef struct EntryBlock:
    SparseEntry* entries
    idx count, capacity
    # With few possible keys, each has its slot, which counts its entries, and the groups come out
    # in order. Otherwise this is a hash table of 1 + a key's group, or 0.
    int* slots
    idx slot_count
    int hash_bits  # 0 if each key has its slot
    idx groups
    idx* keys  # by group
    int* starts  # group g's entries are starts[g] to starts[g + 1] of `rows` and `factors`
    idx* rows
    real* factors


cdef void clear_block(EntryBlock* b) noexcept nogil:
    b.count = b.groups = 0
    memset(b.slots, 0, b.slot_count * sizeof(int))


cdef void begin_block(State* state, EntryBlock* b, idx keys, idx entries) noexcept nogil:
    b.capacity, b.slot_count, b.hash_bits = max(1, min(entries, <idx>LARGEST_BLOCK)), keys, 0
    if keys > 8 * b.capacity:
        while 1 << b.hash_bits < 4 * b.capacity:
            b.hash_bits += 1
        b.slot_count = 1 << b.hash_bits
    b.entries = <SparseEntry*>scratch(state, b.capacity, sizeof(SparseEntry))
    b.slots = <int*>scratch(state, b.slot_count, sizeof(int))
    b.keys = <idx*>scratch(state, b.capacity + 1, sizeof(idx))
    b.starts = <int*>scratch(state, b.capacity + 1, sizeof(int))
    b.rows = <idx*>scratch(state, b.capacity, sizeof(idx))
    b.factors = <real*>scratch(state, b.capacity, sizeof(real))
    if not state.status:
        clear_block(b)


cdef inline idx hashed_slot(EntryBlock* b, idx key) noexcept nogil:
    """Finds the key by Fibonacci hashing and linear probing, and counts an entry in its group."""
    cdef idx slot = <size_t>key * 0x9E3779B97F4A7C15ULL >> (64 - b.hash_bits)
    while b.slots[slot] and b.keys[b.slots[slot] - 1] != key:
        slot = (slot + 1) & (b.slot_count - 1)
    if not b.slots[slot]:
        b.keys[b.groups], b.starts[b.groups] = key, 0
        b.groups += 1
        b.slots[slot] = b.groups
    b.starts[b.slots[slot] - 1] += 1
    return slot


cdef inline void put_entry(EntryBlock* b, idx key, idx row, real factor) noexcept nogil:
    """The block must have room."""
    if not b.hash_bits:
        b.slots[key] += 1
    b.entries[b.count] = SparseEntry(row, factor, hashed_slot(b, key) if b.hash_bits else key)
    b.count += 1


cdef void sort_block(EntryBlock* b) noexcept nogil:
    """Puts the entries of each group together, in the order that they came in."""
    cdef idx groups = b.groups, key, group, k
    cdef int count, place
    cdef const SparseEntry* entry
    for key in range(0 if b.hash_bits else b.slot_count):
        count = b.slots[key]
        b.keys[groups], b.starts[groups] = key, count
        groups += count != 0
        b.slots[key] = groups
    place = 0
    for group in range(groups):
        place += b.starts[group]
        b.starts[group] = place
    b.groups, b.starts[groups] = groups, place
    for k in range(b.count - 1, -1, -1):
        entry = &b.entries[k]
        group = b.slots[entry.slot] - 1
        place = b.starts[group] - 1
        b.starts[group], b.rows[place], b.factors[place] = place, entry.row, entry.factor


cdef inline void select_group(SparseTerms* terms, const EntryBlock* b, idx group) noexcept nogil:
    terms.rows, terms.factors = b.rows + b.starts[group], b.factors + b.starts[group]
    terms.count = b.starts[group + 1] - b.starts[group]
    terms.known = b.count - b.starts[group]
