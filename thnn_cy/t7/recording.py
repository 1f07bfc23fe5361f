"""Turns layers into the records that Torch7's own classes would write."""

from typing import Any

import numpy as np

from .. import nn
from ..nn._freezing import Frozen
from ..nn._layer import TableLayer
from ..nn._poolings import Unpooling
from ..nn._record import Record as Part
from .fields import GRADIENTS, to_torch
from .graphs import graph_fields
from .nesting import Step, run
from .registry import name_of
from .values import Record, Storage

# Torch7 rewrites the fields of older versions as it loads them.
VERSIONS = {
    "nn.BatchNormalization": 2,
    "nn.SpatialBatchNormalization": 2,
    "nn.VolumetricMaxPooling": 2,
    "nn.VolumetricDilatedMaxPooling": 2,
    "nn.LookupTable": 4,
}
# What Torch7's constructors make and its passes then fill, beside the classes' `buffers`.
TABLES = {
    "output": (
        nn.ConcatTable,
        nn.ParallelTable,
        nn.SplitTable,
        nn.NarrowTable,
        nn.FlattenTable,
        nn.ZipTable,
    ),
    "gradInput": (TableLayer, nn.ParallelTable),
    "input_map": (nn.FlattenTable,),
    "output_table": (nn.AuxiliaryLossTable,),
}
STORAGES = {
    "size": (nn.JoinTable, nn.Concat, nn.MixtureTable),
    "size2": (nn.MixtureTable,),
    "outputSize": (nn.Concat,),
    "totalOutputSize": (nn.Parallel,),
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
        fields = yield from self.blanks(part)
        for name, value in state.items():
            if value is not None:
                fields[name] = to_torch(cls, name, (yield from self.value(value)))
        if isinstance(part, Unpooling):  # OpenCV finds the pooling by this shared tensor.
            fields["indices"] = fields["pooling"]["indices"]
        if isinstance(part, nn.Inception | nn.MapTable) and part.modules:
            fields["module"] = fields["modules"][0]
        return fields | graph_fields(steps, fields["modules"]) if steps else fields

    def blanks(self, part: Part) -> Step:
        """The fields that hold no state, but without which Torch7 could not run the layer."""
        empty = ["output", "gradInput", *part.buffers]
        empty += [name for name, of in GRADIENTS.items() if getattr(part, of, None) is not None]
        fields: dict[str, Any] = {"_type": self.type}
        fields |= {name: np.empty(0, self.dtype) for name in empty}
        fields |= {name: [] for name, kinds in TABLES.items() if isinstance(part, kinds)}
        for name, kinds in STORAGES.items():
            if isinstance(part, kinds):
                fields[name] = np.empty(0, np.int64).view(Storage)
        if isinstance(part, nn.LogSigmoid):
            fields["buffer"] = np.empty(0, self.dtype)
        elif isinstance(part, nn.Add):
            fields["_ones"] = np.ones(1, self.dtype)
        elif isinstance(part, nn.Index):
            fields["gradInput"] = [np.empty(0, self.dtype) for _ in range(2)]
        elif isinstance(part, nn.MapTable):
            fields["shared"] = True
        elif isinstance(part, nn.Bottle):
            fields["dimDelta"] = part.nInputDim - part.nOutputDim
            fields["inShape"] = np.zeros(part.nInputDim, self.dtype)
            fields["outShape"] = np.zeros(part.nOutputDim, self.dtype)
        elif isinstance(part, nn.TanhShrink):
            fields["tanh"] = Record("nn.Tanh", (yield self.fields(nn.Tanh())))
        return fields
