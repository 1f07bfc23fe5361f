"""Picks the kernel of a padding or a resizing, and divides the result's rows among threads."""

from .common cimport (
    THNN_VALUE_ERROR, Layout, Planes, Report, State, ceil_div, fail, idx, is_channels_last,
    is_planar, real, reserve, round_up, scratch, threads_for, times,
)
from .overflow cimport for_each_watched

include "resample_kept.pxi"
include "resample_taps.pxi"


cdef extern from "sample/resample.h" nogil:
    ctypedef void (*ResampleKernel)(const Resampling*, idx, idx, const ColumnStrip*, real*) nogil

    ctypedef struct ResampleKernels:
        ResampleKernel pad, repeat, gather_pairs, pad_backward, scatter_pairs, rows_in_lanes
        ResampleKernel copy_pixels, weigh_pixels
        idx lanes

    const ResampleKernels* resample_kernels(int isa)


cdef enum:
    RESAMPLE_PIECE = 16384  # about how many elements a piece reads and writes
    CACHED_BYTES = 24 << 20  # Prefetching costs 5% below this, and saves up to 40% above it.
    STRIP_COLUMNS = 320  # of the source: a vector's worth of rows and their transpose then fit L1
    STRIP_ELEMENTS = 4096  # of a channels-last source


# All of a plan. A *stack* is a run of planes without gaps between them, through which the kernels
# count rows. A piece is `piece_rows` rows of one strip of one stack.
cdef struct ResampleSchedule:
    ResamplePlan plan  # comes first, so that a pointer to it points to the schedule too
    Resampling tables  # with `source` and `result` left for a run to set
    ResampleKernel kernel
    ColumnStrip* strips
    idx stacks, stacks_in_sample
    idx rows, piece_rows, strip_count, pieces  # of one stack
    idx buffers, buffer_size  # the offset of the workers' buffers, and the elements of each
    Layout source, result
    int threads


cdef struct ResampleJob:
    const ResampleSchedule* schedule
    Resampling tables
    real* buffers


cdef void choose_planar_kernel(
    State* state, ResampleSchedule* s, AxisMap w, bint backward
) noexcept nogil:
    """Picks the kernel, makes its tables along W, and sizes its buffer.

    rows_in_lanes reads every column, and needs enough rows to fill a vector. The pairs win where
    most columns are skipped or rows are few.
    """
    cdef const ResampleKernels* kernels = resample_kernels(state.isa)
    cdef Resampling* r = &s.tables
    cdef idx widest = 0
    cdef bint repeats = w.rule == NEAREST and not backward
    cdef bint pairs = w.size >= 3 * w.out or not backward and s.rows < 8 and w.size > 1
    cdef ResampleTaps taps
    s.buffer_size = round_up(w.out + RESAMPLE_LANES, RESAMPLE_LANES) if backward else 0
    if w.rule == REPLICATE or w.rule == REFLECT:
        s.plan.algorithm = b"pad backward" if backward else b"pad"
        s.kernel = kernels.pad_backward if backward else kernels.pad
        plan_padding(r, w)
        return
    pairs &= w.rule != NEAREST and not (w.table and backward)
    if not repeats:
        taps = taps_along(state, w, backward and not pairs)
    if w.table and not state.status:
        repeats = only_copies(r.t) and only_copies(r.h) and only_copies(taps) and only_repeats(taps)
        pairs = pairs and only_pairs(r.t) and only_pairs(r.h) and only_pairs(taps)
    if repeats:
        s.plan.algorithm, s.kernel = "repeat", kernels.repeat
    elif pairs:
        s.plan.algorithm = b"scatter pairs" if backward else b"gather pairs"
        s.kernel = kernels.scatter_pairs if backward else kernels.gather_pairs
        plan_pairs(state, r, taps)
    else:
        s.plan.algorithm, s.kernel = "rows in lanes", kernels.rows_in_lanes
        s.strips = plan_strips(state, r, taps, STRIP_COLUMNS, kernels.lanes, &s.strip_count,
                               &widest)
        s.buffer_size = 2 * RESAMPLE_LANES * (widest + RESAMPLE_LANES)


cdef void choose_pixel_kernel(State* state, ResampleSchedule* s, ResampleTaps taps) noexcept nogil:
    """The same for channels-last arrays."""
    cdef const ResampleKernels* kernels = resample_kernels(state.isa)
    cdef Resampling* r = &s.tables
    cdef bint copies = not state.status and (
        only_copies(r.t) and only_copies(r.h) and only_copies(taps))
    cdef idx widest = 0
    s.plan.algorithm = b"copy pixels" if copies else b"weigh pixels"
    s.kernel = kernels.copy_pixels if copies else kernels.weigh_pixels
    s.strips = plan_strips(state, r, taps, ceil_div(STRIP_ELEMENTS, r.channels),
                           r.source_pixel if copies else r.channels, &s.strip_count, &widest)
    s.buffer_size = 0 if copies else round_up((widest + 1) * r.channels, 16) + RESAMPLE_LANES


