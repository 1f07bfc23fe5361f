"""The convolution engine: three passes over up to three spatial axes."""

from .common cimport State, Window, accreal, idx, real


# Input (batch, groups * inputs, T, H, W), output (batch, groups * outputs, oT, oH, oW), and weight
# (groups * outputs, inputs, kT, kH, kW).
cdef struct Convolution:
    Window window
    idx batch
    idx groups
    idx inputs
    idx outputs


cdef enum Direction:
    FORWARD  # writes the output from the input
    BACKWARD  # the transpose: writes the input from the output
    PARAMETERS  # adds to the weight and the bias from the input and the output
    ADDING  # FORWARD that adds to the output, for the direct algorithm only


# What becomes of each element y of the target: y += shortcut, then y *= its plane's slope if it is
# negative, then y is clipped. Either array may be NULL.
cdef struct Finish:
    const real* shortcut
    const real* slopes
    real low, high


# Keeps a plan's rearranged filters from call to call. Planning counts in `used` how many elements
# that takes, and pack_convolution fills them.
cdef struct Store:
    real* memory
    idx used
    bint filled


# A pass reads those that it does not write. The bias is per plane of the output, or of the input
# if the pass writes that, and may be NULL. `scale` multiplies what PARAMETERS adds.
cdef struct Arrays:
    real* input
    real* output
    real* weight
    real* bias
    accreal scale
    const Finish* finish  # or NULL


cdef void* plan_convolution(
    State* state, const Convolution* convolution, Direction direction, Store* store=*
) noexcept nogil
cdef void pack_convolution(void* plan, const real* weight) noexcept nogil
cdef void run_convolution(void* plan, Arrays arrays) noexcept nogil
cdef void convolve(
    State* state, const Convolution* convolution, Direction direction, Arrays arrays
) noexcept nogil
