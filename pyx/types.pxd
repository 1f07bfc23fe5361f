"""The structs that an operator works on."""

from libc.stdint cimport int64_t


cdef extern from "kernels.h":
    ctypedef int64_t idx


cdef extern from "thnn_cy_types.h":
    enum:
        THNN_ABI_VERSION, THNN_MAX_DIMS, THNN_MESSAGE_SIZE
        THNN_OK, THNN_NEEDS_OUTPUT, THNN_VALUE_ERROR, THNN_INDEX_ERROR, THNN_MEMORY_ERROR
        THNN_CONVOLUTION_AUTO, THNN_CONVOLUTION_DIRECT, THNN_CONVOLUTION_MM
        THNN_CONVOLUTION_VIRTUAL_MM, THNN_CONVOLUTION_WINOGRAD

    const idx THNN_AUTO
    const char* THNN_CAPSULE_NAME

    ctypedef struct THNNState:
        int threads
        int convolution
        char message[THNN_MESSAGE_SIZE]

    ctypedef struct THNN_AnyTensor:
        void* data
        int ndim
        idx size[THNN_MAX_DIMS]

    ctypedef union THNN_Argument:
        const void* pointer
        idx integer
        double number

    ctypedef struct THNN_Api:
        int abi_version
        const void* (*find)(const char*) except NULL
        int (*call)(THNNState*, const void*, int, const THNN_Argument*) noexcept nogil


# What an engine did. The tests read it, so that a forced algorithm cannot pass by falling back.
cdef struct Report:
    const char* algorithm  # NULL if the call ran no plan
    bint fell_back  # whether a guard had the result computed again in a safer way


# One call. The first failed check sets `status` and `message`, and later checks leave them be,
# so an operator runs its checks in a row and then returns if `status` is set.
cdef struct State:
    int status
    int threads
    int convolution
    int isa
    const char* function
    char* message
    void* scratch
    bint lasting  # whether the scratch memory belongs to a kept plan, and outlives the call
    Report report


# A contiguous array. An optional one that the caller left out is a NULL Tensor*.
cdef struct Tensor:
    void* data
    const char* name
    int ndim
    idx* size
    idx count


cdef inline idx ceil_div(idx a, idx b) noexcept nogil:
    """For a >= 0 and b > 0."""
    return (a + b - 1) // b


cdef inline idx round_up(idx a, idx multiple) noexcept nogil:
    return ceil_div(a, multiple) * multiple


cdef extern from *:
    bint multiply_overflows "__builtin_mul_overflow"(idx, idx, idx*) noexcept nogil
    const idx IDX_MAX "INT64_MAX"


cdef inline idx times(idx a, idx b) noexcept nogil:
    """a * b for sizes, or IDX_MAX, which nothing can hold, if that overflows."""
    cdef idx product = 0
    return IDX_MAX if multiply_overflows(a, b, &product) else product
