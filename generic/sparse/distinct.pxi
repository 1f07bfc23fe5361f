"""The distinct numbers below some limit that a list holds.

The list is gone through twice, first with `forget` and then with `note`, so that the time does not
depend on the limit.
"""

from .common cimport State, idx, scratch


cdef struct Distinct:
    unsigned char* seen
    idx* numbers
    idx count


cdef Distinct new_distinct(State* state, idx length, idx limit) noexcept nogil:
    return Distinct(seen=<unsigned char*>scratch(state, limit // 8 + 1, 1),
                    numbers=<idx*>scratch(state, min(length, limit) + 1, sizeof(idx)), count=0)


cdef inline void forget(Distinct* distinct, idx number) noexcept nogil:
    distinct.seen[number >> 3] = 0


cdef inline void note(Distinct* distinct, idx number) noexcept nogil:
    distinct.numbers[distinct.count] = number
    distinct.count += not distinct.seen[number >> 3] >> (number & 7) & 1
    distinct.seen[number >> 3] |= 1 << (number & 7)
