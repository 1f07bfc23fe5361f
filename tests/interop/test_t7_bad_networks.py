"""A well-formed file that holds a hostile or damaged network is refused."""

from contextlib import suppress

import numpy as np
import pytest
from support.t7_records import FILES, chain, layer

from thnn_cy import t7
from thnn_cy.t7.building import build
from thnn_cy.t7.values import walk


def nested(depth, width):
    net = layer("Tanh")
    for _ in range(depth):
        net = chain(*[net] * width)
    return net


def looped():
    net = chain()
    net["modules"].append(chain(net))
    return net


def wide():
    modules = [layer("Tanh")] * 2000
    return chain(*(layer("Sequential", modules=modules) for _ in range(2000)))


def doubling():
    nodes = [t7.Record("nngraph.Node", {"data": {"id": 0}})]
    for _ in range(60):
        nodes.append(t7.Record("nngraph.Node", {"data": {"mapindex": [nodes[-1]["data"]] * 2}}))
    return layer("gModule", forwardnodes=nodes, outnode=nodes[-1])


HOSTILE = {
    "gModule.*far more data": doubling,
    "contains itself": looped,
    "more than 100 deep": lambda: nested(3000, 1),
    "more than 1,000,000 layers": lambda: nested(60, 2),
    "far more data": wide,
    "far more data than": lambda: layer("Linear", weight=np.broadcast_to(1.0, (10**6, 10**6))),
    "weight is a str": lambda: layer("Linear", weight="heavy"),
    "weight is missing": lambda: layer("Linear"),
    "weight holds int64": lambda: layer("Linear", weight=np.ones((2, 2), np.int64)),
    "do not fit": lambda: layer("Linear", weight=np.ones(2)),
    "kW is a list": lambda: layer("TemporalMaxPooling", kW=[1], dW=1),
    "kW is nan": lambda: layer("TemporalMaxPooling", kW=np.nan, dW=1),
    "dW is missing": lambda: layer("TemporalMaxPooling", kW=1),
    "counts from 1": lambda: layer("JoinTable", dimension=0),
    "modules holds 3": lambda: chain(3),
    "modules is missing": lambda: layer("Sequential"),
    "expected a max pooling": lambda: layer("SpatialMaxUnpooling", pooling=layer("Tanh")),
    "node 0 has no data": lambda: layer("gModule", forwardnodes=[1]),
}


@pytest.mark.parametrize("message", HOSTILE)
def test_a_hostile_network_is_refused(message, loaded):
    with pytest.raises(t7.FormatError, match=rf"file\.t7: .*{message}"):
        loaded(HOSTILE[message]())


def test_fields_cannot_hide_methods(loaded):
    names = [
        "forward",
        "updateOutput",
        "describe",
        "modules",
        "weight",
        "_run",
        "__class__",
        "__dict__",
        "fields",
    ]
    net = loaded(layer("Abs", **dict.fromkeys(names, "x")))
    assert net.forward(np.array([-1.0])) == 1


@pytest.mark.parametrize("name", ["legacy_fields", "graph_lstm", "gpu_groups", "table_ops"])
def test_a_network_with_a_mutated_field_is_built_or_refused(name, rng):
    contents = t7.load(FILES / f"{name}.t7")
    tables = [table for table in walk(contents) if isinstance(table, dict) and table]
    values = [None, 0, -1, 2**40, 0.5, np.inf, "x", True, [], [[]], {}, np.ones(3), np.empty(0)]
    values += [contents, tables[0]]
    for _ in range(300):
        table = tables[rng.integers(len(tables))]
        key = list(table)[rng.integers(len(table))]
        before, table[key] = table[key], values[rng.integers(len(values))]
        with suppress(t7.FormatError):
            repr(build(contents, 0))
        table[key] = before
