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


cdef class Binding:
    """Owns the handle of a function whose caller passes THNN's arguments and then `options`."""

    cdef Handle handle

    def __init__(self, Function function, list options):
        defaults = getattr(_functions, function.name).__wrapped__.__kwdefaults__ or {}
        names = [parameter[0] for parameter in function.parameters]
        for name in options:
            if name not in defaults:
                raise ImportError(
                    f"the installed thnn_cy has no option {name} of {function.name}: upgrade it")
        passed = names[: len(names) - len(defaults)] + options
        self.handle.signature, self.handle.count = &function.signature, len(passed)
        for i, name in enumerate(passed):
            self.handle.positions[i] = names.index(name)
        for name, value in defaults.items():
            i = names.index(name)
            if function.signature.traits[i] & STRING:
                self.handle.defaults[i].pointer = PyUnicode_AsUTF8(value)
            elif function.signature.traits[i] & NUMBER:
                self.handle.defaults[i].number = value
            else:
                self.handle.defaults[i].integer = THNN_AUTO if value is None else value


cdef dict bindings = {}  # Callers keep their handles for good.


cdef const void* find(const char* request) except NULL:
    name, *options = request.decode().split(" ")
    cdef Function function = FUNCTIONS.get(name)
    if function is None:
        raise ImportError(f"the installed thnn_cy has no {name}: upgrade it")
    function.load(False)
    function.load(True)
    cdef Binding binding = bindings.setdefault(<bytes>request, Binding(function, options))
    return &binding.handle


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
