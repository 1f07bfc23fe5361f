"""Packs boxes of the source for lowering.pxi, and finds each tap's place in a packed box."""

from libc.string cimport memset

from .common cimport State, ceil_div, idx, round_up, scratch, times
from .gemm cimport even_share

include "channels.pxi"
include "geometry.pxi"
include "job.pxi"


cdef enum:
    PACKED_BYTES = 160 << 10  # With the sums, this leaves the filters half of a small L2 cache.
    RESIDENT_BYTES = 128 << 10  # Larger filters do not stay in L2 from one box to the next.
    SMALL_BOX = 96  # With fewer positions, fetching the filters again for each box starts to show.


cdef struct SourcePacking:
    PhaseGeometry geometry
    GridBoxes boxes
    PackedSteps layout
    idx* order  # the weight's taps, grouped by target phase
    idx* first  # where each target phase starts in `order`
    idx* steps  # by target phase, source plane and tap: the offset in a packed box
    Buffers packed
    Buffers positions  # of idx, for the implicit GEMM


cdef inline bint has_large_filters(const ConvJob* job) noexcept nogil:
    return <double>job.sources * job.targets * job.taps * sizeof(real) > RESIDENT_BYTES


cdef void lowering_reach(const ConvJob* job, Algorithm algorithm, idx* reach) noexcept nogil:
    """A widely dilated axis is unfolded by every algorithm, as its halo would outgrow the box."""
    cdef int i
    reach[0] = 1
    for i in range(1, 3):
        reach[i] = full_reach(&job.sweeps[i])
        if algorithm == IM2COL or reach[i] > 2 * i * job.sweeps[i].axis.kernel:
            reach[i] = 1


cdef inline bint packs_whole_axis(
    const ConvJob* job, Algorithm algorithm, int i, const idx* reach
) noexcept nogil:
    """The implicit GEMM finds positions by a table, so it needs no phases if it reads them all."""
    cdef const AxisSweep* sweep = &job.sweeps[i]
    return (algorithm == IMPLICIT_GEMM and 1 < sweep.step == stride_phases(sweep)
            and reach[i] == full_reach(sweep))


cdef inline idx elements_per_position(const PhaseGeometry* geometry) noexcept nogil:
    """Of one packed plane, without the halo."""
    return geometry.source.phases * geometry.spacing[1] * geometry.spacing[2]


cdef void cut_for_lowering(
    State* state, SourcePacking* packing, const ConvJob* job, Algorithm algorithm
) noexcept nogil:
    cdef idx reach[3]
    lowering_reach(job, algorithm, reach)
    cut_geometry(state, &packing.geometry, job.sweeps, reach, job.batch, job.source_layout,
                 job.target_layout)
    cdef int i
    for i in range(1, 3):
        if not state.status and packs_whole_axis(job, algorithm, i, reach):
            join_source_phases(&packing.geometry, i, &job.sweeps[i])


cdef void plan_source_packing(
    State* state, SourcePacking* packing, const ConvJob* job, Algorithm algorithm, idx planes,
    idx volume,
) noexcept nogil:
    """Prepares to pack `planes` source planes in boxes of at most `volume` positions."""
    cdef const PhaseGeometry* geometry = &packing.geometry
    cdef idx width = geometry.grid[2]
    cdef idx most = max(volume // ceil_div(geometry.reach[1], geometry.spacing[1]), min(volume, 64))
    if width > most:
        width = round_up(even_share(width, most), job.gemm.nr)
    packing.boxes = divide(geometry.frames, geometry.grid[1], geometry.grid[2], volume, width)
    cdef GridBox largest = with_halo(geometry, box_at(&packing.boxes, 0))
    packing.layout = packed_steps(largest.frames, largest.rows, largest.columns)
    cdef idx plane_step = times(geometry.source.phases, packing.layout.channel_step)
    packing.packed = buffers_for(job, times(planes, plane_step))
    if algorithm == IMPLICIT_GEMM:
        packing.positions = buffers_for(job, packing.boxes.volume, sizeof(idx))
    cdef TapPlace* places = <TapPlace*>scratch(state, job.taps, sizeof(TapPlace))
    packing.steps = <idx*>scratch(state, (planes + 2) * job.taps + 2, sizeof(idx))
    if state.status:
        return
    packing.order = packing.steps + planes * job.taps
    packing.first = packing.order + job.taps
    place_taps(geometry, places)

    # A counting sort: first[phase + 1] runs from where a phase starts to where it ends.
    cdef idx* first = packing.first
    cdef idx phase, tap, plane, count
    memset(first, 0, (geometry.target.phases + 2) * sizeof(idx))
    for tap in range(job.taps):
        first[places[tap].target_phase + 2] += 1
    for phase in range(geometry.target.phases):
        first[phase + 2] += first[phase + 1]
    for tap in range(job.taps):
        packing.order[first[places[tap].target_phase + 1]] = tap
        first[places[tap].target_phase + 1] += 1

    cdef idx* steps = packing.steps
    cdef const TapPlace* place
    for phase in range(geometry.target.phases):
        count = first[phase + 1] - first[phase]
        for tap in range(count):
            place = &places[packing.order[first[phase] + tap]]
            steps[tap] = (place.source_phase * packing.layout.channel_step
                          + place.y * packing.layout.pitch + place.x)
            for plane in range(1, planes):
                steps[plane * count + tap] = steps[tap] + plane * plane_step
        steps += planes * count


cdef idx* list_positions(
    const ConvJob* job, const SourcePacking* packing, const GridBox* box, int worker
) noexcept nogil:
    """The offset of each of a box's positions in a packed phase."""
    cdef idx* table = <idx*>buffer_of(job, packing.positions, worker)
    cdef idx frame, y, x, count = 0, x_step = packing.geometry.spacing[2]
    cdef idx y_step = packing.geometry.spacing[1] * packing.layout.pitch
    for frame in range(box.frames):
        for y in range(box.rows):
            for x in range(box.columns):
                table[count] = frame * packing.layout.frame_step + y * y_step + x * x_step
                count += 1
    return table


cdef inline bint hold_box(const ConvJob* job, Buffers held, int worker, idx box) noexcept nogil:
    """Notes which box a worker has packed, and returns whether it had that one already."""
    cdef idx* latest = <idx*>buffer_of(job, held, worker)
    cdef bint same = latest[0] == box
    latest[0] = box
    return same


cdef inline void hold_nothing(const ConvJob* job, Buffers held) noexcept nogil:
    cdef int worker
    for worker in range(job.threads):
        (<idx*>buffer_of(job, held, worker))[0] = -1
