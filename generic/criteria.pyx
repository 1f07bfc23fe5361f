"""The criteria: sums of a loss over elements or over samples, and their gradients."""

include "generic/parallel.pxi"
include "generic/index_range.pxi"
include "generic/criteria/sweep.pxi"
include "generic/criteria/pointwise.pxi"
include "generic/criteria/likelihood.pxi"
include "generic/criteria/margins.pxi"
