"""Torch7's file format. `load` and `save` handle any file's plain contents.

For networks, use `thnn_cy.load` and `thnn_cy.save`.
"""

from .reader import load
from .registry import register
from .values import MAX_DEPTH, FormatError, Function, Key, Record, Storage
from .writer import save

__all__ = [
    "MAX_DEPTH",
    "FormatError",
    "Function",
    "Key",
    "Record",
    "Storage",
    "load",
    "register",
    "save",
]
