"""The convolution engine: three passes over up to three spatial axes."""

# Input (batch, inputs, T, H, W), output (batch, outputs, oT, oH, oW), and weight
# (outputs, inputs, kT, kH, kW).
cdef struct Convolution:
    Window window
    idx batch
    idx inputs
    idx outputs


cdef enum Direction:
    FORWARD  # from the input to the output
    BACKWARD  # the transpose: from the output to the input


cdef void* plan_convolution(
    State* state, const Convolution* convolution, Direction direction, const real* weight,
    const real* bias,
) noexcept nogil
cdef void run_convolution(void* plan, real* target, const real* source) noexcept nogil
cdef void convolve(
    State* state, const Convolution* convolution, Direction direction, real* target,
    const real* source, const real* weight, const real* bias,
) noexcept nogil
cdef void accumulate_gradients(
    State* state, const Convolution* convolution, real* grad_weight, real* grad_bias,
    const real* input, const real* grad_output, accreal scale,
) noexcept nogil
