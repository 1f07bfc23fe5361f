"""Converts torch-rnn's two containers between their records and our layers' fields.

Both keep their layers in a Sequential called `net`. Before each pass they resize pairs of Views in
it, which merge the batch and time axes and part them again. Here each pair is a TemporalAdapter.
"""

import copy
from typing import Any

import numpy as np

from .fields import Budget
from .values import FormatError, Record, Storage

Fields = dict[Any, Any]
ADAPTER, MODEL = "nn.TemporalAdapter", "nn.LanguageModel"
VIEW_FIELDS = "size", "numElements", "numInputDims"
ADAPTER_FIELDS = "modules", "net", "view_in", "view_out"
BLANK_FIELDS = "_type", "output", "gradInput", "train"


def without(fields: Fields, names: tuple[str, ...]) -> Fields:
    return {name: value for name, value in fields.items() if name not in names}


def chain(layers: list[Any]) -> Record:
    return Record("nn.Sequential", {"modules": layers})


def layers_of(fields: Fields, budget: Budget) -> list[Any]:
    net = fields.get("net")
    if not isinstance(net, Record) or net.name != "nn.Sequential":
        raise FormatError("net is not a Sequential")
    return budget.items(net.fields.get("modules"), "net")


def adapter_from_file(fields: Fields, budget: Budget) -> Fields:
    if len(layers := layers_of(fields, budget)) != 3:
        raise FormatError("net is not one module between two Views")
    return without(fields, ADAPTER_FIELDS) | {"modules": layers[1:2]}


def model_from_file(fields: Fields, budget: Budget) -> Fields:
    def views(last: str, others: str) -> set[Record]:
        listed = [fields.get(last), *budget.items(fields.get(others, []), others)]
        return {view for view in listed if isinstance(view, Record)}

    merging, parting = views("view1", "bn_view_in"), views("view2", "bn_view_out")
    modules: list[Any] = []
    start = None  # Where the latest merging View is in `modules`, until its partner comes.
    for layer in layers_of(fields, budget):
        if isinstance(layer, Record) and start is None and layer in merging:
            merging.remove(layer)
            start = len(modules)
        elif isinstance(layer, Record) and start is not None and layer in parting:
            parting.remove(layer)
            view, *inner = modules[start:]
            net = chain([view, inner[0] if len(inner) == 1 else chain(inner), layer])
            own = {"net": net, "view_in": view, "view_out": layer}
            modules[start:] = [Record(ADAPTER, without(view.fields, VIEW_FIELDS) | own)]
            start = None
            continue
        modules.append(layer)
    if merging or parting or start is not None:
        raise FormatError("its Views do not lie in pairs in net, as torch-rnn's do")
    return fields | {"modules": modules}


def part_of(owner: Fields, name: str, **fields: Any) -> Record:
    """A record that only Torch7's class uses, in its owner's mode."""
    return Record(name, {field: copy.copy(owner[field]) for field in BLANK_FIELDS} | fields)


def adapter_to_file(fields: Fields) -> Fields:
    size = np.array([1, -1], np.int64).view(Storage)
    view_in, view_out = (
        part_of(fields, "nn.View", size=size.copy(), numElements=1, numInputDims=rank)
        for rank in (3, 2)
    )
    net = part_of(fields, "nn.Sequential", modules=[view_in, *fields["modules"], view_out])
    return without(fields, ("modules",)) | {"net": net, "view_in": view_in, "view_out": view_out}


def model_to_file(fields: Fields) -> Fields:
    """torch-rnn's scripts do not load the adapter's class, so each adapter is opened.

    Its first View keeps its other fields, such as a `name`.
    """
    layers, merging, parting = [], [], []
    for layer in fields["modules"]:
        if layer.name != ADAPTER or "net" not in layer:
            layers.append(layer)
            continue
        own = without(layer.fields, ADAPTER_FIELDS)
        merging.append(Record("nn.View", own | layer["view_in"].fields))
        parting.append(Record("nn.View", dict(layer["view_out"].fields)))
        layers += [merging[-1], *layer["net"]["modules"][1:-1], parting[-1]]
    tokens = fields["idx_to_token"]
    return without(fields, ("modules",)) | {
        "net": part_of(fields, "nn.Sequential", modules=layers),
        "rnns": [layer for layer in layers if "remember_states" in layer],
        "token_to_idx": {token: index for index, token in enumerate(tokens, 1)},
        "vocab_size": len(tokens),
        "view1": merging.pop() if merging else None,
        "view2": parting.pop() if parting else None,
        "bn_view_in": merging,
        "bn_view_out": parting,
    }
