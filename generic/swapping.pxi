"""Exchanges two axes of an array, for operators whose layout is not the engine's."""


# An array of shape (outer, first, second, inner).
cdef struct Swap:
    idx outer, first, second, inner


cdef struct SwapJob:
    const RowKernels* rows
    real* to
    const real* source
    Swap shape
    idx strips, bands


cdef enum:
    SWAP_STRIP = 64  # a piece's share of the second axis
    SWAP_BAND = 256  # and of the first


cdef void swap_strip(const void* context, idx piece, int worker) noexcept nogil:
    cdef const SwapJob* job = <const SwapJob*>context
    cdef Swap shape = job.shape
    cdef idx inner = shape.inner, start = piece % job.strips * SWAP_STRIP
    cdef idx row = piece // job.strips % job.bands * SWAP_BAND
    cdef idx matrix = piece // job.strips // job.bands * shape.first * shape.second
    cdef idx count = min(<idx>SWAP_STRIP, shape.second - start)
    cdef const real* source = job.source + (matrix + row * shape.second + start) * inner
    cdef real* to = job.to + (matrix + start * shape.first + row) * inner
    cdef View view = whole(min(<idx>SWAP_BAND, shape.first - row), inner)
    view.row_step = shape.second * inner
    if inner == 1:
        job.rows.transpose(to, shape.first, source, shape.second, view.rows, count, NULL)
    else:
        job.rows.gather(to, shape.first * inner, inner, source, inner, count, &view)


cdef void swap(State* state, real* to, const real* source, Swap shape) noexcept nogil:
    """Writes an array of shape (outer, second, first, inner)."""
    cdef SwapJob job = SwapJob(rows=row_kernels(state.isa), to=to, source=source, shape=shape,
                               strips=ceil_div(shape.second, SWAP_STRIP),
                               bands=ceil_div(shape.first, SWAP_BAND))
    for_each(swap_strip, &job, shape.outer * job.bands * job.strips,
             threads_for(state, <double>shape.outer * shape.first * shape.second * shape.inner))


cdef real* swapped(State* state, real* source, Swap shape) noexcept nogil:
    """A swapped copy in scratch memory, or the array itself if swapping would not change it."""
    if state.status or not source or shape.first == 1 or shape.second == 1:
        return source
    cdef real* copy = <real*>scratch(state, shape.outer * shape.first * shape.second * shape.inner,
                                     sizeof(real))
    if copy:
        swap(state, copy, source, shape)
    return copy


cdef void swap_back(State* state, real* original, const real* copy, Swap shape) noexcept nogil:
    if not state.status and copy != original:
        shape.first, shape.second = shape.second, shape.first
        swap(state, original, copy, shape)
