"""One row of the signature table, in the form that calls use."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.unicode cimport PyUnicode_AsUTF8

from .._fork import import_module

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
    "generator": GENERATOR,
}


cdef class Function:
    """`parameters` holds a (name, kind, may be None) for each argument.

    `overwrites` holds the positions of `inplace`, the input that it overwrites and the output.
    """

    def __init__(
        self, name: str, module: str, parameters: tuple, elementwise: bool, overwrites: tuple
    ) -> None:
        if len(parameters) > MAX_ARGUMENTS:
            raise ValueError(f"{name} has more than {MAX_ARGUMENTS} parameters")
        self.name = name
        self.module = module
        self.parameters = parameters
        self.signature.name = PyUnicode_AsUTF8(name)
        self.signature.count = len(parameters)
        self.signature.elementwise = elementwise
        self.signature.generator = -1
        has_modes = any([parameter == "train" for parameter, _, _ in parameters])
        for i, (parameter, kind, optional) in enumerate(parameters):
            self.signature.names[i] = PyUnicode_AsUTF8(parameter)
            self.signature.traits[i] = TRAITS[kind] | (OPTIONAL if optional else 0)
            if kind == "generator":
                self.signature.generator = i
            if kind == "out" and has_modes:  # One that a mode leaves alone must keep its values.
                self.signature.traits[i] |= READ

        inplace, source, target = overwrites or (-1, -1, -1)
        self.signature.inplace = inplace
        self.signature.source, self.signature.target = source, target
        if overwrites and parameters[source][1] == "in":
            changed = list(parameters)
            changed[source] = (parameters[source][0], "inout", False)
            self.overwriting = Function(name, module, tuple(changed), elementwise, overwrites)

    cdef void load(self, bint is_double):
        """Imports the family's module on first use, which keeps `import thnn_cy` quick."""
        module = import_module(f"thnn_cy._{'double' if is_double else 'float'}.{self.module}")
        entry = PyCapsule_GetPointer(module.ENTRIES[self.name], NULL)
        self.signature.entries[is_double] = <Entry>entry
