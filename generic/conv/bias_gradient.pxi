"""The bias's gradient for the layers whose gradOutput is not their convolution's output."""

from .common cimport State, accreal, for_each, idx, real, threads_for
from .summation cimport SumKernels, sum_kernels


cdef struct PlaneSums:
    const SumKernels* summation
    real* totals
    const real* values
    idx batch, planes, volume
    accreal scale


cdef void sum_plane(const void* context, idx plane, int worker) noexcept nogil:
    cdef const PlaneSums* job = <const PlaneSums*>context
    cdef double total = 0
    cdef idx sample
    for sample in range(job.batch):
        job.summation.sum_rows(&total, job.values + (sample * job.planes + plane) * job.volume, 0,
                               1, job.volume)
    job.totals[plane] += <real>(job.scale * total)


cdef void add_bias_gradient(
    State* state, real* bias, const real* values, idx batch, idx planes, idx count, accreal scale
) noexcept nogil:
    if state.status or not bias or not batch:
        return
    cdef PlaneSums job = PlaneSums(summation=sum_kernels(state.isa), totals=bias, values=values,
                                   batch=batch, planes=planes, volume=count // batch // planes,
                                   scale=scale)
    for_each(sum_plane, &job, planes, threads_for(state, 0.3 * count))
