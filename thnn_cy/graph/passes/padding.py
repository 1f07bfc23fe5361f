"""Moves a padding with zeros into the convolution that reads it."""

from ..operators.convolution import Convolution
from ..operators.indexing import Pad
from ..values import Graph, Value, changed
from .rewriting import Readers, rewrite


def fold(node: Value, _: Readers) -> Value | None:
    match node.operator, node.inputs[0]:
        case Convolution() as convolution, Value(Pad(widths, "constant", 0), (x,)) if (
            widths[:2] == ((0, 0), (0, 0)) and x.size
        ):
            windows = tuple(
                window._replace(pad=window.pad + before, pad_end=window.pad_end + after)
                for window, (before, after) in zip(convolution.windows, widths[2:], strict=True)
            )
            return changed(convolution, windows=windows)(x, *node.inputs[1:])
    return None


def fold_padding(graph: Graph) -> Graph:
    return rewrite(graph, fold)
