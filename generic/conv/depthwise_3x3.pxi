"""All three passes of a depthwise 3x3 convolution on wide rows, with nothing packed.

A piece of work takes a band of rows in a run of planes. For the parameters' gradients it does so
for a share of the batch's bands, and sums them in double.
"""

from libc.string cimport memset

from .common cimport Axis, State, ceil_div, for_each, idx, real, reserve, scratch
from .convolution cimport BACKWARD, PARAMETERS
from .gemm cimport LINE, even_share

include "epilogue.pxi"
include "geometry.pxi"
include "job.pxi"


cdef extern from "conv/depthwise_3x3.h" nogil:
    enum:
        DEPTHWISE_OVERHANG, DEPTHWISE_SUMS

    ctypedef struct DepthwiseBand:
        idx planes, y, y_stop, stride, top, left
        const real* source
        idx source_step, source_height, source_width
        real* target
        idx target_step, target_width
        const real* lowest
        const real* highest
        const real* zeros
        const real* inside
        real* spare
        idx spare_step

    ctypedef struct Depthwise3x3Kernels:
        void filter(const DepthwiseBand* band, const real* weight, const real* bias) nogil
        void spread(const DepthwiseBand* band, const real* weight, const real* bias) nogil
        void correlate(const DepthwiseBand* band, double* sums) nogil

    const Depthwise3x3Kernels* depthwise_3x3_kernels(int isa)


cdef enum:
    BAND_POSITIONS = 16384  # about the most in a band, over all its planes


cdef struct Depthwise3x3:
    const ConvJob* job
    DepthwiseBand band  # what all of them have in common
    idx height, rows, bands  # of a target plane, of a band, and the bands of a plane
    idx planes, runs  # of a run, and the runs of a sample
    idx shares  # of the batch's bands. Only PARAMETERS has fewer shares than bands.
    idx sums  # their offset in the workspace, where they lie by share and plane
    Buffers spare


cdef bint suits_depthwise_3x3(const ConvJob* job) noexcept nogil:
    cdef const Axis* axis = &job.sweeps[0].axis
    cdef int i
    if job.groups == 1 or job.sources * job.targets > 1 or axis.size > 1 or not is_pointwise(axis):
        return False
    for i in range(1, 3):
        axis = &job.sweeps[i].axis
        if not (axis.kernel == 3 and axis.dilation == 1
                and axis.stride == job.sweeps[1].axis.stride <= 2
                and 0 <= axis.pad <= DEPTHWISE_OVERHANG
                and 0 <= axis.pad_end <= DEPTHWISE_OVERHANG):
            return False
    # The other depthwise algorithm is as fast on rows of less than a vector and a half.
    return 2 * min(axis.size // axis.stride, axis.out) >= 3 * job.gemm.lanes


cdef void plan_depthwise_3x3(State* state, Depthwise3x3* plan, const ConvJob* job) noexcept nogil:
    cdef const Axis* down = &job.sweeps[1].axis
    cdef const Axis* across = &job.sweeps[2].axis
    cdef DepthwiseBand* band = &plan.band
    band.stride, band.top, band.left = down.stride, down.pad, across.pad
    band.source_step, band.target_step = job.source_layout.channel, job.target_layout.channel
    band.source_height, plan.height = down.size, down.out
    band.source_width, band.target_width = across.size, across.out
    if job.direction == BACKWARD:
        band.source_height, plan.height = plan.height, band.source_height
        band.source_width, band.target_width = band.target_width, band.source_width
    plan.rows = even_share(plan.height, max(BAND_POSITIONS // band.target_width, 16))
    plan.bands = ceil_div(plan.height, plan.rows)
    plan.planes = even_share(job.groups, BAND_POSITIONS // (4 * plan.rows * band.target_width))
    plan.runs, plan.shares = ceil_div(job.groups, plan.planes), job.batch * plan.bands
    if job.direction == PARAMETERS:
        plan.shares = min(plan.shares, ceil_div(ENOUGH_PIECES, plan.runs))
        plan.sums = reserve(job.reserved, plan.shares * job.groups * DEPTHWISE_SUMS, sizeof(double))

    band.spare_step = band.source_width + 2 * LINE
    plan.spare = buffers_for(job, 2 * band.spare_step)
    cdef real* rows = <real*>scratch(state, 2 * band.spare_step, sizeof(real))
    if rows:
        memset(rows, 0, 2 * band.spare_step * sizeof(real))
        band.zeros = rows + LINE
        band.inside = band.zeros + band.spare_step
        memset(<real*>band.inside, 0xff, band.source_width * sizeof(real))


cdef void depthwise_3x3_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Depthwise3x3* plan = <const Depthwise3x3*>context
    cdef const ConvJob* job = plan.job
    cdef const Depthwise3x3Kernels* kernels = depthwise_3x3_kernels(job.isa)
    cdef DepthwiseBand band = plan.band
    cdef idx plane = next_digit(&piece, plan.runs) * plan.planes
    cdef idx number, sample, bands = job.batch * plan.bands
    cdef const real* bias = job.bias + plane if job.bias else NULL
    cdef double* sums = NULL
    band.planes = min(plan.planes, job.groups - plane)
    band.spare = buffer_of(job, plan.spare, worker) + LINE
    if job.direction == PARAMETERS:
        sums = <double*>(job.workspace + plan.sums) + (piece * job.groups + plane) * DEPTHWISE_SUMS
        memset(sums, 0, band.planes * DEPTHWISE_SUMS * sizeof(double))
    for number in range(bands * piece // plan.shares, bands * (piece + 1) // plan.shares):
        sample = number
        band.y = next_digit(&sample, plan.bands) * plan.rows
        band.y_stop = min(band.y + plan.rows, plan.height)
        band.source = job.source + sample * job.source_layout.sample + plane * band.source_step
        band.target = job.target + target_offset(job, sample, plane)
        if sums:
            kernels.correlate(&band, sums)
        elif job.direction == BACKWARD:
            kernels.spread(&band, job.weight + plane * job.taps, bias)
        else:
            kernels.filter(&band, job.weight + plane * job.taps, bias)


cdef void run_depthwise_3x3(Depthwise3x3* plan, const ConvJob* job) noexcept nogil:
    cdef DepthwiseBand* band = &plan.band
    plan.job, band.lowest = job, job.source
    band.highest = (job.source + (job.batch - 1) * job.source_layout.sample
                    + (job.groups - 1) * band.source_step + band.source_height * band.source_width)
    for_each(depthwise_3x3_piece, plan, plan.shares * plan.runs, job.threads)
    if job.direction != PARAMETERS:
        apply_epilogue_to_groups(job)
        return
    cdef double* sums = <double*>(job.workspace + plan.sums)
    cdef idx plane, tap
    add_parts(sums, plan.shares, job.groups * DEPTHWISE_SUMS)
    for plane in range(job.groups):
        for tap in range(job.taps):
            job.weight[plane * job.taps + tap] += <real>(job.scale * sums[tap])
        if job.bias:
            job.bias[plane] += <real>(job.scale * sums[job.taps])
        sums += DEPTHWISE_SUMS
