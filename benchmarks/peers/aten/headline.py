"""The operators that the mode `versus` also times, in THNN's layout only."""

from functools import partial

from .. import Values, pytorch


def local(a: Values, last: int) -> pytorch.Passes:
    """Not every order of the patches has the input's gradient."""
    return pytorch.local(a, -1) | pytorch.local(a, last)


OPERATORS = {
    "TemporalConvolutionLocal": partial(local, last=1),
    "SpatialConvolutionLocal": partial(pytorch.local, last=-1),
    "VolumetricConvolutionLocal": partial(local, last=0),
    "VolumetricDilatedMaxPooling": partial(pytorch.max_pooling, channels_last=False),
    "SpatialGridSamplerBilinear": partial(pytorch.sampler, channels_last=False),
    "VolumetricGridSamplerBilinear": partial(pytorch.sampler, channels_last=False),
    "TemporalSubSampling": partial(pytorch.subsampling, pooled=True),
}
