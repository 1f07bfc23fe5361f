"""Functions from graph to graph. Each keeps the results, up to rounding.

That includes the sign of a zero. And where the plain graph overflows on the way to a result, or
multiplies an infinity by 0, the optimised one may give the limit.
"""

from collections.abc import Sequence

from ..operators.scan import Scan
from ..values import Graph, changed
from .activations import recognise_activations
from .branches import merge_branches
from .chaining import chain_layers
from .epilogues import fuse_epilogues
from .expressions import fuse_expressions
from .linearity import use_linearity
from .modulation import modulate_normalisations
from .normalisations import recognise_normalisations, reduce_squares
from .one_hots import look_up_one_hots
from .outputs import enlarge_planar_outputs
from .padding import fold_padding
from .rewriting import Pass, substitute
from .shuffles import shuffle_channels_last
from .siblings import merge_siblings
from .simplifying import merge_duplicates, nest_concatenations, simplify

__all__ = ["PASSES", "Pass", "optimise"]

PASSES: tuple[Pass, ...] = (
    simplify,
    merge_duplicates,
    recognise_activations,
    recognise_normalisations,
    reduce_squares,
    modulate_normalisations,
    fold_padding,
    merge_branches,
    nest_concatenations,
    fuse_epilogues,
    merge_siblings,
    use_linearity,
    shuffle_channels_last,
    enlarge_planar_outputs,
    chain_layers,
    look_up_one_hots,
    fuse_expressions,
)


def optimise(graph: Graph, passes: Sequence[Pass] = PASSES) -> Graph:
    """The body of a loop goes through the same passes."""
    for apply in passes:
        graph = apply(graph)
    loops = {
        node: node.remade(changed(scan, body=optimise(scan.body, passes)), node.inputs)
        for node in graph.nodes()
        if isinstance(scan := node.operator, Scan)
    }
    return substitute(graph, loops)
