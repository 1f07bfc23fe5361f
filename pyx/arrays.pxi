"""The bridge's arrays: which ones an operator can work on, and stand-ins for the others."""

import numpy as np

cimport numpy as cnp
from cpython.object cimport PyObject

from .function cimport ARRAY, INDICES, READ, REALS, WRITTEN, Function
from .types cimport IDX_MAX, THNN_MAX_DIMS, idx


cdef enum:
    NOT_PLAIN = -1
    # Telling whether two strided arrays overlap is NP-complete. This many steps take milliseconds.
    OVERLAP_STEPS = 1_000_000


class Required:
    """The default of a required argument that THNN's order puts after an optional one."""

    def __repr__(self) -> str:
        return "<required>"


cdef object required = Required()

# These operators take these arguments channels-last as well as planar. The input comes first.
cdef tuple TAKE_CHANNELS_LAST = ("SpatialGridSamplerBilinear", "VolumetricGridSamplerBilinear")
cdef tuple IMAGES = ("input", "output", "gradInput", "gradOutput")


cdef str about(Function function, int i):
    return f"{function.name}: {function.parameters[i][0]}"


cdef cnp.ndarray allocate(Function function, int i, int ndim, idx* size, int typenum):
    if function.signature.traits[i] & INDICES:
        typenum = cnp.NPY_INT64
    try:
        return cnp.PyArray_SimpleNew(ndim, <cnp.npy_intp*>size, typenum)
    except (MemoryError, ValueError) as error:
        raise MemoryError(f"{about(function, i)}: {error}") from None


cdef cnp.ndarray allocate_as(
    Function function, int i, int ndim, idx* size, int typenum, bint channels_last
):
    if not channels_last:
        return allocate(function, i, ndim, size, typenum)
    shape = [size[0], *[size[axis] for axis in range(2, ndim)], size[1]]
    cdef idx moved[THNN_MAX_DIMS]
    for axis, length in enumerate(shape):
        moved[axis] = length
    return allocate(function, i, ndim, moved, typenum).transpose(0, -1, *range(1, ndim - 1))


cdef int channels_last_arguments(Function function, dict arrays) except -1:
    """A bit for each argument that is to lie channels-last. A new result follows the input."""
    cdef int i, bits = 0
    if function.name.partition("_")[0] not in TAKE_CHANNELS_LAST:
        return 0
    for i in range(function.signature.count):
        if function.parameters[i][0] in IMAGES:
            bits |= has_channels_innermost(arrays.get(i, arrays[0])) << i
    return bits


cdef bint has_channels_innermost(cnp.ndarray array) noexcept:
    cdef int axis
    cdef bint innermost = (4 <= array.ndim <= 5 and array.shape[1] > 1 and array.strides[1]
                           and not cnp.PyArray_IS_C_CONTIGUOUS(array))
    for axis in range(2, array.ndim):
        innermost &= array.shape[axis] == 1 or abs(array.strides[axis]) > abs(array.strides[1])
    return innermost


cdef inline bint is_int64(cnp.ndarray array) noexcept:
    return cnp.PyArray_ISSIGNED(array) and cnp.PyArray_ITEMSIZE(array) == 8


cdef inline bint is_plain(cnp.ndarray array, int traits) noexcept:
    """Whether an operator can work on the array's own memory, if its dtype is the call's."""
    return (cnp.PyArray_ISCARRAY_RO(array)
            and (not traits & WRITTEN or cnp.PyArray_ISWRITEABLE(array))
            and (not traits & INDICES or is_int64(array)))


cdef int plain_dtype(Function function, PyObject** values) noexcept:
    """The call's dtype, or NOT_PLAIN if some array has to be converted or refused."""
    cdef int i, traits, typenum = NOT_PLAIN
    for i in range(function.signature.count):
        traits = function.signature.traits[i]
        if not traits & ARRAY or <object>values[i] is None:
            continue
        value = <object>values[i]
        if not cnp.PyArray_Check(value) or not is_plain(<cnp.ndarray>value, traits):
            return NOT_PLAIN
        if traits & REALS:
            if typenum != NOT_PLAIN and typenum != cnp.PyArray_TYPE(<cnp.ndarray>value):
                return NOT_PLAIN
            typenum = cnp.PyArray_TYPE(<cnp.ndarray>value)
    return typenum if typenum in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64) else NOT_PLAIN


