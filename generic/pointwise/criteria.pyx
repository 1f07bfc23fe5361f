"""The criteria: sums of a loss over elements or over samples, and their gradients."""

include "likelihood.pxi"
include "margins.pxi"
include "pointwise.pxi"
