"""The engine of sparse.pxd."""

include "embedding.pxi"
include "index_descent.pxi"
include "index_linear.pxi"
include "sparse_linear.pxi"
