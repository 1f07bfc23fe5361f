"""freeze() keeps whatever a user's class does."""

import numpy as np
import pytest
from support.checks import assert_close
from support.freezing import conv, norm, opaque_paths

from thnn_cy import nn


class Scaling(nn.Sequential):
    def forward(self, input, scale=255):
        return super().forward(input / scale)


class Widening(nn.SpatialConvolution):
    def _scalars(self):
        return super()._scalars() | {"padW": 3}


class Unscaled(nn.SpatialBatchNormalization):
    eps = property(lambda self: 1 + len(self.running_var), lambda self, value: None)


class Private(nn.Module):
    def __init__(self):
        self._gain = 3

    def updateOutput(self, input):
        return input * getattr(self, "_gain", 1)


def patched():
    layer = nn.ReLU()
    layer.updateOutput = np.abs
    return nn.Sequential(conv(), layer)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Scaling(conv(), nn.ReLU()),
        lambda: nn.Sequential(Widening(4, 4, 3, 3), Unscaled(4)),
        Private,
        patched,
    ],
)
def test_what_a_subclass_redefines_is_kept(make, rng):
    net, x = make().evaluate(), rng.standard_normal((2, 4, 5, 6), np.float32)
    assert_close(net.freeze().forward(x), net.forward(x))


def test_a_subclass_s_forward_keeps_its_arguments():
    assert Scaling().freeze().forward(np.ones(1), scale=4) == 0.25


def test_a_subclass_that_only_builds_layers_is_fused():
    class Block(nn.Sequential):
        def __init__(self):
            super().__init__(conv(), norm(), nn.ReLU())

    assert opaque_paths(Block().freeze()) == []


@pytest.mark.parametrize("inplace", [False, True])
def test_a_users_layer_may_read_the_output_of_another(inplace, rng):
    class Skip(nn.Module):
        def __init__(self, source):
            self.source = source

        def updateOutput(self, input):
            return input + self.source.output

    first, x = conv(), rng.standard_normal((2, 4, 5, 6), np.float32)
    net = nn.Sequential(first, nn.ReLU(inplace), conv(), Skip(first))
    assert_close(net.freeze().forward(x), net.forward(x))
