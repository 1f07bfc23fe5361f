"""Rewrites the records of other packages, and older ones, as today's `nn` would have them."""

import math
import re
from typing import Any

import numpy as np

from . import torch_rnn
from .extensions import IGNORED, own_name
from .fields import Budget, number, whole
from .values import FormatError, Function, Record

Fields = dict[Any, Any]

# These only place or reparametrise their first module, which is loaded in their stead.
WRAPPERS = {"nn.DataParallelTable", "nn.GPU", "nn.WeightNorm"}
# Classes that are another under a different name.
RENAMED = {"nn.TVLoss": "nn.TotalVariation", "nn.LinearNoBias": "nn.Linear"}
RENAMED |= {own_name(name): name for name in IGNORED}
REWRITTEN = {"cudnn.ClippedReLU", "cudnn.TemporalConvolution", "w2nn.LeakyReLU"}
CUDNN_TWIN = re.compile(
    r"cudnn\.(ReLU|Tanh|Sigmoid|SpatialCrossMapLRN|(Spatial)?(Log)?SoftMax"
    r"|(Spatial|Volumetric)?BatchNormalization|SpatialDilatedConvolution"
    r"|(Spatial|Volumetric)((Full)?Convolution|(Max|Average)Pooling))"
)
CUDNN_SETTINGS = ("mode", "algorithm", "fmode", "bwmode", "bdmode", "autotunerHash", "fastest_mode")
WEIGHT_NORM_EPS = 1e-4


def has(name: str) -> bool:
    """Whether records of this class are rewritten as those of another."""
    return (
        name in WRAPPERS or name in RENAMED or name in REWRITTEN or bool(CUDNN_TWIN.fullmatch(name))
    )


def modern(record: Record, budget: Budget) -> tuple[str, Fields]:
    """The class to build, and its fields. The record is left as it is."""
    name, fields = RENAMED.get(record.name, record.name), dict(record.fields)
    if twin := CUDNN_TWIN.fullmatch(name):
        name = from_cudnn(twin[1], fields)
    elif name == "cudnn.ClippedReLU":
        name, fields["min_val"], fields["max_val"] = "nn.HardTanh", 0, fields.pop("ceiling", 6)
    elif name == "cudnn.TemporalConvolution":
        name, fields = temporal(fields)
    elif name == "w2nn.LeakyReLU" or (name == "nn.LeakyReLU" and "negative_scale" in fields):
        # waifu2x's own class, which at first went by the name that `nn` later took.
        name, fields["negval"] = "nn.LeakyReLU", fields.pop("negative_scale", None)
    elif name == "nn.SpatialAveragePooling":
        fields.setdefault("divide", False)  # Before it had that field, it summed.
    elif name == "nn.SpatialSubSampling":
        fields["weight"] = plane_weights(fields, budget)
    elif name == "nn.SpatialLPPooling":
        stages = budget.items(fields.get("modules"), "modules")
        fields["modules"] = [new for old in stages for new in without_weights(old, budget)]
    elif name == "nn.InstanceNormalization":
        fields.pop("prev_N", None)  # It describes the inner batch norm, which is dropped.
    elif name == torch_rnn.MODEL:
        fields = torch_rnn.model_from_file(fields, budget)
    elif name == torch_rnn.ADAPTER:
        fields = torch_rnn.adapter_from_file(fields, budget)
    elif name == "nn.CMul":
        fields.setdefault("size", list(getattr(fields.get("weight"), "shape", ())))
    elif name == "nn.MapTable" and fields.get("shared") is False:
        if len(budget.items(fields.get("modules"), "modules")) > 1:
            name = "nn.ParallelTable"  # Each item's clone has weights of its own.
    elif name == "nn.SpatialContrastiveNormalization":
        fields |= inner_thresholds(fields.get("normalizer"))
    elif name == "nn.Copy" and isinstance(fields.get("updateOutput"), Function):
        name = "nn.Identity"  # Made for two equal types, it has methods that pass arrays on.
    elif name == "nn.Copy":
        fields = copy_types(fields) | fields
    elif name == "nn.View":
        fields.setdefault("numElements", abs(math.prod(budget.sizes(fields.get("size"), "size"))))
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
    mode = mode if isinstance(mode := fields.get("mode"), str) else ""
    for setting in CUDNN_SETTINGS:
        fields.pop(setting, None)
    # A softmax has no mode until it first runs.
    by_sample = mode.endswith("INSTANCE") if mode else not name.startswith("Spatial")
    if name.endswith("SoftMax") and by_sample:
        return f"cudnn.{name.removeprefix('Spatial')}"
    if name.endswith("AveragePooling"):
        fields["count_include_pad"] = "EXCLUDE" not in mode
        fields.pop("divide", None)
    if name.endswith("Pooling") and fields.get("ceil_mode") is True:
        for axis in "TWH":
            size, step, pad = (number(fields.get(f + axis, 0), f + axis) for f in ("k", "d", "pad"))
            if pad + step > size:
                return f"cudnn.{name}"
    return f"nn.{name}"


