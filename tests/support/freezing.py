"""Layers for the tests of freeze(), and which of them it leaves as they are."""

import numpy as np

from thnn_cy import nn


def conv(inputs=4, outputs=4):
    return nn.SpatialConvolution(inputs, outputs, 3, 3, 1, 1, 1, 1)


def norm(planes=4):
    return nn.SpatialBatchNormalization(planes)


class Swish(nn.Module):
    def updateOutput(self, input):
        self._saved = 1 / (1 + np.exp(-input))
        return input * self._saved


def opaque_paths(frozen):
    lines = [line.strip() for line in repr(frozen).splitlines() if line.endswith("(not compiled)")]
    return [line.partition(",")[0].removeprefix("layer ") for line in lines]
