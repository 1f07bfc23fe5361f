"""Lets Python keep an operator and its plans, and run them on NumPy arrays where they lie."""

from libc.math cimport INFINITY
from thnn_cy._algorithm import ALGORITHMS
from thnn_cy._core.isa cimport current_isa
from thnn_cy._core.plan cimport Images, Kept, array_in, raise_failure, read_images
from thnn_cy._core.runnable cimport Runnable
import numpy as np

from .border cimport read_border
from .common cimport (
    CONVOLUTION, THNN_VALUE_ERROR, Axis, Report, Window, accreal, ceil_div, fail, idx, real,
    sliding, times, window_over,
)
from .convolution cimport (
    BACKWARD, FORWARD, PARAMETERS, ConvArrays, ConvOperands, Convolution, ConvolutionPlan,
    Direction, create_convolution, reshape_convolution, run_convolution, transposed_window,
)
from .gemm cimport gemm_kernels, read_epilogue

include "algorithms.pxi"
include "chunks.pxi"
include "cost_model.pxi"
include "groups.pxi"
include "job.pxi"
include "packed_weights.pxi"
include "winograd_tiles.pxi"


DIRECTIONS = {"forward": FORWARD, "backward": BACKWARD, "parameters": PARAMETERS}


def costs() -> dict:
    """The cost model's nanoseconds for each feature, with the current instruction set."""
    return costs_of(gemm_kernels(current_isa()))[0]


cdef real* elements_of(str name, object array, idx count, bint written) except? NULL:
    if array is None:
        return NULL
    if not array.flags.c_contiguous or array.size != count:
        raise ValueError(f"{name} has shape {array.shape}, expected {count} contiguous elements")
    return <real*>read_images(name, array.reshape(1, -1), 1, sizeof(real), written).data


