"""What all the algorithms know of a pass, and the steps that they share."""

from libc.string cimport memset

from .common cimport (
    IDX_MAX, Axis, State, Window, ceil_div, for_each, idx, real, scratch, sliding, threads_for,
    times,
)
from .convolution cimport ADDING, BACKWARD, Convolution, Direction, Finish, Store
from .gemm cimport GemmKernels, Indirection, gemm_kernels
from .reorder cimport ReorderKernels, reorder_kernels
from .summation cimport SumKernels, sum_kernels

include "geometry.pxi"


# A buffer for each worker.
cdef struct Buffers:
    real* memory
    idx step


cdef struct ConvJob:
    AxisSweep sweeps[3]
    idx batch
    idx groups
    idx sources, targets  # the planes of one group
    idx source_volume, target_volume
    idx taps
    double positions  # of the grid, over the whole batch
    double cycles  # of one group's plain multiplications
    bint adds
    const real* source
    real* target
    const real* weight
    const real* bias
    idx group  # the one that these point at
    const Finish* finish
    Store* store
    const GemmKernels* gemm
    const ReorderKernels* reorder
    const SumKernels* summation
    int isa
    int threads


cdef int describe_job(
    State* state, ConvJob* job, const Convolution* convolution, Direction direction
) noexcept nogil:
    """Returns the threads that suit all the groups together."""
    cdef Window window = convolution.window
    cdef int i
    # Pointwise axes are one long row.
    for _ in range(2):
        if is_pointwise(&window.axis[2]) and is_pointwise(&window.axis[1]):
            window.axis[2].size = window.axis[2].out = window.axis[2].size * window.axis[1].size
            window.axis[1] = window.axis[0]
            window.axis[0] = sliding(1)
    job.batch, job.groups, job.adds = convolution.batch, convolution.groups, direction == ADDING
    job.positions = job.batch
    job.source_volume = job.target_volume = 1
    for i in range(3):
        job.source_volume *= window.axis[i].out if direction == BACKWARD else window.axis[i].size
        job.target_volume *= window.axis[i].size if direction == BACKWARD else window.axis[i].out
        job.sweeps[i] = sweep_along(window.axis[i], direction)
        job.positions *= grid_length(&job.sweeps[i])
    job.sources = convolution.outputs if direction == BACKWARD else convolution.inputs
    job.targets = convolution.inputs if direction == BACKWARD else convolution.outputs
    job.taps, job.store = window.taps, NULL
    job.gemm, job.reorder = gemm_kernels(state.isa), reorder_kernels(state.isa)
    job.summation, job.isa = sum_kernels(state.isa), state.isa
    job.cycles = job.positions * job.taps * job.sources * job.targets / (2 * job.gemm.lanes)
    cdef double cycles = job.cycles + 0.25 * job.positions * (job.sources * job.taps + job.targets)
    cycles += 0.25 * job.sources * job.targets * job.taps
    job.threads = threads_for(state, cycles)
    return threads_for(state, cycles * job.groups)


cdef inline bint is_pointwise(const Axis* axis) noexcept nogil:
    return axis.kernel == 1 and axis.stride == 1 and axis.pad == 0 and axis.size == axis.out


cdef enum:
    LINE = 64 // sizeof(real)
    ENOUGH_PIECES = 64
    STRIP = 128  # how many of each filter's weights one piece of a pass over them takes


cdef inline idx pieces_wanted(const ConvJob* job) noexcept nogil:
    """How finely to divide the work. Some sums follow this, so it ignores the thread count."""
    return <idx>max(1.0, min(<double>ENOUGH_PIECES, job.cycles / 20000))


cdef inline idx odd_lines(idx count) noexcept nogil:
    """At least `count` elements. Rows that lie this far apart spread over all the cache's sets."""
    return (ceil_div(min(count, IDX_MAX // 2), LINE) | 1) * LINE


cdef inline real* reals_for(State* state, idx count) noexcept nogil:
    return <real*>scratch(state, count, sizeof(real))


cdef Buffers buffers_for(State* state, const ConvJob* job, idx count) noexcept nogil:
    """Each has room for a read of one panel past its end."""
    cdef idx step = odd_lines(count) + 2 * LINE
    return Buffers(memory=reals_for(state, times(step, job.threads)), step=step)


cdef inline real* own(Buffers buffers, int worker) noexcept nogil:
    return buffers.memory + worker * buffers.step


cdef inline Buffers indirection_buffers(State* state, const ConvJob* job, idx columns) noexcept nogil:
    cdef idx indirection = columns // job.gemm.lanes + 1
    return buffers_for(state, job, indirection * sizeof(Indirection) // sizeof(real))


cdef void fill_plane(const void* context, idx plane, int worker) noexcept nogil:
    cdef const ConvJob* job = <const ConvJob*>context
    cdef idx i, volume = job.target_volume, sample = plane // job.targets
    cdef real* target = job.target + (plane + sample * (job.groups - 1) * job.targets) * volume
    if job.bias:
        for i in range(volume):
            target[i] = job.bias[plane % job.targets]
    else:
        memset(target, 0, volume * sizeof(real))


cdef void fill_unreached(const ConvJob* job) noexcept nogil:
    """A transposed convolution whose taps miss a phase of the stride never writes that phase."""
    cdef int i
    for i in range(3):
        if job.sweeps[i].backward and stride_phases(&job.sweeps[i]) < job.sweeps[i].axis.stride:
            for_each(fill_plane, job, job.batch * job.targets, job.threads)
            return
