"""The gradient of a max pooling: each element of gradOutput is added at its index. An unpooling
stores it there instead, and its own gradient reads it back.

An index may point anywhere in its plane. A piece of work owns a stretch of gradInput and adds to
it in gradOutput's order, so no division of the work changes a sum. Where a plane is divided, the
pass that checks the indices notes the bounds of each run of them, and a piece skips the runs that
miss its stretch.
"""

from libc.string cimport memset

from .checks cimport Bounds, IndexRangeKernels, index_range_kernels
from .common cimport (
    THNN_INDEX_ERROR, Axis, Planes, Shape, State, Tensor, Window, ceil_div, expect_shape, fail,
    for_each, idx, real, reals, scratch, shape_like, shape_output, shape_output_as, threads_for,
)

include "peaks.pxi"
include "ranges.pxi"


cdef extern from "pool/unpooling.h" nogil:
    ctypedef struct Scatter:
        const real* gradient
        const idx* indices
        idx count, low, length
        bint all_inside, stores
        const real* fetch
        idx spread

    ctypedef struct UnpoolingKernels:
        void clear(real* sums, idx count) nogil
        void scatter(real* sums, const Scatter* scatter) nogil
        void scatter_wide(double* sums, const Scatter* scatter) nogil
        void fill_planes(real* sums, const Scatter* first, idx planes) nogil
        void read_back(real* y, const real* x, const idx* indices, idx count, idx spread) nogil
        void add_at_offsets(real* sums, idx pitch, const real* terms, const idx* rows,
                            const idx* columns, const idx* corners, idx count) nogil

    const UnpoolingKernels* unpooling_kernels(int isa)


cdef enum:
    LARGE_PLANE_BYTES = 64 << 10  # beyond this, a plane is cleared just ahead of the additions
    CACHED_BYTES = 16 << 20  # up to this, prefetching what is read back only costs time
    SHORTEST_RUN = 1024
    MOST_RUNS = 1 << 14
    MOST_NARROW_TERMS = 512  # a float32 sum of more could drift by 1e-5
    LONGEST_WIDE_STRETCH = 1 << 19


cdef struct Unpooling:
    const UnpoolingKernels* kernels
    const IndexRangeKernels* checks
    const idx* indices
    real* pooled  # an element for each index
    real* full  # what the indices point into
    double* wide  # `stretch` sums for each worker, or NULL to add in place
    idx planes, volume, out_volume
    idx group, groups  # planes in a piece (if above 1, `parts` and `runs` are 1), and such pieces
    idx parts, stretch  # pieces in a plane, and their length
    idx runs, run  # runs of indices in a plane, and their length
    Bounds* bounds  # of each run of each group
    int threads
    bint stores


