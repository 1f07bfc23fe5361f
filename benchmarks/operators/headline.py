"""The operators that the mode `versus` also times."""

from thnn_cy._workloads.convolution import convolution, local
from thnn_cy._workloads.pooling import max_pooling, subsampling
from thnn_cy._workloads.sampler import flow, rotated, sampler

from ..targets import TARGETS

CASES = [
    convolution((2, 8, 16, 16), 16, 3, pad=1),
    convolution((4, 32, 27, 27), 64, 5, pad=2),
    convolution((8, 64, 56, 56), 64, 3, pad=1),
    local((2, 4, 10, 10), 8, 3),
    local((16, 16, 16, 16), 16, 3, pad=1),
    local((32, 16, 25, 25), 16, 5),
    local((2, 4, 100), 8, 3),
    local((16, 4, 10_000), 8, 9),
    local((2, 2, 6, 6, 6), 4, 3),
    local((8, 8, 12, 12, 12), 8, 3),
    max_pooling((1, 8, 8, 16, 16), 2, stride=2),
    max_pooling((2, 32, 8, 28, 28), 3, stride=1, pad=1, dilation=2),
    max_pooling((2, 64, 16, 56, 56), 3, stride=2, pad=1),
    sampler((4, 1, 28, 28), rotated),
    sampler((4, 16, 64, 64), flow),
    sampler((16, 3, 224, 224), rotated),
    sampler((1, 1, 12, 12, 12), rotated),
    sampler((2, 8, 24, 24, 24), flow),
    sampler((1, 1, 96, 96, 96), flow),
    subsampling((100, 64), 3, stride=1),
    subsampling((8, 500, 128), 5, stride=2),
    subsampling((16000, 256), 4, stride=2),
]
TOLERANCES = {
    "SpatialGridSamplerBilinear": TARGETS["sampler"].tolerance,
    "VolumetricGridSamplerBilinear": TARGETS["sampler3d"].tolerance,
}
