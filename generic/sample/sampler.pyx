"""Picks the grid sampler's strategy for a pass, and runs its pieces."""

from thnn_cy._core.plan cimport Images
from thnn_cy._core.runnable cimport Runnable

from .common cimport (
    Layout, Planes, Report, State, ceil_div, for_each, idx, is_planar, planar_layout, real,
)
from .overflow cimport for_each_watched
from .planar cimport close_planar, open_planar, plan_planar

include "sampler_gather.pxi"
include "sampler_packed.pxi"
include "sampler_picture.pxi"
include "sampler_scatter.pxi"
include "sampler_schedule.pxi"


cdef SamplerPlan* reshape_sampler(
    State* state, const Sampler* sampler, const Planes* x, const idx* out, Layout input,
    Layout output, Layout grad_input, SamplerPass kind, const real* typical_grid,
) noexcept nogil:
    cdef SamplerSchedule* s = start_schedule(state, sampler, x, out, kind)
    if not s:
        return NULL
    s.input, s.output, s.grad_input = input, output, grad_input
    s.scattered = crosses_rows(s, typical_grid, 8, 1)
    if kind == SAMPLED_OUTPUT and packing_pays(s, typical_grid):
        plan_packed_gather(s)
    elif kind != INPUT_GRADIENT:
        plan_gather(s)
        plan_tiles(s, typical_grid)
    if kind != INPUT_GRADIENT and not s.channels_in_lanes and not is_planar(output):
        plan_planar(state, &s.plan.workspace, &s.planar_output, output, s.batch, s.planes, s.points)
        s.output = planar_layout(s.planes, s.points)
    if scatters_in(kind):
        plan_scatter(s, typical_grid)
    plan_workers(s, run_length(s))
    return &s.plan


cdef void sampler_piece(const void* context, idx piece, int worker) noexcept nogil:
    """The two gradients take turns by sample, so that the second finds its data in the cache."""
    cdef const SamplerJob* job = <const SamplerJob*>context
    cdef const SamplerSchedule* s = job.schedule
    cdef idx pieces = s.scatters + s.gathers + s.packed_gathers
    piece += job.first
    if s.packed_gathers:
        gather_packed(job, piece // pieces, piece % pieces, worker)
    elif piece % pieces < s.scatters:
        scatter_band(job, piece // pieces, piece % pieces, worker)
    else:
        worker_holds(job, worker)[0] = -1
        gather_chunk(job, piece // pieces, piece % pieces - s.scatters, worker)


cdef void run_sampler(
    const SamplerPlan* plan, const SamplerArrays* arrays, char* workspace, Report* report
) noexcept nogil:
    cdef const SamplerSchedule* s = <const SamplerSchedule*>plan
    cdef bint forward = s.kind == SAMPLED_OUTPUT
    cdef SamplerJob job = SamplerJob(schedule=s, arrays=arrays[0], workspace=workspace, first=0)
    job.arrays.output = open_planar(&s.planar_output, arrays.output, workspace, forward)
    cdef int worker
    for worker in range(s.threads):
        worker_holds(&job, worker)[0] = -1
    if s.spans:
        for_each(survey_piece, &job, ceil_div(s.spans, SPANS_TOGETHER), s.threads)
    cdef idx pieces = s.batch * (s.scatters + s.gathers + s.packed_gathers)
    while job.first < pieces:
        if s.shared:
            for_each(pack_part, &job, s.parts, s.threads)
        for_each_watched(sampler_piece, &job, s.parts if s.shared else pieces, s.threads)
        job.first += s.parts if s.shared else pieces
    if forward:
        close_planar(&s.planar_output, arrays.output, workspace)
    report.algorithm = plan.algorithm


cdef class KeptSampler(Runnable):
    """A plan for arrays like these. With `backward`, `run` takes the gradients after them.

    Those `gradients` are "both", "input" or "grid". The options are the fields of the graph's
    GridSample.
    """

    cdef const SamplerPlan* plan
    cdef SamplerPass kind

    def __init__(self, input, output, grid, bint backward=False, gradients="both", **options):
        cdef int axes = 3 if grid.ndim == 5 else 2
        cdef Images x = self.images("input", input, axes, sizeof(real), False)
        cdef Images y = self.images("output", output, axes, sizeof(real), not backward)
        shape = x.shape.batch, *output.shape[output.ndim - axes:], axes
        cdef real* points = <real*>self.dense("grid", grid, shape, sizeof(real), False)
        cdef Sampler sampler = read_options(axes, options)
        if (x.shape.batch, x.shape.planes) != (y.shape.batch, y.shape.planes):
            raise ValueError("input and output differ in their samples or channels")
        self.kind = {"both": BOTH_GRADIENTS, "input": INPUT_GRADIENT, "grid": GRID_GRADIENT}[
            gradients] if backward else SAMPLED_OUTPUT
        if backward and self.kind != GRID_GRADIENT:
            self.alike("gradInput", input, True)
        if backward and self.kind != INPUT_GRADIENT:
            self.alike("gradGrid", grid, True)
        self.plan = reshape_sampler(
            &self.state, &sampler, &x.shape, y.shape.size, x.layout, y.layout, x.layout,
            self.kind, points)
        self.adopt(&self.plan.workspace if self.plan else NULL)

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef SamplerArrays arrays = SamplerArrays(
            input=<real*>data[0], output=<real*>data[1], grid=<real*>data[2],
            grad_input=<real*>data[3], grad_grid=<real*>data[4 - (self.kind == GRID_GRADIENT)])
        run_sampler(self.plan, &arrays, workspace, report)
