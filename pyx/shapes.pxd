from .types cimport State, Tensor, idx


cdef struct Shape:
    int ndim
    idx size[8]


# An array of shape ([N,] C, *axes). `size` is (T, H, W), with 1 for an axis that it lacks.
cdef struct Planes:
    int axes
    bint batched
    idx batch
    idx planes
    idx size[3]
    idx volume


cdef inline Shape dims(idx a, idx b=-1, idx c=-1, idx d=-1, idx e=-1, idx f=-1) noexcept nogil:
    cdef Shape shape
    shape.size = [a, b, c, d, e, f, 0, 0]
    shape.ndim = 1 + (b >= 0) + (c >= 0) + (d >= 0) + (e >= 0) + (f >= 0)
    return shape


cdef Shape shape_like(const Planes* x, idx planes, const idx* size) noexcept nogil
cdef void refuse_shape(State* state, const Tensor* tensor, const char* expected) noexcept nogil
cdef void expect_shape(State* state, const Tensor* tensor, Shape shape) noexcept nogil
cdef void shape_output(State* state, Tensor* output, Shape shape) noexcept nogil
cdef void shape_output_as(State* state, Tensor* output, const Tensor* model) noexcept nogil
cdef void skip_output(State* state, Tensor* output, const char* option) noexcept nogil
cdef Planes planes_of(State* state, const Tensor* tensor, int axes) noexcept nogil
cdef idx within(
    State* state, const char* name, idx value, idx low, idx high, char axis=*
) noexcept nogil
cdef idx told(State* state, const char* name, idx given, idx actual) noexcept nogil
cdef void expect_like(State* state, const Tensor* tensor, const Tensor* model) noexcept nogil
cdef bint is_kept(State* state, Tensor* output, bint written, const char* option) noexcept nogil
cdef idx count_of(const Tensor* tensor, int first, int stop) noexcept nogil
cdef void expect_at_least(
    State* state, const char* name, double value, double least, const char* reason
) noexcept nogil
cdef bint expect_matrix(State* state, const Tensor* tensor, const char* expected) noexcept nogil