def temporal(spatial: Fields) -> tuple[str, Fields]:
    """cudnn's TemporalConvolution is a spatial one whose H is the time, which it can pad."""
    fields = {name: spatial.get(name) for name in ("weight", "bias", "gradWeight", "gradBias")}
    fields |= {"inputFrameSize": spatial.get("kW"), "outputFrameSize": spatial.get("nOutputPlane")}
    fields |= {"kW": spatial.get("kH"), "dW": spatial.get("dH", 1), "name": spatial.get("name")}
    pad = number(spatial.get("padH", 0), "padH")
    if not 0 <= pad < math.inf:
        raise FormatError(f"padH is {pad}")
    if pad < 1:
        return "nn.TemporalConvolution", fields
    ends = [Record("nn.Padding", {"dim": -2, "pad": side * int(pad)}) for side in (-1, 1)]
    return "nn.Sequential", {"modules": [*ends, Record("nn.TemporalConvolution", fields)]}


def plane_weights(fields: Fields, budget: Budget) -> Any:
    """A subsampling's weight. Of an old one, (planes, kH, kW), THNN reads one value a plane."""
    weight = budget.reals(fields.get("weight"), "weight")
    if weight.ndim == 1:
        return weight
    budget.spend(len(weight) * weight.itemsize)
    return weight.flat[: len(weight)]


def without_weights(stage: Any, budget: Budget) -> list[Any]:
    """The layers for one stage of an LP pooling.

    An old one sums its windows with a subsampling, whose weights Torch7 keeps from learning.
    """
    if not isinstance(stage, Record) or stage.name != "nn.SpatialSubSampling":
        return [stage]
    weight = plane_weights(stage.fields, budget)
    bias = budget.reals(stage.fields.get("bias"), "bias")
    budget.spend(weight.size + bias.size)
    if bias.any() or len(np.unique(weight)) != 1:
        return [stage]
    window = {name: whole(stage.fields.get(name), name) for name in ("kW", "kH", "dW", "dH")}
    factor = float(weight[0]) * window["kW"] * window["kH"]
    return [
        Record("nn.SpatialAveragePooling", window | {"divide": True}),
        Record("nn.MulConstant", {"constant_scalar": factor}),
    ]


def copy_types(fields: Fields) -> Fields:
    """Those between which a Copy converts. Only its two buffers tell them."""
    buffers = {"intype": fields.get("gradInput"), "outtype": fields.get("output")}
    types = {
        field: "float32" if buffer.dtype == np.float16 else buffer.dtype.name
        for field, buffer in buffers.items()
        if isinstance(buffer, np.ndarray)
    }
    return {} if types.get("intype") == types.get("outtype") else types


def inner_thresholds(normalizer: Any) -> Fields:
    """Those that a contrastive normalisation uses. An older one did not pass its `thresval` on."""
    stages = normalizer.fields.get("modules") if isinstance(normalizer, Record) else None
    last = stages[-1] if isinstance(stages, list) and stages else None
    fields = last.fields if isinstance(last, Record) else {}
    return {name: fields[name] for name in ("threshold", "thresval") if name in fields}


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
