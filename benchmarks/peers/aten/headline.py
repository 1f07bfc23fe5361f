"""The operators that the mode `versus` also times, in THNN's layout only."""

from functools import partial

from .. import pytorch

OPERATORS = {
    "SpatialConvolutionLocal": partial(pytorch.local, order=(0, 1, 2, 3)),
    "VolumetricDilatedMaxPooling": partial(pytorch.max_pooling, channels_last=False),
    "SpatialGridSamplerBilinear": partial(pytorch.sampler, channels_last=False),
    "TemporalSubSampling": partial(pytorch.subsampling, pooled=True),
}
