"""The engine of losses.pxd."""

include "hinge_losses.pxi"
include "likelihood.pxi"
include "pointwise_losses.pxi"
