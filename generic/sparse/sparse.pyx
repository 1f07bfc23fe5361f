"""The layers whose input is a list of indices: LookupTable, SparseLinear and IndexLinear."""

include "IndexLinear.pxi"
include "IndexLinear_updates.pxi"
include "LookupTable.pxi"
include "SparseLinear.pxi"
