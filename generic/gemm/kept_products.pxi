"""The Python classes that keep a packed weight, and a plan for a stack of matrix products."""

import numpy as np

from thnn_cy._core.plan cimport Kept, array_in, raise_failure
from thnn_cy._core.runnable cimport Runnable

from .common cimport Report, ceil_div, for_each, idx, real, round_up, scratch, threads_for, times
from .fully_connected cimport (
    FC_DOTS, FC_GEMM, FC_OUTPUT, FC_PREPACKED, FC_STREAMED, FcPlan, FullyConnected,
    create_fully_connected,
)
from .gemm cimport NO_EPILOGUE, read_epilogue

include "products.pxi"


cdef list steps_of(str name, object array, tuple shape):
    """The strides, in elements, of an array that broadcasts to this stack of matrices."""
    if not isinstance(array, np.ndarray) or array.dtype != f"f{sizeof(real)}":
        raise TypeError(f"{name} is not an array of float{8 * sizeof(real)}")
    cdef int extra = len(shape) - array.ndim, stack = array.ndim - 2
    if (extra < 0 or stack < 0 or 0 in shape or array.shape[stack:] != shape[extra + stack:]
            or any([n not in (1, whole) for n, whole in zip(array.shape, shape[extra:])])):
        raise ValueError(f"{name} has shape {array.shape}, expected {shape} and no empty axis")
    if not array.flags.aligned:
        raise ValueError(f"{name} has strides {array.strides}, expected an aligned array")
    return [0] * extra + [(n > 1) * step // array.itemsize
                          for n, step in zip(array.shape, array.strides)]


cdef FcMatrix matrix_of(str name, list steps, tuple shape, bint may_be_transposed) except *:
    """Takes the last two axes' steps away. The step along an axis of length 1 is free to choose."""
    cdef idx column = steps.pop(), row = steps.pop()
    if column == 1 or shape[len(shape) - 1] == 1 and (row != 1 or not may_be_transposed):
        return FcMatrix(data=NULL, row=row, column=1)
    if may_be_transposed and (row == 1 or shape[len(shape) - 2] == 1):
        return FcMatrix(data=NULL, row=1, column=column)
    raise ValueError(f"{name} has steps {(row, column)} in its last two axes, expected contiguous "
                     f"rows{' or columns' * may_be_transposed}")


cdef struct WeightPacking:
    const FullyConnected* layer
    FcMatrix b


cdef void pack_weight_panel(const void* context, idx panel, int worker) noexcept nogil:
    cdef const WeightPacking* packing = <const WeightPacking*>context
    cdef const FullyConnected* layer = packing.layer
    cdef idx first = panel * layer.gemm.nr
    pack_panels(layer, <real*>layer.packed + first * layer.inputs, corner(packing.b, 0, first),
                layer.inputs, min(layer.gemm.nr, layer.outputs - first))


cdef class KeptFullyConnected(Kept):
    """A packed copy of a weight of shape (outputs, inputs), which all its plans share."""

    cdef FullyConnected layer

    def __cinit__(self, weight):
        if np.ndim(weight) != 2 or not np.size(weight):
            raise ValueError(f"weight has shape {np.shape(weight)}, expected (O, I)")
        if weight.itemsize not in weight.strides or not weight.flags.aligned:
            weight = weight.copy()
        cdef idx outputs = weight.shape[0], inputs = weight.shape[1]
        cdef WeightPacking packing = WeightPacking(layer=&self.layer, b=flipped(
            matrix_of("weight", steps_of("weight", weight, weight.shape), weight.shape, True)
        ))
        packing.b.data = <real*><size_t>weight.ctypes.data
        self.layer = create_fully_connected(&self.state, inputs, outputs, NULL, NO_EPILOGUE)
        cdef idx nr = self.layer.gemm.nr, size = times(round_up(outputs, nr), inputs)
        self.layer.packed = <real*>scratch(&self.state, size, sizeof(real))
        raise_failure(&self.state)
        with nogil:
            for_each(pack_weight_panel, &packing, ceil_div(outputs, nr),
                     threads_for(&self.state, size))

    @property
    def panels(self):
        """The packed weight, as an array of shape (1, panels, filters, inputs)."""
        cdef idx nr = self.layer.gemm.nr, inputs = self.layer.inputs
        shape = 1, ceil_div(self.layer.outputs, nr), nr, inputs
        return array_in(self, self.layer.packed, sizeof(real), shape, (0, inputs * nr, 1, nr))

    def reshape(self, input, output, residual=None, epilogue=None):
        """The plan for output = epilogue(input @ weight.T). It runs on input, output, residual."""
        return KeptMatmul(input, self, output, epilogue, residual)


