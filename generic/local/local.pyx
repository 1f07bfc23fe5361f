"""Plans and runs a pass of a locally connected layer."""

from thnn_cy._core.plan cimport Images
from thnn_cy._core.runnable cimport Runnable

from .common cimport (
    CONVOLUTION, Axis, Report, State, Window, for_each, idx, real, scratch, sliding, times,
    window_over,
)

include "choice.pxi"
include "partition.pxi"
include "ring.pxi"


cdef LocalLayer* create_local(
    State* state, const Window* window, idx inputs, idx outputs
) noexcept nogil:
    cdef LocalLayer* layer = <LocalLayer*>scratch(state, 1, sizeof(LocalLayer))
    if not layer:
        return NULL
    layer[0] = LocalLayer(
        z=window.axis[0], y=window.axis[1], x=window.axis[2], inputs=inputs, outputs=outputs,
        taps=window.taps, filter=times(inputs, window.taps))
    if layer.z.size == layer.z.kernel == 1 and not is_padded(&layer.z):
        layer.z, layer.y = layer.y, layer.z
    return layer


cdef LocalPlan* reshape_local(
    State* state, const LocalLayer* layer, idx batch, LocalLayouts layouts, LocalPass kind,
    LocalAlgorithm algorithm,
) noexcept nogil:
    cdef LocalSchedule* s = <LocalSchedule*>scratch(state, 1, sizeof(LocalSchedule))
    if not s:
        return NULL
    cdef const char** names = ["samples in lanes", "taps in lanes", "positions in lanes"]
    if not suits(algorithm, layer, batch):
        algorithm = fastest_algorithm(state, layer, batch, &layouts, kind)
    s.layer, s.layouts, s.plan.algorithm = layer[0], layouts, names[<int>algorithm]
    s.cut = partition_for(state, layer, batch, kind, algorithm)
    s.plan.workspace.bytes = 0
    plan_rings(s)
    return &s.plan


cdef void run_local(
    const LocalPlan* plan, const LocalArrays* arrays, char* workspace, Report* report
) noexcept nogil:
    cdef const LocalSchedule* s = <const LocalSchedule*>plan
    cdef LocalJob job = LocalJob(schedule=s, arrays=arrays, workspace=workspace, report=report)
    report.algorithm = plan.algorithm
    for_each(local_piece, &job, s.cut.pieces, s.cut.threads)


cdef class KeptLocal(Runnable):
    """A plan for arrays like these. Each of `axes` is (stride, padding before, padding after).

    `lanes` forces an algorithm: "samples", "taps" or "positions".
    """

    cdef const LocalPlan* plan

    def __init__(self, input, output, weight, bias, axes, str direction="forward", lanes=None):
        cdef int algorithm = ["samples", "taps", "positions", None].index(lanes)
        cdef int kind = ["forward", "backward", "accumulate"].index(direction), rank = len(axes), i
        if not 1 <= rank <= 3 or weight.ndim != 2 * rank + 2:
            raise ValueError(f"weight has shape {weight.shape}, which misfits {rank} spatial axes")
        cdef Images x = self.images("input", input, rank, sizeof(real), kind == LOCAL_BACKWARD)
        cdef Images y = self.images("output", output, rank, sizeof(real), kind == LOCAL_FORWARD)
        kernel, out = weight.shape[rank + 2:], output.shape[output.ndim - rank:]
        cdef bint adds = kind == LOCAL_ACCUMULATE
        self.dense("weight", weight, (*out, y.shape.planes, x.shape.planes, *kernel), sizeof(real),
                   adds)
        cdef Images b = self.images("bias", bias, rank, sizeof(real), adds)
        cdef Axis axis[3]
        axis = [sliding(1), sliding(1), sliding(1)]
        for i, (stride, before, after) in enumerate(axes, 3 - rank):
            axis[i] = sliding(kernel[i - 3 + rank], stride, before)
            axis[i].pad_end = after
        cdef Window window = window_over(&self.state, &x.shape, axis[0], axis[1], axis[2],
                                         CONVOLUTION)
        if not self.state.status and (y.shape.batch, y.shape.size) != (x.shape.batch, window.out):
            raise ValueError(f"output has shape {output.shape}, which the input does not give")
        if bias.shape != (y.shape.planes, *out):
            raise ValueError(f"bias has shape {bias.shape}, expected that of one sample's output")
        self.plan = reshape_local(
            &self.state, create_local(&self.state, &window, x.shape.planes, y.shape.planes),
            x.shape.batch, LocalLayouts(x.layout, y.layout, b.layout), <LocalPass>kind,
            <LocalAlgorithm>algorithm)
        self.adopt(&self.plan.workspace if self.plan else NULL)

    @property
    def work(self) -> list[float]:
        """What the cost model counts at each position."""
        cdef const LocalSchedule* s = <const LocalSchedule*>self.plan
        cdef double work[KINDS_OF_WORK]
        if not self.workspace:
            raise TypeError("the plan has not been initialised")
        count_work(work, s.cut.algorithm, &s.layer, s.cut.batch, &s.layouts, s.cut.kernels.lanes)
        return work

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef LocalArrays arrays = LocalArrays(
            <real*>data[0], <real*>data[1], <real*>data[2], <real*>data[3], 1)
        run_local(self.plan, &arrays, workspace, report)
