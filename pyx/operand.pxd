"""What `invoke` knows about each array argument. An entry point gets a pointer to its tensor."""

from .types cimport Tensor, THNN_AnyTensor, idx


cdef struct Operand:
    Tensor tensor  # comes first, so that a pointer to it points to the operand too
    THNN_AnyTensor* given
    idx bytes
    bint written
    bint paired  # with `inplace`: the overwritten input, or the output
    bint channels_last


cdef inline bint lies_channels_last(const Tensor* argument) noexcept nogil:
    """Whether axis 1 is innermost in memory. pyx/arrays.pxi lists the arguments that may be so."""
    return (<const Operand*>argument).channels_last
