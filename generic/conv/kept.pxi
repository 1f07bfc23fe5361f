"""Lets Python keep an operator and its plans, and run them on NumPy arrays where they lie."""

from libc.math cimport INFINITY
from libc.string cimport memcmp
from thnn_cy._algorithm import ALGORITHMS
from thnn_cy._core.isa cimport current_isa
from thnn_cy._core.plan cimport Images, Kept, raise_failure, read_images
from thnn_cy._core.runnable cimport Runnable
import numpy as np

from .common cimport (
    CONVOLUTION, THNN_VALUE_ERROR, Axis, Layout, Report, Window, accreal, fail, idx, real, sliding,
    window_over,
)
from .convolution cimport (
    BACKWARD, FORWARD, PARAMETERS, ConvArrays, Convolution, ConvolutionPlan, Direction,
    create_convolution, reshape_convolution, run_convolution, transposed_window,
)
from .gemm cimport NO_EPILOGUE, Epilogue

include "cost_model.pxi"
include "job.pxi"


DIRECTIONS = {"forward": FORWARD, "backward": BACKWARD, "parameters": PARAMETERS}


def costs() -> dict:
    """The cost model's nanoseconds for each feature."""
    return COSTS


cdef real* elements_of(str name, object array, idx count, bint written) except? NULL:
    if array is None:
        return NULL
    if not array.flags.c_contiguous or array.size != count:
        raise ValueError(f"{name} has shape {array.shape}, expected {count} contiguous elements")
    return <real*>read_images(name, array.reshape(1, -1), 1, sizeof(real), written).data


