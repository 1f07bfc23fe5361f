"""Turns layers into the records that Torch7's own classes would write."""

from typing import Any

import numpy as np

from .. import nn
from ..nn._freezing import Frozen
from ..nn._module import GRADIENTS
from ..nn._part import Part
from ..nn._poolings import Unpooling
from .blanks import Real, blanks
from .fields import to_torch
from .graphs import graph_fields
from .nesting import Step, run
from .registry import name_of
from .values import Record

# Torch7 rewrites the fields of older versions as it loads them.
VERSIONS = {
    "nn.BatchNormalization": 2,
    "nn.SpatialBatchNormalization": 2,
    "nn.VolumetricMaxPooling": 2,
    "nn.VolumetricDilatedMaxPooling": 2,
    "nn.LookupTable": 4,
}


def record(net: nn.Module) -> Record:
    is_double = any(array.dtype == np.float64 for _, _, array in net._arrays())
    result: Record = run(Recorder(np.float64 if is_double else np.float32).value(net), ValueError)
    return result


class Recorder:
    def __init__(self, dtype: Real) -> None:
        self.dtype = dtype
        self.records: dict[int, Record] = {}
        self.parts: list[Part] = []  # Held, so that no other takes one's id.

    def value(self, value: Any) -> Step:
        if isinstance(value, list | tuple) and any(isinstance(item, Part) for item in value):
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
            record = self.records[id(value)] = Record(name, version=VERSIONS.get(name, 1))
            record.fields = yield self.fields(value)
        return self.records[id(value)]

    def fields(self, part: Part) -> Step:
        cls = type(part)
        state = {name: getattr(part, name, None) for name in cls.fields if name not in GRADIENTS}
        state |= part.__getstate__()
        state.pop("algorithm", None)  # How to compute is a choice for each machine.
        steps = state.pop("steps") if isinstance(part, nn.gModule) else None
        fields = {}
        for name, value in blanks(part, self.dtype).items():
            fields[name] = yield from self.value(value)
        for name, value in state.items():
            if value is not None:
                fields[name] = to_torch(cls, name, (yield from self.value(value)))
        if isinstance(part, Unpooling):  # OpenCV finds the pooling by this shared tensor.
            fields["indices"] = fields["pooling"]["indices"]
        if isinstance(part, nn.Inception | nn.MapTable) and part.modules:
            fields["module"] = fields["modules"][0]
        return fields | graph_fields(steps, fields["modules"]) if steps else fields
