"""What the entry points of the locally connected layers share."""

from libc.stdint cimport INT32_MAX

from .calls cimport LocalCall
from .common cimport (
    CONVOLUTION, THNN_AUTO, Axis, Layout, Planes, Shape, State, Tensor, Window,
    channels_last_layout, dims, expect_shape, idx, planar_layout, read_kernel, real, reals,
    shape_like, sliding, take_workspace, times, told, window_over, within,
)
from .local cimport (
    FASTEST_IN_LANES, LOCAL_ACCUMULATE, LOCAL_BACKWARD, LOCAL_FORWARD, LocalArrays, LocalLayouts,
    LocalPlan, create_local, reshape_local, run_local,
)

include "frames.pxi"
include "results.pxi"


cdef Window local_window(
    State* state, const LocalCall* call, const Planes* x, const char* weight_shapes
) noexcept nogil:
    """Checks the scalars against the input, and against the kernel in the weight's shape."""
    cdef const char* letters = "THW"
    cdef Axis axis[3]
    cdef idx pad_end[3]
    cdef int i
    told(state, "inputDepth", call.inputDepth, x.size[0])
    told(state, "inputHeight", call.inputHeight, x.size[1])
    told(state, b"inputWidth" if x.axes > 1 else b"nInputFrame", call.inputWidth, x.size[2])
    axis = [sliding(call.kT, call.dT, call.padT), sliding(call.kH, call.dH, call.padH),
            sliding(call.kW, call.dW, call.padW)]
    pad_end = [call.padEndT, call.padEndH, call.padEndW]
    for i in range(3):
        if i < 3 - x.axes:
            axis[i] = sliding(1)
        elif pad_end[i] != THNN_AUTO:
            axis[i].pad_end = within(state, "padEnd", pad_end[i], 0, INT32_MAX, letters[i])
    read_kernel(state, call.weight or call.gradWeight, 3 if x.axes > 1 else 4, 2 * x.axes + 2,
                weight_shapes, axis, x.axes)
    cdef Window window = window_over(state, x, axis[0], axis[1], axis[2], CONVOLUTION)
    told(state, "outputHeight", call.outputHeight, window.out[1])
    told(state, "outputWidth", call.outputWidth, window.out[2])
    return window


cdef Shape unflattened_shape(const Planes* x, const Window* window, idx outputs) noexcept nogil:
    """The weight's shape: (*positions, O, I, *kernel)."""
    cdef Shape shape
    cdef int i
    shape.ndim = 2 * x.axes + 2
    shape.size[x.axes], shape.size[x.axes + 1] = outputs, x.planes
    for i in range(x.axes):
        shape.size[i] = window.out[3 - x.axes + i]
        shape.size[x.axes + 2 + i] = window.axis[3 - x.axes + i].kernel
    return shape


cdef inline Shape output_shape(
    const Planes* x, const Window* window, idx outputs, bint planar
) noexcept nogil:
    if planar:
        return shape_like(x, outputs, window.out)
    return sequence_like(x, window.out_volume, outputs)


cdef inline Layout dense_layout(idx planes, idx volume, bint planar) noexcept nogil:
    return planar_layout(planes, volume) if planar else channels_last_layout(planes, volume)


cdef void connect_locally(
    State* state, const LocalCall* call, Planes x, const char* weight_shapes, bint planar=True
) noexcept nogil:
    """Checks and runs any pass. Unless they are `planar`, the arrays are sequences of frames."""
    cdef const Tensor* weight = call.weight or call.gradWeight
    cdef const Tensor* bias = call.bias or call.gradBias
    cdef Window w = local_window(state, call, &x, weight_shapes)
    if state.status:
        return
    cdef bint flat = weight.ndim == 3
    cdef idx outputs = weight.size[1 if flat else x.axes]
    if flat:
        expect_shape(state, weight, dims(w.out_volume, outputs, times(x.planes, w.taps)))
    else:
        expect_shape(state, weight, unflattened_shape(&x, &w, outputs))
    cdef Planes sample = x
    sample.batched = False
    expect_shape(state, bias, output_shape(&sample, &w, outputs, planar))
    shape_results(state, call, output_shape(&x, &w, outputs, planar))
    if state.status or not x.batch:
        return

    cdef Layout output = dense_layout(outputs, w.out_volume, planar)
    cdef LocalPlan* plan = reshape_local(
        state, create_local(state, &w, x.planes, outputs), x.batch,
        LocalLayouts(input=dense_layout(x.planes, x.volume, planar), output=output, bias=output),
        LOCAL_FORWARD if call.output else LOCAL_BACKWARD if call.gradInput else LOCAL_ACCUMULATE,
        FASTEST_IN_LANES)
    cdef LocalArrays arrays = LocalArrays(
        input=reals(call.gradInput or call.input), output=reals(call.output or call.gradOutput),
        weight=reals(weight), bias=reals(bias), scale=<real>call.scale)
    cdef char* workspace = take_workspace(state, &plan.workspace) if plan else NULL
    if workspace:
        run_local(plan, &arrays, workspace, &state.report)
