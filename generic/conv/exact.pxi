"""The three algorithms that form every product of the definition.

Each stages a box of the source and multiplies it by the filters.
  mm          stages a part per tap, so the box is an unfolded strip.
  direct      stages the box with its halo, and slides over it with positions in the vector lanes.
  virtual_mm  stages the same, but has target planes in the lanes and looks positions up in a table.
"""

from .common cimport (
    THNN_CONVOLUTION_VIRTUAL_MM, State, ceil_div, for_each, idx, real, round_up, scratch,
)
from .gemm cimport Gemm, Indirection, fill_indirection
from .reorder cimport View

include "channels.pxi"
include "filters.pxi"
include "finish.pxi"
include "geometry.pxi"
include "job.pxi"
include "staging.pxi"


cdef struct Exact:
    const Job* job
    int algorithm
    Staging staging
    idx block  # the target planes of one piece
    idx blocks
    real* filters  # by target part, target plane, source plane and tap; NULL if the weight is that
    real* packed  # virtual_mm: by target part, panel of planes, source plane, tap and plane
    idx padded_targets
    Buffers indirection  # of Indirection; not for virtual_mm
    Buffers sums
    Buffers planar  # virtual_mm: the sums, transposed
    Held* held


# One or two neighbouring parts of a box of target planes. Each part is a product.
cdef struct Step:
    Box box
    idx part, parts
    idx target, targets
    int worker


cdef enum:
    LARGE_BOX = 4096
    SCATTER_DEPTH = 10  # copying a sum to the target costs as much as this many of its products


cdef void plan_exact(State* state, Exact* exact, const Job* job, int algorithm) noexcept nogil:
    cdef const Geometry* geometry = &exact.staging.geometry
    cdef bint virtual = algorithm == THNN_CONVOLUTION_VIRTUAL_MM
    exact.job, exact.algorithm = job, algorithm
    cut_exactly(state, &exact.staging, job, algorithm)
    if state.status:
        return

    cdef idx wanted = pieces_wanted(job), panel = job.gemm.panel
    cdef double staged = <double>job.sources * geometry.source.parts * sizeof(real)
    cdef double volume = min(STAGED_BYTES / (staged + min(job.targets, 64) * sizeof(real)),
                             job.positions / wanted, <double>LARGE_BOX)
    volume = max(volume, min(<double>SMALL_BOX, 32 * STAGED_BYTES / staged), 1.0)
    plan_staging(state, &exact.staging, job, algorithm, job.sources, <idx>volume)
    cdef const Boxes* boxes = &exact.staging.boxes

    cdef idx blocks = max(ceil_div(wanted, boxes.number), ceil_div(job.targets, 256))
    exact.block = job.targets
    if blocks > 1:
        exact.block = round_up(ceil_div(job.targets, blocks), panel if virtual else 24)
        exact.block = min(exact.block, job.targets)
    exact.blocks = ceil_div(job.targets, exact.block)

    cdef idx depth = job.sources * job.taps
    exact.filters = NULL
    if job.sweeps[0].backward:
        exact.filters = filter_memory(state, job, depth * job.targets)
    cdef idx channels = exact.block * min(geometry.target.parts, 2)
    exact.held = <Held*>scratch(state, job.threads, sizeof(Held))
    if virtual:
        exact.padded_targets = round_up(job.targets, panel)
        exact.packed = filter_memory(state, job, depth * exact.padded_targets)
        exact.sums = buffers_for(state, job, boxes.volume * odd_lines(exact.block))
        exact.planar = buffers_for(state, job, boxes.volume * channels)
    else:
        exact.indirection = spot_buffers(state, job, 2 * exact.staging.layout.part_step)
        exact.sums = buffers_for(state, job, exact.staging.layout.part_step * channels)


cdef inline const real* filters_of(const Exact* exact, idx part) noexcept nogil:
    cdef const Job* job = exact.job
    if not exact.filters:
        return job.weight
    return exact.filters + exact.staging.first[part] * job.sources * job.targets


