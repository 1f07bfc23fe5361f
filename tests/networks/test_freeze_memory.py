"""The memory that a frozen network needs, keeps and hands out."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from support.freezing import Swish, conv

from thnn_cy import nn


def traced_memory(net, inputs):
    """The bytes in use after the calls, at their peak, and after `clearState`."""
    frozen = net.freeze()
    tracemalloc.start()
    try:
        for x in inputs:
            frozen.forward(x)
        held, peak = tracemalloc.get_traced_memory()
        frozen.clearState()
        gc.collect()
        return held, peak, tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_memory_is_that_of_the_values_alive_at_once():
    layers, x = [conv(8, 8) for _ in range(20)], np.ones((1, 8, 300, 300), np.float32)
    start = node = nn.Identity()()
    for layer in layers:
        node = layer(node)
    for net in nn.Sequential(*layers), nn.gModule([start], [node]):
        _, peak, cleared = traced_memory(net, [x])
        assert peak < 4 * x.nbytes
        assert cleared < x.nbytes / 4
    growing = [x[:, :, :height].copy() for height in range(280, 301, 5)]
    assert traced_memory(net, growing)[0] < 4 * x.nbytes


@pytest.mark.parametrize("last", [lambda: conv(16, 1), lambda: nn.Narrow(1, 3), nn.Identity])
def test_an_output_holds_only_its_own_memory(last):
    output = nn.Sequential(conv(4, 16), last()).freeze().forward(np.ones((1, 4, 9, 9), np.float32))
    assert output.flags.owndata


def test_a_users_layer_keeps_no_activation():
    seen = []

    class Watched(Swish):
        def updateOutput(self, input):
            assert not any(reference() is not None for reference in seen)
            output = super().updateOutput(input)
            seen.append(weakref.ref(self._saved))
            return output

    frozen = nn.Sequential(Watched(), nn.Tanh(), Watched()).freeze()
    frozen.forward(np.ones(3))
    assert [reference() for reference in seen] == [None, None]
