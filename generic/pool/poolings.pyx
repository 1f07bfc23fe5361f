"""The poolings, which share a module because the max poolings also use the engine of the sums."""

include "SpatialSubSampling.pxi"
include "average_layers.pxi"
include "feature_norms.pxi"
include "max_layers.pxi"
include "unpooling_layers.pxi"
