"""A pooling's plan as a Python object."""

from thnn_cy._core.plan cimport Images, raise_failure
from thnn_cy._core.runnable cimport Runnable

from .common cimport POOL_CEIL, POOL_FLOOR, Axis, Report, Window, idx, real, sliding, window_over
from .pooling cimport (
    POOL_ARGMAX, POOL_MAX, POOL_SUM, POOL_SUM_GRADIENT, TAPS_IN_INPUT, TAPS_IN_PADDING_TOO, Pooling,
    PoolingPlan, create_pooling, reshape_pooling, run_pooling,
)


KINDS = {"max": POOL_MAX, "argmax": POOL_ARGMAX, "mean": POOL_SUM, "gradient": POOL_SUM_GRADIENT}


cdef class KeptPooling(Runnable):
    """A plan for arrays with the shapes and strides of these, which `run` takes in the same order.

    `kind` is a key of KINDS. A mean's "gradient" writes `input`. An "argmax" needs int64 `indices`
    that are laid out like `output`. `windows` has (kernel, stride, pad, pad_end, dilation) for each
    of one to three spatial axes. `strategy` names one to take in place of the fastest.
    """

    cdef const PoolingPlan* plan
    cdef bint gradient

    def __init__(
        self, str kind, windows, input, output, indices=None, *, bint ceil_mode=False,
        bint count_include_pad=True, str strategy="",
    ):
        cdef int axes = len(windows), i
        cdef bint gradient = kind == "gradient"
        if kind not in KINDS or not 1 <= axes <= 3 or gradient and max([w[4] for w in windows]) > 1:
            raise ValueError(f"expected 1 to 3 axes and one of {list(KINDS)}, the last undilated")
        cdef Images x = self.images("input", input, axes, sizeof(real), gradient)
        cdef Images y = self.images("output", output, axes, sizeof(real), not gradient)
        if kind == "argmax":
            steps = tuple([step * 8 // output.itemsize for step in output.strides])
            if not isinstance(indices, type(output)) or (
                (indices.dtype, indices.shape, indices.strides) != ("int64", output.shape, steps)
            ):
                raise ValueError("indices is not an int64 array that is laid out like output")
            self.alike("indices", indices, True)
        cdef Axis[3] axis = [sliding(1), sliding(1), sliding(1)]
        for i, given in enumerate(windows, 3 - axes):
            axis[i].kernel, axis[i].stride, axis[i].pad, axis[i].pad_end, axis[i].dilation = given
        cdef Window window = window_over(&self.state, &x.shape, axis[0], axis[1], axis[2],
                                         POOL_CEIL if ceil_mode else POOL_FLOOR)
        raise_failure(&self.state)
        shape = input.shape[:x.shape.batched + 1] + tuple(window.out)[3 - axes:3]
        if output.shape != shape:
            raise ValueError(f"output has shape {output.shape}, expected {shape}")
        cdef Pooling* pooling = create_pooling(
            &self.state, KINDS[kind], window.axis, x.shape.planes,
            TAPS_IN_PADDING_TOO if count_include_pad else TAPS_IN_INPUT)
        self.plan = reshape_pooling(&self.state, pooling, &x.shape, window.out, x.layout, y.layout,
                                    strategy.encode())
        self.gradient = gradient
        self.adopt(&self.plan.workspace if self.plan else NULL)

    @property
    def algorithm(self):
        return self.plan.algorithm.decode() if self.plan else None

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        run_pooling(self.plan, <const real*>data[self.gradient], <real*>data[1 - self.gradient],
                    <idx*>data[2], workspace, report)
