"""The three algorithms that form every product of the definition.

Each packs a box of the source and multiplies it by the filters.
  mm          packs a phase per tap, so the box is an unfolded strip.
  direct      packs the box with its halo, and slides over it with positions in the vector lanes.
  virtual_mm  packs the same, but has target planes in the lanes and looks positions up in a table.
"""

from .common cimport (
    THNN_CONVOLUTION_VIRTUAL_MM, State, ceil_div, for_each, idx, real, round_up, scratch,
)
from .gemm cimport Gemm, Indirection, fill_indirection, plain_gemm, read_panels
from .reorder cimport View

include "channels.pxi"
include "epilogue.pxi"
include "filter_packing.pxi"
include "geometry.pxi"
include "job.pxi"
include "source_packing.pxi"


cdef struct Lowering:
    const ConvJob* job
    int algorithm
    SourcePacking packing
    idx block  # the target planes of one piece
    idx blocks
    real* filters  # by target part, target plane, source plane and tap; NULL if the weight is that
    real* panels  # virtual_mm: by target part, panel of planes, source plane, tap and plane
    idx padded_targets
    Buffers indirection  # of Indirection; not for virtual_mm
    Buffers sums
    Buffers planar  # virtual_mm: the sums, transposed
    Held* held


# One or two neighbouring parts of a box of target planes. Each part is a product.
cdef struct LoweringStep:
    GridBox box
    idx phase, phases
    idx target, targets
    int worker


cdef enum:
    LARGE_BOX = 4096
    SCATTER_DEPTH = 10  # copying a sum to the target costs as much as this many of its products


cdef void plan_lowering(State* state, Lowering* lowering, const ConvJob* job, int algorithm) noexcept nogil:
    cdef const PhaseGeometry* geometry = &lowering.packing.geometry
    cdef bint implicit = algorithm == THNN_CONVOLUTION_VIRTUAL_MM
    lowering.job, lowering.algorithm = job, algorithm
    cut_for_lowering(state, &lowering.packing, job, algorithm)
    if state.status:
        return

    cdef idx wanted = pieces_wanted(job), panel = job.gemm.panel
    cdef double packed = <double>job.sources * geometry.source.phases * sizeof(real)
    cdef double volume = min(PACKED_BYTES / (packed + min(job.targets, 64) * sizeof(real)),
                             job.positions / wanted, <double>LARGE_BOX)
    volume = max(volume, min(<double>SMALL_BOX, 32 * PACKED_BYTES / packed), 1.0)
    plan_source_packing(state, &lowering.packing, job, algorithm, job.sources, <idx>volume)
    cdef const GridBoxes* boxes = &lowering.packing.boxes

    cdef idx blocks = max(ceil_div(wanted, boxes.number), ceil_div(job.targets, 256))
    lowering.block = job.targets
    if blocks > 1:
        lowering.block = round_up(ceil_div(job.targets, blocks), panel if implicit else 24)
        lowering.block = min(lowering.block, job.targets)
    lowering.blocks = ceil_div(job.targets, lowering.block)

    cdef idx depth = job.sources * job.taps
    lowering.filters = NULL
    if job.sweeps[0].backward:
        lowering.filters = filter_memory(state, job, depth * job.targets)
    cdef idx channels = lowering.block * min(geometry.target.phases, 2)
    lowering.held = <Held*>scratch(state, job.threads, sizeof(Held))
    if implicit:
        lowering.padded_targets = round_up(job.targets, panel)
        lowering.panels = filter_memory(state, job, depth * lowering.padded_targets)
        lowering.sums = buffers_for(state, job, boxes.volume * odd_lines(lowering.block))
        lowering.planar = buffers_for(state, job, boxes.volume * channels)
    else:
        lowering.indirection = indirection_buffers(state, job, 2 * lowering.packing.layout.channel_step)
        lowering.sums = buffers_for(state, job, lowering.packing.layout.channel_step * channels)


cdef inline const real* filters_of(const Lowering* lowering, idx phase) noexcept nogil:
    cdef const ConvJob* job = lowering.job
    if not lowering.filters:
        return job.weight
    return lowering.filters + lowering.packing.first[phase] * job.sources * job.targets


cdef inline real* packed_filters_of(const Lowering* lowering, idx phase) noexcept nogil:
    return lowering.panels + lowering.packing.first[phase] * lowering.job.sources * lowering.padded_targets