cdef class KeptConvolution(Kept):
    """One pass of a convolution: "forward", "backward" or "parameters".

    The weight has the shape (groups * outputs, inputs, *kernel), with one to three axes of kernel,
    and must not change unless the pass is "parameters", which adds to it and to the bias. A
    window's option is a number, or one for each axis. `adjustment` lengthens the target of a
    backward pass. Negative results are multiplied by their planes' `slopes`, and all are clipped.
    """

    cdef Convolution* convolution
    cdef ConvArrays arrays
    cdef tuple referents  # the arrays that the pointers are into
    cdef int axes
    cdef idx planes[2]  # of the source and the target
    cdef idx adjustment[3]

    def __init__(
        self, str direction, weight, bias=None, *, idx groups=1, stride=1, pad=0, pad_end=0,
        dilation=1, adjustment=0, slopes=None, real low=-INFINITY, real high=INFINITY,
    ):
        cdef Direction which = DIRECTIONS[direction]
        cdef bint adds = which == PARAMETERS
        cdef Epilogue activation = NO_EPILOGUE
        activation.low, activation.high = low, high
        activation.clips = low > -INFINITY or high < INFINITY
        cdef bint activates = activation.clips or slopes is not None
        if not 3 <= weight.ndim <= 5 or groups < 1 or len(weight) % groups or adds and activates:
            raise ValueError(f"cannot make a {direction} pass of {groups} groups from a weight of "
                             f"shape {weight.shape}{' and an activation' * activates}")
        cdef idx outputs = len(weight) // groups, inputs = weight.shape[1]
        cdef Axis axes[3]
        axes, self.axes = [sliding(1), sliding(1), sliding(1)], weight.ndim - 2
        options = np.broadcast(weight.shape[2:], stride, pad, pad_end, dilation, adjustment)
        for i, (kernel, step, before, after, spacing, extra) in enumerate(options, 3 - self.axes):
            axes[i] = sliding(kernel, step, before, spacing)
            axes[i].pad_end, self.adjustment[i] = after, extra
        self.planes[which == BACKWARD] = groups * inputs
        self.planes[which != BACKWARD] = groups * outputs
        self.referents, self.state.function = (weight, bias, slopes), "convolution"
        self.arrays.weight = elements_of("weight", weight, weight.size, adds)
        self.arrays.bias = elements_of("bias", bias, self.planes[1], adds)
        activation.slopes = elements_of("slopes", slopes, self.planes[1], False)
        self.convolution = create_convolution(&self.state, which, axes, groups, inputs, outputs,
                                              NULL if adds else self.arrays.weight, activation)
        raise_failure(&self.state)

    cdef tuple fit(self, Request* request, source):
        """Describes a pass over `source`, and returns the shape of its target."""
        cdef Images x = read_images("input", source, self.axes, sizeof(real), False)
        cdef const Axis* axes = &self.convolution.axis[0]
        cdef bint backward = self.convolution.direction == BACKWARD
        cdef Window* window = &request.window
        if x.shape.planes != self.planes[0]:
            fail(&self.state, THNN_VALUE_ERROR, "input has %lld planes, but weight expects %lld",
                 x.shape.planes, self.planes[0])
        if backward:
            window[0] = transposed_window(&self.state, &x.shape, axes, self.adjustment, "pad",
                                          "adj")
        else:
            window[0] = window_over(&self.state, &x.shape, axes[0], axes[1], axes[2], CONVOLUTION)
        raise_failure(&self.state)
        request.convolution, request.batch = self.convolution, x.shape.batch
        request.source = request.target = x.layout
        request.residual, request.workspace = False, NULL
        size = [window.axis[i].size if backward else window.out[i] for i in range(3 - self.axes, 3)]
        return (*source.shape[:x.shape.batched], self.planes[1], *size)

    def target_shape(self, source) -> tuple:
        cdef Request request
        return self.fit(&request, source)

    def reshape(self, source, target, residual=None, str algorithm="auto", accreal scale=1):
        """A plan for arrays like these, with the current thread count and instruction set.

        Its `run` takes the source, the target and, if there is one here, the residual.
        """
        cdef Request request
        cdef KeptConvolutionPlan kept = KeptConvolutionPlan()
        shape = self.fit(&request, source)
        kept.owner, kept.arrays = self, self.arrays
        kept.state.convolution, kept.arrays.scale = ALGORITHMS.index(algorithm), scale
        kept.images("input", source, self.axes, sizeof(real), False)
        request.target = kept.images("output", target, self.axes, sizeof(real),
                                     self.convolution.direction != PARAMETERS).layout
        if target.shape != shape:
            raise ValueError(f"output has shape {target.shape}, expected {shape}")
        cdef Layout layout
        if residual is not None:
            layout = kept.images("residual", residual, self.axes, sizeof(real), False).layout
            if residual.shape != shape or memcmp(&layout, &request.target, sizeof(Layout)):
                raise ValueError(f"residual has shape {residual.shape}, expected {shape} in the "
                                 "output's layout")
        kept.plan = reshape_convolution(&kept.state, self.convolution, request.batch,
                                        &request.window, request.source, request.target,
                                        residual is not None)
        kept.adopt(&kept.plan.workspace if kept.plan else NULL)
        return kept

    def features(self, source) -> dict:
        """The cost model's counts for one group, by the name that forces each algorithm.

        An algorithm that does not apply is left out.
        """
        cdef Request request
        cdef ConvJob job
        cdef Features counts
        cdef idx reach[3]
        self.fit(&request, source)
        self.state.isa = current_isa()
        describe_job(&self.state, &job, &request)
        result = {}
        for asked in range(1, len(ALGORITHMS) if request.batch else 0):
            if estimate(&counts, &job, algorithm_for(&job, asked), reach) < INFINITY:
                result[ALGORITHMS[asked]] = counts
        return result


cdef class KeptConvolutionPlan(Runnable):
    """What `KeptConvolution.reshape` returns."""

    cdef KeptConvolution owner
    cdef const ConvolutionPlan* plan
    cdef ConvArrays arrays

    @property
    def algorithm(self) -> str:
        return self.plan.algorithm.decode()

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef ConvArrays arrays = self.arrays
        arrays.source, arrays.target = <real*>data[0], <real*>data[1]
        arrays.residual = <real*>data[2]
        run_convolution(self.plan, arrays, workspace, report)
