"""The three functions that take an operator's name and pass on their other arguments.

`def verb(name, *args, **kwargs)` would pack and unpack a dictionary, which takes longer than a
small convolution. These are built-in functions that hand on the caller's own stack.
"""

import sys

from cpython.object cimport PyObject

from .._dispatch import Verb


cdef extern from "Python.h":
    ctypedef void* PyCFunction

    ctypedef struct PyMethodDef:
        const char* ml_name
        PyCFunction ml_meth
        int ml_flags
        const char* ml_doc

    int METH_FASTCALL, METH_KEYWORDS
    int PyModule_AddFunctions(object module, PyMethodDef* methods) except -1
    object PyObject_Vectorcall(object callee, PyObject** args, size_t count, PyObject* keywords)


cdef object outputs = Verb("updateOutput")
cdef object grad_inputs = Verb("updateGradInput")
cdef object grad_parameters = Verb("accGradParameters")


cdef object forward(object verb, PyObject** args, Py_ssize_t count, PyObject* keywords):
    if count == 0 or not isinstance(<object>args[0], str):
        found = f"{<object>args[0]!r:.60}" if count else "missing"
        raise TypeError(f"{verb.name}: the first argument is {found}, expected an operator's name")
    return PyObject_Vectorcall(verb[<object>args[0]], args + 1, count - 1, keywords)


cdef object update_output(PyObject* _, PyObject** args, Py_ssize_t count, PyObject* keywords):
    return forward(outputs, args, count, keywords)


cdef object update_grad_input(PyObject* _, PyObject** args, Py_ssize_t count, PyObject* keywords):
    return forward(grad_inputs, args, count, keywords)


cdef object acc_grad_parameters(PyObject* _, PyObject** args, Py_ssize_t count, PyObject* keywords):
    return forward(grad_parameters, args, count, keywords)


cdef PyMethodDef methods[4]  # The last stays empty, and ends the list.
methods[0] = PyMethodDef(
    "updateOutput", <PyCFunction>update_output, METH_FASTCALL | METH_KEYWORDS,
    "updateOutput(name, /, *args, **kwargs)\n--\n\n"
    "Runs an operator forward: calls NAME_updateOutput with the other arguments.",
)
methods[1] = PyMethodDef(
    "updateGradInput", <PyCFunction>update_grad_input, METH_FASTCALL | METH_KEYWORDS,
    "updateGradInput(name, /, *args, **kwargs)\n--\n\n"
    "Returns the gradient of an operator's input: calls NAME_updateGradInput.",
)
methods[2] = PyMethodDef(
    "accGradParameters", <PyCFunction>acc_grad_parameters, METH_FASTCALL | METH_KEYWORDS,
    "accGradParameters(name, /, *args, **kwargs)\n--\n\n"
    "Adds to the gradients of an operator's parameters: calls NAME_accGradParameters.",
)
PyModule_AddFunctions(sys.modules[__name__], methods)
