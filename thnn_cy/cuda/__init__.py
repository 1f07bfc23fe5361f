"""The CUDA back end. The bridge hands it every call that has an array on a GPU."""

from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

from . import pooling, sampler
from .arrays import Call, Function

OPERATORS: dict[str, Callable[..., None]] = {
    "SpatialGridSamplerBilinear_updateOutput": sampler.forward,
    "SpatialGridSamplerBilinear_updateGradInput": sampler.backward,
    "VolumetricDilatedMaxPooling_updateOutput": pooling.forward,
    "VolumetricDilatedMaxPooling_updateGradInput": pooling.backward,
    "VolumetricMaxPooling_updateOutput": pooling.forward,
    "VolumetricMaxPooling_updateGradInput": pooling.backward,
}


def load_cupy(caller: str) -> ModuleType:
    """CuPy, if it is installed and has a GPU to use."""
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        raise ImportError(
            f"{caller}: GPU arrays need CuPy, which cannot be imported. "
            "Install thnn_cy's extra cuda12 or cuda13, to match your CUDA version"
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise RuntimeError(f"{caller}: CuPy finds no usable GPU and driver: {error}") from error
    return cupy


def call(function: Function, values: Sequence[Any]) -> Any:
    """Runs a function on one value per parameter, and returns its outputs."""
    if function.name not in OPERATORS:
        operators = ", ".join(sorted({name.partition("_")[0] for name in OPERATORS}))
        raise TypeError(
            f"{function.name}: an array is on a GPU, expected all on the CPU. "
            f"Only these operators run on a GPU: {operators}"
        )
    job = Call(load_cupy(function.name), function, values)
    with job.device:
        try:
            outputs = job.make_outputs()
            OPERATORS[function.name](job, *outputs)
            return job.deliver(outputs)
        finally:
            job.release()
