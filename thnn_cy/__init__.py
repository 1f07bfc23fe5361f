"""Torch7's THNN neural-network kernels for NumPy arrays.

Each function has THNN's name and argument order, such as `SpatialConvolutionMM_updateOutput`.
`updateOutput`, `updateGradInput` and `accGradParameters` reach them by the operator's name.
"""

import os
from typing import TYPE_CHECKING

from . import _functions
from ._algorithm import use_convolution
from ._core import capsule as _capsule  # noqa: F401 (PyCapsule_Import does not import submodules)
from ._core.isa import get_isa
from ._core.threads import get_num_threads, set_num_threads
from ._dispatch import accGradParameters, updateGradInput, updateOutput
from ._dispatch import suggest as _suggest
from ._fork import import_module as _import_module
from ._functions import *  # noqa: F403
from ._loading import load
from ._saving import save
from ._warp import warp

__version__ = "0.3.0"
__all__ = [
    "accGradParameters",
    "get_include",
    "get_isa",
    "get_num_threads",
    "load",
    "save",
    "set_num_threads",
    "updateGradInput",
    "updateOutput",
    "use_convolution",
    "warp",
]
__all__ += _functions.__all__


def get_include() -> str:
    """The folder that holds thnn_cy.h, for compiling extension modules against the C API."""
    return os.path.join(os.path.dirname(__file__), "include")


if not TYPE_CHECKING:  # A type checker would take any name to exist.

    def __getattr__(name: str) -> object:
        # These load on first use, which keeps importing the kernels quick.
        if name in ("nn", "onnx", "t7"):
            return _import_module(f".{name}", __name__)
        hint = "" if name.startswith("_") else _suggest(name, __all__)
        raise AttributeError(f"module 'thnn_cy' has no attribute {name!r}{hint}")
