"""Picks the kernel of a padding or an upsampling, and divides the result's rows among threads."""

from thnn_cy._core.plan cimport Images
from thnn_cy._core.runnable cimport Runnable

from .common cimport (
    THNN_VALUE_ERROR, Layout, Planes, Report, State, ceil_div, fail, idx, real, reserve, round_up,
    scratch, threads_for, times,
)
from .overflow cimport for_each_watched
from .planar cimport PlanarCopy, close_planar, open_planar, plan_planar

include "resample_taps.pxi"


cdef extern from "sample/resample.h" nogil:
    ctypedef void (*ResampleKernel)(const Resampling*, idx, idx, const ColumnStrip*, real*) nogil

    ctypedef struct ResampleKernels:
        ResampleKernel pad, repeat, gather_pairs, pad_backward, scatter_pairs, rows_in_lanes

    const ResampleKernels* resample_kernels(int isa)


cdef enum:
    RESAMPLE_PIECE = 16384  # about how many elements a piece reads and writes
    CACHED_BYTES = 24 << 20  # Prefetching costs 5% below this, and saves up to 40% above it.


# All of a plan. A piece is `piece_rows` rows of one strip; only rows_in_lanes has several strips.
cdef struct ResampleSchedule:
    ResamplePlan plan  # comes first, so that a pointer to it points to the schedule too
    Resampling tables  # with `source` and `result` left for a run to set
    ResampleKernel kernel
    ColumnStrip* strips
    idx rows, piece_rows, strip_count, pieces
    idx buffers, buffer_size  # the offset of the workers' buffers, and the elements of each
    PlanarCopy source, result
    int threads


cdef struct ResampleJob:
    const ResampleSchedule* schedule
    Resampling tables
    real* buffers


cdef Resampler* create_resampler(State* state, ResampleRule rule, const idx* pad) noexcept nogil:
    cdef Resampler* resampler = <Resampler*>scratch(state, 1, sizeof(Resampler))
    if resampler:
        resampler[0] = Resampler(rule=rule, pad=[pad[0], pad[1], pad[2]])
    return resampler


cdef void choose_resample_kernel(
    State* state, ResampleSchedule* s, AxisMap w, bint backward
) noexcept nogil:
    """Picks the kernel, makes its tables along W, and sizes its buffer.

    rows_in_lanes reads every column, and needs enough rows to fill a vector. The pairs win where
    most columns are skipped or rows are few.
    """
    cdef const ResampleKernels* kernels = resample_kernels(state.isa)
    cdef idx widest = 0
    s.strips, s.strip_count = NULL, 1
    s.buffer_size = round_up(w.out + RESAMPLE_LANES, RESAMPLE_LANES) if backward else 0
    if w.rule == REPLICATE or w.rule == REFLECT:
        s.plan.algorithm = b"pad backward" if backward else b"pad"
        s.kernel = kernels.pad_backward if backward else kernels.pad
        plan_padding(&s.tables, w)
    elif w.rule == NEAREST and not backward:
        s.plan.algorithm, s.kernel = "repeat", kernels.repeat
    elif w.rule != NEAREST and (w.size >= 3 * w.out or not backward and s.rows < 8 and w.size > 1):
        s.plan.algorithm = b"scatter pairs" if backward else b"gather pairs"
        s.kernel = kernels.scatter_pairs if backward else kernels.gather_pairs
        plan_pairs(state, &s.tables, taps_along(state, w, False))
    else:
        s.plan.algorithm, s.kernel = "rows in lanes", kernels.rows_in_lanes
        s.strips = plan_strips(state, &s.tables, taps_along(state, w, backward), &s.strip_count,
                               &widest)
        s.buffer_size = 2 * RESAMPLE_LANES * (widest + RESAMPLE_LANES)


cdef ResamplePlan* reshape_resampler(
    State* state, const Resampler* resampler, const Planes* x, const idx* out, Layout input,
    Layout output, bint backward,
) noexcept nogil:
    cdef ResampleSchedule* s = <ResampleSchedule*>scratch(state, 1, sizeof(ResampleSchedule))
    cdef AxisMap axis[3]
    cdef int i
    for i in range(3 if s else 0):
        axis[i] = AxisMap(rule=resampler.rule, size=x.size[i], out=out[i], pad=resampler.pad[i])
        if (resampler.rule == NEAREST and out[i] % x.size[i] or resampler.rule == REFLECT
                and max(axis[i].pad, out[i] - x.size[i] - axis[i].pad) >= x.size[i]):
            fail(state, THNN_VALUE_ERROR, "the rule cannot take length %lld to %lld",
                 x.size[i], out[i])
    if state.status:
        return NULL
    cdef idx read = x.size[0] * x.size[1] * x.size[2], written = out[0] * out[1] * out[2]
    s.tables.source_width, s.tables.width = x.size[2], out[2]
    if backward:
        read, written, input, output = written, read, output, input
        s.tables.source_width, s.tables.width = out[2], x.size[2]
    s.plan.workspace.bytes, s.rows = 0, x.batch * x.planes * (written // s.tables.width)
    plan_planar(state, &s.plan.workspace, &s.source, input, x.batch, x.planes, read)
    plan_planar(state, &s.plan.workspace, &s.result, output, x.batch, x.planes, written)
    s.tables.t = taps_along(state, axis[0], backward)
    s.tables.h = taps_along(state, axis[1], backward)
    choose_resample_kernel(state, s, axis[2], backward)

    # The cost is counted in elements moved. One gathered from pairs costs as much as moving 12.
    cdef bint gathers = s.kernel == resample_kernels(state.isa).gather_pairs
    cdef double elements = x.batch * x.planes * (12.0 * written if gathers else read + written)
    s.tables.prefetches = elements * sizeof(real) > CACHED_BYTES
    s.piece_rows = <idx>(RESAMPLE_PIECE * s.strip_count * (s.rows / elements)) + 1
    s.piece_rows = round_up(s.piece_rows, RESAMPLE_LANES) if s.strips else s.piece_rows
    s.pieces = ceil_div(s.rows, s.piece_rows) * s.strip_count
    cdef double cycles = elements * (0.6 if s.strips else 0.25) + 10.0 * s.rows
    s.threads = min(threads_for(state, cycles), s.pieces)
    s.buffers = reserve(&s.plan.workspace, times(s.threads, s.buffer_size), sizeof(real))
    return NULL if state.status else &s.plan


cdef void resample_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const ResampleJob* job = <const ResampleJob*>context
    cdef const ResampleSchedule* s = job.schedule
    cdef idx row = piece // s.strip_count * s.piece_rows
    s.kernel(&job.tables, row, min(s.piece_rows, s.rows - row),
             s.strips + piece % s.strip_count if s.strips else NULL,
             job.buffers + worker * s.buffer_size)


cdef void run_resampler(
    const ResamplePlan* plan, const real* source, real* result, char* workspace, Report* report
) noexcept nogil:
    cdef const ResampleSchedule* s = <const ResampleSchedule*>plan
    cdef ResampleJob job
    job.schedule, job.tables, job.buffers = s, s.tables, <real*>(workspace + s.buffers)
    job.tables.source = open_planar(&s.source, source, workspace, False)
    job.tables.result = open_planar(&s.result, result, workspace, True)
    for_each_watched(resample_piece, &job, s.pieces, s.threads)
    close_planar(&s.result, result, workspace)
    report.algorithm = plan.algorithm


cdef class KeptResampler(Runnable):
    """A plan for arrays like `input` and `output`. `pad` is the padding before T, H and W."""

    cdef const ResamplePlan* plan
    cdef bint backward

    def __init__(self, input, output, int axes, str rule, pad=(0, 0, 0), bint backward=False):
        cdef Images x = self.images("input", input, axes, sizeof(real), backward)
        cdef Images y = self.images("output", output, axes, sizeof(real), not backward)
        cdef int number = ["replicate", "reflect", "nearest", "corners", "edges"].index(rule)
        cdef int t, h, w
        t, h, w = pad if number <= REFLECT else (0, 0, 0)
        if (x.shape.batch, x.shape.planes) != (y.shape.batch, y.shape.planes):
            raise ValueError("input and output differ in their samples or channels")
        self.backward, self.plan = backward, reshape_resampler(
            &self.state, create_resampler(&self.state, <ResampleRule>number, [t, h, w]), &x.shape,
            y.shape.size, x.layout, y.layout, backward)
        self.adopt(&self.plan.workspace if self.plan else NULL)

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        run_resampler(self.plan, <real*>data[self.backward], <real*>data[not self.backward],
                      workspace, report)
