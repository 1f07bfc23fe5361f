"""Lets Python keep layers and the plans of their chains, and run them on NumPy arrays."""

from thnn_cy._core.invoke cimport open_call
from thnn_cy._core.isa cimport current_isa
from thnn_cy._core.plan cimport Kept, array_in, raise_failure
from thnn_cy._core.runnable cimport Runnable
from thnn_cy._core.types cimport THNN_MESSAGE_SIZE
import numpy as np

from .banded cimport (
    MOST_STAGES, BandedLayer, ChainArrays, ChainPlan, ChainRequest, Strides, create_layer,
    size_output,
)
from .border cimport read_border
from .common cimport Report, State, ceil_div, idx, real, sliding
from .gemm cimport NO_EPILOGUE, GemmKernels, gemm_kernels, read_epilogue

include "layer.pxi"
include "packing.pxi"
include "plan.pxi"
include "schedule.pxi"
include "stages.pxi"


LONGEST_CHAIN = MOST_STAGES


cdef class KeptLayer(Kept):
    """A convolution with a constant weight, which plans for any shapes and chains may share.

    The weight is (outputs, inputs / groups, *kernel), with one to three axes of kernel. That of a
    transposed layer has its first two axes exchanged, and `adjustment` lengthens its output. A
    window's option is a number, or one for each axis. The input is first upsampled by repeating
    each position, and then padded in the `mode` "zeros", "reflect" or "edge".

    A depthwise layer that `pools` takes the maximum of each window. Only its weight's shape counts.

    The weight may be any array-like with a shape, a size and a dtype. Unless the layer is
    depthwise, only the first plan for each instruction set reads it, and no array of it is kept.
    """

    cdef BandedLayer layer
    cdef object weight
    cdef Kept memory  # of the packed weights, which may outlast the layer
    cdef int axes
    cdef object __weakref__

    def __cinit__(
        self, weight, *, idx groups=1, stride=1, pad=0, pad_end=0, dilation=1, mode="zeros",
        upsampling=1, bint transposed=False, adjustment=0, bint pools=False,
    ):
        cdef BandedLayer* layer = &self.layer
        if not (3 <= weight.ndim <= 5 and weight.size) or groups < 1 or weight.shape[0] % groups:
            raise ValueError(f"cannot make {groups} groups from a weight of shape {weight.shape}")
        if weight.dtype != f"f{sizeof(real)}":
            raise TypeError(f"weight is not an array of float{8 * sizeof(real)}")
        self.weight, self.axes, self.memory = weight, weight.ndim - 2, Kept()
        layer.groups, layer.transposed, layer.border = groups, transposed, read_border(mode)
        layer.outputs, layer.inputs = weight.shape[0] // groups, weight.shape[1]
        if transposed:
            layer.outputs, layer.inputs = layer.inputs, layer.outputs
        for i in range(3):
            layer.axis[i], layer.adjustment[i], layer.upsampling[i] = sliding(1), 0, 1
        options = np.empty((7, self.axes), np.int64)
        for i, option in enumerate(
                (weight.shape[2:], stride, pad, dilation, pad_end, adjustment, upsampling)):
            options[i] = option
        for i, (kernel, step, before, gap, *rest) in enumerate(options.T.tolist(), 3 - self.axes):
            layer.axis[i] = sliding(kernel, step, before, gap)
            layer.axis[i].pad_end, layer.adjustment[i], layer.upsampling[i] = rest
        depthwise = layer.inputs == layer.outputs == 1
        if pools and (transposed or not depthwise):
            raise ValueError("only a depthwise layer can pool, and not a transposed one")
        layer.pools, layer.is_finite = pools, pools or depthwise and np.isfinite(weight).all()
        self.state.function = self.memory.state.function = "convolution"
        create_layer(&self.state, layer)
        raise_failure(&self.state)

    cdef int pack(self, int isa) except -1:
        if self.layer.packed[isa] or self.layer.pools:
            return 0
        weight = np.require(self.weight, requirements="CA")
        self.layer.is_finite = np.isfinite(weight).all()
        cdef const real* data = <const real*><size_t>weight.ctypes.data
        if not self.layer.packed[isa]:  # NumPy may have let another thread get here first.
            pack_layer(&self.memory.state, &self.layer, data, isa)
        return raise_failure(&self.memory.state)

    @property
    def panels(self):
        """The packed weight, as an array of shape (groups, panels, filters, inputs, taps).

        It is None if the current instruction set has no packing yet, or one of another kind.
        """
        cdef const BandedLayer* layer = &self.layer
        cdef int isa = current_isa()
        cdef const GemmKernels* gemm = gemm_kernels(isa)
        cdef idx width = panel_width(layer, gemm), row = layer.inputs * width
        if not layer.packed[isa] or layer.depthwise or layer.transposed:
            return None
        shape = layer.groups, ceil_div(layer.outputs, width), width, layer.inputs, layer.taps
        steps = packed_offset(layer, width, 1, 0), layer.taps * row, 1, width, row
        return array_in(self.memory, layer.packed[isa], sizeof(real), shape, steps)

    @property
    def repeated_filters(self) -> slice:
        """The filters in a group's `panels` that repeat others, as its last vector steps back."""
        cdef const GemmKernels* gemm = gemm_kernels(current_isa())
        cdef idx lanes = min(panel_width(&self.layer, gemm), gemm.lanes)
        cdef idx outputs = self.layer.outputs, start = outputs - outputs % lanes
        return slice(start, start + overlaps(outputs, lanes) * (lanes - outputs % lanes))

    @property
    def has_few_outputs(self) -> bool:
        """Whether a chain that it ends takes an output and a residual of any strides."""
        return self.layer.by_dots

    def can_follow(self, KeptLayer previous not None) -> bool:
        """Whether this layer may come straight after that one in a chain."""
        return self.axes == previous.axes and can_follow(&self.layer, &previous.layer)

    def output_shape(self, shape) -> tuple:
        cdef ChainRequest request
        return describe_chain(&request, (self,), tuple(shape))


