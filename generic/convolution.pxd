"""The convolution engine: three passes over up to three spatial axes."""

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


# A pass reads those that it does not write. The bias is per plane of the output, or of the input
# if the pass writes that, and may be NULL. `scale` multiplies what PARAMETERS adds.
cdef struct Arrays:
    real* input
    real* output
    real* weight
    real* bias
    accreal scale


cdef void* plan_convolution(
    State* state, const Convolution* convolution, Direction direction
) noexcept nogil
cdef void run_convolution(void* plan, Arrays arrays) noexcept nogil
cdef void convolve(
    State* state, const Convolution* convolution, Direction direction, Arrays arrays
) noexcept nogil
