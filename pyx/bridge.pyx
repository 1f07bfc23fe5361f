"""Turns Python values into a call's arguments, and its status into a result or an exception."""

import operator
from contextvars import ContextVar

import numpy as np

cimport numpy as cnp
from cpython.contextvars cimport get_value
from cpython.float cimport PyFloat_AsDouble
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.unicode cimport PyUnicode_AsUTF8
from libc.string cimport memcpy

from .function cimport (
    ARRAY,
    BOOLEAN,
    INDICES,
    INTEGER,
    MAX_ARGUMENTS,
    NUMBER,
    OPTIONAL,
    READ,
    REALS,
    RETURNED,
    WRITTEN,
    Function,
)
from .invoke cimport invoke
from .types cimport (
    IDX_MAX,
    THNN_AUTO,
    THNN_INDEX_ERROR,
    THNN_MEMORY_ERROR,
    THNN_NEEDS_OUTPUT,
    THNN_VALUE_ERROR,
    THNN_AnyTensor,
    THNN_Argument,
    THNNState,
    idx,
)

cnp.import_array()


class Required:
    """The default of a required argument that THNN's order puts after an optional one."""

    def __repr__(self) -> str:
        return "<required>"


cdef object required = Required()
cdef object algorithm = ContextVar("thnn_cy.convolution", default=0)
REQUIRED = required
CONVOLUTION = algorithm
ERRORS = {
    THNN_VALUE_ERROR: ValueError, THNN_INDEX_ERROR: IndexError, THNN_MEMORY_ERROR: MemoryError
}


cdef str about(Function function, int i):
    return f"{function.name}: {function.parameters[i][0]}"


cdef void read_scalar(Function function, int i, object value, THNN_Argument* argument):
    cdef int traits = function.signature.traits[i], overflow = 0
    try:
        if traits & INTEGER:
            expected = "an integer"
            argument.integer = PyLong_AsLongLongAndOverflow(value, &overflow)
            if overflow or argument.integer == THNN_AUTO:
                raise OverflowError
        elif traits & NUMBER:
            expected = "a number"
            argument.number = PyFloat_AsDouble(value)
        elif traits & BOOLEAN:
            expected = "True or False"
            argument.integer = bool(value if isinstance(value, np.bool_) else operator.index(value))
        else:
            expected = "a string"
            argument.pointer = PyUnicode_AsUTF8(value)
    except TypeError:
        raise TypeError(f"{about(function, i)} is {value!r:.60}, expected {expected}") from None
    except OverflowError:
        raise ValueError(f"{about(function, i)} is out of the 64-bit range") from None


cdef cnp.ndarray view_of(Function function, int i, object value):
    """The value as an array. One that is written has to be the caller's own memory."""
    cdef bint written = function.signature.traits[i] & WRITTEN
    if not cnp.PyArray_Check(value):
        try:
            value = np.asarray(value, copy=False if written else None)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"{about(function, i)} is a {type(value).__name__} that cannot serve as "
                f"{'a writable' if written else 'an'} array"
            ) from error
    if written and not cnp.PyArray_ISWRITEABLE(value):
        raise ValueError(f"{about(function, i)} is read-only, expected a writable array")
    return value


cdef void refuse_dtypes(Function function, list arrays):
    found = ", ".join([
        f"{function.parameters[i][0]} is {array.dtype.name}"
        for i, array in enumerate(arrays)
        if array is not None and function.signature.traits[i] & REALS
    ])
    raise TypeError(f"{function.name}: {found}; expected all float32 or all float64")


cdef void check_indices(Function function, int i, cnp.ndarray array):
    if function.signature.traits[i] & WRITTEN:
        if not cnp.PyArray_ISSIGNED(array) or cnp.PyArray_ITEMSIZE(array) != 8:
            raise TypeError(f"{about(function, i)} is {array.dtype.name}, expected int64")
    elif not cnp.PyArray_ISINTEGER(array):
        raise TypeError(f"{about(function, i)} is {array.dtype.name}, expected an integer type")
    elif cnp.PyArray_ISUNSIGNED(array) and array.max(initial=0) > IDX_MAX:
        raise IndexError(f"{about(function, i)} holds {array.max()}, beyond any array")


