"""The description of a pass that all the algorithms share, and their buffers in the workspace.

A plan holds a ConvJob without arrays, and its buffers are offsets. A run copies the job, points the
copy at one group's arrays and at the workspace, and binds a copy of the algorithm's plan to it. So
no run writes to the plan that it was given.
"""

from libc.string cimport memcmp, memset

from .border cimport ZERO_BORDER, Border
from .common cimport (
    Axis, Layout, State, Window, WorkerMemory, Workspace, accreal, for_each, idx, is_planar, real,
    reserve_own, round_up, sliding, threads_for, times, worker_memory,
)
from .convolution cimport BACKWARD, ConvOperands, Convolution, Direction
from .gemm cimport LINE, Epilogue, GemmKernels, Indirection, gemm_kernels, has_steps, odd_lines
from .reorder cimport ReorderKernels, reorder_kernels
from .summation cimport SumKernels, sum_kernels

include "geometry.pxi"


# algorithms.pxi describes them.
cdef enum Algorithm:
    DIRECT, IM2COL, IMPLICIT_GEMM, POINTWISE, COL2IM, WINOGRAD, ROW_PAIRS
    DEPTHWISE, DEPTHWISE_3X3, DEPTHWISE_ROWS


# What a reshape asks for.
cdef struct Request:
    Convolution* convolution
    idx batch
    Window window
    Layout source, target, residual
    bint has_residual
    Epilogue epilogue
    const real* bias  # the epilogue's, which the algorithms add unless a scale precedes it
    Workspace* workspace


cdef Request request_for(
    Convolution* convolution, idx batch, const Window* window, const ConvOperands* operands,
    Workspace* workspace,
) noexcept nogil:
    cdef Request request = Request(
        convolution=convolution, batch=batch, window=window[0], source=operands.source,
        target=operands.target, residual=operands.residual, has_residual=operands.has_residual,
        epilogue=operands.epilogue, bias=NULL, workspace=workspace,
    )
    if not request.epilogue.scale:
        request.bias, request.epilogue.bias = operands.epilogue.bias, NULL
    return request


cdef struct ConvJob:
    Direction direction
    AxisSweep sweeps[3]
    Border border
    const idx* upsampling
    idx batch, groups
    idx sources, targets  # the planes of one group
    idx target_volume, taps
    Layout source_layout, target_layout, residual_layout
    double positions  # of the grid, over the whole batch
    double cycles  # that one group's multiply-adds take at the peak rate, without Winograd
    bint constant_weight, has_epilogue
    Epilogue epilogue  # It follows `bias`. A run points its arrays at the current group.
    const GemmKernels* gemm
    const ReorderKernels* reorder
    const SumKernels* summation
    int isa, threads
    Workspace* reserved  # the plan's layout of its workspace, which a run reads too
    idx packed_size  # what reserve_packed has handed out for one group

    # Only a run sets these, at the group that it is working on.
    const real* source
    real* target
    real* weight
    real* bias
    real* packed
    accreal scale
    char* workspace
    WorkerMemory own


cdef inline idx volume_of(const Window* window, bint of_output) noexcept nogil:
    cdef const Axis* axis = &window.axis[0]
    if of_output:
        return times(times(axis[0].out, axis[1].out), axis[2].out)
    return times(times(axis[0].size, axis[1].size), axis[2].size)


cdef inline bint is_pointwise(const Axis* axis) noexcept nogil:
    return axis.kernel == 1 and axis.stride == 1 and axis.pad == 0 and axis.size == axis.out


cdef inline bint is_sequence(const Window* window) noexcept nogil:
    """Whether the convolution has only its last axis."""
    return (is_pointwise(&window.axis[0]) and is_pointwise(&window.axis[1])
            and window.axis[0].size == window.axis[1].size == 1)


cdef inline bint has_epilogue(const Request* request) noexcept nogil:
    return request.has_residual or has_steps(&request.epilogue)


cdef inline bint is_all_planar(const Request* request) noexcept nogil:
    """Whether every algorithm can work on the arrays where they lie."""
    return (is_planar(request.source) and is_planar(request.target)
            and not memcmp(&request.residual, &request.target, sizeof(Layout)))


cdef inline bint has_no_planar_side(const ConvJob* job) noexcept nogil:
    return not (is_planar(job.source_layout) or is_planar(job.target_layout))


cdef inline bint gathers_source(const Convolution* convolution) noexcept nogil:
    """Whether the source is upsampled, or padded with anything but zeros."""
    cdef const idx* factors = &convolution.upsampling[0]
    return convolution.border != ZERO_BORDER or max(factors[0], factors[1], factors[2]) > 1