cdef void bound_run(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Unpooling* job = <const Unpooling*>context
    # A thread's share goes last to first, which leaves in its cache the indices it needs first.
    cdef idx pieces = job.groups * job.runs
    cdef idx share = ceil_div(pieces, job.threads), done = piece % share
    piece = min(piece - done + share, pieces) - 1 - done
    cdef idx plane = piece // job.runs * job.group, start = piece % job.runs * job.run
    cdef idx count = min(job.group, job.planes - plane) * min(job.run, job.out_volume - start)
    job.bounds[piece] = job.checks.bounds(job.indices + plane * job.out_volume + start, count)


cdef void refuse_index(State* state, const Tensor* indices, idx at, Bounds allowed) noexcept nogil:
    fail(state, THNN_INDEX_ERROR, "%s holds %lld at flat position %lld, expected %lld to %lld",
         indices.name, (<idx*>indices.data)[at], at, allowed.low, allowed.high)


cdef void check_indices(
    State* state, const Unpooling* job, const Tensor* indices, Bounds allowed
) noexcept nogil:
    cdef idx piece, at = 0, pieces = job.groups * job.runs
    for_each(bound_run, job, pieces, job.threads)
    for piece in range(pieces):
        if job.bounds[piece].low < allowed.low or job.bounds[piece].high > allowed.high:
            while at < indices.count - 1 and allowed.low <= job.indices[at] <= allowed.high:
                at += 1
            refuse_index(state, indices, at, allowed)
            return


cdef inline Scatter scatter_from(const Unpooling* job, idx plane, idx run, idx low) noexcept nogil:
    """From one run of a plane into the stretch that starts at `low`."""
    cdef idx start = plane * job.out_volume + run * job.run
    return Scatter(
        gradient=job.pooled + start, indices=job.indices + start,
        count=min(job.run, job.out_volume - run * job.run),
        low=low, length=min(job.stretch, job.volume - low), all_inside=True, stores=job.stores,
        fetch=NULL, spread=0 if job.wide else ceil_div(job.volume, job.out_volume))


cdef void fill_stretch(
    const Unpooling* job, idx plane, const Bounds* bounds, idx low, int worker
) noexcept nogil:
    cdef real* sums = job.full + plane * job.volume + low
    cdef double* wide = job.wide + worker * job.stretch if job.wide else NULL
    cdef Scatter scatter
    cdef idx run, i, needed, cleared = 0, length = min(job.stretch, job.volume - low)
    if wide:
        memset(wide, 0, length * sizeof(double))
    for run in range(job.runs):
        if bounds[run].high < low or bounds[run].low >= low + length:
            continue
        scatter = scatter_from(job, plane, run, low)
        scatter.all_inside = bounds[run].low >= low and bounds[run].high < low + length
        if wide:
            job.kernels.scatter_wide(wide, &scatter)
            continue
        needed = min(bounds[run].high + 1 - low, length)
        if needed > cleared:
            job.kernels.clear(sums + cleared, needed - cleared)
            cleared = needed
        scatter.fetch = sums + cleared
        job.kernels.scatter(sums, &scatter)
    if wide:
        for i in range(length):
            sums[i] = <real>wide[i]
    elif cleared < length:
        job.kernels.clear(sums + cleared, length - cleared)


cdef void unpool_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Unpooling* job = <const Unpooling*>context
    cdef idx group = piece // job.parts, low = piece % job.parts * job.stretch
    cdef idx first = group * job.group, stop = min(first + job.group, job.planes), plane
    cdef const Bounds* bounds = job.bounds + group * job.runs
    cdef Scatter scatter
    if job.parts == 1 and job.runs == 1 and not job.wide and bounds.low >= 0:
        scatter = scatter_from(job, first, 0, 0)
        job.kernels.fill_planes(job.full + first * job.volume, &scatter, stop - first)
        return
    for plane in range(first, stop):
        fill_stretch(job, plane, bounds, low, worker)


cdef inline bint sums_are_long(double sharing) noexcept nogil:
    """Whether so many windows share an element that float32 cannot add their gradients."""
    return sizeof(real) < sizeof(double) and sharing > MOST_NARROW_TERMS


cdef double windows_sharing(const Window* window) noexcept nogil:
    cdef double sharing = 1
    cdef const Axis* axis
    cdef int i
    for i in range(3):
        axis = &window.axis[i]
        sharing *= min(axis.out, axis.kernel, ceil_div(span_of(axis), axis.stride))
    return sharing


cdef void divide_unpooling(Unpooling* job, bint wide) noexcept nogil:
    cdef idx parts = 1, threads = job.threads
    if threads > 1 and job.planes < 8 * threads and job.planes % threads:
        parts = threads
    if wide:
        parts = max(parts, ceil_div(job.volume, LONGEST_WIDE_STRETCH))
    job.stretch = ceil_div(job.volume, parts)
    job.parts = ceil_div(job.volume, job.stretch)
    job.group, job.run = 1, job.out_volume
    if job.parts > 1 or job.volume * <idx>sizeof(real) > LARGE_PLANE_BYTES:
        job.run = max(SHORTEST_RUN, ceil_div(job.planes * job.out_volume, MOST_RUNS))
    else:
        job.group = ceil_div(job.planes, 32 * threads if threads > 1 else 1)
    job.groups, job.runs = ceil_div(job.planes, job.group), ceil_div(job.out_volume, job.run)


cdef bint plan_unpooling(
    State* state, Unpooling* job, idx planes, const Tensor* pooled, const Tensor* full,
    const Tensor* indices, bint wide=False, idx lowest=0,
) noexcept nogil:
    """Divides the work and checks the indices. Returns whether there is anything to do."""
    if state.status or not planes:
        return False
    job.kernels, job.checks = unpooling_kernels(state.isa), index_range_kernels(state.isa)
    job.stores = False
    job.pooled, job.indices, job.full = reals(pooled), <idx*>indices.data, reals(full)
    job.planes, job.volume, job.out_volume = planes, full.count // planes, pooled.count // planes
    job.threads = threads_for(state, 2.0 * indices.count + full.count * sizeof(real) / 16.0)
    divide_unpooling(job, wide)
    job.bounds = <Bounds*>scratch(state, job.groups * job.runs, sizeof(Bounds))
    job.wide = <double*>scratch(state, job.threads * job.stretch, sizeof(double)) if wide else NULL
    if not state.status:
        check_indices(state, job, indices, Bounds(low=lowest, high=job.volume - 1))
    return not state.status


cdef void max_pool_gradient(
    State* state, const Planes* x, const Window* window, const Tensor* input,
    const Tensor* gradOutput, Tensor* gradInput, const Tensor* indices,
) noexcept nogil:
    """Checks the arrays, and shapes and fills gradInput."""
    cdef Shape shape = shape_like(x, x.planes, &window.out[0])
    cdef Unpooling job
    expect_shape(state, gradOutput, shape)
    expect_shape(state, indices, shape)
    shape_output_as(state, gradInput, input)
    if not state.status and plan_unpooling(
        state, &job, x.batch * x.planes, gradOutput, gradInput, indices,
        sums_are_long(windows_sharing(window)), -only_padding(window),
    ):
        for_each(unpool_piece, &job, job.groups * job.parts, job.threads)


cdef void unpool(
    State* state, const Planes* x, const idx* size, const Tensor* input, Tensor* output,
    const Tensor* indices,
) noexcept nogil:
    cdef Unpooling job
    expect_shape(state, indices, shape_like(x, x.planes, &x.size[0]))
    shape_output(state, output, shape_like(x, x.planes, size))
    if plan_unpooling(state, &job, x.batch * x.planes, input, output, indices):
        job.stores = True
        for_each(unpool_piece, &job, job.groups * job.parts, job.threads)


cdef void read_back_run(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Unpooling* job = <const Unpooling*>context
    cdef idx first = piece // job.runs * job.group, start = piece % job.runs * job.run
    cdef idx count = min(job.run, job.out_volume - start), plane, at
    cdef bint cached = job.planes * job.volume * <idx>sizeof(real) <= CACHED_BYTES
    cdef idx spread = 0 if cached else job.volume // job.out_volume
    for plane in range(first, min(first + job.group, job.planes)):
        at = plane * job.out_volume + start
        job.kernels.read_back(job.pooled + at, job.full + plane * job.volume, job.indices + at,
                              count, spread)


cdef void unpool_gradient(
    State* state, const Planes* x, const idx* size, const Tensor* input, const Tensor* gradOutput,
    Tensor* gradInput, const Tensor* indices,
) noexcept nogil:
    cdef Unpooling job
    expect_shape(state, indices, shape_like(x, x.planes, &x.size[0]))
    expect_shape(state, gradOutput, shape_like(x, x.planes, size))
    shape_output_as(state, gradInput, input)
    if plan_unpooling(state, &job, x.batch * x.planes, gradInput, gradOutput, indices):
        for_each(read_back_run, &job, job.groups * job.runs, job.threads)