cdef inline real* packed_filters_of(const Exact* exact, idx part) noexcept nogil:
    return exact.packed + exact.staging.first[part] * exact.job.sources * exact.padded_targets


cdef void prepare_panel(const void* context, idx number, int worker) noexcept nogil:
    cdef const Exact* exact = <const Exact*>context
    cdef const Job* job = exact.job
    cdef const idx* first = exact.staging.first
    cdef idx plane = number * job.gemm.panel
    cdef idx part, taps, depth, count = min(job.gemm.panel, job.targets - plane)
    cdef const real* filters
    for part in range(exact.staging.geometry.target.parts):
        taps = taps_of(exact, part)
        depth = job.sources * taps
        filters = filters_of(exact, part) + plane * depth
        if exact.filters:
            select_taps(job, <real*>filters, depth, exact.staging.order + first[part], taps,
                        plane, count)
        if exact.algorithm == THNN_CONVOLUTION_VIRTUAL_MM:
            pack_filters(job, packed_filters_of(exact, part) + plane * depth, job.gemm.panel,
                         filters, depth, count, depth)


cdef idx list_target_spots(
    const Exact* exact, const Step* step, Indirection* indirection, idx most
) noexcept nogil:
    """Covers the box where it lies in the target, or returns -1 if `most` vectors cannot."""
    cdef const Geometry* geometry = &exact.staging.geometry
    cdef Packing layout = exact.staging.layout
    cdef idx frame, y, rows, length, count = 0, lanes = exact.job.gemm.lanes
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


cdef inline View target_view(const Geometry* geometry, const Step* step, idx frame) noexcept nogil:
    return view_part(geometry, &geometry.target, step.target, step.part, step.box.frame + frame,
                     &step.box)


cdef inline idx taps_of(const Exact* exact, idx part) noexcept nogil:
    return exact.staging.first[part + 1] - exact.staging.first[part]


cdef void store_step(
    const Exact* exact, const Step* step, real* sums, Packing layout
) noexcept nogil:
    cdef const Geometry* geometry = &exact.staging.geometry
    cdef Channels channels = Channels(
        side=&geometry.target, array=exact.job.target,
        first=step.target * geometry.target.parts + step.part, count=step.targets * step.parts,
        parts=step.parts, buffer=sums, layout=layout,
    )
    cdef idx frame
    for frame in range(step.box.frames):
        move_channels(exact.job, geometry, False, channels, step.box.frame + frame, &step.box)
        channels.buffer += layout.frame_step


cdef Gemm sliding_product(const Exact* exact, const Step* step, idx part) noexcept nogil:
    """Lacks its vectors and c."""
    cdef const Job* job = exact.job
    cdef const Staging* staging = &exact.staging
    cdef idx depth = job.sources * taps_of(exact, part)
    cdef Gemm product = Gemm(
        rows=step.targets, vectors=0, depth=depth, a=filters_of(exact, part) + step.target * depth,
        b=own(staging.staged, step.worker), a_row=depth, a_rows=NULL, a_steps=NULL,
        b_steps=staging.steps + job.sources * staging.first[part],
        indirection=<Indirection*>own(exact.indirection, step.worker), c=NULL, c_row=0, accumulate=False,
        row_bias=NULL, partial=NULL,
    )
    product.row_bias = job.bias + step.target if job.bias else NULL
    return product


cdef void slide_filters(const Exact* exact, const Step* step) noexcept nogil:
    """direct and mm. Where rows do not suit the vectors, the box is one run with its halo."""
    cdef const Job* job = exact.job
    cdef const Box* box = &step.box
    cdef Packing layout = exact.staging.layout
    cdef Indirection* indirection = <Indirection*>own(exact.indirection, step.worker)
    cdef real* sums = own(exact.sums, step.worker)
    cdef Gemm product = sliding_product(exact, step, step.part)
    cdef idx i, lanes = job.gemm.lanes
    cdef idx run = round_up(
        (box.frames - 1) * layout.frame_step + (box.rows - 1) * layout.pitch + box.columns, lanes
    )
    product.vectors = list_target_spots(
        exact, step, indirection, run // lanes * (product.depth + SCATTER_DEPTH) // product.depth
    )
    if product.vectors >= 0:
        product.c, product.c_row = job.target, exact.staging.geometry.target.volume
        product.accumulate = job.adds
        job.gemm.multiply(&product)
        return
    for i in range(step.parts):
        product = sliding_product(exact, step, step.part + i)
        product.vectors = fill_indirection(indirection, lanes, run, 0, 0)
        product.c, product.c_row = sums + i * layout.part_step, step.parts * layout.part_step
        job.gemm.multiply(&product)
    store_step(exact, step, sums, layout)


