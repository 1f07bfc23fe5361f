"""Lets Python keep an engine's operator or plan, and run it on NumPy arrays where they lie."""

cimport numpy as cnp

from .invoke cimport open_call
from .scratch cimport release_scratch
from .types cimport idx

from .bridge import ERRORS

cnp.import_array()


cdef class Kept:
    def __cinit__(self, *arguments, **options):
        self.state = open_call("plan", self.message)
        self.state.lasting = True

    def __dealloc__(self):
        release_scratch(&self.state)


cdef int raise_failure(State* state) except -1:
    """Raises the state's error, if it has one, and clears it."""
    cdef int status = state.status
    state.status = 0
    if status < 0:
        raise (<dict>ERRORS)[status](state.message.decode(errors="replace"))
    return 0


cdef inline int type_number(int itemsize) noexcept:
    return cnp.NPY_FLOAT32 if itemsize == 4 else cnp.NPY_FLOAT64


cdef object array_in(Kept owner, const void* data, int itemsize, tuple shape, tuple steps):
    """A read-only array of floats in the owner's memory, which keeps the owner alive."""
    cdef cnp.npy_intp lengths[8]
    cdef cnp.npy_intp strides[8]
    for axis in range(len(shape)):
        lengths[axis], strides[axis] = shape[axis], steps[axis] * itemsize
    array = cnp.PyArray_New(cnp.ndarray, len(shape), lengths, type_number(itemsize), strides,
                            <void*>data, 0, 0, None)
    cnp.set_array_base(array, owner)
    return array


cdef Images read_images(str name, object array, int axes, int itemsize, bint written) except *:
    """Refuses an array of another rank or dtype, or whose strides no Layout describes."""
    if not cnp.PyArray_Check(array) or cnp.PyArray_TYPE(array) != type_number(itemsize):
        raise TypeError(f"{name} is not an array of float{8 * itemsize}")
    cdef cnp.ndarray given = array
    cdef int axis, first = given.ndim - axes
    if not 1 <= first <= 2 or 0 in array.shape[first - 1 : given.ndim]:
        raise ValueError(f"{name} has shape {array.shape}, expected {axes + 1} or {axes + 2} axes, "
                         "of which only the batch may be empty")
    cdef Planes shape = Planes(axes=axes, batched=first == 2, batch=1, size=[1, 1, 1], volume=1,
                               planes=given.shape[first - 1])
    cdef Layout layout = Layout(sample=0, channel=1, position=1)
    cdef bint fits = cnp.PyArray_ISBEHAVED(given) if written else cnp.PyArray_ISBEHAVED_RO(given)
    cdef idx step
    for axis in range(given.ndim - 1, first - 1, -1):
        step = given.strides[axis] // itemsize
        if shape.volume == 1 and given.shape[axis] > 1:
            layout.position = step
        fits &= given.shape[axis] == 1 or step == layout.position * shape.volume
        shape.size[3 - given.ndim + axis] = given.shape[axis]
        shape.volume *= given.shape[axis]
    layout.channel = given.strides[first - 1] // itemsize
    if shape.planes == 1:
        layout.channel = shape.volume if layout.position == 1 else 1
    cdef idx extent = max(shape.planes * layout.channel, shape.volume * layout.position)
    layout.sample = extent
    if shape.batched:
        shape.batch = given.shape[0]
        layout.sample = given.strides[0] // itemsize if shape.batch > 1 else extent
    fits &= (layout.position == 1 and layout.channel >= shape.volume
             or layout.channel == 1 and layout.position >= shape.planes)
    if shape.batch and not (fits and layout.sample >= extent):
        raise ValueError(f"{name} has strides {array.strides}, expected an aligned"
                         f"{', writable' * written} array that is planar or channels-last")
    return Images(data=cnp.PyArray_DATA(given), shape=shape, layout=layout)
