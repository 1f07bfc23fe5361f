from .types cimport State, THNN_Argument


cdef enum:
    MAX_ARGUMENTS = 24

    # What a parameter is, and what a call does with it.
    REALS = 1
    INDICES = 2
    INTEGER = 4
    BOOLEAN = 8
    NUMBER = 16
    STRING = 32
    READ = 64
    WRITTEN = 128
    RETURNED = 256
    OPTIONAL = 512
    GENERATOR = 1024
    ARRAY = REALS | INDICES


ctypedef void (*Entry)(State*, const THNN_Argument*) noexcept nogil


cdef struct Signature:
    const char* name
    int count
    const char* names[MAX_ARGUMENTS]
    int traits[MAX_ARGUMENTS]
    Entry entries[2]  # float, double; NULL until loaded
    bint elementwise  # an output may lie exactly on an input
    # Positions, or -1. With the argument `inplace` true, `source` gets the values of `target`.
    int inplace, source, target
    int generator


cdef class Function:
    cdef Signature signature
    cdef readonly str name
    cdef readonly tuple parameters
    cdef str module  # the name of its family's module
    cdef Function overwriting  # the same function with its source declared `inout`

    cdef void load(self, bint is_double)
