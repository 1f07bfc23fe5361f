"""The output and the input's gradient by Winograd's algorithm, a box of tiles at a time.

A transform spreads the rounding error of a tile's largest value over all its outputs. So an output
whose window is much quieter than its tile is computed again from the definition. If a result is
not finite, or is what is left of much larger terms, the caller takes an exact algorithm instead.
"""


cdef enum:
    QUIET = 32  # how far below its tile's loudness an output's window may be
    # In float32, the error is about 3e-7 of the largest term that the output is collected from.
    CANCELLATION = 24
    REPAIR_RUN = 12


cdef struct Progress:
    idx box  # the one whose spectra the worker holds
    idx quiet  # how many of its outputs need repair
    real largest_output
    real largest_term
    char rest_of_cache_line[64]


cdef struct Winograd:
    Tiling tiling
    idx sources, targets  # channels
    idx block, blocks  # the target channels of one piece
    idx span  # the target channels of one product
    idx chunk  # the source channels of one product
    idx core[2][2]  # by axis: the offsets [first, stop) at which every filter has a tap
    real* filters  # by target channel, source channel and slot; NULL if the weight is that
    Spectra shared  # of all the filters; without data, each piece transforms its own
    Spectra inputs, own_filters, outputs
    Buffers input_memory, filter_memory, output_memory
    Buffers packed
    Buffers loudness
    Buffers quiet  # of int: the places of the haloed box whose outputs need repair
    Buffers patches
    Progress* progress


cdef void find_core(Winograd* winograd) noexcept nogil:
    cdef const Geometry* geometry = &winograd.tiling.geometry
    cdef idx counts[POINTS]
    cdef idx offset
    cdef int i
    cdef Tap tap
    for i in range(1, 3):
        memset(counts, 0, sizeof(counts))
        for tap in geometry.taps[i][:geometry.kernel[i]]:
            counts[tap.offset] += 1
        winograd.core[i - 1] = [POINTS, 0]
        for offset in range(geometry.reach[i]):
            if counts[offset] == geometry.source.axis[i].parts * geometry.target.axis[i].parts:
                winograd.core[i - 1] = [min(winograd.core[i - 1][0], offset), offset + 1]


cdef void plan_winograd(
    State* state, Winograd* winograd, const Job* job, const idx* reach
) noexcept nogil:
    cdef Tiling* tiling = &winograd.tiling
    cdef const Geometry* geometry = &tiling.geometry
    cut_tiling(state, tiling, job, reach)
    if state.status:
        return
    find_core(winograd)
    cdef idx panel = job.product.panel
    cdef idx sources = job.sources * geometry.source.parts
    cdef idx targets = job.targets * geometry.target.parts
    cdef double tiles = tile_count(tiling), spectrum = POINTS * POINTS * sizeof(real)
    winograd.sources, winograd.targets = sources, targets

    # Transformed filters are shared if they stay in cache and several boxes use them. Otherwise
    # boxes are large, as each transforms the filters again.
    cdef bint share = tiles > tune("W_SHARE_TILES", 64) and spectrum * sources * targets <= tune("W_SHARE_MB", 12) << 20
    cdef double volume = tune("W_BOX", 48) if share else max(24.0, min(<double>tune("W_BIGBOX", 128), (6 << 20) / (spectrum * sources)))
    divide_tiles(state, tiling, <idx>volume)
    winograd.span = min(round_up(targets, panel), panel * tune("W_SPAN", 1))
    winograd.chunk = min(sources, round_up(even_share(sources, tune("W_CHUNK", 128) if share else tune("W_OWNCHUNK", 64)), tiling.lanes))
    winograd.block = round_up(
        ceil_div(targets, ceil_div(pieces_wanted(job), tiling.boxes.number)), winograd.span
    )
    winograd.blocks = ceil_div(targets, winograd.block)

    winograd.inputs = spectra_for(tiling, sources, tiling.boxes.volume)
    winograd.outputs = spectra_for(tiling, winograd.span, tiling.boxes.volume)
    winograd.input_memory = buffers_for(state, job, size_of(winograd.inputs))
    winograd.output_memory = buffers_for(state, job, size_of(winograd.outputs))
    winograd.shared = spectra_for(tiling, 1, sources)
    winograd.shared.group_step = size_of(winograd.shared) + LINE
    if share:
        winograd.shared.data = reals_for(
            state, winograd.shared.group_step * ceil_div(targets, tiling.lanes)
        )
    else:
        winograd.own_filters = spectra_for(tiling, winograd.span, winograd.chunk)
        winograd.filter_memory = buffers_for(state, job, size_of(winograd.own_filters))

    cdef idx i, depth = sources * tiling.slots
    cdef bint as_is = not job.sweeps[0].backward and depth == job.sources * job.taps
    for i in range(job.taps):
        as_is = as_is and tiling.taps[i] == i
    winograd.filters = NULL if as_is else reals_for(state, times(targets, depth))
    winograd.packed = buffers_for(state, job, FILTER_RUN * tiling.slots * tiling.lanes)
    winograd.loudness = buffers_for(state, job, tiling.boxes.volume * POINTS * POINTS)
    winograd.quiet = buffers_for(state, job, tiling.boxes.volume * POINTS * POINTS)
    winograd.patches = buffers_for(state, job, REPAIR_RUN * (depth + winograd.block))
    winograd.progress = <Progress*>scratch(state, job.threads, sizeof(Progress))


