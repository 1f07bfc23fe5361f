"""The two passes over whole parameters that a training step makes."""

from libc.string cimport memset

from .common cimport (
    State, Tensor, accreal, ceil_div, expect_like, for_each, idx, real, reals, threads_for,
)
from .summation cimport SumKernels, sum_kernels


cdef enum:
    STRETCH = 1 << 15


cdef struct Update:
    const SumKernels* summation
    real* values
    const real* step  # NULL clears the values
    real factor
    idx count


cdef void update_stretch(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Update* job = <const Update*>context
    cdef idx first = piece * STRETCH, count = min(<idx>STRETCH, job.count - first)
    if job.step:
        job.summation.combine(job.values + first, 1, job.factor, job.step + first, 0, 1, count)
    else:
        memset(job.values + first, 0, count * sizeof(real))


cdef void update(State* state, Tensor* values, const Tensor* step, accreal factor) noexcept nogil:
    cdef Update job = Update(summation=sum_kernels(state.isa), values=reals(values), step=reals(step),
                             factor=<real>factor, count=values.count)
    for_each(update_stretch, &job, ceil_div(job.count, STRETCH),
             threads_for(state, 0.3 * job.count))


cdef void parameter_clear(State* state, Tensor* values) noexcept nogil:
    update(state, values, NULL, 0)


cdef void parameter_move(
    State* state, Tensor* values, const Tensor* step, accreal factor
) noexcept nogil:
    expect_like(state, values, step)
    if not state.status:
        update(state, values, step, factor)
