"""Wrappers that do a forwarding Python function's work without running it.

Binding sixteen arguments in a Python frame, or passing on **kwargs, takes longer than a small
convolution. A shortcut reads the caller's stack through CPython's vectorcall protocol instead. It
leaves any unusual call to the wrapped function, which also supplies its help and signature.
"""

from functools import update_wrapper

from cpython.dict cimport PyDict_GetItem
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE

from .bridge cimport call_with
from .function cimport MAX_ARGUMENTS, Function


ctypedef object (*Vectorcall)(Shortcut, PyObject**, size_t, PyObject*)


cdef extern from "Python.h":
    """
    #define use_vectorcall(self, slot) \\
        (Py_TYPE(self)->tp_vectorcall_offset = (char *)(slot) - (char *)(self), \\
         Py_TYPE(self)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL)
    """
    void use_vectorcall(object self, Vectorcall* slot)
    Py_ssize_t PyVectorcall_NARGS(size_t flagged_count)
    object PyObject_Vectorcall(object callee, PyObject** args, size_t count, PyObject* keywords)


cdef class Shortcut:
    cdef Vectorcall vectorcall
    cdef object wrapped
    cdef dict __dict__

    cdef void wrap(self, object wrapped, Vectorcall vectorcall):
        self.wrapped = wrapped
        self.vectorcall = vectorcall
        use_vectorcall(self, &self.vectorcall)
        update_wrapper(self, wrapped)

    def __call__(self, *args, **kwargs):
        return self.wrapped(*args, **kwargs)

    def __get__(self, instance, owner):
        """Makes `inspect` and help() take this for a function."""
        return self

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return f"<function thnn_cy.{self.__name__}>"


cdef class DirectCall(Shortcut):
    """For a function that passes all of its parameters to bridge.call."""

    cdef Function function
    cdef tuple names, defaults
    cdef Py_ssize_t positional

    def __cinit__(self, wrapped, Function function not None):
        self.function = function
        self.names = wrapped.__code__.co_varnames
        self.positional = wrapped.__code__.co_argcount
        self.defaults = (*(wrapped.__defaults__ or ()), *(wrapped.__kwdefaults__ or {}).values())
        self.wrap(wrapped, <Vectorcall>call_directly)

    cdef inline bint bind(
        self, PyObject** values, PyObject** args, Py_ssize_t count, PyObject* keywords
    ) noexcept:
        """Finds each parameter's value. Keywords are compared by identity, as most are interned."""
        cdef Py_ssize_t total = self.function.signature.count, i, k, at = 0
        cdef Py_ssize_t first_default = total - len(self.defaults)
        if count > self.positional:
            return False
        for i in range(total):
            values[i] = args[i] if i < count else NULL
        for k in range(PyTuple_GET_SIZE(<object>keywords) if keywords else 0):
            for _ in range(total):  # From the last match on, since they tend to come in order.
                if PyTuple_GET_ITEM(self.names, at) == PyTuple_GET_ITEM(<object>keywords, k):
                    break
                at = at + 1 if at + 1 < total else 0
            else:
                return False
            if values[at]:
                return False
            values[at] = args[count + k]
        for i in range(count, total):
            if not values[i]:
                if i < first_default:
                    return False
                values[i] = PyTuple_GET_ITEM(self.defaults, i - first_default)
        return True


cdef object call_directly(DirectCall self, PyObject** args, size_t count, PyObject* keywords):
    cdef PyObject* values[MAX_ARGUMENTS]
    if self.bind(values, args, PyVectorcall_NARGS(count), keywords):
        return call_with(self.function, values)
    return PyObject_Vectorcall(self.wrapped, args, count, keywords)


cdef class CallByName(Shortcut):
    """For a function that looks up its first argument in a table, and passes on the others."""

    cdef object table

    def __cinit__(self, wrapped, table):
        self.table = table
        self.wrap(wrapped, <Vectorcall>call_by_name)


cdef object call_by_name(CallByName self, PyObject** args, size_t count, PyObject* keywords):
    cdef Py_ssize_t positional = PyVectorcall_NARGS(count)
    cdef PyObject* callee = NULL
    if positional and isinstance(<object>args[0], str):
        callee = PyDict_GetItem(self.table, <object>args[0])
    if callee:
        return PyObject_Vectorcall(<object>callee, args + 1, positional - 1, keywords)
    return PyObject_Vectorcall(self.wrapped, args, count, keywords)