cdef tuple describe_chain(ChainRequest* request, tuple layers, tuple shape):
    """Sets the request's layers and sizes, and returns the shape of the output."""
    if not 1 <= len(layers) <= MOST_STAGES:
        raise ValueError(f"a chain has 1 to {MOST_STAGES} layers, not {len(layers)}")
    cdef char message[THNN_MESSAGE_SIZE]
    cdef State state = open_call("convolution", message)
    cdef idx size[3]
    cdef KeptLayer kept
    request.count, request.has_residual, request.has_gate = len(layers), False, False
    for s, layer in enumerate(layers):
        if not isinstance(layer, KeptLayer):
            raise TypeError(f"layer {s} is not a KeptLayer of this dtype")
        kept = layer
        if len(shape) != kept.axes + 2 or shape[1] != inputs_of(&kept.layer) or shape[0] < 1:
            raise ValueError(f"input has shape {shape}, expected samples of "
                             f"{inputs_of(&kept.layer)} planes with {kept.axes} axes")
        size = (1,) * (3 - kept.axes) + shape[2:]
        if s == 0:
            request.batch, request.size = shape[0], size
        request.layers[s], request.epilogues[s] = &kept.layer, NO_EPILOGUE
        size_output(&state, &kept.layer, size)
        raise_failure(&state)
        shape = (shape[0], outputs_of(&kept.layer), *[size[i] for i in range(3 - kept.axes, 3)])
    return shape


cdef Strides strides_of(shape, steps) except *:
    """From an array's shape and its strides in elements. A single channel counts as last."""
    cdef Strides strides = Strides(sample=steps[0], channel=steps[1] if shape[1] > 1 else 1,
                                   axis=[0, 0, 0])
    for i in range(2, len(shape)):
        strides.axis[i + 3 - len(shape)] = steps[i]
    return strides


cdef Strides dense_strides(tuple shape, bint planar) except *:
    steps, step = [0] * len(shape), 1
    for i in reversed(range(len(shape)) if planar else (0, *range(2, len(shape)), 1)):
        steps[i], step = step, min(step * shape[i], 1 << 30)
    return strides_of(shape, steps)


def chain_cycles(layers, shape, *, bint planar=False, int threads=0) -> float:
    """Estimates the CPU cycles that a chain takes on an input of this shape, and packs nothing.

    Chaining pays where this is less than the sum for its parts. 0 threads mean the current count.
    """
    cdef ChainRequest request
    cdef ChainPlan plan
    cdef char message[THNN_MESSAGE_SIZE]
    layers, shape = tuple(layers), tuple(shape)
    request.output = dense_strides(describe_chain(&request, layers, shape), False)
    request.input = dense_strides(shape, planar)
    cdef State state = open_call("convolution", message)
    state.lasting = True
    state.threads = threads if threads > 0 else state.threads
    estimate_chain(&state, &plan, &request)
    raise_failure(&state)
    return plan.cycles