cdef cnp.ndarray stand_in(Function function, int i, list arrays, int typenum):
    """A plain contiguous array to use in place of one that is not."""
    cdef int traits = function.signature.traits[i]
    for j, other in enumerate(arrays):
        if (traits & function.signature.traits[j] & WRITTEN and j != i and other is not None
                and np.shares_memory(arrays[i], other)):
            raise ValueError(
                f"{about(function, i)} and {function.parameters[j][0]} share memory, "
                "but both are written"
            )
    cdef cnp.ndarray array = arrays[i]
    plain = allocate(function, i, cnp.PyArray_NDIM(array), <idx*>cnp.PyArray_DIMS(array), typenum)
    if traits & READ:
        cnp.PyArray_CopyInto(plain, array)
    return plain


cdef cnp.ndarray allocate(Function function, int i, int ndim, idx* size, int typenum):
    try:
        return cnp.PyArray_SimpleNew(ndim, <cnp.npy_intp*>size, typenum)
    except (MemoryError, ValueError) as error:
        raise MemoryError(f"{about(function, i)}: {error}") from None


def call(Function function, tuple values):
    """Runs a function on one value per parameter, and returns its outputs."""
    cdef THNN_Argument args[MAX_ARGUMENTS]
    cdef THNN_AnyTensor tensors[MAX_ARGUMENTS]
    cdef const int* traits = function.signature.traits
    cdef int i, wanted, status, typenum = -1, count = function.signature.count
    cdef bint mixed = False, complete = True
    cdef list arrays = [None] * count
    cdef dict stand_ins = None
    cdef cnp.ndarray array

    for i in range(count):
        value = values[i]
        args[i].pointer = NULL
        if not traits[i]:
            continue
        if value is None and traits[i] & RETURNED:
            tensors[i].data = NULL
            args[i].pointer = &tensors[i]
            complete = False
        elif value is None and traits[i] & OPTIONAL:
            if traits[i] & INTEGER:
                args[i].integer = THNN_AUTO
        elif value is None or value is required:
            raise TypeError(f"{about(function, i)} is required")
        elif traits[i] & ARRAY:
            arrays[i] = array = view_of(function, i, value)
            if traits[i] & INDICES:
                check_indices(function, i, array)
            else:
                mixed |= typenum >= 0 and typenum != cnp.PyArray_TYPE(array)
                typenum = cnp.PyArray_TYPE(array)
        else:
            read_scalar(function, i, value, &args[i])
    if mixed or typenum != cnp.NPY_FLOAT32 and typenum != cnp.NPY_FLOAT64:
        refuse_dtypes(function, arrays)

    for i in range(count):
        if arrays[i] is None:
            continue
        array = <cnp.ndarray>arrays[i]
        wanted = cnp.NPY_INT64 if traits[i] & INDICES else typenum
        if not cnp.PyArray_ISCARRAY_RO(array) or cnp.PyArray_TYPE(array) != wanted:
            stand_ins = stand_ins or {}
            stand_ins[i] = array = stand_in(function, i, arrays, wanted)
        tensors[i].data = cnp.PyArray_DATA(array)
        tensors[i].ndim = cnp.PyArray_NDIM(array)
        memcpy(tensors[i].size, cnp.PyArray_DIMS(array), tensors[i].ndim * sizeof(idx))
        args[i].pointer = &tensors[i]

    cdef bint is_double = typenum == cnp.NPY_FLOAT64
    cdef THNNState state
    state.threads = 0
    state.convolution = get_value(algorithm)
    function.load(is_double)

    # Without its outputs, an operator only checks its arguments and tells their shapes.
    status = THNN_NEEDS_OUTPUT if complete else invoke(&state, &function.signature, is_double, args)
    cdef list results = []
    for i in range(count if status >= 0 else 0):
        if traits[i] & RETURNED:
            value = values[i]
            if value is None:
                wanted = cnp.NPY_INT64 if traits[i] & INDICES else typenum
                value = allocate(function, i, tensors[i].ndim, tensors[i].size, wanted)
                tensors[i].data = cnp.PyArray_DATA(value)
            results.append(value)
    if status == THNN_NEEDS_OUTPUT:
        with nogil:
            status = invoke(&state, &function.signature, is_double, args)
    if status:
        raise ERRORS[status](state.message.decode(errors="replace"))

    if stand_ins is not None:
        for i, array in stand_ins.items():
            if traits[i] & WRITTEN:
                cnp.PyArray_CopyInto(arrays[i], array)
    return tuple(results) if len(results) > 1 else results[0] if results else None