cdef void divide_into_stacks(ResampleSchedule* s, const Planes* x, bint last) noexcept nogil:
    """Counts the stacks, and the rows in each."""
    cdef const Resampling* r = &s.tables
    cdef idx read = r.t.source_size * r.h.source_size * r.source_width
    cdef idx written = r.t.size * r.h.size * r.width, planes = 1 if last else x.planes
    s.stacks, s.stacks_in_sample = 1, 1
    if planes > 1 and (s.source.channel != read or s.result.channel != written):
        s.stacks, s.stacks_in_sample = x.batch * planes, planes
    elif s.source.sample != planes * read or s.result.sample != planes * written:
        s.stacks = x.batch
    s.rows = x.batch * planes // s.stacks * r.t.size * r.h.size


cdef ResamplePlan* reshape_resampler(
    State* state, const Resampler* resampler, const Planes* x, const idx* out, Layout input,
    Layout output, bint backward,
) noexcept nogil:
    cdef ResampleSchedule* s = <ResampleSchedule*>scratch(state, 1, sizeof(ResampleSchedule))
    cdef bint last = not (is_planar(input) and is_planar(output))
    cdef AxisMap axis[3]
    cdef int i
    if last and x.planes > 1 and not (is_channels_last(input) and is_channels_last(output)):
        fail(state, THNN_VALUE_ERROR, "only one of input and output is channels-last")
    if state.status:
        return NULL
    for i in range(3):
        axis[i] = AxisMap(rule=resampler.rule, size=x.size[i], out=out[i], pad=resampler.pad[i],
                          table=NULL)
        if resampler.rule == TABULATED:
            axis[i].table = &resampler.tables[0] + i
    cdef Resampling* r = &s.tables
    s.source, s.result = output if backward else input, input if backward else output
    r.channels, r.source_pixel, r.pixel = x.planes, s.source.position, s.result.position
    r.source_width = (out[2] if backward else x.size[2]) * r.source_pixel
    r.width = (x.size[2] if backward else out[2]) * r.pixel
    r.t, r.h = taps_along(state, axis[0], backward), taps_along(state, axis[1], backward)
    s.plan.workspace.bytes, s.strips, s.strip_count = 0, NULL, 1
    divide_into_stacks(s, x, last)
    if last:
        choose_pixel_kernel(state, s, taps_along(state, axis[2], backward))
    else:
        choose_planar_kernel(state, s, axis[2], backward)

    # The cost is counted in elements moved. One gathered from pairs costs as much as moving 12.
    cdef const ResampleKernels* kernels = resample_kernels(state.isa)
    cdef double written = out[0] * out[1] * out[2], rows = s.rows * s.stacks
    cdef double elements = x.batch * x.planes * (
        12 * written if s.kernel == kernels.gather_pairs
        else written + x.size[0] * x.size[1] * x.size[2])
    cdef bint in_lanes = s.kernel == kernels.rows_in_lanes
    r.prefetches = elements * sizeof(real) > CACHED_BYTES
    s.piece_rows = <idx>(RESAMPLE_PIECE * s.strip_count * (rows / elements)) + 1
    s.piece_rows = round_up(s.piece_rows, RESAMPLE_LANES) if in_lanes else s.piece_rows
    s.pieces = ceil_div(s.rows, s.piece_rows) * s.strip_count
    cdef double cycles = elements * (0.6 if in_lanes else 0.25) + 10 * rows
    s.threads = min(threads_for(state, cycles), s.stacks * s.pieces)
    s.buffers = reserve(&s.plan.workspace, times(s.threads, s.buffer_size), sizeof(real))
    return NULL if state.status else &s.plan


cdef void resample_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const ResampleJob* job = <const ResampleJob*>context
    cdef const ResampleSchedule* s = job.schedule
    cdef Resampling tables = job.tables
    cdef idx sample, plane
    if piece >= s.pieces:
        sample = piece // s.pieces // s.stacks_in_sample
        plane, piece = piece // s.pieces % s.stacks_in_sample, piece % s.pieces
        tables.source += sample * s.source.sample + plane * s.source.channel
        tables.result += sample * s.result.sample + plane * s.result.channel
    cdef idx row = piece // s.strip_count * s.piece_rows
    s.kernel(&tables, row, min(s.piece_rows, s.rows - row),
             s.strips + piece % s.strip_count if s.strips else NULL,
             job.buffers + worker * s.buffer_size)


cdef void run_resampler(
    const ResamplePlan* plan, const real* source, real* result, char* workspace, Report* report
) noexcept nogil:
    cdef const ResampleSchedule* s = <const ResampleSchedule*>plan
    cdef ResampleJob job
    job.schedule, job.tables, job.buffers = s, s.tables, <real*>(workspace + s.buffers)
    job.tables.source, job.tables.result = source, result
    for_each_watched(resample_piece, &job, s.stacks * s.pieces, s.threads)
    report.algorithm = plan.algorithm
