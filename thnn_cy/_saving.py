"""`thnn_cy.save`, which picks the writer for a file."""

from typing import TYPE_CHECKING, Any

from ._fork import import_module
from ._loading import Path, has_onnx_name

if TYPE_CHECKING:
    from .nn import Module


def save(net: "Module", path: Path, *, example: Any = None) -> None:
    """Writes a network as an ONNX model if the name ends in .onnx, and otherwise as Torch7 would.

    An ONNX model needs an `example` of the input, of which only the shapes and dtypes matter. A
    network that the format cannot hold raises a ValueError or a TypeError that names the layer.
    If anything fails, an old file at `path` is left whole.
    """
    if not isinstance(net, import_module(".nn", __package__).Module):
        raise TypeError(f"save takes a network and then a path, not a {type(net).__name__}")
    if has_onnx_name(path) != (example is not None):
        raise ValueError(
            "an ONNX model needs an example of its input: save(net, path, example=x)"
            if example is None
            else "an example is only for an ONNX model, whose name ends in .onnx"
        )
    if example is None:
        import_module(".t7.networks", __package__).save(net, path)
    else:
        import_module(".onnx.model", __package__).require_onnx("writing")
        import_module(".onnx.exporting", __package__).save(net, path, example)
