"""The layers whose input is a list of indices: LookupTable, SparseLinear and IndexLinear."""

include "generic/parallel.pxi"
include "generic/rows.pxi"
include "generic/index_range.pxi"
include "generic/sparse/product.pxi"
include "generic/sparse/LookupTable.pxi"
include "generic/sparse/SparseLinear.pxi"
include "generic/sparse/IndexLinear.pxi"
