"""One row of the signature table, in the form that calls use."""

from importlib import import_module

from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.unicode cimport PyUnicode_AsUTF8

TRAITS = {
    "in": REALS | READ,
    "out": REALS | WRITTEN | RETURNED,
    "inout": REALS | READ | WRITTEN,
    "result": REALS | READ | WRITTEN | RETURNED,
    "index": INDICES | READ,
    "out_index": INDICES | WRITTEN | RETURNED,
    "ignored": 0,
    "int": INTEGER,
    "bool": BOOLEAN,
    "real": NUMBER,
    "str": STRING,
}


cdef class Function:
    """`parameters` holds a (name, kind, may be None) for each argument."""

    def __init__(self, name: str, template: str, parameters: tuple) -> None:
        if len(parameters) > MAX_ARGUMENTS:
            raise ValueError(f"{name} has more than {MAX_ARGUMENTS} parameters")
        self.name = name
        self.template = template
        self.parameters = parameters
        self.signature.name = PyUnicode_AsUTF8(name)
        self.signature.count = len(parameters)
        for i, (parameter, kind, optional) in enumerate(parameters):
            self.signature.names[i] = PyUnicode_AsUTF8(parameter)
            self.signature.traits[i] = TRAITS[kind] | (OPTIONAL if optional else 0)

    cdef void load(self, bint is_double):
        """Imports the operator's module on first use, which keeps `import thnn_cy` quick."""
        module = import_module(f"thnn_cy._{'double' if is_double else 'float'}.{self.template}")
        entry = PyCapsule_GetPointer(module.ENTRIES[self.name], NULL)
        self.signature.entries[is_double] = <Entry>entry
