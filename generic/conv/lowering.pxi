"""The three algorithms that lower a convolution to a GEMM of the filters and a box of the source.

  im2col         packs a phase for each tap, so the box is a strip of the unfolded image.
  direct         packs the box once, with its halo, and the GEMM reads it at each tap's offset.
  implicit_gemm  packs whole rows, and has target planes in the vector lanes instead of positions.

A piece of work takes one box and a block of target planes. direct and im2col compute filters times
source, and the implicit GEMM computes the transpose of that. Neither direct nor the implicit GEMM
forms the im2col matrix: tables of offsets lead the GEMM to its elements.
"""

from .common cimport State, ceil_div, for_each, idx, real, round_up, times
from .convolution cimport BACKWARD
from .gemm cimport (
    GEMM_KC, Gemm, Indirection, Upcoming, even_share, fill_indirection, odd_lines, plain_gemm,
    read_panels,
)
from .reorder cimport BoxCopy, View

include "channels.pxi"
include "epilogue.pxi"
include "filter_packing.pxi"
include "geometry.pxi"
include "job.pxi"
include "source_packing.pxi"


cdef struct Lowering:
    const ConvJob* job
    Algorithm algorithm
    SourcePacking packing
    idx block  # the target planes of one piece
    idx blocks
    idx padded_targets
    bint streams  # whether the implicit GEMM packs its filters piecemeal, as it needs them
    Buffers panels  # what is being packed
    Buffers indirection  # of Indirection, unless the GEMM is implicit
    Buffers sums
    Buffers planar  # the implicit GEMM's sums, transposed
    Buffers held  # of one idx: the box that the worker has packed


# One or two neighbouring phases of a box of target planes. Each phase is one GEMM.
cdef struct LoweringStep:
    GridBox box
    idx phase, phases
    idx target, targets
    int worker


cdef enum:
    LARGE_BOX = 4096  # the most positions in a box
    AMPLE_BOX = 256  # positions, which repay fetching large filters from beyond L2
    STREAMED_BOXES = 4  # Each box packs streamed filters again, so they suit only a few.
    STREAMED_BLOCK = 64  # target planes
    STREAMED_DEPTH = 128 * GEMM_KC  # A longer sum needs the GEMM's own totals.
    SOURCE_RUN = 16  # A backward pass packs the weights of so many source planes at a time.
    SCATTER_DEPTH = 10  # Copying a sum to the target costs as much as this many multiply-adds.


