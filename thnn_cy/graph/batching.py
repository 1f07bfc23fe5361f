"""Lets a large batch go through a graph a few samples at a time, so that its values stay in cache.

That needs a graph in which no sample meets another. Each of its variables then holds the samples
one after another along its first axis, whose length is a multiple of the batch.
"""

from .operators.chain import Chain
from .operators.convolution import Convolution, TransposedConvolution
from .operators.elementwise import Cast, Elementwise
from .operators.expression import Expression
from .operators.grid_sampling import GridSample
from .operators.indexing import Pad
from .operators.matmul import Matmul
from .operators.norms import LocalResponse, Normalize
from .operators.pooling import Pool
from .operators.rearranging import Broadcast, Concatenate, Reshape, Slice, Transpose
from .operators.reductions import ArgMax, Reduce, Softmax
from .operators.sampling import Resample
from .values import Graph, Type, Value, changed

LARGEST_CACHED = 4 << 20  # The bytes of a value that leave room in L3 for its neighbours.


def operands_by_sample(node: Value) -> tuple[Value, ...] | None:
    """The node's inputs other than its weights, or None if it may work along the first axis."""
    match node.operator, node.inputs:
        case Convolution() | TransposedConvolution(), (x, weight, *residual):
            return (x, *residual) if weight.is_constant else None
        case Matmul(), (x, weight, *residual) if node.ndim == 2:
            return (x, *residual) if weight.is_constant else None
        case Chain() as chain, inputs:
            *_, (_, last) = chain.with_operands(inputs)
            return *inputs[: 1 + chain.entry.gated], *last[1:]
        case Reduce(axes=axes) | Normalize(axes=axes), _:
            apart = 0 not in axes and node.ndim > 1
        case ArgMax(axis=axis) | Softmax(axis=axis) | Slice(axis=axis) | Concatenate(axis=axis), _:
            apart = axis > 0
        case Transpose(axes=axes), _:
            apart = axes[0] == 0
        case Pad(widths=widths), _:
            apart = not any(widths[0])
        case Resample(taps=taps), _:
            apart = all(each.axis > 0 for each in taps)
        case operator, _:
            windowed = isinstance(operator, Pool | LocalResponse | GridSample | Matmul)
            apart = windowed or isinstance(operator, Elementwise | Cast | Expression | Broadcast)
    return node.inputs if apart else None


def keeps_samples_apart(node: Value, batch: int) -> bool:
    if not node.ndim or not node.size or node.shape[0] % batch:
        return False
    if isinstance(node.operator, Reshape):
        return True
    operands = operands_by_sample(node)
    return operands is not None and all(
        (x.ndim, x.shape[:1]) == (node.ndim, node.shape[:1])
        if not x.is_constant
        else x.ndim < node.ndim or x.shape[0] == 1
        for x in operands
    )


def batch_of(graph: Graph) -> int:
    """The number of samples, which is 1 unless they can go through the graph apart."""
    lengths = {x.shape[0] if x.ndim else 1 for x in graph.inputs}
    batch = lengths.pop() if len(lengths) == 1 else 1
    if batch < 2 or not graph.nodes() or any(y.is_constant for y in graph.outputs):
        return 1
    return batch if all(keeps_samples_apart(node, batch) for node in graph.nodes()) else 1


def samples_at_once(graph: Graph, batch: int) -> int:
    """Few enough to stay in cache, yet so many that their values outweigh the weights.

    Algorithms follow the shapes, so the thread count must have no say in this. It decides where
    chains are cut, and so a value that passes from one chain to the next does not count.
    """
    if batch == 1:
        return 1
    chains = {node for node in graph.nodes() if isinstance(node.operator, Chain)}
    cuts = {x for node in chains if (x := node.inputs[0]) in chains and graph.readers[x] == 1}
    sizes = [x.size * x.dtype.itemsize // batch for x in {*graph.inputs, *graph.nodes()} - cuts]
    weights = sum(x.size * x.dtype.itemsize for x in graph.readers if x.is_constant)
    most = max(LARGEST_CACHED // max(sizes), weights // sum(sizes), 1)
    return -(-batch // -(-batch // most))  # This makes the shares about equal.


def for_samples(graph: Graph, count: int, batch: int) -> Graph:
    """The graph for `count` of its samples."""
    if count == batch:
        return graph
    smaller: dict[Value, Value] = {}
    for value in (*graph.inputs, *graph.nodes()):
        operator, shape = value.operator, (value.shape[0] // batch * count, *value.shape[1:])
        if isinstance(operator, Reshape | Broadcast):
            operator = changed(operator, shape=shape)
        elif isinstance(operator, Expression):
            operator = changed(operator, result=Type(shape, value.dtype))
        inputs = tuple(smaller.get(x, x) for x in value.inputs)
        smaller[value] = Value(operator, inputs, shape, value.dtype, value.label)
    return Graph(tuple(smaller[x] for x in graph.inputs), tuple(smaller[y] for y in graph.outputs))
