"""The operators that the mode `versus` also times, in THNN's layout only."""

from functools import partial

from .. import pytorch

OPERATORS = {
    "TemporalConvolutionLocal": partial(pytorch.local, last=1),
    "SpatialConvolutionLocal": partial(pytorch.local, last=-1),
    "VolumetricConvolutionLocal": partial(pytorch.local, last=0),
    "VolumetricDilatedMaxPooling": partial(pytorch.max_pooling, channels_last=False),
    "SpatialGridSamplerBilinear": partial(pytorch.sampler, channels_last=False),
    "VolumetricGridSamplerBilinear": partial(pytorch.sampler, channels_last=False),
    "TemporalSubSampling": partial(pytorch.subsampling, pooled=True),
}
