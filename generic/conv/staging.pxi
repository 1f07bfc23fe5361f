"""Copies boxes of the source for the exact algorithms, and finds each tap's place in the copy."""

from libc.string cimport memset

from .common cimport (
    THNN_CONVOLUTION_MM, THNN_CONVOLUTION_VIRTUAL_MM, State, idx, round_up, scratch, times,
)

include "channels.pxi"
include "geometry.pxi"
include "job.pxi"


cdef enum:
    STAGED_BYTES = 160 << 10  # with the sums, this leaves half of a small L2 cache to the filters
    SMALL_BOX = 96  # below this, fetching the filters again for each box starts to show


cdef struct Staging:
    Geometry geometry
    Boxes boxes
    Packing layout
    idx* order  # the weight's taps, grouped by target part
    idx* first  # where each target part starts in `order`
    idx* steps  # by target part, source plane and tap: the offset in a staged box
    Buffers staged
    Buffers positions  # of idx; virtual_mm only


cdef void exact_reach(const Job* job, int algorithm, idx* reach) noexcept nogil:
    """A widely dilated axis is unfolded by every algorithm, as its halo would outgrow the box."""
    cdef int i
    reach[0] = 1
    for i in range(1, 3):
        reach[i] = full_reach(&job.sweeps[i])
        if algorithm == THNN_CONVOLUTION_MM or reach[i] > 2 * i * job.sweeps[i].axis.kernel:
            reach[i] = 1


cdef void cut_exactly(State* state, Staging* staging, const Job* job, int algorithm) noexcept nogil:
    cdef idx reach[3]
    exact_reach(job, algorithm, reach)
    cut_geometry(state, &staging.geometry, job.sweeps, reach, job.batch, job.groups * job.sources,
                 job.groups * job.targets)


cdef void plan_staging(
    State* state, Staging* staging, const Job* job, int algorithm, idx planes, idx volume
) noexcept nogil:
    """Prepares to stage `planes` source planes in boxes of at most `volume` positions."""
    cdef const Geometry* geometry = &staging.geometry
    cdef idx width = geometry.grid[2], most = max(volume // geometry.reach[1], min(volume, 64))
    if width > most:
        width = round_up(even_share(width, most), job.gemm.panel)
    staging.boxes = divide(geometry.frames, geometry.grid[1], geometry.grid[2], volume, width)
    cdef const idx* size = &staging.boxes.size[0]
    staging.layout = layout_for(
        size[0], size[1] + geometry.reach[1] - 1, size[2] + geometry.reach[2] - 1
    )
    cdef idx plane_step = times(geometry.source.parts, staging.layout.part_step)
    staging.staged = buffers_for(state, job, times(planes, plane_step))
    if algorithm == THNN_CONVOLUTION_VIRTUAL_MM:
        staging.positions = buffers_for(state, job, staging.boxes.volume * 2)
    cdef Placement* places = <Placement*>scratch(state, job.taps, sizeof(Placement))
    staging.steps = <idx*>scratch(state, (planes + 2) * job.taps + 2, sizeof(idx))
    if state.status:
        return
    staging.order = staging.steps + planes * job.taps
    staging.first = staging.order + job.taps
    place_taps(geometry, places)

    # A counting sort: first[part + 1] runs from where a part starts to where it ends.
    cdef idx* first = staging.first
    cdef idx part, tap, plane, count
    memset(first, 0, (geometry.target.parts + 2) * sizeof(idx))
    for tap in range(job.taps):
        first[places[tap].target_part + 2] += 1
    for part in range(geometry.target.parts):
        first[part + 2] += first[part + 1]
    for tap in range(job.taps):
        staging.order[first[places[tap].target_part + 1]] = tap
        first[places[tap].target_part + 1] += 1

    cdef idx* steps = staging.steps
    cdef const Placement* place
    for part in range(geometry.target.parts):
        count = first[part + 1] - first[part]
        for tap in range(count):
            place = &places[staging.order[first[part] + tap]]
            steps[tap] = (place.source_part * staging.layout.part_step
                          + place.y * staging.layout.pitch + place.x)
            for plane in range(1, planes):
                steps[plane * count + tap] = steps[tap] + plane * plane_step
        steps += planes * count


cdef idx* list_positions(const Staging* staging, const Box* box, int worker) noexcept nogil:
    """The offset of each of a box's positions in a staged part."""
    cdef idx* table = <idx*>own(staging.positions, worker)
    cdef idx frame, y, x, count = 0
    for frame in range(box.frames):
        for y in range(box.rows):
            for x in range(box.columns):
                table[count] = frame * staging.layout.frame_step + y * staging.layout.pitch + x
                count += 1
    return table


# The box that each worker has staged, which its next piece may need again.
cdef struct Held:
    idx box
    char rest_of_cache_line[56]


cdef inline void hold_nothing(Held* held, int threads) noexcept nogil:
    cdef int worker
    for worker in range(threads):
        held[worker].box = -1
