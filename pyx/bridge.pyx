"""Turns Python values into a call's arguments, and its status into a result or an exception."""

from contextvars import ContextVar
from importlib import import_module

import numpy as np

cimport numpy as cnp
from cpython.contextvars cimport get_value
from cpython.float cimport PyFloat_AsDouble
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from cpython.number cimport PyNumber_Index
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.string cimport memcpy, strlen

from .function cimport (
    ARRAY,
    BOOLEAN,
    GENERATOR,
    INDICES,
    INTEGER,
    MAX_ARGUMENTS,
    NUMBER,
    OPTIONAL,
    RETURNED,
    WRITTEN,
    Function,
)
from .invoke cimport invoke_in_layouts
from .types cimport (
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

include "arrays.pxi"


cdef enum:
    # Up to this many elements in all, a call is over before another thread could use the GIL.
    FEW_ELEMENTS = 500


cdef object algorithm = ContextVar("thnn_cy.convolution", default=0)
REQUIRED = required
CONVOLUTION = algorithm
ERRORS = {
    THNN_VALUE_ERROR: ValueError, THNN_INDEX_ERROR: IndexError, THNN_MEMORY_ERROR: MemoryError
}


cdef inline bint read_integer(object value, THNN_Argument* argument) noexcept:
    """Takes an `int` that is in range."""
    cdef int overflow = 0
    if not PyLong_CheckExact(value):
        return False
    argument.integer = PyLong_AsLongLongAndOverflow(value, &overflow)
    return not overflow and argument.integer != THNN_AUTO


cdef int read_scalar(Function function, int i, object value, THNN_Argument* argument) except -1:
    cdef int traits = function.signature.traits[i]
    cdef Py_ssize_t length = 0
    cdef const char* expected
    try:
        if traits & INTEGER:
            expected = "a 64-bit integer"
            if not read_integer(PyNumber_Index(value), argument):
                raise OverflowError
        elif traits & NUMBER:
            expected = "a real number"
            argument.number = PyFloat_AsDouble(value)
        elif traits & BOOLEAN:
            expected = "True or False"
            if value is not True and value is not False and not isinstance(value, np.bool_):
                value = PyNumber_Index(value)
            argument.integer = <bint>value
        else:
            expected = "a string of printable characters"
            argument.pointer = PyUnicode_AsUTF8AndSize(value, &length)
            if <size_t>length != strlen(<const char*>argument.pointer):
                raise ValueError
    except (TypeError, ValueError, OverflowError) as error:
        # Python refuses to print an integer of thousands of digits.
        found = "out of range" if isinstance(error, OverflowError) else f"{value!r:.60}"
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{about(function, i)} is {found}, expected {expected.decode()}") from None
    return 0


cdef inline idx point_at(THNN_AnyTensor* tensor, cnp.ndarray array) noexcept:
    """Returns the number of elements."""
    cdef idx count = 1
    cdef int axis
    tensor.data = cnp.PyArray_DATA(array)
    tensor.ndim = cnp.PyArray_NDIM(array)
    for axis in range(tensor.ndim):
        tensor.size[axis] = cnp.PyArray_DIM(array, axis)
        count *= tensor.size[axis]
    return count


cdef object shape_of(THNN_AnyTensor* tensor):
    return tuple([size for size in tensor.size[:tensor.ndim]]) if tensor.ndim >= 0 else None


cdef inline int invoke_on(
    idx elements, THNNState* state, Function function, bint is_double, const THNN_Argument* args,
    int channels_last,
) noexcept:
    if elements <= FEW_ELEMENTS:
        return invoke_in_layouts(state, &function.signature, is_double, args, channels_last)
    with nogil:
        return invoke_in_layouts(state, &function.signature, is_double, args, channels_last)


cdef object run(
    Function function, PyObject** values, PyObject** given, int typenum, int channels_last=0
):
    """Runs on `values`, whose arrays are plain. They stand in for the caller's, `given`.

    `channels_last` has a bit for each argument that lies so, or is to be allocated so.
    If `given` is NULL, stops after the checks and returns the shape of each output, or None.
    """
    cdef THNN_Argument args[MAX_ARGUMENTS]
    cdef THNN_AnyTensor tensors[MAX_ARGUMENTS]
    cdef const int* traits = function.signature.traits
    cdef int i, status = THNN_NEEDS_OUTPUT, count = function.signature.count
    cdef bint complete = True, has_output = False, is_double = typenum == cnp.NPY_FLOAT64
    cdef idx elements = 0
    # In place, an output that was left out is the overwritten input.
    cdef int source = function.signature.source
    cdef int target = function.signature.target if function.overwriting is None else -1

    for i in range(count):
        args[i].pointer = NULL
        if not traits[i]:
            continue
        value = <object>values[i]
        if traits[i] & INTEGER and read_integer(value, &args[i]):
            continue
        if value is None and i == target:
            args[i].pointer = &tensors[source]
        elif value is None and traits[i] & RETURNED:
            tensors[i].data = NULL
            args[i].pointer = &tensors[i]
            complete = False
        elif value is None and traits[i] & OPTIONAL:
            if traits[i] & INTEGER:
                args[i].integer = THNN_AUTO
        elif value is required or value is None and traits[i] & ARRAY:
            raise TypeError(f"{about(function, i)} is required")
        elif traits[i] & ARRAY:
            elements += point_at(&tensors[i], <cnp.ndarray>value)
            args[i].pointer = &tensors[i]
            has_output |= traits[i] & WRITTEN != 0
        elif traits[i] & GENERATOR:
            args[i].pointer = PyCapsule_GetPointer(value.bit_generator.capsule, "BitGenerator")
        else:
            read_scalar(function, i, value, &args[i])

    cdef THNNState state
    state.threads = 0
    state.convolution = get_value(algorithm)
    if not function.signature.entries[is_double]:
        function.load(is_double)

    # Without its outputs, an operator only checks its arguments and tells their shapes.
    # One that has some may need no more, and then does its work at once.
    if not complete:
        status = invoke_on(elements if has_output else 0, &state, function, is_double, args,
                           channels_last)
    cdef tuple results = ()
    if not given and status >= 0:
        return [shape_of(&tensors[i]) for i in range(count) if traits[i] & RETURNED]
    for i in range(count if status >= 0 else 0):
        if traits[i] & RETURNED:
            value = <object>given[i]
            if value is None and i == target:
                value = <object>given[source]
            elif value is None and tensors[i].ndim >= 0:
                value = allocate_as(function, i, tensors[i].ndim, tensors[i].size, typenum,
                                    channels_last >> i & 1)
                elements += point_at(&tensors[i], <cnp.ndarray>value)
            results += (value,)
    if status == THNN_NEEDS_OUTPUT:
        status = invoke_on(elements, &state, function, is_double, args, channels_last)
    if status:
        raise ERRORS[status](state.message.decode(errors="replace"))
    return results if len(results) > 1 else results[0] if results else None


cdef object convert_and_run(Function function, PyObject** given):
    cdef const int* traits = function.signature.traits
    cdef int i
    cdef list values = [<object>given[i] for i in range(function.signature.count)]
    cdef dict arrays = {}
    for i, value in enumerate(values):
        if traits[i] & ARRAY and value is not None and on_gpu(value):
            return import_module("thnn_cy.cuda").call(function, values)
    for i, value in enumerate(values):
        if traits[i] & ARRAY and not (value is None and traits[i] & (OPTIONAL | RETURNED)):
            arrays[i] = view_of(function, i, value)
            if traits[i] & INDICES:
                check_indices(function, i, arrays[i])
    cdef int typenum = common_dtype(function, arrays)
    cdef int channels_last = channels_last_arguments(function, arrays)
    for i, array in arrays.items():
        lying = array.transpose(0, *range(2, array.ndim), 1) if channels_last >> i & 1 else array
        if is_plain(lying, traits[i]):
            values[i] = array
            continue
        values[i] = stand_in(function, i, array, typenum, channels_last >> i & 1)
        if traits[i] & WRITTEN:
            check_written(function, i, arrays)

    results = run(function, PySequence_Fast_ITEMS(values), given, typenum, channels_last)
    for i, array in arrays.items():
        if traits[i] & WRITTEN and values[i] is not array:
            cnp.PyArray_CopyInto(array, values[i])
    return results


cdef inline object run_on_any_arrays(Function function, PyObject** values):
    cdef int typenum = plain_dtype(function, values)
    if typenum == NOT_PLAIN:
        return convert_and_run(function, values)
    return run(function, values, values, typenum)


cdef object run_with_generator(Function function, PyObject** values):
    cdef int i = function.signature.generator
    generator = <object>values[i]
    if not isinstance(generator, np.random.Generator):
        raise TypeError(
            f"{about(function, i)} is of type {type(generator).__name__}, "
            "expected a numpy.random.Generator or None"
        )
    with generator.bit_generator.lock:
        return run_on_any_arrays(function, values)


cdef bint is_same_view(object first, object second) except -1:
    return first is second or (
        cnp.PyArray_Check(first) and cnp.PyArray_Check(second)
        and cnp.PyArray_DATA(<cnp.ndarray>first) == cnp.PyArray_DATA(<cnp.ndarray>second)
        and first.__array_interface__ == second.__array_interface__
    )


cdef object call_with(Function function, PyObject** values):
    """Runs a function on one value per parameter, and returns its outputs."""
    cdef PyObject* changed[MAX_ARGUMENTS]
    cdef THNN_Argument inplace
    cdef int i = function.signature.inplace, target = function.signature.target
    if i >= 0 and <object>values[i] is not False:
        read_scalar(function, i, <object>values[i], &inplace)
        if inplace.integer:
            function = function.overwriting
            if is_same_view(<object>values[function.signature.source], <object>values[target]):
                values = <PyObject**>memcpy(
                    changed, values, function.signature.count * sizeof(PyObject*))
                values[target] = <PyObject*>None
    i = function.signature.generator
    if i >= 0 and <object>values[i] is not None:
        return run_with_generator(function, values)
    return run_on_any_arrays(function, values)


def call(Function function not None, tuple values not None, /):
    return call_with(function, PySequence_Fast_ITEMS(values))


def output_shapes(Function function not None, list values not None, /):
    """Checks a call that leaves out all of its outputs. Of its arrays, only the shapes count."""
    return run(function, PySequence_Fast_ITEMS(values), NULL, cnp.NPY_FLOAT32)
