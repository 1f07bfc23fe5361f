"""A depthwise convolution of channels-last sequences where they lie, with planes in the lanes.

A *row* holds one position of all the planes. A piece of work takes a run of the batch's rows, and
the packed weight has a row for each tap.
"""

from libc.string cimport memset

from .common cimport (
    Axis, Layout, State, ceil_div, for_each, idx, is_channels_last, is_planar, real, reserve,
    scratch, threads_for,
)
from .convolution cimport BACKWARD, PARAMETERS, Convolution
from .summation cimport CARRY_PERIOD

include "job.pxi"


cdef extern from "conv/depthwise_rows.h" nogil:
    ctypedef struct FeatureRows:
        const real* data
        idx step

    ctypedef struct DepthwiseRowKernels:
        void sum_products(real* to, const real* start, FeatureRows a, FeatureRows b, idx count,
                          idx width) nogil
        void add(double* total, const real* x, idx width) nogil

    const DepthwiseRowKernels* depthwise_row_kernels(int isa)


cdef enum:
    LEAST_FEATURES = 16  # a vector's worth on every CPU
    ROW_RUN = CARRY_PERIOD // 2  # the rows whose products PARAMETERS adds up in `real`


cdef struct DepthwiseRows:
    const ConvJob* job
    const DepthwiseRowKernels* kernels
    idx rows, pieces  # of the target, over the whole batch
    idx totals  # PARAMETERS' offset of doubles by piece, tap and plane. The bias is a last tap.
    Buffers sums  # one row
    real* ones  # A row of ones. The bias's gradient is that of a tap which reads it.


cdef bint suits_depthwise_rows(const Request* request) noexcept nogil:
    cdef const Convolution* convolution = request.convolution
    return (
        is_channels_last(request.source) and is_channels_last(request.target)
        and not (is_planar(request.source) or is_planar(request.target))
        and convolution.groups >= LEAST_FEATURES and convolution.inputs == convolution.outputs == 1
        and is_sequence(&request.window) and request.window.axis[2].dilation == 1
        and request.window.taps <= CARRY_PERIOD and not has_epilogue(request)
    )


cdef void plan_depthwise_rows(State* state, DepthwiseRows* plan, ConvJob* job) noexcept nogil:
    cdef idx i
    plan.kernels, plan.rows = depthwise_row_kernels(job.isa), job.batch * job.target_volume
    job.threads = threads_for(state, 0.2 * plan.rows * job.groups * (job.taps + 1))
    if job.direction != PARAMETERS:
        plan.pieces = min(plan.rows, <idx>ENOUGH_PIECES) if job.threads > 1 else 1
        reserve_packed(job, job.groups * job.taps)
        return
    plan.pieces = min(<idx>ENOUGH_PIECES, ceil_div(plan.rows, CARRY_PERIOD))
    plan.totals = reserve(job.reserved, plan.pieces * (job.taps + 1) * job.groups, sizeof(double))
    plan.sums = buffers_for(job, job.groups)
    plan.ones = <real*>scratch(state, job.groups, sizeof(real))
    for i in range(job.groups if plan.ones else 0):
        plan.ones[i] = 1


cdef inline FeatureRows rows_from(
    const real* array, Layout layout, idx sample, idx first, idx step
) noexcept nogil:
    return FeatureRows(data=array + sample * layout.sample + first * layout.position,
                       step=step * layout.position)


cdef void filter_rows(const void* context, idx piece, int worker) noexcept nogil:
    cdef const DepthwiseRows* plan = <const DepthwiseRows*>context
    cdef const ConvJob* job = plan.job
    cdef Axis axis = job.sweeps[2].axis
    cdef idx row = plan.rows * piece // plan.pieces, width = job.groups, first, stop, tap, step
    cdef idx sample = row // job.target_volume, t = row % job.target_volume
    for _ in range(row, plan.rows * (piece + 1) // plan.pieces):
        if job.direction == BACKWARD:  # The windows [first, stop) hold row t.
            first = ceil_div(max(t + axis.pad - axis.kernel + 1, 0), axis.stride)
            stop = min((t + axis.pad) // axis.stride + 1, axis.out)
            tap, step = t + axis.pad - first * axis.stride, -axis.stride
        else:  # Window t holds the rows [first, stop).
            first = max(t * axis.stride - axis.pad, 0)
            stop = min(t * axis.stride - axis.pad + axis.kernel, axis.size)
            tap, step = first + axis.pad - t * axis.stride, 1
        plan.kernels.sum_products(
            <real*>rows_from(job.target, job.target_layout, sample, t, 1).data, job.bias,
            rows_from(job.source, job.source_layout, sample, first, 1),
            FeatureRows(data=job.packed + tap * width, step=step * width), max(stop - first, 0),
            width,
        )
        t += 1
        if t == job.target_volume:
            sample, t = sample + 1, 0


cdef void correlate_rows(const void* context, idx piece, int worker) noexcept nogil:
    cdef const DepthwiseRows* plan = <const DepthwiseRows*>context
    cdef const ConvJob* job = plan.job
    cdef Axis axis = job.sweeps[2].axis
    cdef idx width = job.groups, row = plan.rows * piece // plan.pieces
    cdef idx last = plan.rows * (piece + 1) // plan.pieces, sample, t, count, tap, first, stop
    cdef double* totals = <double*>(job.workspace + plan.totals) + piece * (job.taps + 1) * width
    cdef real* sums = buffer_of(job, plan.sums, worker)
    cdef FeatureRows x
    memset(totals, 0, (job.taps + 1) * width * sizeof(double))
    while row < last:
        sample, t = row // axis.out, row % axis.out
        count = min(last - row, axis.out - t, <idx>ROW_RUN)
        for tap in range(job.taps + 1):
            first, stop, x = t, t + count, FeatureRows(data=plan.ones, step=0)
            if tap < job.taps:  # In the windows [first, stop), the tap misses the padding.
                first = max(first, ceil_div(max(axis.pad - tap, 0), axis.stride))
                stop = min(stop, ceil_div(max(axis.size + axis.pad - tap, 0), axis.stride))
                x = rows_from(job.source, job.source_layout, sample,
                              first * axis.stride - axis.pad + tap, axis.stride)
            plan.kernels.sum_products(sums, NULL, x,
                                      rows_from(job.target, job.target_layout, sample, first, 1),
                                      max(stop - first, 0), width)
            plan.kernels.add(totals + tap * width, sums, width)
        row += count


cdef void run_depthwise_rows(DepthwiseRows* plan, const ConvJob* job) noexcept nogil:
    plan.job = job
    if job.direction != PARAMETERS:
        for_each(filter_rows, plan, plan.pieces, job.threads)
        return
    cdef idx i, tap, width = job.groups
    cdef double* totals = <double*>(job.workspace + plan.totals)
    for_each(correlate_rows, plan, plan.pieces, job.threads)
    add_parts(totals, plan.pieces, (job.taps + 1) * width)
    for i in range(width):
        for tap in range(job.taps):
            job.weight[i * job.taps + tap] += <real>(job.scale * totals[tap * width + i])
        if job.bias:
            job.bias[i] += <real>(job.scale * totals[job.taps * width + i])
