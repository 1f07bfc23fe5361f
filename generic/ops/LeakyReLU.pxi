"""LeakyReLU: x above 0, and negval * x below.

Its arguments are under [LeakyReLU] in pyx/signatures.toml.
"""

from .calls cimport PointwiseCall
from .common cimport State, expect_at_least
from .elementwise cimport LEAKY_RELU

include "activation.pxi"


cdef void LeakyReLU(State* state, const PointwiseCall* call) noexcept nogil:
    if call.inplace:
        expect_at_least(state, "negval", call.negval, 0, " with inplace")
    activate(state, call, LEAKY_RELU, LEAKY_RELU, call.negval)
