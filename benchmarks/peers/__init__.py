"""The peers: one module per library, each run in a process that never imports thnn_cy.

A module has `contenders(operator, pass_, values, threads)`, where `values` holds the arguments
under THNN's names. It returns each of the library's ways to do that pass, by name. Whatever it
does before it returns, such as changing layouts and packing weights, is not timed.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Values = Mapping[str, Any]
# The first few of our results, in our order, or any of them by name.
Results = Sequence[Array] | Mapping[str, Array]


class Contender(NamedTuple):
    """`call` is timed; `results` turns what it returns into arrays in THNN's layout."""

    call: Callable[[], Any]
    results: Callable[[Any], Results]


def libraries(operator: str, pass_: str, input: Array) -> list[str]:
    """The modules that have contenders for a pass."""
    names = ["pytorch"]
    if pass_ == "forward" and input.dtype == np.float32:
        if operator == "SpatialConvolutionMM":
            names += ["onnxruntime", "ncnn"]
        if operator == "VolumetricConvolutionMM":
            names += ["openvino"]
        if operator == "SpatialGridSamplerBilinear" and input.shape[1] <= 4:
            names += ["opencv"]
    return names
