"""What every template starts with. The build defines `real` just above it."""

from libc.string cimport memcpy, memset  # no-cython-lint

from thnn_cy._core.errors cimport *  # no-cython-lint
from thnn_cy._core.scratch cimport *  # no-cython-lint
from thnn_cy._core.shapes cimport *  # no-cython-lint
from thnn_cy._core.threads cimport *  # no-cython-lint
from thnn_cy._core.types cimport *  # no-cython-lint
from thnn_cy._core.window cimport *  # no-cython-lint

ctypedef double accreal


cdef inline real* reals(const Tensor* tensor) noexcept nogil:
    """A tensor's elements, or NULL for an optional one that was left out."""
    return <real*>tensor.data if tensor else NULL