cdef class KeptChain(Runnable):
    """A plan for consecutive layers, with the current thread count and instruction set.

    Each layer has an epilogue, which may be None. Only the last one may ask for a residual. The
    output and the residual are channels-last, unless the last layer `has_few_outputs`. The input
    has any strides. A `gate` of shape (N, C), or with more axes of length 1, multiplies the input's
    channels first.

    `run` takes the input, the output, and then those of the residual and the gate that are here.
    """

    cdef ChainPlan plan
    cdef tuple layers, epilogues  # which own what the plan points to
    cdef readonly str algorithm

    def __init__(self, layers, epilogues, input, output, residual=None, gate=None):
        cdef ChainRequest request
        cdef Strides gate_strides
        cdef Strides input_strides = self.strided("input", input)
        self.layers, self.epilogues = tuple(layers), tuple(epilogues)
        shape = describe_chain(&request, self.layers, input.shape)
        request.input, request.output = input_strides, self.pixels("output", output, shape, True)
        request.has_residual, request.has_gate = residual is not None, gate is not None
        if request.has_residual:
            request.residual = self.pixels("residual", residual, shape, False)
        if request.has_gate:
            gate_strides = self.strided("gate", gate)
            request.gate_sample = gate_strides.sample
            if (gate.shape[:2] != input.shape[:2] or gate.size != len(input) * input.shape[1]
                    or gate_strides.channel != 1):
                raise ValueError(f"gate has shape {gate.shape} and strides {gate.strides}, "
                                 f"expected {input.shape[:2]} with contiguous rows")
        asking = [epilogue is not None and epilogue.residual is not None
                  for epilogue in self.epilogues]
        if asking != [False] * (request.count - 1) + [request.has_residual]:
            raise ValueError("expected an epilogue for each layer, of which the last asks for a "
                             "residual if there is one, and no other does")
        for s, epilogue in enumerate(self.epilogues):
            request.epilogues[s] = read_epilogue(epilogue, outputs_of(request.layers[s]))
        for layer in self.layers:
            (<KeptLayer>layer).pack(self.state.isa)
        self.state.function = "convolution"
        reshape_chain(&self.state, &self.plan, &request)
        self.adopt(&self.plan.workspace)
        self.algorithm = " + ".join([kind_of(request.layers[s]) for s in range(request.count)])

    cdef Strides strided(self, str name, array, bint written=False) except *:
        """Adds an operand that may have any strides."""
        dtype = np.dtype(f"f{sizeof(real)}")
        if not isinstance(array, np.ndarray) or array.dtype != dtype:
            raise TypeError(f"{name} is not an array of {dtype}")
        if not 2 <= array.ndim <= 5 or any([step % dtype.itemsize for step in array.strides]):
            raise ValueError(f"{name} has shape {array.shape} and strides {array.strides}, "
                             "expected an aligned array of 2 to 5 axes")
        self.alike(name, array, written)
        return strides_of(array.shape, [step // dtype.itemsize for step in array.strides])

    cdef Strides pixels(self, str name, array, tuple shape, bint written) except *:
        """Adds the output or the residual."""
        if self.layers[len(self.layers) - 1].has_few_outputs and np.shape(array) == shape:
            return self.strided(name, array, written)
        self.images(name, array, len(shape) - 2, sizeof(real), written)
        if array.shape != shape or shape[1] > 1 and array.strides[1] != array.itemsize:
            raise ValueError(f"{name} has shape {array.shape} and strides {array.strides}, "
                             f"expected a channels-last array of shape {shape}")
        return strides_of(shape, [step // array.itemsize for step in array.strides])

    @property
    def cut(self) -> dict:
        """The thread count, and the sizes of the boxes and pieces that the threads take."""
        return self.plan.cut

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef ChainArrays arrays = ChainArrays(
            input=<real*>data[0], output=<real*>data[1], residual=<real*>data[2],
            gate=<real*>data[3])
        if not self.plan.request.has_residual:
            arrays.residual, arrays.gate = NULL, arrays.residual
        run_chain(&self.plan, arrays, workspace)


cdef str kind_of(const BandedLayer* layer):
    return ("maxima" if layer.pools else "depthwise" if layer.depthwise
            else "transposed" if layer.transposed else "dots" if layer.by_dots
            else "pointwise" if layer.taps == 1 else "implicit GEMM")
