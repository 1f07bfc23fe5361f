"""The engine of channelwise.pxd, and Python classes that keep its forward plans."""

from thnn_cy._core.plan cimport Images
from thnn_cy._core.runnable cimport Runnable

from .common cimport IDX_MAX, Layout, Report, idx, planar_layout, real, within
from .gemm cimport Epilogue, read_epilogue

include "batch_norm.pxi"
include "group_norm.pxi"
include "layer_norm.pxi"
include "lrn.pxi"
include "reduction.pxi"
include "slope_gradient.pxi"
include "softmax.pxi"


cdef class KeptChannelwise(Runnable):
    """A plan for arrays of shape (N, C, positions) like `input` and `output`."""

    cdef const ChannelwisePlan* plan

    cdef Layout layout_of(self, str name, array, tuple shape, bint written) except *:
        cdef Images found = self.images(name, array, 1, sizeof(real), written)
        if array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, expected {shape}")
        return found.layout

    cdef ChannelView read_view(self, input, output) except *:
        """Without an output, the caller adds that operand and its layout."""
        cdef Images x = self.images("input", input, 1, sizeof(real), False)
        cdef Layout y = x.layout
        if output is not None:
            y = self.layout_of("output", output, input.shape, True)
        return ChannelView(x.shape.batch, x.shape.planes, x.shape.volume, x.layout, y)

    cdef int keep(self, const ChannelwisePlan* plan) except -1:
        self.adopt(&plan.workspace if plan else NULL)
        self.plan = plan
        return 0

    @property
    def algorithm(self):
        return self.plan.algorithm.decode() if self.plan else None

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        run_channelwise(self.plan, <real*>data[0], <real*>data[2], <real*>data[1], workspace,
                        report)


cdef class KeptSoftmax(KeptChannelwise):
    def __init__(self, input, output, bint logarithm):
        self.keep(reshape_softmax(&self.state, self.read_view(input, output), False, logarithm))


cdef class KeptLRN(KeptChannelwise):
    def __init__(self, input, output, idx size, alpha, beta, k):
        cdef ChannelView view = self.read_view(input, output)
        within(&self.state, "size", size, 1, IDX_MAX)
        self.keep(reshape_lrn(&self.state, view, False, size, alpha, beta, k))


cdef class KeptReduction(KeptChannelwise):
    """The output has one channel. That of an "argmax" is a contiguous array of int64."""

    def __init__(self, input, output, str kind):
        cdef int reduction = ["sum", "mean", "max", "min", "argmax"].index(kind)
        cdef ChannelView view = self.read_view(input, None)
        shape = view.samples, 1, view.positions
        if reduction != REDUCE_ARGMAX:
            view.output = self.layout_of("output", output, shape, True)
        elif (output.dtype, output.shape) == ("int64", shape) and output.flags.c_contiguous:
            view.output = planar_layout(1, view.positions)
            self.alike("output", output, True)
        else:
            raise ValueError(f"output is not a contiguous int64 array of shape {shape}")
        self.keep(reshape_reduction(&self.state, view, <Reduction>reduction))


cdef class KeptNormalization(KeptChannelwise):
    """A group norm, or a layer norm if `groups` is None.

    After the output come the scale and the bias of a `modulated` group norm, each of shape
    (1, C, 1) or (N, C, 1), and then the residual if the epilogue has one.
    """

    cdef object epilogue
    cdef bint modulated
    cdef Modulation modulation

    def __init__(
        self, input, output, *others, groups, double epsilon, epilogue=None, bint modulated=False
    ):
        cdef ChannelView view = self.read_view(input, output)
        cdef Epilogue steps = read_epilogue(epilogue, view.channels)
        cdef bint adds = epilogue is not None and epilogue.residual is not None
        cdef Layout layout
        cdef Layout* added = NULL
        if len(others) != 2 * modulated + adds or modulated and groups is None:
            raise ValueError(f"this normalisation does not take {len(others)} more arrays")
        if modulated:
            self.modulation.scale_sample = self.read_by_channel("scale", others[0], view)
            self.modulation.bias_sample = self.read_by_channel("bias", others[1], view)
        if adds:
            layout = self.layout_of("residual", others[2 * modulated], input.shape, False)
            added = &layout
        self.epilogue, self.modulated = epilogue, modulated
        if groups is None:
            self.keep(reshape_layer_norm(&self.state, view, epsilon, steps, added))
        else:
            self.keep(reshape_group_norm(&self.state, view, groups, epsilon, steps, added))

    cdef idx read_by_channel(self, str name, array, ChannelView view) except -1:
        """Adds an operand of the modulation, and returns its step from sample to sample."""
        cdef idx samples = 1 if len(array) == 1 else view.samples
        self.dense(name, array, (samples, view.channels, 1), sizeof(real), False)
        return view.channels if samples > 1 else 0

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef Modulation modulation = self.modulation
        if not self.modulated:
            KeptChannelwise.execute(self, data, workspace, report)
            return
        modulation.scale, modulation.bias = <real*>data[2], <real*>data[3]
        run_modulated(self.plan, <real*>data[0], <real*>data[4], <real*>data[1], modulation,
                      workspace)
        report.algorithm = self.plan.algorithm
