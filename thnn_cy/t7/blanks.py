"""The fields that hold no state, but without which Torch7 could not run a saved layer."""

import math
from typing import Any

import numpy as np

from .. import nn
from ..nn._contrast import Neighbourhood
from ..nn._layer import TableLayer
from ..nn._part import Part
from .values import Storage

Real = type[np.floating[Any]]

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
    "sizesCache": (nn.IndexLinear,),
    "cumSumSizesCache": (nn.IndexLinear,),
}
TENSORS = {
    nn.VolumetricFullConvolution: "finput fgradInput",
    nn.CMaxTable: "maxIdx maxVals mask gradMaxVals",
    nn.CMinTable: "minIdx minVals mask gradMaxVals",
    nn.IndexLinear: "gradWeight gradWeightBuffer valuesBuffer normalizedValues",
}
STORAGES = {
    "size": (nn.JoinTable, nn.Concat, nn.MixtureTable),
    "size2": (nn.MixtureTable,),
    "outputSize": (nn.Concat,),
    "totalOutputSize": (nn.Parallel,),
}


def blanks(part: Part, dtype: Real) -> dict[str, Any]:
    """Some are layers, which Torch7's class runs to do its own work."""
    empty = ["output", "gradInput", *part.buffers]
    empty += next((TENSORS[cls] for cls in type(part).__mro__ if cls in TENSORS), "").split()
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
    elif isinstance(part, nn.Index | nn.Bilinear | nn.MM | nn.MV):
        fields["gradInput"] = [np.empty(0, dtype) for _ in range(2)]
    elif isinstance(part, nn.IndexLinear):
        fields["running"] = {"cumSumSizes": [], "keys": [], "gradWeight": [], "counter": 1}
        fields["weightDecay"] = 0
    elif isinstance(part, nn.Copy):
        fields["gradInput"] = np.empty(0, part.intype or dtype)
        fields["output"] = np.empty(0, part.outtype or dtype)
    elif isinstance(part, nn.MapTable):
        fields["shared"] = True
    elif isinstance(part, nn.Bottle):
        fields["dimDelta"] = part.nInputDim - part.nOutputDim
        fields["inShape"] = np.zeros(part.nInputDim, dtype)
        fields["outShape"] = np.zeros(part.nOutputDim, dtype)
    elif isinstance(part, nn.TanhShrink):
        fields["tanh"] = nn.Tanh()
    elif isinstance(part, nn.SpatialContrastiveNormalization):
        fields["normalizer"] = nn.Sequential(*part._stages())
    elif isinstance(part, Neighbourhood):
        fields |= {"meanestimator": nn.Sequential(*mean_layers(part, dtype))}
        fields |= {"divider": nn.CDivTable(), "coef": np.ones((1, 1, 1), dtype)}
        if isinstance(part, nn.SpatialDivisiveNormalization):
            squares = nn.Square(), *mean_layers(part, dtype), nn.Sqrt()
            fields |= {"stdestimator": nn.Sequential(*squares), "normalizer": nn.CDivTable()}
            fields["thresholder"] = nn.Threshold(part.threshold, part.thresval)
        else:
            fields["subtractor"] = nn.CSubTable()
    return fields


def mean_layers(part: Neighbourhood, dtype: Real) -> list[nn.Module]:
    """Layers that give every plane the weighted mean around each pixel."""
    planes, kernel = part.nInputPlane, math.prod(part._factors())
    height, width = np.shape(kernel)
    convolution = nn.SpatialConvolution._of(  # Its constructor would draw random numbers.
        {"nInputPlane": planes, "nOutputPlane": 1, "kW": width, "kH": height}
        | {"weight": np.tile(kernel, (1, planes, 1, 1)).astype(dtype), "bias": np.zeros(1, dtype)}
    )
    padding = nn.SpatialZeroPadding(width // 2, width // 2, height // 2, height // 2)
    return [padding, convolution, nn.Replicate(planes, 0, 3)]
