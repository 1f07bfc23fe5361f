"""The parameters' gradients of many small groups. A piece sums a bundle over a share of boxes."""

from libc.string cimport memset

from .common cimport State, accreal, ceil_div, for_each, idx, real, scratch

include "depthwise.pxi"
include "geometry.pxi"
include "job.pxi"


cdef struct DepthwiseGradient:
    Depthwise depthwise
    idx shares
    idx size  # of a piece's sums: by target plane, tap and lane, with the bias as a last tap
    double* sums  # by bundle and share


cdef void plan_depthwise_gradient(
    State* state, DepthwiseGradient* gradient, const ConvJob* job
) noexcept nogil:
    cdef const Depthwise* depthwise = &gradient.depthwise
    plan_depthwise(state, &gradient.depthwise, job)
    gradient.shares = min(ceil_div(ENOUGH_PIECES, depthwise.channel_blocks), job.batch * depthwise.boxes)
    gradient.size = job.targets * (job.sources * job.taps + 1) * job.gemm.lanes
    gradient.sums = <double*>scratch(state, depthwise.channel_blocks * gradient.shares * gradient.size,
                                     sizeof(double))


cdef void correlate_share(const void* context, idx piece, int worker) noexcept nogil:
    cdef const DepthwiseGradient* gradient = <const DepthwiseGradient*>context
    cdef const Depthwise* depthwise = &gradient.depthwise
    cdef const ConvJob* job = depthwise.job
    cdef double* sums = gradient.sums + piece * gradient.size
    cdef idx share = next_digit(&piece, gradient.shares), units = job.batch * depthwise.boxes
    cdef idx unit, plane, t, group = first_group(depthwise, piece)
    cdef idx pitch = depthwise.target_pitch * job.gemm.lanes
    cdef BoxExtent box[3]
    cdef DepthwiseWindows windows
    memset(sums, 0, gradient.size * sizeof(double))
    for unit in range(units * share // gradient.shares, units * (share + 1) // gradient.shares):
        windows = load_box(depthwise, box, group, unit, worker)
        for plane in range(job.targets):
            move_target(depthwise, True, box, group, unit, plane, worker)
            for t in range(box[0].length):
                windows.source = own(depthwise.sources, worker) + t * frame_step(depthwise)
                depthwise.kernels.correlate(
                    sums + plane * (windows.taps + 1) * job.gemm.lanes, &windows,
                    own(depthwise.targets, worker) + t * box[1].length * pitch, pitch,
                )


cdef void run_depthwise_gradient(
    const DepthwiseGradient* gradient, real* grad_weight, real* grad_bias, accreal scale
) noexcept nogil:
    cdef const Depthwise* depthwise = &gradient.depthwise
    cdef const ConvJob* job = depthwise.job
    cdef idx channel_block, first, group, plane, i, share
    cdef idx lanes = job.gemm.lanes, depth = job.sources * job.taps
    cdef double* sums
    cdef const double* own_sums
    for_each(correlate_share, gradient, depthwise.channel_blocks * gradient.shares, job.threads)
    for channel_block in range(depthwise.channel_blocks):
        sums, first = gradient.sums + channel_block * gradient.shares * gradient.size, channel_block * lanes
        for share in range(1, gradient.shares):
            for i in range(gradient.size):
                sums[i] += sums[share * gradient.size + i]
        for group in range(first, min(first + lanes, job.groups)):
            own_sums = sums + group - first_group(depthwise, channel_block)
            for plane in range(group * job.targets, (group + 1) * job.targets):
                for i in range(depth):
                    grad_weight[plane * depth + i] += <real>(scale * own_sums[i * lanes])
                if grad_bias:
                    grad_bias[plane] += <real>(scale * own_sums[depth * lanes])
                own_sums += (depth + 1) * lanes