cdef void plan_lowering(
    State* state, Lowering* lowering, ConvJob* job, Algorithm algorithm
) noexcept nogil:
    cdef const PhaseGeometry* geometry = &lowering.packing.geometry
    cdef bint implicit = algorithm == IMPLICIT_GEMM
    lowering.algorithm = algorithm
    cut_for_lowering(state, &lowering.packing, job, algorithm)
    if state.status:
        return

    cdef idx wanted = pieces_for_threads(job), panel = job.gemm.nr, depth = job.sources * job.taps
    cdef double packed = <double>job.sources * elements_per_position(geometry) * sizeof(real)
    cdef double volume = min(PACKED_BYTES / (packed + min(job.targets, 64) * sizeof(real)),
                             job.positions / wanted, <double>LARGE_BOX)
    lowering.streams = (
        implicit and job.direction != BACKWARD and not job.constant_weight
        and has_large_filters(job) and job.positions <= STREAMED_BOXES * AMPLE_BOX
        and depth <= STREAMED_DEPTH and job.targets >= STREAMED_BLOCK
    )
    cdef double least = AMPLE_BOX if has_large_filters(job) else SMALL_BOX
    if implicit and wanted > FEW_PIECES:  # Its blocks are whole panels, which may be too few.
        least = min(least, job.positions * ceil_div(job.targets, panel) / job.threads)
    volume = max(volume, min(least, 32 * PACKED_BYTES / packed), 1.0)
    plan_source_packing(state, &lowering.packing, job, algorithm, job.sources, <idx>volume)
    cdef const GridBoxes* boxes = &lowering.packing.boxes

    cdef idx blocks = max(ceil_div(wanted, boxes.number),
                          ceil_div(job.targets, STREAMED_BLOCK if lowering.streams else 256))
    cdef idx grain = 4 * job.gemm.mr
    if implicit:
        grain = 2 * job.gemm.lanes if lowering.streams else panel
    lowering.block = min(job.targets, round_up(ceil_div(job.targets, blocks), grain))
    if wanted > FEW_PIECES and lowering.block > grain:
        lowering.block = max(job.targets // blocks // grain, 1) * grain
    lowering.blocks = ceil_div(job.targets, lowering.block)

    cdef idx channels = lowering.block * min(geometry.target.phases, 2)
    lowering.held = buffers_for(job, 1, sizeof(idx))
    lowering.padded_targets = round_up(job.targets, panel) if implicit else job.targets
    if lowering.streams:
        lowering.panels = buffers_for(job, GEMM_KC * round_up(lowering.block, panel))
    elif implicit or job.direction == BACKWARD:
        reserve_packed(job, depth * lowering.padded_targets)
    if implicit and job.direction == BACKWARD:
        lowering.panels = buffers_for(job, times(min(job.sources, SOURCE_RUN) * panel, job.taps))
    if implicit:
        lowering.sums = buffers_for(job, boxes.volume * odd_lines(lowering.block))
        lowering.planar = buffers_for(job, boxes.volume * channels)
    else:
        lowering.indirection = indirection_buffers(job, 2 * lowering.packing.layout.channel_step)
        lowering.sums = buffers_for(job, lowering.packing.layout.channel_step * channels)


cdef inline real* filters_of(const Lowering* lowering, idx phase) noexcept nogil:
    """The filters of a target phase, of shape (target planes, source planes, taps).

    The implicit GEMM's are its packed b, of shape (panels, source planes, taps, NR).
    """
    cdef const ConvJob* job = lowering.job
    if job.direction != BACKWARD and lowering.algorithm != IMPLICIT_GEMM:
        return job.weight
    return job.packed + lowering.packing.first[phase] * job.sources * lowering.padded_targets


cdef void pack_panel(const void* context, idx number, int worker) noexcept nogil:
    """Packs one panel of a forward pass's filters."""
    cdef const ConvJob* job = (<const Lowering*>context).job
    cdef idx plane = number * job.gemm.nr, depth = job.sources * job.taps
    pack_filters(job, job.packed + plane * depth, job.gemm.nr, job.weight + plane * depth, depth,
                 min(job.gemm.nr, job.targets - plane), depth)


cdef inline idx packed_together(const ConvJob* job) noexcept nogil:
    return round_up(ceil_div(job.targets, filter_threads(job)), job.gemm.nr)


cdef void pack_sources(const void* context, idx number, int worker) noexcept nogil:
    """Packs a run of source planes for a backward pass, whose weight is in the order of those.

    It takes one part of the targets, so that a thread packs the filters that it is likely to use.
    """
    cdef const Lowering* lowering = <const Lowering*>context
    cdef const ConvJob* job = lowering.job
    cdef const idx* first = lowering.packing.first
    cdef idx source = next_digit(&number, ceil_div(job.sources, SOURCE_RUN)) * SOURCE_RUN
    cdef idx sources = min(<idx>SOURCE_RUN, job.sources - source)
    cdef idx target = number * packed_together(job)
    cdef idx stop = min(target + packed_together(job), job.targets)
    cdef idx i, phase, taps, targets, source_step = job.targets * job.taps
    cdef bint implicit = lowering.algorithm == IMPLICIT_GEMM
    cdef idx width = job.gemm.nr if implicit else 1  # of a tap in the packed filters
    cdef real* turned = buffer_of(job, lowering.panels, worker) if implicit else NULL
    cdef const real* kernels
    cdef real* filters
    cdef BoxCopy copy  # of one tap
    while target < stop:
        targets = min(job.gemm.nr, stop - target)
        kernels = job.weight + source * source_step + target * job.taps
        copy.size, copy.source = [sources, targets, 1], [source_step, job.taps, 0]
        if implicit:
            copy.size, copy.source = [width, sources, 1], [1, source_step, 0]
        if implicit and (job.taps > 1 or targets < width):
            for i in range(sources):
                pack_filters(job, turned + i * job.taps * width, width, kernels + i * source_step,
                             job.taps, targets, job.taps)
            kernels, copy.source[1] = turned, job.taps * width
        for phase in range(lowering.packing.geometry.target.phases):
            taps = taps_of(lowering, phase)
            filters = filters_of(lowering, phase) + (target * job.sources + source * width) * taps
            copy.to = [1 if implicit else taps, (width if implicit else job.sources) * taps, 0]
            for i in range(taps):
                job.reorder.copy_box(filters + i * width,
                                     kernels + lowering.packing.order[first[phase] + i] * width,
                                     &copy)
        target += targets


cdef idx list_target_vectors(
    const Lowering* lowering, const LoweringStep* step, Indirection* indirection, idx most
) noexcept nogil:
    """Fills the indirection table for a GEMM that stores the box straight into the target.

    Returns the number of vectors, or -1 if the rows are strided or short, or need more than `most`.
    """
    cdef const PhaseGeometry* geometry = &lowering.packing.geometry
    cdef PackedSteps layout = lowering.packing.layout
    cdef idx frame, y, rows, length, count = 0, lanes = lowering.job.gemm.lanes
    cdef View view
    for frame in range(step.box.frames):
        view = target_view(geometry, step.target, frame, &step.box, step.phase)
        rows, length = view.y_end - view.y_begin, view.x_end - view.x_begin
        if length == layout.pitch == view.row_step:
            rows, length = 1, rows * length
        if view.x_step > 1 or length < lanes or count + rows * ceil_div(length, lanes) > most:
            return -1
        for y in range(rows):
            count += fill_indirection(
                indirection + count, lanes, length,
                frame * layout.frame_step + (view.y_begin + y) * layout.pitch + view.x_begin,
                view.first + y * view.row_step,
            )
    return count


cdef inline idx taps_of(const Lowering* lowering, idx phase) noexcept nogil:
    return lowering.packing.first[phase + 1] - lowering.packing.first[phase]


cdef void store_step(
    const Lowering* lowering, const LoweringStep* step, real* sums, PackedSteps layout
) noexcept nogil:
    cdef const PhaseGeometry* geometry = &lowering.packing.geometry
    move_channels(lowering.job, geometry, False, &step.box, ChannelRange(
        side=&geometry.target, first=step.target * geometry.target.phases + step.phase,
        count=step.targets * step.phases, phases=step.phases, buffer=sums, layout=layout,
    ))


cdef void select_phase(
    Gemm* gemm, const Lowering* lowering, const LoweringStep* step, idx phase
) noexcept nogil:
    """Gives multiply_direct's GEMM the filters of one target phase, and the places of its taps."""
    cdef const SourcePacking* packing = &lowering.packing
    gemm.depth = gemm.a_row = lowering.job.sources * taps_of(lowering, phase)
    gemm.a = filters_of(lowering, phase) + step.target * gemm.depth
    gemm.b_steps = packing.steps + lowering.job.sources * packing.first[phase]


cdef bint multiply_direct(const Lowering* lowering, const LoweringStep* step) noexcept nogil:
    """direct and im2col write to the target itself if its rows suit the vectors.

    Otherwise they compute the box as one long row, halo included, and copy out what is wanted.
    Returns whether the GEMM has applied the epilogue.
    """
    cdef const ConvJob* job = lowering.job
    cdef const GridBox* box = &step.box
    cdef PackedSteps layout = lowering.packing.layout
    cdef Indirection* indirection = <Indirection*>buffer_of(job, lowering.indirection, step.worker)
    cdef real* sums = buffer_of(job, lowering.sums, step.worker)
    cdef Gemm gemm = plain_gemm(job.gemm, step.targets, 0, 0)
    gemm.b, gemm.indirection = buffer_of(job, lowering.packing.packed, step.worker), indirection
    gemm.epilogue.bias = job.bias + step.target if job.bias else NULL
    select_phase(&gemm, lowering, step, step.phase)
    cdef bint is_final = has_plain_target(&lowering.packing.geometry)
    cdef idx i, lanes = job.gemm.lanes
    # Rounding this up would read past the box, where stale subnormals can slow the CPU.
    cdef idx run = max(
        (box.frames - 1) * layout.frame_step + (box.rows - 1) * layout.pitch + box.columns, lanes
    )
    gemm.vectors = list_target_vectors(
        lowering, step, indirection,
        ceil_div(run, lanes) * (gemm.depth + SCATTER_DEPTH) // gemm.depth,
    )
    if gemm.vectors >= 0:
        gemm.c, gemm.c_row = job.target, lowering.packing.geometry.target.layout.channel
        if is_final:
            gemm.epilogue = gemm_epilogue(job, step.target)
        job.gemm.multiply(&gemm)
        return is_final
    gemm.vectors = fill_indirection(indirection, lanes, run, 0, 0)
    for i in range(step.phases):
        select_phase(&gemm, lowering, step, step.phase + i)
        gemm.c, gemm.c_row = sums + i * layout.channel_step, step.phases * layout.channel_step
        job.gemm.multiply(&gemm)
    store_step(lowering, step, sums, layout)
    return False


cdef void stream_filters(
    const Lowering* lowering, const LoweringStep* step, Gemm gemm
) noexcept nogil:
    """Runs a GEMM by its own blocks of depth, and packs each block's panels just before their use.

    The packed filters never leave the cache, and the weight is prefetched a block ahead.
    """
    cdef const ConvJob* job = lowering.job
    cdef idx target, done = 0, depth = gemm.depth, panel = job.gemm.nr
    cdef idx most = round_up(even_share(depth, GEMM_KC), job.gemm.lanes)
    cdef const real* filters = job.weight + step.target * depth
    cdef real* panels = buffer_of(job, lowering.panels, step.worker)
    while done < depth:
        gemm.depth, gemm.accumulate, target = min(most, depth - done), done > 0, 0
        while target < step.targets:
            pack_filters(job, panels + target * gemm.depth, panel, filters + target * depth + done,
                         depth, min(panel, step.targets - target), gemm.depth)
            target += panel
        read_panels(job.gemm, &gemm, panels)
        done += gemm.depth
        gemm.upcoming[0] = Upcoming(start=filters + done, rows=step.targets,
                                    columns=min(most, depth - done), row_step=depth)
        if done == depth:
            gemm.upcoming[0].start, gemm.upcoming[0].columns = filters + step.targets * depth, most
            gemm.upcoming[0].rows = min(step.targets, job.targets - step.target - step.targets)
        job.gemm.multiply(&gemm)
        gemm.a_steps += gemm.depth


cdef void multiply_implicit(const Lowering* lowering, const LoweringStep* step) noexcept nogil:
    """Each position is a row of the GEMM, so the sums are transposed on their way to the target."""
    cdef const ConvJob* job = lowering.job
    cdef const SourcePacking* packing = &lowering.packing
    cdef idx i, frame, area = step.box.rows * step.box.columns, planes = step.targets
    cdef const real* bias = job.bias + step.target if job.bias else NULL
    cdef real* planar = buffer_of(job, lowering.planar, step.worker)
    cdef Gemm gemm = plain_gemm(job.gemm, step.box.frames * area, ceil_div(planes, job.gemm.lanes),
                                0)
    gemm.a = buffer_of(job, packing.packed, step.worker)
    gemm.a_rows = list_positions(job, packing, &step.box, step.worker)
    gemm.c, gemm.c_row = buffer_of(job, lowering.sums, step.worker), odd_lines(planes)

    cdef View view = target_view(&packing.geometry, step.target, 0, &step.box)
    cdef bint in_runs = has_plain_target(&packing.geometry) and is_one_run(&view)
    for i in range(step.phases):
        gemm.depth = job.sources * taps_of(lowering, step.phase + i)
        gemm.a_steps = packing.steps + job.sources * packing.first[step.phase + i]
        if lowering.streams:
            stream_filters(lowering, step, gemm)
        else:
            read_panels(job.gemm, &gemm,
                        filters_of(lowering, step.phase + i) + step.target * gemm.depth)
            gemm.b_is_distant = has_large_filters(job)
            job.gemm.multiply(&gemm)
        if not in_runs:
            job.reorder.transpose(planar + i * gemm.rows, step.phases * gemm.rows, gemm.c,
                                  gemm.c_row, gemm.rows, planes, bias)
    if not in_runs:
        store_step(lowering, step, planar,
                   PackedSteps(pitch=step.box.columns, frame_step=area, channel_step=gemm.rows))
        return
    for frame in range(step.box.frames):
        view = target_view(&packing.geometry, step.target, frame, &step.box)
        job.reorder.transpose(job.target + view.first, packing.geometry.target.layout.channel,
                              gemm.c + frame * area * gemm.c_row, gemm.c_row, area, planes, bias)


cdef void lowering_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Lowering* lowering = <const Lowering*>context
    cdef const ConvJob* job = lowering.job
    cdef const SourcePacking* packing = &lowering.packing
    cdef const PhaseGeometry* geometry = &packing.geometry
    cdef LoweringStep step
    step.target = next_digit(&piece, lowering.blocks) * lowering.block
    step.targets = min(lowering.block, job.targets - step.target)
    step.box, step.worker = box_at(&packing.boxes, piece), worker
    if not hold_box(job, lowering.held, worker, piece):
        pack_box(job, geometry, buffer_of(job, packing.packed, worker), packing.layout, step.box, 0,
                 job.sources)
    cdef bint finished = False
    step.phase = 0
    while step.phase < geometry.target.phases:
        step.phases = 2 if interleaved_phase(&geometry.target, step.phase) else 1
        if lowering.algorithm == IMPLICIT_GEMM:
            multiply_implicit(lowering, &step)
        else:
            finished = multiply_direct(lowering, &step)
        step.phase += step.phases
    if not finished:
        apply_epilogue_to_box(job, geometry, &step.box, step.target, step.targets)


cdef void pack_lowering(Lowering* lowering, const ConvJob* job) noexcept nogil:
    lowering.job = job
    if job.direction == BACKWARD:
        for_each(pack_sources, lowering,
                 ceil_div(job.sources, SOURCE_RUN) * ceil_div(job.targets, packed_together(job)),
                 filter_threads(job))
    else:
        for_each(pack_panel, lowering, ceil_div(job.targets, job.gemm.nr), filter_threads(job))


cdef void run_lowering(Lowering* lowering, const ConvJob* job) noexcept nogil:
    lowering.job = job
    fill_unreached(job)
    hold_nothing(job, lowering.held)
    for_each(lowering_piece, lowering, lowering.packing.boxes.number * lowering.blocks, job.threads)
    if not has_plain_target(&lowering.packing.geometry):
        apply_epilogue_to_group(job)
