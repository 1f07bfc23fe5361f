"""Converts between nngraph's linked nodes and a gModule's steps."""

from typing import Any

from .. import nn
from .fields import Budget, whole
from .values import FormatError, Key, Record


def read_steps(fields: dict[Any, Any], budget: Budget) -> tuple[list[Any], list[nn.Step]]:
    """The records of a gModule's layers, and its steps."""
    modules: list[Any] = []
    steps: list[nn.Step] = []
    positions: dict[int, int] = {}
    widths: list[int] = []  # Nodes without layers can list a value twice, over and over.
    for node in budget.items(fields.get("forwardnodes"), "forwardnodes"):
        data = node.fields.get("data") if isinstance(node, Record) else None
        if not isinstance(data, dict):
            raise FormatError(f"node {len(steps)} has no data")
        parents = [positions.get(id(parent), -1) for parent in numbered(data.get("mapindex"))]
        if -1 in parents:
            raise FormatError(f"node {len(steps)} comes before one of its parents")
        if steps and not parents:
            raise FormatError(f"node {len(steps)} has no parents and is not the input")
        select = whole(data["selectindex"], "selectindex") - 1 if "selectindex" in data else None
        if select is not None and (select < 0 or "module" in data):
            raise FormatError(f"node {len(steps)} is not a valid item of a split")
        width = 1 + sum(widths[parent] for parent in parents)
        budget.spend(budget.ITEM * len(parents) + width)
        widths.append(1 if "module" in data else width)
        positions[id(data)] = len(steps)
        steps.append(nn.Step(len(modules) if "module" in data else None, tuple(parents), select))
        if "module" in data:
            modules.append(data["module"])
    output = fields.get("outnode")
    if not isinstance(output, Record) or id(output.fields.get("data")) not in positions:
        raise FormatError("its output node is missing")
    return modules, steps[: positions[id(output["data"])] + 1]


def node_modules(forwardnodes: Any) -> list[Any]:
    """What a gModule's nodes hold as their layers, unchecked."""
    nodes = [node for node in numbered(forwardnodes) if isinstance(node, Record)]
    data = [node.fields.get("data") for node in nodes]
    return [own.get("module") for own in data if isinstance(own, dict)]


def numbered(table: Any) -> list[Any]:
    if not isinstance(table, dict):
        return table if isinstance(table, list) else []
    items: list[Any] = []
    while len(items) + 1 in table:
        items.append(table[len(items) + 1])
    return items


def indexed(items: list[Any]) -> dict[Any, Any]:
    """A Lua list that also maps each item to its position, as the graph package keeps them."""
    table: dict[Any, Any] = dict(enumerate(items, 1))
    return table | {item if isinstance(item, Record) else Key(item): i for i, item in table.items()}


def relayed(steps: list[nn.Step]) -> list[nn.Step]:
    """The same graph, with steps that only pass a value on where nngraph needs them.

    There, a node cannot have one parent twice, and one that is split can have no other reader.
    """
    read_whole = {parent for step in steps if step.select is None for parent in step.parents}
    result: list[nn.Step] = []
    places: list[int] = []
    splits: dict[int, int] = {}

    def relay(place: int) -> int:
        result.append(nn.Step(None, (place,)))
        return len(result) - 1

    for step in steps:
        parents: list[int] = []
        for parent in step.parents:
            place = places[parent]
            if step.select is not None and parent in read_whole:
                place = splits[parent] = splits.get(parent) or relay(place)
            parents.append(relay(place) if place in parents else place)
        places.append(len(result))
        result.append(step._replace(parents=tuple(parents)))
    return result


def graph_fields(steps: list[nn.Step], modules: list[Record]) -> dict[str, Any]:
    """nngraph's forward and backward graphs. Their nodes come in pairs that share their data."""
    steps = relayed(steps)
    data: list[dict[str, Any]] = []
    children: list[list[int]] = [[] for _ in steps]
    for position, (layer, parents, select) in enumerate(steps):
        for parent in parents:
            children[parent].append(position)
        data.append(
            {
                "module": None if layer is None else modules[layer],
                "selectindex": None if select is None else select + 1,
                "mapindex": indexed([data[parent] for parent in parents]),
                "forwardNodeId": position + 1,
                "annotations": {},
            }
        )
    forward, fg = graph(data, children)
    backward, bg = graph(data, [list(step.parents) for step in steps])
    return {
        "backwardnodes": backward[::-1],
        "forwardnodes": forward,
        "innode": forward[0],
        "outnode": backward[-1],
        "fg": fg,
        "bg": bg,
        "verbose": False,
    }


def graph(data: list[dict[str, Any]], links: list[list[int]]) -> tuple[list[Record], Record]:
    nodes = [
        Record("nngraph.Node", {"data": own, "id": i, "visited": False, "marked": False})
        for i, own in enumerate(data, 1)
    ]
    edges = []
    for node, targets in zip(nodes, links, strict=True):
        node.fields["children"] = indexed([nodes[target] for target in targets])
        edges += [Record("graph.Edge", {"from": node, "to": nodes[target]}) for target in targets]
    return nodes, Record("graph.Graph", {"nodes": indexed(nodes), "edges": indexed(edges)})
