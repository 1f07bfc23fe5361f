"""Runs ONNX models. `thnn_cy.load` returns a `Model`, and `InferenceSession` is ONNX Runtime's.

    file ─ files.py ─▶ ModelProto ─ importing.py ─▶ Source ─ operators/ ─▶ thnn_cy.graph

Only reading a file needs the `onnx` package. A model and its pickle run with NumPy alone.
"""

from .errors import FormatError, UnsupportedError
from .model import Model, TensorInfo, load

__all__ = ["FormatError", "Model", "TensorInfo", "UnsupportedError", "load"]

for _public in (FormatError, Model, TensorInfo, UnsupportedError):
    _public.__module__ = __name__  # Pickles and tracebacks use this name.
