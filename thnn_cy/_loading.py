"""`thnn_cy.load`, which picks the reader for a file."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from ._fork import import_module

if TYPE_CHECKING:
    from .nn import Module
    from .nn._module import Output

Path = str | os.PathLike[str]


def has_onnx_name(path: Path) -> bool:
    return os.fsdecode(path).lower().endswith(".onnx")


def is_onnx(path: Path) -> bool:
    """Goes by the name, or else by the first field of a model: a version, which is never 0.

    A Torch7 file starts with a digit, or with a small 32-bit number, whose second byte is 0.
    """
    if has_onnx_name(path):
        return True
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return b"\x08\x01" <= file.read(2) <= b"\x08\x7f"


def load(
    path: Path, key: str | int | None = None, *, outputs: "Sequence[Output] | None" = None
) -> "Module":
    """Returns the network in an ONNX model, a Torch7 file or a thnets folder.

    An ONNX model becomes a `thnn_cy.onnx.Model`, and the others become layers in evaluate mode. In
    a Torch7 checkpoint that holds several networks, `key` picks one: a table's key such as "netG",
    a position from 0, or a path such as "nets.0".

    With `outputs`, the result is a frozen network that returns those ONNX values, or the values of
    those layers. A file that cannot be loaded raises `onnx.FormatError` or `t7.FormatError`.
    """
    if is_onnx(path):
        if key is not None:
            raise ValueError(f"{os.fspath(path)} is an ONNX model, so it has no key {key!r}")
        net = import_module(".onnx", __package__).load(path, outputs)
    else:
        net = import_module(".t7.networks", __package__).load(path, key)
        net = net if outputs is None else net.freeze(outputs=outputs)
    return cast("Module", net)
