"""The frozen network that an ONNX model becomes."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._fork import import_module
from ..graph.source import Source
from ..graph.views import Array
from ..nn._frozen import Frozen
from . import operators  # noqa: F401 (a pickle needs the lowerings too)
from .errors import FormatError


class TensorInfo(NamedTuple):
    """What the file says about an input or an output. None stands for what it does not say.

    An axis is a length, or else it is free: a name, or None.
    """

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None

    def __str__(self) -> str:
        axes = ["..."] if self.shape is None else ["?" if n is None else n for n in self.shape]
        return f"{self.name}: {self.dtype or 'tensor'}[{', '.join(map(str, axes))}]"


def checked(info: TensorInfo, given: Any) -> Array:
    """Python's numbers and lists have no dtype, so they take the input's."""
    array = np.asarray(given)
    if info.dtype is not None and array.dtype != info.dtype:
        if not hasattr(given, "dtype") and np.can_cast(array.dtype, info.dtype, "same_kind"):
            array = np.asarray(given, info.dtype)
        elif array.dtype.newbyteorder("=") != info.dtype:
            raise TypeError(f"an input has dtype {array.dtype}, but the model takes {info}")
    if info.shape is None or array.shape == info.shape:
        return array
    if array.ndim != len(info.shape) or any(
        isinstance(fixed, int) and fixed != n
        for fixed, n in zip(info.shape, array.shape, strict=True)
    ):
        raise ValueError(f"an input has shape {array.shape}, but the model takes {info}")
    return array


class Model(Frozen):
    """An ONNX model. It owns its weights, and threads may share it.

    `forward` takes an array, a list in the order of `inputs`, or a dict by name. It returns an
    array, or for several `outputs` a list in their order. `metadata` has the file's descriptions.
    """

    def __init__(
        self,
        source: Source,
        inputs: list[TensorInfo],
        outputs: list[TensorInfo],
        metadata: dict[str, Any],
    ) -> None:
        super().__init__(source)
        self.inputs, self.outputs, self.metadata = inputs, outputs, metadata

    def _sources_inputs(self, input: Any) -> list[Any]:
        if isinstance(input, Mapping):
            names = [info.name for info in self.inputs]
            if len(input) != len(names) or not all(name in input for name in names):
                raise ValueError(f"the inputs are named {list(input)}, but the model takes {names}")
            input = [input[name] for name in names]
        elif not isinstance(input, list | tuple):
            input = [input]
        if len(input) != len(self.inputs):
            expected = "; ".join(map(str, self.inputs))
            raise ValueError(
                f"got {len(input)} inputs, but the model takes {len(self.inputs)}: {expected}"
            )
        return list(map(checked, self.inputs, input))

    def __repr__(self) -> str:
        lines = [f"input {info}" for info in self.inputs]
        lines += [f"output {info}" for info in self.outputs]
        return "\n  ".join([self.describe(), *lines])

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        for key, infos in (("inputs", self.inputs), ("outputs", self.outputs)):
            state[key] = [(name, dtype and dtype.name, shape) for name, dtype, shape in infos]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.inputs, self.outputs = (
            [
                TensorInfo(name, dtype and np.dtype(dtype), shape)
                for name, dtype, shape in state[key]
            ]
            for key in ("inputs", "outputs")
        )


def require_onnx(purpose: str) -> None:
    try:
        import_module("onnx")
    except ImportError as error:
        raise ImportError(f"{purpose} ONNX models needs: pip install 'thnn_cy[onnx]'") from error


def load(model: Any, outputs: Iterable[str] | None = None) -> Model:
    """Loads a path, the bytes of a file, or an `onnx.ModelProto`.

    `outputs` names the values to return in place of the model's own. What they do not need is
    dropped, and need not be supported.
    """
    require_onnx("reading")
    files, importing = (import_module(name, __package__) for name in (".files", ".importing"))
    if not isinstance(model, str | os.PathLike):
        return importing.imported(files.parsed(model), None, outputs)
    path = os.fsdecode(model)
    try:
        with open(path, "rb") as file:
            proto = files.parsed(import_module(".skimming", __package__).skim(file))
            return importing.imported(proto, file, outputs)
    except FormatError as error:
        raise type(error)(f"{path}: {error}") from None
