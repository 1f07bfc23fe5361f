"""Makes shuffles of channels or of pixels leave the channels last for the layers that follow.

A shuffle ends in a reshape that has to copy, and such a copy is in C order.
"""

import itertools
import operator

from ..convolving import FEWEST_IN_LANES
from ..operators.convolution import Convolution, TransposedConvolution
from ..operators.elementwise import Elementwise
from ..operators.indexing import Pad
from ..operators.norms import Normalize
from ..operators.pooling import Pool
from ..operators.rearranging import Concatenate, Reshape, Slice, Transpose
from ..operators.sampling import Resample
from ..values import Graph, Value
from ..views import channels_last
from .rewriting import substitute

KEEP_ORDER = Slice, Concatenate, Elementwise, Pad, Normalize, Pool, Resample


def read_by_layers(graph: Graph) -> set[Value]:
    """The values that reach a convolution in the order that they have."""
    found = set[Value]()
    for node in reversed(graph.nodes()):
        if isinstance(node.operator, Convolution | TransposedConvolution):
            found.update(node.inputs[::2])  # These are the image and any residual.
        elif node in found and isinstance(node.operator, KEEP_ORDER):
            found.update(node.inputs)
    return found


def with_channels_last(node: Value) -> Value | None:
    """A reshape as one to channels-last images, if whole axes merge into the channels."""
    (x,) = node.inputs
    sizes = list(itertools.accumulate(x.shape, operator.mul, initial=1))
    samples, channels = node.shape[:2]
    if channels < FEWEST_IN_LANES or not {samples, samples * channels} <= set(sizes):
        return None
    first, stop = sizes.index(samples), sizes.index(samples * channels)
    moved = Transpose((*range(first), *range(stop, x.ndim), *range(first, stop)))(x)
    pixels = Reshape(tuple(node.shape[axis] for axis in channels_last(node.ndim)))(moved)
    return Transpose((0, node.ndim - 1, *range(1, node.ndim - 1)))(pixels)


def shuffle_channels_last(graph: Graph) -> Graph:
    wanted = read_by_layers(graph)
    shuffles = {
        node: with_channels_last(node)
        for node in graph.nodes()
        if node in wanted and node.ndim > 2 and node.size
        if isinstance(node.operator, Reshape) and isinstance(node.inputs[0].operator, Transpose)
    }
    return substitute(graph, {node: result for node, result in shuffles.items() if result})
