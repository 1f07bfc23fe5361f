"""Checks that a kept plan gets arrays like those that it was made for, and runs it."""

cimport numpy as cnp
from libc.string cimport memset

from .invoke cimport close_call, open_call
from .plan cimport raise_failure, read_images
from .scratch cimport take_workspace, worker_step, workers_of
from .types cimport THNN_MESSAGE_SIZE, State

cnp.import_array()


cdef tuple form_of(cnp.ndarray array):
    return array.dtype, (<object>array).shape, (<object>array).strides


cdef class Runnable(Kept):
    def __cinit__(self, *arguments, **options):
        self.operands = []

    cdef Images images(self, str name, array, int axes, int itemsize, bint written) except *:
        """Adds an operand of shape ([N,] C, *axes) in any Layout."""
        cdef Images found = read_images(name, array, axes, itemsize, written)
        if not found.shape.batch:
            raise ValueError(f"{name} has shape {array.shape}, expected it not to be empty")
        self.alike(name, array, written)
        return found

    cdef void* dense(self, str name, array, tuple shape, int itemsize, bint written) except NULL:
        """Adds a contiguous operand of the given shape, and returns its data."""
        if not cnp.PyArray_Check(array) or array.shape != shape or not array.flags.c_contiguous:
            raise ValueError(f"{name} is not a contiguous array of shape {shape}")
        self.alike(name, array, written)
        return read_images(name, array.reshape(1, -1), 1, itemsize, written).data

    cdef int alike(self, str name, array, bint written) except -1:
        """Adds an operand with the dtype, shape and strides of an array that has been checked."""
        if self.workspace or len(self.operands) == MOST_OPERANDS:
            raise TypeError("a plan can be initialised only once")
        self.operands.append((name, written, form_of(array)))
        return 0

    cdef int adopt(self, const Workspace* workspace) except -1:
        """Raises the error of create or reshape, if there was one, and else makes `run` usable."""
        raise_failure(&self.state)
        self.workspace = workspace
        return 0

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        pass

    @property
    def workspace_bytes(self) -> int:
        """The size of the block that the workers share."""
        return self.workspace.bytes if self.workspace else 0

    @property
    def worker_blocks(self) -> tuple:
        """How many workers need a block of their own, and the least distance between those."""
        if not self.workspace:
            return 0, 0
        return workers_of(self.workspace), worker_step(self.workspace)

    def run(self, *arrays) -> None:
        """Takes arrays with the planned dtype, shapes and strides. A written one overlaps no other.

        Any number of threads may run one plan at once.
        """
        cdef void* data[MOST_OPERANDS]
        memset(data, 0, sizeof(data))
        cdef int i
        check_count(self, len(arrays))
        for i, (name, written, form) in enumerate(self.operands):
            array = arrays[i]
            if not cnp.PyArray_Check(array) or form_of(array) != form:
                raise ValueError(f"{name} lacks the planned dtype, shape and strides {form}")
            if not (cnp.PyArray_ISBEHAVED(array) if written else cnp.PyArray_ISBEHAVED_RO(array)):
                raise ValueError(f"{name} is not an aligned{', writable' * written} array")
            data[i] = cnp.PyArray_DATA(array)
        run_plan(self, data)

    def run_at(self, *addresses) -> None:
        """`run` for another library's arrays, by address. The caller answers for their forms."""
        cdef void* data[MOST_OPERANDS]
        memset(data, 0, sizeof(data))
        cdef int i
        check_count(self, len(addresses))
        for i in range(len(addresses)):
            data[i] = <void*><size_t>addresses[i]
            if not data[i]:
                raise RuntimeError(f"{self.operands[i][0]} has no memory")
        run_plan(self, data)


cdef int check_count(Runnable plan, Py_ssize_t count) except -1:
    if not plan.workspace or count != len(plan.operands):
        raise TypeError(f"the plan takes {len(plan.operands)} arrays, not {count}")
    return 0


cdef int run_plan(Runnable plan, void** data) except -1:
    cdef char message[THNN_MESSAGE_SIZE]
    cdef State state = open_call("run", message)
    cdef char* workspace = take_workspace(&state, plan.workspace)
    with nogil:
        if workspace:
            plan.execute(data, workspace, &state.report)
        close_call(&state)
    return raise_failure(&state)
