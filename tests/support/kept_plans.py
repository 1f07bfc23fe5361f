"""What the tests of the engines' kept plans share: the layouts of `Layout`, gaps included."""

import importlib

import numpy as np

from support.checks import guarded
from thnn_cy._core.invoke import latest_report

GAP = 12345.0
ARRANGEMENTS = ("planar", "planar with gaps", "channels-last", "channels-last with gaps")


def engine(name, dtype):
    """The engine's module for this dtype."""
    package = "_float" if dtype == np.float32 else "_double"
    return importlib.import_module(f"thnn_cy.{package}.{name}")


def latest_algorithm():
    """The algorithm of the latest call or run, which must not have fallen back."""
    algorithm, fell_back = latest_report()
    assert not fell_back
    return algorithm


class Arranged:
    """`array` holds an (N, C, *axes) array's values as some of the channels of `whole`."""

    def __init__(self, values, arrangement):
        first, gaps = (1, 3) if "gaps" in arrangement else (0, 0)
        batch, channels, *axes = values.shape
        if "last" in arrangement:
            memory = guarded(np.full((batch, *axes, channels + gaps), GAP), values.dtype)
            self.whole = np.moveaxis(memory, -1, 1)
        else:
            self.whole = guarded(np.full((batch, channels + gaps, *axes), GAP), values.dtype)
        self.channels = range(first, first + channels)
        self.array = self.whole[:, first : first + channels]
        self.array[...] = values

    def result(self):
        """The values, having checked that nothing wrote to the gaps."""
        assert (np.delete(self.whole, self.channels, axis=1) == GAP).all()
        return self.array
