"""Warps one (H, W[, C]) picture of reals or bytes by two maps of positions or of displacements.

It is the gather, with a grid that is made a run at a time and never leaves the cache.
"""

from libc.math cimport fmax, fmin, rint

from thnn_cy._core.plan cimport raise_failure
from thnn_cy._core.runnable cimport Runnable

from .common cimport Planes, Report, ceil_div, channels_last_layout, for_each, idx, real
from .sampler cimport SAMPLED_OUTPUT, Sampler

include "sampler_gather.pxi"
include "sampler_kernels.pxi"
include "sampler_schedule.pxi"
include "sampler_windows.pxi"


cdef extern from "sample/sampler_picture.h" nogil:
    enum:
        PICTURE_WORD

    ctypedef struct MapRow:
        const real* x
        const real* y
        idx step
        real column, row, pace

    ctypedef struct PictureKernels:
        void join_maps(real* grid, const MapRow*, idx count) nogil
        void bytes(unsigned char* output, const Gather*, const WindowSum*) nogil

    const PictureKernels* picture_kernels(int isa)


cdef struct WarpJob:
    SamplerJob job
    const real* x
    const real* y
    idx step  # of the maps
    bint relative
    QuickTask task  # is QUICK_BYTES for bytes, even if the plan is not quick


cdef void make_grid(const WarpJob* warp, real* grid, idx start, idx stop) noexcept nogil:
    cdef const SamplerSchedule* s = warp.job.schedule
    cdef idx row = start // s.columns, column = start % s.columns, count
    cdef MapRow maps
    while start < stop:
        count = min(stop - start, s.columns - column)
        maps = MapRow(x=warp.x + start * warp.step, y=warp.y + start * warp.step, step=warp.step,
                      column=warp.relative * column, row=warp.relative * row, pace=warp.relative)
        picture_kernels(s.isa).join_maps(grid, &maps, count)
        grid, start, row, column = grid + 2 * count, start + count, row + 1, 0


cdef void plan_bytes(SamplerSchedule* s) noexcept nogil:
    s.quick = can_be_quick(s) and s.planes <= QUICK_WORD
    limit_loads(&s.gathering, s.sums, s.gathering.taps * (QUICK_WORD - s.planes) if s.quick
                else PICTURE_WORD - s.planes)


cdef void gather_bytes(
    const SamplerSchedule* s, const Gather* all, const real* grid, unsigned char* output
) noexcept nogil:
    cdef int k, found = index_kernels(s.isa).index(<void*>all.table, grid, all.count, &s.gathering)
    if s.gathering.limit >= 0:
        picture_kernels(s.isa).bytes(output, all, s.sums)
    cdef PointWindow window
    cdef WindowTerms terms
    cdef double total
    cdef idx plane, i = -1
    while found & SOME_DEFERRED:
        i = index_kernels(s.isa).next_moved(&window, all.table, i + 1, all.count, &s.gathering)
        if i == all.count:
            return
        if not window.deferred:
            continue
        list_terms(&terms, &window, s.sums, &s.gathering)
        for plane in range(all.planes):
            total = terms.fill
            for k in range(terms.count):
                total += terms.weight[k] * (<const unsigned char*>all.image)[terms.at[k] + plane]
            output[i * all.planes + plane] = <unsigned char>rint(fmin(fmax(total, 0), 255))


cdef const real* grid_of(const WarpJob* warp, real* room, idx start, idx stop) noexcept nogil:
    """One array of positions is a grid as it stands."""
    if warp.step == 2 and not warp.relative:
        return warp.x + 2 * start
    make_grid(warp, room, start, stop)
    return room


cdef void warp_points(const WarpJob* warp, Gather* all, idx start, idx stop) noexcept nogil:
    """A worker's block has room for the grid of up to eight runs."""
    cdef const SamplerSchedule* s = warp.job.schedule
    cdef const real* grid = grid_of(warp, worker_block(s, <char*>all.table, 1), start, stop)
    cdef idx point_bytes = s.planes * (1 if warp.task == QUICK_BYTES else sizeof(real))
    cdef char* output = <char*>warp.job.arrays.output + start * point_bytes
    cdef QuickTile tile = QuickTile(
        grid=grid, values=output, grad_grid=NULL, points=0, rows=1, pitch=0)
    all.count = stop - start
    cdef idx i = quick_kernels(s.isa).gather(warp.task, &tile, all, &s.gathering) if s.quick else 0
    while i < stop - start:
        all.count = min(s.run, stop - start - i)
        if warp.task == QUICK_BYTES:
            gather_bytes(s, all, grid + 2 * i, <unsigned char*>output + i * point_bytes)
        else:
            gather_run(s, all, grid + 2 * i, <real*>(output + i * point_bytes), NULL)
        i += s.run


cdef void warp_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const WarpJob* warp = <const WarpJob*>context
    cdef const SamplerSchedule* s = warp.job.schedule
    cdef idx start = part_start(piece, s.gathers, s.points)
    cdef idx count = part_start(piece + 1, s.gathers, s.points) - start
    cdef idx i, parts = ceil_div(count, 4 * s.run), later = start + points_ahead(s)
    cdef Gather all = Gather(table=worker_table(&warp.job, worker), image=warp.job.arrays.input,
                             count=0, planes=s.planes, area=1, lead=0)
    cdef real room[4]
    if later < s.points:
        all.lead = offset_between(s, grid_of(warp, room, start, start + 1),
                                  grid_of(warp, room + 2, later, later + 1))
    for i in range(parts):
        warp_points(warp, &all, start + part_start(i, parts, count),
                    start + part_start(i + 1, parts, count))


cdef class KeptWarp(Runnable):
    """A plan for `thnn_cy.warp`, which has checked the arrays. None is empty, the pictures are
    contiguous, and the maps are contiguous or the two halves of a contiguous (H, W, 2) array."""

    cdef WarpJob warp

    def __init__(self, picture, output, x, y, idx step, bint relative, dict options):
        self.alike("picture", picture, False)
        self.alike("output", output, True)
        self.alike("x", x, False)
        self.alike("y", y, False)
        cdef Sampler sampler = read_options(2, options)
        cdef idx planes = picture.shape[2] if picture.ndim == 3 else 1
        cdef Planes shape = Planes(axes=2, batched=False, batch=1, planes=planes,
                                   size=[1, picture.shape[0], picture.shape[1]], volume=0)
        cdef idx out[3]
        out = [1, output.shape[0], output.shape[1]]
        shape.volume = shape.size[1] * shape.size[2]
        cdef SamplerSchedule* s = start_schedule(&self.state, &sampler, &shape, out, SAMPLED_OUTPUT)
        raise_failure(&self.state)
        s.input = channels_last_layout(s.planes, s.volume)
        s.output = channels_last_layout(s.planes, s.points)
        plan_gather(s)
        plan_workers(s, run_length(s))
        self.warp.job.schedule, self.warp.step, self.warp.relative = s, step, relative
        self.warp.task = QUICK_CHANNELS if s.channels_in_lanes else QUICK_PLANAR
        if picture.itemsize == 1:
            self.warp.task = QUICK_BYTES
            plan_bytes(s)
        self.adopt(&s.plan.workspace)

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef WarpJob warp = self.warp
        warp.job.arrays.input, warp.job.arrays.output = <real*>data[0], <real*>data[1]
        warp.x, warp.y, warp.job.workspace = <real*>data[2], <real*>data[3], workspace
        for_each(warp_piece, &warp, warp.job.schedule.gathers, warp.job.schedule.threads)
        report.algorithm = warp.job.schedule.plan.algorithm
