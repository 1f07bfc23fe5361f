"""Rewrites the records of other packages, and older ones, as today's `nn` would have them."""

import math
import re
from typing import Any

import numpy as np

from .fields import Budget, number, whole
from .values import FormatError, Record

Fields = dict[Any, Any]

# These only place or reparametrise their first module, which is loaded in their stead.
WRAPPERS = {"nn.DataParallelTable", "nn.GPU", "nn.WeightNorm"}
CUDNN_TWIN = re.compile(
    r"cudnn\.(ReLU|Tanh|Sigmoid|SpatialCrossMapLRN|TemporalConvolution|(Spatial)?(Log)?SoftMax"
    r"|(Spatial|Volumetric)?BatchNormalization|SpatialDilatedConvolution"
    r"|(Spatial|Volumetric)((Full)?Convolution|(Max|Average)Pooling))"
)
CUDNN_SETTINGS = ("mode", "algorithm", "fmode", "bwmode", "bdmode", "autotunerHash", "fastest_mode")
WEIGHT_NORM_EPS = 1e-4


def modern(record: Record, budget: Budget) -> tuple[str, Fields]:
    """The class to build, and its fields. The record is left as it is."""
    name, fields = record.name, dict(record.fields)
    if twin := CUDNN_TWIN.fullmatch(name):
        name = from_cudnn(twin[1], fields)
    elif name == "cudnn.ClippedReLU":
        name, fields["min_val"], fields["max_val"] = "nn.HardTanh", 0, fields.pop("ceiling", 6)
    elif name == "w2nn.LeakyReLU":
        name, fields["negval"] = "nn.LeakyReLU", fields.pop("negative_scale", None)
    elif name == "nn.SpatialAveragePooling":
        fields.setdefault("divide", False)  # Before it had that field, it summed.
    elif name == "nn.InstanceNormalization":
        fields.pop("prev_N", None)  # It describes the inner batch norm, which is dropped.
    elif name == "nn.CMul":
        fields.setdefault("size", list(getattr(fields.get("weight"), "shape", ())))
    elif name == "nn.Reshape":
        size = budget.sizes(fields.get("size"), "size")
        fields = {"batchsize": [0, *size], "nelement": math.prod(size)} | fields
    if name.startswith("nn.SpatialConvolution") and "padding" in fields:
        padding = fields.pop("padding")
        fields = {"padW": padding, "padH": padding} | fields
    if name.endswith("BatchNormalization") and "running_var" not in fields:
        fields["running_var"] = variance(fields, budget)
    return name, fields


def from_cudnn(name: str, fields: Fields) -> str:
    mode = fields.get("mode")
    for setting in CUDNN_SETTINGS:
        fields.pop(setting, None)
    if name.endswith("SoftMax") and isinstance(mode, str) and mode.endswith("INSTANCE"):
        return f"cudnn.{name.removeprefix('Spatial')}"
    if name == "TemporalConvolution":  # It is a spatial convolution whose H is the time.
        if fields.pop("padH", 0) != 0:
            raise FormatError("padH is not supported")
        fields["kW"], fields["dW"] = fields.pop("kH", None), fields.pop("dH", 1)
    if name.endswith("AveragePooling"):
        fields["count_include_pad"] = True
        fields.pop("divide", None)
    if name.endswith("Pooling") and fields.get("ceil_mode") is True:
        for axis in "TWH":
            size, step, pad = (number(fields.get(f + axis, 0), f + axis) for f in ("k", "d", "pad"))
            if pad + step > size:
                return f"cudnn.{name}"
    return f"nn.{name}"


def variance(fields: Fields, budget: Budget) -> Any:
    """From the older `running_std`, which is 1 / sqrt(variance + eps)."""
    if "running_std" not in fields:
        return None
    scale = budget.reals(fields.pop("running_std"), "running_std")
    budget.spend(scale.nbytes)
    exact = scale.astype(np.float64) ** -2 - number(fields.get("eps", 1e-5), "eps")
    return exact.astype(scale.dtype)


def unwrapped(record: Record, budget: Budget) -> Any:
    """The module of one of the `WRAPPERS`."""
    modules = budget.items(record.fields.get("modules"), "modules")
    if not modules or not isinstance(modules[0], Record):
        raise FormatError("it holds no module")
    if record.name == "nn.WeightNorm":
        modules[0].fields["weight"] = normalised_weight(record.fields, budget)
    return modules[0]


def normalised_weight(fields: Fields, budget: Budget) -> Any:
    v, g = budget.reals(fields.get("v"), "v"), budget.reals(fields.get("g"), "g")
    shape = budget.sizes(fields.get("viewOut"), "viewOut")  # With the outputs' axis first.
    axis = whole(fields.get("outputDim", 1), "outputDim") - 1
    fits = 0 <= axis < len(shape) and min(shape) > 0 and math.prod(shape) == v.size
    if not fits or g.size != shape[0]:
        raise FormatError("v, g, viewOut and outputDim do not agree")
    budget.spend(v.nbytes)
    rows = v.reshape(g.size, -1)
    scales = g.ravel() / np.sqrt(np.square(rows, dtype=np.float64).sum(1) + WEIGHT_NORM_EPS)
    weight = rows * scales.astype(v.dtype)[:, None]
    return np.ascontiguousarray(np.moveaxis(weight.reshape(shape), 0, axis))