cdef class KeptConvolution(Kept):
    """One pass of a convolution: "forward", "backward" or "parameters". Its plans share it.

    The weight has the shape (groups * outputs, inputs, *kernel), with one to three axes of kernel,
    and must not change unless the pass is "parameters", which adds to it. A window's option is a
    number, or one for each axis. `adjustment` lengthens the target of a backward pass.

    A forward pass first upsamples its source by repeating each position, and then pads it in the
    `mode` "zeros", "reflect" or "edge". Only Winograd's algorithm on a channels-last source offers
    more than the defaults, so ask `estimate` first.

    A constant weight may be any array-like with a shape, a size and a dtype. It is read only for a
    plan that has to pack it or to use it where it lies, and only the latter keeps the array.
    If the weight is not `constant`, only its shape counts here, and each run brings its own.
    """

    cdef object __weakref__
    cdef Convolution* convolution
    cdef object weight
    cdef Kept memory  # of the packed weights, which may outlast the operator
    cdef bint constant
    cdef int axes
    cdef idx planes[2]  # of the source and the target
    cdef idx adjustment[3]

    def __init__(
        self, str direction, weight, *, idx groups=1, stride=1, pad=0, pad_end=0, dilation=1,
        adjustment=0, str mode="zeros", upsampling=1, bint constant=True,
    ):
        cdef Direction which = DIRECTIONS[direction]
        if not (3 <= weight.ndim <= 5 and weight.size) or groups < 1 or weight.shape[0] % groups:
            raise ValueError(f"cannot make a {direction} pass of {groups} groups from a weight of "
                             f"shape {weight.shape}")
        if weight.dtype != f"f{sizeof(real)}":
            raise TypeError(f"weight is not an array of float{8 * sizeof(real)}")
        cdef idx outputs = weight.shape[0] // groups, inputs = weight.shape[1]
        cdef Axis axes[3]
        axes, self.axes = [sliding(1), sliding(1), sliding(1)], weight.ndim - 2
        options = np.broadcast(weight.shape[2:], stride, pad, pad_end, dilation, adjustment)
        for i, (kernel, step, before, after, spacing, extra) in enumerate(options, 3 - self.axes):
            axes[i] = sliding(kernel, step, before, spacing)
            axes[i].pad_end, self.adjustment[i] = after, extra
        self.planes[which == BACKWARD] = groups * inputs
        self.planes[which != BACKWARD] = groups * outputs
        self.weight, self.state.function = weight, "convolution"
        self.constant, self.memory = constant, Kept()
        self.convolution = create_convolution(&self.state, which, axes, groups, inputs, outputs)
        raise_failure(&self.state)
        self.convolution.constant_weight = constant and which != PARAMETERS
        self.convolution.border = read_border(mode)
        for i, factor in enumerate(np.broadcast_to(upsampling, self.axes), 3 - self.axes):
            if not 1 <= factor < 2**15:
                raise ValueError(f"upsampling is {upsampling}, expected 1 to 32767")
            self.convolution.upsampling[i] = factor
        if which != FORWARD and gathers_source(self.convolution):
            raise ValueError(f"a {direction} pass takes no mode and no upsampling")

    cdef tuple fit(self, Window* window, source):
        """Fits the window to `source`, and returns the shape of the target."""
        cdef Images x = read_images("input", source, self.axes, sizeof(real), False)
        cdef const Axis* axes = &self.convolution.axis[0]
        cdef bint backward = self.convolution.direction == BACKWARD
        if x.shape.planes != self.planes[0]:
            fail(&self.state, THNN_VALUE_ERROR, "input has %lld planes, but weight expects %lld",
                 x.shape.planes, self.planes[0])
        for i in range(3):
            x.shape.size[i] = times(x.shape.size[i], self.convolution.upsampling[i])
        if backward:
            window[0] = transposed_window(&self.state, &x.shape, axes, self.adjustment, "pad",
                                          "adj")
        else:
            window[0] = window_over(&self.state, &x.shape, axes[0], axes[1], axes[2], CONVOLUTION)
        raise_failure(&self.state)
        size = [window.axis[i].size if backward else window.out[i] for i in range(3 - self.axes, 3)]
        return (*source.shape[:x.shape.batched], self.planes[1], *size)

    cdef idx read(
        self, Window* window, ConvOperands* operands, source, target, residual, epilogue
    ) except -1:
        """Checks and describes a plan's arrays, and returns the size of their batch."""
        shape = self.fit(window, source)
        cdef Images y = read_images("output", target, self.axes, sizeof(real), False)
        operands.source = read_images("input", source, self.axes, sizeof(real), False).layout
        operands.target = operands.residual = y.layout
        operands.has_residual = residual is not None
        operands.epilogue = read_epilogue(epilogue, self.planes[1])
        if operands.has_residual:
            operands.residual = read_images("residual", residual, self.axes, sizeof(real),
                                            False).layout
        for name, array in ("output", target), ("residual", residual):
            if array is not None and array.shape != shape:
                raise ValueError(f"{name} has shape {array.shape}, expected {shape}")
        if self.convolution.direction == PARAMETERS and (operands.has_residual
                                                         or epilogue is not None):
            raise ValueError("a parameters pass takes no residual and no epilogue")
        return y.shape.batch

    cdef int describe(self, ConvJob* job, Request* request, source, target, residual) except -1:
        cdef Window window
        cdef ConvOperands operands
        cdef idx batch = self.read(&window, &operands, source, target, residual, None)
        if not batch:
            raise ValueError(f"input has shape {source.shape}, expected it not to be empty")
        request[0] = request_for(self.convolution, batch, &window, &operands, NULL)
        self.state.isa = current_isa()
        return describe_job(&self.state, job, request)

    cdef int supply_weight(self, KeptConvolutionPlan kept, GroupSchedule* schedule) except -1:
        """Gives a schedule its packing of the constant weight, and any array that its runs read."""
        cdef const ConvJob* job = &schedule.job
        cdef Panels panels = panels_of(schedule)
        cdef idx width = panels.width, run = panels.slots * width
        if not (width and find_packing(self.convolution, schedule)):
            weight = np.require(self.weight, requirements="CA")
            data = elements_of("weight", weight, weight.size, False)
            if not find_packing(self.convolution, schedule):
                pack_constant_weight(&kept.state, &self.memory.state, self.convolution, schedule,
                                     data)
                raise_failure(&kept.state)
            if not width:
                self.weight = kept.weight = weight
                kept.arrays.weight = data
        if width:
            shape = (job.groups, ceil_div(job.targets, width), width, job.sources, panels.runs,
                     panels.slots)
            inner = (run, job.sources * run) if panels.by_run else (panels.runs * run, run)
            steps = (schedule.chosen.packed_size, job.sources * panels.runs * run, 1, *inner, width)
            kept.panels = array_in(self.memory, schedule.chosen.kept, sizeof(real), shape, steps)
        if panels.taps:
            kept.panel_taps = [panels.taps[i] for i in range(panels.runs * panels.slots)]
        return 0

    def target_shape(self, source) -> tuple:
        cdef Window window
        return self.fit(&window, source)

    def reshape(
        self, source, target, residual=None, epilogue=None, str algorithm="auto", *,
        accreal scale=1, grad_bias=None, bint with_bias=False,
    ):
        """A plan for arrays like these, with the current thread count and instruction set.

        Its `run` takes the source, the target and, if there is one here, the residual. Each may be
        planar or channels-last. `epilogue` is what gemm.pxd's `read_epilogue` reads. A parameters
        pass adds `scale` times the gradients to the weight and to `grad_bias`.

        A weight that is not constant comes last in `run`, or `with_bias` before a bias. A
        parameters pass adds to both.
        """
        cdef Window window
        cdef ConvOperands operands
        cdef idx batch = self.read(&window, &operands, source, target, residual, epilogue)
        cdef bint adds = self.convolution.direction == PARAMETERS
        if grad_bias is not None and not adds:
            raise ValueError("only a parameters pass takes grad_bias")
        if with_bias and (self.constant or epilogue is not None or grad_bias is not None):
            raise ValueError("with_bias goes with no other bias, and with no constant weight")
        cdef KeptConvolutionPlan kept = KeptConvolutionPlan()
        kept.referents = self, epilogue, grad_bias
        kept.state.convolution = ALGORITHMS.index(algorithm)
        kept.arrays.scale = scale
        if adds and self.constant:
            kept.arrays.weight = elements_of("weight", self.weight, self.weight.size, True)
        kept.arrays.bias = elements_of("grad_bias", grad_bias, self.planes[1], True)
        kept.images("input", source, self.axes, sizeof(real), False)
        kept.images("output", target, self.axes, sizeof(real), not adds)
        if residual is not None:
            kept.alike("residual", residual, False)
        kept.has_residual, kept.takes_weight = residual is not None, not self.constant
        if not self.constant:
            kept.dense("weight", self.weight, self.weight.shape, sizeof(real), adds)
        if with_bias:
            kept.alike("bias", np.empty(self.planes[1], self.weight.dtype), adds)
        kept.plan = reshape_convolution(&kept.state, self.convolution, batch, &window, &operands)
        raise_failure(&kept.state)
        cdef const Chunks* chunks = <const Chunks*>kept.plan.details
        if batch and self.convolution.constant_weight:
            self.supply_weight(kept, chunks.full)
            if chunks.last != chunks.full:
                self.supply_weight(kept, chunks.last)
        kept.adopt(&kept.plan.workspace)
        return kept

    def estimate(self, source, target, residual=None, str algorithm="auto") -> tuple:
        """The algorithm that `reshape` would take, and the nanoseconds that one thread would need.

        It packs and allocates nothing. If `reshape` would refuse the operator's mode or upsampling
        for these arrays, the answer is (None, inf).
        """
        cdef Request request
        cdef ConvJob job
        self.describe(&job, &request, source, target, residual)
        cdef Choice choice = choose(&job, &request, ALGORITHMS.index(algorithm))
        if gathers_source(self.convolution) and not choice.in_place:
            return None, INFINITY
        return ALGORITHM_NAMES[<int>choice.algorithm].decode(), time_of(&job, choice)

    def features(self, source, target, *, bint constant_weight=True) -> dict:
        """The cost model's counts for one group, by the name that forces each algorithm.

        An algorithm that does not apply is left out. Without `constant_weight`, the counts are
        those of a single call, which packs the weight.
        """
        cdef Request request
        cdef ConvJob job
        cdef Features counts
        cdef TileShape shape
        self.describe(&job, &request, source, target, None)
        job.constant_weight = constant_weight
        result = {}
        for asked in range(1, len(ALGORITHMS)):
            if estimate(&counts, &job, algorithm_for(&job, asked), &shape) < INFINITY:
                result[ALGORITHMS[asked]] = counts
        return result


cdef class KeptConvolutionPlan(Runnable):
    """What `KeptConvolution.reshape` returns.

    If packing only rearranges a constant weight, `panels` shows it as an array of shape (groups,
    panels, filters, inputs, *slots). Otherwise it is None. `panel_taps` lists the tap in each slot,
    or -1 for a spare one, unless the slots are just the taps in order.
    """

    cdef readonly object panels, panel_taps
    cdef object weight  # a constant one that runs read where it lies
    cdef tuple referents  # what the pointers lead into
    cdef const ConvolutionPlan* plan
    cdef ConvArrays arrays
    cdef bint has_residual, takes_weight

    @property
    def algorithm(self) -> str:
        return self.plan.algorithm.decode()

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef ConvArrays arrays = self.arrays
        arrays.source, arrays.target = <real*>data[0], <real*>data[1]
        arrays.residual = <real*>data[2] if self.has_residual else NULL
        if self.takes_weight:
            data += 2 + self.has_residual
            arrays.weight, arrays.bias = <real*>data[0], <real*>data[1] if data[1] else arrays.bias
        run_convolution(self.plan, arrays, workspace, report)