cdef void pack_panel(const void* context, idx number, int worker) noexcept nogil:
    cdef const Lowering* lowering = <const Lowering*>context
    cdef const ConvJob* job = lowering.job
    cdef const idx* first = lowering.packing.first
    cdef idx plane = number * job.gemm.panel
    cdef idx phase, taps, depth, count = min(job.gemm.panel, job.targets - plane)
    cdef const real* filters
    for phase in range(lowering.packing.geometry.target.phases):
        taps = taps_of(lowering, phase)
        depth = job.sources * taps
        filters = filters_of(lowering, phase) + plane * depth
        if lowering.filters:
            select_taps(job, <real*>filters, depth, lowering.packing.order + first[phase], taps,
                        plane, count)
        if lowering.algorithm == THNN_CONVOLUTION_VIRTUAL_MM:
            pack_filters(job, packed_filters_of(lowering, phase) + plane * depth, job.gemm.panel,
                         filters, depth, count, depth)


cdef idx list_target_vectors(
    const Lowering* lowering, const LoweringStep* step, Indirection* indirection, idx most
) noexcept nogil:
    """Covers the box where it lies in the target, or returns -1 if `most` vectors cannot."""
    cdef const PhaseGeometry* geometry = &lowering.packing.geometry
    cdef PackedSteps layout = lowering.packing.layout
    cdef idx frame, y, rows, length, count = 0, lanes = lowering.job.gemm.lanes
    cdef View view
    for frame in range(step.box.frames):
        view = target_view(geometry, step, frame)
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


cdef inline View target_view(const PhaseGeometry* geometry, const LoweringStep* step, idx frame) noexcept nogil:
    return view_phase(geometry, &geometry.target, step.target, step.phase, step.box.frame + frame,
                     &step.box)


cdef inline idx taps_of(const Lowering* lowering, idx phase) noexcept nogil:
    return lowering.packing.first[phase + 1] - lowering.packing.first[phase]


cdef void store_step(
    const Lowering* lowering, const LoweringStep* step, real* sums, PackedSteps layout
) noexcept nogil:
    cdef const PhaseGeometry* geometry = &lowering.packing.geometry
    cdef ChannelRange channels = ChannelRange(
        side=&geometry.target, array=lowering.job.target,
        first=step.target * geometry.target.phases + step.phase, count=step.targets * step.phases,
        phases=step.phases, buffer=sums, layout=layout,
    )
    cdef idx frame
    for frame in range(step.box.frames):
        move_channels(lowering.job, geometry, False, channels, step.box.frame + frame, &step.box)
        channels.buffer += layout.frame_step


cdef Gemm direct_gemm(const Lowering* lowering, const LoweringStep* step, idx phase) noexcept nogil:
    """Lacks its vectors and c."""
    cdef const ConvJob* job = lowering.job
    cdef const SourcePacking* packing = &lowering.packing
    cdef idx depth = job.sources * taps_of(lowering, phase)
    cdef Gemm gemm = plain_gemm(job.gemm, step.targets, 0, depth)
    gemm.a, gemm.a_row = filters_of(lowering, phase) + step.target * depth, depth
    gemm.b = own(packing.packed, step.worker)
    gemm.b_steps = packing.steps + job.sources * packing.first[phase]
    gemm.indirection = <Indirection*>own(lowering.indirection, step.worker)
    gemm.epilogue.bias = job.bias + step.target if job.bias else NULL
    return gemm


cdef void multiply_direct(const Lowering* lowering, const LoweringStep* step) noexcept nogil:
    """direct and mm. Where rows do not suit the vectors, the box is one run with its halo."""
    cdef const ConvJob* job = lowering.job
    cdef const GridBox* box = &step.box
    cdef PackedSteps layout = lowering.packing.layout
    cdef Indirection* indirection = <Indirection*>own(lowering.indirection, step.worker)
    cdef real* sums = own(lowering.sums, step.worker)
    cdef Gemm gemm = direct_gemm(lowering, step, step.phase)
    cdef idx i, lanes = job.gemm.lanes
    cdef idx run = round_up(
        (box.frames - 1) * layout.frame_step + (box.rows - 1) * layout.pitch + box.columns, lanes
    )
    gemm.vectors = list_target_vectors(
        lowering, step, indirection, run // lanes * (gemm.depth + SCATTER_DEPTH) // gemm.depth
    )
    if gemm.vectors >= 0:
        gemm.c, gemm.c_row = job.target, lowering.packing.geometry.target.volume
        gemm.accumulate = job.adds
        job.gemm.multiply(&gemm)
        return
    for i in range(step.phases):
        gemm = direct_gemm(lowering, step, step.phase + i)
        gemm.vectors = fill_indirection(indirection, lanes, run, 0, 0)
        gemm.c, gemm.c_row = sums + i * layout.channel_step, step.phases * layout.channel_step
        job.gemm.multiply(&gemm)
    store_step(lowering, step, sums, layout)


