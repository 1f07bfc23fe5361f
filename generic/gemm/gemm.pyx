"""Links the micro-kernels of include/gemm/, which every other module reaches through this one."""

from libc.math cimport INFINITY
from thnn_cy._core.plan cimport read_images

from .common cimport idx, real


cdef extern from "gemm/gemm.h" nogil:
    const GemmKernels* table_for "gemm_kernels"(int isa)


cdef const GemmKernels* gemm_kernels(int isa) noexcept nogil:
    return table_for(isa)


cdef dict ACTIVATIONS = {
    None: ACTIVATION_NONE, "hard_swish": ACTIVATION_HARD_SWISH, "sigmoid": ACTIVATION_SIGMOID,
    "silu": ACTIVATION_SILU, "gelu": ACTIVATION_GELU, "gelu_tanh": ACTIVATION_GELU_TANH,
    "tanh": ACTIVATION_TANH, "mish": ACTIVATION_MISH,
}


cdef const real* read_channels(object given, str name, idx channels) except? NULL:
    array = getattr(given, name)
    if array is None:
        return NULL
    cdef const real* data = <real*>read_images(name, array, 0, sizeof(real), False).data
    if array.shape != (channels,) or not array.flags.c_contiguous:
        raise ValueError(f"{name} has shape {array.shape} and strides {array.strides}, expected a "
                         f"contiguous vector of {channels}")
    return data


cdef Epilogue read_epilogue(object given, idx channels) except *:
    cdef Epilogue epilogue = NO_EPILOGUE
    if given is None:
        return epilogue
    if given.activation not in ACTIVATIONS:
        raise ValueError(f"activation is {given.activation!r}, expected one of {[*ACTIVATIONS]}")
    if given.residual is not None and given.residual not in ("before", "after"):
        raise ValueError(f"residual is {given.residual!r}, expected None, 'before' or 'after'")
    epilogue.scale = read_channels(given, "scale", channels)
    epilogue.bias = read_channels(given, "bias", channels)
    epilogue.slopes = read_channels(given, "slopes", channels)
    epilogue.low, epilogue.high = given.low, given.high
    epilogue.clips = epilogue.low > -INFINITY or epilogue.high < INFINITY
    epilogue.activation = ACTIVATIONS[given.activation]
    epilogue.output_scale = read_channels(given, "output_scale", channels)
    epilogue.output_bias = read_channels(given, "output_bias", channels)
    epilogue.residual_after = given.residual == "after"
    return epilogue
