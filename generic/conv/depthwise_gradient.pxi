"""The parameters' gradients of many small groups.

A piece of work sums one channel block over a share of the boxes, in double.
"""

from libc.string cimport memset

from .common cimport State, ceil_div, for_each, idx, real, reserve

include "depthwise.pxi"
include "geometry.pxi"
include "job.pxi"


cdef struct DepthwiseGradient:
    Depthwise depthwise
    idx shares
    idx size  # of a piece's sums: by target plane, tap and lane, with the bias as a last tap
    idx sums  # their offset in the workspace, where they lie by channel block and share


cdef void plan_depthwise_gradient(
    State* state, DepthwiseGradient* gradient, ConvJob* job
) noexcept nogil:
    cdef const Depthwise* depthwise = &gradient.depthwise
    plan_depthwise(state, &gradient.depthwise, job)
    gradient.shares = min(ceil_div(ENOUGH_PIECES, depthwise.channel_blocks),
                          job.batch * depthwise.boxes)
    gradient.size = job.targets * (job.sources * job.taps + 1) * job.gemm.lanes
    gradient.sums = reserve(job.reserved,
                            depthwise.channel_blocks * gradient.shares * gradient.size,
                            sizeof(double))


cdef void correlate_share(const void* context, idx piece, int worker) noexcept nogil:
    cdef const DepthwiseGradient* gradient = <const DepthwiseGradient*>context
    cdef const Depthwise* depthwise = &gradient.depthwise
    cdef const ConvJob* job = depthwise.job
    cdef double* sums = <double*>(job.workspace + gradient.sums) + piece * gradient.size
    cdef idx share = next_digit(&piece, gradient.shares), units = job.batch * depthwise.boxes
    cdef idx unit, plane, t, group = first_group(job, piece)
    cdef idx pitch = depthwise.target_pitch * job.gemm.lanes
    cdef BoxExtent box[3]
    cdef DepthwiseWindows windows
    memset(sums, 0, gradient.size * sizeof(double))
    for unit in range(units * share // gradient.shares, units * (share + 1) // gradient.shares):
        windows = load_box(depthwise, box, group, unit, worker)
        for plane in range(job.targets):
            move_target(depthwise, True, box, group, unit, plane, worker)
            for t in range(box[0].length):
                windows.source = buffer_of(job, depthwise.sources, worker)
                windows.source += t * frame_step(depthwise)
                depthwise.kernels.correlate(
                    sums + plane * (windows.taps + 1) * job.gemm.lanes, &windows,
                    buffer_of(job, depthwise.targets, worker) + t * box[1].length * pitch, pitch,
                )


cdef void run_depthwise_gradient(DepthwiseGradient* gradient, const ConvJob* job) noexcept nogil:
    cdef idx blocks = gradient.depthwise.channel_blocks, block, group, plane, i
    cdef idx lanes = job.gemm.lanes, depth = job.sources * job.taps
    cdef double* sums = <double*>(job.workspace + gradient.sums)
    cdef const double* group_sums
    gradient.depthwise.job = job
    for_each(correlate_share, gradient, blocks * gradient.shares, job.threads)
    for block in range(blocks):
        add_parts(sums, gradient.shares, gradient.size)
        for group in range(block * lanes, min((block + 1) * lanes, job.groups)):
            group_sums = sums + group - first_group(job, block)
            for plane in range(group * job.targets, (group + 1) * job.targets):
                for i in range(depth):
                    job.weight[plane * depth + i] += <real>(job.scale * group_sums[i * lanes])
                if job.bias:
                    job.bias[plane] += <real>(job.scale * group_sums[depth * lanes])
                group_sums += (depth + 1) * lanes
        sums += gradient.shares * gradient.size
