"""Joins layers into chains, where the banded engine expects that to be faster.

A chain saves writing and reading the images between its layers, and its first layer can absorb a
gate, an upsampling and a padding. It costs the rows that neighbouring threads both compute.
A layer of the general engine stays alone, but it too can absorb an upsampling and a padding.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..convolving import COPIED_BYTE, fastest_route, usual_order
from ..native import engine, is_real
from ..operators.chain import Chain, Entry, Link, layer_of
from ..operators.convolution import Convolution
from ..operators.elementwise import Elementwise
from ..operators.indexing import Pad
from ..operators.pooling import Pool
from ..operators.sampling import Resample
from ..values import Graph, Value
from .rewriting import Readers, substitute

LARGEST_POOL = 9  # With more taps, the pooling engine gains more by taking one axis at a time.


class Candidate(NamedTuple):
    """A node that the banded engine should run."""

    node: Value
    entry: Entry
    sources: tuple[Value, ...]  # The image and any gate, before the entry acts on them.
    kept: Any  # The engine's layer.


def is_layer(node: Value) -> bool:
    """Whether the engines can keep a plan for the node."""
    link = node.operator
    if not (isinstance(link, Link) and is_real(node.dtype) and node.size and node.inputs[0].size):
        return False
    if isinstance(link, Pool):
        return link.kind == "max" and math.prod(w.kernel for w in link.windows) <= LARGEST_POOL
    return node.inputs[1].is_constant


def is_link(node: Value) -> bool:
    link, x = node.operator, node.inputs[0]
    assert isinstance(link, Link)
    if isinstance(link, Pool):
        return True
    return not fastest_route(link.layer(node.inputs[1]), x, node, usual_order(x)).orders


def repeats_of(node: Value) -> tuple[int, ...]:
    """How often a resampling repeats each position of each spatial axis, if that is all it does."""
    assert isinstance(node.operator, Resample)
    (x,) = node.inputs
    repeats = [1] * x.ndim
    for axis, indices, weights in node.operator.taps:
        count = len(indices) // x.shape[axis]
        repeated = np.arange(x.shape[axis]).repeat(count)
        if axis < 2 or weights is not None or repeats[axis] > 1:
            return ()
        if not np.array_equal(indices[:, 0], repeated):
            return ()
        repeats[axis] = count
    return tuple(repeats[2:])


def find_entry(node: Value, readers: Readers, gates: bool) -> tuple[Entry, tuple[Value, ...]]:
    """What a convolution can absorb of the nodes before it, and the values that it then reads."""
    link, x, entry = node.operator, node.inputs[0], Entry()
    if not isinstance(link, Convolution):
        return entry, (x,)
    pad = x.operator
    if (
        isinstance(pad, Pad)
        and readers[x] == 1
        and pad.mode in ("reflect", "edge")
        and pad.widths[:2] == ((0, 0), (0, 0))
        and not any(window.pad or window.pad_end for window in link.windows)
    ):
        entry, x = Entry(widths=pad.widths[2:], mode=pad.mode), x.inputs[0]
    if isinstance(x.operator, Resample) and readers[x] == 1 and (repeats := repeats_of(x)):
        entry, x = entry._replace(upsampling=repeats), x.inputs[0]
    if gates and x.operator == Elementwise("multiply") and readers[x] == 1:
        for image, gate in (x.inputs, x.inputs[::-1]):
            if image.shape == x.shape and gate.shape == x.shape[:2] + (1,) * (x.ndim - 2):
                return entry._replace(gated=True), (image, gate)
    return entry, (x,)


def entered(node: Value, readers: Readers) -> Value | None:
    """A layer of the general engine with the entry that it can absorb, if that saves time."""
    link, copy = node.operator, node.inputs[0]
    entry, (x,) = find_entry(node, readers, gates=False)
    if entry == Entry():
        return None
    assert isinstance(link, Convolution)
    layer = link.layer(node.inputs[1])
    apart = fastest_route(layer, copy, node, usual_order(copy)).time
    together = fastest_route(entry.absorbed_by(layer), x, node, usual_order(x)).time
    if together > apart + copy.size * copy.dtype.itemsize * COPIED_BYTE:
        return None
    return node.remade(Chain((link,), entry, banded=False), (x, *node.inputs[1:]))


def find_runs(links: list[Value], readers: Readers) -> list[list[Candidate]]:
    """The longest sequences of nodes in which each can follow the one before it in a chain."""
    runs: dict[Value, list[Candidate]] = {}  # By their last nodes.
    for node in links:
        x, link = node.inputs[0], node.operator
        assert isinstance(link, Link)
        entry, sources = find_entry(node, readers, gates=True)
        kept = entry.absorbed_by(layer_of(link, x, node.inputs[1:])).banded()
        has_residual = len(x.inputs) > 2
        follows = x in runs and readers[x] == 1 and not has_residual
        runs[node] = runs.pop(x) if follows and kept.can_follow(runs[x][-1].kept) else []
        runs[node].append(Candidate(node, entry, sources, kept))
    return list(runs.values())


def cut_run(run: list[Candidate]) -> Iterator[list[Candidate]]:
    """Cuts a run into the chains whose estimated times have the least sum."""
    banded, layers = engine("banded", run[0].node.dtype), [link.kept for link in run]
    best = [(0.0, 0)]  # For each prefix of the run: its cycles, and where its last chain starts.
    for stop in range(1, len(run) + 1):
        options = []
        for start in range(max(stop - banded.LONGEST_CHAIN, 0), stop):
            cycles = banded.chain_cycles(layers[start:stop], run[start].sources[0].shape)
            options.append((best[start][0] + cycles, start))
        best.append(min(options))
    stop = len(run)
    while stop:
        yield run[best[stop][1] : stop]
        stop = best[stop][1]


def joined(chain: list[Candidate]) -> Value:
    """The node that takes the place of the chain's last."""
    links: Any = tuple(link.node.operator for link in chain)
    operands = (value for link in chain for value in link.node.inputs[1:])
    return chain[-1].node.remade(Chain(links, chain[0].entry), (*chain[0].sources, *operands))


def chain_layers(graph: Graph) -> Graph:
    """It comes after the passes that fill epilogues, since a chain takes no more of those."""
    readers, links, replacements = graph.readers, [], {}
    for node in filter(is_layer, graph.nodes()):
        if is_link(node):
            links.append(node)
        elif replacement := entered(node, readers):
            replacements[node] = replacement
    # The cuts depend on the thread count. A layer that they leave alone becomes a chain too, since
    # it might otherwise go to another engine, which rounds differently.
    runs = [run for run in find_runs(links, readers) if len(run) > 1 or run[0].entry != Entry()]
    chains = [chain for run in runs for chain in cut_run(run)]
    return substitute(graph, replacements | {chain[-1].node: joined(chain) for chain in chains})
