"""The engine of channelwise.pxd, and Python classes that keep its plans."""

from thnn_cy._core.plan cimport Images, read_images
from thnn_cy._core.runnable cimport Runnable

from .common cimport IDX_MAX, Report, idx, real, within

include "batch_norm.pxi"
include "lrn.pxi"
include "slope_gradient.pxi"
include "softmax.pxi"


cdef class KeptChannelwise(Runnable):
    """A plan for arrays of shape (N, C, ...) like `input` and `output`.

    `run` takes those two, and if the plan goes backward also the gradient, laid out as `input` is.
    """

    cdef const ChannelwisePlan* plan

    cdef ChannelView read_view(self, input, output, bint backward) except *:
        cdef int axes = min(max(input.ndim - 2, 0), 3)
        cdef Images x = self.images("input", input, axes, sizeof(real), False)
        cdef Images y = self.images("output", output, axes, sizeof(real), True)
        if input.shape != output.shape:
            raise ValueError(f"output has shape {output.shape}, expected {input.shape}")
        if backward:
            self.alike("gradient", input, False)
        return ChannelView(x.shape.batch, x.shape.planes, x.shape.volume, x.layout, y.layout)

    cdef int keep(self, const ChannelwisePlan* plan) except -1:
        self.adopt(&plan.workspace if plan else NULL)
        self.plan = plan
        return 0

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        run_channelwise(self.plan, <real*>data[0], <real*>data[2], <real*>data[1], workspace,
                        report)


cdef class KeptSoftmax(KeptChannelwise):
    def __init__(self, input, output, bint backward, bint logarithm):
        cdef ChannelView view = self.read_view(input, output, backward)
        self.keep(reshape_softmax(&self.state, view, backward, logarithm))


cdef class KeptLRN(KeptChannelwise):
    def __init__(self, input, output, bint backward, idx size, alpha, beta, k):
        cdef ChannelView view = self.read_view(input, output, backward)
        within(&self.state, "size", size, 1, IDX_MAX)
        self.keep(reshape_lrn(&self.state, view, backward, size, alpha, beta, k))


cdef class KeptBatchNorm(KeptChannelwise):
    """The rows of `arrays` are the eight arrays of a BatchNorm, in order. The plan keeps it."""

    cdef object arrays

    def __init__(self, input, output, bint backward, arrays, train, momentum, eps):
        cdef ChannelView view = self.read_view(input, output, backward)
        cdef idx n = view.channels
        cdef real* a = <real*>read_images("arrays", arrays, 1, sizeof(real), True).data
        if arrays.shape != (8, n) or not arrays.flags.c_contiguous:
            raise ValueError(f"arrays is not a contiguous array of shape (8, {n})")
        cdef BatchNorm layer = BatchNorm(a, a + n, a + 2 * n, a + 3 * n, a + 4 * n, a + 5 * n,
                                         a + 6 * n, a + 7 * n, train, momentum, eps, 1)
        self.arrays = arrays
        self.keep(reshape_batch_norm(&self.state, view, backward, &layer))
