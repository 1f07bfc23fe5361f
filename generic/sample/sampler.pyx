"""Picks the grid sampler's strategy for a pass, and runs its pieces."""

from libc.string cimport memset

from thnn_cy._core.plan cimport Images
from thnn_cy._core.runnable cimport Runnable

from .common cimport (
    Layout, Planes, Report, State, ceil_div, for_each, idx, real, scratch, threads_for,
)
from .overflow cimport for_each_watched
from .planar cimport close_planar, open_planar, plan_planar

include "sampler_gather.pxi"
include "sampler_packed.pxi"
include "sampler_scatter.pxi"
include "sampler_schedule.pxi"


cdef Sampler* create_sampler(
    State* state, bint align_corners, SamplerPadding padding
) noexcept nogil:
    cdef Sampler* sampler = <Sampler*>scratch(state, 1, sizeof(Sampler))
    if sampler:
        sampler[0] = Sampler(align_corners=align_corners, padding=padding)
    return sampler


cdef SamplerPlan* reshape_sampler(
    State* state, const Sampler* sampler, const Planes* x, const idx* out, Layout input,
    Layout output, SamplerPass kind, const real* typical_grid,
) noexcept nogil:
    cdef SamplerSchedule* s = <SamplerSchedule*>scratch(state, 1, sizeof(SamplerSchedule))
    if not s:
        return NULL
    cdef bint scatters = kind == BOTH_GRADIENTS or kind == INPUT_GRADIENT
    cdef bint gathers = kind != INPUT_GRADIENT
    cdef idx points = out[1] * out[2]
    s.kind, s.isa, s.batch, s.planes = kind, state.isa, x.batch, x.planes
    s.rows, s.columns = out[1], out[2]
    s.sampling = Sampling(height=x.size[1], width=x.size[2], points=points,
                          align_corners=sampler.align_corners, padding=sampler.padding)
    s.gathers = s.packed_gathers = s.scatters = s.spans = s.plan.workspace.bytes = 0
    plan_planar(state, &s.plan.workspace, &s.output, output, x.batch, x.planes, points)
    s.input.kernels = s.grad_input.kernels = NULL
    if gathers:
        plan_planar(state, &s.plan.workspace, &s.input, input, x.batch, x.planes, x.volume)
    if scatters:
        plan_planar(state, &s.plan.workspace, &s.grad_input, input, x.batch, x.planes, x.volume)

    # Either direction takes about 2 cycles for each value and 4 for each point.
    s.threads = threads_for(state, (gathers + scatters) * 2.0 * x.batch * points * (x.planes + 2)
                            + scatters * 0.5 * x.batch * x.planes * x.volume)
    if kind == SAMPLED_OUTPUT and packing_pays(s, typical_grid):
        plan_packed_gather(s)
    elif gathers:
        s.plan.algorithm, s.gathers = "gather", ceil_div(points, CHUNK_POINTS)
    if scatters:
        plan_scatter(s, typical_grid)
    return &s.plan


cdef void sampler_piece(const void* context, idx piece, int worker) noexcept nogil:
    """The two gradients take turns by sample, so that the second finds its data in the cache."""
    cdef const SamplerJob* job = <const SamplerJob*>context
    cdef const SamplerSchedule* s = job.schedule
    cdef idx pieces = s.scatters + s.gathers + s.packed_gathers
    if s.packed_gathers:
        gather_packed(job, piece // pieces, piece % pieces, worker)
    elif piece % pieces < s.scatters:
        scatter_band(job, piece // pieces, piece % pieces, worker)
    else:
        gather_chunk(job, piece // pieces, piece % pieces - s.scatters)


cdef void run_sampler(
    const SamplerPlan* plan, const SamplerArrays* arrays, char* workspace, Report* report
) noexcept nogil:
    cdef const SamplerSchedule* s = <const SamplerSchedule*>plan
    cdef bint forward = s.kind == SAMPLED_OUTPUT
    cdef SamplerJob job = SamplerJob(schedule=s, arrays=arrays[0], workspace=workspace)
    job.arrays.input = open_planar(&s.input, arrays.input, workspace, False)
    job.arrays.output = open_planar(&s.output, arrays.output, workspace, forward)
    job.arrays.grad_input = open_planar(&s.grad_input, arrays.grad_input, workspace, True)
    if s.packed_gathers:
        memset(workspace + s.held, -1, s.threads * sizeof(idx))
    if s.spans:
        for_each(survey_piece, &job, ceil_div(s.spans, SPANS_TOGETHER), s.threads)
    for_each_watched(sampler_piece, &job, s.batch * (s.scatters + s.gathers + s.packed_gathers),
                     s.threads)
    close_planar(&s.output if forward else &s.grad_input,
                 arrays.output if forward else arrays.grad_input, workspace)
    report.algorithm = plan.algorithm


cdef class KeptSampler(Runnable):
    """A plan for arrays like these. With `backward`, `run` takes both gradients after them."""

    cdef const SamplerPlan* plan

    def __init__(self, input, output, grid, bint align_corners, str padding, bint backward=False):
        cdef Images x = self.images("input", input, 2, sizeof(real), False)
        cdef Images y = self.images("output", output, 2, sizeof(real), not backward)
        shape = x.shape.batch, y.shape.size[1], y.shape.size[2], 2
        cdef real* points = <real*>self.dense("grid", grid, shape, sizeof(real), False)
        cdef int number = ["zeros", "border", "reflection"].index(padding)
        if (x.shape.batch, x.shape.planes) != (y.shape.batch, y.shape.planes):
            raise ValueError("input and output differ in their samples or channels")
        if backward:
            self.alike("gradInput", input, True)
            self.alike("gradGrid", grid, True)
        self.plan = reshape_sampler(
            &self.state, create_sampler(&self.state, align_corners, <SamplerPadding>number),
            &x.shape, y.shape.size, x.layout, y.layout,
            BOTH_GRADIENTS if backward else SAMPLED_OUTPUT, points)
        self.adopt(&self.plan.workspace if self.plan else NULL)

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef SamplerArrays arrays = SamplerArrays(
            input=<real*>data[0], output=<real*>data[1], grid=<real*>data[2],
            grad_input=<real*>data[3], grad_grid=<real*>data[4])
        run_sampler(self.plan, &arrays, workspace, report)
