"""Runs ONNX models. `thnn_cy.load` returns a `Model`, and `InferenceSession` is ONNX Runtime's.

    file ─ files.py ─▶ ModelProto ─ importing.py ─▶ Source ─ operators/ ─▶ thnn_cy.graph
    network ─ nn/_exporting.py ─▶ graph ─ folding.py ─ exporting.py, writing.py ─▶ file

Only reading or writing a file needs `onnx`. A model and its pickle run with NumPy alone.
"""

from typing import TYPE_CHECKING

from .._fork import import_module as _import_module
from .errors import FormatError, UnsupportedError
from .model import Model, TensorInfo, load
from .session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)

__all__ = [
    "ExecutionMode",
    "FormatError",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Model",
    "RunOptions",
    "SessionOptions",
    "TensorInfo",
    "UnsupportedError",
    "get_available_providers",
    "get_device",
    "load",
    "set_default_logger_severity",
]

for _public in (FormatError, InferenceSession, Model, TensorInfo, UnsupportedError):
    _public.__module__ = __name__  # Pickles and tracebacks use this name.

if not TYPE_CHECKING:  # A type checker would take any name to exist.

    def __getattr__(name: str) -> object:
        if name == "backend":  # It needs the `onnx` package.
            return _import_module(".backend", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
