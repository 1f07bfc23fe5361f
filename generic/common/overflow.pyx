"""The second run that overflow.pxd describes."""

from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport copysign, fabs, isfinite

from .common cimport State, Task, Tensor, for_each, idx, real, reals, scratch


cdef struct Watched:
    Task task
    const void* job
    bint overflowed


cdef void watch_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef Watched* watched = <Watched*>context
    cdef bint watch = start_watch()
    watched.task(watched.job, piece, worker)
    if overflowed(watch):
        watched.overflowed = True


cdef void for_each_watched(Task task, const void* job, idx pieces, int threads) noexcept nogil:
    """A for_each after which the calling thread's flag shows an overflow on any thread."""
    cdef Watched watched = Watched(task=task, job=job, overflowed=False)
    if threads <= 1:
        for_each(task, job, pieces, threads)
        return
    for_each(watch_piece, &watched, pieces, threads)
    if watched.overflowed:
        feraiseexcept(FE_OVERFLOW)


cdef bint all_finite(const real* values, idx count) noexcept nogil:
    cdef idx i
    for i in range(count):
        if not isfinite(values[i]):
            return False
    return True


cdef Tensor scratch_like(State* state, const Tensor* tensor) noexcept nogil:
    cdef Tensor like = tensor[0]
    like.data = scratch(state, tensor.count, sizeof(real))
    return like


cdef Tensor scaled_down(State* state, const Tensor* tensor) noexcept nogil:
    cdef Tensor copy = scratch_like(state, tensor)
    cdef idx i
    for i in range(0 if state.status else tensor.count):
        reals(&copy)[i] = reals(tensor)[i] / <real>(1LL << HEADROOM_BITS)
    return copy


cdef bint plan_retry(
    State* state, Retry* retry, const Tensor* source, const Tensor* result, const Tensor* bias=NULL
) noexcept nogil:
    """Returns whether the operator should run again, on the arrays of `retry`."""
    if state.status or all_finite(reals(result), result.count):
        return False
    retry.source, retry.result = scaled_down(state, source), scratch_like(state, result)
    if bias:
        retry.bias = scaled_down(state, bias)
    return not state.status


cdef void finish_retry(const State* state, const Retry* retry, Tensor* result) noexcept nogil:
    """A value that exceeds the largest finite number by a rounding error becomes that number."""
    cdef double headroom = 1LL << HEADROOM_BITS, value
    cdef double largest = (FLT_MAX if sizeof(real) == 4 else DBL_MAX) / headroom
    cdef double rounding = 2e-6 if sizeof(real) == 4 else 1e-14
    cdef idx i
    for i in range(0 if state.status else result.count):
        if not isfinite(reals(result)[i]):
            value = reals(&retry.result)[i]
            if largest < fabs(value) <= largest * (1 + rounding):
                value = copysign(largest, value)
            reals(result)[i] = value * headroom
