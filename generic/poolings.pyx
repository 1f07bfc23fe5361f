"""The poolings, which share a module because the max poolings also use the engine of the sums."""

include "generic/parallel.pxi"
include "generic/overflow.pxi"
include "generic/index_range.pxi"

include "generic/poolings/ranges.pxi"
include "generic/poolings/range_pooling.pxi"
include "generic/poolings/average_layers.pxi"
include "generic/poolings/SpatialSubSampling.pxi"
include "generic/poolings/feature_norms.pxi"

include "generic/poolings/peaks.pxi"
include "generic/poolings/whole_windows.pxi"
include "generic/poolings/tiles.pxi"
include "generic/poolings/max_pooling.pxi"
include "generic/poolings/fractional.pxi"
include "generic/poolings/offsets.pxi"

include "generic/poolings/unpooling.pxi"
include "generic/poolings/offset_gradient.pxi"

include "generic/poolings/max_layers.pxi"
include "generic/poolings/unpooling_layers.pxi"
