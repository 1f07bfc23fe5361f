"""Create, reshape and run, as convolution.pxd describes them."""

from libc.string cimport memcpy

from .border cimport ZERO_BORDER
from .common cimport (
    CONVOLUTION, IDX_MAX, THNN_VALUE_ERROR, Axis, Layout, Planes, Report, State, Window,
    channels_last_layout, fail, idx, planar_layout, real, scratch, take_workspace, times,
    window_over, within,
)
from .gemm cimport NO_EPILOGUE

include "algorithms.pxi"
include "bias_gradient.pxi"
include "chunks.pxi"
include "connections.pxi"
include "job.pxi"
include "kept.pxi"
include "unfolding.pxi"


cdef Convolution* create_convolution(
    State* state, Direction direction, const Axis* axes, idx groups, idx inputs, idx outputs
) noexcept nogil:
    cdef Convolution* convolution = <Convolution*>scratch(state, 1, sizeof(Convolution))
    if convolution:
        memcpy(convolution.axis, axes, 3 * sizeof(Axis))
        convolution.groups, convolution.inputs, convolution.outputs = groups, inputs, outputs
        convolution.direction, convolution.border = direction, ZERO_BORDER
        convolution.upsampling = [1, 1, 1]
        convolution.constant_weight, convolution.packed = False, NULL
    return convolution


cdef ConvolutionPlan* reshape_convolution(
    State* state, Convolution* convolution, idx batch, const Window* window,
    const ConvOperands* operands,
) noexcept nogil:
    cdef ConvolutionPlan* plan = <ConvolutionPlan*>scratch(
        state, 1, sizeof(ConvolutionPlan) + sizeof(Chunks)
    )
    if not plan:
        return NULL
    cdef Chunks* chunks = <Chunks*>(plan + 1)
    plan.algorithm, plan.workspace.bytes, plan.details = NULL, 0, chunks
    chunks.request = request_for(convolution, batch, window, operands, &plan.workspace)
    if batch:
        plan_chunks(state, chunks)
    if batch and not state.status:
        plan.algorithm = ALGORITHM_NAMES[<int>chunks.full.chosen.algorithm]
    return plan


cdef void run_convolution(
    const ConvolutionPlan* plan, ConvArrays arrays, char* workspace, Report* report
) noexcept nogil:
    cdef const Chunks* chunks = <const Chunks*>plan.details
    report.algorithm = plan.algorithm
    if chunks.request.bias:
        arrays.bias = <real*>chunks.request.bias
    if chunks.request.batch:
        report.fell_back |= run_chunks(chunks, arrays, workspace)


cdef Window transposed_window(
    State* state, const Planes* x, const Axis* axes, const idx* adjustment, const char* pad_name,
    const char* adjustment_name,
) noexcept nogil:
    cdef const char* letters = "THW"
    cdef Planes endless = x[0]
    cdef Axis* axis
    cdef idx span, reached
    cdef int i
    endless.size = [IDX_MAX // 2, IDX_MAX // 2, IDX_MAX // 2]
    cdef Window window = window_over(state, &endless, axes[0], axes[1], axes[2], CONVOLUTION,
                                     pad_name)
    for i in range(3):
        axis = &window.axis[i]
        within(state, adjustment_name, adjustment[i], 0, max(axis.stride, axis.dilation) - 1,
               letters[i])
        span = (axis.kernel - 1) * axis.dilation + 1
        reached = min(times(x.size[i] - 1, axis.stride), IDX_MAX // 4) + span
        axis.out = window.out[i] = x.size[i]
        axis.size = 1 if state.status else reached - axis.pad - axis.pad_end + adjustment[i]
        if axis.size < 1:
            fail(state, THNN_VALUE_ERROR, "%s%c is %lld, which leaves nothing of an output of "
                 "length %lld", pad_name, letters[i], axis.pad, reached + adjustment[i])
            axis.size = 1
    window.out_volume = x.volume
    return window


cdef ConvolutionPlan* plan_convolution(
    State* state, const ConvolutionShape* shape, Direction direction
) noexcept nogil:
    if state.status:
        return NULL
    cdef Convolution* convolution = create_convolution(state, direction, shape.window.axis,
                                                       shape.groups, shape.inputs, shape.outputs)
    cdef Layout layouts[2]
    cdef idx planes, volume
    cdef int i
    for i in range(2):
        planes = shape.groups * (shape.outputs if i else shape.inputs)
        volume = volume_of(&shape.window, i)
        layouts[i] = (channels_last_layout(planes, volume) if shape.channels_last else
                      planar_layout(planes, volume))
    i = direction == BACKWARD
    cdef ConvOperands operands = ConvOperands(
        source=layouts[i], target=layouts[1 - i], residual=layouts[1 - i], has_residual=False,
        epilogue=NO_EPILOGUE,
    )
    return reshape_convolution(state, convolution, shape.batch, &shape.window, &operands)


cdef void convolve(
    State* state, const ConvolutionShape* shape, Direction direction, ConvArrays arrays
) noexcept nogil:
    cdef ConvolutionPlan* plan = plan_convolution(state, shape, direction)
    cdef char* workspace = take_workspace(state, &plan.workspace) if plan else NULL
    if not state.status:
        run_convolution(plan, arrays, workspace, &state.report)
