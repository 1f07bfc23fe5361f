"""Changes an image's order before it is enlarged into an output, as a segmentation's scores are.

An output is in C order, and the small image takes far less time to transpose than the large one.
"""

from ..operators.elementwise import Cast, Elementwise
from ..operators.rearranging import Reshape
from ..operators.reductions import Softmax
from ..operators.sampling import Resample
from ..values import Graph, Value, changed
from .rewriting import substitute
from .shuffles import read_by_layers

GROWTH = 4  # The least that is worth it.
# These keep their input's size, so an image that is not in C order is transposed in full.
KEEP_SIZE = Elementwise, Cast, Softmax, Reshape


def enlarge_planar_outputs(graph: Graph) -> Graph:
    """An image that a convolution reads too is left with its channels last."""
    wanted, enlarging = set(graph.outputs), dict[Value, Value]()
    for node in reversed(graph.nodes()):
        if node not in wanted:
            continue
        if isinstance(node.operator, KEEP_SIZE):
            wanted.update(node.inputs)
        elif isinstance(node.operator, Resample) and node.size >= GROWTH * node.inputs[0].size:
            enlarging[node] = node.remade(changed(node.operator, planar=True), node.inputs)
    for_layers = read_by_layers(graph) if enlarging else ()
    return substitute(graph, {old: new for old, new in enlarging.items() if old not in for_layers})