cdef int describe_job(const State* state, ConvJob* job, const Request* request) noexcept nogil:
    """Fills in the job, with the thread count for one group. Returns that for all the groups."""
    cdef const Convolution* convolution = request.convolution
    cdef Window window = request.window
    cdef bint backward = convolution.direction == BACKWARD
    cdef int i
    # Neighbouring pointwise axes merge into one long row.
    for _ in range(0 if gathers_source(convolution) else 2):
        if is_pointwise(&window.axis[2]) and is_pointwise(&window.axis[1]):
            window.axis[2].size = window.axis[2].out = window.axis[2].size * window.axis[1].size
            window.axis[1] = window.axis[0]
            window.axis[0] = sliding(1)
    job.direction, job.groups = convolution.direction, convolution.groups
    job.border = convolution.border
    job.upsampling = &convolution.upsampling[0]
    job.positions = job.batch = request.batch
    for i in range(3):
        job.sweeps[i] = sweep_along(window.axis[i], job.direction)
        job.positions *= grid_length(&job.sweeps[i])
    job.sources = convolution.outputs if backward else convolution.inputs
    job.targets = convolution.inputs if backward else convolution.outputs
    job.target_volume, job.taps = volume_of(&window, not backward), window.taps
    job.source_layout, job.target_layout = request.source, request.target
    job.residual_layout, job.constant_weight = request.residual, convolution.constant_weight
    job.has_epilogue, job.epilogue = has_epilogue(request), request.epilogue
    job.epilogue.residual_row = request.target.channel
    job.gemm, job.reorder = gemm_kernels(state.isa), reorder_kernels(state.isa)
    job.summation, job.isa, job.reserved = sum_kernels(state.isa), state.isa, request.workspace

    # A core does two vector multiply-adds in a cycle, and copies about four elements.
    job.cycles = job.positions * job.taps * job.sources * job.targets / (2 * job.gemm.lanes)
    cdef double cycles = job.cycles + 0.25 * job.positions * (job.sources * job.taps + job.targets)
    cycles += 0.25 * job.sources * job.targets * job.taps
    job.threads = threads_for(state, cycles)
    return threads_for(state, cycles * job.groups)


cdef enum:
    ENOUGH_PIECES = 64
    FEW_PIECES = 8  # for one or two threads
    STRIP = 128  # the weights of each filter that one piece of gradient.pxi's final sum takes


cdef inline idx pieces_wanted(const ConvJob* job) noexcept nogil:
    """How finely to divide the work. Some sums follow this, so it ignores the thread count."""
    return <idx>max(1.0, min(<double>ENOUGH_PIECES, job.cycles / 20000))


cdef inline idx pieces_for_threads(const ConvJob* job) noexcept nogil:
    """The same for a division that no sum follows. A few threads get fewer and larger pieces."""
    return min(pieces_wanted(job), max(4 * job.threads, FEW_PIECES))


cdef inline void point_at_workspace(ConvJob* job, char* workspace) noexcept nogil:
    job.workspace, job.own = workspace, worker_memory(job.reserved, workspace)


# A buffer for each worker, as an offset in its own block of the workspace.
cdef struct Buffers:
    idx offset


cdef Buffers buffers_for(const ConvJob* job, idx count, idx itemsize=sizeof(real)) noexcept nogil:
    """Reserves `count` items for each worker, and room for a micro-kernel to read a panel more."""
    cdef idx length = odd_lines(times(count, itemsize // sizeof(real)))
    length += round_up(job.gemm.nr, 2 * LINE)
    return Buffers(offset=reserve_own(job.reserved, job.threads, length, sizeof(real)))


cdef inline real* buffer_of(const ConvJob* job, Buffers buffers, int worker) noexcept nogil:
    return <real*>(job.own.first + worker * job.own.step + buffers.offset)


cdef inline Buffers indirection_buffers(const ConvJob* job, idx columns) noexcept nogil:
    return buffers_for(job, columns // job.gemm.lanes + 1, sizeof(Indirection))


cdef inline idx reserve_packed(ConvJob* job, idx count) noexcept nogil:
    """Adds room to one group's packed weights, and returns its offset in `job.packed`."""
    cdef idx start = job.packed_size
    job.packed_size += round_up(count, LINE)
    return start


cdef inline idx target_offset(const ConvJob* job, idx sample, idx plane) noexcept nogil:
    return sample * job.target_layout.sample + plane * job.target_layout.channel


cdef inline void add_parts(double* sums, idx parts, idx size) noexcept nogil:
    """Adds the other parts of `size` sums to the first part, in order."""
    cdef idx i, part
    for part in range(1, parts):
        for i in range(size):
            sums[i] += sums[part * size + i]


cdef void fill_plane(const void* context, idx number, int worker) noexcept nogil:
    """Sets a plane of the target, counted through the batch, to its bias."""
    cdef const ConvJob* job = <const ConvJob*>context
    cdef idx i, volume = job.target_volume, plane = next_digit(&number, job.targets)
    cdef real* target = job.target + target_offset(job, number, plane)
    if not job.bias:
        memset(target, 0, volume * sizeof(real))
        return
    cdef real bias = job.bias[plane]
    for i in range(volume):
        target[i] = bias


cdef bint leaves_gaps(const ConvJob* job) noexcept nogil:
    """Whether no tap of a backward pass writes some stride phase."""
    cdef int i
    for i in range(3 if job.direction == BACKWARD else 0):
        if stride_phases(&job.sweeps[i]) < job.sweeps[i].axis.stride:
            return True
    return False


cdef void fill_unreached(const ConvJob* job) noexcept nogil:
    if leaves_gaps(job):
        for_each(fill_plane, job, job.batch * job.targets, job.threads)
