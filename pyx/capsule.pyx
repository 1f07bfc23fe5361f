"""The capsule through which other extension modules reach the operators."""

from cpython.pycapsule cimport PyCapsule_New

from .function cimport Function
from .invoke cimport invoke
from .types cimport THNN_ABI_VERSION, THNN_CAPSULE_NAME, THNN_Api

from .._functions import FUNCTIONS


cdef const void* find(const char* name) except NULL:
    cdef Function function = FUNCTIONS.get(name.decode())
    if function is None:
        raise ImportError(f"the installed thnn_cy has no {name.decode()}: upgrade it")
    function.load(False)
    function.load(True)
    return &function.signature


cdef THNN_Api table = THNN_Api(abi_version=THNN_ABI_VERSION, find=find, call=invoke)
api = PyCapsule_New(&table, THNN_CAPSULE_NAME, NULL)