cdef void multiply_positions(const Exact* exact, const Step* step) noexcept nogil:
    """virtual_mm."""
    cdef const Job* job = exact.job
    cdef const Staging* staging = &exact.staging
    cdef idx i, frame, area = step.box.rows * step.box.columns, planes = step.targets
    cdef const real* bias = job.bias + step.target if job.bias else NULL
    cdef real* planar = own(exact.planar, step.worker)
    cdef Gemm product
    product.rows, product.vectors = step.box.frames * area, ceil_div(planes, job.gemm.lanes)
    product.a = own(staging.staged, step.worker)
    product.a_rows = list_positions(staging, &step.box, step.worker)
    product.b_steps = NULL
    product.c, product.c_row = own(exact.sums, step.worker), odd_lines(planes)
    product.accumulate, product.row_bias, product.partial = False, NULL, NULL

    cdef View view = target_view(&staging.geometry, step, 0)
    cdef bint in_runs = has_plain_target(&staging.geometry) and is_one_run(&view)
    for i in range(step.parts):
        product.depth = job.sources * taps_of(exact, step.part + i)
        product.a_steps = staging.steps + job.sources * staging.first[step.part + i]
        product.b = packed_filters_of(exact, step.part + i) + step.target * product.depth
        job.gemm.multiply(&product)
        if not in_runs:
            job.reorder.transpose(planar + i * product.rows, step.parts * product.rows, product.c,
                               product.c_row, product.rows, planes, bias)
    if not in_runs:
        store_step(exact, step, planar,
                   Packing(pitch=step.box.columns, frame_step=area, part_step=product.rows))
        return
    for frame in range(step.box.frames):
        view = target_view(&staging.geometry, step, frame)
        job.reorder.transpose(job.target + view.first, staging.geometry.target.volume,
                           product.c + frame * area * product.c_row, product.c_row, area, planes,
                           bias)


cdef void exact_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Exact* exact = <const Exact*>context
    cdef const Job* job = exact.job
    cdef const Staging* staging = &exact.staging
    cdef const Geometry* geometry = &staging.geometry
    cdef Step step
    step.target = next_digit(&piece, exact.blocks) * exact.block
    step.targets = min(exact.block, job.targets - step.target)
    step.box, step.worker = box_at(&staging.boxes, piece), worker
    if exact.held[worker].box != piece:
        exact.held[worker].box = piece
        stage(job, geometry, own(staging.staged, worker), staging.layout, step.box, 0, job.sources)
    step.part = 0
    while step.part < geometry.target.parts:
        step.parts = 2 if neighbour(&geometry.target, step.part) else 1
        if exact.algorithm == THNN_CONVOLUTION_VIRTUAL_MM:
            multiply_positions(exact, &step)
        else:
            slide_filters(exact, &step)
        step.part += step.parts
    finish_box(job, geometry, &step.box, step.target, step.targets)


cdef void prepare_exact(const Exact* exact) noexcept nogil:
    cdef const Job* job = exact.job
    if exact.filters or exact.algorithm == THNN_CONVOLUTION_VIRTUAL_MM:
        for_each(prepare_panel, exact, ceil_div(job.targets, job.gemm.panel),
                 filter_threads(job))


cdef void run_exact(const Exact* exact) noexcept nogil:
    cdef const Job* job = exact.job
    hold_nothing(exact.held, job.threads)
    for_each(exact_piece, exact, exact.staging.boxes.number * exact.blocks, job.threads)
    if not has_plain_target(&exact.staging.geometry):
        finish_group(job)
