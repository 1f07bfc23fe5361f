"""The gradient of a max pooling, which adds each element of gradOutput at its index, and unpooling.

An index may point anywhere in its plane. A piece of work owns a stretch of gradInput and adds to
it in gradOutput's order, so no division of the work changes a sum. The indices are taken in runs,
and a piece skips the runs that miss its stretch. The bounds of a run of positions are noted while
they are checked. Those of a run of offsets follow from its windows.
"""

from libc.string cimport memset

from .checks cimport Bounds, IndexRangeKernels, index_range_kernels
from .common cimport (
    THNN_INDEX_ERROR, Axis, Planes, State, Tensor, Window, ceil_div, fail, for_each, idx, real,
    reals, scratch, threads_for,
)
from .pooling cimport (
    ADAPTIVE, ADD_AT_OFFSETS, ADD_AT_TAPS, READ_AT_POSITIONS, STORE_AT_POSITIONS, IndexUse,
)

include "offsets.pxi"
include "windows.pxi"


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
        void locate(idx* positions, const idx* corners, const idx* rows, idx pitch,
                    const idx* columns, idx count) nogil

    const UnpoolingKernels* unpooling_kernels(int isa)


cdef enum:
    LARGE_PLANE_BYTES = 64 << 10  # A larger plane is cleared just ahead of the additions.
    CACHED_BYTES = 16 << 20  # Up to this size, prefetching what is read back only costs time.
    SHORTEST_RUN = 1024
    MOST_RUNS = 1 << 14
    MOST_NARROW_TERMS = 512  # A float32 sum of more could drift by 1e-5.
    LONGEST_WIDE_STRETCH = 1 << 19
    # So many positions lie unused between two workers' lists. The CPU prefetches past the end of a
    # list, and would otherwise keep taking the next one away from its worker.
    POSITIONS_APART = 512


cdef struct Unpooling:
    const UnpoolingKernels* kernels
    const IndexRangeKernels* checks
    const idx* indices
    real* pooled  # It has an element for each index.
    real* full  # The indices point into it.
    double* wide  # `stretch` sums for each worker, or NULL to add in place.
    idx planes, volume, out_volume
    idx group, groups  # The planes in a piece, and the number of such sets of planes.
    idx parts, stretch  # The pieces in a plane, and their length. With several, `group` is 1.
    idx runs, run  # The runs of indices in a plane, and their length.
    Bounds* bounds  # Those of each run of each group, if the indices are positions.
    const OffsetTable* offsets  # Otherwise, the windows of a run.
    idx* positions  # A run of them for each worker, worked out from the offsets.
    int threads
    bint stores, refused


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
    State* state, Unpooling* job, const Tensor* indices, Bounds allowed
) noexcept nogil:
    cdef idx piece, at = 0, pieces = job.groups * job.runs
    job.bounds = <Bounds*>scratch(state, pieces, sizeof(Bounds))
    if state.status:
        return
    for_each(bound_run, job, pieces, job.threads)
    for piece in range(pieces):
        if job.bounds[piece].low < allowed.low or job.bounds[piece].high > allowed.high:
            while at < indices.count - 1 and allowed.low <= job.indices[at] <= allowed.high:
                at += 1
            refuse_index(state, indices, at, allowed)
            return


cdef void check_offsets_piece(const void* context, idx piece, int worker) noexcept nogil:
    """A plane is checked in as many parts as it is filled in."""
    cdef Unpooling* job = <Unpooling*>context
    cdef idx first = piece // job.parts * job.group, share = ceil_div(job.runs, job.parts) * job.run
    cdef idx start = min(piece % job.parts * share, job.out_volume), plane
    cdef idx count = min(share, job.out_volume - start), whole = count // job.run, i
    cdef const idx* offsets
    for i in range(2 if job.offsets.columns else 1):
        for plane in range(first, min(first + job.group, job.planes)):
            offsets = job.indices + (i * job.planes + plane) * job.out_volume + start
            if not job.checks.each_below(offsets, job.run, job.offsets.limits[i], whole) or not (
                job.checks.each_below(offsets + whole * job.run, count % job.run,
                                      job.offsets.limits[i], 1)
            ):
                job.refused = True


cdef void check_offsets(State* state, Unpooling* job, const Tensor* indices) noexcept nogil:
    cdef idx at, limit, outputs = job.planes * job.out_volume
    job.positions = <idx*>scratch(state, job.run + POSITIONS_APART, job.threads * sizeof(idx))
    job.refused = False
    for_each(check_offsets_piece, job, 0 if state.status else job.groups * job.parts, job.threads)
    for at in range(indices.count if job.refused else 0):
        limit = job.offsets.limits[at // outputs][at % job.out_volume % job.run]
        if not 0 <= job.indices[at] < limit:
            refuse_index(state, indices, at, Bounds(low=0, high=limit - 1))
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
    const Unpooling* job, idx plane, idx group, idx low, int worker
) noexcept nogil:
    cdef real* sums = job.full + plane * job.volume + low
    cdef double* wide = job.wide + worker * job.stretch if job.wide else NULL
    cdef const OffsetTable* table = job.offsets
    cdef idx* positions = job.positions + worker * (job.run + POSITIONS_APART) if table else NULL
    cdef Scatter scatter
    cdef Bounds bounds
    cdef idx run, i, needed, cleared = 0, length = min(job.stretch, job.volume - low)
    if wide:
        memset(wide, 0, length * sizeof(double))
    for run in range(job.runs):
        if table:
            bounds = Bounds(low=run * table.advance,
                            high=min(run * table.advance + table.reach, job.volume) - 1)
        else:
            bounds = job.bounds[group * job.runs + run]
        if bounds.high < low or bounds.low >= low + length:
            continue
        scatter = scatter_from(job, plane, run, low)
        scatter.all_inside = bounds.low >= low and bounds.high < low + length
        if table:
            job.kernels.locate(
                positions, table.corners, scatter.indices, table.pitch,
                scatter.indices + job.out_volume if table.columns else NULL, scatter.count)
            scatter.indices, scatter.low = positions, low - bounds.low
        if wide:
            job.kernels.scatter_wide(wide, &scatter)
            continue
        needed = min(bounds.high + 1 - low, length)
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
    cdef Scatter scatter
    if job.parts == job.runs == 1 and not job.wide and job.bounds and job.bounds[group].low >= 0:
        scatter = scatter_from(job, first, 0, 0)
        job.kernels.fill_planes(job.full + first * job.volume, &scatter, stop - first)
        return
    for plane in range(first, stop):
        fill_stretch(job, plane, group, low, worker)