cdef void multiply_implicit(const Lowering* lowering, const LoweringStep* step) noexcept nogil:
    """virtual_mm."""
    cdef const ConvJob* job = lowering.job
    cdef const SourcePacking* packing = &lowering.packing
    cdef idx i, frame, area = step.box.rows * step.box.columns, planes = step.targets
    cdef const real* bias = job.bias + step.target if job.bias else NULL
    cdef real* planar = own(lowering.planar, step.worker)
    cdef Gemm gemm = plain_gemm(job.gemm, step.box.frames * area, ceil_div(planes, job.gemm.lanes), 0)
    gemm.a = own(packing.packed, step.worker)
    gemm.a_rows = list_positions(packing, &step.box, step.worker)
    gemm.c, gemm.c_row = own(lowering.sums, step.worker), odd_lines(planes)

    cdef View view = target_view(&packing.geometry, step, 0)
    cdef bint in_runs = has_plain_target(&packing.geometry) and is_one_run(&view)
    for i in range(step.phases):
        gemm.depth = job.sources * taps_of(lowering, step.phase + i)
        gemm.a_steps = packing.steps + job.sources * packing.first[step.phase + i]
        read_panels(job.gemm, &gemm,
                    packed_filters_of(lowering, step.phase + i) + step.target * gemm.depth)
        job.gemm.multiply(&gemm)
        if not in_runs:
            job.reorder.transpose(planar + i * gemm.rows, step.phases * gemm.rows, gemm.c,
                               gemm.c_row, gemm.rows, planes, bias)
    if not in_runs:
        store_step(lowering, step, planar,
                   PackedSteps(pitch=step.box.columns, frame_step=area, channel_step=gemm.rows))
        return
    for frame in range(step.box.frames):
        view = target_view(&packing.geometry, step, frame)
        job.reorder.transpose(job.target + view.first, packing.geometry.target.volume,
                           gemm.c + frame * area * gemm.c_row, gemm.c_row, area, planes,
                           bias)


cdef void lowering_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Lowering* lowering = <const Lowering*>context
    cdef const ConvJob* job = lowering.job
    cdef const SourcePacking* packing = &lowering.packing
    cdef const PhaseGeometry* geometry = &packing.geometry
    cdef LoweringStep step
    step.target = next_digit(&piece, lowering.blocks) * lowering.block
    step.targets = min(lowering.block, job.targets - step.target)
    step.box, step.worker = box_at(&packing.boxes, piece), worker
    if lowering.held[worker].box != piece:
        lowering.held[worker].box = piece
        pack_box(job, geometry, own(packing.packed, worker), packing.layout, step.box, 0, job.sources)
    step.phase = 0
    while step.phase < geometry.target.phases:
        step.phases = 2 if neighbour(&geometry.target, step.phase) else 1
        if lowering.algorithm == THNN_CONVOLUTION_VIRTUAL_MM:
            multiply_implicit(lowering, &step)
        else:
            multiply_direct(lowering, &step)
        step.phase += step.phases
    apply_epilogue_to_box(job, geometry, &step.box, step.target, step.targets)


cdef void pack_lowering(const Lowering* lowering) noexcept nogil:
    cdef const ConvJob* job = lowering.job
    if lowering.filters or lowering.algorithm == THNN_CONVOLUTION_VIRTUAL_MM:
        for_each(pack_panel, lowering, ceil_div(job.targets, job.gemm.panel),
                 filter_threads(job))


cdef void run_lowering(const Lowering* lowering) noexcept nogil:
    cdef const ConvJob* job = lowering.job
    hold_nothing(lowering.held, job.threads)
    for_each(lowering_piece, lowering, lowering.packing.boxes.number * lowering.blocks, job.threads)
    if not has_plain_target(&lowering.packing.geometry):
        apply_epilogue_to_group(job)