cpdef cnp.ndarray as_array(object value, copy=None):
    """Like `np.asarray`, which does not look for DLPack."""
    if cnp.PyArray_Check(value) or not hasattr(value, "__dlpack__"):
        return np.asarray(value, copy=copy)
    if hasattr(value, "is_neg") and value.is_neg():  # PyTorch exports it without its sign.
        raise ValueError("it is a lazily negated view, so call resolve_neg() on it")
    return np.from_dlpack(value)


cdef cnp.ndarray view_of(Function function, int i, object value):
    """The value as an array. One that is written has to be the caller's own memory."""
    cdef bint written = function.signature.traits[i] & WRITTEN
    if value is None or value is required:
        raise TypeError(f"{about(function, i)} is required")
    try:
        array = as_array(value, False if written else None)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise TypeError(
            f"{about(function, i)} is of type {type(value).__name__}, "
            f"expected {'a writable' if written else 'an'} array: {error}"
        ) from error
    if written and not cnp.PyArray_ISWRITEABLE(array):
        raise ValueError(f"{about(function, i)} is read-only, expected a writable array")
    return array


cdef int common_dtype(Function function, dict arrays) except -1:
    reals = {i: array for i, array in arrays.items() if function.signature.traits[i] & REALS}
    typenums = {cnp.PyArray_TYPE(array) for array in reals.values()}
    if typenums != {cnp.NPY_FLOAT32} and typenums != {cnp.NPY_FLOAT64}:
        found = ", ".join(
            [f"{function.parameters[i][0]} is {array.dtype.name}" for i, array in reals.items()]
        )
        raise TypeError(f"{function.name}: {found}; expected all float32 or all float64")
    return typenums.pop()


cpdef void check_indices(Function function, int i, cnp.ndarray array):
    if function.signature.traits[i] & WRITTEN:
        if not is_int64(array):
            raise TypeError(f"{about(function, i)} is {array.dtype.name}, expected int64")
    elif not cnp.PyArray_ISINTEGER(array):
        raise TypeError(f"{about(function, i)} is {array.dtype.name}, expected an integer type")


cdef bint may_overlap(object first, object second) except -1:
    return np.may_share_memory(first, second, max_work=OVERLAP_STEPS)


cdef bint overlaps_itself(object array) except -1:
    """If any two elements overlap, so do two whose first differing index is 0 in one of them."""
    for axis in range(array.ndim if array.size else 0):
        rest = array[(0,) * axis]
        if may_overlap(rest[:1], rest[1:]):
            return True
    return False


cpdef void check_written(Function function, int i, dict arrays):
    """The operator is given a stand-in, so it cannot see what the array itself overlaps."""
    if overlaps_itself(arrays[i]):
        raise ValueError(
            f"{about(function, i)} has strides {arrays[i].strides} that make its elements share "
            "memory, expected room for each"
        )
    for j, other in arrays.items():
        if j != i and function.signature.traits[j] & WRITTEN and may_overlap(arrays[i], other):
            raise ValueError(
                f"{about(function, i)} and {function.parameters[j][0]} share memory, "
                "but both are written"
            )


cdef cnp.ndarray stand_in(
    Function function, int i, cnp.ndarray array, int typenum, bint channels_last
):
    """A plain array to use in place of one that is not."""
    plain = allocate_as(function, i, cnp.PyArray_NDIM(array), <idx*>cnp.PyArray_DIMS(array),
                        typenum, channels_last)
    if cnp.PyArray_ISUNSIGNED(array) and array.max(initial=0) > IDX_MAX:
        raise IndexError(f"{about(function, i)} holds {array.max()}, expected a position")
    if function.signature.traits[i] & READ:
        cnp.PyArray_CopyInto(plain, array)
    return plain


cpdef bint on_gpu(object value) except -1:
    """Whether DLPack places the value in CUDA's device memory (2) or managed memory (13)."""
    return (not cnp.PyArray_Check(value) and hasattr(value, "__dlpack_device__")
            and value.__dlpack_device__()[0] in (2, 13))
