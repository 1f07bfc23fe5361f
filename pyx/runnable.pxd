"""The base of the Python classes that keep one plan and run it on NumPy arrays."""

from .plan cimport Images, Kept
from .scratch cimport Workspace
from .types cimport Report


cdef enum:
    MOST_OPERANDS = 12


# A subclass's __init__ names the plan's arrays in order with `images`, `dense` and `alike`,
# reshapes, and ends with `adopt`. `execute` gets the arrays' data in that order, and then NULLs.
cdef class Runnable(Kept):
    cdef list operands
    cdef const Workspace* workspace

    cdef Images images(self, str name, array, int axes, int itemsize, bint written) except *
    cdef void* dense(self, str name, array, tuple shape, int itemsize, bint written) except NULL
    cdef int alike(self, str name, array, bint written) except -1
    cdef int adopt(self, const Workspace* workspace) except -1
    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil
