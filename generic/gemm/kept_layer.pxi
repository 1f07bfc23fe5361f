"""The Python class that keeps a fully connected layer, and so its packed weight."""

from libc.math cimport INFINITY
from thnn_cy._core.invoke cimport close_call, open_call
from thnn_cy._core.plan cimport Images, Kept, raise_failure, read_images
from thnn_cy._core.types cimport THNN_MESSAGE_SIZE

from .common cimport State, idx, real, take_workspace
from .fully_connected cimport (
    FC_OUTPUT, FcArrays, FcPlan, FullyConnected, create_fully_connected, reshape_fully_connected,
    run_fully_connected,
)
from .gemm cimport NO_EPILOGUE, Epilogue


cdef Images read_rows(str name, object array, idx batch, idx length, bint written) except *:
    """Reads `batch` contiguous rows, or any number if that is -1. A vector is one row."""
    cdef Images rows = read_images(name, array, 0, sizeof(real), written)
    if (rows.shape.planes != length or batch not in (-1, rows.shape.batch)
            or rows.shape.batch and rows.layout.channel != 1):
        raise ValueError(f"{name} has shape {array.shape} and strides {array.strides}, expected "
                         f"{'' if batch < 0 else f'{batch} '}contiguous rows of {length}")
    return rows


cdef class KeptFullyConnected(Kept):
    """output = clip(leaky(input @ weight.T + bias + residual, slopes), low, high).

    The arrays that it is made from must not change afterwards. Threads may share it.
    """

    cdef FullyConnected layer
    cdef tuple arrays

    def __cinit__(self, const real[:, ::1] weight not None, bias=None, slopes=None,
                  double low=-INFINITY, double high=INFINITY):
        cdef idx outputs = weight.shape[0], inputs = weight.shape[1]
        if not (inputs and outputs):
            raise ValueError(f"weight has shape ({outputs}, {inputs}), expected (O, I)")
        cdef Epilogue epilogue = NO_EPILOGUE
        epilogue.low, epilogue.high = low, high
        epilogue.clips = low > -INFINITY or high < INFINITY
        if bias is not None:
            epilogue.bias = <real*>read_rows("bias", bias, 1, outputs, False).data
        if slopes is not None:
            epilogue.slopes = <real*>read_rows("slopes", slopes, 1, outputs, False).data
        self.arrays = weight, bias, slopes
        self.layer = create_fully_connected(&self.state, inputs, outputs, &weight[0, 0], epilogue)

    def run(self, input, output, residual=None):
        """Writes and returns `output`, which must not overlap the other two."""
        cdef Images x = read_rows("input", input, -1, self.layer.inputs, False)
        cdef Images y = read_rows("output", output, x.shape.batch, self.layer.outputs, True)
        cdef FcArrays arrays = FcArrays(input=<real*>x.data, output=<real*>y.data, residual=NULL,
                                        grad_weight=NULL, grad_bias=NULL, scale=1)
        if residual is not None:
            arrays.residual = <real*>read_rows("residual", residual, x.shape.batch,
                                               self.layer.outputs, False).data
            if residual.strides != output.strides:
                raise ValueError(f"residual has strides {residual.strides}, expected the output's")
        cdef char message[THNN_MESSAGE_SIZE]
        cdef State state = open_call("Linear_updateOutput", message)
        cdef FcPlan plan
        # The GIL keeps other threads out while the first plan packs the weight.
        reshape_fully_connected(&state, &plan, &self.layer, FC_OUTPUT, x.shape.batch,
                                x.layout.sample, y.layout.sample)
        cdef char* workspace = take_workspace(&state, &plan.workspace)
        if not (state.status or self.state.status):
            with nogil:
                run_fully_connected(&plan, &arrays, workspace, &state.report)
        close_call(&state)
        raise_failure(&self.state)
        raise_failure(&state)
        return output
