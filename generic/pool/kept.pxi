"""The plans of pooling and unpooling as Python objects."""

from libc.stdint cimport INT32_MAX
from libc.string cimport memset
from thnn_cy._core.invoke cimport close_call, open_call
from thnn_cy._core.plan cimport Images, raise_failure
from thnn_cy._core.runnable cimport Runnable
from thnn_cy._core.types cimport THNN_MESSAGE_SIZE

from .common cimport (
    Axis, Layout, Report, State, Tensor, Workspace, ceil_div, for_each, idx, real, sliding,
    threads_for, within,
)
from .overflow cimport Retry, finish_retry, overflowed, scaled_down, scratch_like, start_watch
from .pooling cimport (
    NO_DIVISOR, POOL_ARGMAX, POOL_MAX, POOL_SUM, POOL_SUM_GRADIENT, TAPS_IN_INPUT,
    TAPS_IN_PADDING_TOO, Pooling, PoolingPlan, create_pooling, reshape_pooling, run_pooling,
)


KINDS = {
    "max": (POOL_MAX, NO_DIVISOR),
    "argmax": (POOL_ARGMAX, NO_DIVISOR),
    "sum": (POOL_SUM, NO_DIVISOR),
    "mean": (POOL_SUM, TAPS_IN_INPUT),
    "padded mean": (POOL_SUM, TAPS_IN_PADDING_TOO),
}


cdef int check_indices_like(indices, values, str name) except -1:
    if not isinstance(indices, type(values)) or (
        (indices.dtype, indices.shape) != ("int64", values.shape)
    ) or [
        length for length, step, own in zip(values.shape, values.strides, indices.strides)
        if length > 1 and own * values.itemsize != step * 8
    ]:
        raise ValueError(f"indices is not an int64 array that is laid out like {name}")
    return 0


cdef int check_same_planes(Images x, Images y) except -1:
    if x.shape.batch != y.shape.batch or x.shape.planes != y.shape.planes:
        raise ValueError("input and output differ in their samples or channels")
    return 0


cdef Tensor spanning(const Images* x, void* data) noexcept nogil:
    """The memory from the first element of the images to their last, with any gaps."""
    cdef idx last = ((x.shape.batch - 1) * x.layout.sample + (x.shape.planes - 1) * x.layout.channel
                     + (x.shape.volume - 1) * x.layout.position)
    return Tensor(data=data, name=NULL, ndim=0, size=NULL, count=last + 1)


