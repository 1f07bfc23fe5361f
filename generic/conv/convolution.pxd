"""The convolution engine: the three passes of a grouped convolution over up to three axes.

The passes are forward, backward by data and backward by weights: see Direction, which also says
which array is a pass's *source* and which its *target*. A transposed convolution is the backward
pass of a plain one. As in THNN, a *plane* is one channel of an image. A *tap* is one position of
the kernel, and a *box* is a rectangular block of output positions.

The algorithms work on planar (NCHW) arrays without copying them whole, even if they have gaps.
Winograd's also works on channels-last ones, and so does a depthwise layer along one axis. For the
others those go through planar copies of a few samples.

Threads take whole groups if there are enough. Otherwise a piece of work is one box for one
block of a group's target planes. The thread count changes the order of no sum.

A run goes through chunks.pxi (layouts), groups.pxi (groups and fallbacks) and algorithms.pxi, which
lists the algorithms. cost_model.pxi chooses among them. Read job.pxi and geometry.pxi before those.
"""

from .border cimport Border
from .common cimport Axis, Layout, Planes, Report, State, Window, Workspace, accreal, idx, real
from .gemm cimport Epilogue


cdef enum Direction:
    FORWARD  # The source is the input, and the target is the output.
    BACKWARD  # The transpose: the source has the output's shape, and the target the input's.
    PARAMETERS  # Adds to the weight and the bias. It reads the input and, as target, gradOutput.


# The operator. Its input has groups * inputs planes and its output groups * outputs, and its weight
# has the shape (groups * outputs, inputs, kT, kH, kW).
cdef struct Convolution:
    Direction direction
    Axis axis[3]
    idx groups, inputs, outputs
    bint constant_weight  # If so, kept.pxi packs it once for many plans. Otherwise each run does.
    # How a forward pass upsamples and pads its source. `create_convolution` sets ones and zeros.
    # Only Winograd's algorithm offers anything else, and only from a channels-last source.
    idx upsampling[3]
    Border border
    void* packed  # a list of packed weights, one for each way of packing that a plan has needed


cdef struct ConvolutionPlan:
    const char* algorithm  # NULL for an empty batch
    Workspace workspace
    void* details


# How a plan's arrays lie, and what becomes of its sums. The epilogue's arrays have an element for
# each plane of the target, and must outlive the plan. Its residual comes with each run.
cdef struct ConvOperands:
    Layout source, target, residual
    bint has_residual
    Epilogue epilogue


# A run computes target = epilogue(convolution + bias). No written array may overlap another array.
cdef struct ConvArrays:
    const real* source
    real* target
    real* weight
    real* bias  # by plane of the target, or NULL, as it must be if the epilogue has one
    const real* residual  # if the plan was told to expect one
    accreal scale  # multiplies what PARAMETERS adds


cdef Convolution* create_convolution(
    State* state, Direction direction, const Axis* axes, idx groups, idx inputs, idx outputs
) noexcept nogil

# `window` is the operator's axes fitted to an input. The plan has the state's threads, instruction
# set and forced algorithm.
cdef ConvolutionPlan* reshape_convolution(
    State* state, Convolution* convolution, idx batch, const Window* window,
    const ConvOperands* operands,
) noexcept nogil

# Sets `report.fell_back` if a guard, which is a check of the results, had some computed again.
# winograd_repair.pxi, winograd_gradient.pxi, row_pairs.pxi and nonfinite_weights.pxi have those.
cdef void run_convolution(
    const ConvolutionPlan* plan, ConvArrays arrays, char* workspace, Report* report
) noexcept nogil

# Checks the axes of a transposed convolution of x, and returns the window whose output is x.
# `adjustment` lengthens the end of each axis. The names are for error messages.
cdef Window transposed_window(
    State* state, const Planes* x, const Axis* axes, const idx* adjustment, const char* pad_name,
    const char* adjustment_name,
) noexcept nogil


# The rest serves single calls on contiguous arrays, and does nothing if the call has failed.
cdef struct ConvolutionShape:
    Window window
    idx batch, groups, inputs, outputs
    bint channels_last


# Creates and reshapes, for a weight that comes with each run.
cdef ConvolutionPlan* plan_convolution(
    State* state, const ConvolutionShape* shape, Direction direction
) noexcept nogil

# Creates, reshapes and runs.
cdef void convolve(
    State* state, const ConvolutionShape* shape, Direction direction, ConvArrays arrays
) noexcept nogil


# Adds `scale` times each plane's sum to `bias`, unless that is NULL. `values` is planar, and has
# `count` elements in all.
cdef void add_bias_gradient(
    State* state, real* bias, const real* values, idx batch, idx planes, idx count, accreal scale
) noexcept nogil


# Connection k has a filter of its own between the planes pairs[2 * k] and pairs[2 * k + 1].
cdef struct ConnectionTable:
    const real* pairs
    idx connections
    idx planes[2]  # The first and the second plane of every pair are below these.
    int source  # 0 or 1: the member of each pair that is a plane of the source


# `shape` is that of one connection. PARAMETERS leaves the bias alone.
cdef void convolve_connections(
    State* state, ConvolutionShape shape, const ConnectionTable* table, Direction direction,
    ConvArrays arrays,
) noexcept nogil

# im2col of one planar 2-D image into a matrix of planes * taps rows. With `add`, col2im adds the
# matrix to the image.
cdef void unfold_image(
    State* state, const Window* window, idx planes, real* image, real* columns, bint add
) noexcept nogil
