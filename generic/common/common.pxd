"""What nearly every template uses: the element types, and the names of the dtype-free core."""

from thnn_cy._core.errors cimport fail  # no-cython-lint
from thnn_cy._core.layout cimport (  # no-cython-lint
    Layout, channels_last_layout, is_channels_last, is_planar, planar_layout,
)
from thnn_cy._core.parallel cimport Task, for_each  # no-cython-lint
from thnn_cy._core.scratch cimport (  # no-cython-lint
    WorkerMemory, Workspace, reserve, reserve_own, scratch, take_workspace, worker_memory,
)
from thnn_cy._core.shapes cimport (  # no-cython-lint
    Planes, Shape, count_of, dims, expect_at_least, expect_like, expect_matrix, expect_shape,
    is_kept, planes_of, refuse_shape, shape_like, shape_output, shape_output_as, skip_output, told,
    within,
)
from thnn_cy._core.threads cimport MAX_THREADS, threads_for  # no-cython-lint
from thnn_cy._core.types cimport (  # no-cython-lint
    IDX_MAX, THNN_AUTO, THNN_CONVOLUTION_AUTO, THNN_CONVOLUTION_DIRECT, THNN_CONVOLUTION_MM,
    THNN_CONVOLUTION_VIRTUAL_MM, THNN_CONVOLUTION_WINOGRAD, THNN_INDEX_ERROR, THNN_MAX_DIMS,
    THNN_MEMORY_ERROR, THNN_NEEDS_OUTPUT, THNN_VALUE_ERROR, Report, State, Tensor, ceil_div, idx,
    round_up, times,
)
from thnn_cy._core.window cimport (  # no-cython-lint
    CONVOLUTION, POOL_CEIL, POOL_FLOOR, Axis, Rounding, Window, read_kernel, sliding, window_over,
)

from .dtype cimport real

ctypedef double accreal


cdef inline real* reals(const Tensor* tensor) noexcept nogil:
    """A tensor's elements, or NULL for an optional one that was left out."""
    return <real*>tensor.data if tensor else NULL