cdef bint sums_are_long(const Window* window) noexcept nogil:
    """Whether so many windows share an element that float32 cannot add their gradients."""
    cdef double sharing = 1
    cdef const Axis* axis
    cdef int i
    for i in range(3):
        axis = &window.axis[i]
        if axis.kernel == ADAPTIVE:
            sharing *= min(axis.out, axis.out // axis.size + 2)
        else:
            sharing *= min(axis.out, axis.kernel, ceil_div(span_of(axis), axis.stride))
    return sizeof(real) < sizeof(double) and sharing > MOST_NARROW_TERMS


cdef bint only_padding(const Window* window) noexcept nogil:
    """Whether the windows hold no input, which is true of all of them or of none.

    To step over a whole axis, a window needs a dilation above the axis's length. THNN's padding is
    the same on both sides and at most half the kernel, which leaves room for one window only.
    """
    cdef int i
    for i in range(3):
        if window.axis[i].dilation > 1 and sliding_window(&window.axis[i], 0).count == 0:
            return True
    return False


cdef double halo_of(const Window* window) noexcept nogil:
    """The share of a plane from which windows reach into a part of it."""
    cdef const Axis* axis
    cdef int i
    for i in range(3):
        axis = &window.axis[i]
        if axis.size > 1:
            return 0 if axis.kernel == ADAPTIVE else (span_of(axis) - 1.0) / axis.size
    return 0


cdef idx quickest_parts(const Unpooling* job, double halo) noexcept nogil:
    """How many parts of a plane let the threads finish soonest. Each also reads its halo."""
    cdef double time, least = ceil_div(job.planes, job.threads)
    cdef idx parts, best = 1
    for parts in range(2, job.threads + 1 if job.planes < 8 * job.threads else 0):
        time = ceil_div(job.planes * parts, job.threads) * (1.0 / parts + halo)
        if time < 0.97 * least:
            best, least = parts, time
    return best


cdef void divide_unpooling(Unpooling* job, double halo, bint wide) noexcept nogil:
    cdef idx parts = quickest_parts(job, halo), threads = job.threads
    if wide:
        parts = max(parts, ceil_div(job.volume, LONGEST_WIDE_STRETCH))
    job.stretch = ceil_div(job.volume, parts)
    job.parts = ceil_div(job.volume, job.stretch)
    job.group, job.run = 1, job.out_volume
    if job.parts > 1 or job.volume * <idx>sizeof(real) > LARGE_PLANE_BYTES:
        job.run = max(SHORTEST_RUN, ceil_div(job.planes * job.out_volume, MOST_RUNS))
    else:
        job.group = ceil_div(job.planes, 32 * threads if threads > 1 else 1)
    if job.offsets:
        job.run = job.offsets.outputs
    job.groups, job.runs = ceil_div(job.planes, job.group), ceil_div(job.out_volume, job.run)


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


cdef void follow_indices(
    State* state, IndexUse use, const Planes* x, const Window* window, const Tensor* pooled,
    const Tensor* full, const Tensor* indices,
) noexcept nogil:
    cdef Unpooling job
    cdef OffsetTable table
    if state.status or not x.batch:
        return
    job.planes, job.offsets, job.bounds = x.batch * x.planes, &table, NULL
    # A whole sequence, or a whole batch of adaptive planes, counts as one plane.
    if use == ADD_AT_TAPS:
        list_frame_offsets(state, &table, &window.axis[2], x.planes)
        job.planes = x.batch
    elif use == ADD_AT_OFFSETS:
        list_adaptive_offsets(state, &table, window, job.planes)
        job.planes = 1
    else:
        job.offsets = NULL
    cdef bint adds = use <= ADD_AT_OFFSETS, wide = adds and sums_are_long(window)
    job.kernels, job.checks = unpooling_kernels(state.isa), index_range_kernels(state.isa)
    job.pooled, job.indices, job.full = reals(pooled), <idx*>indices.data, reals(full)
    job.volume, job.out_volume = full.count // job.planes, pooled.count // job.planes
    job.threads = threads_for(state, 2.0 * indices.count + full.count * sizeof(real) / 16.0)
    job.stores = use == STORE_AT_POSITIONS
    divide_unpooling(&job, halo_of(window) if adds else 0, wide)
    job.wide = <double*>scratch(state, job.threads * job.stretch, sizeof(double)) if wide else NULL
    if job.offsets:
        check_offsets(state, &job, indices)
    else:
        check_indices(state, &job, indices,
                      Bounds(low=-(adds and only_padding(window)), high=job.volume - 1))
    if use == READ_AT_POSITIONS and not state.status:
        for_each(read_back_run, &job, job.groups * job.runs, job.threads)
    elif not state.status:
        for_each(unpool_piece, &job, job.groups * job.parts, job.threads)