cdef class KeptPooling(Runnable):
    """A plan for arrays with the shapes and strides of these, which `run` takes in the same order.

    `kind` is a key of KINDS. An "argmax" needs int64 `indices` that are laid out like `output`.
    `windows` has (kernel, stride, pad, pad_end, dilation) for each of one to three spatial axes,
    and the output's shape says how many windows there are. The `gradient` of a sum or mean writes
    `input`. `strategy` names one to take in place of the fastest.
    """

    cdef const PoolingPlan* plan
    cdef bint gradient, averages
    cdef Images x, y

    def __init__(
        self, str kind, windows, input, output, indices=None, *, bint gradient=False,
        str strategy="",
    ):
        cdef int axes = len(windows), i
        if kind not in KINDS or not 1 <= axes <= 3:
            raise ValueError(f"expected 1 to 3 axes and one of {list(KINDS)}")
        operation, divisor = KINDS[kind]
        cdef Images x = self.images("input", input, axes, sizeof(real), gradient)
        cdef Images y = self.images("output", output, axes, sizeof(real), not gradient)
        check_same_planes(x, y)
        if kind == "argmax":
            check_indices_like(indices, output, "output")
            self.alike("indices", indices, True)
        cdef Axis[3] axis = [sliding(1), sliding(1), sliding(1)]
        cdef Axis* a
        for i, given in enumerate(windows, 3 - axes):
            a = &axis[i]
            a.kernel, a.stride, a.pad, a.pad_end, a.dilation = given
            within(&self.state, "kernel", a.kernel, 1, INT32_MAX)
            within(&self.state, "stride", a.stride, 1, INT32_MAX)
            within(&self.state, "dilation", a.dilation, 1, 1 if gradient else INT32_MAX)
            within(&self.state, "pad", a.pad, 0, a.kernel // 2 if gradient else INT32_MAX)
            within(&self.state, "pad_end", a.pad_end, 0, INT32_MAX)
        raise_failure(&self.state)
        if gradient and operation != POOL_SUM:
            raise ValueError(f"a pooling of kind {kind!r} has no plan for its gradient")
        cdef Pooling* pooling = create_pooling(
            &self.state, POOL_SUM_GRADIENT if gradient else operation, &axis[0], x.shape.planes,
            divisor)
        self.plan = reshape_pooling(&self.state, pooling, &x.shape, y.shape.size, x.layout,
                                    y.layout, strategy.encode())
        self.gradient, self.x, self.y = gradient, x, y
        self.averages = divisor != NO_DIVISOR and not gradient
        self.adopt(&self.plan.workspace if self.plan else NULL)

    @property
    def algorithm(self):
        return self.plan.algorithm.decode() if self.plan else None

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef bint watch = self.averages and start_watch()
        run_pooling(self.plan, <const real*>data[self.gradient], <real*>data[1 - self.gradient],
                    <idx*>data[2], workspace, report)
        if self.averages and overflowed(watch):
            self.repair(data, workspace, report)

    cdef void repair(self, void** data, char* workspace, Report* report) noexcept nogil:
        """Pools a scaled-down input, for the means whose sums overflowed: see overflow.pxd."""
        cdef char message[THNN_MESSAGE_SIZE]
        cdef State state = open_call("pooling", message)
        cdef Tensor source = spanning(&self.x, data[0]), result = spanning(&self.y, data[1])
        cdef Retry retry
        retry.source, retry.result = scaled_down(&state, &source), scratch_like(&state, &result)
        cdef real* again = <real*>retry.result.data
        cdef Layout y = self.y.layout
        cdef idx n, c, p, at
        if not state.status:
            run_pooling(self.plan, <real*>retry.source.data, again, NULL, workspace, report)
            result.count = 1  # The gaps belong to other values.
            for n in range(self.y.shape.batch):
                for c in range(self.y.shape.planes):
                    for p in range(self.y.shape.volume):
                        at = n * y.sample + c * y.channel + p * y.position
                        result.data, retry.result.data = <real*>data[1] + at, again + at
                        finish_retry(&state, &retry, &result)
        report.fell_back = True
        close_call(&state)


# A piece of work owns a block of one sample's channels, so the last of equal indices always wins.
cdef struct UnpoolingJob:
    const real* x
    const idx* indices
    real* y
    Layout input, output
    idx samples, channels, count, length  # The last two are the positions of x and of y.
    idx block, blocks


cdef void unpool_block(const void* context, idx piece, int worker) noexcept nogil:
    """Clears the block as far as the indices have come, so that what it stores to is in cache."""
    cdef UnpoolingJob job = (<const UnpoolingJob*>context)[0]
    cdef idx sample = piece // job.blocks, first = piece % job.blocks * job.block
    cdef idx width = min(job.block, job.channels - first), cleared = 0, stop, position, _, c
    cdef idx at = sample * job.input.sample + first * job.input.channel
    cdef real* y = job.y + sample * job.output.sample + first * job.output.channel
    for _ in range(job.count):
        for c in range(width):
            position = job.indices[at + c]
            if <size_t>position >= <size_t>cleared:
                if not 0 <= position < job.length:
                    continue
                stop = min(position + 1 + 4096 // width, job.length)
                clear_pixels(y, job.output.position, width, cleared, stop)
                cleared = stop
            y[position * job.output.position + c] = job.x[at + c]
        at += job.input.position
    clear_pixels(y, job.output.position, width, cleared, job.length)


cdef void clear_pixels(real* y, idx step, idx width, idx first, idx stop) noexcept nogil:
    cdef idx p
    if step == width:
        memset(y + first * step, 0, (stop - first) * width * sizeof(real))
        return
    for p in range(first, stop):
        memset(y + p * step, 0, width * sizeof(real))


cdef class KeptUnpooling(Runnable):
    """Writes zeros, and each element of `input` at the position that `indices` gives.

    The arrays have shape (N, C, positions), and the first two are laid out alike. An index that is
    out of range is ignored.
    """

    cdef UnpoolingJob job
    cdef Workspace nothing
    cdef int threads

    def __init__(self, input, indices, output):
        cdef Images x = self.images("input", input, 1, sizeof(real), False)
        check_indices_like(indices, input, "input")
        self.alike("indices", indices, False)
        cdef Images y = self.images("output", output, 1, sizeof(real), True)
        check_same_planes(x, y)
        cdef idx channels = x.shape.planes, block = 1
        self.threads = threads_for(&self.state, 3.0 * input.size + output.size / 4)
        if x.layout.channel == y.layout.channel == 1:  # A block is made of whole cache lines.
            block = 16 * ceil_div(channels, 16 * ceil_div(self.threads, x.shape.batch))
        self.job = UnpoolingJob(NULL, NULL, NULL, x.layout, y.layout, x.shape.batch, channels,
                                x.shape.volume, y.shape.volume, block, ceil_div(channels, block))
        self.adopt(&self.nothing)

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef UnpoolingJob job = self.job
        job.x, job.indices, job.y = <const real*>data[0], <const idx*>data[1], <real*>data[2]
        for_each(unpool_block, &job, job.samples * job.blocks, self.threads)
