"""Turns layers into the records that Torch7's own classes would write."""

from typing import Any

import numpy as np

from .. import nn
from ..nn._freezing import Frozen
from ..nn._poolings import Unpooling
from ..nn._record import Record as Part
from .fields import GRADIENTS, to_torch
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
    result: Record = run(Recorder(is_double).value(net), ValueError)
    return result


class Recorder:
    def __init__(self, is_double: bool) -> None:
        self.dtype = np.float64 if is_double else np.float32
        self.type = "torch.DoubleTensor" if is_double else "torch.FloatTensor"
        self.records: dict[int, Record] = {}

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
        empty = ["output", "gradInput", *cls.buffers]
        empty += [name for name, of in GRADIENTS.items() if state.get(of) is not None]
        fields: dict[str, Any] = {"_type": self.type}
        fields |= {name: np.empty(0, self.dtype) for name in empty}
        for name, value in state.items():
            if value is not None:
                fields[name] = to_torch(cls, name, (yield from self.value(value)))
        if isinstance(part, Unpooling):  # OpenCV finds the pooling by this shared tensor.
            fields["indices"] = fields["pooling"]["indices"]
        return fields | graph_fields(steps, fields["modules"]) if steps else fields
