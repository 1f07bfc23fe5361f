"""Many small groups, with a group in each vector lane.

A box of a *bundle* of groups is transposed into vectors, with its padding. Strides and dilation
are then only offsets in tables, and no width wastes any lanes.
"""


cdef extern from "depthwise.h" nogil:
    ctypedef struct Windows:
        idx positions, taps
        const real* source
        const idx* places
        const idx* steps

    ctypedef struct DepthwiseKernels:
        void filter(real* target, const idx* targets, const Windows* windows, const real* weight,
                    const idx* slots, const real* bias) nogil
        void correlate(double* sums, const Windows* windows, const real* gradient) nogil

    const DepthwiseKernels* depthwise_kernels(int isa)


cdef enum:
    BUNDLE_BYTES = 64 << 10


# One axis of a pass. Grid position g has the targets from g * phases on, and reads `window`
# elements of the source from g * step + origin on.
cdef struct Slide:
    idx source_size, target_size
    idx phases, step, origin, window
    idx grid, box, boxes


# Where a box lies along one axis.
cdef struct Extent:
    idx start, length, size


cdef struct Depthwise:
    const Job* job
    const DepthwiseKernels* kernels
    Slide axis[3]
    idx bundles, boxes
    idx source_vectors, target_vectors  # of one plane's box
    idx* first  # where each phase starts in the next two tables
    idx* steps
    idx* slots
    Buffers sources, targets, filters, places


