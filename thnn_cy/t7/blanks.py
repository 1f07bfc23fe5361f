"""The fields that hold no state, but without which Torch7 could not run a saved layer."""

from typing import Any

import numpy as np

from .. import nn
from ..nn._layer import TableLayer
from ..nn._module import GRADIENTS
from ..nn._part import Part
from .values import Storage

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


def blanks(part: Part, dtype: type[np.floating[Any]]) -> dict[str, Any]:
    """Some are layers, which Torch7's class runs to do its own work."""
    empty = ["output", "gradInput", *part.buffers]
    empty += [name for name, of in GRADIENTS.items() if getattr(part, of, None) is not None]
    fields: dict[str, Any] = {
        "_type": f"torch.{'Double' if dtype is np.float64 else 'Float'}Tensor"
    }
    fields |= {name: np.empty(0, dtype) for name in empty}
    fields |= {name: [] for name, kinds in TABLES.items() if isinstance(part, kinds)}
    for name, kinds in STORAGES.items():
        if isinstance(part, kinds):
            fields[name] = np.empty(0, np.int64).view(Storage)
    if isinstance(part, nn.Add):
        fields["_ones"] = np.ones(1, dtype)
    elif isinstance(part, nn.Index):
        fields["gradInput"] = [np.empty(0, dtype) for _ in range(2)]
    elif isinstance(part, nn.MapTable):
        fields["shared"] = True
    elif isinstance(part, nn.Bottle):
        fields["dimDelta"] = part.nInputDim - part.nOutputDim
        fields["inShape"] = np.zeros(part.nInputDim, dtype)
        fields["outShape"] = np.zeros(part.nOutputDim, dtype)
    elif isinstance(part, nn.TanhShrink):
        fields["tanh"] = nn.Tanh()
    return fields
