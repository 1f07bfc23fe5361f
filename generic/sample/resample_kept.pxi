"""The plan of a resampling by tables, as a Python object."""

from thnn_cy._core.plan cimport Images
from thnn_cy._core.runnable cimport Runnable

from .common cimport Report, idx, real
from .resample cimport (
    TABULATED, ResamplePlan, Resampler, TapTable, reshape_resampler, run_resampler,
)


cdef TapTable read_table(indices, weights, idx size, idx out) except *:
    """The result points into the arrays."""
    cdef TapTable table = TapTable(depth=1, indices=NULL, weights=NULL)
    if indices is None:
        if out != size or weights is not None:
            raise ValueError(f"an axis without indices cannot take length {size} to {out}")
        return table
    if indices.dtype != "int64" or indices.ndim != 2 or len(indices) != out or not indices.size:
        raise ValueError(f"indices is not an int64 matrix of {out} rows")
    if weights is not None and (
        weights.shape != indices.shape or weights.dtype != f"float{8 * sizeof(real)}"
    ):
        raise ValueError("weights lacks the shape of the indices or the dtype of the input")
    table.depth, table.indices = indices.shape[1], <const idx*>data_of(indices)
    if weights is not None:
        table.weights = <const real*>data_of(weights)
    cdef idx k
    for k in range(out * table.depth):
        if not 0 <= table.indices[k] < size:
            raise ValueError(f"indices holds {table.indices[k]}, expected 0 to {size - 1}")
    return table


cdef void* data_of(array) except NULL:
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise ValueError("a table of taps is not a contiguous and aligned array")
    return <void*><size_t>array.ctypes.data


cdef class KeptResampler(Runnable):
    """A plan for arrays of shape (N, C, *axes) like `input` and `output`.

    `tables` has a TapTable's (indices, weights) for each of one to three axes, with a row for each
    output. None stands for NULL. The `gradient` reads `output` and writes `input`.
    """

    cdef const ResamplePlan* plan
    cdef bint gradient

    def __init__(self, input, output, list tables, *, bint gradient=False):
        cdef int axes = len(tables), i
        if not 1 <= axes <= 3:
            raise ValueError(f"there are tables for {axes} axes, expected 1 to 3")
        cdef Images x = self.images("input", input, axes, sizeof(real), gradient)
        cdef Images y = self.images("output", output, axes, sizeof(real), not gradient)
        if x.shape.batch != y.shape.batch or x.shape.planes != y.shape.planes:
            raise ValueError("input and output differ in their samples or channels")
        cdef Resampler resampler
        resampler.rule, resampler.pad = TABULATED, [0, 0, 0]
        for i, (indices, weights) in enumerate([(None, None)] * (3 - axes) + tables):
            resampler.tables[i] = read_table(indices, weights, x.shape.size[i], y.shape.size[i])
        self.plan = reshape_resampler(&self.state, &resampler, &x.shape, y.shape.size, x.layout,
                                      y.layout, gradient)
        self.gradient = gradient
        self.adopt(&self.plan.workspace if self.plan else NULL)

    @property
    def algorithm(self):
        return self.plan.algorithm.decode() if self.plan else None

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        run_resampler(self.plan, <real*>data[self.gradient], <real*>data[1 - self.gradient],
                      workspace, report)
