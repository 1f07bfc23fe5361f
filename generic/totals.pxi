"""Keeps an array of running sums from drifting, by emptying it into doubles now and then."""


cdef enum:
    LONGEST_CHAIN = 128  # of additions to one `real`, which lose up to 2e-6 of a float32 sum


cdef inline void carry(double* totals, real* sums, idx count, bint first) noexcept nogil:
    """Moves the sums into the totals, which are not read the `first` time."""
    cdef idx i
    for i in range(count):
        totals[i] = sums[i] if first else totals[i] + sums[i]
        sums[i] = 0


cdef inline void settle(real* sums, const double* totals, idx count) noexcept nogil:
    """Gives back what was carried."""
    cdef idx i
    for i in range(count):
        sums[i] = <real>(totals[i] + sums[i])
