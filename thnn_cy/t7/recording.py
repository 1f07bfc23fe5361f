"""Turns layers into the records that Torch7's own classes would write."""

from typing import Any

import numpy as np

from .. import nn
from ..nn._frozen import Frozen
from ..nn._module import GRADIENTS
from ..nn._part import Part
from ..nn._poolings import Unpooling
from ..nn._storage import zeros_alike
from . import torch_rnn
from .attributes import LISTING, holds_layers, listing
from .blanks import blanks
from .extensions import IGNORED, own_name
from .fields import to_torch
from .graphs import graph_fields
from .nesting import Step, run
from .registry import is_built_in, name_of
from .values import Record

# Torch7 rewrites the fields of older versions as it loads them.
VERSIONS = {
    "nn.BatchNormalization": 2,
    "nn.SpatialBatchNormalization": 2,
    "nn.VolumetricMaxPooling": 2,
    "nn.VolumetricDilatedMaxPooling": 2,
    "nn.GradientReversal": 2,
    "nn.LookupTable": 4,
}


def record(net: nn.Module) -> Record:
    return Recorder(net).record


class Recorder:
    """Makes a network's `record`, and lists in `parts` every layer that went into it."""

    def __init__(self, net: nn.Module) -> None:
        is_double = any(
            array.dtype == np.float64
            for part, name, array in net._arrays()
            if name in part.fields or name in GRADIENTS.values()
        )
        self.dtype = np.float64 if is_double else np.float32
        self.records: dict[int, Record] = {}
        self.parts: list[Part] = []
        self.record: Record = run(self.value(net), ValueError)
        self.add_gradients()

    def add_gradients(self) -> None:
        """Gives zeros to the parameters that have no gradient, since Torch7 never resizes one."""
        missing = [
            (record.fields, gradient, record[name])
            for record in self.records.values()
            for gradient, name in GRADIENTS.items()
            if isinstance(record.fields.get(name), np.ndarray)
            if getattr(record.fields.get(gradient), "shape", None) != record[name].shape
            if (record.name, name) != ("nn.IndexLinear", "weight")  # Its gradient is sparse there.
        ]
        made = zeros_alike([parameter for _, _, parameter in missing])
        for (fields, gradient, _), zeros in zip(missing, made, strict=True):
            fields[gradient] = zeros

    def value(self, value: Any) -> Step:
        if isinstance(value, list | tuple) and holds_layers(value):
            items = []
            for item in value:
                items.append((yield self.value(item)))
            return items
        if not isinstance(value, Part):
            return value
        if isinstance(value, Frozen):
            raise TypeError("a frozen network cannot be saved; save the one that it was made from")
        if id(value) not in self.records:
            self.parts.append(value)
            name = name_of(type(value))
            if name in IGNORED and is_built_in(type(value)) and IGNORED[name](value):
                name = own_name(name)
            record = self.records[id(value)] = Record(name, version=VERSIONS.get(name, 1))
            record.fields = yield self.fields(value)
        return self.records[id(value)]

    def fields(self, part: Part) -> Step:
        cls = type(part)
        state = {name: getattr(part, name, None) for name in cls.fields if name not in GRADIENTS}
        state |= part.__getstate__()
        state.pop("algorithm", None)  # How to compute is a choice for each machine.
        steps = state.pop("steps") if isinstance(part, nn.gModule) else None
        fields: dict[str, Any] = {LISTING: kinds} if (kinds := listing(cls, state)) else {}
        for name, value in blanks(part, self.dtype).items():
            fields[name] = yield from self.value(value)
        for name, value in state.items():
            if value is not None:
                fields[name] = to_torch(cls, name, (yield from self.value(value)))
        if isinstance(part, Unpooling):  # OpenCV finds the pooling by this shared tensor.
            fields["indices"] = fields["pooling"]["indices"]
        if isinstance(part, nn.Inception | nn.MapTable) and part.modules:
            fields["module"] = fields["modules"][0]
        if cls is nn.LanguageModel:
            return torch_rnn.model_to_file(fields)
        if cls is nn.TemporalAdapter:
            return torch_rnn.adapter_to_file(fields)
        return fields | graph_fields(steps, fields["modules"]) if steps else fields
