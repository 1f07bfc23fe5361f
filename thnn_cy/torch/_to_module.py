"""`to_module`, which loads the layers and the graph only when it is called."""

from typing import TYPE_CHECKING, Any

from .._fork import import_module

if TYPE_CHECKING:
    from ..nn import Module


def to_module(net: "Module", example: Any) -> Any:
    """Returns a `torch.nn.Module` that computes what a `thnn_cy.nn` network does, in its mode.

    The module has trainable copies of the weights, and uses only PyTorch's own operators. It takes
    an input that is nested as `example` is, of which only the shapes and dtypes matter. The batch
    axis is free, as are the others where the network allows. A layer that has no equivalent raises
    a ValueError that names it.
    """
    return import_module("._exporting", __package__).module_of(net, example)
