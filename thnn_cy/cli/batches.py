"""Finds a sample that a network has taken for a batch.

A View makes a batch of whatever elements are left over. So a picture that has too many planes or
pixels raises no error, and gives a row of nonsense for each piece.
"""

from contextlib import suppress
from math import prod
from typing import TYPE_CHECKING, Any

from ..graph.views import Array, Shape
from . import common

if TYPE_CHECKING:
    from ..nn import Module


def cuts_samples(size: Shape, before: Shape, after: Shape, is_transposed: bool) -> bool:
    """Whether reshaping to `size` made a longer batch out of elements that were left over."""
    has_free_batch = len(after) > 1 and after[1:] == (size[1:] if size[0] == -1 else size)
    if not has_free_batch or len(before) < 2 or after[0] <= before[0] or after == before[1:]:
        return False
    # Networks do mean to cut an axis of features into rows, one for each step, box or pixel. The
    # last axis of a batch of pictures is their width, unless a Transpose has moved the planes.
    ends_in_features = len(before) < 4 or is_transposed
    return not (ends_in_features and before[-1] % prod(after[1:]) == 0)


def check(net: "Module", input: Array, outputs: list[Array], advice: str) -> None:
    """Raises if an output has a row for each piece of a sample that was cut up."""
    from .. import nn

    counts = {len(output) for output in outputs if output.ndim > 1} - {1, *input.shape[:1]}
    layers = net.listModules()
    views = [layer for layer in layers if isinstance(layer, nn.View | nn.Reshape)]
    if not counts or not views:
        return
    is_transposed = any(isinstance(layer, nn.Transpose) for layer in layers)
    cuts = []

    def note(view: Any, before: Any, after: Any, seconds: float) -> None:
        if cuts_samples(tuple(view.size), before.shape, after.shape, is_transposed):
            shapes = f"{common.outline(before)} for a batch of {len(after)}"
            cuts.append((len(after), f"{view.describe()} takes {shapes}; {advice}"))

    # A frozen network does not show its layers' shapes, so the plain one runs.
    # Layers that follow those which --layer has chosen may fail, and do not matter.
    with common.watching(views, note), suppress(*common.REFUSALS):
        net.forward(input.copy())
    for count, message in cuts:
        if count in counts:
            raise ValueError(message)
