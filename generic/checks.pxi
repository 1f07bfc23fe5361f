"""Checks on arrays of any rank, and on scalars."""


cdef void expect_like(State* state, const Tensor* tensor, const Tensor* model) noexcept nogil:
    """An optional tensor that was left out passes."""
    cdef Tensor input
    if tensor and tensor != model:
        input = tensor[0]
        input.data = &input  # An output that has memory is only checked.
        shape_output_as(state, &input, model)


cdef bint is_kept(State* state, Tensor* output, bint written, const char* option) noexcept nogil:
    """Whether an output is written or given. If it is neither, the call returns None for it."""
    if written or output.data:
        return True
    skip_output(state, output, option)
    return False


cdef idx count_of(const Tensor* tensor, int first, int stop) noexcept nogil:
    """The product of the sizes of axes [first, stop)."""
    cdef idx count = 1
    cdef int axis
    for axis in range(first, stop):
        count *= tensor.size[axis]
    return count


cdef void expect_at_least(
    State* state, const char* name, double value, double least, const char* reason
) noexcept nogil:
    if value < least:
        fail(state, THNN_VALUE_ERROR, "%s is %g, expected at least %g%s",
             name, value, least, reason)


cdef bint expect_matrix(State* state, const Tensor* tensor, const char* expected) noexcept nogil:
    """Whether the tensor is a matrix that is not empty."""
    if tensor.ndim != 2 or not tensor.count:
        refuse_shape(state, tensor, expected)
    return state.status >= 0