cdef Slide slide_along(const Sweep* sweep) noexcept nogil:
    cdef Axis axis = sweep.axis
    cdef idx span = (axis.kernel - 1) * axis.dilation + 1
    cdef Slide slide = Slide(source_size=axis.size, target_size=axis.out, phases=1,
                             step=axis.stride, origin=-axis.pad, window=span, grid=0, box=0, boxes=1)
    if sweep.backward:
        slide.source_size, slide.target_size = axis.out, axis.size
        slide.phases, slide.step = axis.stride, 1
        slide.origin = -floor_div(span - 1 - axis.pad, axis.stride)
        slide.window = max((axis.stride - 1 + axis.pad) // axis.stride - slide.origin + 1, 1)
    slide.grid = slide.box = ceil_div(slide.target_size, slide.phases)
    return slide


cdef inline idx source_length(const Slide* slide, idx positions) noexcept nogil:
    return (positions - 1) * slide.step + slide.window


cdef bint suits_depthwise(const Job* job, int asked) noexcept nogil:
    """With more planes in a group, the product's register tile is faster."""
    cdef double vectors = job.sources
    cdef const Axis* axis
    cdef int i
    for i in range(3):
        axis = &job.sweeps[i].axis
        vectors *= (axis.kernel - 1.0) * axis.dilation + axis.stride
    return (job.groups >= job.product.lanes and job.sources * job.targets <= 16 and vectors <= 8192
            and (asked == THNN_CONVOLUTION_AUTO or asked == THNN_CONVOLUTION_DIRECT))


cdef void shrink_boxes(Depthwise* depthwise) noexcept nogil:
    """Halves the axis whose halo costs least, until a box fits in cache."""
    cdef const Job* job = depthwise.job
    cdef Slide* axis = &depthwise.axis[0]
    cdef double room, most, sources, targets
    cdef int i, widest
    while True:
        sources, targets, most, widest = 1, 1, 1, -1
        for i in range(3):
            sources *= source_length(&axis[i], axis[i].box)
            targets *= axis[i].box * axis[i].phases
            room = 2.0 * axis[i].box * axis[i].step / (axis[i].window + (32 if i == 2 else 0))
            if axis[i].box > 1 and room > most:
                most, widest = room, i
        if widest < 0 or ((sources * job.sources + targets) * job.product.lanes * sizeof(real)
                          <= BUNDLE_BYTES):
            break
        axis[widest].boxes *= 2
        axis[widest].box = ceil_div(axis[widest].grid, axis[widest].boxes)
    depthwise.source_vectors, depthwise.target_vectors = <idx>sources, <idx>targets
    depthwise.boxes = 1
    for i in range(3):
        axis[i].boxes = ceil_div(axis[i].grid, axis[i].box)
        depthwise.boxes *= axis[i].boxes


cdef idx tap_offset(const Depthwise* depthwise, idx phase, idx tap) noexcept nogil:
    """Where in a window of vectors a tap reads, or -1 if it misses this phase of the target."""
    cdef const Sweep* sweep
    cdef const Slide* slide
    cdef idx at, offset = 0, step = 1
    cdef int i
    for i in range(2, -1, -1):
        sweep = &depthwise.job.sweeps[i]
        slide = &depthwise.axis[i]
        at = next_digit(&tap, sweep.axis.kernel) * sweep.axis.dilation
        if sweep.backward:
            at = next_digit(&phase, slide.phases) + sweep.axis.pad - at
            if at % slide.phases:
                return -1
            at = at // slide.phases - slide.origin
        offset += at * step
        step *= source_length(slide, slide.box)
    return offset


cdef inline idx phase_count(const Depthwise* depthwise) noexcept nogil:
    return depthwise.axis[0].phases * depthwise.axis[1].phases * depthwise.axis[2].phases


cdef void plan_depthwise(State* state, Depthwise* depthwise, const Job* job) noexcept nogil:
    cdef idx i, lanes = job.product.lanes, depth = job.sources * job.taps
    depthwise.job, depthwise.kernels = job, depthwise_kernels(job.isa)
    depthwise.bundles = ceil_div(job.groups, lanes)
    for i in range(3):
        depthwise.axis[i] = slide_along(&job.sweeps[i])
    shrink_boxes(depthwise)
    depthwise.sources = buffers_for(state, job, job.sources * depthwise.source_vectors * lanes)
    depthwise.targets = buffers_for(state, job, depthwise.target_vectors * lanes)
    depthwise.filters = buffers_for(state, job, job.targets * (depth + 1) * lanes)
    depthwise.places = buffers_for(state, job, 4 * depthwise.target_vectors)
    depthwise.steps = <idx*>scratch(state, 2 * depth + phase_count(depthwise) + 1, sizeof(idx))
    if state.status:
        return
    depthwise.slots = depthwise.steps + depth
    depthwise.first = depthwise.slots + depth

    cdef idx phase, tap, offset, count = 0
    cdef idx source_step = job.taps * (job.targets if job.sweeps[0].backward else 1)
    for phase in range(phase_count(depthwise)):
        depthwise.first[phase] = count
        for i in range(job.sources):
            for tap in range(job.taps):
                offset = tap_offset(depthwise, phase, tap)
                if offset >= 0:
                    depthwise.steps[count] = (i * depthwise.source_vectors + offset) * lanes
                    depthwise.slots[count] = (i * source_step + tap) * lanes
                    count += 1
    depthwise.first[phase_count(depthwise)] = count


cdef inline idx first_group(const Depthwise* depthwise, idx bundle) noexcept nogil:
    """The last bundle overlaps the one before it."""
    cdef idx lanes = depthwise.job.product.lanes
    return min(bundle * lanes, depthwise.job.groups - lanes)


cdef void move_box(
    const Job* job, bint loading, real* vectors, idx height, idx pitch, real* plane, idx planes,
    const Extent* box,
) noexcept nogil:
    """Transposes a box of one plane of each group, given how many `planes` a group has."""
    cdef const WinogradKernels* kernels = winograd_kernels(job.isa)
    cdef idx lanes = job.product.lanes, area = box[1].size * box[2].size
    cdef idx t, y, step = planes * box[0].size * area
    cdef View view = view_of(
        Walk(start=box[1].start, step=1, count=box[1].length, size=box[1].size),
        Walk(start=box[2].start, step=1, count=box[2].length, size=box[2].size),
    )
    cdef idx columns = view.x_end - view.x_begin
    cdef real* image
    cdef real* row
    cdef bint inside
    pitch *= lanes
    for t in range(box[0].start, box[0].start + box[0].length):
        inside = 0 <= t < box[0].size
        image = plane + t * area * inside
        if inside and columns >= QUAD:
            if loading:
                kernels.load(vectors, pitch, image, step, &view, NULL)
            else:
                kernels.store(vectors, pitch, image, step, &view)
        else:
            if loading:
                memset(vectors, 0, box[1].length * pitch * sizeof(real))
            for y in range(view.y_end - view.y_begin if inside else 0):
                row = vectors + (view.y_begin + y) * pitch + view.x_begin * lanes
                if loading:
                    job.rows.transpose(row, lanes, image + view.first + y * view.row_step, step,
                                       lanes, columns, NULL)
                else:
                    job.rows.transpose(image + view.first + y * view.row_step, step, row, lanes,
                                       columns, lanes, NULL)
        vectors += height * pitch


cdef Windows load_box(
    const Depthwise* depthwise, Extent* target, idx group, idx unit, int worker
) noexcept nogil:
    """Stages the sources of a box, which `unit` counts over the batch, and lists its positions.

    The worker's `places` are followed by the positions' offsets in a packed box of the target.
    """
    cdef const Job* job = depthwise.job
    cdef const Slide* axis = &depthwise.axis[0]
    cdef Extent source[3]
    cdef idx count[3]
    cdef idx i, start, lanes = job.product.lanes
    for i in range(2, -1, -1):
        start = next_digit(&unit, axis[i].boxes) * axis[i].box
        count[i] = min(axis[i].box, axis[i].grid - start)
        source[i] = Extent(start=start * axis[i].step + axis[i].origin,
                           length=source_length(&axis[i], count[i]), size=axis[i].source_size)
        target[i] = Extent(start=start * axis[i].phases, length=count[i] * axis[i].phases,
                           size=axis[i].target_size)

    cdef idx height = source_length(&axis[1], axis[1].box)
    cdef idx pitch = source_length(&axis[2], axis[2].box)
    cdef real* staged = own(depthwise.sources, worker)
    cdef idx volume = source[0].size * source[1].size * source[2].size
    for i in range(job.sources):
        move_box(job, True, staged + i * depthwise.source_vectors * lanes, height, pitch,
                 <real*>job.source + ((unit * job.groups + group) * job.sources + i) * volume,
                 job.sources, source)

    cdef idx* places = <idx*>own(depthwise.places, worker)
    cdef Windows windows = Windows(positions=count[0] * count[1] * count[2], taps=0, source=staged,
                                   places=places, steps=depthwise.steps)
    cdef idx t, y, x, reads, writes
    cdef idx read_step = axis[2].step * lanes, write_step = axis[2].phases * lanes
    for t in range(count[0]):
        for y in range(count[1]):
            reads = (t * axis[0].step * height + y * axis[1].step) * pitch * lanes
            writes = (t * axis[0].phases * target[1].length + y * axis[1].phases) * target[2].length
            for x in range(count[2]):
                places[x] = reads + x * read_step
                places[windows.positions + x] = writes * lanes + x * write_step
            places += count[2]
    return windows


cdef void move_target(
    const Depthwise* depthwise, bint loading, const Extent* box, idx group, idx unit, idx plane,
    int worker,
) noexcept nogil:
    cdef const Job* job = depthwise.job
    plane += (unit // depthwise.boxes * job.groups + group) * job.targets
    move_box(job, loading, own(depthwise.targets, worker), box[1].length, box[2].length,
             job.target + plane * box[0].size * box[1].size * box[2].size, job.targets, box)


cdef void filter_box(const Depthwise* depthwise, idx group, idx unit, int worker) noexcept nogil:
    cdef const Job* job = depthwise.job
    cdef idx lanes = job.product.lanes, weights = job.sources * job.targets * job.taps
    cdef idx target_step = job.taps * (1 if job.sweeps[0].backward else job.sources) * lanes
    cdef real* filters = own(depthwise.filters, worker)
    cdef real* bias = filters + weights * lanes
    job.rows.transpose(filters, lanes, job.weight + group * weights, weights, lanes, weights, NULL)

    cdef Extent box[3]
    cdef Windows windows = load_box(depthwise, box, group, unit, worker)
    cdef idx plane, phase, digits, x, y, lane
    for plane in range(job.targets):
        for lane in range(lanes):
            bias[lane] = job.bias[(group + lane) * job.targets + plane] if job.bias else 0
        for phase in range(phase_count(depthwise)):
            digits = phase
            x = next_digit(&digits, depthwise.axis[2].phases)
            y = next_digit(&digits, depthwise.axis[1].phases)
            windows.steps = depthwise.steps + depthwise.first[phase]
            windows.taps = depthwise.first[phase + 1] - depthwise.first[phase]
            depthwise.kernels.filter(
                own(depthwise.targets, worker)
                + ((digits * box[1].length + y) * box[2].length + x) * lanes,
                windows.places + windows.positions, &windows, filters + plane * target_step,
                depthwise.slots + depthwise.first[phase], bias,
            )
        move_target(depthwise, False, box, group, unit, plane, worker)


cdef void depthwise_piece(const void* context, idx piece, int worker) noexcept nogil:
    """A piece takes the bundle that overlaps its own as well, so that one thread writes both."""
    cdef const Depthwise* depthwise = <const Depthwise*>context
    cdef const Job* job = depthwise.job
    cdef idx box = next_digit(&piece, depthwise.boxes), full = job.groups // job.product.lanes
    cdef idx bundle = next_digit(&piece, full)
    for bundle in range(bundle, bundle + 1 if bundle + 1 < full else depthwise.bundles):
        filter_box(depthwise, first_group(depthwise, bundle), piece * depthwise.boxes + box, worker)


cdef void run_depthwise(const Depthwise* depthwise) noexcept nogil:
    cdef const Job* job = depthwise.job
    for_each(depthwise_piece, depthwise,
             job.batch * (job.groups // job.product.lanes) * depthwise.boxes, job.threads)
