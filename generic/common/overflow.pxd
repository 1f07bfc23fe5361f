"""Repairs a result that is in range although a sum on the way to it was not.

The CPU's overflow flag tells when that may have happened, so ordinary data pays for no check of its
own. An operator that is linear in an array then runs again on a scaled-down copy, and takes from
that run only the elements that came out infinite or NaN, so tiny ones keep their digits.
"""

from .common cimport State, Task, Tensor, idx, real


cdef extern from "<fenv.h>" nogil:
    int FE_OVERFLOW
    int fetestexcept(int flags)
    int feclearexcept(int flags)
    int feraiseexcept(int flags)


cdef inline bint start_watch() noexcept nogil:
    """Clears this thread's overflow flag, and returns whether it was set."""
    cdef bint was_set = fetestexcept(FE_OVERFLOW) != 0
    if was_set:
        feclearexcept(FE_OVERFLOW)
    return was_set


cdef inline bint overflowed(bint was_set) noexcept nogil:
    """Whether anything overflowed since start_watch, whose flag it puts back."""
    cdef bint is_set = fetestexcept(FE_OVERFLOW) != 0
    if is_set and not was_set:
        feclearexcept(FE_OVERFLOW)
    elif was_set and not is_set:
        feraiseexcept(FE_OVERFLOW)
    return is_set


cdef void for_each_watched(Task task, const void* job, idx pieces, int threads) noexcept nogil


cdef bint all_finite(const real* values, idx count) noexcept nogil


# The arrays of a second run. `bias` is set only if plan_retry was given one.
cdef struct Retry:
    Tensor source, bias, result


cdef Tensor scratch_like(State* state, const Tensor* tensor) noexcept nogil


cdef Tensor scaled_down(State* state, const Tensor* tensor) noexcept nogil


cdef bint plan_retry(
    State* state, Retry* retry, const Tensor* source, const Tensor* result, const Tensor* bias=*
) noexcept nogil


cdef void finish_retry(const State* state, const Retry* retry, Tensor* result) noexcept nogil


cdef enum:
    HEADROOM_BITS = 62  # a second run's input is scaled down by this power of two