cdef class KeptMatmul(Runnable):
    """output = epilogue(a @ b), for stacks of matrices that broadcast as in `numpy.matmul`.

    A matrix of a or b has contiguous rows or columns, and one of the output or of the residual has
    contiguous rows. Other strides are free. The plan runs on a, b, the output and any residual.
    """

    cdef FullyConnected layer
    cdef FcPlan plan
    cdef FcJob job  # It lacks the arrays' addresses.
    cdef StackAxis stack[MOST_STACK_AXES]
    cdef tuple referents

    def __init__(self, a, b, output, epilogue=None, residual=None):
        cdef bint packed = isinstance(b, KeptFullyConnected)
        cdef tuple shape = np.shape(output)
        cdef int axes = len(shape) - 2
        if axes < 0 or np.ndim(a) < 2:
            raise ValueError(f"cannot multiply an array of shape {np.shape(a)} into one of {shape}")
        if self.workspace:
            raise TypeError("a plan can be initialised only once")
        self.referents = b if packed else None, epilogue
        if (residual is not None) != bool(epilogue and epilogue.residual):
            raise ValueError("a residual goes with an epilogue that adds one")
        self.layer = (<KeptFullyConnected>b).layer if packed else create_fully_connected(
            &self.state, a.shape[a.ndim - 1], shape[axes + 1], NULL, NO_EPILOGUE
        )
        cdef idx rows = shape[axes], depth = self.layer.inputs, columns = self.layer.outputs
        cdef tuple stack = shape[:axes]
        steps = [[0] * axes for _ in range(4)]
        self.job.a = self.add("a", a, (*stack, rows, depth), steps, 0)
        if not packed:
            self.job.b = self.add("b", b, (*stack, depth, columns), steps, 1)
        self.job.c = self.add("output", output, (*stack, rows, columns), steps, 2)
        if any([n > 1 and not step for n, step in zip(shape, output.strides)]):
            raise ValueError(f"output has strides {output.strides}, expected no broadcast axis")
        self.job.epilogue = read_epilogue(epilogue, columns)
        self.job.epilogue.by_column = True
        if residual is not None:
            self.job.epilogue.residual_row = self.add("residual", residual, shape, steps, 3).row

        self.plan.layer, self.plan.kind, self.plan.products = &self.layer, FC_OUTPUT, 1
        self.plan.rows, self.plan.columns, self.plan.depth = rows, columns, depth
        self.read_stack(list(zip(stack, *steps)))
        self.choose_algorithm()
        plan_products(&self.state, &self.plan)
        self.job.plan, self.job.stack = &self.plan, &self.stack[0]
        self.adopt(&self.plan.workspace)

    cdef FcMatrix add(self, str name, array, tuple shape, list steps, int place) except *:
        """Adds an operand, and puts its steps along the stack into steps[place]."""
        steps[place] = steps_of(name, array, shape)
        self.alike(name, array, place == 2)
        return matrix_of(name, steps[place], shape, place < 2)

    cdef int read_stack(self, list axes) except -1:
        """Products that share b become one of more rows, where the rows are evenly spaced."""
        cdef FcPlan* plan = &self.plan
        cdef StackAxis axis
        cdef int count = 0
        for axis.length, axis.a, axis.b, axis.c, axis.residual in reversed(axes):
            if axis.length == 1:
                continue
            if plan.rows == 1 and not axis.b and self.job.a.column == 1:
                self.job.a.row, self.job.c.row = axis.a, axis.c
                self.job.epilogue.residual_row = axis.residual
            if (not axis.b and axis.a == plan.rows * self.job.a.row
                    and axis.c == plan.rows * self.job.c.row
                    and axis.residual == plan.rows * self.job.epilogue.residual_row):
                plan.rows *= axis.length
            elif count < MOST_STACK_AXES:
                self.stack[count] = axis
                plan.products, count = plan.products * axis.length, count + 1
            else:
                raise ValueError(f"the stack has more than {MOST_STACK_AXES} axes")
        return 0

    cdef void choose_algorithm(self) noexcept:
        cdef FcPlan* plan = &self.plan
        cdef bint few = plan.rows <= FEW_SAMPLES
        plan.packs_a, plan.algorithm = self.job.a.column != 1, FC_GEMM
        if self.layer.packed:
            plan.algorithm = FC_PREPACKED
        elif few and self.job.b.row == 1 and not plan.packs_a:
            # A short dot product takes longer to total than b takes to pack.
            if plan.rows * self.layer.gemm.lanes <= plan.depth <= DEEPEST_DOTS:
                plan.algorithm = FC_DOTS
        elif few and self.job.b.column == 1:
            plan.algorithm = FC_STREAMED

    @property
    def algorithm(self) -> str:
        return ALGORITHM_NAMES[<int>self.plan.algorithm].decode()

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef FcJob job = self.job
        job.a.data, job.workspace = <real*>data[0], workspace
        if not self.layer.packed:
            data += 1
            job.b.data = <real*>data[0]
        job.c.data, job.epilogue.residual = <real*>data[1], <real*>data[2]
        run_products(&job, report)
