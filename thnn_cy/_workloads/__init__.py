"""The workloads that `thnn-cy scaling` and the benchmarks time."""

from . import convolution, pooling, sampler

FAMILIES = {
    family.name: family
    for family in (
        convolution.CONVOLUTION_3X3,
        convolution.OTHER_CONVOLUTION,
        convolution.VOLUME_CONVOLUTION,
        convolution.DOUBLE_CONVOLUTION,
        convolution.LOCAL,
        convolution.LOCAL_SEQUENCES,
        convolution.LOCAL_VOLUMES,
        pooling.MAX_POOLING,
        sampler.SAMPLER,
        sampler.VOLUME_SAMPLER,
        pooling.SUBSAMPLING,
    )
}
