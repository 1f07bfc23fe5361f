"""The shapes of the temporal layers, whose arrays are sequences of L frames of F features."""

from .common cimport Planes, Shape, State, Tensor, dims, idx, refuse_shape


cdef Planes frames_of(State* state, const Tensor* input, bint features_first=False) noexcept nogil:
    """Reads a shape of ([N,] L, F), or of ([N,] F, L), as F planes of length L."""
    cdef bint batched = input.ndim == 3
    cdef Planes x = Planes(axes=1, batched=batched, batch=1, planes=1, size=[1, 1, 1], volume=1)
    if 2 <= input.ndim <= 3 and input.size[batched] and input.size[batched + 1]:
        x.batch = input.size[0] if batched else 1
        x.planes = input.size[batched + 1 - features_first]
        x.volume = x.size[2] = input.size[batched + features_first]
    else:
        refuse_shape(state, input, b"([N,] F, L), empty only in N" if features_first else
                     b"([N,] L, F), empty only in N")
    return x


cdef inline Shape sequence_like(const Planes* x, idx rows, idx columns) noexcept nogil:
    return dims(x.batch, rows, columns) if x.batched else dims(rows, columns)
