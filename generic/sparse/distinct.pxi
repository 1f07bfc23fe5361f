"""The distinct numbers in a list, found with a bitmap that has a bit for each possible number.

The caller goes through the list twice, with `clear_mark` and then with `mark_distinct`. The rest of
the bitmap is never touched, so the time depends on the list's length alone.
"""

from .common cimport State, idx, scratch


cdef struct DistinctSet:
    unsigned char* seen
    idx* numbers
    idx count


cdef DistinctSet new_distinct(State* state, idx length, idx limit) noexcept nogil:
    return DistinctSet(seen=<unsigned char*>scratch(state, limit // 8 + 1, 1),
                       numbers=<idx*>scratch(state, min(length, limit) + 1, sizeof(idx)), count=0)


cdef inline void clear_mark(DistinctSet* distinct, idx number) noexcept nogil:
    distinct.seen[number >> 3] = 0


cdef inline void mark_distinct(DistinctSet* distinct, idx number) noexcept nogil:
    distinct.numbers[distinct.count] = number
    distinct.count += not distinct.seen[number >> 3] >> (number & 7) & 1
    distinct.seen[number >> 3] |= 1 << (number & 7)
