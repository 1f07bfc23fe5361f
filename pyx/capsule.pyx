"""The capsule through which other extension modules reach the operators.

A header asks for a function together with the names of the options that it knows, and passes just
those. So a program keeps working when a function gains an option.
"""

from cpython.pycapsule cimport PyCapsule_New
from cpython.unicode cimport PyUnicode_AsUTF8
from libc.string cimport memcpy

from .function cimport MAX_ARGUMENTS, NUMBER, STRING, Function, Signature
from .invoke cimport invoke
from .types cimport (
    THNN_ABI_VERSION, THNN_AUTO, THNN_CAPSULE_NAME, THNN_Api, THNN_Argument, THNNState,
)

from .. import _functions
from .._functions import FUNCTIONS


cdef struct Handle:
    const Signature* signature
    int count  # of the arguments that the caller passes
    int positions[MAX_ARGUMENTS]  # of each of them in the signature
    THNN_Argument defaults[MAX_ARGUMENTS]


cdef bytes bind(Function function, list options):
    """The Handle of a function whose caller passes THNN's arguments and then `options`."""
    cdef dict defaults = getattr(_functions, function.name).__wrapped__.__kwdefaults__ or {}
    cdef list names = [parameter[0] for parameter in function.parameters]
    cdef Handle handle
    cdef int i
    handle.signature, handle.count = &function.signature, function.signature.count - len(defaults)
    for i in range(handle.count):
        handle.positions[i] = i
    for i in range(handle.count, function.signature.count):
        value = defaults[names[i]]
        if function.signature.traits[i] & STRING:
            handle.defaults[i].pointer = PyUnicode_AsUTF8(value)
        elif function.signature.traits[i] & NUMBER:
            handle.defaults[i].number = value
        else:
            handle.defaults[i].integer = THNN_AUTO if value is None else value
    for name in options:
        if name not in defaults or handle.count == function.signature.count:
            raise ImportError(
                f"the installed thnn_cy has no option {name} of {function.name}: upgrade it")
        handle.positions[handle.count] = names.index(name)
        handle.count += 1
    return (<char*>&handle)[:sizeof(handle)]


# Callers keep their handles for good. The data of a bytes object is aligned for a pointer.
cdef dict handles = {}


cdef const void* find(const char* request) except NULL:
    cdef list words = request.decode().split(" ")
    cdef Function function = FUNCTIONS.get(words[0])
    if function is None:
        raise ImportError(f"the installed thnn_cy has no {words[0]}: upgrade it")
    function.load(False)
    function.load(True)
    cdef bytes handle = handles.setdefault(<bytes>request, bind(function, words[1:]))
    return <const char*>handle


cdef int call(
    THNNState* state, const void* function, int is_double, const THNN_Argument* given
) noexcept nogil:
    cdef const Handle* handle = <const Handle*>function
    cdef THNN_Argument args[MAX_ARGUMENTS]
    cdef int i
    memcpy(args, handle.defaults, sizeof(args))
    for i in range(handle.count):
        args[handle.positions[i]] = given[i]
    return invoke(state, handle.signature, is_double, args)


cdef THNN_Api table = THNN_Api(abi_version=THNN_ABI_VERSION, find=find, call=call)
api = PyCapsule_New(&table, THNN_CAPSULE_NAME, NULL)
