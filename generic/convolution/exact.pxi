"""The three algorithms that form every product of the definition.

Each stages a box of the source and multiplies it by the filters.
  mm          stages a part per tap, so the box is an unfolded strip.
  direct      stages the box with its halo, and slides over it with positions in the vector lanes.
  virtual_mm  stages the same, but has target planes in the lanes and looks positions up in a table.
"""


# The box that each worker has staged, which its next piece may need again.
cdef struct Held:
    idx box
    char rest_of_cache_line[56]


cdef struct Staging:
    Geometry geometry
    Boxes boxes
    Layout layout
    idx* order  # the weight's taps, grouped by target part
    idx* first  # where each target part starts in `order`
    idx* steps  # by target part, source plane and tap: the offset in a staged box
    Buffers staged
    Buffers lookahead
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
    cut_geometry(state, &staging.geometry, job.sweeps, reach, job.batch, job.sources, job.targets)


cdef void plan_staging(
    State* state, Staging* staging, const Job* job, int algorithm, idx planes, idx volume
) noexcept nogil:
    """Prepares to stage `planes` source planes in boxes of at most `volume` positions."""
    cdef const Geometry* geometry = &staging.geometry
    cdef idx width = geometry.grid[2], most = max(volume // geometry.reach[1], min(volume, 64))
    if width > most:
        width = round_up(even_share(width, most), job.product.panel)
    staging.boxes = divide(geometry.frames, geometry.grid[1], geometry.grid[2], volume, width)
    cdef const idx* size = &staging.boxes.size[0]
    staging.layout = layout_for(
        size[0], size[1] + geometry.reach[1] - 1, size[2] + geometry.reach[2] - 1
    )
    cdef idx plane_step = times(geometry.source.parts, staging.layout.part_step)
    staging.staged = buffers_for(state, job, times(planes, plane_step))
    staging.lookahead = lookahead_buffers(state, job)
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


cdef struct Exact:
    const Job* job
    int algorithm
    Staging staging
    idx block  # the target planes of one piece
    idx blocks
    real* filters  # by target part, target plane, source plane and tap; NULL if the weight is that
    real* packed  # virtual_mm: by target part, panel of planes, source plane, tap and plane
    idx padded_targets
    Buffers spots  # of Spot; not for virtual_mm
    Buffers sums
    Buffers planar  # virtual_mm: the sums, transposed
    Held* held


cdef enum:
    STAGED_BYTES = 160 << 10  # with the sums, this leaves half of a small L2 cache to the filters
    SMALL_BOX = 96  # below this, fetching the filters again for each box starts to show
    LARGE_BOX = 4096
    SCATTER_DEPTH = 10  # copying a sum to the target costs as much as this many of its products


cdef void plan_exact(State* state, Exact* exact, const Job* job, int algorithm) noexcept nogil:
    cdef const Geometry* geometry = &exact.staging.geometry
    cdef bint virtual = algorithm == THNN_CONVOLUTION_VIRTUAL_MM
    exact.job, exact.algorithm = job, algorithm
    cut_exactly(state, &exact.staging, job, algorithm)
    if state.status:
        return

    cdef idx wanted = pieces_wanted(job), panel = job.product.panel
    cdef double staged = <double>job.sources * geometry.source.parts * sizeof(real)
    cdef double volume = min(STAGED_BYTES / (staged + min(job.targets, 64) * sizeof(real)),
                             job.positions / wanted, <double>LARGE_BOX)
    volume = max(volume, min(<double>SMALL_BOX, 32 * STAGED_BYTES / staged), 1.0)
    plan_staging(state, &exact.staging, job, algorithm, job.sources, <idx>volume)
    cdef const Boxes* boxes = &exact.staging.boxes

    cdef idx blocks = max(ceil_div(wanted, boxes.number), ceil_div(job.targets, 256))
    exact.block = job.targets
    if blocks > 1:
        exact.block = min(job.targets, round_up(ceil_div(job.targets, blocks), panel if virtual else 24))
    exact.blocks = ceil_div(job.targets, exact.block)

    cdef idx depth = job.sources * job.taps
    exact.filters = reals_for(state, depth * job.targets) if job.sweeps[0].backward else NULL
    exact.held = <Held*>scratch(state, job.threads, sizeof(Held))
    if virtual:
        exact.padded_targets = round_up(job.targets, panel)
        exact.packed = reals_for(state, depth * exact.padded_targets)
        exact.sums = buffers_for(state, job, boxes.volume * odd_lines(exact.block))
        exact.planar = buffers_for(state, job, boxes.volume * exact.block)
    else:
        exact.spots = spot_buffers(state, job, 2 * exact.staging.layout.part_step)
        exact.sums = buffers_for(state, job, exact.staging.layout.part_step * exact.block)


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
    cdef idx plane = number * job.product.panel
    cdef idx part, taps, depth, count = min(job.product.panel, job.targets - plane)
    cdef const real* filters
    for part in range(exact.staging.geometry.target.parts):
        taps = first[part + 1] - first[part]
        depth = job.sources * taps
        filters = filters_of(exact, part) + plane * depth
        if exact.filters:
            select_taps(job, <real*>filters, depth, exact.staging.order + first[part], taps,
                        plane, count)
        if exact.algorithm == THNN_CONVOLUTION_VIRTUAL_MM:
            pack_filters(job, packed_filters_of(exact, part) + plane * depth, job.product.panel,
                         filters, depth, count, depth)


cdef idx list_target_spots(
    const Exact* exact, Spot* spots, const Box* box, idx part, idx plane, idx most
) noexcept nogil:
    """Covers the box where it lies in the target, or returns -1 if `most` vectors cannot."""
    cdef const Geometry* geometry = &exact.staging.geometry
    cdef Layout layout = exact.staging.layout
    cdef idx frame, y, rows, length, count = 0, lanes = exact.job.product.lanes
    cdef View view
    for frame in range(box.frames):
        view = view_part(geometry, &geometry.target, plane, part, box.frame + frame, box)
        rows, length = view.y_end - view.y_begin, view.x_end - view.x_begin
        if length == layout.pitch == view.row_step:
            rows, length = 1, rows * length
        if view.x_step > 1 or length < lanes or count + rows * ceil_div(length, lanes) > most:
            return -1
        for y in range(rows):
            count += list_spots(
                spots + count, lanes, length,
                frame * layout.frame_step + (view.y_begin + y) * layout.pitch + view.x_begin,
                view.first + y * view.row_step,
            )
    return count


cdef void slide_filters(
    const Exact* exact, const Box* box, idx part, idx plane, idx planes, Ahead* ahead, int worker
) noexcept nogil:
    """direct and mm. Where rows do not suit the vectors, the box is one run with its halo."""
    cdef const Job* job = exact.job
    cdef const Staging* staging = &exact.staging
    cdef const Side* side = &staging.geometry.target
    cdef Layout layout = staging.layout
    cdef Spot* spots = <Spot*>own(exact.spots, worker)
    cdef Product product
    product.rows = planes
    product.depth = job.sources * (staging.first[part + 1] - staging.first[part])
    product.a = filters_of(exact, part) + plane * product.depth
    product.a_row, product.a_steps = product.depth, NULL
    product.b, product.spots = own(staging.staged, worker), spots
    product.b_steps = staging.steps + job.sources * staging.first[part]
    product.accumulate, product.ahead = False, ahead
    product.row_bias = job.bias + plane if job.bias else NULL

    cdef idx frame, lanes = job.product.lanes
    cdef idx run = round_up(
        (box.frames - 1) * layout.frame_step + (box.rows - 1) * layout.pitch + box.columns, lanes
    )
    product.vectors = list_target_spots(
        exact, spots, box, part, plane,
        run // lanes * (product.depth + SCATTER_DEPTH) // product.depth,
    )
    if product.vectors >= 0:
        product.c, product.c_row = job.target, side.volume
        job.product.multiply(&product)
        return
    product.vectors = list_spots(spots, lanes, run, 0, 0)
    product.c, product.c_row = own(exact.sums, worker), layout.part_step
    job.product.multiply(&product)
    cdef View view
    for frame in range(box.frames):
        view = view_part(&staging.geometry, side, plane, part, box.frame + frame, box)
        job.rows.scatter(product.c + frame * layout.frame_step, layout.part_step, layout.pitch,
                         job.target, side.volume, planes, &view, False)


cdef void multiply_positions(
    const Exact* exact, const Box* box, idx part, idx plane, idx planes, Ahead* ahead, int worker
) noexcept nogil:
    """virtual_mm."""
    cdef const Job* job = exact.job
    cdef const Staging* staging = &exact.staging
    cdef const Side* side = &staging.geometry.target
    cdef idx frame, area = box.rows * box.columns
    cdef Product product
    product.rows, product.vectors = box.frames * area, ceil_div(planes, job.product.lanes)
    product.depth = job.sources * (staging.first[part + 1] - staging.first[part])
    product.a = own(staging.staged, worker)
    product.a_rows = list_positions(staging, box, worker)
    product.a_steps = staging.steps + job.sources * staging.first[part]
    product.b = packed_filters_of(exact, part) + plane * product.depth
    product.b_steps, product.ahead = NULL, ahead
    product.c, product.c_row = own(exact.sums, worker), odd_lines(planes)
    product.accumulate, product.row_bias = False, NULL
    job.product.multiply(&product)

    cdef const real* bias = job.bias + plane if job.bias else NULL
    cdef real* planar = own(exact.planar, worker)
    cdef const real* sums
    cdef View view
    for frame in range(box.frames):
        sums = product.c + frame * area * product.c_row
        view = view_part(&staging.geometry, side, plane, part, box.frame + frame, box)
        if is_one_run(&view):
            job.rows.transpose(job.target + view.first, side.volume, sums, product.c_row, area,
                               planes, bias)
        else:
            job.rows.transpose(planar, area, sums, product.c_row, area, planes, bias)
            job.rows.scatter(planar, area, box.columns, job.target, side.volume, planes, &view,
                             False)


cdef void exact_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Exact* exact = <const Exact*>context
    cdef const Job* job = exact.job
    cdef const Staging* staging = &exact.staging
    cdef idx plane = next_digit(&piece, exact.blocks) * exact.block
    cdef idx part, planes = min(exact.block, job.targets - plane)
    cdef Box box = box_at(&staging.boxes, piece)
    if exact.held[worker].box != piece:
        exact.held[worker].box = piece
        stage(job, &staging.geometry, own(staging.staged, worker), staging.layout, box, 0,
              job.sources)
    cdef Lookahead lookahead = start_lookahead(staging.lookahead, worker)
    if plane + planes == job.targets and piece + 1 < staging.boxes.number:
        look_ahead(&lookahead, &staging.geometry, &staging.geometry.source, job.source,
                   with_halo(&staging.geometry, box_at(&staging.boxes, piece + 1)), 0, job.sources)
    for part in range(staging.geometry.target.parts):
        if exact.algorithm == THNN_CONVOLUTION_VIRTUAL_MM:
            multiply_positions(exact, &box, part, plane, planes, &lookahead.ahead, worker)
        else:
            slide_filters(exact, &box, part, plane, planes, &lookahead.ahead, worker)


cdef void run_exact(const Exact* exact) noexcept nogil:
    cdef const Job* job = exact.job
    cdef int worker
    for worker in range(job.threads):
        exact.held[worker].box = -1
    if exact.filters or exact.algorithm == THNN_CONVOLUTION_VIRTUAL_MM:
        for_each(prepare_panel, exact, ceil_div(job.targets, job.product.panel),
                 filter_threads(job))
    for_each(exact_piece, exact, exact.staging.boxes.number * exact.blocks, job.threads)
