"""The engine of channelwise.pxd, and Python classes that keep its plans."""

from libc.string cimport memset
from thnn_cy._core.plan cimport Images
from thnn_cy._core.runnable cimport Runnable

from .common cimport IDX_MAX, Layout, Report, idx, planar_layout, real, within
from .gemm cimport NO_EPILOGUE, Epilogue, read_epilogue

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
    """The output has one channel. That of an "argmax" is a contiguous array of int64.

    A "sum" or a "mean" may be one of `squares`.
    """

    def __init__(self, input, output, str kind, bint squares=False):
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
        self.keep(reshape_reduction(&self.state, view, <Reduction>reduction, squares))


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


# The arrays of a BatchNorm, in the order of its fields.
NORM_ARRAYS = ("weight", "bias", "grad_weight", "grad_bias", "running_mean", "running_var",
               "save_mean", "save_std")


cdef class KeptNormLayer(KeptChannelwise):
    """A batch norm, or the forward pass of a group norm, whose own arrays come with each run.

    `arrays` has some of NORM_ARRAYS, each with an element for each channel. A group norm saves its
    statistics by sample and group. With `grad`, the output is the input's gradient. `run` takes the
    input, the output, any `grad`, and then the `arrays` in the order that they have here.
    """

    cdef BatchNorm layer
    cdef bint grouped, backward
    cdef int places[8]  # of NORM_ARRAYS among the operands, or 0 for one that is left out

    def __init__(
        self, input, output, grad=None, *, double epsilon, groups=None, bint train=True,
        double momentum=0, **arrays,
    ):
        cdef ChannelView view = self.read_view(input, output)
        self.grouped, self.backward = groups is not None, grad is not None
        if self.backward:
            self.layout_of("grad", grad, input.shape, False)
        if self.backward and (self.grouped or not train or grad.strides != input.strides):
            raise ValueError("grad is for a batch norm in training, and is laid out as the input")
        if view.input.channel == 1 and view.samples > 1 and not self.grouped and not (
            view.input.sample == view.output.sample == view.positions * view.channels
        ):
            raise ValueError("a batch norm's channels-last arrays may have no gaps")
        for kind, needed in ("save", train), ("running", not train):
            if sum([name.startswith(kind) for name in arrays]) not in (2, 2 * needed):
                raise ValueError(f"expected both of the arrays whose names start with {kind}")
        memset(&self.layer, 0, sizeof(BatchNorm))
        self.layer.train, self.layer.momentum, self.layer.eps = train, momentum, epsilon
        self.layer.scale = 1
        for name, array in arrays.items():
            self.places[<int>NORM_ARRAYS.index(name)] = len(self.operands)
            by_group = self.grouped and name.startswith("save")
            self.dense(name, array, (view.samples, groups) if by_group else (view.channels,),
                       sizeof(real), name not in ("weight", "bias"))
        if self.grouped:
            self.keep(reshape_group_norm(&self.state, view, groups, epsilon, NO_EPILOGUE, NULL))
        else:
            self.keep(reshape_batch_norm(&self.state, view, self.backward, &self.layer))

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef GroupNormPlan plan  # A batch norm has only its first member.
        if self.grouped:
            plan = (<const GroupNormPlan*>self.plan)[0]
        else:
            plan.sample = (<const BatchNormPlan*>self.plan)[0]
        cdef BatchNorm* layer = &plan.sample.job.layer
        cdef real* at[8]
        cdef int i
        for i in range(8):
            at[i] = <real*>data[self.places[i]] if self.places[i] else NULL
        layer.weight, layer.bias, layer.grad_weight, layer.grad_bias = at[0], at[1], at[2], at[3]
        layer.running_mean, layer.running_var = at[4], at[5]
        layer.save_mean, layer.save_std = at[6], at[7]
        run_channelwise(&plan.sample.base, <real*>data[0],
                        <real*>data[2] if self.backward else NULL, <real*>data[1], workspace,
                        report)