cdef inline const real* filter_of(const Winograd* winograd, idx channel) noexcept nogil:
    cdef const real* filters = winograd.filters
    if not filters:
        filters = winograd.tiling.job.weight
    return filters + channel * winograd.sources * winograd.tiling.slots


cdef inline real bias_of(const Winograd* winograd, idx channel) noexcept nogil:
    cdef const real* bias = winograd.tiling.job.bias
    cdef idx parts = winograd.tiling.geometry.target.parts
    return 0 if not bias else bias[channel] if parts == 1 else bias[channel // parts]


cdef void select_filters(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Winograd* winograd = <const Winograd*>context
    cdef const Tiling* tiling = &winograd.tiling
    cdef const Job* job = tiling.job
    cdef idx part, parts = tiling.geometry.target.parts, plane = piece * tiling.lanes
    cdef idx count = tiling.geometry.source.parts * tiling.slots
    for part in range(parts):
        select_taps(job, <real*>filter_of(winograd, plane * parts + part),
                    parts * job.sources * count, tiling.taps + part * count, count, plane,
                    min(tiling.lanes, job.targets - plane))


cdef void transform_filters(
    const Winograd* winograd, Spectra to, idx target, idx source, idx sources, int worker
) noexcept nogil:
    """Evaluates the filters from `sources` channels to the group that starts at `target`."""
    cdef const Tiling* tiling = &winograd.tiling
    cdef const idx* reach = &tiling.geometry.reach[0]
    cdef idx stop = source + sources
    cdef Patches patches = Patches(
        data=own(winograd.packed, worker), count=0, step=tiling.slots * tiling.lanes,
        pitch=reach[2] * tiling.lanes, height=reach[1], width=reach[2],
    )
    while source < stop:
        patches.count = min(<idx>FILTER_RUN, stop - source)
        pack_filters(tiling.job, patches.data, tiling.lanes,
                     filter_of(winograd, target) + source * tiling.slots,
                     winograd.sources * tiling.slots, min(tiling.lanes, winograd.targets - target),
                     patches.count * tiling.slots)
        tiling.kernels.evaluate(to, &patches, own(tiling.work, worker))
        to.data += patches.count * tiling.lanes
        source += patches.count


cdef void share_filters(const void* context, idx group, int worker) noexcept nogil:
    cdef const Winograd* winograd = <const Winograd*>context
    cdef Spectra to = winograd.shared
    to.data += group * to.group_step
    transform_filters(winograd, to, group * winograd.tiling.lanes, 0, winograd.sources, worker)


cdef inline real loudest(const real* loudness, idx pitch, idx rows, idx columns) noexcept nogil:
    cdef real level = 0, row_level
    cdef idx y, x
    for y in range(rows):
        row_level = 0
        for x in range(columns):
            row_level = max(row_level, loudness[y * pitch + x])
        level = max(level, row_level)
    return level


cdef idx list_quiet(const Winograd* winograd, const Box* tiles, int worker) noexcept nogil:
    """Lists the outputs whose windows are too quiet for their tiles, and returns their number."""
    cdef const Tiling* tiling = &winograd.tiling
    cdef const idx* grid = &tiling.geometry.grid[0]
    cdef Box box = with_halo(&tiling.geometry, positions_of(tiling, tiles[0]))
    cdef const real* loudness = own(winograd.loudness, worker)
    cdef int* quiet = <int*>own(winograd.quiet, worker)
    cdef idx core = winograd.core[0][0] * box.columns + winograd.core[1][0]
    cdef idx core_rows = winograd.core[0][1] - winograd.core[0][0]
    cdef idx core_columns = winograd.core[1][1] - winograd.core[1][0]
    cdef idx frame, row, column, y, x, top, left, corner, place, count = 0
    cdef real limit
    for frame in range(tiles.frames):
        for row in range(tiles.rows):
            for column in range(tiles.columns):
                top, left = row * tiling.height, column * tiling.width
                corner = (frame * box.rows + top) * box.columns + left
                limit = loudest(loudness + corner, box.columns, POINTS, POINTS) / QUIET
                for y in range(min(<idx>tiling.height, grid[1] - box.y - top)):
                    for x in range(min(<idx>tiling.width, grid[2] - box.x - left)):
                        place = corner + y * box.columns + x
                        if (core_rows <= 0 or core_columns <= 0 or loudness[place + core] < limit
                                ) and loudest(loudness + place + core, box.columns, core_rows,
                                              core_columns) < limit:
                            quiet[count] = place
                            count += 1
    return count


cdef void write_position(
    const Winograd* winograd, const Box* position, const real* sums, idx first, idx stop
) noexcept nogil:
    """Stores the bias plus `sums`, or the bias alone, in channels [first, stop)."""
    cdef const Geometry* geometry = &winograd.tiling.geometry
    cdef idx parts = geometry.target.parts, i, channel, at
    cdef View view
    for i in range(first, min(first + parts, stop)):
        view = view_part(geometry, &geometry.target, i // parts, i % parts, position.frame, position)
        channel, at = i, view.first
        while channel < stop and view.y_begin < view.y_end:
            winograd.tiling.job.target[at] = (
                bias_of(winograd, channel) + (sums[channel - first] if sums else 0)
            )
            channel += parts
            at += geometry.target.volume


cdef void repair(
    const Winograd* winograd, const Box* tiles, idx first, idx stop, int worker
) noexcept nogil:
    """Computes the listed outputs of channels [first, stop) from the definition."""
    cdef const Tiling* tiling = &winograd.tiling
    cdef const Job* job = tiling.job
    cdef const idx* reach = &tiling.geometry.reach[0]
    cdef Box box = with_halo(&tiling.geometry, positions_of(tiling, tiles[0]))
    cdef const int* quiet = <int*>own(winograd.quiet, worker)
    cdef idx i, j, place, count = winograd.progress[worker].quiet, pending = 0
    cdef idx depth = winograd.sources * tiling.slots
    cdef real* patches = own(winograd.patches, worker)
    cdef real* sums = patches + REPAIR_RUN * depth
    cdef Layout layout = Layout(pitch=reach[2], frame_step=0, part_step=tiling.slots)
    cdef Box positions[REPAIR_RUN]
    cdef idx filters[4]
    cdef Dots dots = Dots(
        rows=0, columns=0, lines=1, length=depth, a=patches, b=NULL, a_row=depth, a_line=0,
        b_line=0, b_rows=&filters[0], c=NULL, c_row=stop - first,
    )
    filters = [0, depth, 2 * depth, 3 * depth]
    for i in range(count):
        place = quiet[i]
        positions[pending] = Box(
            frame=box.frame + place // box.columns // box.rows, frames=1,
            y=box.y + place // box.columns % box.rows, rows=1, x=box.x + place % box.columns,
            columns=1,
        )
        if loudest(own(winograd.loudness, worker) + place, box.columns, reach[1], reach[2]) == 0:
            write_position(winograd, &positions[pending], NULL, first, stop)
        else:
            stage(job, &tiling.geometry, patches + pending * depth, layout, positions[pending], 0,
                  job.sources)
            pending += 1
        if pending == REPAIR_RUN or pending and i == count - 1:
            memset(sums, 0, pending * dots.c_row * sizeof(real))
            for j in range(0, stop - first, 4):
                dots.rows, dots.columns = pending, min(4, stop - first - j)
                dots.b, dots.c = filter_of(winograd, first + j), sums + j
                job.product.dots(&dots)
            for j in range(pending):
                write_position(winograd, &positions[j], sums + j * dots.c_row, first, stop)
            pending = 0


cdef void multiply_span(
    const Winograd* winograd, Spectra outputs, idx items, idx target, idx groups, int worker
) noexcept nogil:
    cdef const Tiling* tiling = &winograd.tiling
    cdef Spectra inputs = winograd.inputs, filters
    cdef idx group, depth, source = 0
    while source < winograd.sources:
        depth = min(winograd.chunk, winograd.sources - source)
        if winograd.shared.data:
            filters = winograd.shared
            filters.data += target // tiling.lanes * filters.group_step + source * tiling.lanes
        else:
            filters = placed(winograd.own_filters, own(winograd.filter_memory, worker))
            for group in range(groups):
                transform_filters(winograd, placed(filters, filters.data + group * filters.group_step),
                                  target + group * tiling.lanes, source, depth, worker)
        inputs.data = own(winograd.input_memory, worker) + source // tiling.lanes * inputs.group_step
        tiling.kernels.multiply(outputs, inputs, filters, items, groups, depth, source > 0)
        source += depth


cdef void restore_group(
    const Winograd* winograd, Spectra outputs, const Box* tiles, idx target, int worker
) noexcept nogil:
    cdef const Tiling* tiling = &winograd.tiling
    cdef Progress* progress = &winograd.progress[worker]
    cdef idx i, frame, row, channels = min(tiling.lanes, winograd.targets - target)
    cdef Box box = positions_of(tiling, tiles[0])
    cdef real bias[LINE]
    cdef Patches patches
    box.rows = min(box.rows, tiling.geometry.grid[1] - box.y)
    box.columns = min(box.columns, tiling.geometry.grid[2] - box.x)
    for i in range(tiling.lanes):
        bias[i] = bias_of(winograd, target + i) if i < channels else 0
    cdef real size
    for frame in range(box.frames):
        for row in range(tiles.rows):
            patches = tile_row(tiling, tiles, row, worker)
            size = tiling.kernels.collect(&patches, outputs, bias, own(tiling.work, worker))
            progress.largest_term = max(progress.largest_term, size)
            outputs.data += tiles.columns * tiling.lanes
        size = store_group(tiling, target, channels, box.frame + frame, &box, worker)
        progress.largest_output = max(progress.largest_output, size)


cdef void winograd_piece(const void* context, idx piece, int worker) noexcept nogil:
    cdef const Winograd* winograd = <const Winograd*>context
    cdef const Tiling* tiling = &winograd.tiling
    cdef Progress* progress = &winograd.progress[worker]
    cdef idx first = next_digit(&piece, winograd.blocks) * winograd.block
    cdef idx stop = min(first + winograd.block, winograd.targets)
    cdef Box tiles = box_at(&tiling.boxes, piece)
    cdef Box box = with_halo(&tiling.geometry, positions_of(tiling, tiles))
    cdef real* loudness = own(winograd.loudness, worker)
    if progress.largest_output == INFINITY:
        return
    if progress.box != piece:
        memset(loudness, 0, box.frames * box.rows * box.columns * sizeof(real))
        transform_tiles(tiling, placed(winograd.inputs, own(winograd.input_memory, worker)), True,
                        &tiles, 0, winograd.sources, loudness, worker)
        progress.box, progress.quiet = piece, list_quiet(winograd, &tiles, worker)

    cdef Spectra outputs = placed(winograd.outputs, own(winograd.output_memory, worker))
    cdef idx group, groups, target = first
    while target < stop:
        groups = ceil_div(min(winograd.span, stop - target), tiling.lanes)
        multiply_span(winograd, outputs, tiles.frames * tiles.rows * tiles.columns, target, groups,
                      worker)
        for group in range(groups):
            restore_group(winograd, placed(outputs, outputs.data + group * outputs.group_step),
                          &tiles, target + group * tiling.lanes, worker)
        target += winograd.span
    if progress.quiet:
        repair(winograd, &tiles, first, stop, worker)


cdef bint run_winograd(const Winograd* winograd) noexcept nogil:
    """Returns whether the target can be trusted."""
    cdef const Tiling* tiling = &winograd.tiling
    cdef const Job* job = tiling.job
    cdef Progress* progress = winograd.progress
    cdef real output = 0, term = 0
    cdef int worker
    for worker in range(job.threads):
        progress[worker].box = -1
        progress[worker].largest_output = progress[worker].largest_term = 0
    if winograd.filters:
        for_each(select_filters, winograd, ceil_div(job.targets, tiling.lanes), job.threads)
    if winograd.shared.data:
        for_each(share_filters, winograd, ceil_div(winograd.targets, tiling.lanes), job.threads)
    for_each(winograd_piece, winograd, tiling.boxes.number * winograd.blocks, job.threads)
    for worker in range(job.threads):
        output = max(output, progress[worker].largest_output)
        term = max(term, progress[worker].largest_term)
    if tune("W_DEBUG", 0):
        printf("term/output %g\n", term / output)
    return output < INFINITY and term / CANCELLATION <= output
