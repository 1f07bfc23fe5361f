"""The poolings, which share a module because the max poolings also use the engine of the sums."""

include "generic/parallel.pxi"

include "generic/ranges.pxi"
include "generic/range_pooling.pxi"
include "generic/average_pooling_layers.pxi"
include "generic/feature_norms.pxi"

include "generic/pooling.pxi"
include "generic/max_pooling_windows.pxi"
include "generic/max_pooling.pxi"
include "generic/max_pooling_gradient.pxi"
include "generic/offset_pooling.pxi"
include "generic/offset_pooling_gradient.pxi"
include "generic/fractional_pooling.pxi"
include "generic/max_pooling_layers.pxi"
