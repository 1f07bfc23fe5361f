"""The plans that copy any view to any other, and that gather rows by indices."""

from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy
from thnn_cy._core.runnable cimport Runnable
from thnn_cy._core.tiling cimport (
    TILE_AXES, TileCursor, TileGrid, next_tile, pieces_for, plan_tiling, seek_tile,
)

from .common cimport Report, Workspace, ceil_div, for_each, idx, real, threads_for
from .reorder cimport BoxCopy, ReorderKernels, reorder_kernels


cdef enum:
    COPIED_BYTES = 16384  # in a tile, so that both sides of a transpose fit the L1 cache
    BYTES_PER_CYCLE = 8  # of a copy between arrays in the outer caches


cdef struct StridedCopy:
    const ReorderKernels* kernels
    TileGrid tiling
    idx pieces
    real* to
    const real* source


cdef void copy_tiles(const void* context, idx piece, int worker) noexcept nogil:
    cdef const StridedCopy* job = <const StridedCopy*>context
    cdef const TileGrid* tiling = &job.tiling
    cdef idx first = tiling.tiles * piece // job.pieces, _tile
    cdef TileCursor at
    cdef BoxCopy box
    cdef int i
    seek_tile(tiling, &at, first)
    for _tile in range(first, tiling.tiles * (piece + 1) // job.pieces):
        for i in range(TILE_AXES):
            box.size[i] = at.size[i]
            box.to[i], box.source[i] = tiling.axis[i].strides[0], tiling.axis[i].strides[1]
        job.kernels.copy_box(job.to + at.offsets[0], job.source + at.offsets[1], &box)
        next_tile(tiling, &at)


cdef int check_elements(source, target) except -1:
    if source.dtype != target.dtype or source.itemsize != sizeof(real) or source.dtype.hasobject:
        raise TypeError(f"expected two arrays of one dtype with {sizeof(real)} bytes")
    return 0


cdef class KeptCopy(Runnable):
    """Copies between arrays of one shape, with any strides and any dtype as wide as `real`."""

    cdef StridedCopy job
    cdef Workspace nothing
    cdef int threads

    def __init__(self, source, target):
        check_elements(source, target)
        self.alike("source", source, False)
        self.alike("target", target, True)
        self.job.kernels = reorder_kernels(self.state.isa)
        self.job.tiling = plan_tiling(&self.state, (target, source), COPIED_BYTES // sizeof(real))
        self.threads = threads_for(&self.state, target.nbytes / BYTES_PER_CYCLE)
        self.job.pieces = pieces_for(&self.job.tiling, self.threads)
        self.adopt(&self.nothing)

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef StridedCopy job = self.job
        job.source, job.to = <const real*>data[0], <real*>data[1]
        for_each(copy_tiles, &job, job.pieces, self.threads)


# A row is a run of `inner` elements. Each matrix of the result has `picked` of the source's `rows`.
cdef struct RowGather:
    const void* indices
    bint wide  # whether an index has 64 bits, rather than 32
    idx matrices, rows, picked, inner
    idx share  # the rows of the result in one piece of work
    real* to
    const real* source


cdef void gather_rows(const void* context, idx piece, int worker) noexcept nogil:
    cdef RowGather job = (<const RowGather*>context)[0]
    cdef idx first = piece * job.share, matrix = first // job.picked, i = first % job.picked, row
    cdef const real* source
    cdef uint64_t index
    for row in range(first, min(first + job.share, job.matrices * job.picked)):
        index = (<const idx*>job.indices)[i] if job.wide else (<const int32_t*>job.indices)[i]
        index = min(index, <uint64_t>(job.rows - 1))
        source = job.source + (matrix * job.rows + <idx>index) * job.inner
        if job.inner == 1:
            job.to[row] = source[0]
        else:
            memcpy(job.to + row * job.inner, source, job.inner * sizeof(real))
        i += 1
        if i == job.picked:
            matrix, i = matrix + 1, 0


cdef class KeptGather(Runnable):
    """`target = source[:, indices]`, for contiguous arrays of three axes and a vector of indices.

    An index that is negative or too large takes the last row.
    """

    cdef RowGather job
    cdef Workspace nothing
    cdef int threads

    def __init__(self, source, indices, target):
        check_elements(source, target)
        if indices.dtype not in ("int32", "int64"):
            raise TypeError(f"the indices have dtype {indices.dtype}, expected int32 or int64")
        cdef RowGather* job = &self.job
        job.matrices, job.rows, job.inner = source.shape
        (job.picked,), job.wide = indices.shape, indices.itemsize == 8
        shape = job.matrices, job.picked, job.inner
        if target.shape != shape or 0 in shape or not job.rows:
            raise ValueError(f"expected arrays that are not empty, and a target of shape {shape}")
        for name, array in (("source", source), ("indices", indices), ("target", target)):
            if not array.flags.c_contiguous:
                raise ValueError(f"{name} is not contiguous")
            self.alike(name, array, name == "target")
        job.share = ceil_div(COPIED_BYTES, job.inner * sizeof(real))
        self.threads = threads_for(&self.state, target.nbytes / BYTES_PER_CYCLE)
        self.adopt(&self.nothing)

    cdef void execute(self, void** data, char* workspace, Report* report) noexcept nogil:
        cdef RowGather job = self.job
        job.source, job.indices, job.to = <const real*>data[0], data[1], <real*>data[2]
        for_each(gather_rows, &job, ceil_div(job.matrices * job.picked, job.share), self.threads)
