"""Plans and runs a pass of a locally connected layer."""

from libc.math cimport isnan

from thnn_cy._core.plan cimport Images
from thnn_cy._core.runnable cimport Runnable

from .common cimport (
    CONVOLUTION, Axis, Layout, Report, State, Window, for_each, idx, real, scratch, sliding, times,
    window_over,
)
from .planar cimport close_planar, open_planar, plan_planar

include "partition.pxi"
include "ring.pxi"


cdef LocalLayer* create_local(
    State* state, const Window* window, idx inputs, idx outputs
) noexcept nogil:
    cdef LocalLayer* layer = <LocalLayer*>scratch(state, 1, sizeof(LocalLayer))
    if layer:
        layer[0] = LocalLayer(
            y=window.axis[1], x=window.axis[2], inputs=inputs, outputs=outputs,
            area=window.axis[1].size * window.axis[2].size, positions=window.out_volume,
            taps=window.taps, filter=times(inputs, window.taps))
    return layer


cdef LocalPlan* reshape_local(
    State* state, const LocalLayer* layer, idx batch, Layout input, Layout output, LocalPass kind
) noexcept nogil:
    cdef LocalSchedule* s = <LocalSchedule*>scratch(state, 1, sizeof(LocalSchedule))
    if not s:
        return NULL
    s.layer, s.cut, s.plan.workspace.bytes = layer[0], partition_for(state, layer, batch, kind), 0
    s.plan.algorithm = b"samples in lanes" if s.cut.samples_in_lanes else b"taps in lanes"
    plan_planar(state, &s.plan.workspace, &s.input, input, batch, layer.inputs, layer.area)
    plan_planar(state, &s.plan.workspace, &s.output, output, batch, layer.outputs, layer.positions)
    plan_rings(s)
    return &s.plan


cdef double output_by_definition(const LocalJob* job, idx at) noexcept nogil:
    """One element of the output, from the taps that lie inside the image."""
    cdef const LocalLayer* layer = &job.schedule.layer
    cdef idx position = at % layer.positions, plane = at // layer.positions % layer.outputs
    cdef idx sample = at // layer.positions // layer.outputs, c, y, x
    cdef idx top = position // layer.x.out * layer.y.stride - layer.y.pad
    cdef idx left = position % layer.x.out * layer.x.stride - layer.x.pad
    cdef const real* image = job.arrays.input + sample * layer.inputs * layer.area
    cdef const real* weight = job.arrays.weight + (position * layer.outputs + plane) * layer.filter
    cdef double total = job.arrays.bias[plane * layer.positions + position]
    for c in range(layer.inputs):
        for y in range(max(top, 0), min(top + layer.y.kernel, layer.y.size)):
            for x in range(max(left, 0), min(left + layer.x.kernel, layer.x.size)):
                total += (<double>image[(c * layer.y.size + y) * layer.x.size + x]
                          * weight[c * layer.taps + (y - top) * layer.x.kernel + x - left])
                if isnan(total):
                    return total
    return total


cdef inline bint has_nan(const real* values, idx count) noexcept nogil:
    """It has no early exit, so that the compiler can vectorise it."""
    cdef int found = 0
    cdef idx i
    for i in range(count):
        found |= values[i] != values[i]
    return found


cdef void redo_nans(const LocalJob* job, Report* report) noexcept nogil:
    """Whole windows hold the padding's zeros, which an infinite weight wrongly turns into NaN."""
    cdef const LocalSchedule* s = job.schedule
    cdef idx at, count = s.cut.batch * s.layer.outputs * s.layer.positions
    if not has_nan(job.arrays.output, count):
        return
    for at in range(count):
        if isnan(job.arrays.output[at]):
            job.arrays.output[at], report.fell_back = output_by_definition(job, at), True


cdef void run_local(
    const LocalPlan* plan, const LocalArrays* arrays, char* workspace, Report* report
) noexcept nogil:
    cdef const LocalSchedule* s = <const LocalSchedule*>plan
    cdef bint forward = s.cut.kind == LOCAL_FORWARD, backward = s.cut.kind == LOCAL_BACKWARD
    cdef LocalJob job = LocalJob(schedule=s, arrays=arrays[0], workspace=workspace)
    job.arrays.input = open_planar(&s.input, arrays.input, workspace, backward)
    job.arrays.output = open_planar(&s.output, arrays.output, workspace, forward)
    for_each(local_piece, &job, s.cut.pieces, s.cut.threads)
    report.algorithm = plan.algorithm
    if forward:
        if s.cut.whole_windows and (is_padded(&s.layer.y) or is_padded(&s.layer.x)):
            redo_nans(&job, report)
        close_planar(&s.output, arrays.output, workspace)
    elif backward:
        close_planar(&s.input, arrays.input, workspace)


cdef class KeptLocal(Runnable):
    """A plan for arrays like these. An axis is (stride, padding before, padding after)."""

    cdef const LocalPlan* plan

    def __init__(self, input, output, weight, bias, h, w, str direction="forward"):
        cdef int kind = ["forward", "backward", "accumulate"].index(direction)
        cdef Images x = self.images("input", input, 2, sizeof(real), kind == LOCAL_BACKWARD)
        cdef Images y = self.images("output", output, 2, sizeof(real), kind == LOCAL_FORWARD)
        kH, kW = weight.shape[4:]
        cdef Axis down = sliding(kH, h[0], h[1]), across = sliding(kW, w[0], w[1])
        down.pad_end, across.pad_end = h[2], w[2]
        cdef Window window = window_over(&self.state, &x.shape, sliding(1), down, across,
                                         CONVOLUTION)
        out, planes = (y.shape.size[1], y.shape.size[2]), (y.shape.planes, x.shape.planes)
        cdef bint adds = kind == LOCAL_ACCUMULATE
        self.dense("weight", weight, out + planes + (kH, kW), sizeof(real), adds)
        self.dense("bias", bias, planes[:1] + out, sizeof(real), adds)
        if not self.state.status and (y.shape.batch, out) != (
                x.shape.batch, (window.out[1], window.out[2])):
            raise ValueError(f"output has shape {output.shape}, which the input does not give")
        self.plan = reshape_local(
            &self.state, create_local(&self.state, &window, x.shape.planes, y.shape.planes),
            x.shape.batch, x.layout, y.layout, <LocalPass>kind)
        self.adopt(&self.plan.workspace if self.plan else NULL)

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef LocalArrays arrays = LocalArrays(
            <real*>data[0], <real*>data[1], <real*>data[2], <real*>data[3], 1)
        run_local(self.plan, &arrays, workspace, report)
