"""Checks the shapes of inputs and sets those of outputs."""

from libc.stdio cimport snprintf
from libc.string cimport memcpy

from .errors cimport fail
from .types cimport (
    IDX_MAX,
    THNN_AUTO,
    THNN_MEMORY_ERROR,
    THNN_NEEDS_OUTPUT,
    THNN_VALUE_ERROR,
    times,
)


cdef struct Text:
    char chars[160]


cdef Text describe(int ndim, const idx* size) noexcept nogil:
    """A shape as NumPy prints it."""
    cdef Text text
    cdef int axis, used = snprintf(text.chars, sizeof(text), "(")
    for axis in range(ndim):
        if used > <int>sizeof(text) - 32:
            used += snprintf(text.chars + used, 8, ", ...")
            break
        used += snprintf(text.chars + used, 24, b", %lld" if axis else b"%lld",
                         <long long>size[axis])
    snprintf(text.chars + used, 3, "%s)", b"," if ndim == 1 else b"")
    return text


cdef void refuse_shape(State* state, const Tensor* tensor, const char* expected) noexcept nogil:
    cdef Text text = describe(tensor.ndim, tensor.size)
    fail(state, THNN_VALUE_ERROR, "%s has shape %s, expected %s", tensor.name, text.chars, expected)


cdef void expect_sizes(
    State* state, const Tensor* tensor, int ndim, const idx* size
) noexcept nogil:
    cdef Text text
    cdef bint same = tensor.ndim == ndim
    cdef int axis
    for axis in range(ndim):  # memcmp's wide loads would wait for the narrow stores of the sizes.
        same = same and tensor.size[axis] == size[axis]
    if not same:
        text = describe(ndim, size)
        refuse_shape(state, tensor, text.chars)


cdef void expect_shape(State* state, const Tensor* tensor, Shape shape) noexcept nogil:
    """An optional tensor that was left out passes."""
    if tensor:
        expect_sizes(state, tensor, shape.ndim, shape.size)


cdef void size_output(State* state, Tensor* output, int ndim, const idx* size) noexcept nogil:
    cdef idx extent = 1, count = 1
    cdef int axis
    cdef Text text
    if state.status < 0:
        return
    if output.data:
        expect_sizes(state, output, ndim, size)
        return
    for axis in range(ndim):
        extent = times(extent, max(size[axis], 1))
        count = times(count, size[axis])
    if extent > IDX_MAX // 8:
        text = describe(ndim, size)
        fail(state, THNN_MEMORY_ERROR, "%s of shape %s is too large", output.name, text.chars)
        return
    memcpy(output.size, size, ndim * sizeof(idx))
    output.ndim = ndim
    output.count = count
    if count:
        state.status = THNN_NEEDS_OUTPUT


cdef void shape_output(State* state, Tensor* output, Shape shape) noexcept nogil:
    """Checks an output that has memory. One that has none learns its shape, and stops the call."""
    size_output(state, output, shape.ndim, shape.size)


cdef void shape_output_as(State* state, Tensor* output, const Tensor* model) noexcept nogil:
    size_output(state, output, model.ndim, model.size)


cdef void skip_output(State* state, Tensor* output, const char* option) noexcept nogil:
    """Makes the call return None for an output that `option` has turned off."""
    if output.data:
        fail(state, THNN_VALUE_ERROR, "%s is given, expected None with %s", output.name, option)
    output.ndim = -1


cdef Shape shape_like(const Planes* x, idx planes, const idx* size) noexcept nogil:
    """The shape of x with other planes and another (T, H, W)."""
    cdef Shape shape
    shape.ndim = x.batched + 1 + x.axes
    shape.size[0] = x.batch
    shape.size[x.batched] = planes
    memcpy(&shape.size[x.batched + 1], size + 3 - x.axes, x.axes * sizeof(idx))
    return shape


cdef const char** LAYOUTS = [
    "([N,] C), C above 0",
    "([N,] C, W), empty only in N",
    "([N,] C, H, W), empty only in N",
    "([N,] C, T, H, W), empty only in N",
]


cdef Planes planes_of(State* state, const Tensor* tensor, int axes) noexcept nogil:
    """Reads a shape of ([N,] C, *axes). If it is not one, every size is 1."""
    cdef Planes x = Planes(axes=axes, batched=False, batch=1, planes=1, size=[1, 1, 1], volume=1)
    cdef bint batched = tensor.ndim == axes + 2
    cdef int axis
    cdef bint good = batched or tensor.ndim == axes + 1
    for axis in range(batched, tensor.ndim):
        good = good and tensor.size[axis] > 0
    if not good:
        refuse_shape(state, tensor, LAYOUTS[axes])
        return x
    x.batched = batched
    x.batch = tensor.size[0] if batched else 1
    x.planes = tensor.size[batched]
    memcpy(&x.size[3 - axes], &tensor.size[batched + 1], axes * sizeof(idx))
    x.volume = x.size[0] * x.size[1] * x.size[2]
    return x


cdef idx within(
    State* state, const char* name, idx value, idx low, idx high, char axis=0
) noexcept nogil:
    """The value, or `low` after a failure. The letter `axis` ends the name; IDX_MAX is no limit."""
    if low <= value <= high:
        return value
    if high == IDX_MAX:
        fail(state, THNN_VALUE_ERROR, "%s%.1s is %lld, expected %lld or more",
             name, &axis, value, low)
    else:
        fail(state, THNN_VALUE_ERROR, "%s%.1s is %lld, expected %lld to %lld",
             name, &axis, value, low, high)
    return low


cdef idx told(State* state, const char* name, idx given, idx actual) noexcept nogil:
    """A size that the arrays already tell: it may be left out, and must agree if it is not."""
    if given != THNN_AUTO and given != actual:
        fail(state, THNN_VALUE_ERROR, "%s is %lld, expected %lld from the arrays' shapes",
             name, given, actual)
    return actual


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
